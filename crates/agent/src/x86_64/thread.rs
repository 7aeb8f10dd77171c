//! Each thread's own state. Stable Rust has no thread-local storage without `std`.

use core::arch::{asm, global_asm};

use cuwhy_abi::ledger::LedgerThread;

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl cuwhy_thread",
    ".hidden cuwhy_thread",
    "cuwhy_thread: .zero {}",
    ".popsection",
    const size_of::<LedgerThread>()
);

/// From any thread's pointer to its state.
#[inline(always)]
pub(crate) fn thread_offset() -> u64 {
    let offset;
    // SAFETY: it only reads what the loader has put in the global offset table.
    unsafe {
        asm!(
            "mov {}, [rip + cuwhy_thread@GOTTPOFF]",
            out(reg) offset,
            options(nostack, readonly, preserves_flags)
        );
    }
    offset
}

#[inline(always)]
pub(crate) fn this_thread() -> &'static LedgerThread {
    let base: u64;
    // SAFETY: the initial-exec access sequence. The storage starts as zeros, is made of atomics, and outlives any
    // call on this thread.
    unsafe {
        asm!("mov {}, fs:0", out(reg) base, options(nostack, readonly, preserves_flags));
        &*(base.wrapping_add(thread_offset()) as *const LedgerThread)
    }
}
