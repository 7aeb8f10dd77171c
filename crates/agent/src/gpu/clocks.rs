//! How far each stream is ordered after each of the others. Where that is in doubt, it is taken to be.

use cuwhy_cuda::{Event, Stream};

use crate::hash;

const STREAMS: usize = 64;
const EVENT_BITS: u32 = 8;

/// A stream's place in a clock. The default streams, and all that wait for them, count as one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct StreamNumber(pub usize);

impl StreamNumber {
    pub(super) const DEFAULT: Self = Self(0);
}

/// For each stream, the time up to which its work comes before.
type Clock = [u64; STREAMS];

/// All zeros is the start of a run.
pub(super) struct Clocks {
    /// Counts the pieces of work that were given a time.
    now: u64,
    /// The streams that have been met, each with its number.
    streams: [(Stream, StreamNumber); STREAMS],
    stream_count: usize,
    clocks: [Clock; STREAMS],
    /// All of the CPU's threads count as one.
    cpu: Clock,
    /// All work up to this time is over.
    finished: u64,
    /// One that shares its place with a later one is forgotten.
    events: [(Event, Clock); 1 << EVENT_BITS],
}

fn join(clock: &mut Clock, other: &Clock) {
    for (own, theirs) in clock.iter_mut().zip(other) {
        *own = (*own).max(*theirs);
    }
}

impl Clocks {
    /// `None` if there are too many.
    pub(super) fn number_of(
        &mut self,
        stream: Stream,
        is_non_blocking: impl FnOnce() -> bool,
    ) -> Option<StreamNumber> {
        if stream == Stream::LEGACY || stream == Stream::PER_THREAD {
            return Some(StreamNumber::DEFAULT);
        }
        let mut known = self.streams.iter().take(self.stream_count);
        if let Some(&(_, number)) = known.find(|(handle, _)| *handle == stream) {
            return Some(number);
        }
        let place = self.stream_count;
        if place + 1 >= STREAMS {
            return None;
        }
        let number = if is_non_blocking() {
            StreamNumber(place + 1)
        } else {
            StreamNumber::DEFAULT
        };
        self.streams[place] = (stream, number);
        self.stream_count += 1;
        Some(number)
    }

    /// Their handles may be given out again, to streams of another sort.
    pub(super) fn forget_streams(&mut self) {
        self.finish_all();
        self.stream_count = 0;
    }

    /// For work that is given to a stream now.
    pub(super) fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    /// Of the end of what a stream has been given.
    fn end_of(&self, StreamNumber(stream): StreamNumber) -> Clock {
        let mut clock = self.clocks[stream % STREAMS];
        clock[stream % STREAMS] = self.now;
        clock
    }

    fn clock_of(&self, event: Event) -> Clock {
        match self.events[hash::place(event.0, EVENT_BITS)] {
            (known, clock) if known == event => clock,
            _ => [self.now; STREAMS],
        }
    }

    pub(super) fn record(&mut self, event: Event, stream: StreamNumber) {
        self.events[hash::place(event.0, EVENT_BITS)] = (event, self.end_of(stream));
    }

    pub(super) fn stream_awaits(&mut self, StreamNumber(stream): StreamNumber, event: Event) {
        let awaited = self.clock_of(event);
        join(&mut self.clocks[stream % STREAMS], &awaited);
    }

    pub(super) fn cpu_awaits_event(&mut self, event: Event) {
        let awaited = self.clock_of(event);
        join(&mut self.cpu, &awaited);
    }

    pub(super) fn cpu_awaits_stream(&mut self, stream: StreamNumber) {
        let awaited = self.end_of(stream);
        join(&mut self.cpu, &awaited);
    }

    pub(super) fn finish_all(&mut self) {
        self.finished = self.now;
    }

    /// Whether what `later` is given now waits for the work that `earlier` was given at that time.
    pub(super) fn is_ordered(&self, earlier: StreamNumber, time: u64, later: StreamNumber) -> bool {
        let index = earlier.0 % STREAMS;
        let awaited = self.clocks[later.0 % STREAMS][index];
        earlier == later || time <= awaited.max(self.cpu[index]).max(self.finished)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With three streams that ignore the default one, and the time of some work in the first.
    fn after_work() -> (Box<Clocks>, [StreamNumber; 3], u64) {
        // SAFETY: it is made of integers.
        let mut clocks: Box<Clocks> = unsafe { Box::new_zeroed().assume_init() };
        let streams = [16, 32, 48].map(|handle| clocks.number_of(Stream(handle), || true).unwrap());
        clocks.record(Event(8), streams[0]);
        let time = clocks.tick();
        (clocks, streams, time)
    }

    #[test]
    fn an_event_orders_only_what_came_before_it() {
        let (mut clocks, [first, second, third], time) = after_work();
        clocks.stream_awaits(second, Event(8));
        assert!(!clocks.is_ordered(first, time, second));
        assert!(clocks.is_ordered(first, time, first));

        clocks.record(Event(8), first);
        clocks.stream_awaits(second, Event(8));
        assert!(clocks.is_ordered(first, time, second));
        assert!(!clocks.is_ordered(first, time, third));

        clocks.record(Event(24), second);
        clocks.stream_awaits(third, Event(24));
        assert!(clocks.is_ordered(first, time, third));
    }

    #[test]
    fn the_cpus_wait_orders_all_later_work_after_that_stream_alone() {
        let (mut clocks, [first, second, third], time) = after_work();
        clocks.cpu_awaits_stream(third);
        assert!(!clocks.is_ordered(first, time, second));
        clocks.cpu_awaits_stream(first);
        assert!(clocks.is_ordered(first, time, second));
    }

    #[test]
    fn an_unknown_event_and_a_blocking_stream_order_everything() {
        let (mut clocks, [first, second, _], time) = after_work();
        clocks.stream_awaits(second, Event(4096));
        assert!(clocks.is_ordered(first, time, second));
        assert!(clocks.number_of(Stream(64), || false) == Some(StreamNumber::DEFAULT));
    }
}
