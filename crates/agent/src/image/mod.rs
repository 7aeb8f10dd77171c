//! What runs inside the program. Its rules:
//!
//! - No allocation, no lock outside `gpu`, little stack, and `errno` stays as it was: it runs inside `malloc`, in signal handlers
//!   and in forked children.
//! - It only records. Where something looks wrong it stops and lets the supervisor judge.
//! - It does nothing but forward calls until the supervisor switches it on, and after it is switched off.
//!
//! Its symbols are exported only in the shared object, so the ordinary build can lint and test this code.

pub mod calls;
mod cfi;
pub mod errands;
mod gpu;
mod handles;
pub mod heap;
mod stacks;
mod table;
pub mod tracing;
pub mod x86_64;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuwhy_abi::ledger::Ledger;

#[cfg_attr(agent_image, unsafe(no_mangle))]
// SAFETY: the ledger is made of atomic integers, for which zero is valid.
pub static CUWHY_LEDGER: Ledger = unsafe { core::mem::zeroed() };

/// Relaxed access, which is all that the ledger needs: the program's own synchronisation orders a block's
/// allocation before its use, and the supervisor reads a stopped thread's writes.
trait Shared {
    fn get(&self) -> u64;
    fn set(&self, value: u64);
    /// Adds one, and returns the value before.
    fn bump(&self) -> u64;
}

impl Shared for AtomicU64 {
    #[inline(always)]
    fn get(&self) -> u64 {
        self.load(Relaxed)
    }

    #[inline(always)]
    fn set(&self, value: u64) {
        self.store(value, Relaxed);
    }

    #[inline(always)]
    fn bump(&self) -> u64 {
        self.fetch_add(1, Relaxed)
    }
}

/// Multiplicative hashing: the top bits of the result depend on every bit of `value`.
#[inline(always)]
fn scatter(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(agent_image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: raises SIGILL and never returns.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
