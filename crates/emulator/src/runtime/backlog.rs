//! The work that streams have been given and have not finished, and the order among it.

use std::collections::{HashSet, VecDeque};

use cuwhy_cuda::Stream;

use super::host::Step;
use super::run::PausedKernel;
use super::work::StreamWork;
use crate::memory::GpuNumber;

/// A later job has a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobNumber(u64);

/// Which earlier jobs a job waits for.
#[derive(Clone, Copy)]
pub(super) enum Line {
    /// Those of its stream. Blocking streams and the legacy stream wait for each other too.
    Stream {
        gpu: GpuNumber,
        stream: Stream,
        is_blocking: bool,
    },
    WholeGpu(GpuNumber),
}

impl Line {
    pub(super) fn gpu(self) -> GpuNumber {
        let (Self::Stream { gpu, .. } | Self::WholeGpu(gpu)) = self;
        gpu
    }
}

/// What one call has put in a stream.
pub(super) struct Job {
    number: JobNumber,
    pub line: Line,
    /// The recording of an event that it waits for too.
    pub after: Option<JobNumber>,
    pub work: VecDeque<StreamWork>,
    /// It goes on before the rest of the work.
    pub paused: Option<PausedKernel>,
    /// The call that made it has not returned, and does all of it but the callbacks.
    pub is_attended: bool,
}

impl Job {
    pub(super) fn is_at_a_callback(&self) -> bool {
        self.paused.is_none()
            && matches!(self.work.front(), Some(StreamWork::Step(Step::Call { .. })))
    }
}

#[derive(Clone, Copy)]
pub(super) struct RunningCallback {
    pub job: JobNumber,
    pub thread: i32,
}

#[derive(Default)]
pub(super) struct Backlog {
    jobs: VecDeque<Job>,
    latest: JobNumber,
    /// The latest to have had a turn, so that kernels which wait for each other all get theirs.
    last_turn: JobNumber,
    /// There is one at a time, as in CUDA.
    pub callback: Option<RunningCallback>,
    /// The threads that have been started in the program, and have not been sent away.
    pub helpers: u32,
}

/// The lines of some jobs.
#[derive(Default)]
struct BusyLines {
    streams: HashSet<(GpuNumber, Stream)>,
    with_blocking: HashSet<GpuNumber>,
    gpus: HashSet<GpuNumber>,
}

impl BusyLines {
    fn add(&mut self, line: Line) {
        self.gpus.insert(line.gpu());
        if let Line::Stream {
            gpu,
            stream,
            is_blocking,
        } = line
        {
            self.streams.insert((gpu, stream));
            self.with_blocking.extend(is_blocking.then_some(gpu));
        }
    }

    fn hold_up(&self, line: Line) -> bool {
        match line {
            Line::WholeGpu(gpu) => self.gpus.contains(&gpu),
            Line::Stream {
                gpu,
                stream: Stream::LEGACY,
                ..
            } => self.with_blocking.contains(&gpu),
            Line::Stream {
                gpu,
                stream,
                is_blocking,
            } => {
                self.streams.contains(&(gpu, stream))
                    || (is_blocking && self.streams.contains(&(gpu, Stream::LEGACY)))
            }
        }
    }
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn add(&mut self, line: Line, work: Vec<StreamWork>) -> JobNumber {
        self.latest.0 += 1;
        self.jobs.push_back(Job {
            number: self.latest,
            line,
            after: None,
            work: work.into(),
            paused: None,
            is_attended: false,
        });
        self.latest
    }

    fn position(&self, number: JobNumber) -> Option<usize> {
        self.jobs
            .binary_search_by_key(&number, |job| job.number)
            .ok()
    }

    pub(super) fn holds(&self, number: JobNumber) -> bool {
        self.position(number).is_some()
    }

    pub(super) fn job(&mut self, number: JobNumber) -> Option<&mut Job> {
        let position = self.position(number)?;
        self.jobs.get_mut(position)
    }

    pub(super) fn remove(&mut self, number: JobNumber) {
        if let Some(position) = self.position(number) {
            self.jobs.remove(position);
        }
    }

    /// Whether a new job there would have to wait.
    pub(super) fn holds_up(&self, line: Line) -> bool {
        let mut busy = BusyLines::default();
        self.jobs.iter().any(|job| {
            busy.add(job.line);
            busy.hold_up(line)
        })
    }

    /// Those that wait for no other.
    fn first_in_line(&self) -> impl Iterator<Item = &Job> {
        let mut busy = BusyLines::default();
        self.jobs.iter().filter(move |job| {
            let waits = busy.hold_up(job.line) || job.after.is_some_and(|other| self.holds(other));
            busy.add(job.line);
            !waits
        })
    }

    pub(super) fn is_first_in_line(&self, number: JobNumber) -> bool {
        // Nearly always it is the only one.
        let is_alone = self.jobs.len() == 1 && self.jobs[0].number == number;
        is_alone || self.first_in_line().any(|job| job.number == number)
    }

    pub(super) fn is_in_a_callback(&self, number: JobNumber) -> bool {
        self.callback.is_some_and(|callback| callback.job == number)
    }

    /// Those that a thread other than their maker can go on with.
    pub(super) fn open_jobs(&self, takes_callbacks: bool) -> Vec<JobNumber> {
        let is_open = |job: &&Job| {
            if job.is_at_a_callback() {
                takes_callbacks && self.callback.is_none()
            } else {
                !job.is_attended && !self.is_in_a_callback(job.number)
            }
        };
        self.first_in_line()
            .filter(is_open)
            .map(|job| job.number)
            .collect()
    }

    pub(super) fn take_turn(&mut self, takes_callbacks: bool) -> Option<JobNumber> {
        let open = self.open_jobs(takes_callbacks);
        let next = open.iter().find(|&&number| number > self.last_turn);
        self.last_turn = *next.or(open.first())?;
        Some(self.last_turn)
    }
}
