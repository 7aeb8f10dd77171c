//! Finds where a value that is wrong in itself was made.

use cuwhy_debuginfo::operator::{NumberKind, Operator, signed};
use cuwhy_evidence::{OriginMaking, TrailTopic, ValueOrigin};

use super::Inquiry;
use crate::graph::{Graph, Making, NodeId};

/// Bounds each walk, since a loop can make a chain of any length.
const WALK_LIMIT: usize = 1 << 16;

/// Behind the nodes that only pass a value on, in this turn of a loop or in one like it.
fn maker(graph: &Graph, id: NodeId) -> NodeId {
    let mut id = graph.maker_of(id);
    while let (Making::Resembles { .. }, Some(sample)) = (graph[id].making, graph[id].inputs[0])
        && graph[sample].value == graph[id].value
    {
        id = graph.maker_of(sample);
    }
    id
}

/// How much a sum's operand looks like the pointer, and not like what is added to it.
fn likeness_to_a_pointer(graph: &Graph, id: NodeId) -> u8 {
    let node = graph[id];
    let is_large = node
        .value
        .is_some_and(|value| (1 << 32..1 << 57).contains(&value));
    match graph[maker(graph, id)].making {
        Making::Allocated(_) | Making::AddressOf => 4,
        Making::Compute(Operator::Multiply | Operator::ShiftLeft) => 0,
        making if making.only_resizes() && !is_large && node.width == 8 => 0,
        _ if is_large => 3,
        Making::Constant if !node.passes_on() => 1,
        _ => 2,
    }
}

/// For a sum that makes an address: the operand that is the pointer.
pub(super) fn pointer_operand(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let node = graph[maker(graph, id)];
    match node.making {
        Making::Compute(Operator::Add) => {
            let operands = node.inputs.into_iter().flatten().rev();
            operands.max_by_key(|&operand| {
                (
                    likeness_to_a_pointer(graph, operand),
                    leads_to_a_variable(graph, operand),
                )
            })
        }
        Making::Compute(Operator::Subtract | Operator::And) => node.inputs[0],
        Making::Resembles { .. } => node.inputs[0],
        making if making.only_resizes() => node.inputs[0],
        _ => None,
    }
}

/// A shared variable's address is as small as an index.
fn leads_to_a_variable(graph: &Graph, id: NodeId) -> bool {
    graph[id].is_on_gpu()
        && graph[id]
            .value
            .is_some_and(|value| (1 << 20..1 << 32).contains(&value))
}

/// The pointer from which an address was made, and the nodes that moved it, latest first.
pub(crate) fn split_address(graph: &Graph, address: NodeId) -> (NodeId, Vec<NodeId>) {
    let mut pointer = address;
    let mut moves = Vec::new();
    while let Some(inner) = pointer_operand(graph, pointer)
        && moves.len() < WALK_LIMIT
    {
        moves.push(maker(graph, pointer));
        pointer = inner;
    }
    (pointer, moves)
}

/// Whether it is a product of two variables, perhaps times a constant.
fn multiplies_variables(graph: &Graph, mut id: NodeId) -> bool {
    while let Making::Compute(Operator::Multiply | Operator::ShiftLeft) = graph[id].making {
        let variables: Vec<_> = graph[id]
            .operands()
            .filter(|&operand| graph[operand].making != Making::Constant)
            .collect();
        let [only] = variables[..] else {
            return variables.len() > 1 && graph[id].is_on_gpu();
        };
        id = graph.number_behind(only);
    }
    false
}

fn has_overflowed(graph: &Graph, id: NodeId, kind: NumberKind) -> bool {
    let node = graph[id];
    let operands: Vec<_> = node
        .operands()
        .filter_map(|operand| Some(kind.integer(graph[operand].value?, graph[operand].width)))
        .collect();
    let exact = match (node.making, &operands[..]) {
        (Making::Compute(Operator::Multiply), [left, right]) => left.saturating_mul(*right),
        (Making::Compute(Operator::ShiftLeft), [left, bits @ 0..32]) => left << bits,
        (Making::Part(0), [whole]) if node.width == 4 => *whole,
        _ => return false,
    };
    // Compilers multiply by large constants in order to divide, and then keep the upper half.
    node.width == 4
        && exact >= 0
        && node
            .value
            .is_some_and(|value| kind.integer(value, 4) != exact)
}

impl Inquiry<'_> {
    pub(super) fn origin(
        &mut self,
        topic: TrailTopic,
        node: NodeId,
        making: OriginMaking,
    ) -> Option<ValueOrigin> {
        let line = self.line_of(node)?;
        Some(ValueOrigin {
            topic,
            argument: None,
            at: line.at,
            caller: line.caller,
            making,
            name: None,
        })
    }

    pub(crate) fn function_of(&self, call: u32) -> String {
        let function = &self.history().calls[call as usize].function;
        match function.cuda {
            Some(callee) => callee.function().public_name().into(),
            None if function.name.starts_with("_Zn") => "new".into(),
            None => cuwhy_debuginfo::demangle(
                function
                    .name
                    .trim_start_matches("__isoc23_")
                    .trim_start_matches("__isoc99_")
                    .as_bytes(),
            ),
        }
    }

    /// Where a value was made that has only been handed on since.
    pub(super) fn birth_of(&mut self, topic: TrailTopic, value: NodeId) -> Option<ValueOrigin> {
        let mut id = maker(self.graph(), value);
        while let (true, Some(input)) = (
            self.graph()[id].making.only_resizes(),
            self.graph()[id].inputs[0],
        ) {
            id = maker(self.graph(), input);
        }
        let node = self.graph()[id];
        let number = signed(node.value.unwrap_or(0), node.width);
        let making = match node.making {
            // The addresses that a replay gives to a kernel's variables and tables are not the real ones.
            Making::AddressOf if node.is_on_gpu() => OriginMaking::StoredByKernel,
            // A global that nothing has set is as its declaration left it, which is no slip of that line.
            Making::Constant
                if number == 0
                    && matches!(node.position.spot, crate::graph::CodeSpot::Given(_)) =>
            {
                return None;
            }
            Making::Constant => match self.line_of(id)?.inside {
                Some(function) => OriginMaking::InsideLibrary {
                    value: number,
                    function,
                },
                None => OriginMaking::Constant(number),
            },
            Making::Allocated(call) => OriginMaking::Allocated(self.function_of(call)),
            Making::Written(call)
                if matches!(
                    self.history().calls[call as usize].deed,
                    crate::history::Deed::Allocate { .. }
                ) =>
            {
                OriginMaking::Zeroed(self.function_of(call))
            }
            Making::Returned(call) | Making::Written(call) => {
                OriginMaking::Returned(self.function_of(call))
            }
            Making::AddressOf => OriginMaking::AddressOfVariable,
            Making::Unset => OriginMaking::Unset,
            Making::Resembles { .. } | Making::Given | Making::Compute(_)
                if node.is_on_gpu() && topic == TrailTopic::Pointer =>
            {
                OriginMaking::StoredByKernel
            }
            _ => return None,
        };
        let origin = self.origin(topic, id, making)?;
        Some(ValueOrigin {
            name: self.first_holder(value),
            ..origin
        })
    }

    /// The name of the first variable or member that held a value.
    fn first_holder(&self, value: NodeId) -> Option<String> {
        let graph = self.graph();
        let mut accesses = super::pointers::way_of(graph, value);
        accesses.retain(|&id| matches!(graph[id].making, Making::Load | Making::Store));
        accesses
            .into_iter()
            .rev()
            .find_map(|access| Some(self.name_of(access)?.text))
    }

    /// A product of 32 bits, among those that a value depends on, that did not fit.
    pub(super) fn overflow_in(
        &mut self,
        topic: TrailTopic,
        value: NodeId,
        kind: NumberKind,
    ) -> Option<ValueOrigin> {
        for id in self.complete(&[value]) {
            if has_overflowed(self.graph(), id, kind) && !self.is_sample(id) {
                return self.origin(topic, id, OriginMaking::Overflow { bits: 32 });
            }
        }
        None
    }

    /// Goes back along the operands that are bad, to the node at which none is.
    fn first_bad(&self, mut id: NodeId, is_bad: impl Fn(u64, u8) -> bool) -> Option<NodeId> {
        let graph = self.graph();
        for _ in 0..WALK_LIMIT {
            id = maker(graph, id);
            let is_sum = matches!(
                graph[id].making,
                Making::Compute(Operator::Add | Operator::Subtract)
            );
            let is_carrier = |&operand: &NodeId| {
                let is_own_literal = is_sum && graph[operand].making == Making::Constant;
                let is_a_condition = graph[operand].width == 1;
                !is_own_literal
                    && !is_a_condition
                    && graph[operand]
                        .value
                        .is_some_and(|value| is_bad(value, graph[operand].width))
            };
            match graph[id].operands().filter(is_carrier).collect::<Vec<_>>()[..] {
                [] => return Some(id),
                [only] => id = only,
                _ => return None,
            }
        }
        None
    }

    /// A variable that a computation reads, and that is 0.
    fn zero_behind(&self, computed: NodeId) -> Option<NodeId> {
        const NEAR: usize = 32;
        let graph = self.graph();
        let mut pending = vec![computed];
        for _ in 0..NEAR {
            let id = pending.pop()?;
            if !graph[id].passes_on() {
                pending.extend(graph[id].operands());
            } else if graph[id].value == Some(0) {
                return Some(id);
            }
        }
        None
    }

    /// For a number that is out of range by `is_bad`.
    pub(super) fn origin_of_bad(
        &mut self,
        topic: TrailTopic,
        value: NodeId,
        is_bad: impl Fn(u64, u8) -> bool,
    ) -> Option<ValueOrigin> {
        let id = self.first_bad(value, is_bad)?;
        let node = self.graph()[id];
        let making = match node.making {
            Making::Compute(Operator::Divide(_) | Operator::ShiftRight(_))
                if node.value == Some(0) =>
            {
                // With nothing to divide, rounding up would leave 0 as well.
                if let Some(count) = self.zero_behind(id) {
                    let is_lost = matches!(
                        self.graph()[self.graph().number_behind(count)].making,
                        Making::Lost(_) | Making::Unset
                    );
                    let birth = self.birth_of(topic, count);
                    return if is_lost {
                        birth
                    } else {
                        birth.or_else(|| self.origin(topic, count, OriginMaking::NothingToDivide))
                    };
                }
                OriginMaking::RoundedToZero
            }
            Making::Compute(Operator::Add | Operator::Subtract)
                if signed(node.value?, node.width) < 0 =>
            {
                OriginMaking::Negative
            }
            Making::Compute(_) if has_overflowed(self.graph(), id, NumberKind::Signed) => {
                OriginMaking::Overflow { bits: 32 }
            }
            Making::Compute(_) => OriginMaking::Computed,
            _ => return self.birth_of(topic, id),
        };
        self.origin(topic, id, making)
    }

    /// Where an address first left the multiples of its alignment.
    pub(super) fn odd_offset(
        &mut self,
        mut address: NodeId,
        alignment: u64,
    ) -> Option<ValueOrigin> {
        let graph = self.graph();
        let is_odd = |&id: &NodeId| {
            graph[id]
                .value
                .is_some_and(|value| !value.is_multiple_of(alignment))
        };
        let mut last_sum = None;
        for _ in 0..WALK_LIMIT {
            address = maker(graph, address);
            let node = graph[address];
            let is_sum = matches!(
                node.making,
                Making::Compute(Operator::Add | Operator::Subtract)
            );
            if is_sum {
                last_sum = Some(address);
            } else if !node.making.only_resizes() {
                // A row's number times its length is odd for the sake of the length, wherever that is made.
                if multiplies_variables(graph, address) {
                    return None;
                }
                // An optimiser leaves out the addition of a first offset of 0.
                if matches!(node.making, Making::Compute(_)) {
                    last_sum = last_sum.and(Some(address));
                }
                break;
            }
            // Of two that are odd, the one that came first began it.
            address = node.operands().filter(is_odd).min()?;
        }
        self.origin(TrailTopic::Pointer, last_sum?, OriginMaking::OddOffset)
    }
}
