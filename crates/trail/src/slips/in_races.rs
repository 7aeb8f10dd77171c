//! Finds the slip that gives two threads one index: `gridDim` for `blockDim`, or the other way round.

use cuwhy_debuginfo::operator::Operator;
use cuwhy_evidence::{NamedValue, Slip, SlipChange, ThreadNumber, TrailTopic};

use super::Change;
use crate::graph::{CodeSpot, Graph, Making, NodeId};
use crate::inquiry::Inquiry;
use crate::kernel::{self, DeviceInput, KernelEdit, LaunchValues, Survey, Watch};

/// What all of one race's surveys may do, in steps of one thread.
const SURVEY_WORK: u64 = 10_000_000;

/// One factor of a product, and what the usual index or stride has in its place.
struct Mixup {
    place: usize,
    written: ThreadNumber,
    usual: ThreadNumber,
}

fn mixup(graph: &Graph, id: NodeId) -> Option<Mixup> {
    use ThreadNumber::{Block, BlockSize, GridSize};
    let node = graph[id];
    if node.making != Making::Compute(Operator::Multiply) {
        return None;
    }
    let factor = |place: usize| match graph[graph.number_behind(node.inputs[place]?)].making {
        Making::Thread(number) => Some(number),
        _ => None,
    };
    for place in 0..2 {
        let written = factor(place)?;
        let usual = match (written, factor(1 - place)?) {
            (GridSize(axis), Block(other) | GridSize(other)) if axis == other => BlockSize(axis),
            (BlockSize(axis), BlockSize(other)) if axis == other => GridSize(axis),
            _ => continue,
        };
        return Some(Mixup {
            place,
            written,
            usual,
        });
    }
    None
}

fn named(number: ThreadNumber, launch: &LaunchValues) -> NamedValue {
    let value = match number {
        ThreadNumber::GridSize(axis) => launch.grid()[usize::from(axis)],
        ThreadNumber::BlockSize(axis) => launch.block()[usize::from(axis)],
        _ => 0,
    };
    NamedValue {
        name: Some(number.name()),
        value: value.into(),
    }
}

impl Inquiry<'_> {
    /// The change to a racing access's index after which no thread overwrites another's result.
    pub(crate) fn shared_index(
        &mut self,
        launch: &LaunchValues,
        watch: Watch,
        address: NodeId,
    ) -> Option<Slip> {
        let mut work = SURVEY_WORK;
        for id in self.complete(&[address]) {
            let Some(mixup) = mixup(self.graph(), id) else {
                continue;
            };
            let CodeSpot::Gpu(step) = self.graph()[id].position.spot else {
                continue;
            };
            let edit = KernelEdit {
                steps: [step as usize].into_iter().collect(),
                change: Some(Change::Input {
                    place: mixup.place,
                    other: DeviceInput::Thread(mixup.usual),
                }),
            };
            let before = self.whole_survey(launch, &KernelEdit::default(), watch, &mut work)?;
            let after = self.whole_survey(launch, &edit, watch, &mut work)?;
            let stays_inside = after.tallies.values().all(|tally| tally.misses == 0);
            if before.collisions > 0 && after.collisions == 0 && stays_inside {
                return Some(Slip {
                    at: self.line_of(id)?.at,
                    topic: TrailTopic::Index,
                    change: SlipChange::Variable {
                        old: named(mixup.written, launch),
                        new: named(mixup.usual, launch),
                    },
                    fits_exactly: false,
                });
            }
        }
        None
    }

    fn whole_survey(
        &mut self,
        launch: &LaunchValues,
        edit: &KernelEdit,
        watch: Watch,
        work: &mut u64,
    ) -> Option<Survey> {
        let survey = self.on_gpu(launch.at, |code, graph, memory| {
            kernel::survey(code, launch, graph, memory, (edit, Some(watch)), work)
        });
        survey.filter(|survey| !survey.is_cut_short)
    }
}
