//! Lists the slips that could have been made on the way to an overrun.

use cuwhy_debuginfo::operator::{NumberKind, Operator, signed};
use cuwhy_evidence::{Location, TrailTopic};
use rustc_hash::FxHashSet;

use super::in_arithmetic::counted_in_bytes;
use super::in_kernels::{bounds_test, has_moved, is_usual_thread_index, of_whole_launch};
use super::in_loops::{heeds_a_loops_own_test, is_a_loops_own_pointer, of_unrolled_loops};
use super::trial::Trial;
use super::{Change, Misfit, likelihood};
use crate::graph::{CodeSpot, Graph, Making, Node, NodeId};
use crate::inquiry::Inquiry;

/// Only so many pieces of code are tried, the nearest to the fault first.
const SPOT_LIMIT: usize = 400;

#[derive(Clone)]
pub(super) struct Candidate {
    /// The code, and the compiler's copies of it.
    pub spots: Vec<CodeSpot>,
    /// Of the nodes there that it is about.
    pub making: Making,
    pub change: Change,
    pub likelihood: i32,
    /// The node at which it was found.
    pub node: NodeId,
    pub at: Location,
    /// The compiler has moved it, and `at` is only the line that uses it.
    pub is_line_a_guess: bool,
    /// It is telling enough that it stops the fault.
    pub needs_no_exact_fit: bool,
    pub topic: TrailTopic,
    /// From the fault, in pieces of code.
    pub distance: usize,
}

pub(super) struct Lister<'l, 'a> {
    pub inquiry: &'l mut Inquiry<'a>,
    pub misfit: &'l Misfit,
    /// The nodes of the size that no element's size has multiplied.
    pub in_bytes: &'l FxHashSet<NodeId>,
    pub has_bounds_test: bool,
    /// The sizes of the elements that are in play.
    pub units: Vec<u64>,
    pub found: Vec<Candidate>,
    /// The node that is being looked at.
    pub subject: Candidate,
}

pub(super) fn looks_like_a_pointer(node: &Node) -> bool {
    node.width == 8
        && node
            .value
            .is_some_and(|value| (1 << 40..1 << 57).contains(&value))
}

pub(super) fn literal(graph: &Graph, id: Option<NodeId>) -> Option<i64> {
    let node = graph[id?];
    (node.making == Making::Constant).then_some(signed(node.value?, node.width))
}

/// The constant by which a node multiplies, and the place of that operand.
pub(super) fn factor(graph: &Graph, node: &Node) -> Option<(i64, usize)> {
    match node.making {
        Making::Compute(Operator::Multiply) => (0..2)
            .rev()
            .find_map(|place| Some((literal(graph, node.inputs[place])?, place))),
        // That is how a compiler doubles.
        Making::Compute(Operator::Add) if node.inputs[0] == node.inputs[1] => Some((2, 1)),
        Making::Compute(Operator::ShiftLeft) => {
            Some((1i64.checked_shl(literal(graph, node.inputs[1])? as u32)?, 1))
        }
        _ => None,
    }
}

/// The same for a row of such nodes, as for 40 a compiler multiplies by 5 and then by 8.
pub(crate) fn scale_of(graph: &Graph, mut id: NodeId) -> Option<u64> {
    let mut scale: Option<u64> = None;
    while let Some((constant @ 2.., place)) = factor(graph, &graph[id]) {
        scale = scale.unwrap_or(1).checked_mul(constant as u64);
        id = graph[id].inputs[1 - place]?;
    }
    scale
}

/// A node behind the overrun, as it was first reached.
#[derive(Clone, Copy)]
struct Suspect {
    node: NodeId,
    topic: TrailTopic,
    /// The nearest node with a line that uses it.
    user: NodeId,
}

/// Breadth first.
fn suspects(inquiry: &mut Inquiry, misfit: &Misfit) -> Vec<Suspect> {
    let mut roots = vec![
        (misfit.address, TrailTopic::Index),
        (misfit.block.size, TrailTopic::Size),
    ];
    roots.extend(misfit.length.map(|length| (length, TrailTopic::Length)));
    roots.extend(
        misfit
            .guards
            .iter()
            .map(|&guard| (guard, TrailTopic::Guard)),
    );
    roots.extend(misfit.shape.iter().map(|&size| (size, TrailTopic::Shape)));
    let mut all: Vec<_> = roots
        .iter()
        .map(|&(node, topic)| Suspect {
            node,
            topic,
            user: misfit.at,
        })
        .collect();
    let mut seen: FxHashSet<_> = roots.iter().map(|&(node, _)| node).collect();
    let mut next = 0;
    while let Some(&Suspect { node, topic, user }) = all.get(next)
        && next < 50_000
    {
        next += 1;
        let user = if has_moved(inquiry, node) { user } else { node };
        let unseen = inquiry.graph()[node]
            .operands()
            .filter(|&operand| seen.insert(operand));
        all.extend(unseen.map(|node| Suspect { node, topic, user }));
    }
    all
}

pub(super) fn all(inquiry: &mut Inquiry, misfit: &Misfit, trial: &Trial) -> Vec<Candidate> {
    let suspects = suspects(inquiry, misfit);
    let mut units = vec![misfit.element, misfit.width];
    if let Some(length) = misfit.length {
        for id in inquiry.complete(&[length]) {
            units.extend(
                factor(inquiry.graph(), &inquiry.graph()[id]).map(|(factor, _)| factor as u64),
            );
        }
    }
    units.retain(|unit| (2..=1024).contains(unit));
    units.sort_unstable();
    units.dedup();

    let in_bytes = counted_in_bytes(inquiry.graph(), misfit.block.size, &units);

    let mut found = of_unrolled_loops(inquiry, &trial.unrolled);
    found.extend(of_whole_launch(inquiry, misfit, trial));
    let bounds_test = bounds_test(inquiry, misfit);
    let mut tried = Vec::new();
    for Suspect {
        node: id,
        topic,
        user,
    } in suspects
    {
        let node = inquiry.graph()[id];
        let key = (node.position.spot, node.making);
        if node.value.is_none() || tried.len() == SPOT_LIMIT || tried.contains(&key) {
            continue;
        }
        if topic == TrailTopic::Index
            && is_a_loops_own_pointer(inquiry, misfit, &trial.unrolled, id)
        {
            continue;
        }
        let has_moved = has_moved(inquiry, id);
        // Arithmetic is moved out of the line that uses it. A test may be moved out of any line,
        // though most likely out of that of the other tests.
        let is_a_moved_test = has_moved && node.width == 1;
        let fellow_test = bounds_test.filter(|_| is_a_moved_test);
        let line = inquiry.line_of(fellow_test.unwrap_or(if has_moved { user } else { id }));
        // On the GPU, `min` and its like are inlined from the toolkit's headers.
        let Some(line) = line
            .filter(|line| line.inside.is_none() || node.is_on_gpu() || id == misfit.block.size)
        else {
            continue;
        };
        tried.push(key);
        let is_a_lone_test = is_a_moved_test
            && fellow_test.is_none()
            && inquiry.graph()[user].making == Making::Branch;
        let subject = Candidate {
            spots: vec![node.position.spot],
            making: node.making,
            is_line_a_guess: is_a_lone_test || inquiry.may_be_folded(id),
            distance: tried.len(),
            ..Candidate::new(id, line.at, topic)
        };
        let mut lister = Lister {
            inquiry,
            misfit,
            in_bytes: &in_bytes,
            has_bounds_test: bounds_test.is_some(),
            units: units.clone(),
            found,
            subject,
        };
        lister.list(node, trial);
        found = lister.found;
    }
    found.retain(|candidate| !heeds_a_loops_own_test(candidate, &trial.unrolled));
    found
}

impl Lister<'_, '_> {
    /// For a change so particular that stopping the fault speaks for it, however the accesses then lie.
    pub(super) fn offer_boldly(&mut self, change: Change, likelihood: i32) {
        self.found.push(Candidate {
            change,
            likelihood,
            needs_no_exact_fit: true,
            ..self.subject.clone()
        });
    }

    pub(super) fn offer(&mut self, change: Change, likelihood: i32) {
        self.found.push(Candidate {
            change,
            likelihood,
            ..self.subject.clone()
        });
    }

    fn list(&mut self, node: Node, trial: &Trial) {
        // Where a kernel's variable lies is the compiler's choice.
        if node.is_on_gpu() && node.value == Some(self.misfit.block.start) && node.width == 8 {
            return;
        }
        if is_usual_thread_index(self.inquiry.graph(), &node) {
            return self.missing_guard(&node);
        }
        if let CodeSpot::Gpu(step) = node.position.spot {
            self.subject.spots = self.twins(step as usize);
            self.other_inputs(step as usize, &node);
        }
        match node.making {
            Making::Compute(_) if self.counts_bytes(&node) => return self.of_product(&node),
            Making::Compute(operator) => {
                self.of_operator(operator, &node);
                self.square(&node);
            }
            Making::Argument(place) => self.swaps(place, &node),
            Making::Load if !node.is_on_gpu() => {
                for distance in self.neighbours(self.subject.node) {
                    let likelihood = likelihood::of_wrong_variable(self.inquiry, self.subject.node);
                    if self.is_the_blocks_pitch(distance) {
                        self.offer_boldly(Change::ReadBeside(distance), likelihood::WRONG_PITCH);
                    } else if self.plays_a_part(distance, trial) {
                        self.offer(Change::ReadBeside(distance), likelihood);
                    } else {
                        self.offer(
                            Change::ReadBeside(distance),
                            likelihood - likelihood::UNRELATED,
                        );
                    }
                }
                self.kept_value(&node);
                self.missing_factor(&node, trial);
            }
            _ => {}
        }
        let is_number = !looks_like_a_pointer(&node) && node.width >= 4;
        let is_written = match node.making {
            Making::Compute(Operator::Convert { from, .. }) => from == NumberKind::Float,
            Making::Compute(_) | Making::Argument(_) => true,
            Making::Load | Making::Constant => !node.is_on_gpu(),
            // What a library's function gives has no node on the user's line but this.
            Making::Store => {
                !node.is_on_gpu()
                    && node.inputs[0].is_some_and(|value| {
                        self.inquiry
                            .line_of(value)
                            .is_some_and(|line| line.inside.is_some() && line.at == self.subject.at)
                    })
            }
            _ => false,
        };
        if is_number && is_written && !self.steps_a_counter(&node) {
            self.additions(&node, trial);
        }
    }
}

impl Candidate {
    /// It changes nothing yet.
    pub(super) fn new(node: NodeId, at: Location, topic: TrailTopic) -> Self {
        Self {
            spots: Vec::new(),
            making: Making::Given,
            change: Change::Offset(0),
            likelihood: 0,
            node,
            at,
            is_line_a_guess: false,
            needs_no_exact_fit: false,
            topic,
            distance: 0,
        }
    }

    pub(super) fn applies_to(&self, graph: &Graph, id: NodeId) -> bool {
        let node = &graph[id];
        let is_same_sort = match self.change {
            Change::Afresh(_) => id == self.node,
            Change::Swap(_) => matches!(node.making, Making::Argument(_)),
            Change::Input { .. } | Change::HeedTest { .. } | Change::StopFrom(_) => false,
            _ => node.making == self.making,
        };
        is_same_sort && self.spots.contains(&node.position.spot)
    }

    pub(super) fn is_unit(&self) -> bool {
        matches!(self.change, Change::Times(_) | Change::Over(_))
    }
}
