//! Runs the thread that went wrong again, or one that wrote what it read, with nodes on its values.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};

use cuwhy_debuginfo::operator::{Operator, low_bytes, signed};

use super::code::{DeviceAction, KernelCode};
use super::survey::threads_of;
use super::thread::{DeviceThread, Errand, KernelEdit, LaunchValues, Meeting, ThreadPlace};
use crate::graph::{Graph, Making, NodeId};

/// Each step makes about two nodes.
const REPLAY_LIMIT: u64 = 400_000;
const SEARCH_LIMIT: u64 = 5_000_000;

/// What a GPU or the emulator reported.
pub(crate) struct BadAccess {
    pub place: ThreadPlace,
    /// The steps of its instruction.
    pub steps: Vec<usize>,
    /// The address; or for one of the code's variables, the distance from its start.
    pub target: Option<(u64, bool)>,
}

pub(crate) struct Replayed {
    pub step: usize,
    /// A node that was made there. The address may have been worked out before the tests that guard it.
    pub at: NodeId,
    /// For an assert, the same as `at`.
    pub address: NodeId,
    pub outside_loads: Vec<NodeId>,
    /// A value that could not be read was worked out from the address.
    pub is_solved: bool,
}

/// How many steps lie between each step and the nearest of the targets.
fn distances(code: &KernelCode, targets: &[usize]) -> Vec<u32> {
    let mut before = vec![Vec::new(); code.steps.len() + 1];
    for (index, step) in code.steps.iter().enumerate() {
        for next in code.successors(index) {
            before[next].push(index);
        }
        if let DeviceAction::Call { function, .. } = step.action {
            before[code.functions[function].steps.start].push(index);
        }
    }
    let mut distances = vec![u32::MAX; before.len()];
    let mut pending: VecDeque<_> = targets.iter().map(|&target| (target, 0)).collect();
    while let Some((step, distance)) = pending.pop_front() {
        if distances[step] == u32::MAX {
            distances[step] = distance;
            pending.extend(before[step].iter().map(|&earlier| (earlier, distance + 1)));
        }
    }
    distances
}

struct Seeker<'s> {
    wanted: &'s BadAccess,
    distances: Vec<u32>,
    found: Option<Replayed>,
}

impl Errand for Seeker<'_> {
    fn meet(&mut self, thread: &mut DeviceThread, meeting: &Meeting) -> ControlFlow<()> {
        let (Some((target, is_distance)), Some(node)) =
            (self.wanted.target, meeting.address.value.node)
        else {
            return Continue(());
        };
        if !self.wanted.steps.contains(&meeting.step) {
            return Continue(());
        }
        let owner = meeting.address.owner;
        let width = thread.graph[node].width;
        let mut wanted = target;
        if is_distance {
            // Several local arrays may share one variable, so the pointer says where this one starts.
            let Some(start) = array_start(thread.graph, node).or(owner) else {
                return Continue(());
            };
            let is_whole = |address: u64| {
                Some(address) == owner.map(|owner| low_bytes(owner.wrapping_add(target), width))
            };
            wanted = thread.graph[node]
                .value
                .filter(|&address| is_whole(address))
                .unwrap_or(start.wrapping_add(target));
        }
        let wanted = low_bytes(wanted, width);
        let address = thread.graph[node].value;
        let is_solved = match address {
            Some(address) if address == wanted => false,
            None if assume(thread.graph, node, wanted) => true,
            _ => return Continue(()),
        };
        let outside_loads = std::mem::take(&mut thread.outside_loads);
        let at = thread.graph.leaf(Making::Given, 0, None);
        self.found = Some(Replayed {
            step: meeting.step,
            at,
            address: node,
            outside_loads,
            is_solved,
        });
        Break(())
    }

    fn guess(&mut self, ways: [usize; 2]) -> usize {
        (self.distances[ways[1]] <= self.distances[ways[0]]).into()
    }

    fn trap(&mut self, thread: &mut DeviceThread, step: usize) {
        if self.wanted.target.is_none() && self.wanted.steps.contains(&step) {
            let address = thread.graph.leaf(Making::Given, 0, None);
            let outside_loads = std::mem::take(&mut thread.outside_loads);
            self.found = Some(Replayed {
                step,
                at: address,
                address,
                outside_loads,
                is_solved: false,
            });
        }
    }
}

/// The value of a variable's address plus a constant, on the way to this address.
fn array_start(graph: &Graph, mut node: NodeId) -> Option<u64> {
    for _ in 0..1 << 16 {
        let operands: Vec<_> = graph[node]
            .operands()
            .map(|operand| graph.maker_of(operand))
            .collect();
        let makings: Vec<_> = operands
            .iter()
            .map(|&operand| graph[operand].making)
            .collect();
        if makings == [Making::AddressOf, Making::Constant] {
            return graph[node].value;
        }
        node = operands
            .into_iter()
            .max_by_key(|&operand| graph[operand].value)?;
    }
    None
}

/// It counts only if it reaches the same address.
pub(crate) fn replay(
    code: &KernelCode,
    launch: &LaunchValues,
    graph: &mut Graph,
    memory: &dyn Fn(u64, u8) -> Option<u64>,
    wanted: &BadAccess,
) -> Option<Replayed> {
    let mut seeker = Seeker {
        wanted,
        distances: distances(code, &wanted.steps),
        found: None,
    };
    // The kernel may have changed what it read, and then the address must speak for itself.
    for memory in [memory, &|_, _| None] {
        let unedited = KernelEdit::default();
        let mut thread = DeviceThread::new(code, launch, graph, memory, &unedited);
        thread.makes_nodes = true;
        thread.steps_left = REPLAY_LIMIT;
        // What it has found says how it ended.
        let (Break(()) | Continue(())) = thread.run(wanted.place, &mut seeker);
        if seeker.found.is_some() {
            break;
        }
    }
    seeker.found
}

/// Gives a node that has no value this one, and its operands theirs as far as they follow from it.
/// Returns false, and changes nothing, if it can't have that value.
pub(crate) fn assume(graph: &mut Graph, mut id: NodeId, mut value: u64) -> bool {
    let mut assumed = Vec::new();
    loop {
        assumed.push((id, value));
        let node = graph[id];
        let operands: Vec<_> = node.operands().collect();
        let unknown: Vec<_> = (0..operands.len())
            .filter(|&place| graph[operands[place]].value.is_none())
            .collect();
        let [place] = unknown[..] else {
            break;
        };
        let other = operands
            .get(1 - place.min(1))
            .and_then(|&other| graph[other].value)
            .unwrap_or(0);
        let divided = |divisor: i64| {
            let whole = signed(value, node.width);
            (whole.checked_rem(divisor)? == 0).then(|| (whole / divisor) as u64)
        };
        let inner = match node.making {
            _ if node.passes_on() => Some(value),
            Making::Compute(Operator::Add) => Some(value.wrapping_sub(other)),
            Making::Compute(Operator::Subtract) if place == 0 => Some(value.wrapping_add(other)),
            Making::Compute(Operator::Subtract) => Some(other.wrapping_sub(value)),
            Making::Compute(Operator::Multiply) if other != 0 => divided(signed(other, node.width)),
            Making::Compute(Operator::ShiftLeft) if place == 0 && other < 62 => divided(1 << other),
            Making::Compute(Operator::Min(_) | Operator::Max(_)) if other != value => Some(value),
            making if making.only_resizes() && graph[operands[0]].width <= node.width => {
                let narrow = low_bytes(value, graph[operands[0]].width);
                (graph.apply(making, node.width, [narrow, 0, 0]) == Some(value)).then_some(narrow)
            }
            _ => break,
        };
        let Some(inner) = inner else {
            return false;
        };
        id = operands[place];
        value = low_bytes(inner, graph[id].width);
    }
    for (id, value) in assumed {
        graph[id].value = Some(value);
    }
    true
}

struct WriterSeeker {
    owner: u64,
    /// With none, any store into the owner will do.
    address: Option<u64>,
    found: Option<Option<NodeId>>,
}

impl Errand for WriterSeeker {
    fn meet(&mut self, thread: &mut DeviceThread, meeting: &Meeting) -> ControlFlow<()> {
        let access = meeting.access;
        if !access.writes || meeting.address.owner != Some(self.owner) {
            return Continue(());
        }
        let start = meeting.address.value.value(8);
        let offset = match (self.address, start) {
            (None, _) => 0,
            (Some(address), Some(start)) if address.wrapping_sub(start) < access.size => {
                address - start
            }
            _ => return Continue(()),
        };
        let address = start.unwrap_or(0).wrapping_add(offset);
        self.found = Some(
            match access
                .stored
                .get((offset / u64::from(access.width)) as usize)
            {
                Some(&input) => {
                    thread
                        .stored(input, address, access.width, meeting.address)
                        .value
                        .node
                }
                None => thread
                    .makes_nodes
                    .then(|| thread.graph.leaf(Making::Atomic, access.width, None)),
            },
        );
        Break(())
    }

    fn guess(&mut self, _: [usize; 2]) -> usize {
        1
    }
}

/// A store of one of a launch's threads, with the loads that it made. `block` limits the search to
/// one block's threads.
pub(crate) fn find_writer(
    code: &KernelCode,
    launch: &LaunchValues,
    graph: &mut Graph,
    memory: &dyn Fn(u64, u8) -> Option<u64>,
    (owner, address): (u64, Option<u64>),
    block: Option<[u32; 3]>,
) -> Option<(NodeId, Vec<NodeId>)> {
    let first = block.map(|block| ThreadPlace {
        block,
        thread: [0; 3],
    });
    let (mut places, _) = threads_of(launch, first);
    places.retain(|place| block.is_none_or(|block| place.block == block));
    let unedited = KernelEdit::default();
    let mut thread = DeviceThread::new(code, launch, graph, memory, &unedited);
    thread.steps_left = SEARCH_LIMIT;
    let mut seeker = WriterSeeker {
        owner,
        address,
        found: None,
    };
    let place = places
        .into_iter()
        .find(|&place| thread.run(place, &mut seeker).is_break())?;
    seeker.found.take()?;
    thread.makes_nodes = true;
    thread.steps_left = REPLAY_LIMIT;
    if address.is_none() {
        // This thread only stands for the one that wrote it, and would read other values.
        thread.memory = &|_, _| None;
    }
    thread.run(place, &mut seeker).break_value()?;
    Some((seeker.found??, thread.outside_loads))
}
