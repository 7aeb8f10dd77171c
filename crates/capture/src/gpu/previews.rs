//! Has launches previewed on a thread of their own, while the GPU runs them.

use std::collections::{HashMap, HashSet};
use std::mem::offset_of;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cuwhy_abi::kernels::{LaunchHeader, LaunchNotice, QUEUED_LAUNCHES, QueuedLaunch};
use cuwhy_abi::ledger::Ledger;
use cuwhy_cuda::effect::LaunchShape;
use cuwhy_cuda::{Address, Bytes};
use cuwhy_emulator::{Footprint, Preview, PreviewedLaunch};
use cuwhy_evidence::{Gap, KernelFault};

use super::checker::Checker;
use super::code::Code;
use super::launches::shape_of;
use super::mirror::Mirror;
use super::preview_desk::{DeskAnswer, DeskLaunch, DeskLine, PreviewDesk};
use super::stop::Stop;
use crate::observe::Observer;
use crate::os::ptrace;

/// How many are made without anybody waiting.
const BACKGROUND_LIMIT: usize = 256;
/// The steps that the program may wait for in all, to learn what its kernels touch: about 100 ms.
const AWAITED_STEPS: u64 = 6_000_000;

/// What is not done so long after the program's end is left.
const LAST_WAIT: Duration = Duration::from_millis(500);

/// A preview whose hazards have not been taken yet.
struct PendingPreview {
    record: Rc<LaunchHeader>,
    answer: DeskAnswer<Preview>,
    is_on_mirror: bool,
}

#[derive(Default)]
pub(super) struct Previews {
    pub desk: DeskLine,
    /// They are kept, so that no other takes one's address.
    sent: HashMap<usize, Rc<Code>>,
    pending: Vec<PendingPreview>,
    started: HashSet<(u64, LaunchShape)>,
    /// With no mirror, equal launches touch the same memory.
    footprints: HashMap<(u64, LaunchShape, Vec<u8>), Footprint>,
    awaited_steps: u64,
    pub mirror: Option<Mirror>,
}

/// A launch of one of the user's kernels.
pub(crate) struct NoticedLaunch {
    pub kernel: String,
    pub shape: LaunchShape,
    pub parameters: Vec<u8>,
    /// An earlier one is unknown.
    pub follows_a_gap: bool,
    record: Rc<LaunchHeader>,
}

impl Previews {
    pub(super) fn has_started(&self, launch: &NoticedLaunch) -> bool {
        self.started
            .contains(&(launch.record.plan.get(), launch.shape))
    }

    pub(super) fn has_launched(&self) -> bool {
        !self.started.is_empty()
    }

    /// Whether it is the first of its kernel with its shape.
    fn start(&mut self, launch: &NoticedLaunch) -> bool {
        let plan = launch.record.plan.get();
        self.started.len() < BACKGROUND_LIMIT && self.started.insert((plan, launch.shape))
    }

    fn expect(&mut self, launch: &NoticedLaunch, answer: DeskAnswer<Preview>, is_on_mirror: bool) {
        self.pending.push(PendingPreview {
            record: launch.record.clone(),
            answer,
            is_on_mirror,
        });
    }
}

impl Checker {
    pub(crate) fn noticed_launch(&self, stop: Stop, notice: Address) -> Option<NoticedLaunch> {
        let notice: LaunchNotice = stop.memory.value(notice)?;
        let record: LaunchHeader = stop.memory.value(notice.record)?;
        let planned = self.planned(record.plan.get())?;
        let mut parameters = Vec::new();
        for (index, place) in (0..).zip(&planned.parameter_places) {
            let value: Address = stop.memory.value(notice.parameters + Bytes(8 * index))?;
            parameters.resize(place.end, 0);
            ptrace::read_memory(stop.thread, value.0, &mut parameters[place.clone()]);
        }
        Some(NoticedLaunch {
            kernel: planned.name.clone(),
            shape: shape_of(&record),
            parameters,
            follows_a_gap: false,
            record: record.into(),
        })
    }

    /// Takes them out of the agent's queue, oldest first.
    pub(crate) fn queued_launches(&self, stop: Stop) -> Vec<NoticedLaunch> {
        let word = |offset| stop.in_ledger::<u64>(offset).unwrap_or(0);
        let first = word(offset_of!(Ledger, taken_launches));
        let count = word(offset_of!(Ledger, queued_launch_count));
        let mut launches = Vec::new();
        let mut taken = first;
        while taken < count {
            let place = taken as usize % QUEUED_LAUNCHES * size_of::<QueuedLaunch>();
            let queued =
                stop.in_ledger::<QueuedLaunch>(offset_of!(Ledger, queued_launches) + place);
            // Another thread may still be writing it.
            let Some(queued) = queued.filter(|queued| queued.position.get() == taken + 1) else {
                break;
            };
            taken += 1;
            let Some(planned) = self.planned(queued.record.plan.get()) else {
                continue;
            };
            let size = planned.parameter_places.last().map_or(0, |place| place.end);
            let bytes = queued
                .parameters
                .iter()
                .flat_map(|word| word.get().to_le_bytes());
            launches.push(NoticedLaunch {
                kernel: planned.name.clone(),
                shape: shape_of(&queued.record),
                parameters: bytes.take(size).collect(),
                follows_a_gap: queued.follows_a_gap.is_set(),
                record: queued.record.into(),
            });
        }
        if taken > first {
            stop.set_in_ledger(offset_of!(Ledger, taken_launches), &[taken]);
        }
        launches
    }

    /// Sends the desk its code, if that is new.
    fn for_the_desk(&mut self, stop: Stop, launch: &NoticedLaunch) -> Option<DeskLaunch> {
        let planned = self.planned(launch.record.plan.get())?;
        let (code, architecture) = (planned.code.clone()?, planned.architecture);
        let identity = Rc::as_ptr(&code).addr();
        if self.previews.sent.insert(identity, code.clone()).is_none() {
            let parts = code.readable_parts(stop.thread).to_vec();
            let load = move |desk: &mut PreviewDesk| desk.load(identity, &parts, architecture);
            self.previews.desk.send(load);
        }
        let launch = PreviewedLaunch {
            binary: 0,
            kernel: launch.kernel.clone(),
            shape: launch.shape,
            parameters: launch.parameters.clone(),
            whole_steps: None,
        };
        Some(DeskLaunch {
            code: identity,
            launch,
        })
    }

    /// Has it run on the mirror. Nothing is waited for, and its hazards come with [`Self::settle_previews`].
    pub(crate) fn preview_whole(&mut self, stop: Stop, launch: &NoticedLaunch) {
        if let Some(answer) = self.start_whole(stop, launch) {
            self.previews.expect(launch, answer, true);
        }
    }

    /// The same, and waits for it.
    pub(crate) fn await_whole(
        &mut self,
        stop: Stop,
        observer: &Observer,
        launch: &NoticedLaunch,
    ) -> (Footprint, Vec<KernelFault>) {
        let answer = self.start_whole(stop, launch);
        let preview = self.unwrap_preview(answer.and_then(|answer| answer.recv().ok()));
        if !preview.is_exact {
            self.lose_mirrors_contents();
        }
        let hazards = self.described(stop, observer, &launch.record, preview.hazards);
        (preview.footprint, hazards)
    }

    fn start_whole(&mut self, stop: Stop, launch: &NoticedLaunch) -> Option<DeskAnswer<Preview>> {
        let is_first = self.previews.start(launch);
        let is_deep = self.has_deep_mirror();
        let sampled = self.for_the_desk(stop, launch)?;
        let whole = sampled.clone();
        let answer = self.previews.desk.send(|desk| desk.run_whole(whole));
        let sample = self.previews.desk.send(move |desk| {
            // One that was cut short may not have got as far as a second block.
            if desk.pay_for_whole(is_deep) || !is_first {
                return Preview::default();
            }
            desk.run(sampled)
        });
        self.previews.expect(launch, sample, false);
        Some(answer)
    }

    /// Has a few blocks of a kernel's first launch with a shape run. Nothing is waited for.
    pub(crate) fn preview_sample(&mut self, stop: Stop, launch: &NoticedLaunch) {
        if self.previews.start(launch)
            && let Some(sampled) = self.for_the_desk(stop, launch)
        {
            self.gaps.push(Gap::PreviewedRaces);
            let answer = self.previews.desk.send(|desk| desk.run(sampled));
            self.previews.expect(launch, answer, false);
        }
    }

    /// The same for any launch, and waits to learn what it touches. That is unknown once there is no more time.
    pub(crate) fn await_sample(
        &mut self,
        stop: Stop,
        observer: &Observer,
        launch: &NoticedLaunch,
    ) -> (Footprint, Vec<KernelFault>) {
        let key = (
            launch.record.plan.get(),
            launch.shape,
            launch.parameters.clone(),
        );
        if let Some(known) = self.previews.footprints.get(&key) {
            return (known.clone(), Vec::new());
        }
        if self.previews.awaited_steps >= AWAITED_STEPS {
            self.preview_sample(stop, launch);
            // While nothing is known of it, it may signal.
            let unknown = Footprint {
                signals: true,
                ..Footprint::default()
            };
            return (unknown, Vec::new());
        }
        if self.previews.start(launch) {
            self.gaps.push(Gap::PreviewedRaces);
        }
        let sampled = self.for_the_desk(stop, launch);
        let answer = sampled.map(|sampled| self.previews.desk.send(|desk| desk.run(sampled)));
        let preview = self.unwrap_preview(answer.and_then(|answer| answer.recv().ok()));
        self.previews.awaited_steps += preview.steps;
        self.previews
            .footprints
            .insert(key, preview.footprint.clone());
        let hazards = self.described(stop, observer, &launch.record, preview.hazards);
        (preview.footprint, hazards)
    }

    fn unwrap_preview(&mut self, answer: Option<Result<Preview, Gap>>) -> Preview {
        match answer {
            Some(Ok(preview)) => preview,
            Some(Err(gap)) => {
                self.gaps.push(gap);
                Preview::default()
            }
            None => Preview::default(),
        }
    }

    fn described(
        &self,
        stop: Stop,
        observer: &Observer,
        record: &LaunchHeader,
        hazards: Vec<KernelFault>,
    ) -> Vec<KernelFault> {
        let mut faults = Vec::new();
        for hazard in hazards {
            if let Some(launch) = self.launch(stop, record, observer) {
                faults.push(observer.kernel_fault(KernelFault { launch, ..hazard }));
            }
        }
        faults
    }

    /// Whether the end of the process is to be answered.
    pub(crate) fn has_work_for_the_end(&self) -> bool {
        !self.plans.is_empty()
    }

    /// Waits for the launches on the mirror, and gives their hazards.
    pub(crate) fn settle_previews(&mut self, stop: Stop, observer: &Observer) -> Vec<KernelFault> {
        let mut faults = Vec::new();
        for pending in std::mem::take(&mut self.previews.pending) {
            let mut answer = None;
            if pending.is_on_mirror {
                answer = self.previews.desk.await_mirror(&pending.answer);
            }
            if answer.is_none() {
                self.previews.pending.push(pending);
                continue;
            }
            let preview = self.unwrap_preview(answer);
            if !preview.is_exact {
                self.lose_mirrors_contents();
            }
            faults.extend(self.described(stop, observer, &pending.record, preview.hazards));
        }
        self.notice_mirrors_end();
        faults
    }

    /// For a process that is about to end.
    pub(crate) fn finish_previews(&mut self, stop: Stop, observer: &Observer) -> Vec<KernelFault> {
        let mut faults = self.settle_previews(stop, observer);
        let deadline = Instant::now() + LAST_WAIT;
        for PendingPreview { record, answer, .. } in std::mem::take(&mut self.previews.pending) {
            let answer = answer.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let preview = self.unwrap_preview(answer.ok());
            faults.extend(self.described(stop, observer, &record, preview.hazards));
        }
        self.notice_mirrors_end();
        faults
    }
}
