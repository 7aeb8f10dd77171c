//! The source files that come with the system, a compiler, the CUDA toolkit or a package.

const SYSTEM_FOLDERS: [&str; 5] = [
    "/usr/include/",
    "/usr/local/cuda",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/include/",
];
const GENERATED_BY_NVCC: [&str; 4] = [
    "nvcc_internal_extended_lambda",
    "/tmpxft_",
    ".cudafe1.",
    "/crt/link.stub",
];
/// These may lie anywhere.
const INSTALLED_FOLDERS: [&str; 13] = [
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/sysroot/usr/include/",
    "/include/crt/",
    "/include/cccl/",
    "/include/thrust/",
    "/include/cub/",
    "/nvtx3/nvtxDetail/",
    "/include/cooperative_groups/",
    "/targets/x86_64-linux/",
    "/site-packages/",
    "/dist-packages/",
];
/// The toolkit's headers that hold code, without their extensions.
const TOOLKIT_HEADERS: &str = "\
    channel_descriptor cooperative_groups cuComplex cuda_awbarrier cuda_awbarrier_helpers \
    cuda_awbarrier_primitives cuda_bf16 cuda_device_runtime_api cuda_fp16 cuda_fp4 cuda_fp6 \
    cuda_fp8 cuda_occupancy cuda_pipeline cuda_pipeline_helpers cuda_pipeline_primitives \
    cuda_runtime cuda_runtime_api curand_kernel curand_normal curand_philox4x32_x curand_uniform \
    device_atomic_functions driver_functions sm_20_atomic_functions sm_20_intrinsics \
    sm_30_intrinsics sm_32_atomic_functions sm_32_intrinsics sm_60_atomic_functions \
    sm_61_intrinsics surface_functions surface_indirect_functions texture_fetch_functions \
    texture_indirect_functions vector_functions vector_types";

pub(super) fn is_installed(path: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || GENERATED_BY_NVCC.iter().any(|part| path.contains(part))
        || INSTALLED_FOLDERS.iter().any(|folder| path.contains(folder))
        || is_toolkit_header(path)
}

/// Projects have `include` and `include/cuda` folders too, so there the file's name decides.
fn is_toolkit_header(path: &str) -> bool {
    let Some((_, name)) = path.rsplit_once("/include/") else {
        return false;
    };
    if let Some(header) = name.strip_prefix("cuda/") {
        // The headers of libcu++ have no extension, or lie in these parts of it.
        let parts = ["std/", "__", "experimental/"];
        return !header.contains('.') || parts.iter().any(|part| header.starts_with(part));
    }
    let stem = name.strip_suffix(".h").or(name.strip_suffix(".hpp"));
    let mut known = TOOLKIT_HEADERS.split_whitespace();
    known.any(|header| Some(header) == stem)
}

/// Python names code that has no file in angle brackets. The last folder has what `torch.compile` writes.
pub(super) fn is_pythons_own(path: &str) -> bool {
    let folders = [
        "-packages/",
        "/lib/python3",
        "/lib64/python3",
        "/torchinductor_",
    ];
    path.starts_with('<') || folders.iter().any(|folder| path.contains(folder))
}
