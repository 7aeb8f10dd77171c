//! What an instruction that only computes makes of its operands, as plain data.
//!
//! Each file here holds one family of formulas. Its `decode` says which instructions it is for, and
//! its `evaluate` is what they mean, for one thread and bit for bit as on a GPU.

mod address;
mod bits;
mod carry;
mod combiner;
mod compare;
mod convert;
mod float;
mod integer;
mod mbarrier;
mod number;
mod packed;
mod tiny;

use cuwhy_ptx::ir::{Instruction, Opcode, PtxOperand};

use crate::lanes::low_bits;
use crate::matrix::ElementAddress;
use crate::regions::{in_block_of_rank, rank_of};
pub(crate) use address::AddressFormula;
pub(crate) use bits::{BitFormula, BitOperation};
use carry::CarryFormula;
pub(crate) use combiner::Combiner;
use compare::SignTest;
pub(crate) use compare::{CompareFormula, CompareOutput};
pub(crate) use convert::{Conversion, ConversionTarget};
pub(crate) use float::{FloatExtreme, FloatFormula, FloatOperation, exp2};
pub(crate) use integer::{IntegerFormula, IntegerLimit, IntegerOperation};
pub(crate) use mbarrier::BarrierFormula;
pub(crate) use number::{FloatFinish, IntegerType, NumberType};
use packed::PackedFormula;
use tiny::TinyConversion;

/// No formula has more sources, or more results.
pub(crate) const MOST_OPERANDS: usize = 4;

/// Sources and results are in the order in which PTX writes them, and are raw bits. A value may
/// have junk above its type's width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Formula {
    /// Of a shared address and a rank: the same place in that block of the cluster.
    InBlockOfRank,
    /// Of a shared address and the thread's own rank: the rank of the block that has it.
    RankOf,
    Move,
    /// The first source if the third, a predicate, is true, and otherwise the second.
    Select,
    /// The first source if the third is not negative, and otherwise the second.
    SelectBySign(SignTest),
    /// One value into several results, the lowest bits first.
    Split {
        part_bits: u32,
    },
    /// Several sources into one value, the lowest bits first.
    Join {
        part_bits: u32,
    },
    Integer(IntegerFormula),
    /// The carry flag is its last source and its second result.
    Carry(CarryFormula),
    Bits(BitFormula),
    Float(FloatFormula),
    Compare(CompareFormula),
    Convert(Conversion),
    Address(AddressFormula),
    Packed(PackedFormula),
    Tiny(TinyConversion),
    Barrier(BarrierFormula),
    /// Of a matrix's address, the lane's number and the matrix's stride.
    Element(ElementAddress),
}

impl Formula {
    /// `None` if the instruction is not emulated.
    pub(crate) fn decode(instruction: &Instruction) -> Option<Self> {
        if instruction.modifiers.has_unknown() || instruction.modifiers.vector_width() > 1 {
            return None;
        }
        match instruction.opcode {
            Opcode::Mov => Self::decode_move(instruction),
            Opcode::Selp => Some(Self::Select),
            Opcode::Slct => SignTest::decode(instruction).map(Self::SelectBySign),
            Opcode::Setp | Opcode::Set => CompareFormula::decode(instruction).map(Self::Compare),
            Opcode::Cvt if let Some(tiny) = TinyConversion::decode(instruction) => {
                Some(Self::Tiny(tiny))
            }
            Opcode::Cvt => Conversion::decode(instruction).map(Self::Convert),
            Opcode::Cvta | Opcode::Isspacep => {
                AddressFormula::decode(instruction).map(Self::Address)
            }
            Opcode::MbarrierPendingCount => Some(Self::Barrier(BarrierFormula::PendingCount)),
            _ if let Some(packed) = PackedFormula::decode(instruction) => {
                Some(Self::Packed(packed))
            }
            _ if instruction.modifiers.last_type()?.is_float() => {
                FloatFormula::decode(instruction).map(Self::Float)
            }
            _ if instruction.uses_carry() => CarryFormula::decode(instruction).map(Self::Carry),
            _ if let Some(formula) = IntegerFormula::decode(instruction) => {
                Some(Self::Integer(formula))
            }
            _ => BitFormula::decode(instruction).map(Self::Bits),
        }
    }

    fn decode_move(instruction: &Instruction) -> Option<Self> {
        let bits = u32::from(instruction.modifiers.last_type()?.bits);
        let bits_of_each = |parts: &[PtxOperand]| bits.checked_div(parts.len() as u32);
        Some(match &instruction.operands[..] {
            [PtxOperand::List(parts), _] => Self::Split {
                part_bits: bits_of_each(parts)?,
            },
            [_, PtxOperand::List(parts)] => Self::Join {
                part_bits: bits_of_each(parts)?,
            },
            [_, _] => Self::Move,
            _ => return None,
        })
    }

    pub(crate) fn joins_or_splits(&self) -> bool {
        matches!(self, Self::Join { .. } | Self::Split { .. })
    }

    /// Sources that the instruction does not have are 0, and so are such results.
    #[inline(always)]
    pub(crate) fn evaluate(&self, sources: [u64; MOST_OPERANDS]) -> [u64; MOST_OPERANDS] {
        let [a, b, c, _] = sources;
        let two = |[first, second]: [u64; 2]| [first, second, 0, 0];
        let result = match self {
            Self::Move => a,
            Self::Select if c != 0 => a,
            Self::Select => b,
            Self::SelectBySign(test) if test.is_not_negative(c) => a,
            Self::SelectBySign(_) => b,
            Self::Split { part_bits } => {
                return [0, 1, 2, 3].map(|part| a.unbounded_shr(part * part_bits));
            }
            Self::Join { part_bits } => {
                let mut whole = 0u64;
                for part in sources.into_iter().rev() {
                    whole = whole.unbounded_shl(*part_bits) | (part & low_bits(*part_bits));
                }
                whole
            }
            Self::Integer(formula) => formula.evaluate(a, b, c),
            Self::Carry(formula) => return two(formula.evaluate(sources)),
            Self::Bits(formula) => formula.evaluate(sources),
            Self::Float(formula) => formula.evaluate(a, b, c),
            Self::Compare(formula) => return two(formula.evaluate(a, b, c)),
            Self::Convert(conversion) => conversion.evaluate(a, b),
            Self::Address(formula) => formula.evaluate(a),
            Self::Packed(formula) => formula.evaluate(a, b, c),
            Self::Tiny(conversion) => conversion.evaluate(a, b),
            Self::Barrier(formula) => formula.evaluate(a, b),
            Self::InBlockOfRank => in_block_of_rank(a, b as u32),
            Self::RankOf => rank_of(a).unwrap_or(b),
            Self::Element(place) => place.evaluate(a, b, c),
        };
        [result, 0, 0, 0]
    }
}

/// An instruction's meaning for one thread, for those who replay it.
#[derive(Clone, Copy, Debug)]
pub struct ThreadFormula(Formula);

impl ThreadFormula {
    /// `None` unless it only computes, and is emulated.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let formula = Formula::decode(instruction)?;
        (instruction.is_arithmetic() && !instruction.uses_carry()).then_some(Self(formula))
    }

    /// Its first result, which may have junk above its width.
    pub fn apply(&self, [a, b, c]: [u64; 3]) -> u64 {
        self.0.evaluate([a, b, c, 0])[0]
    }
}
