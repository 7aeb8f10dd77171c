//! Finds the C++ exception that ended a program.

use cuwhy_debuginfo::{ReadMemory, demangle};
use cuwhy_evidence::{Exception, Stack};

use super::observer::Observer;

/// In the Itanium C++ ABI an exception's header starts with its maker's name and "C++", and the
/// object follows it.
const CLASSES: [u64; 2] = [
    u64::from_be_bytes(*b"GNUCC++\0"),
    u64::from_be_bytes(*b"CLNGC++\0"),
];
const TYPE_BEFORE_HEADER: u64 = 80;
const HEADER: u64 = 32;
const STACK_WORDS: u64 = 2048;
const THROWING_FRAMES: usize = 24;
/// One of these is on the stack when an exception ends a program.
const TERMINATORS: [&str; 4] = [
    "std::terminate",
    "__cxa_throw",
    "__cxa_rethrow",
    "__gxx_personality_v0",
];

fn is_a_message(text: &str) -> bool {
    let is_printable = |character: char| !character.is_control() || character.is_whitespace();
    text.len() > 2 && text.chars().all(is_printable)
}

impl Observer<'_> {
    pub(super) fn exception(&self, Stack(stack): &Stack) -> Option<Exception> {
        let mut functions = stack.iter().filter_map(|frame| frame.function.as_deref());
        if !functions.any(|name| TERMINATORS.contains(&name)) {
            return None;
        }
        // The frames that threw it hold the address of the header, of the object or of its type.
        let frames = self.frames().iter().take(THROWING_FRAMES);
        let registers = frames.flat_map(|frame| frame.registers).flatten();
        let top = self.registers.stack_pointer();
        let words =
            (0..STACK_WORDS).map_while(|index| self.memory.word(top.wrapping_add(8 * index)));
        let possible_headers = |word: u64| {
            [
                word,
                word.wrapping_sub(HEADER),
                word.wrapping_add(TYPE_BEFORE_HEADER),
            ]
        };
        let mut headers = registers.chain(words).flat_map(possible_headers);
        headers.find_map(|header| self.exception_at(header))
    }

    fn exception_at(&self, header: u64) -> Option<Exception> {
        if !CLASSES.contains(&self.memory.word(header)?) {
            return None;
        }
        let type_info = self.memory.word(header.wrapping_sub(TYPE_BEFORE_HEADER))?;
        let name_at = self.memory.word(type_info.wrapping_add(8))?;
        let name = self.memory.c_string(name_at, 1024);
        // A star marks a type that is local to its file.
        let mangled = [b"_ZTS", name.strip_prefix(b"*").unwrap_or(&name)].concat();
        let described = demangle(&mangled);
        Some(Exception {
            type_name: described.strip_prefix("typeinfo name for ")?.into(),
            message: self.longest_text(header.wrapping_add(HEADER)),
        })
    }

    /// `what()` can't be called from outside, but its text is among the object's members.
    fn longest_text(&self, object: u64) -> Option<String> {
        const BEFORE_OBJECT: u64 = 128;
        const MEMBER_LIMIT: u64 = 12;
        // Blocks that follow the object are not part of it. Its chunk's header says where it ends.
        let chunk = self.chunk_header(object.wrapping_sub(BEFORE_OBJECT))?;
        let words = chunk.size().saturating_sub(BEFORE_OBJECT + 8) / 8;
        (0..words.min(MEMBER_LIMIT))
            .filter_map(|index| self.memory.word(object.wrapping_add(8 * index)))
            .filter_map(|member| String::from_utf8(self.memory.c_string(member, 4096)).ok())
            .filter(|text| is_a_message(text))
            .max_by_key(String::len)
    }
}
