//! Streams, events, and capturing a stream into a graph.

use std::time::Instant;

use super::{Call, INVALID_HANDLE, INVALID_VALUE, Refusal, Result, Step, Work, require};

/// Handles lie where a program can have no memory, and are never given out twice.
const HANDLES: u64 = 6 << 56;
/// 0, `cudaStreamLegacy` and `cudaStreamPerThread`.
const BUILT_IN_STREAMS: u64 = 3;
const CAPTURE_UNSUPPORTED: u32 = 900;
const CAPTURE_INVALIDATED: Refusal = Refusal::Error(901);
const ILLEGAL_STATE: Refusal = Refusal::Error(401);

pub(super) enum Handle {
    Stream {
        flags: u32,
        priority: i32,
    },
    /// `capture` is the graph that was being captured when it was recorded.
    Event {
        is_timed: bool,
        recorded: Option<Instant>,
        capture: Option<u64>,
    },
    /// Each node's handle and work, in an order that their dependencies allow.
    Graph(Vec<(u64, Option<Work>)>),
}

pub(super) struct Capture {
    graph: u64,
    /// The one that began it comes first.
    streams: Vec<u64>,
    is_relaxed: bool,
    thread: i32,
    is_invalid: bool,
}

impl Call<'_> {
    pub(super) fn stream(&mut self, function: &str, [a, b, c, d, ..]: [u64; 14]) -> Option<Result> {
        let stream = |flags: u64, priority: u64| Handle::Stream {
            flags: flags as u32,
            priority: (priority as i32).clamp(-5, 0),
        };
        let event = |flags: u64| Handle::Event {
            is_timed: flags & 2 == 0,
            recorded: None,
            capture: None,
        };
        let callback = |function, arguments| {
            [
                Work::Flush,
                Work::Step(Step::Call {
                    function,
                    arguments,
                }),
            ]
        };
        Some(match function {
            "cudaStreamCreate" => self.create(a, stream(0, 0)),
            "cudaStreamCreateWithFlags" => {
                require(b as u32 <= 1, INVALID_VALUE).and_then(|()| self.create(a, stream(b, 0)))
            }
            "cudaStreamCreateWithPriority" => {
                require(b as u32 <= 1, INVALID_VALUE).and_then(|()| self.create(a, stream(b, c)))
            }
            "cudaStreamDestroy" => self.settings(a).and_then(|_| self.destroy(a)),
            "cudaStreamGetFlags" => self
                .settings(a)
                .and_then(|(flags, _)| self.put_int(b, flags)),
            "cudaStreamGetPriority" => self
                .settings(a)
                .and_then(|(_, priority)| self.put_int(b, priority as u32)),
            "cudaStreamGetDevice" => self.settings(a).and_then(|_| self.put_int(b, 0)),
            "cudaStreamSetAttribute" => self.settings(a).map(drop),
            "cudaStreamSynchronize" | "cudaStreamQuery" => self
                .capture_of(a)
                .and_then(|capture| self.synchronize(capture)),
            "cudaLaunchHostFunc" => require(b != 0, INVALID_VALUE)
                .and_then(|()| self.enqueue(a, callback(b, [c, 0, 0]))),
            "cudaStreamAddCallback" => require(b != 0 && d as u32 == 0, INVALID_VALUE)
                .and_then(|()| self.enqueue(a, callback(b, [a, 0, c]))),
            "cudaEventCreate" => self.create(a, event(0)),
            "cudaEventCreateWithFlags" => {
                require(b as u32 <= 7, INVALID_VALUE).and_then(|()| self.create(a, event(b)))
            }
            "cudaEventDestroy" => self.event(a).and_then(|_| self.destroy(a)),
            "cudaEventRecord" | "cudaEventRecordWithFlags" => self.record(a, b),
            "cudaEventSynchronize" | "cudaEventQuery" => {
                self.event(a).map(|_| self.then(Work::Flush))
            }
            "cudaEventElapsedTime" | "cudaEventElapsedTime_v2" => self
                .elapsed(b, c)
                .and_then(|time| self.put(a, &time.to_le_bytes())),
            "cudaStreamWaitEvent" => self.wait(a, b),
            "cudaStreamBeginCapture" => self.begin_capture(a, b as u32 == 2),
            "cudaStreamEndCapture" => self.end_capture(a, b),
            "cudaStreamIsCapturing" => self.capture_of(a).and_then(|capture| {
                let captures = &self.emulator.context.captures;
                self.put_int(
                    b,
                    capture.map_or(0, |index| 1 + u32::from(captures[index].is_invalid)),
                )
            }),
            _ => return None,
        })
    }

    pub(super) fn new_handle(&mut self) -> u64 {
        self.emulator.last_handle += 64;
        HANDLES + self.emulator.last_handle
    }

    pub(super) fn create(&mut self, output: u64, object: Handle) -> Result {
        let handle = self.new_handle();
        self.put_word(output, handle)
            .map(|()| _ = self.context().handles.insert(handle, object))
    }

    pub(super) fn destroy(&mut self, handle: u64) -> Result {
        self.context()
            .handles
            .remove(&handle)
            .map(drop)
            .ok_or(INVALID_HANDLE)
    }

    /// A handle is a pointer to the real runtime, so one that it never gave out crashes there.
    pub(super) fn unknown_handle(&self, handle: u64) -> Refusal {
        let is_readable = self.host.read(handle, &mut [0]) == 1;
        if handle == 0 || handle >> 56 == HANDLES >> 56 || is_readable {
            INVALID_HANDLE
        } else {
            Refusal::BadPointer {
                address: handle,
                writes: false,
            }
        }
    }

    fn settings(&self, stream: u64) -> Result<(u32, i32)> {
        match self.emulator.context.handles.get(&stream) {
            _ if stream < BUILT_IN_STREAMS => Ok((0, 0)),
            Some(&Handle::Stream { flags, priority }) => Ok((flags, priority)),
            _ => Err(self.unknown_handle(stream)),
        }
    }

    fn event(&self, event: u64) -> Result<(Option<Instant>, Option<u64>)> {
        match self.emulator.context.handles.get(&event) {
            Some(&Handle::Event {
                is_timed,
                recorded,
                capture,
            }) => Ok((recorded.filter(|_| is_timed), capture)),
            _ => Err(self.unknown_handle(event)),
        }
    }

    /// The index of the capture that a stream is part of.
    pub(super) fn capture_of(&self, stream: u64) -> Result<Option<usize>> {
        self.settings(stream).map(|_| {
            self.emulator
                .context
                .captures
                .iter()
                .position(|it| it.streams.contains(&stream))
        })
    }

    pub(super) fn outside_capture(&self, function: &str, stream: u64) -> Result {
        require(
            self.capture_of(stream)?.is_none(),
            Refusal::Unsupported(format!("`{function}` in a captured stream is not emulated")),
        )
    }

    pub(super) fn forbid_in_capture(&mut self) -> Result {
        let thread = self.thread;
        let capture = self
            .context()
            .captures
            .iter()
            .position(|it| !it.is_relaxed && it.thread == thread);
        capture.map_or(Ok(()), |_| self.synchronize(capture))
    }

    pub(super) fn synchronize_device(&mut self) -> Result {
        let capture = (!self.context().captures.is_empty()).then_some(0);
        self.synchronize(capture)
    }

    fn synchronize(&mut self, capture: Option<usize>) -> Result {
        self.then(Work::Flush);
        capture.map_or(Ok(()), |index| {
            self.context().captures[index].is_invalid = true;
            Err(Refusal::Error(CAPTURE_UNSUPPORTED))
        })
    }

    pub(super) fn enqueue(&mut self, stream: u64, work: impl IntoIterator<Item = Work>) -> Result {
        let Some(index) = self.capture_of(stream)? else {
            // The default stream waits for every blocking stream, which a capture can't express.
            let is_blocking =
                |stream: &u64| self.settings(*stream).is_ok_and(|(flags, _)| flags == 0);
            let blocked = self
                .emulator
                .context
                .captures
                .iter()
                .position(|it| stream < 2 && it.streams.iter().any(is_blocking));
            self.synchronize_if(blocked)?;
            self.own().work.extend(work);
            return Ok(());
        };
        let Capture {
            graph, is_invalid, ..
        } = self.context().captures[index];
        require(!is_invalid, CAPTURE_INVALIDATED)?;
        work.into_iter()
            .filter(|it| !matches!(it, Work::Flush))
            .try_for_each(|work| self.add_node(graph, Some(work)).map(drop))
    }

    fn synchronize_if(&mut self, capture: Option<usize>) -> Result {
        capture.map_or(Ok(()), |_| {
            self.synchronize(capture).map_err(|_| Refusal::Error(906))
        })
    }

    fn record(&mut self, event: u64, stream: u64) -> Result {
        self.event(event)?;
        let graph = self
            .capture_of(stream)?
            .map(|index| self.context().captures[index].graph);
        if let Some(Handle::Event {
            recorded, capture, ..
        }) = self.context().handles.get_mut(&event)
        {
            (*recorded, *capture) = (Some(Instant::now()), graph);
        }
        Ok(())
    }

    fn elapsed(&self, start: u64, end: u64) -> Result<f32> {
        let (start, end) = self
            .event(start)?
            .0
            .zip(self.event(end)?.0)
            .ok_or(INVALID_HANDLE)?;
        Ok(1e3
            * (end.saturating_duration_since(start).as_secs_f32()
                - start.saturating_duration_since(end).as_secs_f32()))
    }

    /// Waiting for a captured event draws a stream into that capture.
    fn wait(&mut self, stream: u64, event: u64) -> Result {
        let ((_, graph), own) = (self.event(event)?, self.capture_of(stream)?);
        let capture = self
            .context()
            .captures
            .iter_mut()
            .find(|capture| Some(capture.graph) == graph && own.is_none());
        capture
            .into_iter()
            .for_each(|capture| capture.streams.push(stream));
        Ok(())
    }

    fn begin_capture(&mut self, stream: u64, is_relaxed: bool) -> Result {
        require(self.capture_of(stream)?.is_none(), ILLEGAL_STATE)?;
        require(stream >= 2, Refusal::Error(CAPTURE_UNSUPPORTED))?;
        let (graph, thread) = (self.new_handle(), self.thread);
        self.context()
            .handles
            .insert(graph, Handle::Graph(Vec::new()));
        self.context().captures.push(Capture {
            graph,
            streams: vec![stream],
            is_relaxed,
            thread,
            is_invalid: false,
        });
        Ok(())
    }

    fn end_capture(&mut self, stream: u64, output: u64) -> Result {
        let index = self.capture_of(stream)?.ok_or(ILLEGAL_STATE)?;
        require(
            self.context().captures[index].streams[0] == stream,
            Refusal::Error(903),
        )?;
        let capture = self.context().captures.remove(index);
        self.put_word(output, if capture.is_invalid { 0 } else { capture.graph })?;
        require(!capture.is_invalid, CAPTURE_INVALIDATED)
    }
}
