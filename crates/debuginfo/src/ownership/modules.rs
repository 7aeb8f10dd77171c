//! The programs and libraries that the system, a package manager or NVIDIA installed.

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
const NAMES: &str = "\
    ld ld-linux-x86-64 libc libm libstdc++ libc++ libc++abi libgcc_s libgomp libomp libiomp5 \
    libgfortran libasan libffi libpython3 python3 \
    libcuda libcudart libcudadebugger libcublas libcublasLt libcufft libcufftw libcufftMp \
    libcurand libcusolver libcusolverMg libcusparse libcusparseLt libcudnn libcupti libnccl \
    libnvrtc libnvrtc-builtins libnvJitLink \
    libmpi libmpi_cxx libmpi_mpifh libmpi_usempif08 libmpich libopen-pal libopen-rte libucp libucs \
    libuct libucm libfabric libpmix";

/// Families whose members are many, and whose names nobody else takes.
const FAMILIES: [&str; 10] = [
    "libnvidia-",
    "libcudnn_adv",
    "libcudnn_cnn",
    "libcudnn_engines_",
    "libcudnn_graph",
    "libcudnn_heuristic",
    "libcudnn_ops",
    "__triton_",
    "libmca_common_",
    "memfd:cuwhy-",
];

/// "libc" for `libc.so.6` and `libc-2.31.so`; "libgomp" for a wheel's `libgomp-a34b3233.so.1`.
pub fn library_stem(file_name: &str) -> &str {
    let stem = file_name.split('.').next().unwrap_or_default();
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match stem.rsplit_once('-') {
        Some((name, suffix)) if suffix == "2" || is_hash(suffix) => name,
        _ => stem,
    }
}

pub(super) fn is_installed(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = library_stem(&name);
    let folder = path.parent().unwrap_or(path);
    let is_below = |name: &&str| folder.iter().any(|part| part == *name);
    let is_tritons = stem == "cuda_utils" && [".triton", "triton"].iter().any(is_below);
    SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system))
        || PACKAGE_FOLDERS.iter().any(is_below)
        || PLUG_IN_FOLDERS.iter().any(|end| folder.ends_with(end))
        || is_tritons
        || NAMES.split_whitespace().any(|known| known == stem)
        || FAMILIES.iter().any(|family| name.starts_with(family))
}
