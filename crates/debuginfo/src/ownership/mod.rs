//! Decides whether code is the user's own, and so whether a report may blame it.

mod modules;
mod sources;

use std::path::Path;

pub use modules::library_stem;

/// How the names start of what toolchains link into the user's own binary.
const LINKED_IN: [&str; 13] = [
    "pybind11::",
    "cuda",
    "libcudart",
    "_",
    "std::",
    "thrust::",
    "cub::",
    "operator new",
    "operator delete",
    "dim3::",
    "culibos",
    "cuos",
    "cuwhy_",
];
/// The same for kernels and device functions.
const DEVICE_LIBRARIES: [&str; 4] = ["cub::", "thrust::", "cuda::", "__"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CodeLanguage {
    /// Compiled for the CPU.
    #[default]
    Host,
    Device,
    Python,
}

/// What is known of a piece of code. Leave out what is not.
#[derive(Clone, Copy, Debug, Default)]
pub struct KnownCode<'a> {
    pub language: CodeLanguage,
    /// The executable or library that holds it.
    pub module: Option<&'a Path>,
    /// The path of its source file.
    pub source: Option<&'a str>,
    /// Demangled.
    pub function: Option<&'a str>,
    /// Its module is not stripped, and yet no symbol covers it, as with the linker's stubs.
    pub is_between_symbols: bool,
}

impl<'a> KnownCode<'a> {
    pub fn in_module(path: &'a Path) -> Self {
        Self {
            module: Some(path),
            ..Self::default()
        }
    }

    pub fn in_source(path: &'a str) -> Self {
        Self {
            source: Some(path),
            ..Self::default()
        }
    }
}

/// Code is the user's unless something shows otherwise. Nothing in an installed module is.
/// Elsewhere the source file decides, and the function's name only where the file is unknown.
pub fn is_users(code: KnownCode) -> bool {
    if code.module.is_some_and(modules::is_installed) {
        return false;
    }
    if let Some(path) = code.source {
        return match code.language {
            CodeLanguage::Host | CodeLanguage::Device => !sources::is_installed(path),
            CodeLanguage::Python => !sources::is_pythons_own(path),
        };
    }
    let Some(name) = code.function else {
        return !code.is_between_symbols;
    };
    let foreign_names: &[&str] = match code.language {
        CodeLanguage::Host => &LINKED_IN,
        CodeLanguage::Device => &DEVICE_LIBRARIES,
        CodeLanguage::Python => &[],
    };
    !foreign_names.iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::CodeLanguage::{Device, Host, Python};
    use super::*;

    fn module(path: &str) -> KnownCode<'_> {
        KnownCode::in_module(Path::new(path))
    }

    fn source(language: CodeLanguage, path: &str) -> KnownCode<'_> {
        KnownCode {
            language,
            ..KnownCode::in_source(path)
        }
    }

    fn function(language: CodeLanguage, name: &str) -> KnownCode<'_> {
        KnownCode {
            language,
            function: Some(name),
            ..KnownCode::default()
        }
    }

    #[test]
    #[rustfmt::skip]
    fn others_code_is_told_from_the_users_that_looks_like_it() {
        let table = [
            (module("/opt/cuda/libcudart.so.13.0.48"), module("/x/libcuda_ops.so")),
            (module("/x/libcuda.so.580.1"), module("/x/libcuda-ops.so")),
            (module("/x/libcudnn_ops_infer.so.8"), module("/x/libcublas_helpers.so")),
            (module("/x/libc-2.31.so"), module("/x/libmpi_tools.so")),
            (module("/x/libgomp-a34b3233.so.1"), module("/x/libomp_kernels.so")),
            (module("/x/python3.12"), module("/x/python3_bindings.so")),
            (module("/x/libpython3.12.so.1.0"), module("/x/mca_model")),
            (module("/x/ld-linux-x86-64.so.2"), module("/x/ld-solver")),
            (module("/x/lib/openmpi/mca_pml_ob1.so"), module("/x/openmpi/app")),
            (module("/usr/lib/a.so"), module("/usr/library/a.so")),
            (module("/h/.triton/cache/A/cuda_utils.cpython-312.so"), module("/x/cuda_utils.so")),
            (module("/memfd:cuwhy-agent (deleted)"), module("/memfd:solver (deleted)")),
            (source(Host, "/usr/include/stdio.h"), source(Host, "/x/usr/include/a.h")),
            (source(Host, "/tmp/tmpxft_01-6_a.cudafe1.stub.c"), source(Host, "/tmp/a.cu")),
            (source(Host, "/c/include/cuda_runtime.h"), source(Host, "/x/include/cuda_utils.h")),
            (source(Host, "/v/site-packages/torch/a.h"), source(Host, "/x/packages/a.h")),
            (source(Device, "/c/include/cuda/atomic"), source(Device, "/x/include/cuda/sum.cuh")),
            (source(Device, "/c/include/cuda/std/a.h"), source(Device, "/x/include/std/a.h")),
            (source(Device, "/c/include/cuda_pipeline_helpers.h"), source(Device, "/x/include/cuda_pipeline_stage.h")),
            (source(Device, "/c/bin/..//include/sm_30_intrinsics.hpp"), source(Device, "/x/sm_30_intrinsics.hpp")),
            (source(Python, "/usr/lib/python3.12/os.py"), source(Python, "/x/python3/train.py")),
            (source(Python, "<frozen runpy>"), source(Python, "/x/include/cub/tool.py")),
            (function(Host, "cudaMalloc"), function(Device, "cudaBlur")),
            (function(Host, "_start"), function(Python, "_start")),
            (function(Device, "cub::DeviceScanKernel"), function(Device, "cube")),
            // A source file says more than a name, and less than a module.
            (function(Host, "cudaCheck"), KnownCode { source: Some("a.cu"), ..function(Host, "cudaCheck") }),
            (KnownCode { source: Some("a.c"), ..module("/lib/a.so") }, KnownCode { source: Some("a.c"), ..module("/x/a.so") }),
            (KnownCode { is_between_symbols: true, ..module("/x/app") }, module("/x/app")),
        ];
        for (others, users) in table {
            assert!(!is_users(others), "{others:?}");
            assert!(is_users(users), "{users:?}");
        }
    }
}
