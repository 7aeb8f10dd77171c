//! The functions that only the emulator takes over: the driver's small questions, cuBLAS and cuRAND.

use super::shorthand::*;
use crate::arguments::ArgumentType;
use crate::function::{Api, CudaParameter};
use crate::release::Releases;

/// Each entry has a signature, and then the functions that share it. A signature may be longer than the agent's words,
/// and leaves out floats that are passed by value.
macro_rules! served {
    ($($parameters:tt { $($name:ident => $service:expr;)+ })*) => {
        &[$($(CudaFunction {
            name: stringify!($name),
            api: Api::of(stringify!($name).as_bytes()),
            releases: Releases::ALL,
            parameters: served!(@list $parameters),
            effect: Effect::Serve($service),
            timing: AtOnce,
        },)+)*]
    };
    (@list ($($name:ident: $of_type:ty),* $(,)?)) => {
        &[$(CudaParameter { name: stringify!($name), of_type: <$of_type as ArgumentType>::TYPE }),*]
    };
}

use DriverService as Of;
use Service::{Arrays, Driver};

pub(super) const CUDA: &[CudaFunction] = served! {
    (error: u32, text: Out<Address>) {
        cuGetErrorName => Driver(Of::ErrorName);
        cuGetErrorString => Driver(Of::ErrorText);
    }
    (device: Out<i32>, number: DeviceNumber) { cuDeviceGet => Driver(Of::Device); }
    (name: Address, room: i32, device: DeviceNumber) { cuDeviceGetName => Driver(Of::DeviceName); }
    (size: Out<Bytes>, device: DeviceNumber) { cuDeviceTotalMem_v2 => Driver(Of::DeviceMemory); }
    (value: Out<i32>, attribute: u32, device: DeviceNumber) { cuDeviceGetAttribute => Driver(Of::DeviceAttribute); }
    (major: Out<i32>, minor: Out<i32>, device: DeviceNumber) { cuDeviceComputeCapability => Driver(Of::Capability); }
    (device: DeviceNumber, flags: Out<u32>, is_active: Out<i32>) {
        cuDevicePrimaryCtxGetState => Driver(Of::PrimaryContextState);
    }
    (context: Out<OtherHandle>) {
        cuCtxGetCurrent => Driver(Of::CurrentContext);
        cuCtxPopCurrent_v2 => Driver(Of::PopContext);
    }
    (context: OtherHandle) {
        cuCtxSetCurrent => Driver(Of::SetContext);
        cuCtxPushCurrent_v2 => Driver(Of::PushContext);
    }
    (device: Out<i32>) { cuCtxGetDevice => Driver(Of::ContextDevice); }
    (value: Out<u64>, limit: u32) { cuCtxGetLimit => Driver(Of::Limit); }
    (address: Out<Address>, host: Address, flags: u32) { cuMemHostGetDevicePointer_v2 => Driver(Of::HostPointer); }
    (milliseconds: Out<f32>, start: Event, end: Event) {
        cuEventElapsedTime => Driver(Of::ElapsedTime);
        cuEventElapsedTime_v2 => Driver(Of::ElapsedTime);
    }
    (value: Out<i32>, attribute: u32, function: KernelHandle) { cuFuncGetAttribute => Driver(Of::KernelAttribute); }
    (blocks: Out<i32>, function: KernelHandle, threads: i32, dynamic_shared: Bytes) {
        cuOccupancyMaxActiveBlocksPerMultiprocessor => Driver(Of::Occupancy);
    }
    (blocks: Out<i32>, threads: Out<i32>, function: KernelHandle, shared_for: Address, dynamic_shared: Bytes, limit: i32) {
        cuOccupancyMaxPotentialBlockSize => Driver(Of::BestBlockSize);
    }
    (kernel: Out<KernelHandle>, library: OtherHandle, name: Address) {
        cuLibraryGetKernel => Driver(Of::KernelOfLibrary);
    }
    (option_count: u32, options: Address, values: Address, linker: Out<OtherHandle>) {
        cuLinkCreate_v2 => Driver(Of::Link(LinkerCall::Create));
    }
    (linker: OtherHandle, kind: u32, data: Address, size: Bytes) { cuLinkAddData_v2 => Driver(Of::Link(LinkerCall::Add)); }
    (linker: OtherHandle, code: Out<Address>, size: Out<Bytes>) { cuLinkComplete => Driver(Of::Link(LinkerCall::Complete)); }
    (linker: OtherHandle) { cuLinkDestroy => Driver(Of::Link(LinkerCall::Destroy)); }
    () {
        cuFuncSetCacheConfig => Driver(Of::Tuning);
        cuCtxSetCacheConfig => Driver(Of::Tuning);
        cuDevicePrimaryCtxSetFlags_v2 => Driver(Of::Tuning);
        cuProfilerStart => Driver(Of::Tuning);
        cuProfilerStop => Driver(Of::Tuning);
    }

    (format: Out<ChannelFormat>, extent: Out<Extent>, flags: Out<u32>, array: Array) {
        cudaArrayGetInfo => Arrays(ArrayService::Describe);
    }
    (format: Out<ChannelFormat>, array: Array) { cudaGetChannelDesc => Arrays(ArrayService::Format); }
    (array: Out<Array>, levels: OtherHandle, level: u32) { cudaGetMipmappedArrayLevel => Arrays(ArrayService::Level); }
    (surface: Out<OtherHandle>, resource: In<Opaque>) {
        cudaCreateSurfaceObject => Arrays(ArrayService::NewSurface);
        cuSurfObjectCreate => Arrays(ArrayService::NewSurface);
    }
    (texture: Out<OtherHandle>, resource: In<Opaque>, settings: In<Opaque>, view: Address) {
        cuTexObjectCreate => Arrays(ArrayService::NewDriversTexture);
    }
    (sampler: OtherHandle) {
        cuSurfObjectDestroy => Arrays(ArrayService::DestroySampler);
        cuTexObjectDestroy => Arrays(ArrayService::DestroySampler);
        cudaDestroySurfaceObject => Arrays(ArrayService::DestroySampler);
        cudaDestroyTextureObject => Arrays(ArrayService::DestroySampler);
    }
};

use Batching::{Listed, One, Strided};
use BlasRoutine::{
    AbsoluteSum, Axpy, Dot, Geam, Gemm, Gemv, Ger, LargestAt, Norm, Rotate, Scale, SmallestAt, Swap,
};
use ElementType::{Double, Half, Int32, Single};
use Service::{Blas, BlasHandle, Random};

const fn moving(is_matrix: bool, is_upload: bool, has_stream: bool) -> Service {
    let routine = BlasRoutine::Move {
        is_matrix,
        is_upload,
        has_stream,
    };
    Blas(routine, None)
}

/// The parameters have the names that cuBLAS's manual gives them.
pub(super) const BLAS: &[CudaFunction] = served! {
    (handle: Out<OtherHandle>) { cublasCreate_v2 => BlasHandle(BlasHandleCall::Create); }
    (handle: OtherHandle) {
        cublasDestroy_v2 => BlasHandle(BlasHandleCall::Destroy);
        cublasSetWorkspace_v2 => BlasHandle(BlasHandleCall::Tuning);
        cublasSetAtomicsMode => BlasHandle(BlasHandleCall::Tuning);
        cublasSetSmCountTarget => BlasHandle(BlasHandleCall::Tuning);
    }
    (handle: OtherHandle, stream: Stream) { cublasSetStream_v2 => BlasHandle(BlasHandleCall::SetStream); }
    (handle: OtherHandle, stream: Out<Stream>) { cublasGetStream_v2 => BlasHandle(BlasHandleCall::GetStream); }
    (handle: OtherHandle, mode: u32) {
        cublasSetPointerMode_v2 => BlasHandle(BlasHandleCall::SetPointerMode);
        cublasSetMathMode => BlasHandle(BlasHandleCall::SetMathMode);
    }
    (handle: OtherHandle, answer: Out<u32>) {
        cublasGetVersion_v2 => BlasHandle(BlasHandleCall::Version);
        cublasGetPointerMode_v2 => BlasHandle(BlasHandleCall::GetPointerMode);
        cublasGetMathMode => BlasHandle(BlasHandleCall::GetMathMode);
    }

    (n: i32, elemSize: i32, x: Address, incx: i32, y: Address, incy: i32) {
        cublasSetVector => moving(false, true, false);
        cublasGetVector => moving(false, false, false);
    }
    (n: i32, elemSize: i32, x: Address, incx: i32, y: Address, incy: i32, stream: Stream) {
        cublasSetVectorAsync => moving(false, true, true);
        cublasGetVectorAsync => moving(false, false, true);
    }
    (rows: i32, cols: i32, elemSize: i32, A: Address, lda: i32, B: Address, ldb: i32) {
        cublasSetMatrix => moving(true, true, false);
        cublasGetMatrix => moving(true, false, false);
    }
    (rows: i32, cols: i32, elemSize: i32, A: Address, lda: i32, B: Address, ldb: i32, stream: Stream) {
        cublasSetMatrixAsync => moving(true, true, true);
        cublasGetMatrixAsync => moving(true, false, true);
    }

    (handle: OtherHandle, n: i32, x: Address, incx: i32, result: Address) {
        cublasIsamax_v2 => Blas(LargestAt, Some(Single));
        cublasIdamax_v2 => Blas(LargestAt, Some(Double));
        cublasIsamin_v2 => Blas(SmallestAt, Some(Single));
        cublasIdamin_v2 => Blas(SmallestAt, Some(Double));
        cublasSasum_v2 => Blas(AbsoluteSum, Some(Single));
        cublasDasum_v2 => Blas(AbsoluteSum, Some(Double));
        cublasSnrm2_v2 => Blas(Norm, Some(Single));
        cublasDnrm2_v2 => Blas(Norm, Some(Double));
    }
    (handle: OtherHandle, n: i32, x: Address, incx: i32, y: Address, incy: i32, result: Address) {
        cublasSdot_v2 => Blas(Dot, Some(Single));
        cublasDdot_v2 => Blas(Dot, Some(Double));
    }
    (handle: OtherHandle, n: i32, alpha: Address, x: Address, incx: i32, y: Address, incy: i32) {
        cublasSaxpy_v2 => Blas(Axpy, Some(Single));
        cublasDaxpy_v2 => Blas(Axpy, Some(Double));
    }
    (handle: OtherHandle, n: i32, x: Address, incx: i32, y: Address, incy: i32) {
        cublasScopy_v2 => Blas(BlasRoutine::Copy, Some(Single));
        cublasDcopy_v2 => Blas(BlasRoutine::Copy, Some(Double));
        cublasSswap_v2 => Blas(Swap, Some(Single));
        cublasDswap_v2 => Blas(Swap, Some(Double));
    }
    (handle: OtherHandle, n: i32, alpha: Address, x: Address, incx: i32) {
        cublasSscal_v2 => Blas(Scale, Some(Single));
        cublasDscal_v2 => Blas(Scale, Some(Double));
    }
    (handle: OtherHandle, n: i32, x: Address, incx: i32, y: Address, incy: i32, c: Address, s: Address) {
        cublasSrot_v2 => Blas(Rotate, Some(Single));
        cublasDrot_v2 => Blas(Rotate, Some(Double));
    }

    (
        handle: OtherHandle, trans: u32, m: i32, n: i32, alpha: Address, A: Address, lda: i32, x: Address, incx: i32,
        beta: Address, y: Address, incy: i32,
    ) {
        cublasSgemv_v2 => Blas(Gemv(One), Some(Single));
        cublasDgemv_v2 => Blas(Gemv(One), Some(Double));
    }
    (
        handle: OtherHandle, trans: u32, m: i32, n: i32, alpha: Address, A: Address, lda: i32, strideA: u64, x: Address,
        incx: i32, stridex: u64, beta: Address, y: Address, incy: i32, stridey: u64, batchCount: i32,
    ) {
        cublasSgemvStridedBatched => Blas(Gemv(Strided), Some(Single));
        cublasDgemvStridedBatched => Blas(Gemv(Strided), Some(Double));
    }
    (
        handle: OtherHandle, m: i32, n: i32, alpha: Address, x: Address, incx: i32, y: Address, incy: i32, A: Address,
        lda: i32,
    ) {
        cublasSger_v2 => Blas(Ger, Some(Single));
        cublasDger_v2 => Blas(Ger, Some(Double));
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, alpha: Address, A: Address, lda: i32,
        beta: Address, B: Address, ldb: i32, C: Address, ldc: i32,
    ) {
        cublasSgeam => Blas(Geam, Some(Single));
        cublasDgeam => Blas(Geam, Some(Double));
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, k: i32, alpha: Address, A: Address, lda: i32,
        B: Address, ldb: i32, beta: Address, C: Address, ldc: i32,
    ) {
        cublasHgemm => Blas(Gemm(One), Some(Half));
        cublasSgemm_v2 => Blas(Gemm(One), Some(Single));
        cublasDgemm_v2 => Blas(Gemm(One), Some(Double));
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, k: i32, alpha: Address, Aarray: Address, lda: i32,
        Barray: Address, ldb: i32, beta: Address, Carray: Address, ldc: i32, batchCount: i32,
    ) {
        cublasHgemmBatched => Blas(Gemm(Listed), Some(Half));
        cublasSgemmBatched => Blas(Gemm(Listed), Some(Single));
        cublasDgemmBatched => Blas(Gemm(Listed), Some(Double));
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, k: i32, alpha: Address, A: Address, lda: i32,
        strideA: u64, B: Address, ldb: i32, strideB: u64, beta: Address, C: Address, ldc: i32, strideC: u64,
        batchCount: i32,
    ) {
        cublasHgemmStridedBatched => Blas(Gemm(Strided), Some(Half));
        cublasSgemmStridedBatched => Blas(Gemm(Strided), Some(Single));
        cublasDgemmStridedBatched => Blas(Gemm(Strided), Some(Double));
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, k: i32, alpha: Address, A: Address, Atype: u32,
        lda: i32, B: Address, Btype: u32, ldb: i32, beta: Address, C: Address, Ctype: u32, ldc: i32,
    ) {
        cublasSgemmEx => Blas(BlasRoutine::SingleGemmEx, None);
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, k: i32, alpha: Address, A: Address, Atype: u32,
        lda: i32, B: Address, Btype: u32, ldb: i32, beta: Address, C: Address, Ctype: u32, ldc: i32, computeType: u32,
        algo: i32,
    ) {
        cublasGemmEx => Blas(Gemm(One), None);
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, k: i32, alpha: Address, Aarray: Address,
        Atype: u32, lda: i32, Barray: Address, Btype: u32, ldb: i32, beta: Address, Carray: Address, Ctype: u32, ldc: i32,
        batchCount: i32, computeType: u32, algo: i32,
    ) {
        cublasGemmBatchedEx => Blas(Gemm(Listed), None);
    }
    (
        handle: OtherHandle, transa: u32, transb: u32, m: i32, n: i32, k: i32, alpha: Address, A: Address, Atype: u32,
        lda: i32, strideA: u64, B: Address, Btype: u32, ldb: i32, strideB: u64, beta: Address, C: Address, Ctype: u32,
        ldc: i32, strideC: u64, batchCount: i32, computeType: u32, algo: i32,
    ) {
        cublasGemmStridedBatchedEx => Blas(Gemm(Strided), None);
    }
};

use RandomCall::Generate;

pub(super) const RANDOM: &[CudaFunction] = served! {
    (generator: Out<OtherHandle>, rng_type: u32) {
        curandCreateGenerator => Random(RandomCall::Create { is_for_host: false });
        curandCreateGeneratorHost => Random(RandomCall::Create { is_for_host: true });
    }
    (generator: OtherHandle) {
        curandDestroyGenerator => Random(RandomCall::Destroy);
        curandSetGeneratorOrdering => Random(RandomCall::Tuning);
        curandGenerateSeeds => Random(RandomCall::Tuning);
    }
    (generator: OtherHandle, number: u64) {
        curandSetPseudoRandomGeneratorSeed => Random(RandomCall::SetSeed);
        curandSetGeneratorOffset => Random(RandomCall::SetOffset);
    }
    (generator: OtherHandle, stream: Stream) { curandSetStream => Random(RandomCall::SetStream); }
    (generator: OtherHandle, outputPtr: Address, num: u64) {
        curandGenerate => Random(Generate(Distribution::Bits, Int32));
        curandGenerateUniform => Random(Generate(Distribution::Uniform, Single));
        curandGenerateUniformDouble => Random(Generate(Distribution::Uniform, Double));
        curandGenerateNormal => Random(Generate(Distribution::Normal, Single));
        curandGenerateNormalDouble => Random(Generate(Distribution::Normal, Double));
        curandGenerateLogNormal => Random(Generate(Distribution::LogNormal, Single));
        curandGenerateLogNormalDouble => Random(Generate(Distribution::LogNormal, Double));
    }
};
