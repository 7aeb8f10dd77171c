//! Looks for a thread that takes part in a shuffle or a vote whose mask leaves it out. A GPU calls that
//! an illegal instruction, and says no more.

use std::ops::ControlFlow::{self, Break, Continue};

use super::code::KernelCode;
use super::survey::threads_of;
use super::thread::{DeviceThread, Errand, KernelEdit, LaunchValues, Meeting, ThreadPlace};
use crate::graph::{Graph, Tracked};

const SEARCH_LIMIT: u64 = 20_000_000;
const THREAD_LIMIT: u64 = 200_000;

pub(crate) struct LeftOut {
    pub place: ThreadPlace,
    pub step: usize,
    pub lane: u64,
    pub mask: Tracked,
    /// The way there led past a test of data that is gone.
    pub is_a_guess: bool,
}

#[derive(Default)]
struct MaskSeeker {
    found: Option<(usize, u64, Tracked)>,
    has_guessed: bool,
}

impl Errand for MaskSeeker {
    fn meet(&mut self, _: &mut DeviceThread, _: &Meeting) -> ControlFlow<()> {
        Continue(())
    }

    fn guess(&mut self, _: [usize; 2]) -> usize {
        self.has_guessed = true;
        1
    }

    fn left_out(&mut self, step: usize, lane: u64, mask: Tracked) -> ControlFlow<()> {
        self.found = Some((step, lane, mask));
        Break(())
    }
}

pub(crate) fn find_left_out(
    code: &KernelCode,
    launch: &LaunchValues,
    graph: &mut Graph,
    memory: &dyn Fn(u64, u8) -> Option<u64>,
) -> Option<LeftOut> {
    let (mut places, _) = threads_of(launch, None);
    places.sort_by_key(|place| {
        (
            place.block,
            place.thread[2],
            place.thread[1],
            place.thread[0],
        )
    });
    let unedited = KernelEdit::default();
    let mut thread = DeviceThread::new(code, launch, graph, memory, &unedited);
    let mut steps_left = SEARCH_LIMIT;
    for place in places {
        let allowed = THREAD_LIMIT.min(steps_left);
        let mut seeker = MaskSeeker::default();
        thread.steps_left = allowed;
        let _ = thread.run(place, &mut seeker);
        steps_left -= allowed - thread.steps_left;
        if seeker.found.take().is_some() {
            (thread.makes_nodes, thread.steps_left) = (true, THREAD_LIMIT);
            thread.run(place, &mut seeker).break_value()?;
            let (step, lane, mask) = seeker.found?;
            return Some(LeftOut {
                place,
                step,
                lane,
                mask,
                is_a_guess: seeker.has_guessed,
            });
        }
    }
    None
}
