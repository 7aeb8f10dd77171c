//! The agent's lock.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

unsafe extern "C" {
    pub(super) safe fn sched_yield() -> i32;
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
