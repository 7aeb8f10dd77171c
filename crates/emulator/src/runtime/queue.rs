//! Runs a thread's waiting work, until there is a step that only the program can take.

use cuwhy_cuda::{Address, Api, Error, Invocation, Timing};

use super::attending::Duty;
use super::backlog::Line;
use super::host::{EmulatedCall, EmulatedSite, Host, Step};
use super::refusal::{CallRefusal, Result};
use super::serving::Serving;
use super::state::Emulator;
use super::work::StreamWork;

/// The most that the agent prints in one step.
const PRINTED_BYTES: usize = 2048;

impl Emulator {
    pub fn begin(&mut self, call: &EmulatedCall, host: &mut dyn Host) -> Step {
        let mut serving = Serving {
            emulator: self,
            host,
            thread: call.thread,
            site: call.site,
            return_slot: call.return_slot,
        };
        let queued = serving.host.take_repeats(serving.emulator.permits().0);
        if queued.is_empty() {
            serving.serve(call, true);
        } else {
            serving.first([StreamWork::Call(call.clone().into())]);
            serving.run_repeats(queued);
        }
        serving.advance()
    }

    pub fn resume(&mut self, thread: i32, host: &mut dyn Host) -> Step {
        let mut serving = Serving {
            emulator: self,
            host,
            thread,
            site: EmulatedSite::default(),
            return_slot: Address::NULL,
        };
        // Only a helper asks without having made a call.
        if serving.caller().work.is_empty() {
            serving.then(StreamWork::Duty(Duty::Help));
        }
        serving.advance()
    }
}

impl Serving<'_> {
    fn serve(&mut self, call: &EmulatedCall, is_new: bool) {
        (self.site, self.return_slot) = (call.site, call.return_slot);
        self.select_callers_gpu();
        // A host callback may call in while its thread's other work is waiting.
        let outer_work = std::mem::take(&mut self.caller().work);
        let invocation = Invocation::new(call.callee, call.arguments, self);
        if is_new && matches!(invocation.function.timing, Timing::AfterDevice) && self.may_wait() {
            let job = self
                .emulator
                .backlog
                .add(Line::WholeGpu(self.current_gpu()), Vec::new());
            self.then(StreamWork::Duty(Duty::Await(job)));
            self.then(StreamWork::Call(call.clone().into()));
        } else {
            let result = self.dispatch(&invocation);
            self.finish(result, invocation.function.api);
        }
        self.caller().work.extend(outer_work);
    }

    /// Changes what the present call is about to return.
    pub(super) fn fail_if_faulted(&mut self, api: Api) {
        self.select_callers_gpu();
        let Some(error) = self.context().gpu.sticky_error else {
            return;
        };
        let failure = self.fail(error, api);
        let mut work = self.caller().work.iter_mut();
        if let Some(ending) = work.find(|work| matches!(work, StreamWork::Step(Step::Return(_)))) {
            *ending = StreamWork::Step(failure);
        }
    }

    fn finish(&mut self, result: Result<u64>, api: Api) {
        let step = match result {
            Ok(value) => Step::Return(value),
            Err(CallRefusal::Unsupported(sentence)) => Step::Abandon(sentence),
            Err(CallRefusal::Status(status)) => Step::Return(status.into()),
            Err(CallRefusal::Fatal) => {
                self.then(StreamWork::Flush);
                Step::EndRun
            }
            Err(CallRefusal::Error(error)) => self.fail(error, api),
            Err(CallRefusal::BadPointer { address, writes }) => {
                self.then(StreamWork::Step(Step::Touch { address, writes }));
                self.fail(Error::InvalidValue, api)
            }
        };
        self.then(StreamWork::Step(step));
    }

    /// Only the runtime remembers its errors.
    fn fail(&mut self, error: Error, api: Api) -> Step {
        if api == Api::Runtime && error != Error::NotReady {
            self.caller().last_error = Some(error);
        }
        Step::Return(error.code().into())
    }

    fn advance(&mut self) -> Step {
        while let Some(work) = self.caller().work.pop_front() {
            match work {
                StreamWork::Step(step) => return step,
                StreamWork::Flush => self.flush(),
                StreamWork::Duty(duty) => self.attend(duty),
                StreamWork::Call(call) => self.serve(&call, false),
                // A launch comes here only when it is not to run.
                StreamWork::Launch(_) => {}
                _ if self.context().gpu.sticky_error.is_some() => {}
                StreamWork::Release(start) => self.release(start),
                StreamWork::Blas(jobs) => self.run_blas(&jobs),
                StreamWork::Random(draw) => self.run_random(&draw),
                StreamWork::Fill(fill) => self.run_fill(&fill),
                StreamWork::Copy(copy) => {
                    // If the program's handler resolves the fault, the copy is tried again.
                    if let Err(CallRefusal::BadPointer { address, writes }) = self.run_copy(&copy) {
                        self.first([
                            StreamWork::Step(Step::Touch { address, writes }),
                            StreamWork::Copy(copy),
                        ]);
                    }
                }
            }
        }
        Step::Return(0)
    }

    fn flush(&mut self) {
        let stdout = std::mem::take(&mut self.context().stdout);
        let stderr = std::mem::take(&mut self.context().stderr);
        let mut steps = Vec::new();
        for (text, to_stderr) in [(stdout, false), (stderr, true)] {
            for chunk in text.chunks(PRINTED_BYTES) {
                let text = chunk.to_vec();
                steps.push(StreamWork::Step(Step::Print { to_stderr, text }));
            }
        }
        self.first(steps);
    }
}
