//! The agent's own calls of the driver, which are not recorded, and its locks.

use core::cell::UnsafeCell;
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};

use super::super::{CUWHY_LEDGER as LEDGER, Shared, x86_64};
use cuwhy_abi::kernels::Import;

unsafe extern "C" {
    pub(super) safe fn sched_yield() -> i32;
}

/// Returns the driver's status.
pub(super) fn status(import: Import, given: &[u64]) -> u32 {
    const NOT_FOUND: u32 = 500;
    let (thread, _) = x86_64::thread();
    let a: [u64; 8] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let address @ 1.. = LEDGER.imports[import as usize].get() else {
        return NOT_FOUND;
    };
    // SAFETY: the supervisor found that function there. Each takes at most eight integers and pointers.
    let function = unsafe {
        transmute::<u64, extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32>(address)
    };
    thread.is_in_own_call.set(1);
    let status = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
    thread.is_in_own_call.set(0);
    status
}

pub(super) fn call(import: Import, arguments: &[u64]) -> Option<()> {
    (status(import, arguments) == 0).then_some(())
}

/// For a function that answers through its first argument.
pub(super) fn get(import: Import, rest: &[u64]) -> Option<u64> {
    let mut answer = 0u64;
    let arguments: [u64; 5] =
        core::array::from_fn(|index| rest.get(index.wrapping_sub(1)).copied().unwrap_or(0));
    call(
        import,
        &[
            out(&mut answer),
            arguments[1],
            arguments[2],
            arguments[3],
            arguments[4],
        ],
    )
    .map(|()| answer)
}

pub(super) fn out<T: ?Sized>(place: &mut T) -> u64 {
    (&raw mut *place).cast::<u8>().expose_provenance() as u64
}

pub(super) fn address<T: ?Sized>(value: &T) -> u64 {
    (&raw const *value).cast::<u8>().expose_provenance() as u64
}

/// Runs calls that would otherwise spoil a stream capture, of this thread or of another.
pub(super) fn despite_capture<T>(work: impl FnOnce() -> T) -> T {
    const RELAXED: u32 = 2;
    let mut mode = RELAXED;
    call(Import::ThreadExchangeStreamCaptureMode, &[out(&mut mode)]);
    let result = work();
    call(Import::ThreadExchangeStreamCaptureMode, &[out(&mut mode)]);
    result
}

pub(super) fn current_context() -> Option<u64> {
    get(Import::CtxGetCurrent, &[]).filter(|&context| context != 0)
}

/// All zeros is an open lock. Nothing that could wait for a kernel without end may be done while it is taken: that
/// kernel may be waiting for a launch that needs the lock.
pub(super) struct Locked<T> {
    is_taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through `with`, by one thread at a time.
unsafe impl<T> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        while self.is_taken.swap(true, Acquire) {
            sched_yield();
        }
        // SAFETY: this thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        self.is_taken.store(false, Release);
        result
    }
}
