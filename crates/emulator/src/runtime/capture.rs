//! Capturing streams into a graph, and what may not be done meanwhile.

use cuwhy_cuda::effect::StreamCapture;
use cuwhy_cuda::{Error, Graph, Invocation, Out, Stream};

use super::refusal::{Result, require, unsupported_call};
use super::serving::Serving;
use super::state::{ActiveCapture, CapturedPoint, EventState};
use super::work::StreamWork;

impl ActiveCapture {
    /// Whether the stream that began it has waited for all that the others have captured.
    fn is_joined(&self) -> bool {
        let count = |at: &Stream, of: &Stream| self.before.get(at)?.get(of);
        let origin = &self.streams[0];
        self.streams
            .iter()
            .all(|stream| count(origin, stream) >= count(stream, stream))
    }
}

impl Serving<'_> {
    pub(super) fn capture(&mut self, capture: StreamCapture, call: &Invocation) -> Result {
        const RELAXED: u32 = 2;
        match capture {
            StreamCapture::Begin { stream, mode } => {
                let is_relaxed = mode.is_some_and(|mode| call.get(mode) == RELAXED);
                self.begin_capture(self.identify(call.stream(stream)), is_relaxed)
            }
            StreamCapture::End {
                stream,
                graph: Some(graph),
            } => self.end_capture(self.identify(call.stream(stream)), call.get(graph)),
            _ => Err(unsupported_call(call)),
        }
    }

    fn begin_capture(&mut self, stream: Stream, is_relaxed: bool) -> Result {
        require(self.capture_of(stream)?.is_none(), Error::IllegalState)?;
        require(stream != Stream::LEGACY, Error::StreamCaptureUnsupported)?;
        let capture = ActiveCapture {
            graph: Graph(self.new_handle()),
            streams: vec![stream],
            before: Default::default(),
            is_relaxed,
            thread: self.thread,
            is_invalid: false,
        };
        self.context().graphs.insert(capture.graph, Vec::new());
        self.context().captures.push(capture);
        Ok(())
    }

    fn end_capture(&mut self, stream: Stream, output: Out<Graph>) -> Result {
        let index = self.capture_of(stream)?.ok_or(Error::IllegalState)?;
        let began_it = self.context().captures[index].streams[0] == stream;
        require(began_it, Error::StreamCaptureUnmatched)?;
        let capture = self.context().captures.remove(index);
        if capture.is_invalid {
            self.put(output, Graph(0))?;
            return Err(Error::StreamCaptureInvalidated.into());
        }
        if !capture.is_joined() {
            self.put(output, Graph(0))?;
            return Err(Error::StreamCaptureUnjoined.into());
        }
        self.put(output, capture.graph)
    }

    /// The index of the capture that a stream is part of.
    pub(super) fn capture_of(&self, stream: Stream) -> Result<Option<usize>> {
        self.settings_of(stream)?;
        Ok(self.find_capture(|capture| capture.streams.contains(&stream)))
    }

    fn find_capture(&self, is_wanted: impl Fn(&ActiveCapture) -> bool) -> Option<usize> {
        self.emulator.context.captures.iter().position(is_wanted)
    }

    pub(super) fn captured_point(&self, stream: Stream) -> Result<Option<CapturedPoint>> {
        let Some(index) = self.capture_of(stream)? else {
            return Ok(None);
        };
        let capture = &self.emulator.context.captures[index];
        Ok(Some(CapturedPoint {
            graph: capture.graph,
            before: capture.before.get(&stream).cloned().unwrap_or_default(),
        }))
    }

    /// The capture in which an event was recorded, if that is still going on.
    fn capture_holding(&self, event: &EventState) -> Option<usize> {
        let graph = event.capture.as_ref()?.graph;
        self.find_capture(|capture| capture.graph == graph)
    }

    /// `cudaStreamCaptureStatus`
    pub(super) fn capture_status(&self, stream: Stream) -> Result<u32> {
        let status = match self.capture_of(stream)? {
            None => 0,
            Some(index) if self.emulator.context.captures[index].is_invalid => 2,
            Some(_) => 1,
        };
        Ok(status)
    }

    /// Waiting for an event that was recorded in a capture draws a stream into that capture.
    pub(super) fn join_capture(&mut self, stream: Stream, event: EventState) -> Result {
        let own = self.capture_of(stream)?;
        let theirs = self.capture_holding(&event);
        let (Some(index), Some(point)) = (theirs, &event.capture) else {
            if event.recorded.is_some() && event.capture.is_none() {
                return self.invalidate(own, Error::StreamCaptureIsolation);
            }
            return Ok(());
        };
        if own != theirs {
            self.invalidate(own, Error::StreamCaptureMerge)?;
            self.context().captures[index].streams.push(stream);
        }
        let before = self.context().captures[index]
            .before
            .entry(stream)
            .or_default();
        for (&other, &count) in &point.before {
            let known = before.entry(other).or_default();
            *known = count.max(*known);
        }
        Ok(())
    }

    /// Fails, and spoils the capture, if there is one.
    fn invalidate(&mut self, capture: Option<usize>, error: Error) -> Result {
        let Some(index) = capture else {
            return Ok(());
        };
        self.context().captures[index].is_invalid = true;
        Err(error.into())
    }

    /// For a call that can't be captured, such as an allocation.
    pub(super) fn forbid_in_capture(&mut self) -> Result {
        let own = self.find_capture(|capture| !capture.is_relaxed && capture.thread == self.thread);
        self.invalidate(own, Error::StreamCaptureUnsupported)
    }

    pub(super) fn refuse_to_wait_for_capture(&mut self, stream: Stream) -> Result {
        self.invalidate(self.capture_of(stream)?, Error::StreamCaptureUnsupported)
    }

    pub(super) fn refuse_to_wait_for_captured(&mut self, event: &EventState) -> Result {
        self.invalidate(self.capture_holding(event), Error::CapturedEvent)
    }

    pub(super) fn refuse_to_wait_for_any_capture(&mut self) -> Result {
        self.invalidate(self.find_capture(|_| true), Error::StreamCaptureUnsupported)
    }

    pub(super) fn enqueue(&mut self, stream: Stream, work: Vec<StreamWork>) -> Result {
        if let Some(index) = self.capture_of(stream)? {
            let ActiveCapture {
                graph, is_invalid, ..
            } = self.context().captures[index];
            require(!is_invalid, Error::StreamCaptureInvalidated)?;
            if !work.is_empty() {
                self.add_node(graph, work)?;
                let before = self.context().captures[index]
                    .before
                    .entry(stream)
                    .or_default();
                *before.entry(stream).or_default() += 1;
            }
            return Ok(());
        }
        // The legacy stream waits for every blocking stream, which a capture can't express.
        if stream == Stream::LEGACY {
            let is_blocking = |&stream: &Stream| {
                self.settings_of(stream)
                    .is_ok_and(|settings| settings.flags == 0)
            };
            let awaited = self.find_capture(|capture| capture.streams.iter().any(is_blocking));
            self.invalidate(awaited, Error::StreamCaptureImplicit)?;
        }
        self.start_job(stream, work, None);
        Ok(())
    }
}
