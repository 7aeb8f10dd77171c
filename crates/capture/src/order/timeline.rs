//! A clock for each stream, which says how far it is ordered after each of the others.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use cuwhy_cuda::Stream;

use super::work::{Clash, PieceOfWork, overlap};

/// Older work is taken to be over.
const PENDING_LIMIT: usize = 128;

/// By the number of a stream: how many of its steps come before.
#[derive(Clone, Default)]
pub(super) struct StreamClock(Vec<u64>);

/// One step of one stream.
#[derive(Clone, Copy)]
pub(super) struct StreamStep {
    stream: usize,
    count: u64,
}

impl StreamClock {
    pub(super) fn join(&mut self, other: &Self) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        for (own, theirs) in self.0.iter_mut().zip(&other.0) {
            *own = (*own).max(*theirs);
        }
    }

    pub(super) fn is_after(&self, step: StreamStep) -> bool {
        self.0
            .get(step.stream)
            .is_some_and(|&count| count >= step.count)
    }
}

#[derive(Default)]
struct KnownStream {
    clock: StreamClock,
    ignores_the_legacy_stream: bool,
}

/// All of the CPU's threads count as one.
#[derive(Default)]
pub(super) struct Timeline {
    numbers: HashMap<Stream, usize>,
    streams: Vec<KnownStream>,
    cpu: StreamClock,
    /// What the CPU has not waited for, oldest first.
    pending: VecDeque<(StreamStep, Rc<PieceOfWork>)>,
}

impl Timeline {
    fn number_of(&mut self, stream: Stream) -> usize {
        let number = *self.numbers.entry(stream).or_insert(self.streams.len());
        if number == self.streams.len() {
            self.streams.push(KnownStream::default());
        }
        number
    }

    pub(super) fn stream_count(&self) -> usize {
        self.streams.len()
    }

    pub(super) fn has(&self, stream: Stream) -> bool {
        self.numbers.contains_key(&stream)
    }

    pub(super) fn create(&mut self, stream: Stream, is_non_blocking: bool) {
        let number = self.number_of(stream);
        self.streams[number].ignores_the_legacy_stream = is_non_blocking;
    }

    /// Puts a step in a stream, after `awaited` too. The clock includes that step.
    pub(super) fn step(
        &mut self,
        stream: Stream,
        awaited: &StreamClock,
    ) -> (StreamStep, StreamClock) {
        let legacy = self.number_of(Stream::LEGACY);
        let number = self.number_of(stream);
        let mut clock = self.streams[number].clock.clone();
        clock.join(&self.cpu);
        clock.join(awaited);
        if number == legacy {
            for other in self
                .streams
                .iter()
                .filter(|other| !other.ignores_the_legacy_stream)
            {
                clock.join(&other.clock);
            }
        } else if !self.streams[number].ignores_the_legacy_stream {
            clock.join(&self.streams[legacy].clock);
        }
        clock.0.resize(self.streams.len(), 0);
        clock.0[number] += 1;
        self.streams[number].clock = clock.clone();
        (
            StreamStep {
                stream: number,
                count: clock.0[number],
            },
            clock,
        )
    }

    pub(super) fn mark(&mut self, stream: Stream) -> StreamClock {
        self.step(stream, &StreamClock::default()).1
    }

    /// Gives its first race with earlier work.
    pub(super) fn submit(&mut self, work: Rc<PieceOfWork>) -> Option<Clash> {
        let (step, clock) = self.step(work.stream, &StreamClock::default());
        let mut unordered = self
            .pending
            .iter()
            .rev()
            .filter(|(step, _)| !clock.is_after(*step));
        let clash = unordered.find_map(|(_, earlier)| Clash::between(earlier, &work));
        if !work.touched.is_empty() {
            self.pending.push_back((step, work));
        }
        if self.pending.len() > PENDING_LIMIT {
            self.pending.pop_front();
        }
        clash
    }

    pub(super) fn cpu_awaits(&mut self, clock: &StreamClock) {
        self.cpu.join(clock);
        self.pending.retain(|(step, _)| !self.cpu.is_after(*step));
    }

    pub(super) fn cpu_awaits_stream(&mut self, stream: Stream) {
        let clock = self.mark(stream);
        self.cpu_awaits(&clock);
    }

    pub(super) fn cpu_awaits_all(&mut self) {
        self.pending.clear();
    }

    /// These addresses belong to a new block now. A pool has ordered the old one's work before it.
    pub(super) fn renew(&mut self, block: &Range<u64>) {
        self.pending.retain(|(_, work)| {
            work.touched
                .iter()
                .all(|touched| overlap(&touched.bytes, block).is_none())
        });
    }

    /// The latest first.
    pub(super) fn pending(&self) -> impl Iterator<Item = &Rc<PieceOfWork>> {
        self.pending.iter().rev().map(|(_, work)| work)
    }
}
