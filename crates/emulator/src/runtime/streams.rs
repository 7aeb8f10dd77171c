//! Streams and events, and the handles of everything that a program makes.

use std::time::Instant;

use cuwhy_cuda::effect::{Awaited, Ordering, StreamQuestion};
use cuwhy_cuda::{Address, Arg, Error, Event, Invocation, Stream};

use super::backlog::Line;
use super::refusal::{CallRefusal, Result, require, unsupported_call};
use super::serving::Serving;
use super::state::{EventState, StreamSettings};
use super::work::StreamWork;

pub(super) const HIGHEST_PRIORITY: i32 = -5;
/// Handles lie where a program can have no memory, and are never given out twice.
const HANDLES: u64 = 6 << 56;
/// Each thread's own stream is known by this plus the thread's number.
const THREAD_STREAMS: u64 = 7 << 56;
const REGION: u64 = 0xff << 56;

impl Serving<'_> {
    pub(super) fn new_handle(&mut self) -> u64 {
        self.emulator.handle_count += 1;
        HANDLES + 64 * self.emulator.handle_count
    }

    /// A handle is a pointer to the real runtime, so one that it never gave out crashes there.
    fn unknown_handle(&self, handle: u64) -> CallRefusal {
        let address = Address(handle);
        let is_readable = self.host.read(address, &mut [0]) == 1;
        if address.is_null() || handle & REGION == HANDLES || is_readable {
            Error::InvalidResourceHandle.into()
        } else {
            CallRefusal::BadPointer {
                address,
                writes: false,
            }
        }
    }

    /// The same stream, by a name that means it in every thread.
    pub(super) fn identify(&self, stream: Stream) -> Stream {
        if stream == Stream::PER_THREAD {
            return Stream(THREAD_STREAMS + self.thread as u64);
        }
        stream
    }

    /// Where a call's effect takes place.
    pub(super) fn stream_of(&self, call: &Invocation) -> Result<Stream> {
        let stream = call
            .stream_of_effect(self)
            .ok_or_else(|| unsupported_call(call))?;
        Ok(self.identify(stream))
    }

    pub(super) fn settings_of(&self, stream: Stream) -> Result<StreamSettings> {
        if stream <= Stream::PER_THREAD || stream.0 & REGION == THREAD_STREAMS {
            return Ok(StreamSettings {
                gpu: self.current_gpu(),
                ..StreamSettings::default()
            });
        }
        let settings = self.emulator.context.streams.get(&stream);
        settings
            .copied()
            .ok_or_else(|| self.unknown_handle(stream.0))
    }

    pub(super) fn event(&self, event: Event) -> Result<EventState> {
        let state = self.emulator.context.events.get(&event);
        state.cloned().ok_or_else(|| self.unknown_handle(event.0))
    }

    pub(super) fn answer_about_stream(
        &mut self,
        stream: Stream,
        question: StreamQuestion,
        call: &Invocation,
    ) -> Result {
        let stream = self.identify(stream);
        let settings = self.settings_of(stream)?;
        match question {
            StreamQuestion::Flags(flags) => self.put(call.get(flags), settings.flags),
            StreamQuestion::Priority(priority) => self.put(call.get(priority), settings.priority),
            StreamQuestion::Device(device) => self.put(call.get(device), settings.gpu.0.into()),
            StreamQuestion::IsCapturing(status) => {
                self.put(call.get(status), self.capture_status(stream)?)
            }
        }
    }

    /// Afterwards it shows what kernels have printed.
    pub(super) fn wait(&mut self, awaited: Awaited, call: &Invocation, only_asks: bool) -> Result {
        let (verdict, line, job) = match awaited {
            Awaited::Device => (
                self.refuse_to_wait_for_any_capture(),
                Some(Line::WholeGpu(self.current_gpu())),
                None,
            ),
            Awaited::Stream(stream) => {
                let stream = self.identify(call.stream(stream));
                self.settings_of(stream)?;
                (
                    self.refuse_to_wait_for_capture(stream),
                    Some(self.line_of(stream)),
                    None,
                )
            }
            Awaited::Event(event) => {
                let state = self.event(call.get(event))?;
                (self.refuse_to_wait_for_captured(&state), None, state.job)
            }
            Awaited::Other => return Err(unsupported_call(call)),
        };
        let backlog = &self.emulator.backlog;
        let line = line.filter(|&line| verdict.is_ok() && backlog.holds_up(line));
        let job = job.filter(|&job| verdict.is_ok() && backlog.holds(job));
        require(
            !only_asks || (line.is_none() && job.is_none()),
            Error::NotReady,
        )?;
        if let Some(line) = line {
            self.await_line(line, call.function.api);
        }
        if let Some(job) = job {
            self.await_job(job, call.function.api);
        }
        self.then(StreamWork::Flush);
        verdict
    }

    pub(super) fn order(&mut self, ordering: Ordering, call: &Invocation) -> Result {
        let stream = self.stream_of(call)?;
        let is_a_node = |flags: Option<Arg<u32>>| flags.is_some_and(|flags| call.get(flags) != 0);
        match ordering {
            Ordering::RecordEvent { event, flags } => {
                let mut state = self.event(call.get(event))?;
                require(
                    state.gpu == self.settings_of(stream)?.gpu,
                    Error::InvalidResourceHandle,
                )?;
                state.recorded = Some(Instant::now());
                state.capture = self.captured_point(stream)?.filter(|_| !is_a_node(flags));
                state.job = None;
                if state.capture.is_none() && !self.emulator.backlog.is_empty() {
                    state.job = Some(self.start_job(stream, Vec::new(), None));
                }
                self.context().events.insert(call.get(event), state);
                Ok(())
            }
            Ordering::WaitForEvent { event, flags } => {
                let state = self.event(call.get(event))?;
                if is_a_node(flags) {
                    return Ok(());
                }
                let job = state.job;
                self.join_capture(stream, state)?;
                if job.is_some() {
                    self.start_job(stream, Vec::new(), job);
                }
                Ok(())
            }
            _ => Err(unsupported_call(call)),
        }
    }

    /// In milliseconds. It is negative if the end came first.
    pub(super) fn elapsed(&self, start: Event, end: Event) -> Result<f32> {
        let time_of = |state: EventState| match state.recorded {
            _ if state
                .job
                .is_some_and(|job| self.emulator.backlog.holds(job)) =>
            {
                Err(Error::NotReady)
            }
            Some(time) if state.is_timed => Ok(time),
            _ => Err(Error::InvalidResourceHandle),
        };
        let (start, end) = (self.event(start)?, self.event(end)?);
        require(start.gpu == end.gpu, Error::InvalidResourceHandle)?;
        let (start, end) = (time_of(start)?, time_of(end)?);
        let forwards = end.saturating_duration_since(start).as_secs_f32();
        let backwards = start.saturating_duration_since(end).as_secs_f32();
        Ok(1e3 * (forwards - backwards))
    }
}
