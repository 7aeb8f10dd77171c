//! Tells the programs and libraries that the system, a package manager or NVIDIA installed from the user's own.

use std::path::Path;

const SYSTEM_FOLDERS: [&str; 7] = [
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/bin",
    "/usr/sbin",
];
const PACKAGE_FOLDERS: [&str; 3] = ["site-packages", "dist-packages", "lib-dynload"];
const PLUG_IN_FOLDERS: [&str; 3] = ["lib/openmpi", "lib/pmix", "lib/ucx"];

/// Whole names, up to the version. A user's `libcuda_ops.so` is not among them.
const NAMES: &str = "ld ld-linux-x86-64 libc libm libstdc++ libc++ libc++abi libgcc_s libgomp libomp libiomp5 libgfortran \
    libasan libcuda libcudart libcudadebugger libcublas libcublasLt libcufft libcufftw libcufftMp libcurand libcusolver \
    libcusolverMg libcusparse libcusparseLt libcudnn libcupti libnccl libnvrtc libnvrtc-builtins libnvJitLink libmpi \
    libmpi_cxx libmpi_mpifh libmpi_usempif08 libmpich libopen-pal libopen-rte libucp libucs libuct libucm libfabric libpmix \
    libffi libpython3 python3";
/// Families whose members are many, and whose names nobody else takes.
const FAMILIES: [&str; 9] = [
    "libnvidia-",
    "libcudnn_adv",
    "libcudnn_cnn",
    "libcudnn_engines_",
    "libcudnn_graph",
    "libcudnn_heuristic",
    "libcudnn_ops",
    "__triton_",
    "libmca_common_",
];

/// "libc" for `libc.so.6` and for `libc-2.31.so`; "libgomp" for a wheel's `libgomp-a34b3233.so.1`.
pub(crate) fn stem(file_name: &str) -> &str {
    let stem = file_name.split('.').next().unwrap_or_default();
    match stem.rsplit_once('-') {
        Some((name, "2")) => name,
        Some((name, hash))
            if hash.len() == 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()) =>
        {
            name
        }
        _ => stem,
    }
}

pub(crate) fn is_installed(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path.parent().unwrap_or(path);
    let is_in = |names: &[&str]| {
        folder
            .iter()
            .any(|part| names.iter().any(|name| part == *name))
    };
    let is_tritons = stem(&name) == "cuda_utils" && is_in(&[".triton", "triton"]);
    SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system))
        || is_in(&PACKAGE_FOLDERS)
        || PLUG_IN_FOLDERS
            .iter()
            .any(|plug_ins| folder.ends_with(plug_ins))
        || is_tritons
        || NAMES.split_whitespace().any(|known| known == stem(&name))
        || FAMILIES.iter().any(|family| name.starts_with(family))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_starts_like_a_known_one_is_the_users() {
        let theirs = "/opt/cuda/libcudart.so.13.0.48 /x/libcuda.so.580.1 /x/libc-2.31.so /x/libgomp-a34b3233.so.1 \
            /x/python3.12 /x/libpython3.12.so.1.0 /x/ld-linux-x86-64.so.2 /x/lib/openmpi/mca_pml_ob1.so /usr/lib/a.so \
            /h/.triton/cache/A/cuda_utils.cpython-312-x86_64-linux-gnu.so /x/libcudnn_ops_infer.so.8";
        let users = "/x/libcuda_ops.so /x/libcublas_helpers.so /x/libomp_kernels.so /x/cuda_utils.so /x/ld-solver \
            /x/python3_bindings.so /usr/library/a.so /x/mca_model /x/libmpi_tools.so /x/libcuda-ops.so /x/openmpi/app";
        for path in theirs.split_whitespace() {
            assert!(is_installed(path.as_ref()), "{path}");
        }
        for path in users.split_whitespace() {
            assert!(!is_installed(path.as_ref()), "{path}");
        }
    }
}
