//! The one type of which the ledger is made.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::Release};

/// A number that any thread may read or write. Relaxed access is all that it needs: the program's own
/// synchronisation orders a block's allocation before its use, and the supervisor reads a stopped thread's writes.
#[derive(Default)]
#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    pub const fn zero() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.get() != 0
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// For a word that says that others are ready, which the supervisor may read while the thread runs.
    pub fn publish(&self, value: u64) {
        self.0.store(value, Release);
    }

    /// It wraps round, so this can also subtract.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Adds one, and returns the value before.
    #[inline(always)]
    pub fn bump(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }

    pub fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, Relaxed);
    }

    /// Sets it only if it still holds `old`. Returns whether it did.
    pub fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
    }

    /// Sets it only if it is 0. Returns whether it now holds the value.
    pub fn claim(&self, value: u64) -> bool {
        match self.0.compare_exchange(0, value, Relaxed, Relaxed) {
            Ok(_) => true,
            Err(found) => found == value,
        }
    }
}
