//! Carries each pointer's owner through registers, sums and memory.

use cuwhy_debuginfo::CodeAddress;
use cuwhy_debuginfo::lifted::{MachineAddress, MachineInput, MachineSlot, MachineStep};
use cuwhy_debuginfo::operator::Operator;
use cuwhy_debuginfo::x86_64::convention::{FRAME, STACK};

use super::owners::{OwnerId, OwnerSort};
use super::{Bounds, ClaimedAccess, ProcessView};
use crate::graph::operand_widths;
use crate::host::processor::MachineState;

/// A frame pointer lies at most this far above the stack pointer.
const LARGEST_FRAME: u64 = 1 << 30;

/// How a pointer came by its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// A variable's address that is still being put together, in registers.
    Fresh,
    Certain,
    /// Its past is not known, and its value is the start of a block.
    Guessed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub owner: OwnerId,
    pub hold: Hold,
    /// Something other than a constant has been added to it.
    pub is_indexed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provenance {
    Number,
    /// A number plus a constant, which may be part of a variable's place in its frame.
    Shifted,
    /// It was made from several pointers, as in `a + (b - a)`, so it may lead anywhere.
    Mixed,
    /// The frame pointer plus an index. The constant that is added next tells the variable.
    InFrame,
    Of(Claim),
}

#[derive(Clone)]
pub(in crate::host) struct SlotProvenances([Provenance; MachineSlot::COUNT]);

impl Default for SlotProvenances {
    fn default() -> Self {
        Self([Provenance::Number; MachineSlot::COUNT])
    }
}

impl SlotProvenances {
    pub(super) fn get(&self, slot: MachineSlot) -> Provenance {
        self.0[slot.index()]
    }

    pub(super) fn set(&mut self, slot: MachineSlot, provenance: Provenance) {
        self.0[slot.index()] = provenance;
    }
}

impl Provenance {
    pub(super) fn of(owner: OwnerId, hold: Hold) -> Self {
        Self::Of(Claim {
            owner,
            hold,
            is_indexed: false,
        })
    }

    fn is_number(self) -> bool {
        matches!(self, Self::Number | Self::Shifted)
    }

    fn indexed(self) -> Self {
        match self {
            Self::Of(claim) => Self::Of(Claim {
                is_indexed: true,
                ..claim
            }),
            other => other,
        }
    }

    /// After an operation that no pointer survives.
    fn spoilt(self) -> Self {
        if self.is_number() {
            Self::Number
        } else {
            Self::Mixed
        }
    }
}

fn may_be_a_pointer(value: u64) -> bool {
    (1 << 32..1 << 47).contains(&value)
}

/// One step that has just been worked out.
struct WorkedStep<'a> {
    bounds: &'a mut Bounds,
    slots: &'a SlotProvenances,
    state: &'a MachineState,
    instruction: CodeAddress,
    view: ProcessView<'a>,
}

impl Bounds {
    /// For a value whose past is not known.
    fn guess(&mut self, value: Option<u64>) -> Provenance {
        match value {
            Some(value) if may_be_a_pointer(value) => {
                Provenance::of(self.owners.at(value, OwnerSort::Block), Hold::Guessed)
            }
            _ => Provenance::Number,
        }
    }

    /// For a register that holds something else than was foreseen.
    pub(in crate::host) fn renew(
        &mut self,
        slots: &mut SlotProvenances,
        slot: MachineSlot,
        value: Option<u64>,
    ) {
        slots.set(slot, self.guess(value));
    }

    /// `state` is that after the step.
    pub(in crate::host) fn after_step(
        &mut self,
        slots: &mut SlotProvenances,
        (instruction, step): (CodeAddress, &MachineStep),
        state: &MachineState,
        view: ProcessView,
    ) {
        let mut worked = WorkedStep {
            bounds: self,
            slots,
            state,
            instruction,
            view,
        };
        if let Some((result, provenance)) = worked.result_of(step) {
            slots.set(result, provenance);
        }
    }
}

impl WorkedStep<'_> {
    fn value(&self, input: MachineInput) -> Option<u64> {
        match input {
            MachineInput::Slot(slot) => self.state.get(slot).value(8),
            MachineInput::Literal(value) | MachineInput::Address(value) => Some(value),
        }
    }

    fn provenance(&mut self, input: MachineInput) -> Provenance {
        match input {
            MachineInput::Slot(slot) => self.slots.get(slot),
            MachineInput::Literal(_) => Provenance::Number,
            MachineInput::Address(address) => {
                let owner = self
                    .bounds
                    .owners
                    .at(address, OwnerSort::Global(self.instruction));
                Provenance::of(owner, Hold::Certain)
            }
        }
    }

    /// Optimised code uses that register as it does any other.
    fn is_frame_pointer(&self, input: MachineInput) -> bool {
        let height = self
            .state
            .get(FRAME)
            .bits
            .wrapping_sub(self.state.stack_pointer());
        input == FRAME.into() && height < LARGEST_FRAME
    }

    fn local(&mut self, offset: i64) -> Provenance {
        let frame_pointer = self.state.get(FRAME).bits;
        let sort = OwnerSort::Local(self.instruction, frame_pointer);
        let owner = self
            .bounds
            .owners
            .at(frame_pointer.wrapping_add_signed(offset), sort);
        Provenance::of(owner, Hold::Fresh)
    }

    fn result_of(&mut self, step: &MachineStep) -> Option<(MachineSlot, Provenance)> {
        Some(match *step {
            MachineStep::Move {
                result,
                from,
                width: 8,
            } => (result, self.provenance(from)),
            MachineStep::Move { result, from, .. } | MachineStep::Merge { result, from, .. } => {
                (result, self.provenance(from).spoilt())
            }
            MachineStep::Compute {
                result,
                operator,
                width,
                inputs,
            } => (result, self.computed(operator, width, inputs)),
            MachineStep::Point { result, address } if self.is_frame_pointer(address.base) => {
                (result, self.local(address.offset))
            }
            MachineStep::Point { result, address } => {
                let base = self.provenance(address.base);
                (result, self.plus_constant(base, address.offset))
            }
            MachineStep::Load {
                result,
                address,
                width,
            } => {
                let place = self.access(address, width, false);
                (
                    result,
                    self.loaded(place, self.state.get(result).value(width)),
                )
            }
            MachineStep::Store {
                address,
                from,
                width,
            } => {
                let place = self.access(address, width, true)?;
                self.keep(place, from, width);
                return None;
            }
            MachineStep::Join { result, .. }
            | MachineStep::Test { result, .. }
            | MachineStep::Forget(result) => (result, Provenance::Number),
            MachineStep::Remember { .. }
            | MachineStep::ForgetRemembered
            | MachineStep::Require { .. } => return None,
        })
    }

    fn loaded(&mut self, place: Option<u64>, value: Option<u64>) -> Provenance {
        match place.and_then(|place| self.bounds.stored.get(&place)) {
            Some(&(stored, provenance)) if Some(stored) == value => provenance,
            _ => self.bounds.guess(value),
        }
    }

    fn keep(&mut self, place: u64, from: MachineInput, width: u8) -> Option<()> {
        let provenance = match self.provenance(from) {
            Provenance::Number | Provenance::Shifted => return None,
            Provenance::Of(claim) if width == 8 && claim.hold == Hold::Fresh => {
                Provenance::Of(Claim {
                    hold: Hold::Certain,
                    ..claim
                })
            }
            whole @ Provenance::Of(_) if width == 8 => whole,
            _ => Provenance::Mixed,
        };
        let value = match from {
            MachineInput::Slot(slot) => self.state.get(slot).value(width)?,
            other => self.value(other)?,
        };
        self.bounds.stored.insert(place, (value, provenance));
        Some(())
    }

    /// Notes an access for judging, and gives its address.
    fn access(
        &mut self,
        MachineAddress { base, offset }: MachineAddress,
        width: u8,
        is_write: bool,
    ) -> Option<u64> {
        let address = self.value(base)?.wrapping_add_signed(offset);
        let MachineInput::Slot(slot) = base else {
            return Some(address);
        };
        if slot == STACK || self.is_frame_pointer(base) {
            return Some(address);
        }
        let Provenance::Of(claim) = self.plus_constant(self.slots.get(slot), offset) else {
            return Some(address);
        };
        let accesses = &mut self.bounds.accesses;
        match accesses.last_mut() {
            // A wide access comes in parts.
            Some(last)
                if last.is_write == is_write
                    && last.address.wrapping_add(last.length) == address =>
            {
                last.length += u64::from(width);
            }
            _ => accesses.push(ClaimedAccess {
                claim,
                address,
                length: width.into(),
                is_write,
                pointer: self.state.get(slot).node,
            }),
        }
        Some(address)
    }

    fn plus_constant(&mut self, base: Provenance, constant: i64) -> Provenance {
        match base {
            Provenance::Number => Provenance::Shifted,
            Provenance::InFrame => self.local(constant).indexed(),
            // GCC may reach a variable in two steps, of which the first leads to another.
            Provenance::Of(Claim {
                hold: Hold::Fresh,
                is_indexed: true,
                ..
            }) if constant < 0 => Provenance::Mixed,
            other => other,
        }
    }

    fn computed(&mut self, operator: Operator, width: u8, inputs: [MachineInput; 3]) -> Provenance {
        let [left, right, condition] = inputs;
        match (operator, width, right) {
            (Operator::Compare { .. }, ..) => Provenance::Number,
            _ if left == STACK.into() => Provenance::Number,
            (Operator::Add | Operator::Subtract, 8, MachineInput::Literal(constant)) => {
                let is_taken_off = operator == Operator::Subtract;
                let constant = if is_taken_off {
                    constant.wrapping_neg()
                } else {
                    constant
                };
                let base = self.provenance(left);
                self.plus_constant(base, constant as i64)
            }
            (Operator::Add, 8, _) => self.sum(left, right),
            (Operator::Subtract, 8, _) => self.difference(left, right),
            (Operator::Select, 8, _) => {
                match self.value(condition).map(|condition| condition & 1) {
                    Some(0) => self.provenance(right),
                    Some(_) => self.provenance(left),
                    None => Provenance::Mixed,
                }
            }
            _ => {
                let mut operands = inputs
                    .into_iter()
                    .take(operand_widths(operator, width).len());
                if operands.all(|operand| self.provenance(operand).is_number()) {
                    Provenance::Number
                } else {
                    Provenance::Mixed
                }
            }
        }
    }

    fn sum(&mut self, left: MachineInput, right: MachineInput) -> Provenance {
        for (frame, index) in [(left, right), (right, left)] {
            if self.is_frame_pointer(frame) {
                let is_plain = self.provenance(index) == Provenance::Number;
                return if is_plain {
                    Provenance::InFrame
                } else {
                    Provenance::Mixed
                };
            }
        }
        match (self.provenance(left), self.provenance(right)) {
            (pointer @ Provenance::Of(_), index) | (index, pointer @ Provenance::Of(_))
                if index.is_number() =>
            {
                pointer.indexed()
            }
            (first, second) if first.is_number() && second.is_number() => Provenance::Number,
            _ => Provenance::Mixed,
        }
    }

    fn difference(&mut self, left: MachineInput, right: MachineInput) -> Provenance {
        let provenances = [self.provenance(left), self.provenance(right)];
        let (Some(minuend), Some(subtrahend)) = (self.value(left), self.value(right)) else {
            return Provenance::Mixed;
        };
        match provenances {
            [Provenance::Of(first), Provenance::Of(second)] if first.owner == second.owner => {
                return Provenance::Number;
            }
            [first, second] if second.is_number() && !may_be_a_pointer(subtrahend) => {
                return if first == Provenance::InFrame {
                    Provenance::Mixed
                } else {
                    first.indexed()
                };
            }
            _ => {}
        }
        // Two pointers into one block are a number apart.
        for provenance in provenances {
            if let Provenance::Of(Claim { owner, .. }) = provenance
                && matches!(
                    self.bounds.owners.get(owner).sort,
                    OwnerSort::Block | OwnerSort::Vector(_)
                )
                && let Some(range) = self.bounds.owners.extent(owner, self.view).live_range()
                && [minuend, subtrahend]
                    .iter()
                    .all(|value| (range.start..=range.end).contains(value))
            {
                return Provenance::Number;
            }
        }
        Provenance::Mixed
    }
}
