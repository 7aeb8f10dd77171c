//! How the agent hands a call to the emulator, and what it is asked to do in return.

use core::mem::MaybeUninit;

use cuwhy_cuda::{ARGUMENT_WORDS, Address};

/// The most bytes of one [`Errand::Print`].
pub const TEXT_BYTES: usize = 2048;

/// It lies on the calling thread's stack.
#[repr(C)]
pub struct Exchange {
    pub call: DelegatedCall,
    /// An [`Errand`], from the supervisor.
    pub errand: [u64; 5],
    pub text: MaybeUninit<[u8; TEXT_BYTES]>,
}

#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct DelegatedCall {
    /// A [`Callee`](cuwhy_cuda::Callee).
    pub callee: u64,
    pub arguments: [u64; ARGUMENT_WORDS],
    /// The C library's `environ`.
    pub environment: Address,
}

/// What can be done only inside the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    /// The call is over, with this result.
    Return(u64),
    Call {
        function: Address,
        arguments: [u64; 3],
    },
    /// The start of the exchange's text.
    Print {
        to_stderr: bool,
        length: usize,
    },
    /// These two touch a byte, to fault where the real runtime would.
    Read(Address),
    Write(Address),
    /// Hand over a call of `exit` when the exit handlers get this far.
    WatchExit,
    /// Start a thread that asks for errands. These are the C library's `pthread_create` and `pthread_detach`.
    StartThread {
        create: Address,
        detach: Address,
    },
    /// Let a moment pass.
    Sleep,
    EndRun {
        status: u8,
    },
}

impl Errand {
    pub fn to_words(self) -> [u64; 5] {
        match self {
            Self::Return(result) => [0, result, 0, 0, 0],
            Self::Call {
                function,
                arguments: [first, second, third],
            } => [1, function.0, first, second, third],
            Self::Print { to_stderr, length } => [2, to_stderr.into(), length as u64, 0, 0],
            Self::Read(address) => [3, address.0, 0, 0, 0],
            Self::Write(address) => [4, address.0, 0, 0, 0],
            Self::WatchExit => [5, 0, 0, 0, 0],
            Self::EndRun { status } => [6, status.into(), 0, 0, 0],
            Self::StartThread { create, detach } => [7, create.0, detach.0, 0, 0],
            Self::Sleep => [8, 0, 0, 0, 0],
        }
    }

    pub fn from_words([kind, operand, first, second, third]: [u64; 5]) -> Self {
        match kind {
            1 => Self::Call {
                function: Address(operand),
                arguments: [first, second, third],
            },
            2 => Self::Print {
                to_stderr: operand != 0,
                length: TEXT_BYTES.min(first as usize),
            },
            3 => Self::Read(Address(operand)),
            4 => Self::Write(Address(operand)),
            5 => Self::WatchExit,
            6 => Self::EndRun {
                status: operand as u8,
            },
            7 => Self::StartThread {
                create: Address(operand),
                detach: Address(first),
            },
            8 => Self::Sleep,
            _ => Self::Return(operand),
        }
    }
}
