//! How the program's calls get into the agent, and on to the function that they were meant for.

use core::mem::transmute;

use cuwhy_abi::ledger::Hook;
use cuwhy_cuda::{Arguments, REGISTER_WORDS};

use crate::outcome::Outcome;

/// A caller's registers, as they were on entry to the function that it called. Only the stubs below make one.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Caller {
    stack_pointer: u64,
    frame_pointer: u64,
}

impl Caller {
    /// It points at the return address.
    #[inline(always)]
    pub(crate) fn stack_pointer(self) -> u64 {
        self.stack_pointer
    }

    #[inline(always)]
    pub(crate) fn frame_pointer(self) -> u64 {
        self.frame_pointer
    }

    #[inline(always)]
    pub(crate) fn return_address(self) -> u64 {
        // SAFETY: the call that is still in progress pushed it there.
        unsafe { *(self.stack_pointer as *const u64) }
    }

    #[inline(always)]
    pub(crate) fn arguments(self, registers: &[u64; REGISTER_WORDS]) -> Arguments {
        let mut arguments = Arguments::default();
        let (in_registers, on_stack) = arguments.0.split_at_mut(REGISTER_WORDS);
        for (word, register) in in_registers.iter_mut().zip(registers) {
            // SAFETY: it is a reference. A wider load of what has just been stored would stall.
            *word = unsafe { core::ptr::read_volatile(register) };
        }
        for (word, place) in on_stack.iter_mut().zip(1..) {
            // SAFETY: these words are the stack arguments, or else part of the callers' frames.
            *word = unsafe {
                (self.stack_pointer as *const u64)
                    .add(place)
                    .read_volatile()
            };
        }
        arguments
    }
}

/// # Safety
/// `function` must take no more than these words, and no floating-point values. Extra words are harmless, since the
/// caller removes stack arguments.
#[rustfmt::skip]
#[inline(always)]
pub(crate) unsafe fn call_with(function: u64, arguments: &Arguments) -> u64 {
    type EntryPoint = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
    // SAFETY: the caller's promise.
    let function = unsafe { transmute::<u64, EntryPoint>(function) };
    let words = &arguments.0;
    function(
        words[0], words[1], words[2], words[3], words[4], words[5], words[6],
        words[7], words[8], words[9], words[10], words[11], words[12], words[13],
    )
}

/// Defines a C function that jumps to `$target`, with a [`Caller`] after its one, two or three arguments.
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
pub(crate) use with_caller;

/// What takes a patched function's place for one call. It gets the argument registers.
pub(crate) type CallHandler = extern "C" fn(&Hook, &[u64; REGISTER_WORDS], Caller) -> Outcome;

/// Defines where patched functions arrive. `$target` gets the hook and the stack pointer, and chooses a [`CallHandler`].
/// With none, the function goes on as if it had not been patched.
macro_rules! patched_entry {
    ($name:ident => $target:path) => {
        /// # Safety
        /// Only a patched function's stub may jump here, with its hook in `r11`.
        #[cfg_attr(agent_image, unsafe(no_mangle))]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov r10, [r11 + {function}]",
                "cmp r10, {limit}",
                "jae 2f",
                "sub rsp, 72",
                ".cfi_adjust_cfa_offset 72",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                "mov [rsp + 48], r11",
                // The emulator finds these just below the return address.
                "movq [rsp + 56], xmm0",
                "movq [rsp + 64], xmm1",
                "mov rdi, r11",
                "lea rsi, [rsp + 72]",
                "call {target}",
                "test rax, rax",
                "jz 3f",
                "mov rdi, [rsp + 48]",
                "mov rsi, rsp",
                "lea rdx, [rsp + 72]",
                "mov rcx, rbp",
                "call rax",
                "add rsp, 72",
                ".cfi_adjust_cfa_offset -72",
                "ret",
                "3:",
                ".cfi_adjust_cfa_offset 72",
                "mov rdi, [rsp]",
                "mov rsi, [rsp + 8]",
                "mov rdx, [rsp + 16]",
                "mov rcx, [rsp + 24]",
                "mov r8, [rsp + 32]",
                "mov r9, [rsp + 40]",
                "mov r11, [rsp + 48]",
                "add rsp, 72",
                ".cfi_adjust_cfa_offset -72",
                "jmp [r11 + {original}]",
                // An undescribed function may take any arguments, so it is entered with all of them untouched.
                "2:",
                "mov qword ptr [r10], 1",
                "jmp [r11 + {original}]",
                ".cfi_endproc",
                function = const core::mem::offset_of!(cuwhy_abi::ledger::Hook, function),
                original = const core::mem::offset_of!(cuwhy_abi::ledger::Hook, original),
                limit = const cuwhy_cuda::Callee::WORD_LIMIT,
                target = sym $target,
            )
        }
    };
}
pub(crate) use patched_entry;

/// What a `va_list` points to. A copy of it can be read by itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct VariadicArguments([u64; 3]);
