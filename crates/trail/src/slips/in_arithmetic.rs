//! The slips in a sum, a product or a test.

use super::candidates::{Lister, factor, literal, looks_like_a_pointer};
use cuwhy_debuginfo::operator::{Inequality, NumberKind, Operator};
use cuwhy_evidence::TrailTopic;
use rustc_hash::FxHashSet;

use super::trial::Trial;
use super::{Change, likelihood};
use crate::graph::{CodeSpot, Graph, Making, Node, NodeId};

impl Lister<'_, '_> {
    /// Whether it turns a count into an offset or a size, which is right whatever else is wrong.
    pub(super) fn counts_bytes(&self, node: &Node) -> bool {
        let graph = self.inquiry.graph();
        let own = self.subject.node;
        let is_an_offset = graph[self.misfit.address]
            .operands()
            .any(|operand| graph.number_behind(operand) == own);
        let is_the_size = graph.number_behind(self.misfit.block.size) == own
            && matches!(factor(graph, node), Some((2..=64, _)));
        is_the_size || (is_scaling(graph, node, &self.units) && (node.width == 8 || is_an_offset))
    }

    /// Whether a load reads a count only for it to be kept in a variable of the size's, or a wider one.
    /// That variable was meant to hold bytes.
    fn is_count_kept_as_size(&self, load: &Node, trial: &Trial) -> bool {
        let (graph, own) = (self.inquiry.graph(), self.subject.node);
        if load.making != Making::Load || trial.decides_access(own) {
            return false;
        }
        let mut later = graph.between(own, graph.now()).skip(1).map(|id| graph[id]);
        let Some(next) = later.find(|node| !node.making.only_resizes()) else {
            return false;
        };
        let parts_here = load.inputs[0].is_some_and(|source| trial.decides_access(source));
        next.making == Making::Store && (parts_here || next.width > load.width)
    }

    /// Slips by which something is missing, which could be put in at any number.
    pub(super) fn additions(&mut self, node: &Node, trial: &Trial) {
        let is_clamp = matches!(
            node.making,
            Making::Compute(Operator::Min(_) | Operator::Max(_))
        );
        // A size that is written as a number could as well be one element larger.
        let graph = self.inquiry.graph();
        let is_size_written =
            graph[graph.number_behind(self.misfit.block.size)].making == Making::Constant;
        for added in [-1, 1] {
            if !is_size_written {
                self.offer(Change::Offset(added), likelihood::MISSING_ONE);
            }
            for (place, operand) in node.operands().enumerate().filter(|_| is_clamp) {
                // It is the bound that people get wrong, and that is seldom computed here.
                if matches!(
                    self.inquiry.graph()[operand].making,
                    Making::Load | Making::Constant
                ) {
                    self.offer(Change::Operand { place, added }, likelihood::ONE_TOO_FAR);
                }
            }
        }
        if node.is_on_gpu() {
            return;
        }
        let own = self.subject.node;
        // The access counts this very number in elements, and the size in bytes.
        let is_a_count = trial.decides_access(self.inquiry.graph().number_behind(own))
            && !trial.decides_access(own);
        for unit in self.units.clone() {
            if self.in_bytes.contains(&own) && is_a_count && self.misfit.length.is_some() {
                self.offer_boldly(Change::Times(unit), likelihood::MISSING_UNIT);
            } else if self.in_bytes.contains(&own) && self.is_count_kept_as_size(node, trial) {
                self.offer(Change::Times(unit), likelihood::WRONG_UNIT);
            } else if self.in_bytes.contains(&own) {
                self.offer(Change::Times(unit), likelihood::MISSING_UNIT);
            } else if self.subject.topic == TrailTopic::Length {
                self.offer(Change::Over(unit), likelihood::MISSING_ONE);
            }
        }
        let is_the_size = self.inquiry.graph().number_behind(self.misfit.block.size) == own;
        if let Some(needed) = trial.outgrown_to()
            && is_the_size
            && node.making == Making::Constant
        {
            self.offer(Change::Becomes(needed), likelihood::OUTGROWN);
        }
    }

    /// Whether the CPU subtracts from the block's own start. One element's worth is how a
    /// pointer is made to count from 1.
    fn moves_out_of_block(&self, difference: &Node) -> bool {
        let (graph, own) = (self.inquiry.graph(), self.subject.node);
        let start = self.misfit.block.start;
        // A compiler may negate first, and then add.
        let is_negation = literal(graph, difference.inputs[0]) == Some(0);
        let mut later = graph.between(own, graph.now()).take(8).map(|id| graph[id]);
        let sum = later.find(|node| is_negation && node.operands().any(|operand| operand == own));
        let moved = sum.unwrap_or(*difference);
        let is_from_start = moved
            .operands()
            .any(|operand| graph[operand].value == Some(start));
        let is_far_before = |pointer: u64| pointer.saturating_add(self.misfit.element) < start;
        !moved.is_on_gpu() && is_from_start && moved.value.is_some_and(is_far_before)
    }

    pub(super) fn of_operator(&mut self, operator: Operator, node: &Node) {
        if self.steps_a_counter(node) {
            return;
        }
        if node.is_on_gpu()
            && node.width == 1
            && !is_about_leftover_turns(self.inquiry.graph(), node)
            && self
                .misfit
                .guards
                .iter()
                .any(|&guard| self.inquiry.graph()[guard].inputs[0] == Some(self.subject.node))
        {
            self.offer(Change::Negate, likelihood::WRONG_VARIABLE);
        }
        let other = |lister: &mut Self, other: Operator| {
            lister.offer(Change::Operator(other), likelihood::WRONG_OPERATOR)
        };
        let start = Some(self.misfit.block.start);
        let mut operands = node.operands();
        let is_from_start = operands.any(|operand| self.inquiry.value(operand) == start);
        match operator {
            // Nothing but a sum leads from a block's start to its elements.
            Operator::Add if is_from_start => self.of_sum(node),
            Operator::Add => {
                other(self, Operator::Subtract);
                // Multiplying by 1 would only be a way of leaving that operand out.
                if node
                    .operands()
                    .all(|operand| self.inquiry.value(operand) != Some(1))
                {
                    other(self, Operator::Multiply);
                }
                self.offer(
                    Change::Mirrored(Operator::Subtract),
                    likelihood::WRONG_OPERATOR,
                );
                self.of_sum(node);
            }
            // A pointer has been moved back out of its block, so that no access is inside.
            Operator::Subtract if self.moves_out_of_block(node) => {
                self.offer_boldly(Change::Operator(Operator::Add), likelihood::WRONG_OPERATOR)
            }
            Operator::Subtract => {
                other(self, Operator::Add);
                self.of_sum(node);
            }
            Operator::Multiply => {
                other(self, Operator::Add);
                other(self, Operator::Divide(NumberKind::Signed));
                self.offer(
                    Change::Mirrored(Operator::Divide(NumberKind::Signed)),
                    likelihood::WRONG_OPERATOR,
                );
            }
            Operator::ShiftLeft => other(self, Operator::ShiftRight(NumberKind::Unsigned)),
            Operator::MultiplyFloats => other(self, Operator::Divide(NumberKind::Float)),
            Operator::AddFloats => other(self, Operator::SubtractFloats),
            Operator::SubtractFloats => other(self, Operator::AddFloats),
            Operator::Divide(kind) if kind != NumberKind::Float => {
                other(self, Operator::Remainder(kind));
                self.offer(Change::RoundUp, likelihood::ROUNDING);
            }
            Operator::ShiftRight(_) => {
                self.offer(Change::RoundUp, likelihood::ROUNDING);
                if let Some(bits @ 1..=3) = literal(self.inquiry.graph(), node.inputs[1]) {
                    self.offer(
                        Change::Operand {
                            place: 1,
                            added: -bits,
                        },
                        likelihood::ROUNDING,
                    );
                }
            }
            Operator::Min(kind) => self.offer_boldly(
                Change::Operator(Operator::Max(kind)),
                likelihood::ONE_TOO_FAR,
            ),
            Operator::Max(kind) => self.offer_boldly(
                Change::Operator(Operator::Min(kind)),
                likelihood::ONE_TOO_FAR,
            ),
            Operator::And if node.width == 1 => other(self, Operator::Or),
            Operator::Or if node.width == 1 => other(self, Operator::And),
            Operator::Compare {
                relation,
                kind,
                width,
            } => {
                if let Some(relation) = stricter_or_looser(relation) {
                    self.offer(
                        Change::Operator(Operator::Compare {
                            relation,
                            kind,
                            width,
                        }),
                        likelihood::ONE_TOO_FAR,
                    );
                }
                if let (true, Some(outcome)) = (node.is_on_gpu(), node.value) {
                    self.offer(
                        Change::HeedTest {
                            outcome,
                            owner: self.misfit.block.start,
                        },
                        likelihood::UNHEEDED_TEST,
                    );
                }
            }
            _ => {}
        }
        self.of_product(node);
        self.missing_guard(node);
    }

    /// As `i++` does, which nobody gets wrong.
    pub(super) fn steps_a_counter(&self, node: &Node) -> bool {
        let graph = self.inquiry.graph();
        if let CodeSpot::Gpu(step) = node.position.spot {
            let earlier = node.inputs[0].map(|old| graph[graph.maker_of(old)].position.spot);
            let repeats =
                earlier == Some(node.position.spot) && literal(graph, node.inputs[1]).is_some();
            return repeats || self.inquiry.code.adds_a_constant_in_place(step as usize);
        }
        let (Some(old), Some(1 | -1)) = (node.inputs[0], literal(graph, node.inputs[1])) else {
            return false;
        };
        let mut next = graph.between(self.subject.node, graph.now()).take(4);
        let writes_back = |store: NodeId| {
            graph[store].making == Making::Store && graph[store].address == graph[old].address
        };
        graph[old].making == Making::Load && next.any(writes_back)
    }

    fn of_sum(&mut self, node: &Node) {
        let graph = self.inquiry.graph();
        let Some((constant, place)) = (0..2)
            .rev()
            .find_map(|place| Some((literal(graph, node.inputs[place])?, place)))
        else {
            return;
        };
        // Any other change there would miss the unrolled turns, which are other instructions.
        let guards = self.misfit.guards.iter();
        let mut tests = guards.filter_map(|&guard| graph[guard].inputs[0]);
        let is_leftover = tests.any(|test| is_about_leftover_turns(graph, &graph[test]));
        if constant == 0 && is_leftover && self.subject.node != self.misfit.address {
            return;
        }
        let is_address = self.subject.node == self.misfit.address
            || looks_like_a_pointer(node)
            || (node.is_on_gpu()
                && node
                    .value
                    .is_some_and(|value| self.misfit.block.reaches(value)));
        let one = if is_address {
            self.misfit.element as i64
        } else {
            1
        };
        for added in [-one, one, -2 * one, 2 * one] {
            let new = constant.wrapping_add(added);
            // A one that should not be there, or that has the wrong sign.
            let is_usual = constant.abs() == one && (new == 0 || new == -constant);
            if is_usual && is_address && self.has_bounds_test {
                // Whoever tests both ends means to reach for the neighbours.
                self.offer(Change::Operand { place, added }, likelihood::MISSING_ONE);
            } else if is_usual {
                self.offer(Change::Operand { place, added }, likelihood::ONE_TOO_FAR);
            } else if new == -constant {
                self.offer(Change::Operand { place, added }, likelihood::WRONG_OPERATOR);
            } else if added.abs() == one {
                self.offer(
                    Change::Operand { place, added },
                    likelihood::MISSING_ONE + i32::from(constant != 0),
                );
            }
        }
    }

    /// The size of one type in place of another's.
    pub(super) fn of_product(&mut self, node: &Node) {
        let Some((old @ 2..=64, _)) = factor(self.inquiry.graph(), node) else {
            return;
        };
        let old = old as u64;
        for unit in self.units.clone() {
            if unit > old && unit.is_multiple_of(old) && !node.is_on_gpu() {
                self.offer(Change::Times(unit / old), likelihood::WRONG_UNIT);
            } else if unit < old && old.is_multiple_of(unit) && !node.is_on_gpu() {
                self.offer(Change::Over(old / unit), likelihood::WRONG_UNIT);
            }
        }
        if self.subject.topic != TrailTopic::Size && !node.is_on_gpu() {
            self.offer(Change::Over(old), likelihood::WRONG_VARIABLE);
        }
    }
}

/// A compiler that unrolls a loop tests the count's low bits, for the turns that are left over.
fn is_about_leftover_turns(graph: &Graph, test: &Node) -> bool {
    test.operands().any(|operand| {
        let node = graph[operand];
        node.making == Making::Compute(Operator::And)
            && matches!(literal(graph, node.inputs[1]), Some(3 | 7))
    })
}

/// What a size comes from, as far back as a multiplication by an element's size.
pub(super) fn counted_in_bytes(graph: &Graph, size: NodeId, units: &[u64]) -> FxHashSet<NodeId> {
    let mut found = FxHashSet::default();
    let mut pending = vec![size];
    while let Some(id) = pending.pop() {
        if is_scaling(graph, &graph[id], units) {
            // Nothing on the way lacks a unit, then.
            if graph.number_behind(size) == id {
                return FxHashSet::default();
            }
        } else if found.insert(id) {
            pending.extend(graph[id].operands());
        }
    }
    found
}

fn is_scaling(graph: &Graph, node: &Node, units: &[u64]) -> bool {
    factor(graph, node).is_some_and(|(factor, _)| units.contains(&(factor as u64)))
}

pub(super) fn stricter_or_looser(relation: Inequality) -> Option<Inequality> {
    Some(match relation {
        Inequality::Less => Inequality::LessOrEqual,
        Inequality::LessOrEqual => Inequality::Less,
        Inequality::Greater => Inequality::GreaterOrEqual,
        Inequality::GreaterOrEqual => Inequality::Greater,
        Inequality::Equal | Inequality::NotEqual => return None,
    })
}
