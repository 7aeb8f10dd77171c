//! Decides where in a basic block its checks go.
//!
//! A check ends in a branch, and ptxas neither overlaps loads nor fuses `a * b + c` across one. So the block is not cut
//! at each access. Only the instructions that addresses need are moved up, all checks that are ready share one branch,
//! and the rest of the block follows in one piece. An address that depends on a load makes one more such stage.

use std::collections::HashMap;
use std::ops::Range;

use crate::{Function, Instruction, Operand, Space};

/// Accesses at fixed offsets from one value of one register.
pub(super) struct Group {
    pub instructions: Vec<usize>,
    /// The registers that its check reads.
    pub reads: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Instruction(usize),
    Check(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource {
    Register(u32),
    Memory(Space),
    Carry,
}

const MEMORIES: [Space; 4] = [Space::Global, Space::Shared, Space::Local, Space::Parameter];
const ARITHMETIC: &str = "abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 fma fns isspacep \
    lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl shr sin slct sqrt sub \
    subc szext tanh testp xor";

/// What an instruction reads, and what it writes. Anything unfamiliar stays in order with all memory accesses.
fn effects(function: &Function, instruction: &Instruction) -> [Vec<Resource>; 2] {
    let mut effects = [
        instruction.read_registers(),
        instruction.written_registers(),
    ]
    .map(|it| it.into_iter().map(Resource::Register).collect::<Vec<_>>());
    let is_ordered = instruction.modifiers().any(|it| {
        [
            "volatile", "relaxed", "acquire", "release", "acq_rel", "mmio",
        ]
        .contains(&it)
    });
    let is_parameter = |base: &Operand| matches!(base, Operand::Variable(index, _) if function.parameters.contains(&(*index as usize)));
    match instruction.access().filter(|_| !is_ordered) {
        Some(access)
            if !access.writes()
                && (access.space == Space::Constant
                    || instruction.has("nc")
                    || is_parameter(access.base)) => {}
        Some(access) => {
            let spaces = MEMORIES
                .into_iter()
                .filter(|&it| it == access.space || access.space == Space::Generic);
            effects[usize::from(access.writes())].extend(spaces.map(Resource::Memory));
        }
        None if ARITHMETIC
            .split_whitespace()
            .any(|it| it == instruction.name())
            && !instruction.reads_timer() =>
        {
            effects[1].extend(
                (instruction.has("cc") || ["addc", "subc", "madc"].contains(&instruction.name()))
                    .then_some(Resource::Carry),
            );
        }
        None => effects[1].extend(MEMORIES.map(Resource::Memory)),
    }
    effects
}

/// Whether ptxas may fuse it with another instruction.
fn is_fusable(instruction: &Instruction, names: &[&str]) -> bool {
    let is_rounded = instruction
        .modifiers()
        .any(|it| ["rn", "rz", "rm", "rp"].contains(&it));
    names.contains(&instruction.name())
        && !is_rounded
        && instruction.types().any(|it| it.is_float())
}

/// The stages, each but the last ending in its checks' branch. `None` if a product would be parted from its sum.
pub(super) fn stages(
    function: &Function,
    block: Range<usize>,
    groups: &[Group],
) -> Option<Vec<Vec<Step>>> {
    let group_of: HashMap<_, _> = groups
        .iter()
        .enumerate()
        .flat_map(|(number, it)| it.instructions.iter().map(move |&at| (at, number)))
        .collect();
    // Each step, the earlier steps that it must follow, and the earliest stage that it can be in.
    let mut nodes: Vec<(Step, Vec<usize>, usize)> = Vec::new();
    let mut uses: HashMap<Resource, (Option<usize>, Vec<usize>)> = HashMap::new();
    let mut add = |nodes: &mut Vec<(Step, Vec<usize>, usize)>,
                   step,
                   [reads, writes]: [Vec<Resource>; 2],
                   floor: usize| {
        let mut after = Vec::new();
        for resource in reads {
            let (writer, readers) = uses.entry(resource).or_default();
            after.extend(*writer);
            readers.push(nodes.len());
        }
        for resource in writes {
            let (writer, readers) = uses.entry(resource).or_default();
            after.extend(
                writer
                    .replace(nodes.len())
                    .into_iter()
                    .chain(readers.drain(..))
                    .filter(|&it| it != nodes.len()),
            );
        }
        let earliest = after.iter().map(|&it| nodes[it].2).fold(floor, usize::max);
        nodes.push((step, after, earliest));
        earliest
    };
    let mut checked_in = HashMap::new();
    for index in block {
        let floor = group_of.get(&index).map_or(0, |&number| {
            let reads = groups[number]
                .reads
                .iter()
                .copied()
                .map(Resource::Register)
                .collect();
            1 + *checked_in
                .entry(number)
                .or_insert_with(|| add(&mut nodes, Step::Check(number), [reads, Vec::new()], 0))
        });
        add(
            &mut nodes,
            Step::Instruction(index),
            effects(function, &function.instructions[index]),
            floor,
        );
    }

    // Checks go as early as they can, and everything else as late.
    let last = checked_in.values().max().map_or(0, |stage| stage + 1);
    let mut stage_of = vec![last; nodes.len()];
    let instruction = |node: usize| {
        if let Step::Instruction(index) = nodes[node].0 {
            Some(&function.instructions[index])
        } else {
            None
        }
    };
    for (node, (_, after, earliest)) in nodes.iter().enumerate().rev() {
        // A call's result must be fetched before any other call, such as a check's.
        let fetches_result = instruction(node)
            .and_then(Instruction::access)
            .is_some_and(|it| it.space == Space::Parameter && !it.writes());
        if instruction(node).is_none() || fetches_result {
            stage_of[node] = *earliest;
        }
        after
            .iter()
            .for_each(|&earlier| stage_of[earlier] = stage_of[earlier].min(stage_of[node]));
    }
    let mut stages = vec![Vec::new(); last + 1];
    for (node, (step, after, _)) in nodes.iter().enumerate() {
        let is_parted = |&earlier: &usize| {
            stage_of[earlier] != stage_of[node]
                && instruction(earlier).is_some_and(|it| is_fusable(it, &["mul"]))
        };
        if instruction(node).is_some_and(|it| is_fusable(it, &["add", "sub", "neg"]))
            && after.iter().any(is_parted)
        {
            return None;
        }
        stages[stage_of[node]].push(*step);
    }
    Some(stages)
}
