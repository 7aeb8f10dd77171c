//! Which operations of a routine each conditional branch decides about.

use cuwhy_ptx::dominators::dominators;

use crate::operation::{WarpAction, WarpOperation};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BranchFlow {
    /// The last entry stands for the routine's end.
    next: Vec<Vec<usize>>,
    meetings: Vec<Option<usize>>,
}

/// The operations that may run after one. The number of operations stands for the routine's end.
pub(crate) fn successors(operations: &[WarpOperation], index: usize) -> Vec<usize> {
    let operation = &operations[index];
    let mut ways = match &operation.action {
        WarpAction::Branch { target } => vec![*target as usize],
        WarpAction::Table { targets, .. } => {
            targets.iter().map(|&target| target as usize).collect()
        }
        WarpAction::Return | WarpAction::Exit => vec![operations.len()],
        // A way that ends the kernel does not keep the others from meeting.
        WarpAction::Trap => Vec::new(),
        _ => vec![index + 1],
    };
    if operation.guard.is_some() && !ways.contains(&(index + 1)) {
        ways.push(index + 1);
    }
    ways
}

impl BranchFlow {
    pub(crate) fn of(operations: &[WarpOperation]) -> Self {
        let end = operations.len();
        let mut next = vec![Vec::new(); end + 1];
        let mut before = next.clone();
        for (index, ways) in next.iter_mut().enumerate().take(end) {
            *ways = successors(operations, index);
            for &way in &*ways {
                before[way].push(index);
            }
        }
        Self {
            meetings: dominators(&before, &next, end),
            next,
        }
    }

    /// Where all ways from an operation meet again. It may be the routine's end.
    pub(crate) fn meeting(&self, branch: usize) -> usize {
        self.meetings[branch].unwrap_or(self.next.len() - 1)
    }

    /// The operations between a branch and its meeting.
    pub(crate) fn region(&self, branch: usize) -> Vec<usize> {
        let mut is_seen = vec![false; self.next.len()];
        is_seen[self.meeting(branch)] = true;
        is_seen[self.next.len() - 1] = true;
        let mut region = Vec::new();
        let mut pending = self.next[branch].clone();
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut is_seen[index], true) {
                region.push(index);
                pending.extend(&self.next[index]);
            }
        }
        region
    }

    /// The nearest branch of which one way must lead to an operation, and another need not.
    pub(crate) fn decider(&self, operation: usize) -> Option<usize> {
        let leads_there = |branch: usize, way: usize| {
            let meeting = self.meeting(branch);
            let onwards = std::iter::successors(Some(way), |&index| self.meetings[index]);
            onwards
                .take_while(|&index| index != meeting)
                .any(|index| index == operation)
        };
        let decides = |&branch: &usize| {
            let ways = &self.next[branch];
            ways.len() > 1 && ways.iter().any(|&way| leads_there(branch, way))
        };
        let branches = 0..self.next.len();
        branches
            .filter(decides)
            .min_by_key(|branch| branch.abs_diff(operation))
    }
}
