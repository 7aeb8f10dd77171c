//! How likely a slip is before it has been tried, roughly as a logarithm. One that changes what is
//! written counts for more than one that adds something, since that could be added anywhere.

use crate::graph::{Graph, Making, NodeId};
use crate::inquiry::Inquiry;

pub(super) const STALE: i32 = 10;
pub(super) const WRONG_UNIT: i32 = 7;
pub(super) const WRONG_PITCH: i32 = 7;
pub(super) const ONE_TOO_FAR: i32 = 6;
pub(super) const MISSING_UNIT: i32 = 6;
pub(super) const WRONG_OPERATOR: i32 = 5;
pub(super) const SWAPPED: i32 = 5;
pub(super) const MISSING_GUARD: i32 = 5;
pub(super) const UNHEEDED_TEST: i32 = 5;
/// A constant size that is far too small.
pub(super) const OUTGROWN: i32 = 5;
pub(super) const WRONG_VARIABLE: i32 = 4;
pub(super) const SWAPPED_SHAPE: i32 = 4;
pub(super) const ROUNDING: i32 = 4;
pub(super) const MISSING_FACTOR: i32 = 4;
pub(super) const UNGUARDED_EDGE: i32 = 5;
/// A parameter in place of a value that the kernel has computed.
pub(super) const WRONG_VALUE: i32 = 3;
pub(super) const MISSING_ONE: i32 = 2;
/// Taken off for a variable that has nothing to do with the fault, since small numbers fit by chance.
pub(super) const UNRELATED: i32 = 1;

/// So many nodes after a store are searched for its readers.
const SEARCHED: usize = 200_000;

/// Whether any code but this load's reads what a store wrote, before it is overwritten.
fn is_read_elsewhere(graph: &Graph, store: NodeId, address: u64, load: NodeId) -> bool {
    for id in graph.between(store, graph.now()).skip(1).take(SEARCHED) {
        let node = &graph[id];
        if node.is_on_gpu() || address.wrapping_sub(node.address) >= node.width.into() {
            continue;
        }
        match node.making {
            Making::Store => return false,
            Making::Load if node.position.spot != graph[load].position.spot => return true,
            _ => {}
        }
    }
    false
}

/// People use each variable that they set, so this one's only use is seldom a slip.
pub(super) fn of_wrong_variable(inquiry: &mut Inquiry, load: NodeId) -> i32 {
    let address = inquiry.graph()[load].address;
    match inquiry.last_store(load, address) {
        Some(store) if !is_read_elsewhere(inquiry.graph(), store, address, load) => {
            WRONG_VARIABLE - 2
        }
        _ => WRONG_VARIABLE,
    }
}

/// The name of the variable that an argument is read from, and that of the parameter that it becomes.
fn names_of(inquiry: &Inquiry, argument: NodeId) -> Option<[String; 2]> {
    let graph = inquiry.graph();
    let given = graph[argument].inputs[0].filter(|&given| graph[given].making == Making::Load)?;
    let keeps_it =
        |&id: &NodeId| graph[id].making == Making::Store && graph[id].inputs[0] == Some(argument);
    let kept = graph
        .between(argument, graph.now())
        .take(64)
        .find(keeps_it)?;
    let last_word = |access: NodeId| {
        Some(
            inquiry
                .name_of(access)?
                .text
                .rsplit(['.', '>'])
                .next()?
                .to_owned(),
        )
    };
    Some([last_word(given)?, last_word(kept)?])
}

/// A variable is seldom wrongly passed to a parameter of its own name.
pub(super) fn of_swap(inquiry: &Inquiry, arguments: [NodeId; 2]) -> i32 {
    let [Some([first, first_meant]), Some([second, second_meant])] =
        arguments.map(|argument| names_of(inquiry, argument))
    else {
        return SWAPPED;
    };
    let now = i32::from(first == first_meant) + i32::from(second == second_meant);
    let swapped = i32::from(first == second_meant) + i32::from(second == first_meant);
    SWAPPED + 2 * (swapped - now)
}
