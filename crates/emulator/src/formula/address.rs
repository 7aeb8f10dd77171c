//! `cvta` and `isspacep`.

use cuwhy_ptx::ir::{Flag, Instruction, Opcode, StateSpace};

use crate::lanes::predicate_bits;
use crate::regions::{AddressRegion, generic_to_shared, shared_to_generic};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AddressFormula {
    SharedToGeneric,
    GenericToShared,
    /// To or from any other space, since those use generic addresses.
    Unchanged,
    IsIn(AddressRegion),
    /// In the program's blocks or the device's heap.
    IsGlobal,
}

impl AddressFormula {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        if instruction.opcode == Opcode::Isspacep {
            return match modifiers.space() {
                StateSpace::Shared => Some(Self::IsIn(AddressRegion::Shared)),
                StateSpace::Local => Some(Self::IsIn(AddressRegion::Local)),
                StateSpace::Parameter => Some(Self::IsIn(AddressRegion::Parameters)),
                StateSpace::Global => Some(Self::IsGlobal),
                StateSpace::Constant | StateSpace::Generic => None,
            };
        }
        if modifiers.last_type()?.bits != 64 {
            return None;
        }
        Some(match modifiers.space() {
            StateSpace::Shared if modifiers.has(Flag::To) => Self::GenericToShared,
            StateSpace::Shared => Self::SharedToGeneric,
            _ => Self::Unchanged,
        })
    }

    pub(super) fn evaluate(self, address: u64) -> u64 {
        let region = AddressRegion::of(address);
        match self {
            Self::SharedToGeneric => shared_to_generic(address),
            Self::GenericToShared => generic_to_shared(address),
            Self::Unchanged => address,
            Self::IsIn(wanted) => predicate_bits(region == wanted),
            Self::IsGlobal => predicate_bits(matches!(
                region,
                AddressRegion::Process | AddressRegion::Heap
            )),
        }
    }
}
