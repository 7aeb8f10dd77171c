//! Reads the C library's own structures.

use std::ops::Range;

use cuwhy_abi::blocks::BlockEntry;
use cuwhy_debuginfo::ReadMemory;

use super::observer::Observer;
use crate::memory::PAGE;
use crate::modules;

const TEXT_LIMIT: u64 = 64 << 10;

/// The word before a block of the heap: its chunk's size, with flags in the lowest bits.
#[derive(Clone, Copy)]
pub(super) struct ChunkHeader(u64);

impl ChunkHeader {
    pub(super) fn size(self) -> u64 {
        self.0 & !7
    }

    pub(super) fn follows_a_used_chunk(self) -> bool {
        self.0 & 1 != 0
    }

    /// It has a mapping to itself.
    pub(super) fn is_mapped(self) -> bool {
        self.0 & 2 != 0
    }

    pub(super) fn is_blank(self) -> bool {
        self.0 == 0
    }
}

impl Observer<'_> {
    fn c_library_symbol(&self, name: &str) -> Option<u64> {
        let all = self.space.modules;
        // A static program holds the library itself.
        let is_static = !all.iter().any(modules::is_c_library);
        all.iter()
            .filter(|loaded| is_static || modules::is_c_library(loaded))
            .find_map(|loaded| loaded.address_of(name))
    }

    /// What `printf` had accepted and not yet written.
    pub(crate) fn buffered_stdout(&self) -> Option<String> {
        const WRITE_BASE: u64 = 0x20;
        const WRITE_POINTER: u64 = 0x28;
        let file = self.c_library_symbol("_IO_2_1_stdout_")?;
        let start = self.memory.word(file + WRITE_BASE)?;
        let end = self.memory.word(file + WRITE_POINTER)?;
        let length = end.checked_sub(start)?.min(TEXT_LIMIT);
        let mut text = vec![0; length as usize];
        if text.is_empty() || !self.memory.read(end - length, &mut text) {
            return None;
        }
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    pub(super) fn abort_message(&self) -> Option<String> {
        let message = self.memory.word(self.c_library_symbol("__abort_msg")?)?;
        if message == 0 {
            return None;
        }
        // The text follows a 32-bit size.
        let bytes = self.memory.c_string(message.wrapping_add(4), 4096);
        let text = String::from_utf8_lossy(&bytes).trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    pub(super) fn chunk_header(&self, block: u64) -> Option<ChunkHeader> {
        self.memory.word(block.wrapping_sub(8)).map(ChunkHeader)
    }

    /// Whether the header before a block agrees with its size. It does not after an unseen release.
    pub(super) fn is_glibc_chunk(&self, block: &BlockEntry) -> bool {
        let Some(header) = self.chunk_header(block.start.0) else {
            return false;
        };
        let slack = if header.is_mapped() { 4 << 20 } else { 96 };
        let spare = header.size().checked_sub(block.size.0);
        spare.is_some_and(|spare| spare <= slack)
    }

    /// The addresses that the stack of a thread other than the first may use.
    pub(super) fn thread_stack(&self) -> Option<Range<u64>> {
        // The thread's descriptor, which is under a page long, lies at the top.
        let descriptor = self.registers.thread_pointer();
        let mapping = &self.mapping_at(descriptor)?.range;
        let top = (descriptor + 1).next_multiple_of(PAGE).min(mapping.end);
        Some(mapping.start..top)
    }
}
