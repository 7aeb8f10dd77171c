//! Each thread's own memory: its calls' arrays and parameters, and what `alloca` has given it.

use std::sync::atomic::AtomicU32;

use super::frame::RoutineFrame;
use crate::lanes::{LANES, LaneMask};
use crate::regions::LocalPlace;
use crate::watch::ByteState;
use crate::window::ObjectWindow;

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

impl RoutineFrame<'_> {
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
