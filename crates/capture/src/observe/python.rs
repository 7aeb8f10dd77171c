//! Reads a thread's Python frames from outside the interpreter.

use cuwhy_abi::python::Layout;
use cuwhy_debuginfo::{CodeLanguage, KnownCode, Line, Loaded, ReadMemory, is_users};
use cuwhy_evidence::{Frame, Stack};

use super::observer::Observer;
use crate::modules;

const FRAME_LIMIT: usize = 64;
const TABLE_LIMIT: u64 = 1 << 20;

/// The module that holds the interpreter, if its layout is known.
fn interpreter(modules: &[Loaded]) -> Option<(&Loaded, &'static Layout)> {
    let python = modules.iter().find(|loaded| modules::is_python(loaded))?;
    Some((python, modules::python_layout(python)?))
}

/// How many lines after a function's first the instruction at this index lies.
fn line_offset(table: &[u8], minor: u64, index: u64) -> Option<i64> {
    let (mut line, mut end) = (0i64, 0u64);
    if minor == 10 {
        return table.chunks_exact(2).find_map(|pair| {
            (line, end) = (
                line + if pair[1] == 128 {
                    0
                } else {
                    i64::from(pair[1] as i8)
                },
                end + u64::from(pair[0]),
            );
            (2 * index < end).then_some(line)
        });
    }
    // Only an entry's first byte has its top bit set. It holds a form and a length.
    table.chunk_by(|_, next| next & 128 == 0).find_map(|entry| {
        line += match entry[0] >> 3 & 15 {
            form @ 10..=12 => i64::from(form) - 10,
            13 | 14 => {
                let digits = entry[1..].split_inclusive(|digit| digit & 64 == 0).next()?;
                let number = digits
                    .iter()
                    .take(5)
                    .rev()
                    .fold(0, |number, digit| number << 6 | i64::from(digit & 63));
                if number & 1 == 0 {
                    number >> 1
                } else {
                    -(number >> 1)
                }
            }
            _ => 0,
        };
        end += u64::from(entry[0] & 7) + 1;
        (index < end).then_some(line)
    })
}

impl Observer<'_> {
    /// The thread's state is among its thread-specific values, which glibc keeps in the thread's descriptor.
    pub(super) fn python_places(&self) -> Vec<[u64; 2]> {
        const DESCRIPTOR_WORDS: u64 = 288;
        let Some((_, layout)) = interpreter(self.space.modules) else {
            return Vec::new();
        };
        let (word, own) = (
            |address| self.memory.word(address).unwrap_or(0),
            self.registers.thread_pointer(),
        );
        let values = (0..DESCRIPTOR_WORDS).map(|index| word(own.wrapping_add(8 * index)));
        let states = values.filter(|&state| word(state.wrapping_add(layout.thread_id)) == own);
        let mut stacks = states.map(|state| {
            layout
                .frames(state, word)
                .take(FRAME_LIMIT)
                .collect::<Vec<_>>()
        });
        stacks
            .find(|places| {
                places
                    .iter()
                    .any(|&place| self.python_frame(layout, place).is_some())
            })
            .unwrap_or_default()
    }

    /// Puts Python's frames where the interpreter's own would be.
    pub(super) fn with_python(&self, mut stack: Stack, places: &[[u64; 2]]) -> Stack {
        let Some((loaded, layout)) = interpreter(self.space.modules).filter(|_| !places.is_empty())
        else {
            return stack;
        };
        let name = loaded.name();
        let evaluates = |frame: &Frame| {
            frame
                .function
                .as_deref()
                .is_some_and(|it| it.starts_with("_PyEval_EvalFrame"))
        };
        let cut = stack
            .0
            .iter()
            .position(evaluates)
            .or_else(|| stack.0.iter().position(|it| it.module == name));
        stack.0.truncate(cut.unwrap_or(usize::MAX));
        stack.0.extend(
            places
                .iter()
                .filter_map(|&place| self.python_frame(layout, place)),
        );
        stack
    }

    fn python_frame(&self, layout: &Layout, [code, instruction]: [u64; 2]) -> Option<Frame> {
        let field = |object: u64, offset: u64| self.memory.word(object.wrapping_add(offset));
        let [file, function] =
            [0, 8].map(|offset| self.python_text(layout, field(code, layout.file + offset)?));
        let (path, function, table) = (file?, function?, field(code, layout.line_table)?);
        let mut bytes = vec![0; field(table, 16).filter(|&size| size <= TABLE_LIMIT)? as usize];
        self.memory
            .read(table.wrapping_add(32), &mut bytes)
            .then_some(())?;
        let index = if layout.minor == 10 {
            instruction & 0xffff_ffff
        } else {
            instruction.wrapping_sub(code).wrapping_sub(layout.bytecode) / 2
        };
        let number = i64::from(field(code, layout.first_line)? as i32)
            + line_offset(&bytes, layout.minor, index).unwrap_or(0);
        let is_users = is_users(KnownCode {
            language: CodeLanguage::Python,
            ..KnownCode::in_source(&path)
        });
        let line = Line {
            path,
            number: number
                .try_into()
                .ok()
                .filter(|_| !function.is_empty() && !bytes.is_empty())?,
        };
        // The interpreter puts frames of its own between calls.
        (line.path != "<shim>").then_some(())?;
        Some(Frame {
            location: (!line.path.starts_with('<')).then(|| {
                self.shared
                    .borrow_mut()
                    .sources
                    .locate(&line, None, is_users)
            }),
            function: Some(function),
            module: "Python".into(),
            offset: line.number.into(),
            is_users,
        })
    }

    fn python_text(&self, layout: &Layout, object: u64) -> Option<String> {
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let length = self
            .memory
            .word(object.wrapping_add(16))
            .filter(|&length| length <= 4096)?;
        let state = self
            .memory
            .integer(object.wrapping_add(32), 1)
            .filter(|state| state & COMPACT != 0)?;
        let headers = if layout.minor < 12 {
            [48, 72]
        } else {
            [40, 56]
        };
        let (start, width) = (
            object.wrapping_add(headers[usize::from(state & ASCII == 0)]),
            state >> 2 & 7,
        );
        let character = |index: u64| {
            self.memory
                .integer(start.wrapping_add(index * width), width as usize)
        };
        (0..length)
            .map(|index| Some(char::from_u32(character(index)? as u32).unwrap_or('\u{fffd}')))
            .collect()
    }
}
