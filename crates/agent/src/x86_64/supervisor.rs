//! The instructions at which the supervisor expects to find a thread stopped.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cuwhy_abi::request::Request;
use cuwhy_cuda::Address;

use super::system;

#[cfg_attr(agent_image, unsafe(no_mangle))]
#[unsafe(naked)]
pub extern "C" fn cuwhy_request(request: Request, first: u64, second: u64) {
    naked_asm!(".cfi_startproc", "int3", "ret", ".cfi_endproc")
}

#[repr(C)]
pub struct Peeked {
    word: u64,
    is_readable: u64,
}

/// If the load faults, the supervisor makes the function return at once, with `is_readable` as it was given.
#[cfg_attr(agent_image, unsafe(no_mangle))]
#[unsafe(naked)]
pub extern "C" fn cuwhy_peek(address: Address, unused: u64, is_readable: u64) -> Peeked {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, [rdi]",
        "mov edx, 1",
        "ret",
        ".cfi_endproc"
    )
}

/// # Safety
/// Never called; the supervisor points a stopped thread at it.
#[cfg_attr(agent_image, unsafe(no_mangle))]
#[unsafe(naked)]
pub unsafe extern "C" fn cuwhy_syscall() {
    naked_asm!("syscall", "ud2")
}

/// Reads a word at an address that may be bad.
#[inline(always)]
pub(crate) fn peek(address: Address) -> Option<u64> {
    let peeked = cuwhy_peek(address, 0, 0);
    (peeked.is_readable != 0).then_some(peeked.word)
}

/// The same, with 0 for a bad address.
#[inline(always)]
pub(crate) fn peek_or_zero(address: u64) -> u64 {
    cuwhy_peek(Address(address), 0, 0).word
}

/// Stops for the supervisor. The kernel resets a SIGTRAP that is blocked or ignored at a breakpoint, so this keeps both.
pub(crate) fn request(request: Request, first: u64, second: u64) {
    /// Threads that have yet to make SIGTRAP ignored again.
    static RESTORING: AtomicU64 = AtomicU64::new(0);
    let is_being_restored = || RESTORING.load(SeqCst) > 0;
    // Another thread may reach its breakpoint while this one asks.
    let was_ignored = is_being_restored() || system::is_trap_ignored() || is_being_restored();
    if was_ignored {
        RESTORING.fetch_add(1, SeqCst);
    }
    let blocked_before = system::unblock_trap();
    cuwhy_request(request, first, second);
    if let Some(mask) = blocked_before {
        system::set_signal_mask(mask);
    }
    if was_ignored {
        system::ignore_trap();
        RESTORING.fetch_sub(1, SeqCst);
    }
}
