//! The thread that previews launches and keeps the mirror. It does its jobs in the order in which they are sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};

use cuwhy_emulator::{Preview, PreviewedLaunch, Previewer};
use cuwhy_evidence::{Gap, Work, contain};

use super::code::Ptx;

#[derive(Default)]
pub(super) struct PreviewDesk {
    pub previewer: Previewer,
    /// The previewer's number for each piece of code, by the address of its record in the supervisor.
    binaries: HashMap<usize, Option<usize>>,
    /// What the mirror may still cost. Once that is 0, its jobs do nothing.
    mirror_steps: Arc<AtomicU64>,
    /// The steps of the last launch on the mirror, and whether it was exact.
    last_whole: (u64, bool),
}

/// A launch, and the address of its code's record.
#[derive(Clone)]
pub(super) struct DeskLaunch {
    pub code: usize,
    pub launch: PreviewedLaunch,
}

impl PreviewDesk {
    pub(super) fn load(&mut self, code: usize, parts: &[Vec<u8>], architecture: u32) {
        let ptx = Ptx::read(parts, architecture).ok();
        let binary = ptx.and_then(|ptx| self.previewer.load(ptx.units));
        self.binaries.insert(code, binary);
    }

    pub(super) fn has_mirror(&self) -> bool {
        self.mirror_steps.load(SeqCst) > 0
    }

    pub(super) fn pay(&mut self, steps: u64) {
        let left = self.mirror_steps.load(SeqCst);
        self.mirror_steps.store(left.saturating_sub(steps), SeqCst);
    }

    /// A few of its blocks, or all of them if it has `whole_steps`.
    pub(super) fn run(&mut self, DeskLaunch { code, mut launch }: DeskLaunch) -> Preview {
        let Some(&Some(binary)) = self.binaries.get(&code) else {
            self.previewer.forget();
            return Preview::default();
        };
        launch.binary = binary;
        self.previewer.run(&launch)
    }

    /// It is to be followed by [`Self::pay_for_whole`].
    pub(super) fn run_whole(&mut self, mut launch: DeskLaunch) -> Preview {
        self.last_whole = (0, false);
        if !self.has_mirror() {
            return Preview::default();
        }
        launch.launch.whole_steps = Some(self.mirror_steps.load(SeqCst));
        let preview = self.run(launch);
        self.last_whole = (preview.steps, preview.is_exact);
        preview
    }

    /// Returns whether that launch was exact. Only `--deep` keeps its mirror after one that was not.
    pub(super) fn pay_for_whole(&mut self, is_deep: bool) -> bool {
        let (steps, is_exact) = self.last_whole;
        self.pay(if is_exact || is_deep { steps } else { u64::MAX });
        is_exact
    }
}

type PreviewJob = Box<dyn FnOnce(&mut PreviewDesk) + Send>;
pub(super) type DeskAnswer<T> = Receiver<Result<T, Gap>>;

/// The supervisor's way to the desk, whose thread starts with the first job.
#[derive(Default)]
pub(super) struct DeskLine {
    jobs: Option<Sender<PreviewJob>>,
    pub mirror_steps: Arc<AtomicU64>,
}

impl DeskLine {
    /// The answer is dropped if no thread can be started.
    pub(super) fn send<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut PreviewDesk) -> T + Send + 'static,
    ) -> DeskAnswer<T> {
        let jobs = self.jobs.get_or_insert_with(|| {
            let (sender, jobs) = mpsc::channel::<PreviewJob>();
            let mirror_steps = self.mirror_steps.clone();
            // It starts with the tracer's mask, in which cuwhy's signals are blocked.
            let work = move || {
                let mut desk = PreviewDesk {
                    mirror_steps,
                    ..PreviewDesk::default()
                };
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
            let work = Work::Analysis("races in a kernel".into());
            reply.send(contain(work, || job(desk))).ok();
        };
        jobs.send(Box::new(contained)).ok();
        answer
    }

    pub(super) fn has_mirror(&self) -> bool {
        self.mirror_steps.load(SeqCst) > 0
    }

    /// Waits for a job on the mirror, but only while there is one: after that it has nothing to say.
    pub(super) fn await_mirror<T>(&self, answer: &DeskAnswer<T>) -> Option<Result<T, Gap>> {
        const LOOK_AGAIN: std::time::Duration = std::time::Duration::from_millis(1);
        while self.has_mirror() {
            match answer.recv_timeout(LOOK_AGAIN) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                other => return other.ok(),
            }
        }
        answer.try_recv().ok()
    }
}
