//! Reads, restarts and makes system calls in a stopped thread.

use std::io;

use super::Registers;
use crate::memory::{PAGE, Writer};
use crate::os::ptrace::{self, Event};
use crate::os::{Pid, signals};

/// The length of the `syscall` instruction.
const LENGTH: u64 = 2;
/// A function may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;
const NONE: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Registers {
    /// The call that the thread is entering, or coming out of.
    pub(crate) fn system_call(&self) -> Option<SystemCall> {
        let r = &self.0;
        // The instruction leaves its own end in `rcx`. A thread that is entering a signal handler
        // is somewhere else.
        let is_in_call = self.is_64_bit() && r.orig_rax != NONE && r.rcx == r.rip;
        is_in_call.then_some(SystemCall {
            number: r.orig_rax as i64,
            arguments: [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9],
        })
    }

    /// An error is its number, negated.
    pub(crate) fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// The call is then over: neither the kernel nor [`Self::system_call`] takes it up again.
    pub(crate) fn with_final_result(self, result: i64) -> Self {
        Self(libc::user_regs_struct {
            rax: result as u64,
            orig_rax: NONE,
            ..self.0
        })
    }

    /// Back at the instruction of the call that the thread has just made, to make this one.
    pub(crate) fn repeating(self, call: SystemCall) -> Self {
        self.about_to_make(call, self.0.rip.wrapping_sub(LENGTH))
    }

    fn about_to_make(self, call: SystemCall, instruction: u64) -> Self {
        let [rdi, rsi, rdx, r10, r8, r9] = call.arguments;
        Self(libc::user_regs_struct {
            rip: instruction,
            rax: call.number as u64,
            orig_rax: NONE,
            rdi,
            rsi,
            rdx,
            r10,
            r8,
            r9,
            ..self.0
        })
    }

    /// Stack that holds nothing of the thread's, until it runs on.
    pub(crate) fn scratch(&self, bytes: u64) -> u64 {
        self.0.rsp.wrapping_sub(RED_ZONE + bytes) & !15
    }
}

/// Runs a system call in a stopped thread, using the `syscall` instruction at `instruction`. A
/// signal that the thread was stopped for is dropped.
pub(crate) fn make(thread: Pid, instruction: u64, call: SystemCall) -> io::Result<u64> {
    let saved = Registers::of(thread)?;
    saved.about_to_make(call, instruction).set(thread)?;
    let mask = ptrace::swap_signal_mask(thread, u64::MAX)?;
    let mut was_stopped = false;
    let mut has_entered = false;
    let result = loop {
        ptrace::resume_until_system_call(thread, 0)?;
        let (_, event) = ptrace::wait(thread)?;
        match event {
            Event::SystemCall if has_entered => break Registers::of(thread)?.0.rax,
            Event::SystemCall => has_entered = true,
            Event::Signal(libc::SIGSTOP) | Event::Suspended(_) => was_stopped = true,
            Event::Paused => {}
            // A seccomp filter objects, or the thread was killed: it stops once more before it is
            // gone.
            _ => break u64::MAX,
        }
    };
    saved.set(thread)?;
    ptrace::swap_signal_mask(thread, mask)?;
    if was_stopped {
        signals::send(thread, libc::SIGSTOP);
    }
    Ok(result)
}

/// `mov REGISTER, value`, for a register's number in the instruction set.
fn load(register: u8, value: u64) -> Vec<u8> {
    [
        &[0x48 | register >> 3, 0xb8 | register & 7],
        &value.to_le_bytes()[..],
    ]
    .concat()
}

fn load_arguments(arguments: [u64; 6]) -> Vec<u8> {
    const ARGUMENT_REGISTERS: [u8; 6] = [7, 6, 2, 10, 8, 9];
    ARGUMENT_REGISTERS
        .into_iter()
        .zip(arguments)
        .flat_map(|(register, value)| load(register, value))
        .collect()
}

/// One call of a transfer, and how many bytes it moves if all goes well.
#[derive(Clone, Copy)]
pub(crate) struct TransferPiece {
    pub call: SystemCall,
    pub bytes: u64,
}

/// Code that makes the calls until one falls short, and then returns as `original` would have, with
/// all bytes counted.
fn rest_of_transfer(
    original: Registers,
    mut done: u64,
    pieces: &[TransferPiece],
) -> Option<Vec<u8>> {
    const RAX: u8 = 0;
    const RCX: u8 = 1;
    // With the last call's result in `rax`, and the bytes before it in `rcx`.
    // test rax, rax; jns over the next; xor eax, eax; add rax, rcx
    let mut ending = b"\x48\x85\xc0\x79\x02\x31\xc0\x48\x01\xc8".to_vec();
    ending.extend(load_arguments(original.system_call()?.arguments));
    ending.extend(load(RCX, original.pc()));
    // jmp rcx
    ending.extend(b"\xff\xe1");

    let mut code = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        code.extend(load_arguments(piece.call.arguments));
        code.extend(load(RAX, piece.call.number as u64));
        code.extend(b"\x0f\x05");
        code.extend(load(RCX, piece.bytes));
        // cmp rax, rcx
        code.extend(b"\x48\x39\xc8");
        code.extend(load(RCX, done));
        if index + 1 < pieces.len() {
            // je over the ending
            code.extend([0x74, i8::try_from(ending.len()).ok()? as u8]);
        }
        code.extend(&ending);
        done += piece.bytes;
    }
    Some(code)
}

/// Has a thread that is about to be let go finish a transfer by itself. `original` is as the first
/// call left it.
pub(crate) fn finish_alone(
    thread: Pid,
    original: Registers,
    done: u64,
    pieces: &[TransferPiece],
) -> io::Result<()> {
    let code = rest_of_transfer(original, done, pieces).ok_or(io::ErrorKind::InvalidData)?;
    let bytes = (code.len() as u64).next_multiple_of(PAGE);
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let map = SystemCall {
        number: libc::SYS_mmap,
        arguments: [0, bytes, protection as u64, flags as u64, u64::MAX, 0],
    };
    let address = make(thread, original.pc() - LENGTH, map)?;
    Writer::new(thread)?.bytes(address, &code)?;
    Registers(libc::user_regs_struct {
        rip: address,
        orig_rax: NONE,
        ..original.0
    })
    .set(thread)
}
