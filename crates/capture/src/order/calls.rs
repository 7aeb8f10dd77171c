//! Turns each call that has succeeded into steps of the streams.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;
use std::rc::Rc;

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_cuda::effect::{
    Awaited, Content, Creation, GivenAs, LaunchForm, MemoryMapping, Ordering, Region,
    StreamCapture, Transfer,
};
use cuwhy_cuda::{Address, Api, Effect, Event, Executable, Graph, Memory, Side, Stream, Timing};
use cuwhy_emulator::{Footprint, Touched};
use cuwhy_evidence::{MemoryAction, Stack, StreamActor};

use super::graphs::{BuiltGraph, CapturedNode, NODE_LIMIT, OpenCapture, race_within};
use super::timeline::{StreamClock, Timeline};
use super::work::{Clash, PieceOfWork, WorkSide};
use crate::ledger::{RawCall, RemoteLedger};
use crate::os::Pid;

const STREAM_LIMIT: usize = 512;
/// Each thread's own stream is known by this plus the thread's number.
const THREAD_STREAMS: u64 = 1 << 63;

pub(crate) struct MadeCall<'a> {
    pub call: &'a RawCall,
    pub thread: Pid,
    pub ledger: RemoteLedger<'a>,
    /// The kernels that it has run, as far as they are known, each with what it touched.
    pub kernels: Vec<(PieceOfWork, bool)>,
}

struct RecordedEvent {
    clock: StreamClock,
    capture: Option<u64>,
}

#[derive(Default)]
pub(crate) struct StreamOrder {
    timeline: Timeline,
    events: HashMap<Event, RecordedEvent>,
    captures: Vec<OpenCapture>,
    graphs: HashMap<Graph, Vec<CapturedNode>>,
    built_graphs: HashMap<Graph, BuiltGraph>,
    executables: HashMap<Executable, Vec<CapturedNode>>,
    /// The ends of pinned and managed blocks, by their starts.
    reachable_by_cpu: BTreeMap<u64, u64>,
    /// The same for blocks from a pool.
    pooled: HashMap<u64, u64>,
    clashes: Vec<Clash>,
}

impl PieceOfWork {
    /// `content` is what decides the values that it stores. Its stream is filled in later.
    pub(crate) fn of_kernel(
        name: String,
        (sequence, stack): (u64, u16),
        content: impl Hash,
        footprint: Footprint,
    ) -> (Self, bool) {
        let work = Self {
            content: hash((&name, content)),
            actor: StreamActor::Kernel(name),
            sequence,
            stack,
            stream: Stream::LEGACY,
            releases: false,
            touched: if footprint.signals {
                Vec::new()
            } else {
                footprint.touched
            },
        };
        (work, footprint.signals)
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn touch(bytes: Range<u64>, writes: bool) -> Touched {
    let action = if writes {
        MemoryAction::Write
    } else {
        MemoryAction::Read
    };
    Touched {
        bytes,
        action,
        stack: Stack::default(),
    }
}

impl MadeCall<'_> {
    fn identify(&self, stream: Stream) -> Stream {
        if stream == Stream::PER_THREAD {
            Stream(THREAD_STREAMS + self.thread as u64)
        } else {
            stream
        }
    }

    fn stream(&self) -> Option<Stream> {
        Some(self.identify(self.call.invocation.stream_of_effect(&self.ledger)?))
    }

    fn work(&self, stream: Stream, touched: Vec<Touched>) -> PieceOfWork {
        PieceOfWork {
            actor: StreamActor::Call(self.call.invocation.function.public_name().into()),
            sequence: self.call.sequence,
            stack: self.call.stack,
            stream,
            releases: false,
            content: self.call.sequence,
            touched,
        }
    }
}

impl StreamOrder {
    /// `None` if the order can't be followed from here on.
    pub(crate) fn follow(&mut self, made: MadeCall) -> Option<Vec<Clash>> {
        let call = &made.call.invocation;
        let timing = call.function.timing;
        if timing.is_in_a_graph() {
            // A node that records an event, or waits for one, orders streams at each launch.
            if matches!(call.effect, Effect::Order(ordering) if !matches!(ordering, Ordering::Nothing))
            {
                return None;
            }
            if self.add_node(&made).is_none() {
                self.forget_graphs();
            }
            return Some(Vec::new());
        }
        if matches!(timing, Timing::AfterDevice | Timing::InAllStreams) {
            self.timeline.cpu_awaits_all();
        }
        match call.effect {
            Effect::Allocate(allocation) => {
                let block = allocation.block(&call.arguments, &made.ledger);
                if let Some(block) = block {
                    self.allocated(
                        block.start.0..(block.start + block.size).0,
                        allocation.memory,
                        timing,
                    );
                }
            }
            Effect::Free(deallocation) => self.freed(&made, call.get(deallocation.pointer)),
            Effect::Map(MemoryMapping::Register { start, size }) => {
                self.reachable_by_cpu
                    .insert(call.get(start).0, (call.get(start) + call.get(size)).0);
            }
            Effect::Map(MemoryMapping::Unregister(start)) => {
                self.reachable_by_cpu.remove(&call.get(start).0);
                self.timeline.cpu_awaits_all();
            }
            Effect::Transfer(transfer) => self.transfer(&made, &transfer)?,
            Effect::Launch(form) => self.launch(made, form)?,
            Effect::Order(ordering) => self.order(&made, ordering)?,
            Effect::Wait(awaited) | Effect::Poll(awaited) => self.wait(&made, awaited),
            // The function may tell any thread that the work before it is done.
            Effect::Callback(_) => self.timeline.cpu_awaits_stream(made.stream()?),
            Effect::Capture(_) if call.function.api == Api::Driver => return None,
            Effect::Serve(service) if service.does_work() => return None,
            Effect::Capture(capture) => self.capture(&made, capture)?,
            Effect::Create(creation) => self.create(&made, creation)?,
            Effect::Graph(_) => self.forget_graphs(),
            Effect::Context(_) | Effect::Unfollowed | Effect::AnyNode(_) => {
                self.timeline.cpu_awaits_all()
            }
            _ => {}
        }
        (self.timeline.stream_count() <= STREAM_LIMIT).then(|| std::mem::take(&mut self.clashes))
    }

    /// `None` unless the call adds a node whose place in its graph, and whose sort of work, are known.
    fn add_node(&mut self, made: &MadeCall) -> Option<()> {
        let call = &made.call.invocation;
        let Timing::NewNode {
            node,
            graph,
            after,
            after_count,
        } = call.function.timing
        else {
            return None;
        };
        let work = match call.effect {
            Effect::Transfer(transfer) => self.work_of(made, &transfer, Stream::LEGACY).0,
            Effect::Launch(_) if let [(work, _)] = &made.kernels[..] => work.clone(),
            Effect::Launch(_) | Effect::Order(_) => made.work(Stream::LEGACY, Vec::new()),
            _ => return None,
        };
        let mut awaited = Vec::new();
        for index in 0..call.get(after_count).min(NODE_LIMIT as u64) {
            awaited.push(call.get(after).element(index, &made.ledger).ok()?);
        }
        let node = call.get(node).read(&made.ledger).ok()?;
        self.built_graphs
            .get_mut(&call.get(graph))?
            .add(node, &awaited, work.into())
    }

    fn forget_graphs(&mut self) {
        self.built_graphs.clear();
        self.graphs.clear();
        self.executables.clear();
    }

    pub(crate) fn is_reachable_by_cpu(&self, address: u64) -> bool {
        let below = self.reachable_by_cpu.range(..=address).next_back();
        below.is_some_and(|(_, &end)| address < end)
    }

    /// Whether a call's work goes into a graph, and so does not run now.
    pub(crate) fn is_captured(&self, made: &MadeCall) -> bool {
        made.call.invocation.function.timing.is_in_a_graph()
            || made
                .stream()
                .is_some_and(|stream| self.capture_of(stream).is_some())
    }

    fn capture_of(&self, stream: Stream) -> Option<usize> {
        self.captures
            .iter()
            .position(|capture| stream != Stream::LEGACY && capture.timeline.has(stream))
    }

    fn submit(&mut self, work: PieceOfWork) {
        match self.capture_of(work.stream) {
            Some(index) => self.captures[index].add(work.into()),
            None => self.clashes.extend(self.timeline.submit(work.into())),
        }
    }

    fn allocated(&mut self, block: Range<u64>, memory: Memory, timing: Timing) {
        self.timeline.renew(&block);
        if timing.is_deferred() {
            self.pooled.insert(block.start, block.end);
            // A graph gives one address to several blocks, and orders them by itself.
            for capture in &mut self.captures {
                capture.nodes.clear();
            }
        } else if memory != Memory::Device {
            self.reachable_by_cpu.insert(block.start, block.end);
        }
    }

    fn freed(&mut self, made: &MadeCall, Address(start): Address) {
        self.reachable_by_cpu.remove(&start);
        if let Some(end) = self.pooled.remove(&start)
            && let Some(stream) = made.stream()
        {
            let work = made.work(stream, vec![touch(start..end, true)]);
            self.submit(PieceOfWork {
                releases: true,
                ..work
            });
        }
    }

    /// Also says whether the call returns only once that is done.
    fn work_of(&self, made: &MadeCall, transfer: &Transfer, stream: Stream) -> (PieceOfWork, bool) {
        let call = &made.call.invocation;
        let mut work = made.work(stream, Vec::new());
        let mut cpu_waits = matches!(call.function.timing, Timing::Blocking);
        // Of a batch or a volume, the first row is enough to be sure of.
        for piece in transfer
            .pieces(&call.arguments, &made.ledger)
            .flatten()
            .take(1)
        {
            work.content = match piece.source {
                Content::Pattern { value, size } => hash((value, size.0)),
                Content::Region(Region::Memory(from))
                    if let Region::Memory(to) = piece.destination =>
                {
                    to.start().0.wrapping_sub(from.start().0)
                }
                Content::Region(_) => work.content,
            };
            for span in piece
                .spans()
                .filter(|span| !matches!(span.given, GivenAs::Symbol(_)))
            {
                let is_shared_with_cpu = self.is_reachable_by_cpu(span.address.0);
                let is_on_gpu = span.side == Side::Device
                    || made.ledger.cuda().live_containing(span.address).is_some();
                if is_shared_with_cpu || is_on_gpu {
                    let length = span.length.min(piece.volume.width);
                    work.touched.push(touch(
                        span.address.0..(span.address + length).0,
                        span.is_written,
                    ));
                }
                // CUDA is done with pageable memory when it returns, and with a plain `cudaMemset` of the CPU's.
                let is_plain_fill =
                    is_shared_with_cpu && matches!(call.function.timing, Timing::InDefaultStream);
                cpu_waits |=
                    span.is_written && (is_plain_fill || !(is_shared_with_cpu || is_on_gpu));
            }
        }
        (work, cpu_waits)
    }

    fn transfer(&mut self, made: &MadeCall, transfer: &Transfer) -> Option<()> {
        let stream = made.stream()?;
        let (work, cpu_waits) = self.work_of(made, transfer, stream);
        self.submit(work);
        if cpu_waits && self.capture_of(stream).is_none() {
            self.timeline.cpu_awaits_stream(stream);
        }
        Some(())
    }

    fn launch(&mut self, made: MadeCall, form: LaunchForm) -> Option<()> {
        let stream = made.stream()?;
        let mut signals = made.kernels.iter().any(|(_, signals)| *signals);
        let mut works: Vec<_> = made.kernels.iter().map(|(work, _)| work.clone()).collect();
        if let LaunchForm::Graph(executable) = form {
            let nodes = self.executables.get(&made.call.invocation.get(executable));
            let mut nodes = nodes.cloned().unwrap_or_default();
            // The emulator learns what a kernel touches only now.
            for node in &mut nodes {
                if let Some(index) = works
                    .iter()
                    .position(|work| work.sequence == node.work.sequence)
                {
                    node.work = Rc::new(PieceOfWork {
                        stream: node.work.stream,
                        ..works.remove(index)
                    });
                }
            }
            self.clashes.extend(race_within(&nodes));
            works.extend(nodes.iter().map(|node| PieceOfWork::clone(&node.work)));
            // On a GPU, its nodes may call back or signal unseen.
            signals |= made.kernels.is_empty() && nodes.is_empty();
        } else if works.is_empty() {
            works.push(made.work(stream, Vec::new()));
        }
        for work in works {
            self.submit(PieceOfWork { stream, ..work });
        }
        // Such a kernel may wait for any other work, and may tell anybody of its own stream's.
        if signals {
            self.timeline.cpu_awaits_all();
        }
        Some(())
    }

    fn order(&mut self, made: &MadeCall, ordering: Ordering) -> Option<()> {
        let call = &made.call.invocation;
        let stream = made.stream()?;
        let capture = self.capture_of(stream);
        match ordering {
            Ordering::RecordEvent { event, .. } => {
                let clock = match capture {
                    Some(index) => self.captures[index].timeline.mark(stream),
                    None => self.timeline.mark(stream),
                };
                let capture = capture.map(|index| self.captures[index].number);
                self.events
                    .insert(call.get(event), RecordedEvent { clock, capture });
            }
            Ordering::WaitForEvent { event, .. } => match self.events.get(&call.get(event)) {
                Some(RecordedEvent {
                    clock,
                    capture: None,
                }) if capture.is_none() => {
                    self.timeline.step(stream, clock);
                }
                Some(RecordedEvent {
                    clock,
                    capture: number,
                }) => {
                    let open = self
                        .captures
                        .iter_mut()
                        .find(|open| Some(open.number) == *number)?;
                    open.timeline.create(stream, true);
                    open.timeline.step(stream, clock);
                }
                None => self.timeline.cpu_awaits_all(),
            },
            Ordering::WaitForOutside | Ordering::SignalOutside | Ordering::Nothing => return None,
        }
        Some(())
    }

    fn wait(&mut self, made: &MadeCall, awaited: Awaited) {
        let call = &made.call.invocation;
        match awaited {
            Awaited::Stream(stream) => self
                .timeline
                .cpu_awaits_stream(made.identify(call.stream(stream))),
            Awaited::Event(event)
                if let Some(RecordedEvent {
                    clock,
                    capture: None,
                }) = self.events.get(&call.get(event)) =>
            {
                self.timeline.cpu_awaits(clock)
            }
            _ => self.timeline.cpu_awaits_all(),
        }
    }

    fn capture(&mut self, made: &MadeCall, capture: StreamCapture) -> Option<()> {
        let call = &made.call.invocation;
        match capture {
            StreamCapture::Begin { stream, .. } => {
                self.captures.push(OpenCapture::begin(
                    made.identify(call.stream(stream)),
                    made.call.sequence,
                ));
            }
            StreamCapture::End { stream, graph } => {
                let ended = self
                    .captures
                    .remove(self.capture_of(made.identify(call.stream(stream)))?);
                self.graphs
                    .insert(call.get(graph?).read(&made.ledger).ok()?, ended.nodes);
            }
            StreamCapture::BeginInGraph(_) => return None,
        }
        Some(())
    }

    fn create(&mut self, made: &MadeCall, creation: Creation) -> Option<()> {
        const NON_BLOCKING: u32 = 1;
        let call = &made.call.invocation;
        let handle = call
            .get(creation.handle().argument)
            .read(&made.ledger)
            .ok()?;
        match creation {
            Creation::Stream { flags, .. } => {
                let is_non_blocking =
                    flags.is_some_and(|flags| call.get(flags) & NON_BLOCKING != 0);
                self.timeline.create(Stream(handle), is_non_blocking);
            }
            // Waiting for one that has not been recorded waits for nothing.
            Creation::Event { .. } => {
                self.events.insert(
                    Event(handle),
                    RecordedEvent {
                        clock: StreamClock::default(),
                        capture: None,
                    },
                );
            }
            Creation::Graph { copy_of, .. } => {
                self.graphs.remove(&Graph(handle));
                self.built_graphs.remove(&Graph(handle));
                if copy_of.is_none() {
                    self.built_graphs
                        .insert(Graph(handle), BuiltGraph::default());
                }
            }
            Creation::Executable { graph, .. } => {
                let built = self
                    .built_graphs
                    .get(&call.get(graph))
                    .map(|built| &built.nodes);
                let nodes = self.graphs.get(&call.get(graph)).or(built).cloned();
                self.executables
                    .insert(Executable(handle), nodes.unwrap_or_default());
            }
            Creation::Array { .. }
            | Creation::DriversArray { .. }
            | Creation::Levels { .. }
            | Creation::Texture { .. }
            | Creation::Context { .. }
            | Creation::Other(_) => {}
        }
        Some(())
    }

    /// The unfinished work that touches memory which the CPU can reach: first what it writes.
    pub(crate) fn beside_the_cpu(&self) -> Vec<WorkSide> {
        let mut sides = Vec::new();
        for work in self
            .timeline
            .pending()
            .filter(|_| !self.reachable_by_cpu.is_empty())
        {
            for (range, touched) in work.touched.iter().enumerate() {
                if self.is_reachable_by_cpu(touched.bytes.start) {
                    sides.push(WorkSide {
                        work: work.clone(),
                        range,
                    });
                }
            }
        }
        sides.sort_by_key(|side| !side.writes());
        sides
    }
}
