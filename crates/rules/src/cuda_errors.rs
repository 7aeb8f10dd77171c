//! What CUDA's error numbers mean. The runtime and the driver share them.

use cuwhy_evidence::{Driver, Failure, Role};

use crate::words::{cuda_version, plural, size};

pub(crate) const INVALID_VALUE: u32 = 1;
pub(crate) const OUT_OF_MEMORY: u32 = 2;
const INSUFFICIENT_DRIVER: u32 = 35;
const NO_DEVICE: u32 = 100;

#[rustfmt::skip]
const ERRORS: &[(u32, &str, &str)] = &[
    (0, "cudaSuccess", ""),
    (INVALID_VALUE, "cudaErrorInvalidValue", "CUDA rejected one of its arguments"),
    (OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "there was not enough memory"),
    (3, "cudaErrorInitializationError", "CUDA could not be started in this process"),
    (4, "cudaErrorCudartUnloading", "the program was exiting, and CUDA had already shut down"),
    (9, "cudaErrorInvalidConfiguration", "the GPU does not allow this grid or block size"),
    (12, "cudaErrorInvalidPitchValue", "a pitch is smaller than the width, or too large"),
    (13, "cudaErrorInvalidSymbol", "the symbol is not a `__device__` or `__constant__` variable"),
    (21, "cudaErrorInvalidMemcpyDirection", "the copy's direction is not one that this call allows"),
    (34, "cudaErrorStubLibrary", "the libcuda that was loaded is the toolkit's stub, which is only for linking"),
    (INSUFFICIENT_DRIVER, "cudaErrorInsufficientDriver", "the NVIDIA driver is too old for this program"),
    (46, "cudaErrorDevicesUnavailable", "every GPU is busy or reserved by another process"),
    (98, "cudaErrorInvalidDeviceFunction", "the function is not a kernel that was built for this GPU"),
    (NO_DEVICE, "cudaErrorNoDevice", "the driver sees no GPU"),
    (101, "cudaErrorInvalidDevice", "there is no GPU with that number"),
    (201, "cudaErrorDeviceUninitialized", "this thread has no CUDA context"),
    (209, "cudaErrorNoKernelImageForDevice", "the program holds no code for this GPU; check nvcc's `-arch`"),
    (222, "cudaErrorUnsupportedPtxVersion", "the program was built by a toolkit that is newer than the driver"),
    (400, "cudaErrorInvalidResourceHandle", "a stream, an event or another handle is not valid"),
    (600, "cudaErrorNotReady", ""),
    (700, "cudaErrorIllegalAddress", "a kernel that was launched earlier used a bad address"),
    (701, "cudaErrorLaunchOutOfResources", "a block of this size needs more registers than the GPU has"),
    (702, "cudaErrorLaunchTimeout", "a kernel that was launched earlier ran too long"),
    (709, "cudaErrorContextIsDestroyed", "its context had been destroyed or reset"),
    (710, "cudaErrorAssert", "an `assert` failed in a kernel that was launched earlier"),
    (714, "cudaErrorHardwareStackError", "a kernel that was launched earlier overflowed its stack"),
    (715, "cudaErrorIllegalInstruction", "a kernel that was launched earlier ran an illegal instruction"),
    (716, "cudaErrorMisalignedAddress", "a kernel that was launched earlier used a misaligned address"),
    (717, "cudaErrorInvalidAddressSpace", "a kernel that was launched earlier used the wrong address space"),
    (718, "cudaErrorInvalidPc", "a kernel that was launched earlier jumped to a bad address"),
    (719, "cudaErrorLaunchFailure", "a kernel that was launched earlier crashed"),
    (720, "cudaErrorCooperativeLaunchTooLarge", "the GPU can't hold all of the grid's blocks at once"),
    (801, "cudaErrorNotSupported", "this GPU or system does not support it"),
    (802, "cudaErrorSystemNotReady", "the system's GPU services are not running yet"),
    (803, "cudaErrorSystemDriverMismatch", "the driver's library and its kernel module are of different versions"),
    (804, "cudaErrorCompatNotSupportedOnDevice", "this GPU does not support the forward-compatible driver in use"),
];

pub(crate) fn name(error: u32) -> String {
    ERRORS
        .iter()
        .find(|it| it.0 == error)
        .map_or_else(|| format!("error {error}"), |it| it.1.into())
}

/// Whether [`name`] can give it.
pub fn is_result_name(text: &str) -> bool {
    ERRORS.iter().any(|it| it.1 == text)
        || text
            .strip_prefix("error ")
            .is_some_and(|it| it.parse::<u16>().is_ok())
}

/// The process can't use a GPU at all, so every call fails alike.
pub(crate) fn is_about_the_machine(error: u32) -> bool {
    matches!(
        error,
        3 | 34 | INSUFFICIENT_DRIVER | 46 | NO_DEVICE | 802..=804
    )
}

pub(crate) fn is_for_want_of_a_gpu(error: u32) -> bool {
    matches!(error, 34 | INSUFFICIENT_DRIVER | NO_DEVICE)
}

/// A kernel's fault, which every later call repeats.
pub(crate) fn is_from_a_kernel(error: u32) -> bool {
    matches!(error, 700 | 702 | 710 | 714..=719)
}

/// What a kernel did to cause an error, to follow its name.
pub(crate) fn deed(error: u32) -> &'static str {
    ERRORS
        .iter()
        .find(|it| it.0 == error)
        .and_then(|it| it.2.strip_prefix("a kernel that was launched earlier "))
        .unwrap_or("failed an `assert`")
}

pub(crate) fn reason(failure: &Failure, driver: &Driver) -> String {
    let call = &failure.call;
    match (failure.error(), &driver.visible_devices) {
        (INSUFFICIENT_DRIVER, _) if !driver.loaded => {
            "no NVIDIA driver was found on this machine".into()
        }
        (INSUFFICIENT_DRIVER, _) if let Some(version) = driver.version => format!(
            "the NVIDIA driver is too old: it supports CUDA up to {}, and the program was built with {}",
            cuda_version(version),
            driver
                .runtime_version
                .map_or("a later one".into(), cuda_version)
        ),
        // A report holds no environment, but for this short list of numbers.
        (NO_DEVICE, Some(value))
            if value.len() > 16
                || !value
                    .chars()
                    .all(|it| it.is_ascii_digit() || "-, ".contains(it)) =>
        {
            "no GPU is visible, with CUDA_VISIBLE_DEVICES as it is set".into()
        }
        (NO_DEVICE, Some(value)) => {
            format!("no GPU is visible, with CUDA_VISIBLE_DEVICES set to \"{value}\"")
        }
        (OUT_OF_MEMORY, _)
            if let (Role::Allocate(memory), Some(asked)) = (call.role, call.argument("size")) =>
        {
            let on_device = failure
                .device_memory
                .filter(|_| memory != cuwhy_evidence::Memory::Pinned);
            let free = on_device.map(|(free, total)| {
                format!(", and the GPU had {} free of {}", size(free), size(total))
            });
            let negative = (asked as i64) < 0;
            let wrapped = negative.then(|| {
                format!(
                    " (the size is -{} read as unsigned)",
                    plural(asked.wrapping_neg(), "byte")
                )
            });
            format!(
                "out of memory: it asked for {}{}{}",
                size(asked),
                wrapped.unwrap_or_default(),
                free.unwrap_or_default()
            )
        }
        (error, _) => ERRORS
            .iter()
            .find(|it| it.0 == error)
            .map_or_else(|| format!("CUDA returned error {error}"), |it| it.2.into()),
    }
}
