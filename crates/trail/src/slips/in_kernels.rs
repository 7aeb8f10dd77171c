//! The slips that only a kernel or its launch can have.

use cuwhy_debuginfo::operator::Operator;
use cuwhy_evidence::{ThreadNumber, TrailTopic};
use rustc_hash::FxHashMap;

use super::candidates::{Candidate, Lister, literal};
use super::in_arithmetic::stricter_or_looser;
use super::trial::Trial;
use super::{Change, FaultyAccess, Misfit, likelihood};
use crate::graph::{CodeSpot, Graph, Making, Node, NodeId};
use crate::inquiry::Inquiry;
use crate::kernel::{DeviceAction, DeviceInput, LaunchValues};

impl Lister<'_, '_> {
    /// A grid is rounded up to whole blocks, and nothing stops the threads that are left over.
    pub(super) fn missing_guard(&mut self, node: &Node) {
        let FaultyAccess::Kernel { launch, .. } = &self.misfit.access else {
            return;
        };
        let graph = self.inquiry.graph();
        let Some(axis) = axis_of_global_index(graph, node) else {
            return;
        };
        let own = self.subject.node;
        let guards = self.inquiry.complete(&self.misfit.guards);
        let graph = self.inquiry.graph();
        let is_tested = |&id: &NodeId| {
            matches!(graph[id].making, Making::Compute(Operator::Compare { .. }))
                && graph[id]
                    .operands()
                    .any(|operand| graph.number_behind(operand) == own)
        };
        if guards.iter().any(is_tested) {
            return;
        }
        // The bound is a number from which the grid's size was worked out, or the block's length.
        let (blocks, threads) = (
            u64::from(launch.grid()[axis]),
            u64::from(launch.block()[axis]),
        );
        let last_block = (blocks - 1) * threads + 1..blocks * threads;
        let mut bounds = vec![self.misfit.block.bytes / self.misfit.element.max(1)];
        let behind_grid = self
            .inquiry
            .complete(&Vec::from_iter(launch.shape[axis].node));
        let graph = self.inquiry.graph();
        bounds.extend(
            behind_grid
                .iter()
                .filter(|&&id| graph[id].making == Making::Load)
                .filter_map(|&id| graph[id].value),
        );
        bounds.retain(|bound| last_block.contains(bound));
        bounds.sort_unstable();
        bounds.dedup();
        for bound in bounds {
            self.offer(Change::StopFrom(bound), likelihood::MISSING_GUARD);
        }
    }

    /// The steps that do the same for the same piece of source.
    pub(super) fn twins(&self, step: usize) -> Vec<CodeSpot> {
        let code = &self.inquiry.code;
        let shape = |step: usize| match &code.steps[step].action {
            DeviceAction::Compute { making, inputs, .. } => {
                let fixed = inputs.iter().map(|&(input, _)| {
                    (!matches!(input, DeviceInput::Register(_))).then_some(input)
                });
                Some((*making, fixed.collect::<Vec<_>>()))
            }
            _ => None,
        };
        let (source, own) = (code.source_of(step), shape(step));
        let is_comparison = matches!(own, Some((Making::Compute(Operator::Compare { .. }), _)));
        let has_literal = own.as_ref().is_some_and(|(_, inputs)| {
            inputs
                .iter()
                .any(|input| matches!(input, Some(DeviceInput::Literal(1..))))
        });
        let is_copy = |other: usize| {
            let is_elsewhere = code.frames(other) != code.frames(step);
            has_literal || (!is_comparison && is_elsewhere && code.frames(other).len() > 1)
        };
        let function = &code.functions[code.steps[step].function];
        let is_twin = |&other: &usize| {
            other == step
                || (source.is_some()
                    && code.source_of(other) == source
                    && shape(other) == own
                    && is_copy(other))
        };
        function
            .steps
            .clone()
            .filter(is_twin)
            .map(|step| CodeSpot::Gpu(step as u32))
            .collect()
    }

    /// A step, and the copies of it in an unrolled loop that read the same operand.
    fn copies_with_input(&self, step: usize, place: usize, input: DeviceInput) -> Vec<CodeSpot> {
        let code = &self.inquiry.code;
        let making_of = |step: usize| match &code.steps[step].action {
            DeviceAction::Compute { making, inputs, .. }
                if inputs.get(place).is_some_and(|&(other, _)| other == input) =>
            {
                Some(*making)
            }
            _ => None,
        };
        let is_copy = |other: usize| {
            making_of(other).is_some()
                && making_of(other) == making_of(step)
                && code.source_of(other) == code.source_of(step)
        };
        let has_a_line = code.source_of(step).is_some_and(|[_, line, _]| line != 0);
        let steps = code.functions[code.steps[step].function].steps.clone();
        let copies = steps.filter(|&other| other == step || (has_a_line && is_copy(other)));
        copies.map(|step| CodeSpot::Gpu(step as u32)).collect()
    }

    /// Of the subject's copies, those that read all that this step does.
    fn copies_with_all_inputs(&self, step: usize) -> Vec<CodeSpot> {
        let inputs_of = |step: usize| match &self.inquiry.code.steps[step].action {
            DeviceAction::Compute { inputs, .. } => Some(inputs),
            _ => None,
        };
        let mut copies = self.subject.spots.clone();
        copies.retain(|&spot| matches!(spot, CodeSpot::Gpu(other) if inputs_of(other as usize) == inputs_of(step)));
        copies
    }

    /// Another of the kernel's numbers, or another of the thread's.
    pub(super) fn other_inputs(&mut self, step: usize, node: &Node) {
        let FaultyAccess::Kernel { launch, .. } = &self.misfit.access else {
            return;
        };
        let inputs = match (&self.inquiry.code.steps[step].action, node.making) {
            (DeviceAction::Compute { inputs, .. }, Making::Compute(operator))
                if !matches!(operator, Operator::Convert { .. } | Operator::Select) =>
            {
                inputs.clone()
            }
            (DeviceAction::Move { from, width, .. }, Making::Thread(_)) => vec![(*from, *width)],
            _ => return,
        };
        let twins = std::mem::take(&mut self.subject.spots);
        for (place, (input, width)) in inputs.into_iter().enumerate() {
            let operand = if let Making::Thread(_) = node.making {
                Some(self.subject.node)
            } else {
                node.inputs[place]
            };
            let Some(operand) =
                operand.filter(|_| width == 4 && !matches!(input, DeviceInput::Literal(_)))
            else {
                continue;
            };
            self.subject.spots = self.copies_with_input(step, place, input);
            let graph = self.inquiry.graph();
            if let Making::Thread(number) = graph[operand].making {
                for (other, likelihood) in mistaken_for(number, launch) {
                    self.offer(
                        Change::Input {
                            place,
                            other: DeviceInput::Thread(other),
                        },
                        likelihood,
                    );
                }
                continue;
            }
            // A parameter is likelier to be mistaken for another than a computed value is.
            let is_parameter = graph[operand].making == Making::Load;
            let equals = self.copies_with_all_inputs(step);
            for address in other_parameters(launch, graph[operand].value) {
                let likelihood = if is_parameter {
                    likelihood::WRONG_VARIABLE
                } else {
                    likelihood::WRONG_VALUE
                };
                let change = Change::Input {
                    place,
                    other: DeviceInput::Parameter(address),
                };
                self.offer(change, likelihood);
                // What looks like a copy may be another part of the same line, with other operands.
                if equals.len() < self.subject.spots.len() {
                    let copies = std::mem::replace(&mut self.subject.spots, equals.clone());
                    self.offer(change, likelihood);
                    self.subject.spots = copies;
                }
            }
        }
        self.subject.spots = twins;
    }
}

/// One address for each small number among the parameters.
fn other_parameters(launch: &LaunchValues, own: Option<u64>) -> Vec<u64> {
    let mut by_value = FxHashMap::default();
    for (&address, stored) in &launch.parameters {
        let is_pointer = stored.held.owner.is_some();
        for offset in (0..stored.width)
            .step_by(4)
            .filter(|_| !is_pointer && stored.width >= 4)
        {
            let value = stored.held.value.bits >> (8 * offset) & 0xffff_ffff;
            if Some(value) != own && (1..1 << 28).contains(&value) {
                let known = by_value.entry(value).or_insert(u64::MAX);
                *known = (*known).min(address + u64::from(offset));
            }
        }
    }
    let mut addresses: Vec<_> = by_value.into_values().collect();
    addresses.sort_unstable();
    addresses.truncate(12);
    addresses
}

/// With how likely each is. An axis that the launch does not use was never meant.
fn mistaken_for(number: ThreadNumber, launch: &LaunchValues) -> Vec<(ThreadNumber, i32)> {
    use ThreadNumber::*;
    let other = |axis: u8| u8::from(axis == 0);
    let (axis, on_other_axis, of_other_level) = match number {
        Thread(axis) => (
            axis,
            Thread(other(axis)),
            (Block(axis), likelihood::WRONG_VALUE),
        ),
        Block(axis) => (
            axis,
            Block(other(axis)),
            (Thread(axis), likelihood::WRONG_VALUE),
        ),
        BlockSize(axis) => (
            axis,
            BlockSize(other(axis)),
            (GridSize(axis), likelihood::WRONG_OPERATOR),
        ),
        GridSize(axis) => (
            axis,
            GridSize(other(axis)),
            (BlockSize(axis), likelihood::ONE_TOO_FAR),
        ),
        Lane => return Vec::new(),
    };
    let mut found = vec![of_other_level];
    let other = usize::from(other(axis));
    if launch.grid()[other] > 1 || launch.block()[other] > 1 {
        found.push((on_other_axis, likelihood::WRONG_OPERATOR));
    }
    found
}

/// For a thread's number plus its block's times something.
fn axis_of_global_index(graph: &Graph, node: &Node) -> Option<usize> {
    if node.making != Making::Compute(Operator::Add) {
        return None;
    }
    let makers: Vec<_> = node
        .operands()
        .map(|operand| graph[graph.number_behind(operand)])
        .collect();
    let axis = makers.iter().find_map(|maker| match maker.making {
        Making::Thread(ThreadNumber::Thread(axis)) => Some(axis),
        _ => None,
    })?;
    let mut factors = makers.iter().flat_map(Node::operands);
    factors
        .any(|factor| {
            graph[graph.number_behind(factor)].making == Making::Thread(ThreadNumber::Block(axis))
        })
        .then_some(axis.into())
}

/// `blockIdx.x * blockDim.x`, or that plus `threadIdx.x`, or the same on another axis.
pub(super) fn is_usual_thread_index(graph: &Graph, node: &Node) -> bool {
    usual_axis(graph, node).is_some()
}

fn usual_axis(graph: &Graph, node: &Node) -> Option<u8> {
    let [Some(left), Some(right), None] = node
        .inputs
        .map(|input| Some(graph[graph.number_behind(input?)]))
    else {
        return None;
    };
    let multiplies = |node: &Node| node.making == Making::Compute(Operator::Multiply);
    for (first, second) in [(left, right), (right, left)] {
        match first.making {
            Making::Thread(ThreadNumber::Block(axis))
                if multiplies(node)
                    && second.making == Making::Thread(ThreadNumber::BlockSize(axis)) =>
            {
                return Some(axis);
            }
            Making::Thread(ThreadNumber::Thread(axis))
                if node.making == Making::Compute(Operator::Add) && multiplies(&second) =>
            {
                return usual_axis(graph, &second).filter(|&other| other == axis);
            }
            _ => {}
        }
    }
    None
}

/// Whether a kernel's compiler has taken it from its line. It then has no line, or the one before it.
pub(super) fn has_moved(inquiry: &mut Inquiry, id: NodeId) -> bool {
    let node = inquiry.graph()[id];
    let CodeSpot::Gpu(step) = node.position.spot else {
        return false;
    };
    let is_a_stray_test = node.width == 1 && inquiry.code.is_among_first_reads(step as usize);
    is_a_stray_test || inquiry.line_of(id).is_none()
}

fn has_test_of_start(inquiry: &mut Inquiry, misfit: &Misfit) -> bool {
    let behind_guards = inquiry.complete(&misfit.guards);
    let graph = inquiry.graph();
    behind_guards
        .into_iter()
        .any(|id| tests_the_start(graph, &graph[id]))
}

fn tests_the_start(graph: &Graph, node: &Node) -> bool {
    let is_an_order = matches!(node.making, Making::Compute(Operator::Compare { relation, .. }) if stricter_or_looser(relation).is_some());
    node.is_on_gpu() && is_an_order && matches!(literal(graph, node.inputs[1]), Some(0 | -1))
}

/// Of the tests before a kernel's access, the nearest that has a line and does not end a loop, if they
/// are about both ends of a range.
pub(super) fn bounds_test(inquiry: &mut Inquiry, misfit: &Misfit) -> Option<NodeId> {
    if !has_test_of_start(inquiry, misfit) {
        return None;
    }
    for &guard in &misfit.guards {
        let branch = inquiry.graph()[guard];
        if let (CodeSpot::Gpu(step), Some(test)) = (branch.position.spot, branch.inputs[0])
            && !inquiry.code.leaves_a_loop(step as usize)
            && inquiry.code.unrolled_loop(step as usize).is_none()
            && !has_moved(inquiry, test)
        {
            return Some(test);
        }
    }
    None
}

/// The slips that belong to no one value.
pub(super) fn of_whole_launch(
    inquiry: &mut Inquiry,
    misfit: &Misfit,
    trial: &Trial,
) -> Vec<Candidate> {
    let mut found = Vec::new();
    let FaultyAccess::Kernel { launch, .. } = &misfit.access else {
        return found;
    };
    if let Some(line) = inquiry.line_of(launch.at)
        && launch.grid() != launch.block()
    {
        let whole = Candidate::new(launch.at, line.at, TrailTopic::Shape);
        found.push(Candidate {
            change: Change::SwapShape,
            likelihood: likelihood::SWAPPED_SHAPE,
            ..whole
        });
    }
    let test = bounds_test(inquiry, misfit);
    if trial.is_about_an_edge(test.is_some()) {
        // Where a test is meant to keep the edge out, it is that test which fails to.
        let (at, topic) = match test {
            Some(test) => (test, TrailTopic::Guard),
            None if has_test_of_start(inquiry, misfit) => return found,
            None => (misfit.at, TrailTopic::Index),
        };
        if let Some(line) = inquiry.line_of(at) {
            let whole = Candidate::new(at, line.at, topic);
            found.push(Candidate {
                change: Change::SkipOutside,
                likelihood: likelihood::UNGUARDED_EDGE,
                ..whole
            });
        }
    }
    found
}
