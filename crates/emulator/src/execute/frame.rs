//! Where a warp's lanes are in the code, and the registers and local memory of their calls.

use std::rc::Rc;
use std::sync::atomic::AtomicU32;

use crate::lanes::{LANES, LaneMask, LaneRow, RegisterRows, Slot};
use crate::operation::{RoutineCall, WarpOperation};
use crate::regions::LocalPlace;
use crate::routine::Routine;
use crate::watch::ByteState;
use crate::window::ObjectWindow;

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
    first_local_byte: u64,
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

    fn place_of(&self, object: usize) -> LocalPlace {
        LocalPlace {
            depth: self.depth,
            object,
        }
    }

    pub(super) fn local_address(&self, object: usize) -> u64 {
        let place = self.place_of(object);
        // The object keeps the alignment that it has in the frame.
        place.middle() | (self.routine.locals[object].offset_in_frame % 32)
    }

    /// A local object, in the lane that has this local memory.
    pub(super) fn local_window<'w>(
        &self,
        object: usize,
        lane: &'w LaneMemory,
    ) -> Option<ObjectWindow<'w>> {
        let Some(local) = self.routine.locals.get(object) else {
            let allocated = lane.allocated.get(object - self.routine.locals.len())?;
            return allocated.window(self.place_of(object));
        };
        Some(ObjectWindow {
            start: self.local_address(object),
            size: local.size,
            words: &lane.words,
            states: &lane.states,
            usual_state: ByteState::UNSET,
            first_byte: self.first_local_byte + local.offset_in_frame,
            is_variable: true,
        })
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

/// The local memory of each lane of a warp. All lanes have the same amount.
#[derive(Default)]
pub(super) struct LocalMemory {
    lanes: [LaneMemory; LANES],
    /// Most warps never use `alloca`, and need not look for its objects.
    has_allocated: bool,
}

#[derive(Default)]
pub(super) struct LaneMemory {
    words: Vec<AtomicU32>,
    states: Vec<AtomicU32>,
    /// What `alloca` has given it, oldest first. They are numbered after their routine's own objects.
    allocated: Vec<AllocatedObject>,
}

struct AllocatedObject {
    /// Of the call that has made it.
    depth: u64,
    size: u64,
    words: Vec<AtomicU32>,
    states: Vec<AtomicU32>,
}

impl AllocatedObject {
    fn window(&self, place: LocalPlace) -> Option<ObjectWindow<'_>> {
        (place.depth == self.depth).then(|| ObjectWindow {
            start: place.middle(),
            size: self.size,
            words: &self.words,
            states: &self.states,
            usual_state: ByteState::UNSET,
            first_byte: 0,
            is_variable: true,
        })
    }
}

impl LaneMemory {
    /// Returns the new object's address, unless all of them together would take more than `limit` bytes.
    pub(super) fn allocate(&mut self, frame: &RoutineFrame, size: u64, limit: u64) -> Option<u64> {
        let taken: u64 = self.allocated.iter().map(|object| object.size).sum();
        let object = frame.routine.locals.len() + self.allocated.len();
        if taken.saturating_add(size) > limit || object >= LocalPlace::OBJECT_LIMIT {
            return None;
        }
        let zeros = || {
            (0..size.div_ceil(4))
                .map(|_| AtomicU32::default())
                .collect()
        };
        self.allocated.push(AllocatedObject {
            depth: frame.depth,
            size,
            words: zeros(),
            states: zeros(),
        });
        Some(frame.place_of(object).middle())
    }

    pub(super) fn mark(&self) -> u64 {
        self.allocated.len() as u64
    }

    pub(super) fn release_since(&mut self, mark: u64) {
        self.allocated.truncate(mark as usize);
    }
}

impl LocalMemory {
    pub(super) fn of(&self, lane: usize) -> &LaneMemory {
        &self.lanes[lane]
    }

    pub(super) fn for_allocating(&mut self, lane: usize) -> &mut LaneMemory {
        self.has_allocated = true;
        &mut self.lanes[lane]
    }

    /// For lanes that return from a call.
    pub(super) fn leave(&mut self, lanes: LaneMask, frame: &RoutineFrame) {
        if self.has_allocated {
            for lane in lanes.iter() {
                self.lanes[lane]
                    .allocated
                    .retain(|object| object.depth < frame.depth);
            }
        }
    }

    pub(super) fn make_room(&mut self, frame: &RoutineFrame) {
        let words = (frame.first_local_byte + frame.routine.local_bytes) as usize / 4;
        if self.of(0).words.len() < words {
            for lane in &mut self.lanes {
                lane.words.resize_with(words, AtomicU32::default);
                lane.states.resize_with(words, AtomicU32::default);
            }
        }
    }

    pub(super) fn clear(&mut self) {
        if !self.of(0).words.is_empty() {
            for lane in &mut self.lanes {
                lane.words.fill_with(AtomicU32::default);
                lane.states.fill_with(AtomicU32::default);
            }
        }
    }

    /// Copies an argument or a result, from an object of one frame to an object of another.
    pub(super) fn pass(
        &self,
        lanes: LaneMask,
        (from_frame, from_object): (&RoutineFrame, usize),
        (to_frame, to_object): (&RoutineFrame, usize),
    ) {
        for lane in lanes.iter() {
            let from = from_frame.local_window(from_object, self.of(lane));
            let to = to_frame.local_window(to_object, self.of(lane));
            let (Some(from), Some(to)) = (from, to) else {
                return;
            };
            for word in 0..from.size.min(to.size).div_ceil(4) {
                let value = from.read(from.start + 4 * word, 4);
                to.write(to.start + 4 * word, 4, value);
                let states = from.unset_states(from.start + 4 * word, 4);
                to.set_states(
                    to.start + 4 * word,
                    4,
                    states.unwrap_or(ByteState::SET.repeated()),
                );
            }
        }
    }
}
