//! Finds the accesses of a basic block that can share one check.

use std::ops::Range;

use super::subjects::{Subject, Subjects};
use crate::ir::{AccessLength, PtxFunction};
use crate::origin::PointerRoot;

/// How many of the latest groups an access is compared with.
const SEARCHED_GROUPS: usize = 64;
/// The judge is told a group's length in 32 bits.
const OFFSET_LIMIT: u64 = 1 << 28;

/// Accesses at fixed offsets from one value of one register.
pub(super) struct AccessGroup<'a> {
    /// There is at least one.
    pub members: Vec<&'a Subject<'a>>,
    /// The registers that its check reads.
    pub reads: Vec<u32>,
}

impl<'a> AccessGroup<'a> {
    fn new(function: &PtxFunction, subject: &'a Subject<'a>) -> Self {
        let mut reads = Vec::new();
        subject.access.base.collect_registers(&mut reads);
        if let AccessLength::LimitedBy(limit) = subject.access.length {
            limit.collect_registers(&mut reads);
        }
        if let Some(guard) = function.instructions[subject.instruction].guard {
            reads.push(guard.register);
        }
        for root in &subject.origin.roots {
            if let PointerRoot::Fetched { register, .. } = root {
                reads.push(*register);
            }
        }
        Self {
            members: vec![subject],
            reads,
        }
    }

    pub(super) fn first(&self) -> &'a Subject<'a> {
        self.members[0]
    }

    fn admits(&self, function: &PtxFunction, other: &Subject) -> bool {
        let first = self.first();
        let guard = |subject: &Subject| function.instructions[subject.instruction].guard;
        first.access.base == other.access.base
            && first.access.space == other.access.space
            && first.access.offset.abs_diff(other.access.offset) < OFFSET_LIMIT
            && first.access.length == AccessLength::Whole
            && other.access.length == AccessLength::Whole
            && first.number == other.number
            && guard(first) == guard(other)
    }
}

/// In the order of their first accesses.
pub(super) fn groups<'a>(subjects: &'a Subjects<'a>, block: Range<usize>) -> Vec<AccessGroup<'a>> {
    let function = subjects.function;
    let mut groups: Vec<AccessGroup> = Vec::new();
    // The numbers of the groups whose registers have not changed since they began.
    let mut open: Vec<usize> = Vec::new();
    for index in block {
        for subject in subjects.of_instruction(index) {
            let mut latest = open.iter().rev().take(SEARCHED_GROUPS);
            match latest.find(|&&number| groups[number].admits(function, subject)) {
                Some(&number) => groups[number].members.push(subject),
                None => {
                    open.push(groups.len());
                    groups.push(AccessGroup::new(function, subject));
                }
            }
        }
        for written in function.instructions[index].written_registers() {
            open.retain(|&number| !groups[number].reads.contains(&written));
        }
    }
    groups
}
