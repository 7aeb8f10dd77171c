//! Values, and what each was made from.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use cuwhy_debuginfo::CodeAddress;
use cuwhy_debuginfo::operator::{NumberKind, Operator, low_bytes};
use cuwhy_emulator::ThreadFormula;
use cuwhy_evidence::{LostBecause, ThreadNumber};

/// Nodes are numbered as they are made, so this is also a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(NonZeroU32);

impl NodeId {
    pub(crate) const FIRST: Self = Self(NonZeroU32::MIN);

    fn of_index(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// One call of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ActivationId(u32);

pub(crate) struct Activation {
    /// Where it was called from.
    pub caller: Position,
    /// The caller's stack pointer. It is 0 on the GPU.
    pub base: u64,
    /// `None` if its start was not seen.
    pub began: Option<NodeId>,
}

/// A piece of code, however often it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum CodeSpot {
    /// One of an instruction's steps.
    Cpu { instruction: CodeAddress, step: u8 },
    /// By its index in the kernels' code.
    Gpu(u32),
    /// Of which only the frames are known, by their index in the inquiry's list.
    Given(u32),
    #[default]
    Nowhere,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub spot: CodeSpot,
    pub activation: Option<ActivationId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Making {
    Constant,
    /// It was in a register, and nothing more is known.
    Given,
    /// The address of a variable.
    AddressOf,
    Compute(Operator),
    /// One of the GPU's rarer instructions, by its index among the graph's formulas.
    Formula(u32),
    /// Two halves of four bytes.
    Join,
    /// The input's bytes from this one on.
    Part(u8),
    /// The inputs are what was there, if that is known, and the pointer.
    Load,
    /// The inputs are the value and the pointer.
    Store,
    /// It is handed to a function, in this place.
    Argument(u8),
    /// The moment of a library's call, by its index in the history. The input is its first float.
    Call(u32),
    /// What such a call gave back.
    Returned(u32),
    /// The address of a new block, which such a call gave.
    Allocated(u32),
    /// What such a call left in memory. The input, if there is one, is what it copied.
    Written(u32),
    Thread(ThreadNumber),
    /// An atomic operation's old value.
    Atomic,
    /// The same code made it as made the input, but at another time. Only the nodes before `since`
    /// are known to have had the same values then.
    Resembles {
        since: NodeId,
    },
    /// It was read from memory that nothing had written.
    Unset,
    Lost(LostBecause),
    /// A choice of way. The first input is the condition.
    Branch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub making: Making,
    /// In bytes.
    pub width: u8,
    pub value: Option<u64>,
    pub inputs: [Option<NodeId>; 3],
    /// Of a load or a store.
    pub address: u64,
    pub position: Position,
    /// The innermost branch without which it would not have been made.
    pub guard: Option<NodeId>,
}

impl Node {
    /// Its value is its first input's.
    pub(crate) fn passes_on(&self) -> bool {
        matches!(
            self.making,
            Making::Load | Making::Store | Making::Argument(_) | Making::Written(_)
        )
    }

    /// The inputs that its value depends on.
    pub(crate) fn operands(&self) -> impl Iterator<Item = NodeId> + use<> {
        let count = if self.passes_on() { 1 } else { 3 };
        self.inputs.into_iter().take(count).flatten()
    }

    pub(crate) fn is_on_gpu(&self) -> bool {
        matches!(self.position.spot, CodeSpot::Gpu(_))
    }

    /// Of a store: some of its bytes, if it has them all.
    pub(crate) fn stored_bytes(&self, address: u64, width: u8) -> Option<u64> {
        let offset = address.checked_sub(self.address)?;
        if offset.saturating_add(width.into()) > self.width.into() {
            return None;
        }
        Some(low_bytes(self.value? >> (8 * offset), width))
    }
}

/// What a register holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tracked {
    pub bits: u64,
    /// How many of the low bytes are known.
    pub known: u8,
    pub node: Option<NodeId>,
}

impl Tracked {
    pub(crate) const UNKNOWN: Self = Self {
        bits: 0,
        known: 0,
        node: None,
    };

    pub(crate) fn new(value: Option<u64>, node: Option<NodeId>) -> Self {
        Self {
            bits: value.unwrap_or(0),
            known: if value.is_some() { 8 } else { 0 },
            node,
        }
    }

    pub(crate) fn plain(value: u64) -> Self {
        Self::new(Some(value), None)
    }

    pub(crate) fn value(self, width: u8) -> Option<u64> {
        (self.known >= width).then(|| low_bytes(self.bits, width))
    }
}

/// How far a graph had got.
#[derive(Clone, Copy)]
pub(crate) struct GraphMark {
    pub time: NodeId,
    activations: usize,
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    activations: Vec<Activation>,
    pub formulas: Vec<ThreadFormula>,
    /// New nodes get these two.
    pub position: Position,
    pub guard: Option<NodeId>,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}

impl Index<ActivationId> for Graph {
    type Output = Activation;

    fn index(&self, ActivationId(index): ActivationId) -> &Activation {
        &self.activations[index as usize]
    }
}

impl Graph {
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The number that the next node will get.
    pub(crate) fn now(&self) -> NodeId {
        NodeId::of_index(self.nodes.len())
    }

    pub(crate) fn mark(&self) -> GraphMark {
        GraphMark {
            time: self.now(),
            activations: self.activations.len(),
        }
    }

    pub(crate) fn go_back_to(&mut self, mark: GraphMark) {
        self.nodes.truncate(mark.time.index());
        self.activations.truncate(mark.activations);
        self.formulas.clear();
        (self.position, self.guard) = Default::default();
    }

    /// Those that were made from `start` on, and before `end`.
    pub(crate) fn between(
        &self,
        start: NodeId,
        end: NodeId,
    ) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (start.index()..end.index().min(self.len())).map(NodeId::of_index)
    }

    /// Notes a call from the current position.
    pub(crate) fn activate(&mut self, base: u64) -> ActivationId {
        self.activations.push(Activation {
            caller: self.position,
            base,
            began: Some(self.now()),
        });
        ActivationId(self.activations.len() as u32 - 1)
    }

    /// The same, for a call that began earlier.
    pub(crate) fn join_activation(&mut self, base: u64) -> ActivationId {
        self.activations.push(Activation {
            caller: self.position,
            base,
            began: None,
        });
        ActivationId(self.activations.len() as u32 - 1)
    }

    /// A position, and then those of its callers.
    pub(crate) fn callers(&self, position: Position) -> impl Iterator<Item = Position> {
        std::iter::successors(Some(position), |inner| Some(self[inner.activation?].caller))
    }

    pub(crate) fn add(
        &mut self,
        making: Making,
        width: u8,
        value: Option<u64>,
        inputs: [Option<NodeId>; 3],
    ) -> NodeId {
        let id = self.now();
        self.nodes.push(Node {
            making,
            width,
            value,
            inputs,
            address: 0,
            position: self.position,
            guard: self.guard,
        });
        id
    }

    pub(crate) fn leaf(&mut self, making: Making, width: u8, value: Option<u64>) -> NodeId {
        self.add(making, width, value, [None; 3])
    }

    /// A node with one input.
    pub(crate) fn derive(
        &mut self,
        making: Making,
        width: u8,
        value: Option<u64>,
        input: Option<NodeId>,
    ) -> NodeId {
        self.add(making, width, value, [input, None, None])
    }

    /// A load or a store.
    pub(crate) fn access(
        &mut self,
        making: Making,
        address: u64,
        width: u8,
        value: Tracked,
        pointer: Option<NodeId>,
    ) -> NodeId {
        let id = self.add(
            making,
            width,
            value.value(width),
            [value.node, pointer, None],
        );
        self[id].address = address;
        id
    }

    /// Makes the next nodes as if they were made beside this one.
    pub(crate) fn stand_at(&mut self, id: NodeId) {
        self.position = self[id].position;
        self.guard = self[id].guard;
    }

    pub(crate) fn tracked(&self, id: NodeId) -> Tracked {
        Tracked::new(self[id].value, Some(id))
    }

    pub(crate) fn constant(&mut self, value: u64, width: u8) -> Tracked {
        let id = self.leaf(Making::Constant, width, Some(low_bytes(value, width)));
        self.tracked(id)
    }

    /// Its node, or a new one that says that it has none.
    pub(crate) fn node_of(&mut self, value: Tracked, width: u8) -> NodeId {
        value
            .node
            .unwrap_or_else(|| self.leaf(Making::Given, width, value.value(width)))
    }

    /// The low bytes of a register. A node that does not account for all of them is dropped.
    pub(crate) fn narrowed(&mut self, whole: Tracked, width: u8) -> Tracked {
        let value = whole.value(width);
        let Some(id) = whole.node else {
            return Tracked::new(value, None);
        };
        if self[id].width > width {
            return Tracked::new(value, self.part(id, 0, width));
        }
        let is_whole = self[id].value.is_none() || self[id].value == value;
        Tracked::new(value, is_whole.then_some(id))
    }

    /// Some of a node's bytes. Half of a pair leads to that half alone.
    pub(crate) fn part(&mut self, id: NodeId, offset: u8, width: u8) -> Option<NodeId> {
        let node = self[id];
        if offset == 0 && width >= node.width {
            return Some(id);
        }
        let maker = self[self.maker_of(id)];
        if maker.making == Making::Join && offset % 4 + width <= 4 {
            let half = maker.inputs[usize::from(offset / 4)]?;
            return self.part(half, offset % 4, width);
        }
        let value = node
            .value
            .map(|value| low_bytes(value.unbounded_shr(8 * u32::from(offset)), width));
        Some(self.derive(Making::Part(offset), width, value, Some(id)))
    }

    pub(crate) fn join(&mut self, halves: [Tracked; 2]) -> Tracked {
        let [low, high] = halves.map(|half| half.value(4));
        let value = low.zip(high).map(|(low, high)| high << 32 | low);
        if halves.iter().all(|half| half.node.is_none()) {
            return Tracked::new(value, None);
        }
        let [low_node, high_node] = halves.map(|half| Some(self.node_of(half, 4)));
        let node = Some(self.add(Making::Join, 8, value, [low_node, high_node, None]));
        match (value, low) {
            (None, Some(bits)) => Tracked {
                bits,
                known: 4,
                node,
            },
            _ => Tracked::new(value, node),
        }
    }

    /// The inputs have been narrowed to their own widths.
    pub(crate) fn compute(&mut self, operator: Operator, width: u8, inputs: &[Tracked]) -> Tracked {
        let mut bits = [0; 3];
        for (place, input) in bits.iter_mut().zip(inputs) {
            *place = input.bits;
        }
        let is_known = inputs.iter().all(|input| input.known > 0);
        let value = if is_known {
            operator.apply(width, bits)
        } else {
            None
        };
        if inputs.iter().all(|input| input.node.is_none()) {
            return Tracked::new(value, None);
        }
        if let (Operator::ShiftRight(NumberKind::Unsigned), 32, Some(pair)) =
            (operator, bits[1], inputs[0].node)
            && self[self.maker_of(pair)].making == Making::Join
        {
            return Tracked::new(value, self.part(pair, 4, 4));
        }
        let mut nodes = [None; 3];
        for (place, &input) in nodes.iter_mut().zip(inputs) {
            *place = Some(self.node_of(input, width.max(4)));
        }
        Tracked::new(
            value,
            Some(self.add(Making::Compute(operator), width, value, nodes)),
        )
    }

    /// What a node that computes makes of these operands.
    pub(crate) fn apply(&self, making: Making, width: u8, operands: [u64; 3]) -> Option<u64> {
        let [first, second, _] = operands;
        let value = match making {
            Making::Compute(operator) => operator.apply(width, operands)?,
            Making::Formula(index) => self.formulas.get(index as usize)?.apply(operands),
            Making::Join => second << 32 | low_bytes(first, 4),
            Making::Part(offset) => first.unbounded_shr(8 * u32::from(offset)),
            _ => return None,
        };
        Some(low_bytes(value, width))
    }

    /// The node that made a value, behind those that only passed it on.
    pub(crate) fn maker_of(&self, mut id: NodeId) -> NodeId {
        /// A value that a loop hands round and round must not make each look at it longer.
        const LONGEST_WAY: usize = 256;
        for _ in 0..LONGEST_WAY {
            match self[id].inputs[0] {
                Some(input) if self[id].passes_on() => id = input,
                _ => break,
            }
        }
        id
    }

    /// The same, also behind changes of an integer's width.
    pub(crate) fn number_behind(&self, id: NodeId) -> NodeId {
        let mut id = self.maker_of(id);
        while let Some(input) = self[id].inputs[0]
            && self[id].making.only_resizes()
        {
            id = self.maker_of(input);
        }
        id
    }

    /// Innermost first.
    pub(crate) fn guards_of(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self[id].guard, |&branch| self[branch].guard)
    }
}

impl Making {
    pub(crate) fn only_resizes(self) -> bool {
        match self {
            Self::Compute(Operator::Convert { from, to, .. }) => {
                from != NumberKind::Float && to != NumberKind::Float
            }
            other => other == Self::Part(0),
        }
    }
}

/// How many operands an operator takes, and the width in which it reads each.
pub(crate) fn operand_widths(operator: Operator, width: u8) -> &'static [u8] {
    static SAME: [[u8; 3]; 4] = [[1, 1, 1], [2, 2, 1], [4, 4, 1], [8, 8, 1]];
    static SHIFTED: [[u8; 2]; 4] = [[1, 1], [2, 1], [4, 1], [8, 1]];
    let row = |width: u8| width.trailing_zeros().min(3) as usize;
    match operator {
        Operator::Convert { width, .. } => &SAME[row(width)][..1],
        Operator::Compare { width, .. } => &SAME[row(width)][..2],
        Operator::Select => &SAME[row(width)],
        Operator::ShiftLeft | Operator::ShiftRight(_) => &SHIFTED[row(width)],
        _ => &SAME[row(width)][..2],
    }
}
