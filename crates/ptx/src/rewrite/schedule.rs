//! Decides where in a basic block its checks go.
//!
//! A check ends in a branch, and ptxas neither overlaps loads nor fuses `a * b + c` across one. So
//! the block is not cut at each access. Only the instructions that addresses need are moved up, all
//! checks that are ready share one branch, and the rest of the block follows in one piece. An
//! address that depends on a load makes one more such stage.

use std::collections::HashMap;
use std::ops::Range;

use super::groups::AccessGroup;
use crate::ir::{CacheHint, Instruction, Opcode, PtxFunction, PtxOperand, StateSpace};

#[derive(Clone, Copy)]
pub(super) enum Scheduled {
    Instruction(usize),
    /// Of the group with this number.
    Check(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource {
    Register(u32),
    Memory(StateSpace),
    Carry,
}

const MEMORIES: [StateSpace; 4] = [
    StateSpace::Global,
    StateSpace::Shared,
    StateSpace::Local,
    StateSpace::Parameter,
];

struct Footprint {
    reads: Vec<Resource>,
    writes: Vec<Resource>,
}

impl Footprint {
    fn of_registers(read: &[u32], written: &[u32]) -> Self {
        Self {
            reads: read.iter().copied().map(Resource::Register).collect(),
            writes: written.iter().copied().map(Resource::Register).collect(),
        }
    }

    /// All but arithmetic and plain accesses stays in order with every access.
    fn of(function: &PtxFunction, instruction: &Instruction) -> Self {
        let mut footprint = Self::of_registers(
            &instruction.read_registers(),
            &instruction.written_registers(),
        );
        if instruction.is_arithmetic() {
            if instruction.uses_carry() {
                footprint.writes.push(Resource::Carry);
            }
        } else if let Some(access) = instruction.access()
            && !instruction.is_ordered()
        {
            let is_own_parameter = matches!(*access.base, PtxOperand::Variable(index, _)
                if function.parameter_number(index).is_some());
            let never_changes = access.space == StateSpace::Constant
                || instruction.modifiers.has(CacheHint::NonCoherent)
                || is_own_parameter;
            let memories = match access.space {
                StateSpace::Generic => MEMORIES.map(Resource::Memory).to_vec(),
                space => vec![Resource::Memory(space)],
            };
            if access.writes() {
                footprint.writes.extend(memories);
            } else if !never_changes {
                footprint.reads.extend(memories);
            }
        } else {
            footprint.writes.extend(MEMORIES.map(Resource::Memory));
        }
        footprint
    }
}

struct Dependent {
    step: Scheduled,
    /// The earlier nodes that it must follow.
    after: Vec<usize>,
    earliest_stage: usize,
}

/// The node that last wrote a resource, and those that have read it since.
#[derive(Default)]
struct ResourceUsers {
    writer: Option<usize>,
    readers: Vec<usize>,
}

#[derive(Default)]
struct Dependencies {
    nodes: Vec<Dependent>,
    users: HashMap<Resource, ResourceUsers>,
}

impl Dependencies {
    /// Returns the earliest stage that the step can be in, which is at least `first_stage`.
    fn add(&mut self, step: Scheduled, footprint: Footprint, first_stage: usize) -> usize {
        let own = self.nodes.len();
        let mut after = Vec::new();
        for resource in footprint.reads {
            let users = self.users.entry(resource).or_default();
            after.extend(users.writer);
            users.readers.push(own);
        }
        for resource in footprint.writes {
            let users = self.users.entry(resource).or_default();
            after.extend(users.writer.replace(own));
            after.append(&mut users.readers);
        }
        after.retain(|&node| node != own);
        let mut earliest_stage = first_stage;
        for &node in &after {
            earliest_stage = earliest_stage.max(self.nodes[node].earliest_stage);
        }
        self.nodes.push(Dependent {
            step,
            after,
            earliest_stage,
        });
        earliest_stage
    }

    fn of(function: &PtxFunction, block: Range<usize>, groups: &[AccessGroup]) -> Self {
        let mut groups_of: HashMap<usize, Vec<usize>> = HashMap::new();
        for (number, group) in groups.iter().enumerate() {
            for member in &group.members {
                groups_of
                    .entry(member.instruction)
                    .or_default()
                    .push(number);
            }
        }
        let mut dependencies = Self::default();
        let mut check_stages = vec![None; groups.len()];
        for index in block {
            let mut first_stage = 0;
            for number in groups_of.remove(&index).unwrap_or_default() {
                let check_stage = *check_stages[number].get_or_insert_with(|| {
                    let footprint = Footprint::of_registers(&groups[number].reads, &[]);
                    dependencies.add(Scheduled::Check(number), footprint, 0)
                });
                first_stage = first_stage.max(check_stage + 1);
            }
            let footprint = Footprint::of(function, &function.instructions[index]);
            dependencies.add(Scheduled::Instruction(index), footprint, first_stage);
        }
        dependencies
    }
}

/// The stages, each but the last ending in its checks' branch. `None` if a product would be parted
/// from its sum.
pub(super) fn stages(
    function: &PtxFunction,
    block: Range<usize>,
    groups: &[AccessGroup],
) -> Option<Vec<Vec<Scheduled>>> {
    let nodes = Dependencies::of(function, block, groups).nodes;
    let instruction = |node: usize| match nodes[node].step {
        Scheduled::Instruction(index) => Some(&function.instructions[index]),
        Scheduled::Check(_) => None,
    };

    // Checks go as early as they can, and everything else as late.
    let last_stage = nodes.iter().map(|node| node.earliest_stage).max();
    let last_stage = last_stage.unwrap_or(0);
    let mut stage_of = vec![last_stage; nodes.len()];
    for (number, node) in nodes.iter().enumerate().rev() {
        // A call's result must be fetched before any other call, such as a check's.
        if instruction(number).is_none_or(reads_parameter) {
            stage_of[number] = node.earliest_stage;
        }
        for &earlier in &node.after {
            stage_of[earlier] = stage_of[earlier].min(stage_of[number]);
        }
    }

    let is_fusable = |node: usize, opcodes: &[Opcode]| {
        instruction(node).is_some_and(|own| opcodes.contains(&own.opcode) && own.may_be_fused())
    };
    let mut stages = vec![Vec::new(); last_stage + 1];
    for (number, node) in nodes.iter().enumerate() {
        let is_parted_product = |&earlier: &usize| {
            stage_of[earlier] != stage_of[number] && is_fusable(earlier, &[Opcode::Mul])
        };
        let is_sum = is_fusable(number, &[Opcode::Add, Opcode::Sub, Opcode::Neg]);
        if is_sum && node.after.iter().any(is_parted_product) {
            return None;
        }
        stages[stage_of[number]].push(node.step);
    }
    Some(stages)
}

fn reads_parameter(instruction: &Instruction) -> bool {
    let access = instruction.access();
    access.is_some_and(|access| access.space == StateSpace::Parameter && !access.writes())
}
