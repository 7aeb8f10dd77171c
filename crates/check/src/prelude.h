// Stands in for what nvcc includes before every .cu file. Unlike clang's own version it follows nvcc's rules, in which
// a function's side is no part of its signature, so it does not depend on which CUDA versions that clang knows.
#pragma clang system_header
#pragma clang force_cuda_host_device begin
#define __CUDACC__ 1
#define __NVCC__ 1
#ifndef __CUDA_ARCH_LIST__
#define __CUDA_ARCH_LIST__ 750
#endif
#include <cuda.h>
#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
#define __CUDACC_VER_BUILD__ 0
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include <crt/host_defines.h>
#undef __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#undef __host__
#undef __device__
#undef __shared__
#undef __constant__
#undef __managed__
#undef __global__
#undef __device_builtin__
#undef __cudart_builtin__
#undef __grid_constant__
#undef __noinline__
#define __host__
#define __device__ __attribute__((annotate("device")))
#define __shared__ __attribute__((annotate("shared")))
#define __constant__ __attribute__((annotate("device")))
#define __managed__ __attribute__((annotate("managed")))
#define __global__ __attribute__((global))
#define __device_builtin__
#define __cudart_builtin__
#define __grid_constant__
#define __noinline__
// clang knows this name, and would keep it from functions that are marked for both sides.
#define __syncthreads cuwhy_barrier
#include <cuda_runtime.h>
extern "C" cudaError_t cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
