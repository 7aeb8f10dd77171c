//! The slips in a kernel's loops that the compiler has unrolled.

use cuwhy_debuginfo::operator::Operator;
use cuwhy_evidence::TrailTopic;

use super::candidates::{Candidate, literal};
use super::evaluate::Changed;
use super::{Change, Misfit, likelihood};
use crate::graph::{CodeSpot, Making, NodeId};
use crate::inquiry::Inquiry;
use crate::kernel::UnrolledLoop;

/// Of those round the access, each with the branch that is a part of its test.
pub(super) fn unrolled_loops(inquiry: &Inquiry, misfit: &Misfit) -> Vec<(NodeId, UnrolledLoop)> {
    let mut found = Vec::new();
    let mut sources = Vec::new();
    for &guard in &misfit.guards {
        let CodeSpot::Gpu(jump) = inquiry.graph()[guard].position.spot else {
            continue;
        };
        let source = inquiry.code.source_of(jump as usize);
        if !sources.contains(&source) {
            sources.push(source);
            let unrolled = inquiry.code.unrolled_loop(jump as usize);
            found.extend(unrolled.map(|unrolled| (guard, unrolled)));
        }
    }
    found
}

/// `<=` for `<`, in the loops whose tests the compiler has turned into a count.
pub(super) fn of_unrolled_loops(
    inquiry: &mut Inquiry,
    loops: &[(NodeId, UnrolledLoop)],
) -> Vec<Candidate> {
    let mut found = Vec::new();
    for &(guard, ref unrolled) in loops {
        if let Some(bound) = inquiry.code.inclusive_bound(unrolled)
            && let Some(line) = inquiry.line_of(guard)
        {
            let readers = bound.readers.iter();
            found.push(Candidate {
                spots: readers.map(|&step| CodeSpot::Gpu(step as u32)).collect(),
                change: Change::LowerBound(bound.register),
                likelihood: likelihood::ONE_TOO_FAR,
                ..Candidate::new(guard, line.at, TrailTopic::Guard)
            });
        }
    }
    found
}

/// The compiler steps a pointer of its own in place of the source's index. Nobody can change that.
pub(super) fn is_a_loops_own_pointer(
    inquiry: &Inquiry,
    misfit: &Misfit,
    loops: &[(NodeId, UnrolledLoop)],
    id: NodeId,
) -> bool {
    let node = inquiry.graph()[id];
    let CodeSpot::Gpu(step) = node.position.spot else {
        return false;
    };
    let is_into_the_block = node.value.is_some_and(|value| misfit.block.reaches(value));
    let mut loops = loops.iter();
    is_into_the_block && loops.any(|(_, found)| inquiry.code.is_of_loop(step as usize, found))
}

/// How far a change to a constant in the access's own line moves it. Each of the compiler's copies has
/// another constant, and a change to the source would move them all.
pub(super) fn move_of_copies(
    inquiry: &mut Inquiry,
    misfit: &Misfit,
    candidate: &Candidate,
    changed: &Changed,
) -> Option<i64> {
    let is_on_its_line = inquiry.line_of(misfit.at)?.at == candidate.at;
    let graph = inquiry.graph();
    let node = graph[candidate.node];
    let adds_a_constant =
        node.making == Making::Compute(Operator::Add) && literal(graph, node.inputs[1]).is_some();
    if !(is_on_its_line && node.is_on_gpu() && adds_a_constant) {
        return None;
    }
    // The step that moves the pointer on may look like one more copy, and would then be changed in each turn.
    let new = if candidate.node == misfit.address {
        let operands = [
            inquiry.value(node.inputs[0]?)?,
            inquiry.value(node.inputs[1]?)?,
            0,
        ];
        candidate
            .change
            .apply(graph, node.making, node.width, operands)?
    } else {
        changed.value(graph, misfit.address)?
    };
    let bytes = new.wrapping_sub(graph[misfit.address].value?) as i64;
    (bytes != 0).then_some(bytes)
}

/// The tests that pick between a loop's unrolled turns and its leftover ones are not in the source.
pub(super) fn heeds_a_loops_own_test(
    candidate: &Candidate,
    loops: &[(NodeId, UnrolledLoop)],
) -> bool {
    let is_about_an_outcome = matches!(candidate.change, Change::HeedTest { .. } | Change::Negate);
    let mut control = loops.iter().flat_map(|(_, found)| &found.control);
    is_about_an_outcome
        && control.any(|&step| candidate.spots.contains(&CodeSpot::Gpu(step as u32)))
}
