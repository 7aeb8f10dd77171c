//! Reads a thread's Python frames from outside the interpreter.

use cuwhy_abi::python::Layout;
use cuwhy_debuginfo::{CodeLanguage, KnownCode, Line, Loaded, ReadMemory, is_users};
use cuwhy_evidence::{Frame, Stack};

use super::observer::Observer;
use crate::modules;

const FRAME_LIMIT: usize = 64;
const NAME_LIMIT: u64 = 4096;
const TABLE_LIMIT: u64 = 1 << 20;

/// The module that holds the interpreter, if its layout is known.
pub(super) fn interpreter(modules: &[Loaded]) -> Option<(&Loaded, &'static Layout)> {
    let python = modules.iter().find(|loaded| modules::is_python(loaded))?;
    Some((python, modules::python_layout(python)?))
}

// Where an object of variable size, such as a string, keeps its length; and `bytes` its contents.
pub(super) const LENGTH_FIELD: u64 = 16;
const BYTES_FIELD: u64 = 32;

/// How many lines after a function's first the instruction at this index lies, in Python 3.10. Each
/// entry has the bytes of code that it covers, and a change of line.
fn line_offset_in_pairs(table: &[u8], index: u64) -> Option<i64> {
    const NO_LINE: u8 = 128;
    let mut line = 0;
    let mut end = 0;
    for &[bytes, change] in table.as_chunks().0 {
        if change != NO_LINE {
            line += i64::from(change as i8);
        }
        end += u64::from(bytes);
        if 2 * index < end {
            return Some(line);
        }
    }
    None
}

/// The same from 3.11 on. Only an entry's first byte has its top bit set. It holds a form, and the
/// number of instructions that the entry covers.
fn line_offset(table: &[u8], index: u64) -> Option<i64> {
    let mut line = 0;
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 128 == 0) {
        let (first, rest) = entry.split_first()?;
        line += match first >> 3 & 15 {
            form @ 10..=12 => i64::from(form) - 10,
            13 | 14 => signed_number(rest),
            _ => 0,
        };
        end += u64::from(first & 7) + 1;
        if index < end {
            return Some(line);
        }
    }
    None
}

/// Six bits a byte, lowest first. The seventh says that more follow, and the very lowest is the
/// sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let mut number = 0;
    for (place, byte) in bytes.iter().take(5).enumerate() {
        number |= i64::from(byte & 63) << (6 * place);
        if byte & 64 == 0 {
            break;
        }
    }
    if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    }
}

fn evaluates_python(frame: &Frame) -> bool {
    let name = frame.function.as_deref();
    name.is_some_and(|name| name.starts_with("_PyEval_EvalFrame"))
}

/// It only hands a call from Python on to C or C++.
fn is_glue(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or_default();
    ["libffi", "_ctypes.", "libtorch_python."]
        .iter()
        .any(|start| frame.module.starts_with(start))
        || function.starts_with("pybind11::")
}

impl Observer<'_> {
    /// The code object and the instruction of each of the thread's Python frames, innermost first.
    pub(super) fn python_places(&self) -> Vec<[u64; 2]> {
        let Some((_, layout)) = interpreter(self.space.modules) else {
            return Vec::new();
        };
        let place = |frame| layout.place(frame, |address| self.word_or_zero(address));
        self.python_frames().into_iter().map(place).collect()
    }

    pub(super) fn word_or_zero(&self, address: u64) -> u64 {
        self.memory.word(address).unwrap_or(0)
    }

    /// The addresses of those frames.
    pub(super) fn python_frames(&self) -> Vec<u64> {
        const DESCRIPTOR_WORDS: u64 = 288;
        let Some((_, layout)) = interpreter(self.space.modules) else {
            return Vec::new();
        };
        let word = |address| self.word_or_zero(address);
        // Python's state is among the thread-specific values, which glibc keeps in the descriptor.
        let descriptor = self.registers.thread_pointer();
        for index in 0..DESCRIPTOR_WORDS {
            let state = word(descriptor.wrapping_add(8 * index));
            if word(state.wrapping_add(layout.thread_id)) != descriptor {
                continue;
            }
            let frames: Vec<_> = layout.frames(state, word).take(FRAME_LIMIT).collect();
            let is_a_frame = |&frame: &u64| {
                self.python_frame(layout, layout.place(frame, word))
                    .is_some()
            };
            if frames.iter().any(is_a_frame) {
                return frames;
            }
        }
        Vec::new()
    }

    /// Puts Python's frames where the interpreter's own would be.
    pub(super) fn with_python(&self, Stack(mut frames): Stack, places: &[[u64; 2]]) -> Stack {
        if !places.is_empty()
            && let Some((python, layout)) = interpreter(self.space.modules)
        {
            let module = python.name();
            let first_inside = || frames.iter().position(|frame| frame.module == module);
            if let Some(cut) = frames
                .iter()
                .position(evaluates_python)
                .or_else(first_inside)
            {
                frames.truncate(cut);
            }
            // A crash may be in one of those, so the innermost stays.
            while frames.len() > 1
                && frames
                    .last()
                    .is_some_and(|frame| frame.module == module || is_glue(frame))
            {
                frames.pop();
            }
            // An extension's frame with no line says less than the Python line that has called it.
            for frame in &mut frames {
                frame.is_users &= frame.location.is_some();
            }
            // Past a frame whose code is gone, a caller's line would be taken for the one that is meant.
            let is_there = |&&[code, _]: &&[u64; 2]| {
                layout
                    .unseal(code, |address| self.word_or_zero(address))
                    .is_some()
            };
            for &place in places.iter().take_while(is_there) {
                frames.extend(self.python_frame(layout, place));
            }
        }
        Stack(frames)
    }

    pub(super) fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.word(object.wrapping_add(offset))
    }

    pub(super) fn python_frame(
        &self,
        layout: &Layout,
        [code, instruction]: [u64; 2],
    ) -> Option<Frame> {
        let code = layout.unseal(code, |address| self.word_or_zero(address))?;
        let path = self.python_text(layout, self.field(code, layout.file)?, NAME_LIMIT)?;
        let function = self.python_text(layout, self.field(code, layout.file + 8)?, NAME_LIMIT)?;
        // The interpreter puts frames of its own between calls.
        if path == "<shim>" || function.is_empty() {
            return None;
        }
        let number = self.python_line(layout, code, instruction)?;
        let is_users = is_users(KnownCode {
            language: CodeLanguage::Python,
            ..KnownCode::in_source(&path)
        });
        let has_a_file = !path.starts_with('<');
        let sources = &mut self.shared.borrow_mut().sources;
        Some(Frame {
            location: has_a_file.then(|| sources.locate(&Line { path, number }, None, is_users)),
            function: Some(function),
            module: "Python".into(),
            offset: number.into(),
            is_users,
        })
    }

    fn python_line(&self, layout: &Layout, code: u64, instruction: u64) -> Option<u32> {
        let table = self.python_bytes(self.field(code, layout.line_table)?)?;
        let offset = if layout.minor == 10 {
            line_offset_in_pairs(&table, instruction & 0xffff_ffff)
        } else {
            let bytes_in = instruction.wrapping_sub(code).wrapping_sub(layout.bytecode);
            line_offset(&table, bytes_in / 2)
        };
        let first = self.field(code, layout.first_line)? as i32;
        (i64::from(first) + offset.unwrap_or(0)).try_into().ok()
    }

    /// `None` also if it is empty.
    fn python_bytes(&self, object: u64) -> Option<Vec<u8>> {
        let length = self.field(object, LENGTH_FIELD)?;
        if !(1..=TABLE_LIMIT).contains(&length) {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        let is_read = self
            .memory
            .read(object.wrapping_add(BYTES_FIELD), &mut bytes);
        is_read.then_some(bytes)
    }

    pub(super) fn python_text(&self, layout: &Layout, object: u64, limit: u64) -> Option<String> {
        const STATE_FIELD: u64 = 32;
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let length = self.field(object, LENGTH_FIELD)?;
        let state = self.field(object, STATE_FIELD)?;
        if length > limit || state & COMPACT == 0 {
            return None;
        }
        let header = match (layout.minor, state & ASCII != 0) {
            (..12, true) => 48,
            (..12, false) => 72,
            (12.., true) => 40,
            (12.., false) => 56,
        };
        let width = state >> 2 & 7;
        let mut text = String::new();
        for index in 0..length {
            let address = object.wrapping_add(header + index * width);
            let code_point = self.memory.integer(address, width as usize)? as u32;
            text.push(char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER));
        }
        Some(text)
    }
}
