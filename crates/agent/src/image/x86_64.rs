//! Everything in the agent that is particular to the processor.

use core::arch::{asm, global_asm, naked_asm};
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cuwhy_abi::ledger::{Request, Thread};

pub(super) const DWARF_FRAME_POINTER: u64 = 6;
pub(super) const DWARF_STACK_POINTER: u64 = 7;

/// A caller's registers, as they were on entry to the function that it called.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    /// Points at the return address.
    pub(super) stack_pointer: u64,
    pub(super) frame_pointer: u64,
}

impl Caller {
    #[inline(always)]
    pub(super) fn return_address(self) -> u64 {
        // SAFETY: the call that is still in progress pushed it there.
        unsafe { *(self.stack_pointer as *const u64) }
    }
}

/// Defines a C function that jumps to `$target`, with a [`Caller`] in the two named registers after its arguments.
macro_rules! with_caller {
    ($name:ident => $target:path, $first:literal, $second:literal) => {
        /// # Safety
        /// As for the C function of this name.
        #[cfg_attr(agent_image, unsafe(no_mangle))]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                concat!("mov ", $first, ", rsp"),
                concat!("mov ", $second, ", rbp"),
                "jmp {}",
                ".cfi_endproc",
                sym $target
            )
        }
    };
    ($name:ident(1) => $target:path) => { with_caller!($name => $target, "rsi", "rdx"); };
    ($name:ident(2) => $target:path) => { with_caller!($name => $target, "rdx", "rcx"); };
    ($name:ident(3) => $target:path) => { with_caller!($name => $target, "rcx", "r8"); };
}
pub(super) use with_caller;

/// # Safety
/// Only a patched function's stub may jump here.
#[cfg_attr(agent_image, unsafe(no_mangle))]
#[unsafe(naked)]
pub unsafe extern "C" fn cuwhy_entry() {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, rsp",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov rdi, r11",
        "mov rsi, rsp",
        "mov rdx, rax",
        "mov rcx, rbp",
        "call {}",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        sym super::calls::intercept
    )
}

#[cfg_attr(agent_image, unsafe(no_mangle))]
#[unsafe(naked)]
pub extern "C" fn cuwhy_request(request: Request, first: u64, second: u64) {
    naked_asm!(".cfi_startproc", "int3", "ret", ".cfi_endproc")
}

/// Reads a word at an address that the program supplied, and that may be bad.
#[cfg_attr(agent_image, unsafe(no_mangle))]
#[unsafe(naked)]
pub extern "C" fn cuwhy_peek(address: u64) -> u64 {
    naked_asm!(".cfi_startproc", "mov rax, [rdi]", "ret", ".cfi_endproc")
}

/// # Safety
/// Never called; the supervisor points a stopped thread at it.
#[cfg_attr(agent_image, unsafe(no_mangle))]
#[unsafe(naked)]
pub unsafe extern "C" fn cuwhy_syscall() {
    naked_asm!("syscall", "ud2")
}

// Stable Rust has no thread-local storage without `std`.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl cuwhy_thread",
    ".hidden cuwhy_thread",
    "cuwhy_thread: .zero {}",
    ".popsection",
    const size_of::<Thread>()
);

/// This thread's state, and its offset from the thread pointer.
#[inline(always)]
pub(super) fn thread() -> (&'static Thread, u64) {
    let (offset, base): (u64, u64);
    // SAFETY: the initial-exec access sequence. The storage starts as zeros, is made of atomics, and outlives any
    // call on this thread.
    unsafe {
        asm!(
            "mov {}, [rip + cuwhy_thread@GOTTPOFF]",
            "mov {}, fs:0",
            out(reg) offset,
            out(reg) base,
            options(nostack, readonly, preserves_flags)
        );
        (&*(base.wrapping_add(offset) as *const Thread), offset)
    }
}

/// Writes a byte without changing it.
///
/// # Safety
/// It faults unless the address is writable.
pub(super) unsafe fn rewrite_byte(address: u64) {
    // SAFETY: the caller's choice.
    unsafe { asm!("lock or byte ptr [{}], 0", in(reg) address, options(nostack)) };
}

unsafe fn syscall(number: u64, arguments: [u64; 6]) -> i64 {
    let result;
    // SAFETY: the kernel's calling convention; the caller answers for what the call does.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack)
        );
    }
    result
}

const SIGTRAP: u64 = 5;

/// Returns the handler that SIGTRAP had.
fn swap_trap_action(action: Option<&[u64; 4]>) -> u64 {
    const SIGACTION: u64 = 13;
    let mut before = [0u64; 4];
    let action = action.map_or(0, |action| &raw const *action as u64);
    // SAFETY: both are live, and as large as the kernel's struct.
    unsafe {
        syscall(
            SIGACTION,
            [SIGTRAP, action, &raw mut before as u64, 8, 0, 0],
        )
    };
    before[0]
}

/// Stops for the supervisor. The kernel resets a SIGTRAP that is blocked or ignored at a breakpoint, so this keeps both.
pub(super) fn request(request: Request, first: u64, second: u64) {
    const SIGPROCMASK: u64 = 14;
    const UNBLOCK: u64 = 1;
    const SET: u64 = 2;
    const IGNORE: u64 = 1;
    /// Threads that have yet to make SIGTRAP ignored again.
    static RESTORING: AtomicU64 = AtomicU64::new(0);
    let is_ignored = RESTORING.load(SeqCst) > 0
        || swap_trap_action(None) == IGNORE
        || RESTORING.load(SeqCst) > 0;
    if is_ignored {
        RESTORING.fetch_add(1, SeqCst);
    }
    let (sigtrap, mut before) = (1u64 << (SIGTRAP - 1), 0u64);
    // SAFETY: both sets are live locals of the size given.
    unsafe {
        syscall(
            SIGPROCMASK,
            [
                UNBLOCK,
                &raw const sigtrap as u64,
                &raw mut before as u64,
                8,
                0,
                0,
            ],
        )
    };
    cuwhy_request(request, first, second);
    if before & sigtrap != 0 {
        // SAFETY: as above.
        unsafe { syscall(SIGPROCMASK, [SET, &raw const before as u64, 0, 8, 0, 0]) };
    }
    if is_ignored {
        swap_trap_action(Some(&[IGNORE, 0, 0, 0]));
        RESTORING.fetch_sub(1, SeqCst);
    }
}

/// Zeroed memory that costs nothing until it is touched.
pub(super) fn map_sparse(bytes: u64) -> Option<u64> {
    const MMAP: u64 = 9;
    const MADVISE: u64 = 28;
    const READ_WRITE: u64 = 3;
    const PRIVATE_ANONYMOUS_NORESERVE: u64 = 0x4022;
    const NO_HUGE_PAGES: u64 = 15;
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    let address = unsafe {
        syscall(
            MMAP,
            [
                0,
                bytes,
                READ_WRITE,
                PRIVATE_ANONYMOUS_NORESERVE,
                u64::MAX,
                0,
            ],
        )
    };
    let address = u64::try_from(address).ok()?;
    // SAFETY: advice about that same mapping.
    unsafe { syscall(MADVISE, [address, bytes, NO_HUGE_PAGES, 0, 0, 0]) };
    Some(address)
}

/// Takes the page at this address, if it is free, so that nothing else is put there. It can't be read or written.
pub(super) fn occupy(address: u64) {
    const MMAP: u64 = 9;
    const PAGE: u64 = 4096;
    const NO_ACCESS: u64 = 0;
    const PRIVATE_ANONYMOUS: u64 = 0x22;
    // SAFETY: the address is only a hint, so nothing is replaced.
    let given = unsafe {
        syscall(
            MMAP,
            [address, PAGE, NO_ACCESS, PRIVATE_ANONYMOUS, u64::MAX, 0],
        )
    };
    if let Ok(given) = u64::try_from(given)
        && given != address
    {
        // SAFETY: it was mapped just now.
        unsafe { unmap(given, PAGE) };
    }
}

/// # Safety
/// The range must be a mapping of cuwhy's own, and unused.
pub(super) unsafe fn unmap(address: u64, bytes: u64) {
    const MUNMAP: u64 = 11;
    // SAFETY: the caller's promise.
    unsafe { syscall(MUNMAP, [address, bytes, 0, 0, 0, 0]) };
}
