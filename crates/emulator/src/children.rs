//! The work that a kernel queues through the device runtime. It is done once that kernel has ended, which is as
//! early as CUDA promises.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cuwhy_cuda::effect::LaunchShape;
use cuwhy_evidence::Stack;

use crate::link::FunctionId;

/// A function of the device runtime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeviceCall {
    ParameterBuffer,
    Launch,
    Copy,
    Allocate,
    Free,
    /// Of a stream or an event. All work is done in order, so they need not be told apart.
    Create,
    Nothing,
    LastError {
        clears: bool,
    },
}

impl DeviceCall {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(
            match name.strip_prefix("__cudaCDP2")?.trim_end_matches("_ptsz") {
                "GetParameterBufferV2" => Self::ParameterBuffer,
                "LaunchDeviceV2" => Self::Launch,
                "MemcpyAsync" => Self::Copy,
                "Malloc" => Self::Allocate,
                "Free" => Self::Free,
                "StreamCreateWithFlags" | "EventCreateWithFlags" => Self::Create,
                "StreamDestroy"
                | "EventDestroy"
                | "EventRecord"
                | "EventRecordWithFlags"
                | "StreamWaitEvent" => Self::Nothing,
                "GetLastError" => Self::LastError { clears: true },
                "PeekAtLastError" => Self::LastError { clears: false },
                _ => return None,
            },
        )
    }
}

pub(crate) struct ChildLaunch {
    pub function: FunctionId,
    pub shape: LaunchShape,
    pub parameters: Vec<u8>,
    /// In the kernel that makes it.
    pub stack: Stack,
}

pub(crate) enum ChildWork {
    Launch(ChildLaunch),
    Copy { to: u64, from: u64, length: u64 },
}

#[derive(Default)]
pub(crate) struct Children(Mutex<QueuedChildren>);

#[derive(Default)]
pub(crate) struct QueuedChildren {
    /// By the buffers in which their parameters are being put.
    pub prepared: HashMap<u64, ChildLaunch>,
    pub work: Vec<ChildWork>,
    /// What is in `cudaStreamTailLaunch` comes after all the rest.
    pub tail: Vec<ChildWork>,
    /// By the numbers of the block and the thread.
    pub last_errors: HashMap<(u64, u64), u32>,
}

impl Children {
    pub(crate) fn lock(&self) -> MutexGuard<'_, QueuedChildren> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a kernel that has ended.
    pub(crate) fn take(&self) -> impl Iterator<Item = ChildWork> + use<> {
        let queued = std::mem::take(&mut *self.lock());
        queued.work.into_iter().chain(queued.tail)
    }
}
