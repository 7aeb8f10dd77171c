//! Says in words why a CUDA call failed.

use cuwhy_cuda::Error;
use cuwhy_evidence::{Driver, Failure, Memory, Role};

use crate::Text;
use crate::words::{cuda_version, function, plural, size};

pub(crate) fn name(error: Error) -> Text {
    match error.name() {
        Some(name) => name.into(),
        None => text!("error {}", error.code()),
    }
}

pub(crate) fn result_name(status: u32) -> String {
    Error::of_status(status)
        .map_or(Error::SUCCESS_NAME.into(), name)
        .into()
}

/// Whether it is the name of a result, and so holds nothing of the user's.
pub fn is_result_name(text: &str) -> bool {
    let is_numbered = text
        .strip_prefix("error ")
        .is_some_and(|code| code.parse::<u16>().is_ok());
    let is_named = Error::NAMED.iter().any(|error| error.name() == Some(text));
    is_numbered || is_named || text == Error::SUCCESS_NAME
}

/// "`cudaMemcpy` returned cudaErrorInvalidValue, and moved no bytes"
pub(crate) fn refusal(failure: &Failure, outcome: &'static str) -> Text {
    text!(
        "`{}` returned {}, and {outcome}",
        function(&failure.call.function),
        name(failure.error())
    )
}

/// What a kernel did to cause an error, to follow its name.
pub(crate) fn kernels_deed(error: Error) -> Option<&'static str> {
    Some(match error {
        Error::IllegalAddress => "used a bad address",
        Error::LaunchTimeout => "ran too long",
        Error::Assert => "failed an `assert`",
        Error::HardwareStackError => "overflowed its stack",
        Error::IllegalInstruction => "ran an illegal instruction",
        Error::MisalignedAddress => "used a misaligned address",
        Error::InvalidAddressSpace => "used the wrong address space",
        Error::InvalidPc => "jumped to a bad address",
        Error::LaunchFailure => "crashed",
        _ => return None,
    })
}

fn meaning(error: Error) -> Option<&'static str> {
    Some(match error {
        Error::InvalidValue => "CUDA rejected one of its arguments",
        Error::MemoryAllocation => "there was not enough memory",
        Error::InitializationError => "CUDA could not be started in this process",
        Error::CudartUnloading => "the program was exiting, and CUDA had already shut down",
        Error::InvalidConfiguration => "the GPU does not allow this grid or block size",
        Error::InvalidPitchValue => "a pitch is smaller than the width, or too large",
        Error::InvalidSymbol => "the symbol is not a `__device__` or `__constant__` variable",
        Error::InvalidMemcpyDirection => "the copy's direction is not one that this call allows",
        Error::StubLibrary => {
            "the libcuda that was loaded is the toolkit's stub, which is only for linking"
        }
        Error::InsufficientDriver => "the NVIDIA driver is too old for this program",
        Error::DevicesUnavailable => "every GPU is busy or reserved by another process",
        Error::InvalidDeviceFunction => "the function is not a kernel that was built for this GPU",
        Error::NoDevice => "the driver sees no GPU",
        Error::InvalidDevice => "there is no GPU with that number",
        Error::DeviceUninitialized => "this thread has no CUDA context",
        Error::NoKernelImageForDevice => {
            "the program holds no code for this GPU; check nvcc's `-arch`"
        }
        Error::UnsupportedPtxVersion => {
            "the program was built by a toolkit that is newer than the driver"
        }
        Error::InvalidResourceHandle => "a stream, an event or another handle is not valid",
        Error::LaunchOutOfResources => "a block of this size needs more registers than the GPU has",
        Error::ContextIsDestroyed => "its context had been destroyed or reset",
        Error::CooperativeLaunchTooLarge => "the GPU can't hold all of the grid's blocks at once",
        Error::NotSupported => "this GPU or system does not support it",
        Error::SystemNotReady => "the system's GPU services are not running yet",
        Error::SystemDriverMismatch => {
            "the driver's library and its kernel module are of different versions"
        }
        Error::CompatNotSupportedOnDevice => {
            "this GPU does not support the forward-compatible driver in use"
        }
        _ => return None,
    })
}

pub(crate) fn reason(failure: &Failure, driver: &Driver) -> Text {
    let error = failure.error();
    let particular = match error {
        Error::InsufficientDriver => driver_reason(driver),
        Error::NoDevice => driver.visible_devices.as_deref().map(hidden_gpu_reason),
        Error::MemoryAllocation => memory_reason(failure),
        _ => kernels_deed(error).map(|deed| text!("a kernel that was launched earlier {deed}")),
    };
    let general = meaning(error).map(Text::from);
    particular
        .or(general)
        .unwrap_or_else(|| text!("CUDA returned error {}", error.code()))
}

fn driver_reason(driver: &Driver) -> Option<Text> {
    if !driver.loaded {
        return Some("no NVIDIA driver was found on this machine".into());
    }
    let supported = cuda_version(driver.version?);
    let needed = driver
        .runtime_version
        .map_or("a later one".into(), cuda_version);
    Some(text!(
        "the NVIDIA driver is too old: it supports CUDA up to {supported}, and the program was built with {needed}"
    ))
}

/// A report holds no environment, but for a short list of numbers.
fn hidden_gpu_reason(visible_devices: &str) -> Text {
    let is_of_numbers = visible_devices
        .chars()
        .all(|character| character.is_ascii_digit() || "-, ".contains(character));
    if is_of_numbers && visible_devices.len() <= 16 {
        let visible_devices = Text::own(visible_devices);
        text!("no GPU is visible, with CUDA_VISIBLE_DEVICES set to \"{visible_devices}\"")
    } else {
        "no GPU is visible, with CUDA_VISIBLE_DEVICES as it is set".into()
    }
}

fn memory_reason(failure: &Failure) -> Option<Text> {
    let Role::Allocate(memory) = failure.call.role else {
        return None;
    };
    let asked = failure.call.argument("size")?;
    let mut reason = text!("out of memory: it asked for {}", size(asked));
    if (asked as i64) < 0 {
        reason += text!(
            " (the size is -{} read as unsigned)",
            plural(asked.wrapping_neg(), "byte")
        );
    }
    if memory != Memory::Pinned
        && let Some((free, total)) = failure.device_memory
    {
        reason += text!(
            ", and the GPU had {} free of {}",
            size(free.0),
            size(total.0)
        );
    }
    Some(reason)
}
