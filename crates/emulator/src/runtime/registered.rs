//! The program's own memory, pinned with `cudaHostRegister`. A kernel works on a copy of it.

use cuwhy_cuda::effect::MemoryMapping;
use cuwhy_cuda::{Address, Bytes, Error, Invocation};

use super::allocation::PINNED_LIMIT;
use super::refusal::{Result, require, unsupported_call};
use super::serving::Serving;
use crate::memory::{BlockKind, MemoryBlock};
use crate::os::{PAGE, Pages};

/// What a block held before a kernel ran.
pub(super) struct Borrowed {
    start: Address,
    before: Vec<u8>,
}

impl Serving<'_> {
    pub(super) fn map(&mut self, mapping: MemoryMapping, call: &Invocation) -> Result {
        match mapping {
            MemoryMapping::Register { start, size } => self.pin(call.get(start), call.get(size)),
            MemoryMapping::Unregister(start) => self.unpin(call.get(start)),
            _ => Err(unsupported_call(call)),
        }
    }

    fn pin(&mut self, start: Address, size: Bytes) -> Result {
        require(
            !start.is_null() && (Bytes(1)..PINNED_LIMIT).contains(&size),
            Error::InvalidValue,
        )?;
        let end = start.0.checked_add(size.0).ok_or(Error::InvalidValue)?;
        if let Some((_, last)) = self.context().memory.blocks.range(..end).next_back()
            && last.start + last.size > start.0
        {
            require(
                last.kind != BlockKind::Registered,
                Error::HostMemoryAlreadyRegistered,
            )?;
            return Err(Error::InvalidValue.into());
        }
        for address in [start, Address(end - 1)] {
            require(self.host.read(address, &mut [0]) == 1, Error::InvalidValue)?;
        }
        let pages = Pages::private(size.0 + PAGE).ok_or(Error::MemoryAllocation)?;
        let block = MemoryBlock::new(
            start.0,
            size.0,
            BlockKind::Registered,
            pages,
            self.site.stack,
        );
        self.context().memory.blocks.insert(start.0, block);
        self.context().registered.push(start);
        Ok(())
    }

    fn unpin(&mut self, start: Address) -> Result {
        let context = self.context();
        let block = context
            .memory
            .containing(start.0)
            .ok_or(Error::HostMemoryNotRegistered)?;
        require(
            block.start == start.0 && block.kind == BlockKind::Registered,
            Error::InvalidValue,
        )?;
        context.memory.remove(start.0);
        context.registered.retain(|&other| other != start);
        Ok(())
    }

    /// Copies all of it in.
    pub(super) fn borrow_registered(&mut self) -> Vec<Borrowed> {
        let context = &mut self.emulator.context;
        let mut borrowed = Vec::new();
        for &start in &context.registered {
            if let Some(block) = context.memory.blocks.get_mut(&start.0)
                && let Some(bytes) = block.bytes(start.0, block.size)
            {
                self.host.read(start, bytes);
                borrowed.push(Borrowed {
                    start,
                    before: bytes.to_vec(),
                });
            }
        }
        borrowed
    }

    /// Writes back only the words that changed, since the program's other threads may be using the rest.
    pub(super) fn return_registered(&mut self, borrowed: Vec<Borrowed>) {
        for Borrowed { start, before } in borrowed {
            let block = self.emulator.context.memory.blocks.get_mut(&start.0);
            let Some(after) = block.and_then(|block| block.bytes(start.0, before.len() as u64))
            else {
                continue;
            };
            if *after == before {
                continue;
            }
            let words = before.chunks(8).zip(after.chunks(8));
            let is_changed: Vec<_> = words.map(|(old, new)| old != new).collect();
            let mut offset = 0;
            for run in is_changed.chunk_by(PartialEq::eq) {
                let end = after.len().min(offset + 8 * run.len());
                if run[0] {
                    self.host
                        .write(start + Bytes(offset as u64), &after[offset..end]);
                }
                offset = end;
            }
        }
    }
}
