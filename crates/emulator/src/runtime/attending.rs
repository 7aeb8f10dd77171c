//! Gets the backlog done. The emulator runs only while a thread of the program asks it, so there is always one that
//! does: the maker of a job, a thread that waits, or a helper, which stands for CUDA's own thread.

use std::time::{Duration, Instant};

use cuwhy_cuda::{Api, Stream};
use cuwhy_evidence::Gap;

use super::backlog::{JobNumber, Line, RunningCallback};
use super::host::Step;
use super::run::KernelEnd;
use super::serving::Serving;
use super::work::StreamWork;
use crate::execute::Patience;

/// A call waits this long for its callback, so that nothing stays behind unless the callback really waits.
const CALLBACK_TIME: Duration = Duration::from_millis(50);
/// Any result but 0, which would pass for the end of a call.
const HELPER_IS_DONE: u64 = 1;

/// What a thread does about the backlog.
#[derive(Clone, Copy)]
pub(super) enum Duty {
    /// It does its own job, until that has to wait.
    Make {
        job: JobNumber,
        gives_up: Option<Instant>,
    },
    /// It does any job, until this one is over.
    Await(JobNumber),
    /// It has waited, and fails if a kernel has faulted meanwhile.
    TellOfFault(Api),
    Help,
    EndCallback,
}

impl Serving<'_> {
    pub(super) fn line_of(&self, stream: Stream) -> Line {
        let settings = self.settings_of(stream).unwrap_or_default();
        Line::Stream {
            gpu: settings.gpu,
            stream,
            is_blocking: settings.flags == 0,
        }
    }

    pub(super) fn start_job(
        &mut self,
        stream: Stream,
        work: Vec<StreamWork>,
        after: Option<JobNumber>,
    ) -> JobNumber {
        let line = self.line_of(stream);
        let number = self.emulator.backlog.add(line, work);
        if let Some(job) = self.emulator.backlog.job(number) {
            (job.after, job.is_attended) = (after, true);
        }
        self.then(StreamWork::Duty(Duty::Make {
            job: number,
            gives_up: None,
        }));
        number
    }

    /// A callback can't wait for the work that it holds up.
    pub(super) fn may_wait(&self) -> bool {
        let backlog = &self.emulator.backlog;
        !backlog.is_empty()
            && backlog
                .callback
                .is_none_or(|callback| callback.thread != self.thread)
    }

    /// The call goes on once all that is in a line has been done.
    pub(super) fn await_line(&mut self, line: Line, api: Api) {
        if self.may_wait() {
            let job = self.emulator.backlog.add(line, Vec::new());
            self.await_job(job, api);
        }
    }

    pub(super) fn await_job(&mut self, job: JobNumber, api: Api) {
        if self.may_wait() {
            self.then(StreamWork::Duty(Duty::Await(job)));
            self.then(StreamWork::Duty(Duty::TellOfFault(api)));
        }
    }

    pub(super) fn attend(&mut self, duty: Duty) {
        match duty {
            Duty::Make { job, gives_up } => self.make(job, gives_up),
            Duty::Await(job) if !self.emulator.backlog.holds(job) => self.leave_the_rest(),
            Duty::Await(_) => {
                self.first([StreamWork::Duty(duty)]);
                match self.emulator.backlog.take_turn(false) {
                    Some(job) => self.go_on_late(job, true),
                    None => {
                        self.first([StreamWork::Step(Step::Sleep)]);
                        self.leave_the_rest();
                    }
                }
            }
            Duty::TellOfFault(api) => self.fail_if_faulted(api),
            Duty::Help => match self.emulator.backlog.take_turn(true) {
                Some(job) => {
                    self.first([StreamWork::Duty(duty)]);
                    self.go_on_late(job, false);
                }
                None => {
                    let helpers = &mut self.emulator.backlog.helpers;
                    *helpers = helpers.saturating_sub(1);
                    self.first([StreamWork::Step(Step::Return(HELPER_IS_DONE))]);
                }
            },
            Duty::EndCallback => self.emulator.backlog.callback = None,
        }
    }

    fn make(&mut self, number: JobNumber, gives_up: Option<Instant>) {
        let backlog = &mut self.emulator.backlog;
        let (is_first, is_in_a_callback) = (
            backlog.is_first_in_line(number),
            backlog.is_in_a_callback(number),
        );
        let Some(job) = backlog.job(number) else {
            return;
        };
        if !is_first
            || job.paused.is_some()
            || gives_up.is_some_and(|time| {
                time < Instant::now() && (is_in_a_callback || job.is_at_a_callback())
            })
        {
            job.is_attended = false;
            return self.leave_the_rest();
        }
        if is_in_a_callback || job.is_at_a_callback() {
            let gives_up = gives_up.or(Some(Instant::now() + CALLBACK_TIME));
            self.first([
                StreamWork::Step(Step::Sleep),
                StreamWork::Duty(Duty::Make {
                    job: number,
                    gives_up,
                }),
            ]);
            return self.leave_the_rest();
        }
        self.first([StreamWork::Duty(Duty::Make {
            job: number,
            gives_up: None,
        })]);
        self.go_on(number, Patience::AT_FIRST);
    }

    /// Starts a helper, if there is work for one and none is free.
    fn leave_the_rest(&mut self) {
        let backlog = &mut self.emulator.backlog;
        let busy_helpers = u32::from(backlog.callback.is_some());
        if backlog.helpers <= busy_helpers && !backlog.open_jobs(true).is_empty() {
            backlog.helpers += 1;
            self.first([StreamWork::Step(Step::StartHelper)]);
        }
    }

    /// What the job touches must not be taken for the present call's doing.
    fn go_on_late(&mut self, number: JobNumber, is_waiting: bool) {
        let backlog = &self.emulator.backlog;
        let is_alone = is_waiting
            && backlog.callback.is_none()
            && backlog.open_jobs(true).len() == 1
            && self.host.thread_count() == Some(1 + backlog.helpers);
        let earlier = std::mem::take(&mut self.emulator.aftermath);
        // With nobody to give way to, it keeps running, so that Ctrl-C finds it in its kernel.
        self.go_on(
            number,
            if is_alone {
                Patience::ENDLESS
            } else {
                Patience::LATER
            },
        );
        let late = std::mem::replace(&mut self.emulator.aftermath, earlier);
        let gaps = &mut self.emulator.aftermath.gaps;
        let lost = (!late.footprints.is_empty()).then_some(Gap::UnwatchedRaces);
        for gap in late.gaps.into_iter().chain(lost) {
            if !gaps.contains(&gap) {
                gaps.push(gap);
            }
        }
    }

    /// Does a job's next piece of work.
    fn go_on(&mut self, number: JobNumber, patience: Patience) {
        if let Some(gpu) = self.emulator.backlog.job(number).map(|job| job.line.gpu()) {
            self.select(gpu);
        }
        let has_faulted = self.context().gpu.sticky_error.is_some();
        let Some(job) = self.emulator.backlog.job(number) else {
            return;
        };
        let end = match job.paused.take() {
            Some(_) if has_faulted => None,
            Some(paused) => Some(self.resume_kernel(paused, patience)),
            None => match job.work.pop_front() {
                Some(StreamWork::Launch(launch)) if !has_faulted => {
                    Some(self.run_kernel(launch, patience))
                }
                Some(callback @ StreamWork::Step(Step::Call { .. })) => {
                    self.emulator.backlog.callback = Some(RunningCallback {
                        job: number,
                        thread: self.thread,
                    });
                    self.first([callback, StreamWork::Duty(Duty::EndCallback)]);
                    return self.leave_the_rest();
                }
                other => {
                    self.first(other);
                    None
                }
            },
        };
        let Some(job) = self.emulator.backlog.job(number) else {
            return;
        };
        match end {
            Some(KernelEnd::Paused(kernel)) => job.paused = Some(kernel),
            Some(KernelEnd::Finished(children)) => {
                for child in children.into_iter().rev() {
                    job.work.push_front(child);
                }
            }
            None => {}
        }
        if job.paused.is_some() {
            self.first([StreamWork::Step(Step::Sleep)]);
        } else if job.work.is_empty() {
            // At once, since a thread that has faulted in a copy may never come back.
            self.emulator.backlog.remove(number);
        }
    }
}
