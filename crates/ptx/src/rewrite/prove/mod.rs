//! Writes the proof by which a launch may find that a kernel's accesses stay in their objects.
//!
//! Most indices are made of thread numbers, loop counters and arguments, whose ranges are known at
//! the launch. Where the whole proof holds the original kernel runs, at no cost. It never reports
//! anything: the accesses of the parts that fail are checked in a copy.

mod compact;
mod counters;
mod division;
mod loops;
mod placement;
mod ranges;
mod terms;
mod values;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use cuwhy_abi::proof::{ProofPart, ProofParts, ProofStep, RangeOperation, STEPS, StepIndex};
use cuwhy_evidence::ObjectKind;

use super::subjects::{Subject, SubjectId, Subjects};
use crate::origin::PointerRoot;
use placement::made_up_address;
use ranges::Prover;
use terms::{Facts, TermId};
use walk::{KernelWalk, Obligation};

/// It bounds the work.
const INSTRUCTION_LIMIT: usize = 50_000;

pub(super) struct Proof {
    pub steps: Vec<ProofStep>,
    /// An access is safe if all of its parts hold.
    parts: HashMap<SubjectId, ProofParts>,
}

impl Proof {
    pub(super) fn is_shown_by(&self, subject: &Subject, holding: ProofParts) -> bool {
        let parts = self.parts.get(&subject.id());
        parts.is_some_and(|&parts| !parts.has(ProofPart::UNPROVABLE) && holding.covers(parts))
    }
}

/// Accesses that differ only in their offsets need one step between them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Requirement {
    address: StepIndex,
    start: StepIndex,
    end: StepIndex,
    /// The alignment's logarithm.
    zeros: u8,
}

/// What shares a requirement.
struct Demands {
    /// The bytes that are used, counted from the address.
    used: Range<i64>,
    subjects: Vec<SubjectId>,
}

/// `passed` are the pointers whose bounds a launch looks up. `has_other_checks` says that the kernel
/// calls a function that needs some.
pub(super) fn proof<'a>(
    subjects: &'a Subjects<'a>,
    passed: &[[u32; 2]],
    has_other_checks: bool,
) -> Option<Proof> {
    if subjects.function.instructions.len() > INSTRUCTION_LIMIT {
        return None;
    }
    // The other half of the steps is left for the requirements.
    let mut prover = Prover::new(subjects, KernelWalk::through(subjects)?, STEPS / 2);
    let mut parts: HashMap<SubjectId, ProofParts> = HashMap::new();
    let mut requirements: BTreeMap<Requirement, Demands> = BTreeMap::new();
    let mut is_complete = !has_other_checks;
    for obligation in std::mem::take(&mut prover.walk.obligations) {
        let subject = obligation.subject().map(Subject::id);
        let Some((requirement, used)) = prover.requirement_of(obligation, passed) else {
            is_complete = false;
            parts.extend(subject.map(|subject| (subject, ProofParts::ALL)));
            continue;
        };
        let demands = requirements.entry(requirement).or_insert(Demands {
            used: used.clone(),
            subjects: Vec::new(),
        });
        demands.used = demands.used.start.min(used.start)..demands.used.end.max(used.end);
        demands.subjects.extend(subject);
    }

    // Where requirements must share a part, those that will likely fail go together.
    let is_unbounded = compact::unbounded(&prover.steps);
    let is_unlikely = |requirement: &Requirement| is_unbounded[usize::from(requirement.address)];
    let mut requirements = Vec::from_iter(requirements);
    requirements.sort_by_key(|(requirement, _)| is_unlikely(requirement));
    let sharing = requirements.len().div_ceil(ProofPart::COUNT - 1);

    prover.step_limit = STEPS;
    for (number, (requirement, demands)) in requirements.into_iter().enumerate() {
        let part = ProofPart((number / sharing) as u8);
        prover.require(&requirement, demands.used, part)?;
        for subject in demands.subjects {
            let own = parts.entry(subject).or_default();
            *own = own.with(part);
        }
    }
    if !is_complete {
        let never = prover.unreached(&Facts::default())?;
        prover.require(&never, 0..0, ProofPart::UNPROVABLE)?;
    }
    Some(Proof {
        steps: compact::compact(&prover.steps),
        parts,
    })
}

impl Prover<'_> {
    fn require(
        &mut self,
        requirement: &Requirement,
        used: Range<i64>,
        part: ProofPart,
    ) -> Option<StepIndex> {
        let low = self.less(requirement.start, used.start)?;
        let high = self.less(requirement.end, used.end)?;
        self.step(ProofStep::Require {
            address: requirement.address,
            low,
            high,
            zeros: requirement.zeros,
            part,
        })
    }

    /// With the bytes that are used, counted from the address.
    fn requirement_of(
        &mut self,
        obligation: Obligation,
        passed: &[[u32; 2]],
    ) -> Option<(Requirement, Range<i64>)> {
        match obligation {
            Obligation::Unreached(facts) => Some((self.unreached(&facts)?, 0..0)),
            Obligation::Inside {
                subject,
                base,
                bytes,
                facts,
            } => {
                let (requirement, offset) = self.inside(subject, base, &facts, passed)?;
                Some((requirement, offset..offset.checked_add_unsigned(bytes)?))
            }
        }
    }

    /// No number lies from 1 to 0, so this holds only if the facts can't.
    fn unreached(&mut self, facts: &Facts) -> Option<Requirement> {
        let start = self.step(ProofStep::Constant(1))?;
        let end = self.step(ProofStep::Constant(0))?;
        let mut address = start;
        for fact in facts.iter() {
            address = self.if_possible(address, fact, facts)?;
        }
        Some(Requirement {
            address,
            start,
            end,
            zeros: 0,
        })
    }

    /// Also returns the access's offset from the requirement's address, which keeps its alignment.
    fn inside(
        &mut self,
        subject: &Subject,
        base: TermId,
        facts: &Facts,
        passed: &[[u32; 2]],
    ) -> Option<(Requirement, i64)> {
        let [root] = &subject.origin.roots[..] else {
            return None;
        };
        let [start, end] = self.bounds(root, passed)?;
        let access = subject.access;
        let unaligned_part = access.offset.rem_euclid(access.size() as i64);
        let base = self.range(base, facts)?;
        let addend = self.step(ProofStep::Constant(unaligned_part))?;
        let address = self.apply(RangeOperation::Add, base, addend)?;
        let requirement = Requirement {
            address: self.if_reached(address, facts)?,
            start,
            end,
            zeros: access.size().trailing_zeros() as u8,
        };
        Some((requirement, access.offset - unaligned_part))
    }

    /// The start and the end of a root's object.
    fn bounds(&mut self, root: &PointerRoot, passed: &[[u32; 2]]) -> Option<[StepIndex; 2]> {
        if let PointerRoot::Parameter { index, offset } = *root {
            let place = [index as u32, offset as u32];
            let root = passed.iter().position(|&other| other == place)? as u8;
            return Some([
                self.step(ProofStep::Bound { root, side: 0 })?,
                self.step(ProofStep::Bound { root, side: 1 })?,
            ]);
        }
        let object = self.subjects.object(root)?;
        let variable = made_up_address(self.subjects.variable(root)?);
        let start = variable.checked_add_unsigned(root.offset_in_variable())?;
        let start = self.step(ProofStep::Constant(start))?;
        let size = if object.kind == ObjectKind::DynamicShared {
            self.step(ProofStep::Size(ProofStep::DYNAMIC_SHARED))?
        } else {
            self.step(ProofStep::Constant(object.size.0 as i64))?
        };
        Some([start, self.apply(RangeOperation::Add, start, size)?])
    }
}
