//! The order in which a kernel is walked, and its loops.

use std::collections::{BTreeSet, HashMap};

use crate::ir::PtxFunction;

/// The instructions that can be reached, each before all that it leads to but for the start of a
/// loop.
pub(super) fn forward_order(function: &PtxFunction) -> Vec<usize> {
    enum OrderVisit {
        Enter(usize),
        Leave(usize),
    }
    let mut is_seen = vec![false; function.instructions.len()];
    let mut order = Vec::new();
    let mut pending = Vec::new();
    if !function.instructions.is_empty() {
        pending.push(OrderVisit::Enter(0));
    }
    while let Some(visit) = pending.pop() {
        match visit {
            OrderVisit::Leave(index) => order.push(index),
            OrderVisit::Enter(index) if is_seen[index] => {}
            OrderVisit::Enter(index) => {
                is_seen[index] = true;
                pending.push(OrderVisit::Leave(index));
                pending.extend(
                    function
                        .successors(index)
                        .into_iter()
                        .map(OrderVisit::Enter),
                );
            }
        }
    }
    order.reverse();
    order
}

/// The registers that each loop writes, by its first instruction. `None` if a loop has a second
/// way in.
pub(super) fn written_in_loops(
    function: &PtxFunction,
    order: &[usize],
) -> Option<HashMap<usize, BTreeSet<u32>>> {
    let mut position = vec![0; function.instructions.len()];
    let mut predecessors = vec![Vec::new(); function.instructions.len()];
    for (number, &index) in order.iter().enumerate() {
        position[index] = number;
        for next in function.successors(index) {
            predecessors[next].push(index);
        }
    }
    let mut loops = HashMap::new();
    for &header in order {
        // The body is what leads to a backward branch without passing the header.
        let mut pending = predecessors[header].clone();
        pending.retain(|&index| position[index] >= position[header]);
        if pending.is_empty() {
            continue;
        }
        let mut body = BTreeSet::from([header]);
        while let Some(index) = pending.pop() {
            if position[index] < position[header] {
                return None;
            }
            if body.insert(index) {
                pending.extend(&predecessors[index]);
            }
        }
        let mut written = BTreeSet::new();
        for index in body {
            written.extend(function.instructions[index].written_registers());
        }
        loops.insert(header, written);
    }
    Some(loops)
}
