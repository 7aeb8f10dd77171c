//! Finds `gridDim` for `blockDim`, or the other way round, where that overruns nothing. Two threads then get one
//! index, and other elements get no thread.

use cuwhy_debuginfo::operator::Operator;
use cuwhy_evidence::{Address, NamedValue, Slip, SlipChange, ThreadNumber, Trail, TrailTopic};

use super::Change;
use crate::graph::Making;
use crate::history::Deed;
use crate::inquiry::Inquiry;
use crate::kernel::{
    self, DeviceAction, DeviceInput, KernelCode, KernelEdit, LaunchValues, Survey, ThreadPlace,
    Watch,
};

/// What the surveys of one launch may do, in steps of one thread.
const SURVEY_WORK: u64 = 10_000_000;
/// So many of the latest launches may have been meant to fill a block.
const LAUNCHES: usize = 4;

/// One factor of a product, and what the usual index or stride has in its place.
struct Mixup {
    place: usize,
    written: ThreadNumber,
    usual: ThreadNumber,
}

fn mixup(code: &KernelCode, step: usize) -> Option<Mixup> {
    use ThreadNumber::{Block, BlockSize, GridSize};
    let DeviceAction::Compute {
        making: Making::Compute(Operator::Multiply),
        inputs,
        ..
    } = &code.steps[step].action
    else {
        return None;
    };
    let factor = |place: usize| code.thread_number_in(step, inputs.get(place)?.0);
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
    /// The change after which no thread overwrites another's result, where some did.
    pub(crate) fn shared_index(
        &mut self,
        launch: &LaunchValues,
        racer: ThreadPlace,
    ) -> Option<Slip> {
        self.telling_mixup(launch, racer, |before, _| before.collisions > 0)
    }

    /// For GPU memory that was never set: the change after which a launch comes to it.
    pub fn unset_memory(mut self, address: Address) -> Trail {
        let calls = self.history().calls_before(self.graph().now());
        let launches = calls.filter(|(_, call)| matches!(call.deed, Deed::Launch(_)));
        let latest: Vec<_> = launches.map(|(index, _)| index).take(LAUNCHES).collect();
        let mut trail = Trail::default();
        for index in latest {
            if let Some(launch) = self.followed_launch(index)
                && let Some(slip) = self.skipped_index(&launch, address)
            {
                trail.slips.push(slip);
                break;
            }
        }
        trail
    }

    fn skipped_index(&mut self, launch: &LaunchValues, address: Address) -> Option<Slip> {
        let owner = launch.owner_of(address.0)?;
        let offset = address.0.wrapping_sub(owner) as i64;
        let reaches_it = |survey: &Survey| {
            let reach = survey.reaches.get(&owner);
            reach.is_some_and(|reach| (reach.low..reach.high).contains(&offset))
        };
        let first = ThreadPlace {
            block: [0; 3],
            thread: [0; 3],
        };
        self.telling_mixup(launch, first, |before, after| {
            let covers_more = after.covered.get(&owner) > before.covered.get(&owner);
            reaches_it(after) && (covers_more || !reaches_it(before))
        })
    }

    /// One that leaves the launch sound, and that `helps` between a survey without it and one with it.
    fn telling_mixup(
        &mut self,
        launch: &LaunchValues,
        place: ThreadPlace,
        helps: impl Fn(&Survey, &Survey) -> bool,
    ) -> Option<Slip> {
        let mut work = SURVEY_WORK;
        for step in self.code.functions[launch.kernel].steps.clone() {
            let Some(mixup) = mixup(&self.code, step) else {
                continue;
            };
            let edit = KernelEdit {
                steps: [step].into_iter().collect(),
                change: Some(Change::Input {
                    place: mixup.place,
                    other: DeviceInput::Thread(mixup.usual),
                }),
            };
            // Only a survey that watches a step counts bytes and collisions.
            let watch = Watch {
                step,
                place,
                owner: None,
                ends_at_fault: false,
            };
            let before = self.whole_survey(launch, &KernelEdit::default(), watch, &mut work)?;
            let after = self.whole_survey(launch, &edit, watch, &mut work)?;
            let stays_inside = after.tallies.values().all(|tally| tally.misses == 0);
            if stays_inside && after.collisions == 0 && helps(&before, &after) {
                return Some(Slip {
                    at: self.line_of_step(step)?,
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
