//! Tries the usual slips at each step of an overrun, to see which would make the accesses fit.

mod candidates;
mod change;
mod counters;
mod describe;
mod evaluate;
mod fit;
mod in_arithmetic;
mod in_indices;
mod in_kernels;
mod in_loops;
mod in_variables;
mod likelihood;
mod trial;

use std::rc::Rc;

use cuwhy_evidence::{Bytes, Location, Slip, SlipChange, ThreadNumber, TrailTopic};

use self::candidates::Candidate;
pub(crate) use self::candidates::scale_of;
pub(crate) use self::change::Change;
use self::evaluate::Slice;
use self::trial::Trial;
use crate::graph::{Making, NodeId};
use crate::history::{MovedSpan, SizedBlock};
use crate::inquiry::Inquiry;
use crate::kernel::{LaunchValues, Watch};

/// A slip on another line that scores within this much of the best is a rival.
const MARGIN: i32 = 1;
/// A slip that scores less is unlikely in itself, and fits too loosely to make up for that.
const LEAST_SCORE: i32 = 8;
const RIVAL_LIMIT: usize = 4;

pub(crate) enum FaultyAccess {
    Kernel {
        launch: Rc<LaunchValues>,
        watch: Watch,
    },
    /// With the call's other end.
    Copy {
        others: Vec<(MovedSpan, SizedBlock)>,
    },
    Cpu,
}

/// An access that leaves its block.
pub(crate) struct Misfit {
    pub access: FaultyAccess,
    /// A node that was made by the access itself.
    pub at: NodeId,
    pub address: NodeId,
    /// Of a copy. Any other access has a fixed width.
    pub length: Option<NodeId>,
    pub width: u64,
    pub element: u64,
    pub block: SizedBlock,
    /// The branches that let it happen, innermost first.
    pub guards: Vec<NodeId>,
    /// The launch's sizes that bound its index.
    pub shape: Vec<NodeId>,
}

#[derive(Default)]
pub(crate) struct Verdict {
    /// The best, and its rivals.
    pub slips: Vec<Slip>,
    /// Each line on which some change helps, with that change's score.
    pub suspects: Vec<(Location, i32)>,
}

impl Inquiry<'_> {
    pub(crate) fn judge(&mut self, misfit: &Misfit) -> Verdict {
        let mut trial = Trial::new(self, misfit);
        let mut candidates = candidates::all(self, misfit, &trial);
        // The work that surveys may do is limited, so the likelier slips are tried first.
        candidates.sort_by_key(|candidate| -candidate.likelihood);
        let mut scored = Vec::new();
        for candidate in candidates {
            if let Some(outcome) = trial.run(self, &candidate) {
                scored.push((candidate.likelihood + outcome.score, outcome, candidate));
            }
        }
        scored.sort_by_key(|(score, _, candidate)| (-score, candidate.distance));

        let mut verdict = Verdict::default();
        let mut best: Option<(i32, bool)> = None;
        let mut telling = Vec::new();
        let mut sure_lines = Vec::new();
        for (score, outcome, candidate) in scored {
            if verdict.suspects.iter().all(|(at, _)| *at != candidate.at) {
                verdict.suspects.push((candidate.at.clone(), score));
            }
            if !outcome.is_telling || score < LEAST_SCORE {
                continue;
            }
            if !candidate.is_line_a_guess {
                sure_lines.push(candidate.at.clone());
            }
            let (top, is_unit) = *best.get_or_insert((score, candidate.is_unit()));
            // A missing unit can be put in anywhere on the way, and belongs where bytes are first meant.
            let is_same_slip = |(earlier, _): &(Candidate, bool)| {
                earlier.at == candidate.at || (is_unit && candidate.is_unit())
            };
            if score > top - MARGIN && !telling.iter().any(is_same_slip) {
                telling.push((candidate, outcome.is_exact));
            }
        }
        if telling
            .iter()
            .all(|(candidate, _)| sure_lines.contains(&candidate.at))
        {
            for (candidate, is_exact) in telling.iter().take(RIVAL_LIMIT) {
                verdict
                    .slips
                    .push(candidate.describe(self, misfit, *is_exact));
            }
        }
        if telling.is_empty() {
            verdict.slips.extend(self.outgrown_array(misfit, &trial));
        }
        verdict
    }

    /// For Triton. Each block takes an equal share of an array, the grid is just large enough for all of it, and
    /// nothing keeps the last block from the rest of its share.
    pub(crate) fn missing_mask(&mut self, misfit: &Misfit) -> Option<Slip> {
        let FaultyAccess::Kernel { launch, watch } = &misfit.access else {
            return None;
        };
        if !misfit.guards.is_empty() {
            return None;
        }
        let slice = Slice::new(self, &[misfit.address]);
        let behind_address = self.complete(&[misfit.address]);
        let offset = self.graph()[misfit.address]
            .value?
            .checked_sub(misfit.block.start)?;
        for axis in 0..3 {
            let blocks = u64::from(launch.grid()[usize::from(axis)]);
            let own = u64::from(watch.place.block[usize::from(axis)]);
            let is_its_number = |id: &&NodeId| {
                self.graph()[**id].making == Making::Thread(ThreadNumber::Block(axis))
            };
            let in_next_block: Vec<_> = behind_address
                .iter()
                .filter(is_its_number)
                .map(|&id| (id, own + 1))
                .collect();
            let next = slice
                .evaluate(self, None, &in_next_block)
                .value(self.graph(), misfit.address)?;
            let share = next.wrapping_sub(misfit.block.start).wrapping_sub(offset);
            let last_share = share.checked_mul(own)?..share.checked_mul(blocks)?;
            if own + 1 == blocks
                && last_share.start < misfit.block.bytes
                && misfit.block.bytes < last_share.end
                && offset < last_share.end
            {
                return Some(Slip {
                    at: self.line_of(misfit.at)?.at,
                    topic: TrailTopic::Guard,
                    change: SlipChange::Mask {
                        bound: misfit.block.bytes / misfit.element.max(1),
                    },
                    fits_exactly: true,
                });
            }
        }
        None
    }

    /// Each thread's loop runs far beyond an array whose size is fixed, by a count that it is given.
    fn outgrown_array(&mut self, misfit: &Misfit, trial: &Trial) -> Option<Slip> {
        let needed = trial
            .outgrown_to()
            .filter(|_| self.graph()[misfit.block.size].is_on_gpu())?;
        let behind_address = self.complete(&[misfit.address]);
        let behind_test = self.complete(&[*misfit.guards.first()?]);
        let graph = self.graph();
        let is_a_counter = behind_address
            .iter()
            .all(|&id| !matches!(graph[id].making, Making::Thread(_) | Making::Load));
        let is_count_given = behind_test.iter().any(|&id| !graph[id].is_on_gpu());
        let at = self
            .line_of(misfit.at)
            .filter(|_| is_a_counter && is_count_given)?
            .at;
        Some(Slip {
            at,
            topic: TrailTopic::Size,
            change: SlipChange::Enlarge(Bytes(needed)),
            fits_exactly: false,
        })
    }
}
