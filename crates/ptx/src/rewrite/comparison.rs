//! The few instructions that hold an address against its bounds.

use super::builder::{
    B32, B64, FunctionBuilder, IntoOperand, PRED, Reg, S32, S64, U32, U64, instruction,
};
use super::judge::{Doubt, FailedCheck};
use super::lookup::BoundRegisters;
use crate::ir::{
    CacheHint, Comparison, Guard, Opcode, PtxOperand, ScalarType, SpaceName, StateSpace,
};

/// A pointer and the bounds of its object.
#[derive(Clone, Copy)]
pub(super) struct BoundedPointer {
    pub pointer: Reg,
    pub bounds: BoundRegisters,
    pub doubt: Doubt,
}

/// How many bytes a check covers.
#[derive(Clone, Copy)]
pub(super) enum CheckedLength {
    Fixed(i64),
    /// In a 32-bit register. If it is 0, the address does not matter.
    Computed(Reg),
}

/// One check, with everything in registers of its own.
pub(super) struct BoundsTest {
    pub site: usize,
    pub space: StateSpace,
    pub base: Reg,
    /// Of the first byte, from the base.
    pub offset: i64,
    pub length: CheckedLength,
    /// Of the access that needs most alignment.
    pub widest_offset: i64,
    pub widest_size: u64,
    /// The accesses must lie in one of these objects. There is at least one.
    pub alternatives: Vec<BoundedPointer>,
    pub is_of_variable: bool,
    /// Any block will do, if the judge finds one.
    pub is_doubtful: bool,
    /// The accesses happen only if all of these hold.
    pub conditions: Vec<Guard>,
}

impl BoundsTest {
    /// Returns the predicate that says that it failed.
    pub(super) fn build(&self, code: &mut FunctionBuilder) -> Reg {
        let low_half = code.convert(U32, U64, self.base);
        let widest = code.add(S32, low_half, self.widest_offset.rem_euclid(32));
        let rest = code.and(B32, widest, self.widest_size - 1);
        let is_misaligned = code.compare(Comparison::NotEqual, U32, rest, 0);

        let mut failed = self.misses(code, &self.alternatives[0], is_misaligned);
        for alternative in &self.alternatives[1..] {
            let misses_too = self.misses(code, alternative, is_misaligned);
            failed = code.and(PRED, failed, misses_too);
        }
        // The table knows only global memory.
        if self.space == StateSpace::Generic && !self.is_of_variable {
            let is_global = code.value(
                PRED,
                instruction!(Opcode::Isspacep, [SpaceName::Global], self.base),
            );
            let counts = code.or(PRED, is_global, is_misaligned);
            failed = code.and(PRED, failed, counts);
        }
        if let CheckedLength::Computed(length) = self.length {
            failed = code.compare_and(Comparison::NotEqual, U32, length, 0, failed);
        }
        for condition in &self.conditions {
            let opcode = if condition.is_negated {
                Opcode::Not
            } else {
                Opcode::Mov
            };
            let happens = code.value(PRED, instruction!(opcode, [PRED], Reg(condition.register)));
            failed = code.and(PRED, failed, happens);
        }
        failed
    }

    /// Whether the accesses are misaligned or leave this object.
    fn misses(
        &self,
        code: &mut FunctionBuilder,
        object: &BoundedPointer,
        is_misaligned: Reg,
    ) -> Reg {
        // The offsets go to the bounds' side, where they can be added outside any loop, unless the
        // bounds are new each time. Then one aligned access finds its last byte with a single
        // instruction.
        let (last, end_offset, beyond) = match self.length {
            CheckedLength::Fixed(length)
                if object.doubt == Doubt::LookedUp
                    && self.offset == 0
                    && length == self.widest_size as i64 =>
            {
                let last_byte = code.or(B64, self.base, length - 1);
                (last_byte, 0, Comparison::GreaterOrEqual)
            }
            CheckedLength::Fixed(length) => (
                self.base,
                self.offset.wrapping_add(length),
                Comparison::Greater,
            ),
            CheckedLength::Computed(length) => {
                let length = code.convert(U64, U32, length);
                (
                    code.add(S64, self.base, length),
                    self.offset,
                    Comparison::Greater,
                )
            }
        };
        let first = self.less(code, self.base, 0);
        let last = self.less(code, last, 0);
        let start = self.less(code, object.bounds.start, self.offset);
        let end = self.less(code, object.bounds.end, end_offset);
        let of_type = self.address_type();
        let is_below = code.compare_or(Comparison::Less, of_type, first, start, is_misaligned);
        code.compare_or(beyond, of_type, last, end, is_below)
    }

    fn address_type(&self) -> ScalarType {
        match self.space {
            StateSpace::Shared | StateSpace::Local => S32,
            _ => S64,
        }
    }

    /// `address - offset`, as wide as the addresses of the space.
    fn less(&self, code: &mut FunctionBuilder, address: Reg, offset: i64) -> Reg {
        let moved = code.binary(Opcode::Sub, S64, address, offset);
        if self.address_type() == S32 {
            code.convert(U32, U64, moved)
        } else {
            moved
        }
    }

    /// A prefetch never faults.
    pub(super) fn prefetch(&self, code: &mut FunctionBuilder) {
        let address = PtxOperand::Address(self.base.operand().into(), self.offset);
        code.push(instruction!(
            Opcode::Prefetch,
            [SpaceName::Global, CacheHint::L2],
            address
        ));
    }

    pub(super) fn failure(&self) -> FailedCheck {
        let first = self.alternatives[0];
        FailedCheck {
            site: self.site,
            base: self.base,
            offset: self.offset,
            length: match self.length {
                CheckedLength::Fixed(length) => length.operand(),
                CheckedLength::Computed(length) => length.operand(),
            },
            widest_offset: self.widest_offset,
            widest_size: self.widest_size,
            pointer: first.pointer,
            bounds: (first.doubt != Doubt::LookedUp).then_some(first.bounds),
            doubt: if self.is_doubtful {
                Doubt::AboutBlock
            } else {
                first.doubt
            },
        }
    }
}
