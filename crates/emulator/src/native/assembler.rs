//! Turns instructions into bytes, with labels and vector constants.

use std::mem::offset_of;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::Workbench;
use crate::lanes::{LANES, Slot};

/// The code's five arguments. It changes none of them, so any label can be called.
const NARROW_ROWS: Register = Register::RDI;
const WIDE_ROWS: Register = Register::RSI;
const CONTEXT: Register = Register::RDX;
const CONSTANTS: Register = Register::RCX;
const WORKBENCH: Register = Register::R8;

pub(super) const VECTOR_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Label(pub usize);

pub(super) struct Assembler {
    encoder: Encoder,
    length: usize,
    positions: Vec<usize>,
    /// Where each jump ends, and where it goes.
    jumps: Vec<(usize, Label)>,
    constants: Vec<[u8; VECTOR_BYTES]>,
    has_failed: bool,
}

pub(super) struct Assembled {
    pub bytes: Vec<u8>,
    pub positions: Vec<usize>,
    pub constants: Vec<[u8; VECTOR_BYTES]>,
}

/// Adds one instruction: `emit!(assembler, code, operands..)`, with the result first.
macro_rules! emit {
    ($out:expr, $code:expr) => {
        $out.add(Ok(iced_x86::Instruction::with($code)))
    };
    ($out:expr, $code:expr, $a:expr) => {
        $out.add(iced_x86::Instruction::with1($code, $a))
    };
    ($out:expr, $code:expr, $a:expr, $b:expr) => {
        $out.add(iced_x86::Instruction::with2($code, $a, $b))
    };
    ($out:expr, $code:expr, $a:expr, $b:expr, $c:expr) => {
        $out.add(iced_x86::Instruction::with3($code, $a, $b, $c))
    };
    ($out:expr, $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => {
        $out.add(iced_x86::Instruction::with4($code, $a, $b, $c, $d))
    };
}
pub(super) use emit;

pub(super) fn at(base: Register, offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset)
}

pub(super) fn lane_bytes(slot: Slot) -> usize {
    if slot.is_wide { 8 } else { 4 }
}

pub(super) fn in_row(slot: Slot, lane: usize) -> MemoryOperand {
    let rows = if slot.is_wide { WIDE_ROWS } else { NARROW_ROWS };
    let offset = (slot.index as usize * LANES + lane) * lane_bytes(slot);
    at(rows, offset as i64)
}

pub(super) fn in_context(word: usize) -> MemoryOperand {
    at(CONTEXT, 8 * word as i64)
}

/// The mask of idle lanes that fits a row.
pub(super) fn idle_lanes(is_wide: bool, lane: usize) -> MemoryOperand {
    let offset = if is_wide {
        offset_of!(Workbench, idle_wide) + 8 * lane
    } else {
        offset_of!(Workbench, idle_narrow) + 4 * lane
    };
    at(WORKBENCH, offset as i64)
}

pub(super) fn offset_in_object(lane: usize) -> MemoryOperand {
    at(
        WORKBENCH,
        (offset_of!(Workbench, offsets) + 4 * lane) as i64,
    )
}

impl Assembler {
    pub(super) fn new() -> Self {
        Self {
            encoder: Encoder::new(64),
            length: 0,
            positions: Vec::new(),
            jumps: Vec::new(),
            constants: Vec::new(),
            has_failed: false,
        }
    }

    pub(super) fn add(&mut self, instruction: Result<Instruction, IcedError>) {
        match instruction.and_then(|instruction| self.encoder.encode(&instruction, 0)) {
            Ok(length) => self.length += length,
            Err(_) => self.has_failed = true,
        }
    }

    pub(super) fn new_label(&mut self) -> Label {
        self.positions.push(usize::MAX);
        Label(self.positions.len() - 1)
    }

    pub(super) fn place(&mut self, Label(index): Label) {
        self.positions[index] = self.length;
    }

    pub(super) fn label_here(&mut self) -> Label {
        let label = self.new_label();
        self.place(label);
        label
    }

    /// `code` must be one with a 32-bit distance.
    pub(super) fn jump(&mut self, code: Code, to: Label) {
        self.add(Instruction::with_branch(code, 0));
        self.jumps.push((self.length, to));
    }

    pub(super) fn constant(&mut self, bytes: [u8; VECTOR_BYTES]) -> MemoryOperand {
        /// Bounds the search for an equal one.
        const SEARCHED: usize = 256;
        let mut known = self.constants.iter().take(SEARCHED);
        let index = known.position(|other| *other == bytes).unwrap_or_else(|| {
            self.constants.push(bytes);
            self.constants.len() - 1
        });
        at(CONSTANTS, (VECTOR_BYTES * index) as i64)
    }

    /// `None` if an instruction does not exist, or a label has no place.
    pub(super) fn finish(mut self) -> Option<Assembled> {
        if self.has_failed || self.positions.contains(&usize::MAX) {
            return None;
        }
        let mut bytes = self.encoder.take_buffer();
        for (end, Label(index)) in self.jumps {
            let distance = i32::try_from(self.positions[index] as i64 - end as i64).ok()?;
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        Some(Assembled {
            bytes,
            positions: self.positions,
            constants: self.constants,
        })
    }
}
