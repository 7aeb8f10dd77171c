//! The shape of a function: what must run before what, its loops, and where its branches meet.

use std::collections::BTreeSet;

use cuwhy_ptx::dominators::{dominators, finishing_order};

use crate::graph::NodeId;

/// Where an instruction may lead.
#[derive(Clone, Default)]
pub(crate) struct Exits {
    pub next: Vec<usize>,
    /// A way that ends the program has no exits at all, and so does not keep others from meeting.
    pub returns: bool,
}

pub(crate) struct CodeLoop {
    pub header: usize,
    /// In order.
    pub body: Vec<usize>,
    pub has_one_way_out: bool,
    /// Where its own test leads, and then where all ways out meet, if that is elsewhere.
    pub ends: Vec<usize>,
}

impl CodeLoop {
    pub(crate) fn contains(&self, instruction: usize) -> bool {
        self.body.binary_search(&instruction).is_ok()
    }
}

pub(crate) struct Flow {
    before: Vec<Vec<usize>>,
    dominators: Vec<Option<usize>>,
    /// The last entry stands for the return.
    meetings: Vec<Option<usize>>,
    /// By header.
    pub loops: Vec<CodeLoop>,
}

impl Flow {
    /// The function starts at its first instruction.
    pub(crate) fn new(exits: &[Exits]) -> Self {
        let end = exits.len();
        let mut next = vec![Vec::new(); end + 1];
        let mut before = vec![Vec::new(); end + 1];
        for (node, exits) in exits.iter().enumerate() {
            next[node].extend(exits.next.iter().filter(|&&following| following < end));
            if exits.returns {
                next[node].push(end);
            }
            for &following in &next[node] {
                before[following].push(node);
            }
        }
        let mut flow = Self {
            before: Vec::new(),
            dominators: dominators(&next, &before, 0),
            meetings: dominators(&before, &next, end),
            loops: Vec::new(),
        };
        let (rank, _) = finishing_order(&next, 0);
        for header in 0..end {
            let goes_back = |&latch: &usize| {
                rank[latch] <= rank[header] && flow.way_to(latch).any(|node| node == header)
            };
            let latches: Vec<_> = before[header].iter().copied().filter(goes_back).collect();
            if !latches.is_empty() {
                flow.loops
                    .push(flow.describe_loop(header, &latches, [&next, &before]));
            }
        }
        Self { before, ..flow }
    }

    fn describe_loop(
        &self,
        header: usize,
        latches: &[usize],
        [next, before]: [&[Vec<usize>]; 2],
    ) -> CodeLoop {
        let mut members = BTreeSet::from([header]);
        let mut pending = latches.to_vec();
        while let Some(node) = pending.pop() {
            if self.dominators[node].is_some() && members.insert(node) {
                pending.extend(&before[node]);
            }
        }
        let is_way_out = |node: &usize| !members.contains(node) && self.meetings[*node].is_some();
        let mut each_turn: Vec<_> = self
            .way_to(latches[0])
            .take_while(|node| members.contains(node))
            .collect();
        // An optimised loop has its test at the end, and any other at the start.
        each_turn[1..].reverse();
        let own_test = each_turn
            .iter()
            .find_map(|&node| next[node].iter().copied().find(is_way_out));
        let mut meetings = std::iter::successors(self.meeting(header), |&node| self.meeting(node));
        let common = meetings.find(|node| !members.contains(node));
        let mut ends: Vec<_> = own_test.into_iter().chain(common).collect();
        ends.dedup();
        let mut targets = members.iter().flat_map(|&node| &next[node]);
        let has_one_way_out = targets.all(|target| members.contains(target) || ends == [*target]);
        CodeLoop {
            header,
            has_one_way_out,
            body: members.into_iter().collect(),
            ends,
        }
    }

    /// An instruction, and then those that always run before it, latest first.
    pub(crate) fn way_to(&self, instruction: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(instruction), |&node| self.dominators[node])
    }

    /// The instructions that may run between this one and the last that always runs before it.
    pub(crate) fn aside_before(&self, instruction: usize) -> BTreeSet<usize> {
        let mut aside = BTreeSet::new();
        let Some(last) = self.dominators[instruction] else {
            return aside;
        };
        let mut pending = self.before[instruction].clone();
        while let Some(node) = pending.pop() {
            if node != last && aside.insert(node) {
                pending.extend(&self.before[node]);
            }
        }
        aside
    }

    /// Where the ways from an instruction meet again, unless that is only at the return.
    pub(crate) fn meeting(&self, instruction: usize) -> Option<usize> {
        self.meetings[instruction].filter(|&node| node + 1 < self.meetings.len())
    }

    pub(crate) fn loop_at(&self, header: usize) -> Option<usize> {
        self.loops
            .binary_search_by_key(&header, |found| found.header)
            .ok()
    }
}

struct OpenBranch {
    instruction: usize,
    meeting: Option<usize>,
    node: NodeId,
}

/// The branches of one call whose ways have yet to meet.
#[derive(Default)]
pub(crate) struct OpenBranches {
    /// The caller's innermost.
    inherited: Option<NodeId>,
    open: Vec<OpenBranch>,
}

impl OpenBranches {
    pub(crate) fn below(inherited: Option<NodeId>) -> Self {
        Self {
            inherited,
            open: Vec::new(),
        }
    }

    pub(crate) fn innermost(&self) -> Option<NodeId> {
        self.open
            .last()
            .map(|branch| branch.node)
            .or(self.inherited)
    }

    pub(crate) fn arrive(&mut self, instruction: usize) {
        let meets = |branch: &OpenBranch| {
            branch.meeting == Some(instruction) || branch.instruction == instruction
        };
        // A loop's test takes the place of the same test from the turn before.
        if let Some(first) = self.open.iter().position(meets) {
            self.open.truncate(first);
        }
    }

    pub(crate) fn open(&mut self, instruction: usize, meeting: Option<usize>, node: NodeId) {
        /// A function that is one long row of tests must not make each step slow.
        const LIMIT: usize = 32;
        if self.open.len() == LIMIT {
            self.open.remove(0);
        }
        self.open.push(OpenBranch {
            instruction,
            meeting,
            node,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last instruction returns.
    fn flow(ways: &[&[usize]]) -> Flow {
        let mut exits: Vec<_> = ways
            .iter()
            .map(|next| Exits {
                next: next.to_vec(),
                returns: false,
            })
            .collect();
        exits.push(Exits {
            next: Vec::new(),
            returns: true,
        });
        Flow::new(&exits)
    }

    #[test]
    fn a_way_that_ends_the_program_is_no_end_of_a_loop() {
        let flow = flow(&[&[1], &[2, 5], &[3, 4], &[], &[1], &[6]]);
        assert_eq!(flow.meeting(2), Some(4));
        assert_eq!(flow.loops[0].ends, [5]);
        assert!(flow.loops[0].contains(4) && !flow.loops[0].contains(3));
    }

    #[test]
    fn a_return_from_a_loop_is_a_second_end() {
        let flow = flow(&[&[1], &[2, 5], &[3, 4], &[6], &[1], &[6]]);
        assert_eq!(flow.loops[0].ends, [5, 6]);
    }

    #[test]
    fn two_arms_are_no_loop() {
        let flow = flow(&[&[1, 2], &[3], &[1]]);
        assert!(flow.loops.is_empty());
        assert_eq!(flow.way_to(3).collect::<Vec<_>>(), [3, 1, 0]);
    }
}
