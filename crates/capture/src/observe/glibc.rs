//! Reads the C library's own structures.

use cuwhy_abi::blocks::Block;
use cuwhy_debuginfo::ReadMemory;

use super::observer::Observer;
use crate::modules;

const TEXT_LIMIT: u64 = 64 << 10;

impl Observer<'_> {
    fn c_library_symbol(&self, name: &str) -> Option<u64> {
        let (library, rest): (Vec<_>, Vec<_>) = self
            .space
            .modules
            .iter()
            .partition(|it| modules::is_c_library(it));
        // A static program holds the library itself.
        if library.is_empty() { rest } else { library }
            .iter()
            .find_map(|loaded| loaded.address_of(name))
    }

    /// What `printf` had accepted and not yet written.
    pub(crate) fn buffered_stdout(&self) -> Option<String> {
        const WRITE_BASE: u64 = 0x20;
        const WRITE_POINTER: u64 = 0x28;
        let file = self.c_library_symbol("_IO_2_1_stdout_")?;
        let (start, end) = (
            self.memory.word(file + WRITE_BASE)?,
            self.memory.word(file + WRITE_POINTER)?,
        );
        let length = end
            .checked_sub(start)
            .filter(|&length| length > 0)?
            .min(TEXT_LIMIT);
        let mut text = vec![0; length as usize];
        self.memory
            .read(end - length, &mut text)
            .then(|| String::from_utf8_lossy(&text).into_owned())
    }

    pub(super) fn abort_message(&self) -> Option<String> {
        let message = self
            .memory
            .word(self.c_library_symbol("__abort_msg")?)
            .filter(|&address| address != 0)?;
        // The text follows a 32-bit size.
        let text = self.memory.c_string(message.wrapping_add(4), 4096);
        Some(String::from_utf8_lossy(&text).trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Whether the header before a block agrees with its size. It does not if the block was released unseen.
    pub(super) fn is_glibc_chunk(&self, block: &Block) -> bool {
        const IS_MAPPED: u64 = 2;
        self.memory
            .word(block.start.wrapping_sub(8))
            .is_some_and(|header| {
                let slack = if header & IS_MAPPED == 0 { 96 } else { 4 << 20 };
                (header & !7)
                    .checked_sub(block.size)
                    .is_some_and(|spare| spare <= slack)
            })
    }

    /// The top of a thread's stack, and the lowest address that it may use.
    pub(super) fn thread_stack(&self) -> Option<(u64, u64)> {
        // The thread's descriptor, which is under a page long, lies at the top.
        let descriptor = self.registers.thread_pointer();
        let mapping = self.mapping_at(descriptor)?;
        Some((
            (descriptor + 1)
                .next_multiple_of(4096)
                .min(mapping.range.end),
            mapping.range.start,
        ))
    }
}
