//! The work of a graph, captured from streams or added node by node, with the order that the graph keeps.

use std::collections::HashMap;
use std::rc::Rc;

use cuwhy_cuda::{Node, Stream};

use super::timeline::{StreamClock, StreamStep, Timeline};
use super::work::{Clash, PieceOfWork};

/// Later nodes are left out.
pub(super) const NODE_LIMIT: usize = 128;

#[derive(Clone)]
pub(super) struct CapturedNode {
    step: StreamStep,
    clock: StreamClock,
    pub work: Rc<PieceOfWork>,
}

pub(super) struct OpenCapture {
    /// Tells it from earlier ones.
    pub number: u64,
    /// It has the streams that are part of the capture.
    pub timeline: Timeline,
    pub nodes: Vec<CapturedNode>,
}

impl OpenCapture {
    pub(super) fn begin(stream: Stream, number: u64) -> Self {
        let mut timeline = Timeline::default();
        timeline.create(stream, true);
        Self {
            number,
            timeline,
            nodes: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, work: Rc<PieceOfWork>) {
        let (step, clock) = self.timeline.step(work.stream, &StreamClock::default());
        if self.nodes.len() < NODE_LIMIT {
            self.nodes.push(CapturedNode { step, clock, work });
        }
    }
}

/// Each of its nodes counts as a stream of its own.
#[derive(Default)]
pub(super) struct BuiltGraph {
    timeline: Timeline,
    clocks: HashMap<Node, StreamClock>,
    pub nodes: Vec<CapturedNode>,
}

impl BuiltGraph {
    /// `None` if it has too many nodes, or this one waits for one that is not known.
    pub(super) fn add(&mut self, node: Node, after: &[Node], work: Rc<PieceOfWork>) -> Option<()> {
        let mut awaited = StreamClock::default();
        for earlier in after {
            awaited.join(self.clocks.get(earlier)?);
        }
        self.timeline.create(Stream(node.0), true);
        let (step, clock) = self.timeline.step(Stream(node.0), &awaited);
        self.clocks.insert(node, clock.clone());
        self.nodes.push(CapturedNode { step, clock, work });
        (self.nodes.len() <= NODE_LIMIT).then_some(())
    }
}

pub(super) fn race_within(nodes: &[CapturedNode]) -> Option<Clash> {
    for (index, later) in nodes.iter().enumerate() {
        for earlier in nodes[..index]
            .iter()
            .filter(|earlier| !later.clock.is_after(earlier.step))
        {
            if let Some(clash) = Clash::between(&earlier.work, &later.work) {
                return Some(Clash {
                    is_within_a_graph: true,
                    ..clash
                });
            }
        }
    }
    None
}
