//! Everything in capture that is particular to the processor.

pub(crate) mod debug_registers;
pub(crate) mod patch;
pub(crate) mod system_call;

use std::io;

use cuwhy_debuginfo::CodeAddress;
use cuwhy_debuginfo::{MachineFrame, ReadMemory};

use crate::inject::RewrittenStack;
use crate::memory::{Reader, Writer};
use crate::os::{Pid, ptrace};

pub(crate) const BREAKPOINT: u8 = 0xcc;
pub(crate) const NO_OPERATION: u8 = 0x90;

/// The low and then the high half of each.
pub(crate) fn vector_registers(thread: Pid) -> io::Result<[u64; 32]> {
    let quarters = ptrace::float_registers(thread)?.xmm_space.map(u64::from);
    Ok(std::array::from_fn(|half| {
        quarters[2 * half + 1] << 32 | quarters[2 * half]
    }))
}

/// A stopped thread's registers.
#[derive(Clone, Copy)]
pub(crate) struct Registers(libc::user_regs_struct);

impl Registers {
    pub(crate) fn of(thread: Pid) -> io::Result<Self> {
        ptrace::registers(thread).map(Self)
    }

    pub(crate) fn set(self, thread: Pid) -> io::Result<()> {
        ptrace::set_registers(thread, self.0)
    }

    #[rustfmt::skip]
    pub(crate) fn from_words(words: [u64; 27]) -> Self {
        let [r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax, rip, cs, eflags, rsp, ss, fs_base, gs_base, ds, es, fs, gs] = words;
        Self(libc::user_regs_struct { r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax, rip, cs, eflags, rsp, ss, fs_base, gs_base, ds, es, fs, gs })
    }

    /// As they were where a signal interrupted the thread.
    #[rustfmt::skip]
    pub(crate) fn at_frame(self, frame: &MachineFrame) -> Self {
        let [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip] = frame.registers.map(Option::unwrap_or_default);
        Self(libc::user_regs_struct { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip, ..self.0 })
    }

    pub(crate) fn at_instruction(mut self, instruction: CodeAddress) -> Self {
        self.0.rip = instruction.into();
        self
    }

    pub(crate) fn is_64_bit(&self) -> bool {
        const CODE_SEGMENT_64: u64 = 0x33;
        self.0.cs == CODE_SEGMENT_64
    }

    pub(crate) fn pc(&self) -> u64 {
        self.0.rip
    }

    /// The breakpoint that the thread has just run, if it has.
    pub(crate) fn breakpoint(&self) -> u64 {
        self.0.rip.wrapping_sub(1)
    }

    pub(crate) fn before_breakpoint(mut self) -> Self {
        self.0.rip = self.breakpoint();
        self
    }

    pub(crate) fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub(crate) fn flags(&self) -> u64 {
        self.0.eflags
    }

    /// At a system call's stop: whether it is the one before the call.
    pub(crate) fn is_entering_the_kernel(&self) -> bool {
        self.0.rax as i64 == -i64::from(libc::ENOSYS)
    }

    pub(crate) fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    pub(crate) fn arguments(&self) -> [u64; 3] {
        [self.0.rdi, self.0.rsi, self.0.rdx]
    }

    pub(crate) fn frame(&self) -> MachineFrame {
        let r = &self.0;
        #[rustfmt::skip]
        let by_dwarf_number = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp,
            r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        MachineFrame {
            registers: by_dwarf_number.map(Some),
            ..MachineFrame::default()
        }
    }

    pub(crate) fn move_stack(mut self, thread: Pid, stack_pointer: u64) -> io::Result<()> {
        self.0.rsp = stack_pointer;
        self.set(thread)
    }

    /// Makes a thread that is at a function's first instruction run another function instead.
    pub(crate) fn divert(mut self, thread: Pid, function: u64, argument: u64) -> io::Result<()> {
        self.0.rip = function;
        self.0.rdi = argument;
        self.set(thread)
    }

    /// Makes a function that has not touched the stack return this.
    pub(crate) fn return_with(mut self, thread: Pid, result: u64) -> io::Result<()> {
        self.0.rip = Reader::new(thread)
            .word(self.0.rsp)
            .ok_or(io::ErrorKind::InvalidData)?;
        self.0.rsp = self.0.rsp.wrapping_add(8);
        self.0.rax = result;
        self.set(thread)
    }

    /// Makes a program that is at its first instruction start again, from the path and vectors that
    /// were written.
    pub(crate) fn exec_again(
        mut self,
        thread: Pid,
        writer: &Writer,
        stack: &RewrittenStack,
    ) -> io::Result<()> {
        // execve(), and exit_group(126) if that fails.
        writer.bytes(
            self.0.rip,
            b"\xb8\x3b\0\0\0\x0f\x05\xbf\x7e\0\0\0\xb8\xe7\0\0\0\x0f\x05",
        )?;
        self.0.rdi = stack.extra;
        self.0.rsi = stack.arguments;
        self.0.rdx = stack.environment;
        self.move_stack(thread, stack.stack_pointer)
    }
}
