//! Where a warp's lanes are in the code, and the registers of their calls.

use std::rc::Rc;

use super::worker::OperationPlace;
use crate::code::LoadedCode;
use crate::lanes::{LaneMask, LaneRow, RegisterRows, Slot};
use crate::operation::{RoutineCall, WarpAction, WarpOperation};
use crate::routine::Routine;

/// One call. Lanes that are in different calls use the same rows, each in its own column.
pub(super) struct RoutineFrame<'a> {
    pub routine: &'a Routine,
    pub caller: Option<ReturnPoint<'a>>,
    /// 0 for the kernel.
    pub depth: u64,
    /// The least stack that recursion has taken so far.
    pub stack_bytes: u64,
    first_narrow_row: usize,
    first_wide_row: usize,
    pub first_local_byte: u64,
}

/// A call that has not returned yet.
#[derive(Clone)]
pub(super) struct ReturnPoint<'a> {
    pub frame: Rc<RoutineFrame<'a>>,
    pub pc: u32,
}

impl Drop for RoutineFrame<'_> {
    /// Dropping a long chain of callers one inside the other would overflow cuwhy's own stack.
    fn drop(&mut self) {
        while let Some(caller) = self.caller.take()
            && let Some(mut frame) = Rc::into_inner(caller.frame)
        {
            self.caller = frame.caller.take();
        }
    }
}

impl<'a> RoutineFrame<'a> {
    pub(super) fn of_kernel(routine: &'a Routine) -> Self {
        Self {
            routine,
            caller: None,
            depth: 0,
            stack_bytes: 0,
            first_narrow_row: 0,
            first_wide_row: 0,
            first_local_byte: 0,
        }
    }

    /// For the call that a path is about to make.
    pub(super) fn of_call(path: &LanePath<'a>, call: &RoutineCall, routine: &'a Routine) -> Self {
        let caller = &path.frame;
        // The driver makes room for every function once; only going round again uses up the limit.
        let mut outer_frames = caller.chain().skip(1);
        let is_again = outer_frames.any(|outer| outer.routine.function == caller.routine.function);
        Self {
            routine,
            caller: Some(ReturnPoint {
                frame: caller.clone(),
                pc: path.pc,
            }),
            depth: caller.depth + 1,
            stack_bytes: caller.stack_bytes + if is_again { call.stack_bytes } else { 0 },
            first_narrow_row: caller.first_narrow_row + caller.routine.narrow_rows,
            first_wide_row: caller.first_wide_row + caller.routine.wide_rows,
            first_local_byte: caller.first_local_byte + caller.routine.local_bytes,
        }
    }

    /// This frame, and then its callers' frames.
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |frame| Some(&*frame.caller.as_ref()?.frame))
    }

    /// Whether the two were reached by the same calls.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        if self.depth != other.depth {
            return false;
        }
        let call_pc = |frame: &Self| frame.caller.as_ref().map(|caller| caller.pc);
        for (own, theirs) in self.chain().zip(other.chain()) {
            if std::ptr::eq(own, theirs) {
                break;
            }
            if own.routine.function != theirs.routine.function || call_pc(own) != call_pc(theirs) {
                return false;
            }
        }
        true
    }

    /// The place of one of its slots among all of the warp's rows.
    #[inline(always)]
    pub(super) fn in_warp(&self, slot: Slot) -> Slot {
        let first = if slot.is_wide {
            self.first_wide_row
        } else {
            self.first_narrow_row
        };
        Slot {
            index: slot.index + first as u32,
            ..slot
        }
    }
}

/// Lanes of one warp that are at the same place in the code.
#[derive(Clone)]
pub(super) struct LanePath<'a> {
    pub lanes: LaneMask,
    /// The index of their next operation.
    pub pc: u32,
    pub frame: Rc<RoutineFrame<'a>>,
    pub state: PathState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PathState {
    Ready,
    /// It has used up its turn.
    GivingWay,
    AtCollective,
    AtBarrier(BarrierWait),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BarrierWait {
    pub number: usize,
    /// How many threads the barrier is for, if not the whole block.
    pub threads: Option<u32>,
}

impl<'a> LanePath<'a> {
    pub(super) fn at_the_start(frame: Rc<RoutineFrame<'a>>) -> Self {
        Self {
            lanes: LaneMask::ALL,
            pc: 0,
            frame,
            state: PathState::Ready,
        }
    }

    pub(super) fn operation(&self) -> &'a WarpOperation {
        &self.frame.routine.operations[self.pc as usize]
    }

    pub(super) fn is_ready(&self) -> bool {
        self.state == PathState::Ready
    }

    /// Moves some of the lanes to a path of their own, at the same place.
    pub(super) fn split_off(&mut self, lanes: LaneMask) -> Self {
        self.lanes = self.lanes.without(lanes);
        Self {
            lanes,
            ..self.clone()
        }
    }

    /// Goes on after the operation at which it has waited.
    pub(super) fn release(&mut self) {
        self.pc += 1;
        self.state = PathState::Ready;
    }
}

/// The rows of all of a warp's calls, one call after the other.
#[derive(Default)]
pub(super) struct RowStack {
    narrow: Vec<LaneRow<u32>>,
    wide: Vec<LaneRow<u64>>,
}

impl RowStack {
    #[inline(always)]
    pub(super) fn of(&mut self, frame: &RoutineFrame) -> RegisterRows<'_> {
        RegisterRows {
            narrow: &mut self.narrow[frame.first_narrow_row..],
            wide: &mut self.wide[frame.first_wide_row..],
        }
    }

    pub(super) fn make_room(&mut self, frame: &RoutineFrame) {
        let narrow_rows = frame.first_narrow_row + frame.routine.narrow_rows;
        if self.narrow.len() < narrow_rows {
            self.narrow.resize(narrow_rows, LaneRow { lanes: [0; _] });
        }
        let wide_rows = frame.first_wide_row + frame.routine.wide_rows;
        if self.wide.len() < wide_rows {
            self.wide.resize(wide_rows, LaneRow { lanes: [0; _] });
        }
    }
}

/// A path without its ties to the code, so that it can be kept between two of the program's calls.
pub(super) struct PausedPath {
    lanes: LaneMask,
    state: PathState,
    /// The kernel's comes first.
    places: Vec<OperationPlace>,
}

impl PausedPath {
    pub(super) fn of(path: &LanePath) -> Self {
        let mut places = vec![OperationPlace::of(path)];
        for caller in path.frame.chain().filter_map(|frame| frame.caller.as_ref()) {
            places.push(OperationPlace {
                function: caller.frame.routine.function,
                pc: caller.pc,
            });
        }
        places.reverse();
        Self {
            lanes: path.lanes,
            state: path.state,
            places,
        }
    }

    pub(super) fn resumed<'a>(
        &self,
        kernel_frame: &Rc<RoutineFrame<'a>>,
        code: &'a LoadedCode,
    ) -> LanePath<'a> {
        let mut path = LanePath {
            lanes: self.lanes,
            pc: 0,
            frame: kernel_frame.clone(),
            state: self.state,
        };
        for (depth, place) in self.places.iter().enumerate() {
            if depth > 0
                && let WarpAction::Call(call) = &path.operation().action
            {
                path.frame = Rc::new(RoutineFrame::of_call(
                    &path,
                    call,
                    code.routine(place.function),
                ));
            }
            path.pc = place.pc;
        }
        path
    }
}
