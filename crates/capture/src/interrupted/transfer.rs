//! A call that moves all of its bytes unless a signal comes, and that has moved only some.

use std::fs;
use std::mem::offset_of;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use cuwhy_debuginfo::ReadMemory;
use libc::*;

use crate::memory::Reader;
use crate::os::Pid;
use crate::os::sockets::Socket;
use crate::x86_64::system_call::{SystemCall, TransferPiece};

/// The kernel moves no more than this in one call.
const CALL_LIMIT: u64 = 0x7fff_f000;

#[derive(Clone, Copy)]
struct TransferBuffer {
    address: u64,
    length: u64,
}

pub(super) struct PartialTransfer {
    /// The call for one buffer, but for that buffer's address and length.
    plain: SystemCall,
    buffers: Vec<TransferBuffer>,
    pub done: u64,
}

fn vector(memory: &Reader, address: u64, count: u64) -> Option<Vec<TransferBuffer>> {
    let buffer = |index: u64| {
        let entry = address.wrapping_add(16 * index);
        Some(TransferBuffer {
            address: memory.word(entry)?,
            length: memory.word(entry.wrapping_add(8))?,
        })
    };
    (0..count.min(UIO_MAXIOV as u64)).map(buffer).collect()
}

/// The buffers of a `msghdr`.
fn message(memory: &Reader, header: u64) -> Option<Vec<TransferBuffer>> {
    let address = memory.word(header.wrapping_add(offset_of!(msghdr, msg_iov) as u64))?;
    let count = memory.word(header.wrapping_add(offset_of!(msghdr, msg_iovlen) as u64))?;
    vector(memory, address, count)
}

/// `/dev/zero`, `/dev/full`, `/dev/random` or `/dev/urandom`. Other reads may be short at any time.
fn is_endless(thread: Pid, descriptor: u64) -> bool {
    let Ok(file) = fs::metadata(format!("/proc/{thread}/fd/{}", descriptor as c_int)) else {
        return false;
    };
    file.file_type().is_char_device()
        && [5, 7, 8, 9]
            .map(|minor| makedev(1, minor))
            .contains(&file.rdev())
}

impl PartialTransfer {
    #[allow(non_upper_case_globals)]
    pub(super) fn of(process: Pid, thread: Pid, call: SystemCall, done: u64) -> Option<Self> {
        let memory = Reader::new(thread);
        let [first, second, third, fourth, ..] = call.arguments;
        let waits_for_all = |flags: u64| {
            flags as c_int & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL
                && Socket::of(process, first).is_some_and(|socket| socket.is_stream())
        };
        let one = |address, length| vec![TransferBuffer { address, length }];
        let single = one(second, third);
        let (number, flags, buffers) = match call.number {
            SYS_write => (SYS_write, 0, single),
            SYS_writev => (SYS_write, 0, vector(&memory, second, third)?),
            // An offset of -1 means the current place, as in a pipe.
            SYS_pwritev2 if fourth == u64::MAX => (SYS_write, 0, vector(&memory, second, third)?),
            SYS_sendto => (SYS_sendto, fourth, single),
            SYS_sendmsg => (SYS_sendto, third, message(&memory, second)?),
            SYS_recvfrom if done < third && waits_for_all(fourth) => (SYS_recvfrom, fourth, single),
            SYS_recvmsg if waits_for_all(third) => (SYS_recvfrom, third, message(&memory, second)?),
            SYS_read if done < third && is_endless(thread, first) => (SYS_read, 0, single),
            SYS_readv if is_endless(thread, first) => {
                (SYS_read, 0, vector(&memory, second, third)?)
            }
            SYS_getrandom => (SYS_getrandom, 0, one(first, second)),
            SYS_sendfile => (SYS_sendfile, 0, one(0, fourth)),
            _ => return None,
        };
        let plain = match number {
            SYS_getrandom | SYS_sendfile => call,
            _ => SystemCall {
                number,
                arguments: [first, 0, 0, flags, 0, 0],
            },
        };
        let transfer = Self {
            plain,
            buffers,
            done,
        };
        (!transfer.rest().is_empty()).then_some(transfer)
    }

    #[allow(non_upper_case_globals)]
    fn call_for(&self, TransferBuffer { address, length }: TransferBuffer) -> SystemCall {
        let mut call = self.plain;
        match call.number {
            SYS_getrandom => call.arguments[..2].copy_from_slice(&[address, length]),
            // The kernel keeps the place in the file.
            SYS_sendfile => call.arguments[3] = length,
            _ => call.arguments[1..3].copy_from_slice(&[address, length]),
        }
        call
    }

    /// The calls that move what is left.
    pub(super) fn rest(&self) -> Vec<TransferPiece> {
        let mut pieces = Vec::new();
        let mut start = 0u64;
        for buffer in &self.buffers {
            let end = start.saturating_add(buffer.length).min(CALL_LIMIT);
            let from = start.max(self.done);
            if from < end {
                let left = TransferBuffer {
                    address: buffer.address.wrapping_add(from - start),
                    length: end - from,
                };
                pieces.push(TransferPiece {
                    call: self.call_for(left),
                    bytes: left.length,
                });
            }
            start = end;
        }
        pieces
    }
}
