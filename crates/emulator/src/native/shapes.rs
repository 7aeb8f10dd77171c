//! What is known of how a row's lanes differ, and how each operation changes that.

use std::collections::BTreeMap;

use cuwhy_ptx::ir::StateSpace;
use rustc_hash::FxHashSet;

use super::{Attendance, SteppedRows};
use crate::lanes::{LANES, LaneMask, LaneRow, RegisterRows, Slot, extend};
use crate::operation::{AccessEffect, WarpAccess, WarpAction, WarpOperation};
use crate::vector::{LoopKind, VectorLoop};

/// Offsets below this size can be added to one another, and to an address, with no overflow.
pub(super) const SMALL: u64 = 1 << 28;

/// Each lane holds the first lane's value plus a fixed offset, modulo the row's width.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stepped {
    /// The first is 0.
    pub offsets: [i64; LANES],
    /// The first lane's value, if that is fixed too.
    pub first: Option<u64>,
}

impl Stepped {
    pub(crate) const UNIFORM: Self = Self {
        offsets: [0; LANES],
        first: None,
    };

    /// As a row is now.
    pub(crate) fn of_row(registers: &RegisterRows, slot: Slot) -> Self {
        let first = registers.get(slot, 0);
        let bits = if slot.is_wide { 64 } else { 32 };
        let offset_of = |lane| extend(registers.get(slot, lane).wrapping_sub(first), bits, true);
        Self {
            offsets: std::array::from_fn(|lane| offset_of(lane) as i64),
            first: Some(first),
        }
    }

    /// What both have in common.
    pub(crate) fn meet(&self, other: &Self) -> Option<Self> {
        (self.offsets == other.offsets).then(|| Self {
            offsets: self.offsets,
            first: self.first.filter(|_| self.first == other.first),
        })
    }

    pub(super) fn is_uniform(&self) -> bool {
        self.offsets == [0; LANES]
    }

    /// The least and the greatest offset, if all are small.
    pub(super) fn range(&self) -> Option<(i64, i64)> {
        let is_small = |offset: &i64| offset.unsigned_abs() < SMALL;
        let offsets = self.offsets.iter().copied();
        let range = (offsets.clone().min()?, offsets.max()?);
        self.offsets.iter().all(is_small).then_some(range)
    }

    /// Works the other lanes out from the first.
    #[inline(always)]
    pub(crate) fn fill(&self, registers: &mut RegisterRows, slot: Slot) {
        let first = registers.get(slot, 0);
        if slot.is_wide {
            for (value, &offset) in registers.wide[slot.index as usize]
                .lanes
                .iter_mut()
                .zip(&self.offsets)
            {
                *value = first.wrapping_add_signed(offset);
            }
        } else {
            for (value, &offset) in registers.narrow[slot.index as usize]
                .lanes
                .iter_mut()
                .zip(&self.offsets)
            {
                *value = (first as u32).wrapping_add(offset as u32);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn is_true_of(&self, registers: &RegisterRows, slot: Slot) -> bool {
        let first = registers.get(slot, 0);
        let mut differences = 0;
        if slot.is_wide {
            for (value, offset) in registers.wide[slot.index as usize]
                .lanes
                .iter()
                .zip(&self.offsets)
            {
                differences |= value ^ first.wrapping_add_signed(*offset);
            }
        } else {
            for (value, offset) in registers.narrow[slot.index as usize]
                .lanes
                .iter()
                .zip(&self.offsets)
            {
                differences |= u64::from(value ^ (first as u32).wrapping_add(*offset as u32));
            }
        }
        differences == 0 && self.first.is_none_or(|fixed| fixed == first)
    }
}

/// What must hold of a source's first lane at run time, for a result to be stepped.
#[derive(Clone, Copy)]
pub(super) enum Proviso {
    /// It lies in this range, so that no lane has wrapped around.
    Within {
        slot: Slot,
        least: i64,
        greatest: i64,
    },
    /// These bits are clear, so that no offset carries.
    Clear { slot: Slot, bits: u32 },
    /// No lane has wrapped around, and the comparison of two sources comes out alike in all.
    Alike,
}

/// The stepped rows at one place in the code. Any other row may hold anything.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Shapes {
    rows: BTreeMap<Slot, Stepped>,
}

impl FromIterator<(Slot, Stepped)> for Shapes {
    fn from_iter<I: IntoIterator<Item = (Slot, Stepped)>>(rows: I) -> Self {
        Self {
            rows: rows.into_iter().collect(),
        }
    }
}

impl Shapes {
    pub(crate) fn meet(&self, other: &Self) -> Self {
        let common =
            |(slot, own): (&Slot, &Stepped)| Some((*slot, own.meet(other.rows.get(slot)?)?));
        self.rows.iter().filter_map(common).collect()
    }

    pub(super) fn get(&self, slot: Slot) -> Option<&Stepped> {
        self.rows.get(&slot)
    }

    pub(super) fn retain(&mut self, is_wanted: impl Fn(Slot) -> bool) {
        self.rows.retain(|slot, _| is_wanted(*slot));
    }

    pub(super) fn to_rows(&self) -> SteppedRows {
        self.rows.clone().into_iter().collect()
    }
}

/// The shapes of all rows at one place.
#[derive(Clone)]
pub(super) struct Known<'a> {
    pub attendance: Attendance,
    /// The instructions whose comparisons are expected to come out alike in all lanes.
    pub conditions: &'a FxHashSet<u32>,
    /// All of their lanes are always there.
    pub constants: &'a Shapes,
    /// Of these only the first lane is.
    pub computed: Shapes,
}

impl Known<'_> {
    pub(super) fn get(&self, slot: Slot) -> Option<&Stepped> {
        self.computed.get(slot).or(self.constants.get(slot))
    }

    pub(super) fn is_uniform(&self, slot: Slot) -> bool {
        self.get(slot).is_some_and(Stepped::is_uniform)
    }

    /// The one value of all lanes, if that is fixed.
    pub(super) fn number(&self, slot: Slot) -> Option<u64> {
        self.get(slot).filter(|stepped| stepped.is_uniform())?.first
    }

    /// Goes on to after an operation.
    pub(super) fn advance(&mut self, operation: &WarpOperation) {
        let result = self.result_of(operation);
        for slot in operation.action.written_slots() {
            match &result {
                Some((stepped, _)) => self.computed.rows.insert(slot, stepped.clone()),
                None => self.computed.rows.remove(&slot),
            };
        }
    }

    /// The shape of an operation's results, if they are stepped.
    pub(super) fn result_of(
        &self,
        operation: &WarpOperation,
    ) -> Option<(Stepped, Option<Proviso>)> {
        if operation.guard.is_some() || self.must_keep_idle_lanes(operation) {
            return None;
        }
        let is_uniform = match &operation.action {
            WarpAction::Compute {
                shortcut: Some(vector_loop),
                ..
            } => {
                return self.result_of_loop(
                    vector_loop,
                    self.conditions.contains(&operation.instruction),
                );
            }
            // The first lane may be idle.
            _ if self.attendance == Attendance::AnyLanes => false,
            // A report may look at a pointer that is made from parts.
            WarpAction::Compute { computation, .. } => {
                !computation.formula.joins_or_splits()
                    && computation
                        .sources
                        .iter()
                        .all(|&slot| self.is_uniform(slot))
            }
            WarpAction::Access(access) => {
                self.is_compiled(access)
                    && !access.may_fetch_pointer
                    && self.is_uniform(access.base)
            }
            _ => false,
        };
        is_uniform.then_some((Stepped::UNIFORM, None))
    }

    pub(super) fn must_keep_idle_lanes(&self, operation: &WarpOperation) -> bool {
        self.attendance == Attendance::AnyLanes && operation.keeps_other_lanes
    }

    /// Whether one check can cover an unguarded access.
    pub(super) fn is_compiled(&self, access: &WarpAccess) -> bool {
        let Some(addresses) = self.get(access.base) else {
            return false;
        };
        let is_aligned = |offset: &i64| offset.unsigned_abs().is_multiple_of(access.size());
        self.attendance == Attendance::WholeWarp
            && is_ordinary(access)
            && addresses.range().is_some()
            && addresses.offsets.iter().all(is_aligned)
    }

    fn result_of_loop(
        &self,
        vector_loop: &VectorLoop,
        is_a_condition: bool,
    ) -> Option<(Stepped, Option<Proviso>)> {
        use LoopKind::*;
        let slots = vector_loop.source_slots();
        let sources: Vec<_> = slots
            .iter()
            .map(|&slot| self.get(slot))
            .collect::<Option<_>>()?;
        if sources.iter().all(|source| source.first.is_some()) {
            return Some((try_out(vector_loop, &sources, 0), None));
        }
        if sources.iter().all(|source| source.is_uniform()) {
            return Some((Stepped::UNIFORM, None));
        }
        let is_number = |position: usize| self.number(slots[position]).is_some();
        // Unknown first lanes are tried out with a value for which the proviso holds.
        let mut stand_in = 0;
        let mut proviso = None;
        match vector_loop.kind {
            Move32 | Move64 | Add32 | Add64 | Subtract32 | Subtract64 | Negate32 | Negate64
            | Low32 => {}
            ShiftLeft32 | ShiftLeft64 if is_number(1) => {}
            Multiply32 | Multiply64 | MultiplyAdd32 | MultiplyAdd64
                if is_number(0)
                    || is_number(1)
                    || (sources[0].is_uniform() && sources[1].is_uniform()) => {}
            WidenS32 | WidenU32 => {
                stand_in = SMALL;
                proviso = Some(no_wrapping(
                    slots[0],
                    sources[0],
                    vector_loop.kind == WidenS32,
                )?);
            }
            MultiplyWideS32 | MultiplyWideU32 | MultiplyAddWideS32 | MultiplyAddWideU32
                if is_number(1) =>
            {
                stand_in = SMALL;
                let is_signed = matches!(vector_loop.kind, MultiplyWideS32 | MultiplyAddWideS32);
                if sources[0].first.is_none() {
                    proviso = Some(no_wrapping(slots[0], sources[0], is_signed)?);
                }
            }
            LessS32 | AtMostS32 | LessU32 | AtMostU32
                if is_a_condition
                    && self.attendance == Attendance::WholeWarp
                    && sources.iter().any(|source| source.is_uniform())
                    && sources.iter().all(|source| source.range().is_some()) =>
            {
                return Some((Stepped::UNIFORM, Some(Proviso::Alike)));
            }
            // This is how a thread's number is split into its warp and its lane.
            And32 | ShiftRightS32 | ShiftRightU32 if is_number(1) => {
                let (0, greatest @ ..32) = sources[0].range()? else {
                    return None;
                };
                let bits = (greatest as u32 + 1).next_power_of_two() - 1;
                proviso = Some(Proviso::Clear {
                    slot: slots[0],
                    bits,
                });
            }
            _ => return None,
        }
        let result = Stepped {
            first: None,
            ..try_out(vector_loop, &sources, stand_in)
        };
        Some((result, proviso))
    }
}

/// Whether there is code for such an access, if its addresses suit.
pub(super) fn is_ordinary(access: &WarpAccess) -> bool {
    matches!(access.effect, AccessEffect::Load | AccessEffect::Store)
        && !matches!(access.space, StateSpace::Local | StateSpace::Parameter)
        && access.is_plain
        && !access.may_poll
        && access.offset.unsigned_abs() < SMALL
        && (access.base.is_wide || access.space == StateSpace::Shared)
}

pub(super) fn no_wrapping(slot: Slot, source: &Stepped, is_signed: bool) -> Option<Proviso> {
    let (least_offset, greatest_offset) = source.range()?;
    let (least, greatest) = if is_signed {
        (i32::MIN.into(), i32::MAX.into())
    } else {
        (0, i64::from(u32::MAX))
    };
    Some(Proviso::Within {
        slot,
        least: least - least_offset,
        greatest: greatest - greatest_offset,
    })
}

/// Runs the interpreter's own loop on such sources.
fn try_out(vector_loop: &VectorLoop, sources: &[&Stepped], stand_in: u64) -> Stepped {
    let mut registers = RegisterRows {
        narrow: &mut [LaneRow { lanes: [0; LANES] }; 4],
        wide: &mut [LaneRow { lanes: [0; LANES] }; 4],
    };
    let on_trial = vector_loop.on_first_rows();
    for (slot, source) in on_trial.source_slots().into_iter().zip(sources) {
        registers.set(slot, 0, source.first.unwrap_or(stand_in));
        source.fill(&mut registers, slot);
    }
    on_trial.run(&mut registers, LaneMask::NONE, None);
    Stepped::of_row(&registers, on_trial.result_slot())
}
