//! Which slot is which register, and what calls do with them.

use crate::lifted::{MachineInput, MachineSlot, MachineTest};
use crate::operator::{Inequality, NumberKind};

pub const GENERAL_SLOTS: u8 = 16;
pub const RESULT: MachineSlot = MachineSlot(0);
pub(super) const UPPER_RESULT: MachineSlot = MachineSlot(1);
pub(super) const COUNTER: MachineSlot = MachineSlot(2);
pub const FRAME: MachineSlot = MachineSlot(6);
pub const STACK: MachineSlot = MachineSlot(7);
pub const ARGUMENTS: [MachineSlot; 6] = slots([5, 4, 1, 2, 8, 9]);
pub const KEPT_BY_CALLS: [MachineSlot; 7] = slots([3, 6, 7, 12, 13, 14, 15]);
/// The low and then the high half of each of 16 registers.
pub const VECTOR_SLOTS: std::ops::Range<u8> = 16..48;
pub const FLOAT_RESULT: MachineSlot = MachineSlot(16);
pub const THREAD_POINTER: MachineSlot = MachineSlot(48);
/// It is never known.
pub(super) const UNKNOWN: MachineSlot = MachineSlot(49);
pub(super) const FIRST_TEMPORARY: u8 = 50;
/// A function that calls no other may keep its variables this far below the stack pointer.
pub const RED_ZONE: u64 = 128;

const fn slots<const N: usize>(numbers: [u8; N]) -> [MachineSlot; N] {
    let mut slots = [MachineSlot(0); N];
    let mut index = 0;
    while index < N {
        slots[index] = MachineSlot(numbers[index]);
        index += 1;
    }
    slots
}

impl From<MachineSlot> for MachineInput {
    fn from(slot: MachineSlot) -> Self {
        Self::Slot(slot)
    }
}

impl MachineTest {
    /// By the processor's own flags.
    pub fn holds_in(self, flags: u64) -> bool {
        let flag = |bit: u32| flags >> bit & 1 == 1;
        let (carry, parity, zero, sign, overflow) = (flag(0), flag(2), flag(6), flag(7), flag(11));
        match self {
            Self::IsNegative(wanted) => sign == wanted,
            Self::IsUnordered(wanted) => parity == wanted,
            Self::HasOverflowed(wanted) => overflow == wanted,
            Self::Order(relation, kind) => {
                let is_less = if kind == NumberKind::Signed {
                    sign != overflow
                } else {
                    carry
                };
                match relation {
                    Inequality::Equal => zero,
                    Inequality::NotEqual => !zero,
                    Inequality::Less => is_less,
                    Inequality::LessOrEqual => is_less || zero,
                    Inequality::Greater => !is_less && !zero,
                    Inequality::GreaterOrEqual => !is_less,
                }
            }
        }
    }
}
