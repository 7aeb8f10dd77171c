//! Walks CPython's frames. The agent does so at a launch, and the supervisor at a crash.

/// How many frames of a call are kept.
pub const DEPTH: usize = 24;
/// The low bits of a reference in a frame.
pub const REFERENCE_FLAGS: u64 = 7;
const ADDRESS_BITS: u32 = 48;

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
    pub locals: u64,
    /// In a code object. The function's name follows the file's.
    pub file: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub bytecode: u64,
    pub local_names: u64,
}

/// From each version's headers, for x86-64.
#[rustfmt::skip]
const LAYOUTS: [Layout; 5] = [
    Layout { minor: 10, thread_id: 176, frame: 24, through: None, previous: 24, code: 32, instruction: 96, locals: 352, file: 104, first_line: 40, line_table: 120, bytecode: 0, local_names: 72 },
    Layout { minor: 11, thread_id: 152, frame: 56, through: Some(8), previous: 48, code: 32, instruction: 56, locals: 72, file: 112, first_line: 72, line_table: 136, bytecode: 184, local_names: 96 },
    Layout { minor: 12, thread_id: 136, frame: 56, through: Some(0), previous: 8, code: 0, instruction: 56, locals: 72, file: 112, first_line: 68, line_table: 136, bytecode: 192, local_names: 96 },
    Layout { minor: 13, thread_id: 152, frame: 72, through: None, previous: 8, code: 0, instruction: 56, locals: 72, file: 112, first_line: 68, line_table: 136, bytecode: 200, local_names: 96 },
    Layout { minor: 14, thread_id: 152, frame: 72, through: None, previous: 8, code: 0, instruction: 56, locals: 80, file: 112, first_line: 68, line_table: 136, bytecode: 208, local_names: 96 },
];

impl Layout {
    pub fn of(minor: u64) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.minor == minor)
    }

    /// The address of each frame, innermost first. `word` gives 0 for what can't be read.
    #[inline(always)]
    pub fn frames(
        &self,
        state: u64,
        word: impl Fn(u64) -> u64 + Copy,
    ) -> impl Iterator<Item = u64> {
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
        core::iter::successors(first, move |&frame| follow(frame, self.previous))
    }

    /// A frame's code object, and its place in that.
    #[inline(always)]
    pub fn place(&self, frame: u64, word: impl Fn(u64) -> u64) -> [u64; 2] {
        let code = word(frame.wrapping_add(self.code)) & !REFERENCE_FLAGS;
        [code, word(frame.wrapping_add(self.instruction))]
    }

    #[inline(always)]
    pub fn places(
        &self,
        state: u64,
        word: impl Fn(u64) -> u64 + Copy,
    ) -> impl Iterator<Item = [u64; 2]> {
        self.frames(state, word)
            .map(move |frame| self.place(frame, word))
    }

    /// Adds to a code object's address what tells it from a later one there. A module's is freed after its import.
    pub fn seal(&self, code: u64, word: impl Fn(u64) -> u64) -> u64 {
        let field = |offset| word(code.wrapping_add(offset));
        let identity = field(self.file)
            ^ field(self.line_table).rotate_left(21)
            ^ field(self.file + 8).rotate_left(42);
        let mark = identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> ADDRESS_BITS;
        code | (mark | 1) << ADDRESS_BITS
    }

    /// `None` if the object is gone. An address that was never sealed stays as it is.
    pub fn unseal(&self, sealed: u64, word: impl Fn(u64) -> u64) -> Option<u64> {
        let code = sealed % (1 << ADDRESS_BITS);
        (code == sealed || self.seal(code, word) == sealed).then_some(code)
    }
}
