//! Walks CPython's frames. The agent does so at a launch, and the supervisor at a crash.

/// How many frames of a launch are kept.
pub const DEPTH: usize = 24;

/// Offsets in the interpreter's structs.
#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u64,
    /// In a thread's state.
    pub thread_id: u64,
    frame: u64,
    /// In the struct that stands between the state and the frame, where there is one.
    through: Option<u64>,
    /// In a frame.
    previous: u64,
    code: u64,
    instruction: u64,
    /// In a code object. The function's name follows the file's.
    pub file: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub bytecode: u64,
}

/// From each version's headers, for x86-64.
#[rustfmt::skip]
const LAYOUTS: [Layout; 5] = [
    Layout { minor: 10, thread_id: 176, frame: 24, through: None, previous: 24, code: 32, instruction: 96, file: 104, first_line: 40, line_table: 120, bytecode: 0 },
    Layout { minor: 11, thread_id: 152, frame: 56, through: Some(8), previous: 48, code: 32, instruction: 56, file: 112, first_line: 72, line_table: 136, bytecode: 184 },
    Layout { minor: 12, thread_id: 136, frame: 56, through: Some(0), previous: 8, code: 0, instruction: 56, file: 112, first_line: 68, line_table: 136, bytecode: 192 },
    Layout { minor: 13, thread_id: 152, frame: 72, through: None, previous: 8, code: 0, instruction: 56, file: 112, first_line: 68, line_table: 136, bytecode: 200 },
    Layout { minor: 14, thread_id: 152, frame: 72, through: None, previous: 8, code: 0, instruction: 56, file: 112, first_line: 68, line_table: 136, bytecode: 208 },
];

impl Layout {
    pub fn of(minor: u64) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.minor == minor)
    }

    /// Each frame's code object and place in it, innermost first. `word` gives 0 for what can't be read.
    pub fn frames(
        &self,
        state: u64,
        word: impl Fn(u64) -> u64 + Copy,
    ) -> impl Iterator<Item = [u64; 2]> {
        let follow = move |from: u64, offset: u64| {
            let to = word(from.wrapping_add(offset));
            (to != 0).then_some(to)
        };
        let mut first = if state == 0 {
            None
        } else {
            follow(state, self.frame)
        };
        if let Some(offset) = self.through {
            first = first.and_then(|holder| follow(holder, offset));
        }
        let frames = core::iter::successors(first, move |&frame| follow(frame, self.previous));
        frames.map(move |frame| {
            // The low bits of a reference are flags.
            let code = word(frame.wrapping_add(self.code)) & !7;
            [code, word(frame.wrapping_add(self.instruction))]
        })
    }
}
