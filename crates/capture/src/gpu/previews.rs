//! Has launches previewed on a thread of their own, while the GPU runs them.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use cuwhy_abi::kernels::{LaunchHeader, LaunchNotice};
use cuwhy_cuda::effect::LaunchShape;
use cuwhy_cuda::{Address, Bytes};
use cuwhy_emulator::{Footprint, Preview, PreviewedLaunch, Previewer};
use cuwhy_evidence::{Gap, KernelFault, Work, contain};

use super::checker::Checker;
use super::code::Ptx;
use super::launches::shape_of;
use super::stop::Stop;
use crate::observe::Observer;
use crate::os::ptrace;

/// How many are made without anybody waiting.
const BACKGROUND_LIMIT: usize = 256;
/// The steps that the program may wait for in all, to learn what its kernels touch: about 100 ms.
const AWAITED_STEPS: u64 = 6_000_000;

/// What is not done so long after the program's end is left.
const LAST_WAIT: Duration = Duration::from_millis(500);

/// What the previewing thread keeps.
#[derive(Default)]
struct PreviewDesk {
    previewer: Previewer,
    /// The previewer's number for each piece of code, by the address of its record here.
    binaries: HashMap<usize, Option<usize>>,
}

type PreviewJob = Box<dyn FnOnce(&mut PreviewDesk) + Send>;

#[derive(Default)]
pub(super) struct Previews {
    jobs: Option<Sender<PreviewJob>>,
    /// They are kept, so that no other takes one's address.
    sent: HashMap<usize, Rc<super::code::Code>>,
    underway: Vec<(LaunchHeader, Receiver<Result<Preview, Gap>>)>,
    started: HashSet<(u64, LaunchShape)>,
    /// With no mirror, equal launches touch the same memory.
    footprints: HashMap<(u64, LaunchShape, Vec<u8>), Footprint>,
    awaited_steps: u64,
    pub mirror: Option<super::mirror::MirrorBudget>,
}

/// What is wanted of a launch's preview.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PreviewNeed {
    Hazards,
    Footprint,
    /// The launch runs now, on the mirror.
    Whole,
}

/// The kernel that the current call has launched.
pub(crate) struct NoticedLaunch {
    pub kernel: String,
    pub shape: LaunchShape,
    pub parameters: Vec<u8>,
    record: LaunchHeader,
}

impl Previews {
    pub(super) fn has_started(&self, launch: &NoticedLaunch) -> bool {
        self.started
            .contains(&(launch.record.plan.get(), launch.shape))
    }

    pub(super) fn has_launched(&self) -> bool {
        !self.started.is_empty()
    }

    /// The answer is dropped if no thread can be started.
    fn send<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut PreviewDesk) -> T + Send + 'static,
    ) -> Receiver<Result<T, Gap>> {
        let jobs = self.jobs.get_or_insert_with(|| {
            let (sender, jobs) = mpsc::channel::<PreviewJob>();
            // It starts with the tracer's mask, in which cuwhy's signals are blocked.
            let work = move || {
                let mut desk = PreviewDesk::default();
                for job in jobs {
                    job(&mut desk);
                }
            };
            std::thread::Builder::new()
                .stack_size(8 << 20)
                .spawn(work)
                .ok();
            sender
        });
        let (reply, answer) = mpsc::channel();
        let contained = move |desk: &mut PreviewDesk| {
            reply
                .send(contain(Work::Analysis("races in a kernel".into()), || {
                    job(desk)
                }))
                .ok();
        };
        jobs.send(Box::new(contained)).ok();
        answer
    }
}

impl Checker {
    /// `None` if there is none.
    pub(crate) fn on_mirror<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Previewer) -> T + Send + 'static,
    ) -> Option<T> {
        self.previews.mirror.as_ref()?;
        self.previews
            .send(|desk| work(&mut desk.previewer))
            .recv()
            .ok()?
            .ok()
    }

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
            record,
        })
    }

    fn start_preview(
        &mut self,
        stop: Stop,
        launch: &NoticedLaunch,
        whole_steps: Option<u64>,
    ) -> Option<Receiver<Result<Preview, Gap>>> {
        let planned = self.planned(launch.record.plan.get())?;
        let (code, architecture) = (planned.code.clone()?, planned.architecture);
        let identity = Rc::as_ptr(&code).addr();
        let is_new = self.previews.sent.insert(identity, code.clone()).is_none();
        let parts = if is_new {
            code.readable_parts(stop.thread).to_vec()
        } else {
            Vec::new()
        };

        let mut previewed = PreviewedLaunch {
            binary: 0,
            kernel: launch.kernel.clone(),
            shape: launch.shape,
            parameters: launch.parameters.clone(),
            whole_steps,
        };
        Some(self.previews.send(move |desk| {
            let load = || {
                desk.previewer
                    .load(Ptx::read(&parts, architecture).ok()?.units)
            };
            previewed.binary = match *desk.binaries.entry(identity).or_insert_with(load) {
                Some(binary) => binary,
                None => {
                    desk.previewer.forget();
                    return Preview::default();
                }
            };
            desk.previewer.run(&previewed)
        }))
    }

    /// The footprint is empty unless it is needed, and there is time for it.
    pub(crate) fn preview(
        &mut self,
        stop: Stop,
        observer: &Observer,
        launch: NoticedLaunch,
        need: PreviewNeed,
    ) -> (Footprint, Vec<KernelFault>) {
        let plan = launch.record.plan.get();
        let is_first = self.previews.started.len() < BACKGROUND_LIMIT
            && self.previews.started.insert((plan, launch.shape));
        let key = (plan, launch.shape, launch.parameters.clone());
        if need == PreviewNeed::Footprint
            && let Some(known) = self.previews.footprints.get(&key)
        {
            return (known.clone(), Vec::new());
        }
        let whole_steps = self
            .previews
            .mirror
            .as_ref()
            .filter(|_| need == PreviewNeed::Whole)
            .map(|budget| budget.steps);
        let waits = whole_steps.is_some()
            || (need == PreviewNeed::Footprint && self.previews.awaited_steps < AWAITED_STEPS);
        // While nothing is known of it, it may signal.
        let mut preview = Preview::default();
        preview.footprint.signals = true;
        if waits {
            let answer = self.start_preview(stop, &launch, whole_steps);
            preview = self.unwrap_preview(answer.and_then(|answer| answer.recv().ok()));
        }
        if whole_steps.is_some() {
            self.pay_for_mirror(0, Bytes::default(), preview.steps);
            if !preview.is_exact {
                self.lose_mirrors_contents();
            }
        } else {
            self.gaps.extend(is_first.then_some(Gap::PreviewedRaces));
            self.previews.awaited_steps += preview.steps;
            if waits {
                self.previews
                    .footprints
                    .insert(key, preview.footprint.clone());
            }
        }
        // A whole launch that was cut short may not have got as far as a second block.
        let needs_a_sample = !waits || (whole_steps.is_some() && !preview.is_exact);
        let hazards = self.described(stop, observer, &launch.record, preview.hazards);
        if is_first
            && needs_a_sample
            && let Some(answer) = self.start_preview(stop, &launch, None)
        {
            self.previews.underway.push((launch.record, answer));
        }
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

    pub(crate) fn has_previews_underway(&self) -> bool {
        !self.previews.underway.is_empty()
    }

    /// For a process that is about to end.
    pub(crate) fn finish_previews(&mut self, stop: Stop, observer: &Observer) -> Vec<KernelFault> {
        let deadline = Instant::now() + LAST_WAIT;
        let mut faults = Vec::new();
        for (record, answer) in std::mem::take(&mut self.previews.underway) {
            let answer = answer.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let preview = self.unwrap_preview(answer.ok());
            faults.extend(self.described(stop, observer, &record, preview.hazards));
        }
        faults
    }
}
