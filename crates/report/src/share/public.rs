//! The names that are nobody's secret: those of the languages, of CUDA and of well-known libraries.

use cuwhy_rules::is_result_name;

const EXTENSIONS: &str = ".cu .cuh .c .cc .cpp .cxx .h .hpp .py .f90";

const LIBRARIES: &str = "libc libstdc++ libgomp libmpi libcuda libcudart libcublas libcublasLt libcufft \
    libcurand libcusolver libcusparse libcudnn libnccl libtorch_cuda";

/// They are kept wherever they stand.
const WORDS: &str = "\
    auto bool break case catch char class const constexpr continue default delete do double else enum \
    explicit extern false float for goto if inline int long new nullptr operator return short signed \
    sizeof static static_cast reinterpret_cast const_cast struct switch template this throw true try \
    typedef typename unsigned using void volatile while NULL size_t ptrdiff_t int8_t int16_t int32_t \
    int64_t uint8_t uint16_t uint32_t uint64_t main argc argv assert std thrust cub \
    __global__ __device__ __host__ __shared__ __constant__ __managed__ __restrict__ __half \
    threadIdx blockIdx blockDim gridDim warpSize dim3 float2 float3 float4 double2 int2 int3 int4 uint4 \
    uchar4 __syncthreads __syncwarp __threadfence __ldg __shfl_sync __shfl_up_sync __shfl_down_sync \
    __shfl_xor_sync __ballot_sync __activemask atomicAdd atomicSub atomicMin atomicMax atomicExch \
    atomicCAS atomicInc atomicOr atomicAnd cudaMemcpyHostToDevice cudaMemcpyDeviceToHost \
    cudaMemcpyDeviceToDevice cudaMemcpyHostToHost cudaMemcpyDefault cudaStream_t cudaEvent_t cudaError_t \
    malloc calloc realloc aligned_alloc free alloca memcpy memmove memset strcpy strlen abort fopen fread \
    fwrite printf atoi getenv fork";

/// In C++ these may be the user's own.
const PYTHON_WORDS: &str = "def in not and or None True False torch tl triton cupy cuda";

const ELEMENT_TYPES: &str = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8";

/// They are kept after `.`, `->` or `::`, and before a bracket. Elsewhere they may be the user's own.
const METHODS: &str = "size data resize reserve push_back emplace_back begin end front back at get reset \
    vector array unique_ptr make_unique min max device_vector raw_pointer_cast \
    load store arange program_id empty zeros";

/// They are kept after `std::`.
const STANDARD_TYPES: &str = "string bad_alloc out_of_range length_error runtime_error logic_error \
    invalid_argument";

fn find_in(list: &'static str, name: &str) -> Option<&'static str> {
    list.split_whitespace().find(|known| *known == name)
}

pub(super) fn is_a_word(name: &str) -> bool {
    let mut calls = cuwhy_cuda::calls::all().chain(cuwhy_cuda::calls::served());
    find_in(WORDS, name).is_some()
        || is_result_name(name)
        || calls.any(|call| call.public_name() == name)
}

pub(super) fn is_pythons(name: &str) -> bool {
    find_in(PYTHON_WORDS, name).is_some() || is_an_element_type(name)
}

/// Of a tensor or an array.
pub(super) fn is_an_element_type(name: &str) -> bool {
    find_in(ELEMENT_TYPES, name).is_some()
}

/// `before` and `after` are the code on each side of the name.
pub(super) fn is_a_member(before: &str, name: &str, after: &str) -> bool {
    let ends_with_any = |ends: &[&str]| ends.iter().any(|end| before.ends_with(end));
    if ["x", "y", "z"].contains(&name) {
        return ends_with_any(&["threadIdx.", "blockIdx.", "blockDim.", "gridDim."]);
    }
    if find_in(STANDARD_TYPES, name).is_some() {
        return before.ends_with("std::");
    }
    find_in(METHODS, name).is_some()
        && ends_with_any(&[".", "->", "::"])
        && after.starts_with(['(', '<'])
}

/// With its dot. It is empty for one that is not a source's.
pub(super) fn extension_of(file: &str) -> &'static str {
    let mut known = EXTENSIONS.split_whitespace();
    known
        .find(|extension| file.ends_with(extension))
        .unwrap_or_default()
}

pub(super) fn library(module: &str) -> Option<&'static str> {
    if module == "Python" {
        return Some("Python");
    }
    let (stem, _) = module.split_once(".so")?;
    find_in(LIBRARIES, stem)
}
