//! Finds the C++ exception that ended a program.

use cuwhy_debuginfo::{ReadMemory, demangle};
use cuwhy_evidence::{Exception, Stack};

use super::observer::Observer;

/// In the Itanium C++ ABI an exception's header starts with its maker's name and "C++", and the object follows it.
const CLASSES: [u64; 2] = [
    u64::from_be_bytes(*b"GNUCC++\0"),
    u64::from_be_bytes(*b"CLNGC++\0"),
];
const TYPE_BEFORE_HEADER: u64 = 80;
const HEADER: u64 = 32;
const STACK_WORDS: u64 = 2048;

impl Observer<'_> {
    pub(super) fn exception(&self, stack: &Stack) -> Option<Exception> {
        let terminates = |name: &str| {
            [
                "std::terminate",
                "__cxa_throw",
                "__cxa_rethrow",
                "__gxx_personality_v0",
            ]
            .contains(&name)
        };
        stack
            .0
            .iter()
            .find(|frame| frame.function.as_deref().is_some_and(terminates))?;
        // The frames that threw it hold the address of the header or of the object.
        let registers = self
            .frames()
            .iter()
            .take(24)
            .flat_map(|frame| frame.registers)
            .flatten();
        let words = (0..STACK_WORDS).map_while(|index| {
            self.memory
                .word(self.registers.stack_pointer().wrapping_add(8 * index))
        });
        let candidates = registers.chain(words).flat_map(|it| {
            [
                it,
                it.wrapping_sub(HEADER),
                it.wrapping_add(TYPE_BEFORE_HEADER),
            ]
        });
        candidates
            .filter(|&it| {
                self.memory
                    .word(it)
                    .is_some_and(|class| CLASSES.contains(&class))
            })
            .find_map(|header| {
                let info = self.memory.word(header.wrapping_sub(TYPE_BEFORE_HEADER))?;
                let name = self
                    .memory
                    .c_string(self.memory.word(info.wrapping_add(8))?, 1024);
                let full = demangle(&[b"_ZTS", name.strip_prefix(b"*").unwrap_or(&name)].concat());
                let type_name = full.strip_prefix("typeinfo name for ")?.to_owned();
                Some(Exception {
                    message: self.longest_text(header.wrapping_add(HEADER)),
                    type_name,
                })
            })
    }

    /// `what()` can't be called from outside, but its text is among the object's members.
    fn longest_text(&self, object: u64) -> Option<String> {
        // Blocks that follow the object are not part of it. The C library's header says where it ends.
        const BEFORE_OBJECT: u64 = 128;
        let size = self.memory.word(object.wrapping_sub(BEFORE_OBJECT + 8))? & !15;
        let members = (0..(size.saturating_sub(BEFORE_OBJECT + 8) / 8).min(12))
            .filter_map(|index| self.memory.word(object.wrapping_add(8 * index)));
        let texts = members
            .filter_map(|address| String::from_utf8(self.memory.c_string(address, 4096)).ok());
        let is_text = |text: &String| {
            text.len() > 2
                && text
                    .chars()
                    .all(|it| !it.is_control() || it.is_whitespace())
        };
        texts.filter(is_text).max_by_key(String::len)
    }
}
