//! Choosing a device, asking about it, and beginning and ending contexts.

use super::shorthand::*;
use crate::release::Release::{self, Cuda11, Cuda12, Cuda13};

const fn peer_access(peer: Option<Arg<DeviceNumber>>, flags: Option<Arg<u32>>) -> Effect {
    Effect::Set(Setting::PeerAccess { peer, flags })
}

const fn ask(question: DeviceQuestion) -> Effect {
    Effect::Ask(Question::Device(question))
}

const fn properties_of(layout: Release, properties: Arg<Out<Opaque>>) -> Effect {
    ask(DeviceQuestion::Properties { properties, layout })
}

const fn new_context(context: Arg<Out<OtherHandle>>, is_primary: bool) -> Effect {
    Effect::Create(Creation::Context {
        context,
        is_primary,
    })
}

const END: Effect = Effect::Context(ContextChange::End);

pub(super) const FUNCTIONS: &[CudaFunction] = functions! {
    cudaGetLastError() => Effect::Ask(Question::LastError { clears: true });
    cudaPeekAtLastError() => Effect::Ask(Question::LastError { clears: false });
    cudaDriverGetVersion(version: Out<u32>) => Effect::Ask(Question::DriverVersion(version));
    cuDriverGetVersion(version: Out<u32>) => Effect::Ask(Question::DriverVersion(version));

    cuInit(flags: u32) => Effect::Context(ContextChange::Start);
    cuCtxCreate_v2(context: Out<OtherHandle>, flags: u32, device: DeviceNumber) => new_context(context, false);
    cuCtxCreate_v3(context: Out<OtherHandle>, limits: In<Opaque>, limit_count: i32, flags: u32, device: DeviceNumber)
        => new_context(context, false);
    cuCtxCreate_v4(context: Out<OtherHandle>, options: In<Opaque>, flags: u32, device: DeviceNumber) => new_context(context, false);
    cuDevicePrimaryCtxRetain(context: Out<OtherHandle>, device: DeviceNumber) => new_context(context, true);
    cuDevicePrimaryCtxRelease(device: DeviceNumber) => Effect::Context(ContextChange::Release(device));
    cuDevicePrimaryCtxRelease_v2(device: DeviceNumber) => Effect::Context(ContextChange::Release(device));
    cudaDeviceReset() => END, AfterDevice;
    cudaThreadExit() => END, AfterDevice;
    cuDevicePrimaryCtxReset(device: DeviceNumber) => END, AfterDevice;
    cuDevicePrimaryCtxReset_v2(device: DeviceNumber) => END, AfterDevice;
    cuCtxDestroy(context: OtherHandle) => END, AfterDevice;
    cuCtxDestroy_v2(context: OtherHandle) => END, AfterDevice;
    cuCtxDetach(context: OtherHandle) => END, AfterDevice;
    // It may hold the last reference to the primary context.
    cuGreenCtxDestroy(context: OtherHandle) => END;
    cudaExecutionCtxDestroy(context: OtherHandle) => OTHER_SETTING;
    cuCheckpointProcessCheckpoint(process: i32, options: Address) => Effect::Unfollowed;
    cuCheckpointProcessRestore(process: i32, options: Address) => Effect::Unfollowed;

    cudaGetDeviceCount(devices: Out<i32>) => ask(DeviceQuestion::Count(devices));
    cuDeviceGetCount(devices: Out<i32>) => ask(DeviceQuestion::Count(devices));
    cudaGetDevice(device: Out<i32>) => ask(DeviceQuestion::Current(device));
    cudaChooseDevice(device: Out<i32>, wanted: In<Opaque>) => ask(DeviceQuestion::Closest(device));
    // CUDA 12 keeps this symbol for old programs, and its header renames the function.
    #[until(Cuda12)]
    cudaGetDeviceProperties(properties: Out<Opaque>, device: DeviceNumber) => properties_of(Cuda11, properties);
    cudaGetDeviceProperties_v2(properties: Out<Opaque>, device: DeviceNumber) => properties_of(Cuda12, properties);
    #[since(Cuda13)]
    cudaGetDeviceProperties(properties: Out<Opaque>, device: DeviceNumber) => properties_of(Cuda13, properties);
    cudaDeviceGetAttribute(value: Out<i32>, attribute: u32, device: DeviceNumber)
        => ask(DeviceQuestion::Attribute { value, attribute });
    cudaDeviceCanAccessPeer(answer: Out<i32>, device: DeviceNumber, peer: DeviceNumber)
        => ask(DeviceQuestion::CanAccessPeer(answer));
    cudaGetDeviceFlags(flags: Out<u32>) => ask(DeviceQuestion::Flags(flags));
    cudaDeviceGetLimit(value: Out<u64>, limit: u32) => ask(DeviceQuestion::Limit { value, limit });
    cudaThreadGetLimit(value: Out<u64>, limit: u32) => ask(DeviceQuestion::Limit { value, limit });
    cudaDeviceGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>)
        => ask(DeviceQuestion::PriorityRange { least, greatest });
    cudaDeviceGetCacheConfig(configuration: Out<u32>) => ask(DeviceQuestion::CacheConfiguration(configuration));

    cudaSetDevice(device: DeviceNumber) => Effect::Set(Setting::Device(Some(device)));
    cudaInitDevice(device: DeviceNumber, device_flags: u32, flags: u32) => Effect::Set(Setting::Device(None));
    cudaSetDeviceFlags(flags: u32) => Effect::Set(Setting::DeviceFlags(flags));
    cudaDeviceSetLimit(limit: u32, value: u64) => Effect::Set(Setting::Limit { limit, value });
    cudaThreadSetLimit(limit: u32, value: u64) => Effect::Set(Setting::Limit { limit, value });
    cuCtxSetLimit(limit: u32, value: u64) => Effect::Set(Setting::Limit { limit, value });
    cudaDeviceEnablePeerAccess(peer: DeviceNumber, flags: u32) => peer_access(Some(peer), Some(flags));
    cudaDeviceDisablePeerAccess(peer: DeviceNumber) => peer_access(Some(peer), None);
    cuCtxEnablePeerAccess(peer: OtherHandle, flags: u32) => peer_access(None, Some(flags));
    cuCtxDisablePeerAccess(peer: OtherHandle) => peer_access(None, None);
    cudaDeviceSetCacheConfig(configuration: u32) => TUNING;
    cudaThreadSetCacheConfig(configuration: u32) => TUNING;
    cudaDeviceSetSharedMemConfig(configuration: u32) => TUNING;
    cudaCtxResetPersistingL2Cache() => TUNING;
    cudaProfilerStart() => TUNING;
    cudaProfilerStop() => TUNING;
};
