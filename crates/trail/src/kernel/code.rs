//! Kernels, as steps for one thread.

use std::ops::Range;

use cuwhy_debuginfo::operator::Operator;
use cuwhy_evidence::{Frame, ThreadNumber};
use cuwhy_ptx::ir::{PtxFunction, PtxModule, StateSpace};

use crate::flow::Flow;
use crate::graph::Making;

/// Each variable gets addresses of its own below 4 GiB, where no block lies.
const VARIABLE_SPACING: u64 = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeviceInput {
    Register(u32),
    Literal(u64),
    /// The address of one of the code's variables.
    Variable(u64),
    Thread(ThreadNumber),
    /// What the launch has put at this address, among the parameters.
    Parameter(u64),
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) struct DeviceAccess {
    pub address: u32,
    pub space: StateSpace,
    /// Of one element.
    pub width: u8,
    /// Of all of them.
    pub size: u64,
    pub writes: bool,
    /// The registers that get the elements.
    pub loaded: Vec<u32>,
    pub stored: Vec<DeviceInput>,
}

#[derive(Clone, Debug)]
pub(crate) enum DeviceAction {
    Move {
        result: u32,
        from: DeviceInput,
        width: u8,
    },
    Compute {
        result: u32,
        making: Making,
        width: u8,
        inputs: Vec<(DeviceInput, u8)>,
    },
    Access(Box<DeviceAccess>),
    /// To one of these steps; with several, by the index.
    Jump {
        targets: Vec<usize>,
        index: DeviceInput,
    },
    /// With the addresses of the variables in which the caller keeps the results and the arguments.
    Call {
        function: usize,
        variables: Vec<u64>,
    },
    /// A shuffle, a vote or a warp's barrier follows, with this mask of its members.
    Meet(DeviceInput),
    Return,
    Exit,
    Trap,
}

#[derive(Clone, Debug)]
pub(crate) struct DeviceStep {
    /// A predicate's register, and whether it must be false.
    pub guard: Option<(u32, bool)>,
    pub action: DeviceAction,
    pub function: usize,
    pub instruction: usize,
    /// The instruction whose place in the source it has: its own, unless it was moved out of a loop.
    pub placed_as: usize,
}

pub(crate) struct DeviceFunction<'a> {
    pub module: &'a PtxModule,
    pub ptx: &'a PtxFunction,
    pub steps: Range<usize>,
    /// It counts steps from the function's first.
    pub flow: Option<Flow>,
    /// The address of each of its variables.
    pub variables: Vec<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct DeviceVariable {
    pub name: String,
    pub space: StateSpace,
    /// 0 for shared memory whose size the launch gives.
    pub size: u64,
}

#[derive(Default)]
pub(crate) struct KernelCode<'a> {
    pub steps: Vec<DeviceStep>,
    pub functions: Vec<DeviceFunction<'a>>,
    pub(super) variables: Vec<DeviceVariable>,
    pub(super) registers: u32,
}

impl KernelCode<'_> {
    pub(super) fn address_of_variable(index: usize) -> u64 {
        (index as u64 + 1) * VARIABLE_SPACING
    }

    pub(crate) fn variable_starting_at(&self, start: u64) -> Option<&DeviceVariable> {
        if !start.is_multiple_of(VARIABLE_SPACING) {
            return None;
        }
        self.variables
            .get((start / VARIABLE_SPACING).checked_sub(1)? as usize)
    }

    /// The address of each of a kernel's parameters, and its size.
    pub(crate) fn parameters(&self, kernel: usize) -> Vec<(u64, u64)> {
        let function = &self.functions[kernel];
        let places = function.ptx.parameters.clone();
        places
            .map(|index| {
                (
                    function.variables[index],
                    function.ptx.variables[index].size,
                )
            })
            .collect()
    }

    /// As the PTX has them.
    pub(crate) fn frames(&self, step: usize) -> Vec<Frame> {
        let step = &self.steps[step];
        let function = &self.functions[step.function];
        function.module.source_frames(function.ptx, step.placed_as)
    }

    /// The file, the line and the column. A compiler's copies of one piece of source share them.
    pub(crate) fn source_of(&self, step: usize) -> Option<[u32; 3]> {
        self.source_of_instruction(step, self.steps[step].placed_as)
    }

    /// Of an instruction in the step's function.
    pub(super) fn source_of_instruction(
        &self,
        step: usize,
        instruction: usize,
    ) -> Option<[u32; 3]> {
        let function = &self.functions[self.steps[step].function];
        let position = function.ptx.instructions.get(instruction)?.position?;
        let position = function.module.positions.get(position as usize)?;
        Some([position.file, position.line, position.column])
    }

    pub(crate) fn is_in_a_loop(&self, step: usize) -> bool {
        let function = &self.functions[self.steps[step].function];
        let mut loops = function.flow.iter().flat_map(|flow| &flow.loops);
        !function.ptx.is_kernel || loops.any(|found| found.contains(step - function.steps.start))
    }

    /// As a loop does to its counter.
    pub(crate) fn adds_a_constant_in_place(&self, step: usize) -> bool {
        match &self.steps[step].action {
            DeviceAction::Compute {
                result,
                making: Making::Compute(Operator::Add),
                inputs,
                ..
            } => {
                matches!(inputs[..], [(DeviceInput::Register(old), _), (DeviceInput::Literal(_), _)] if old == *result)
            }
            _ => false,
        }
    }

    /// Whether it has the very place of a statement that reads a thread's number and tests nothing.
    pub(crate) fn is_among_first_reads(&self, step: usize) -> bool {
        let source = self.source_of(step);
        let all = self.functions[self.steps[step].function].steps.clone();
        let fellows: Vec<_> = all
            .filter(|&other| self.source_of(other) == source)
            .map(|other| &self.steps[other])
            .collect();
        let reads_a_number = |step: &&DeviceStep| {
            matches!(
                step.action,
                DeviceAction::Move {
                    from: DeviceInput::Thread(_),
                    ..
                }
            )
        };
        let chooses = |step: &&DeviceStep| {
            step.guard.is_some()
                || matches!(
                    step.action,
                    DeviceAction::Compute {
                        making: Making::Compute(Operator::Select),
                        ..
                    }
                )
        };
        fellows.iter().any(reads_a_number) && !fellows.iter().any(chooses)
    }

    pub(crate) fn leaves_a_loop(&self, step: usize) -> bool {
        let function = &self.functions[self.steps[step].function];
        let start = function.steps.start;
        let mut loops = function.flow.iter().flat_map(|flow| &flow.loops);
        loops.any(|found| {
            found.contains(step - start)
                && self
                    .successors(step)
                    .iter()
                    .any(|next| !found.contains(next - start))
        })
    }

    /// Where a step may lead in its own function.
    pub(super) fn successors(&self, index: usize) -> Vec<usize> {
        let step = &self.steps[index];
        let (mut next, goes_on) = match &step.action {
            DeviceAction::Jump { targets, .. } => (targets.clone(), false),
            DeviceAction::Return | DeviceAction::Exit | DeviceAction::Trap => (Vec::new(), false),
            _ => (Vec::new(), true),
        };
        if goes_on || step.guard.is_some() {
            next.push(index + 1);
        }
        next
    }
}
