//! Logic, shifts and bit fields.

use cuwhy_ptx::ir::{Flag, Instruction, Opcode, PermuteMode};

use super::number::IntegerType;
use crate::lanes::{extend, low_bits};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BitFormula {
    pub operation: BitOperation,
    pub of_type: IntegerType,
    /// In those that say `.clamp` or `.wrap`, a count above 32 is taken for 32 and not modulo 32.
    pub clamps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BitOperation {
    And,
    Or,
    Xor,
    Not,
    /// 1 for zero, and otherwise 0.
    IsZero,
    /// Any logic of three sources, whose truth table is the fourth.
    ByTable,
    ShiftLeft,
    ShiftRight,
    /// The second source is put above the first, and they are shifted together.
    FunnelLeft,
    FunnelRight,
    CountOnes,
    LeadingZeros,
    Reverse,
    /// The highest bit that differs from the sign, or all ones.
    HighestBit {
        counts_from_top: bool,
    },
    /// Of a mask, a base and a count: that many set bits on from the base, or all ones.
    NthSetBit,
    /// Of a value, a start and a length.
    ExtractField,
    /// Of a field, a value, a start and a length.
    InsertField,
    /// Of a start and a length.
    FieldMask,
    /// Of a value and the number of its bits that count.
    Extend,
    /// Picks four of the first two sources' eight bytes.
    PermuteBytes,
    /// The same in one of four fixed ways, which the third source chooses.
    PermuteByMode(PermuteMode),
}

impl BitFormula {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let operation = match instruction.opcode {
            Opcode::And => BitOperation::And,
            Opcode::Or => BitOperation::Or,
            Opcode::Xor => BitOperation::Xor,
            Opcode::Not => BitOperation::Not,
            Opcode::Cnot => BitOperation::IsZero,
            Opcode::Lop3 if modifiers.combination().is_none() => BitOperation::ByTable,
            Opcode::Shl => BitOperation::ShiftLeft,
            Opcode::Shr => BitOperation::ShiftRight,
            Opcode::Shf if modifiers.has(Flag::Left) => BitOperation::FunnelLeft,
            Opcode::Shf => BitOperation::FunnelRight,
            Opcode::Popc => BitOperation::CountOnes,
            Opcode::Clz => BitOperation::LeadingZeros,
            Opcode::Brev => BitOperation::Reverse,
            Opcode::Bfind => BitOperation::HighestBit {
                counts_from_top: modifiers.has(Flag::ShiftAmount),
            },
            Opcode::Fns => BitOperation::NthSetBit,
            Opcode::Bfe => BitOperation::ExtractField,
            Opcode::Bfi => BitOperation::InsertField,
            Opcode::Bmsk => BitOperation::FieldMask,
            Opcode::Szext => BitOperation::Extend,
            Opcode::Prmt => modifiers
                .permute_mode()
                .map_or(BitOperation::PermuteBytes, BitOperation::PermuteByMode),
            _ => return None,
        };
        Some(Self {
            operation,
            of_type: IntegerType::of(modifiers.last_type()?)?,
            clamps: modifiers.has(Flag::Clamp),
        })
    }

    pub(super) fn evaluate(&self, [a, b, c, d]: [u64; 4]) -> u64 {
        let of_type = self.of_type;
        let width = of_type.bits;
        // The first source without any junk, and with the second above it.
        let own = || a & low_bits(width);
        let both = || b << 32 | own();
        // A field's start and its length are a byte each.
        let byte = |source: u64| u32::from(source as u8);
        match self.operation {
            BitOperation::And => a & b,
            BitOperation::Or => a | b,
            BitOperation::Xor => a ^ b,
            BitOperation::Not => !a,
            BitOperation::IsZero => (own() == 0).into(),
            BitOperation::ByTable => by_table([a, b, c], d),
            BitOperation::ShiftLeft => a.unbounded_shl(b as u32),
            BitOperation::ShiftRight => (of_type.value(a) >> (b as u32).min(64)) as u64,
            BitOperation::FunnelLeft => (both() << self.count(c)) >> 32,
            BitOperation::FunnelRight => both() >> self.count(c),
            BitOperation::CountOnes => own().count_ones().into(),
            BitOperation::LeadingZeros => (own().leading_zeros() - (64 - width)).into(),
            BitOperation::Reverse => a.reverse_bits() >> (64 - width),
            BitOperation::HighestBit { counts_from_top } => {
                let differing = if of_type.value(a) < 0 { !a } else { a };
                match (differing & low_bits(width)).checked_ilog2() {
                    Some(bit) if counts_from_top => (width - 1 - bit).into(),
                    Some(bit) => bit.into(),
                    None => u64::MAX,
                }
            }
            BitOperation::NthSetBit => {
                nth_set_bit(a as u32, b as u32 % 32, c as i32).map_or(u64::MAX, u64::from)
            }
            BitOperation::ExtractField => {
                let shifted = of_type.value(a) >> byte(b).min(64);
                self.extended(shifted as u64, byte(c))
            }
            BitOperation::InsertField => {
                let field = low_bits(byte(d)).unbounded_shl(byte(c));
                (b & !field) | (a.unbounded_shl(byte(c)) & field)
            }
            BitOperation::FieldMask => low_bits(self.count(b)) << self.count(a),
            BitOperation::Extend => self.extended(a, self.count(b)),
            BitOperation::PermuteBytes => permute_bytes(both(), c),
            BitOperation::PermuteByMode(mode) => permute_bytes(both(), selectors_of(mode, c % 4)),
        }
    }

    fn count(&self, source: u64) -> u32 {
        if self.clamps {
            (source as u32).min(32)
        } else {
            source as u32 % 32
        }
    }

    fn extended(&self, value: u64, bits: u32) -> u64 {
        if bits == 0 {
            0
        } else {
            extend(value, bits, self.of_type.is_signed)
        }
    }
}

fn by_table([a, b, c]: [u64; 3], table: u64) -> u64 {
    let mut result = 0;
    for row in 0..8 {
        if (table >> row) & 1 != 0 {
            // The bits at which a source has the value that this row gives it.
            let agreeing = |source: u64, bit| if row & bit != 0 { source } else { !source };
            result |= agreeing(a, 4) & agreeing(b, 2) & agreeing(c, 1);
        }
    }
    result
}

/// A negative count goes downwards, and 0 looks only at the base.
fn nth_set_bit(mask: u32, base: u32, count: i32) -> Option<u32> {
    let is_set = |bit: &u32| (mask >> bit) & 1 != 0;
    let skipped = (count.unsigned_abs() as usize).saturating_sub(1);
    match count {
        0 => is_set(&base).then_some(base),
        1.. => (base..32).filter(is_set).nth(skipped),
        ..0 => (0..=base).rev().filter(is_set).nth(skipped),
    }
}

/// Each four bits of `selectors` name a byte. The highest of the four asks for its sign instead.
fn permute_bytes(bytes: u64, selectors: u64) -> u64 {
    let mut result = 0;
    for place in 0..4 {
        let selector = selectors >> (4 * place);
        let mut byte = (bytes >> (8 * (selector & 7))) as u8;
        if selector & 8 != 0 {
            byte = (byte as i8 >> 7) as u8;
        }
        result |= u64::from(byte) << (8 * place);
    }
    result
}

fn selectors_of(mode: PermuteMode, choice: u64) -> u64 {
    let mut selectors = 0;
    for place in 0..4 {
        let byte = match mode {
            PermuteMode::ForwardExtract => choice + place,
            PermuteMode::BackwardExtract => (8 + choice - place) % 8,
            PermuteMode::ReplicateByte => choice,
            PermuteMode::ClampLeft => choice.max(place),
            PermuteMode::ClampRight => choice.min(place),
            PermuteMode::ReplicateHalf => 2 * (choice % 2) + place % 2,
        };
        selectors |= byte << (4 * place);
    }
    selectors
}
