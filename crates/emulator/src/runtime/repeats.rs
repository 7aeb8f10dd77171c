//! Lets the program queue tiny launches that it makes one after another, and runs them at its next call.

use std::sync::atomic::Ordering::Relaxed;

use cuwhy_cuda::effect::{KernelArguments, LaunchShape, ShapeArguments};
use cuwhy_cuda::{Callee, Effect, Invocation, KernelHandle};

use super::host::EmulatedSite;
use super::serving::Serving;
use super::state::Emulator;
use super::work::{PendingLaunch, StreamWork};
use crate::execute::Patience;

/// A fault in a queued launch is seen after the CPU has gone on, which leaves less to explain it by. So
/// only a program that has made so many launches may queue, and only after so many with no other call.
const LAUNCHES_BEFORE: u64 = 10_000;
const LAUNCHES_IN_A_ROW: u64 = 8;

/// For launches that differ only in their parameters from one that was accepted.
pub struct LaunchPermit {
    pub callee: Callee,
    pub kernel: KernelHandle,
    pub shape: LaunchShape,
    /// The offset and the size of each parameter.
    pub layout: Vec<(u64, u64)>,
    launch: PendingLaunch,
}

pub struct QueuedRepeat {
    /// Its place among the permits.
    pub permit: usize,
    pub site: EmulatedSite,
    /// The value of each parameter.
    pub values: Vec<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Repeats {
    /// They are kept after their end, for a launch that was being queued just then.
    permits: Vec<LaunchPermit>,
    launches: u64,
    in_a_row: u64,
    /// The one that has made those.
    thread: i32,
    has_had_threads: bool,
}

impl Emulator {
    /// All that have been given. The first so many hold now.
    pub fn permits(&self) -> (&[LaunchPermit], usize) {
        let repeats = &self.context.repeats;
        let hold = repeats.in_a_row >= LAUNCHES_IN_A_ROW && self.context.gpu.sticky_error.is_none();
        (
            &repeats.permits,
            if hold { repeats.permits.len() } else { 0 },
        )
    }
}

impl Serving<'_> {
    /// Any call but a launch ends the permits, since it may change what a launch does.
    pub(super) fn count_call(&mut self, call: &Invocation) {
        let thread = self.thread;
        let repeats = &mut self.context().repeats;
        if !matches!(call.effect, Effect::Launch(_))
            || std::mem::replace(&mut repeats.thread, thread) != thread
        {
            repeats.in_a_row = 0;
        }
    }

    /// For a launch that has been accepted.
    pub(super) fn consider_permit(
        &mut self,
        work: &StreamWork,
        arguments: KernelArguments,
        callee: Callee,
    ) {
        let emulator = &mut *self.emulator;
        let is_plain = !arguments.is_cooperative
            && arguments.extra.is_none()
            && matches!(arguments.shape, ShapeArguments::Structs { .. });
        let is_unobserved = !emulator.is_deep
            && !emulator.keeps_footprints
            && emulator.context.streams.is_empty()
            && emulator.backlog.is_empty();
        // The CPU may wait for a kernel by looking at memory, with no call at which the queue would be run.
        let is_out_of_sight = emulator.context.mapped_blocks == 0
            && emulator.context.registered.is_empty()
            && emulator.registry.managed.is_empty();
        let repeats = &mut emulator.context.repeats;
        repeats.launches += 1;
        let StreamWork::Launch(launch) = work else {
            return;
        };
        let is_tiny = !launch.kernel.communicates && !launch.kernel.was_slow.load(Relaxed);
        if !(is_plain && is_unobserved && is_out_of_sight && is_tiny)
            || repeats.launches < LAUNCHES_BEFORE
            || repeats.has_had_threads
        {
            repeats.in_a_row = 0;
            return;
        }
        repeats.in_a_row += 1;
        let is_known = |permit: &LaunchPermit| {
            (permit.callee, permit.kernel, permit.shape) == (callee, launch.stand_in, launch.shape)
        };
        let is_new =
            !repeats.permits.iter().any(is_known) && repeats.permits.len() < emulator.most_permits;
        if repeats.in_a_row < LAUNCHES_IN_A_ROW || repeats.in_a_row > LAUNCHES_IN_A_ROW && !is_new {
            return;
        }
        if self.host.thread_count() != Some(1) {
            (repeats.has_had_threads, repeats.in_a_row) = (true, 0);
            return;
        }
        if repeats.in_a_row == LAUNCHES_IN_A_ROW {
            repeats.permits.clear();
        }
        let linker = emulator.context.gpu.code.linker();
        repeats.permits.push(LaunchPermit {
            callee,
            kernel: launch.stand_in,
            shape: launch.shape,
            layout: linker.function(launch.kernel.function).parameter_layout(),
            launch: (**launch).clone(),
        });
    }

    pub(super) fn run_repeats(&mut self, queued: Vec<QueuedRepeat>) {
        for repeat in queued {
            let context = &self.emulator.context;
            let Some(permit) = context
                .repeats
                .permits
                .get(repeat.permit)
                .filter(|_| context.gpu.sticky_error.is_none())
            else {
                return;
            };
            let mut launch = Box::new(permit.launch.clone());
            launch.site = repeat.site;
            for (&(offset, _), value) in permit.layout.iter().zip(repeat.values) {
                for (byte, new) in launch
                    .parameters
                    .iter_mut()
                    .skip(offset as usize)
                    .zip(value)
                {
                    *byte = new;
                }
            }
            // Only a kernel that communicates can pause or launch others, and that gets no permit.
            self.run_kernel(launch, Patience::ENDLESS);
        }
    }
}
