//! System calls, made directly so that `errno` stays as it was.

use core::arch::asm;
use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

use cuwhy_cuda::{Address, Bytes};

const MMAP: u64 = 9;
const MUNMAP: u64 = 11;
const SIGACTION: u64 = 13;
const SIGPROCMASK: u64 = 14;
const MADVISE: u64 = 28;
const NANOSLEEP: u64 = 35;

const SIGTRAP: u64 = 5;
const SIGNAL_SET_BYTES: u64 = 8;
const IGNORED: u64 = 1;
const NO_FILE: u64 = u64::MAX;

/// # Safety
/// The caller answers for what the call does.
unsafe fn syscall<const COUNT: usize>(number: u64, given: [u64; COUNT]) -> i64 {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: this is the kernel's calling convention.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack)
        );
    }
    result
}

/// The kernel's `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct SignalAction {
    handler: u64,
    rest: [u64; 3],
}

pub(super) fn is_trap_ignored() -> bool {
    let mut action = SignalAction::default();
    let answer = Address::of_mut(&mut action).0;
    // SAFETY: it only fills in that struct.
    unsafe { syscall(SIGACTION, [SIGTRAP, 0, answer, SIGNAL_SET_BYTES]) };
    action.handler == IGNORED
}

pub(super) fn ignore_trap() {
    let action = SignalAction {
        handler: IGNORED,
        rest: [0; 3],
    };
    let given = Address::of(&action).0;
    // SAFETY: it only reads that struct.
    unsafe { syscall(SIGACTION, [SIGTRAP, given, 0, SIGNAL_SET_BYTES]) };
}

/// Returns the mask from before, if SIGTRAP was blocked in it.
pub(super) fn unblock_trap() -> Option<u64> {
    const UNBLOCK: u64 = 1;
    let trap = 1u64 << (SIGTRAP - 1);
    let mut before = 0u64;
    let given = Address::of(&trap).0;
    let answer = Address::of_mut(&mut before).0;
    // SAFETY: both sets are live locals of the size given.
    unsafe { syscall(SIGPROCMASK, [UNBLOCK, given, answer, SIGNAL_SET_BYTES]) };
    (before & trap != 0).then_some(before)
}

pub(super) fn set_signal_mask(mask: u64) {
    const SET: u64 = 2;
    let given = Address::of(&mask).0;
    // SAFETY: the set is a live local of the size given.
    unsafe { syscall(SIGPROCMASK, [SET, given, 0, SIGNAL_SET_BYTES]) };
}

/// A signal may cut it short.
pub(crate) fn nap() {
    let seconds_and_nanoseconds = [0u64, 3_000_000];
    // SAFETY: it only reads that struct.
    unsafe { syscall(NANOSLEEP, [Address::of(&seconds_and_nanoseconds).0]) };
}

/// Zeroed memory that costs nothing until it is touched.
pub(crate) fn map_sparse(size: Bytes) -> Option<Address> {
    const READ_WRITE: u64 = 3;
    const PRIVATE_ANONYMOUS_NORESERVE: u64 = 0x4022;
    const NO_HUGE_PAGES: u64 = 15;
    let arguments = [0, size.0, READ_WRITE, PRIVATE_ANONYMOUS_NORESERVE, NO_FILE];
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    let start = u64::try_from(unsafe { syscall(MMAP, arguments) }).ok()?;
    // SAFETY: advice about that same mapping.
    unsafe { syscall(MADVISE, [start, size.0, NO_HUGE_PAGES]) };
    Some(Address(start))
}

/// Takes the page at this address, if it is free, so that nothing else is put there. It can't be read or written.
pub(crate) fn occupy(address: Address) {
    const PAGE: Bytes = Bytes(4096);
    const NO_ACCESS: u64 = 0;
    const PRIVATE_ANONYMOUS: u64 = 0x22;
    let arguments = [address.0, PAGE.0, NO_ACCESS, PRIVATE_ANONYMOUS, NO_FILE];
    // SAFETY: the address is only a hint, so nothing is replaced.
    let given = unsafe { syscall(MMAP, arguments) };
    if let Ok(given) = u64::try_from(given)
        && given != address.0
    {
        // SAFETY: it was mapped just now.
        unsafe { unmap(Address(given), PAGE) };
    }
}

/// # Safety
/// The range must be a mapping of cuwhy's own, and unused.
pub(crate) unsafe fn unmap(start: Address, size: Bytes) {
    // SAFETY: the caller's promise.
    unsafe { syscall(MUNMAP, [start.0, size.0]) };
}

/// Writes a byte without changing it.
///
/// # Safety
/// It faults unless the address is writable.
pub(crate) unsafe fn rewrite_byte(address: Address) {
    // SAFETY: the caller's choice.
    unsafe { asm!("lock or byte ptr [{}], 0", in(reg) address.0, options(nostack)) };
}

#[cfg(agent_image)]
pub(crate) fn crash() -> ! {
    // SAFETY: raises SIGILL and never returns.
    unsafe { asm!("ud2", options(noreturn)) }
}

/// Has the start of a value fetched, for stores that will come later.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    const LINE: usize = 64;
    let start = core::ptr::from_ref(value).cast::<i8>();
    for offset in (0..size_of::<T>().min(8 * LINE)).step_by(LINE) {
        // SAFETY: it is only a hint.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(offset)) };
    }
}
