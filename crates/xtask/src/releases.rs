//! Builds programs with the older releases of CUDA that `cargo xtask test` fetches.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct OlderRuntime {
    pub version: &'static str,
    /// The end of its wheels' names.
    pub wheel_suffix: &'static str,
    library: &'static str,
}

pub const OLDER_RUNTIMES: [OlderRuntime; 3] = [
    OlderRuntime {
        version: "11.8",
        wheel_suffix: "cu11",
        library: "libcudart.so.11.0",
    },
    OlderRuntime {
        version: "12.1",
        wheel_suffix: "cu12",
        library: "libcudart.so.12",
    },
    OlderRuntime {
        version: "12.9",
        wheel_suffix: "cu12",
        library: "libcudart.so.12",
    },
];

/// Lists the folders of the runtimes' wheels.
pub const RUNTIMES_VARIABLE: &str = "CUWHY_TEST_RUNTIMES";
/// The path of CUDA 12.1's nvcc, which is the oldest that can be fetched.
pub const COMPILER_VARIABLE: &str = "CUWHY_TEST_NVCC_12";

impl OlderRuntime {
    pub fn folder_name(&self) -> String {
        format!("runtime-{}", self.version)
    }

    /// Among those that [`RUNTIMES_VARIABLE`] lists.
    pub fn folder_in(&self, list: &OsString) -> Option<PathBuf> {
        env::split_paths(list).find(|folder| folder.ends_with(self.folder_name()))
    }

    /// Adds what g++ or nvcc needs to use this runtime's headers and shared library.
    pub fn use_in(&self, compiler: &mut Command, folder: &Path) {
        let libraries = folder.join("nvidia/cuda_runtime/lib");
        compiler
            .arg("-I")
            .arg(folder.join("nvidia/cuda_runtime/include"));
        compiler.arg("-Xlinker").arg(libraries.join(self.library));
        compiler
            .args(["-Xlinker", "-rpath", "-Xlinker"])
            .arg(libraries);
    }
}

/// The releases whose answers to `runtime.cu` are recorded besides the latest's.
pub const RECORDED_RELEASES: [&str; 2] = ["11.8", "12.1"];

/// The command that builds a program as one of [`RECORDED_RELEASES`] does. It still needs a source and an output.
pub fn older_nvcc(version: &str, nvcc: &Path, runtimes: &OsString) -> Option<Command> {
    let mut command = Command::new(nvcc);
    command.args(["-w", "-g", "-lineinfo", "-arch=sm_90", "-std=c++17"]);
    // The latest toolkit's libraries must not be found first.
    command
        .env_remove("LIBRARY_PATH")
        .env_remove("LD_LIBRARY_PATH");
    // The compiler's own runtime is linked statically, as usual.
    if version != "12.1" {
        let runtime = OLDER_RUNTIMES
            .iter()
            .find(|runtime| runtime.version == version)?;
        runtime.use_in(&mut command, &runtime.folder_in(runtimes)?);
        command.args(["-cudart", "none"]);
    }
    Some(command)
}
