//! Turns PTX into steps. Integer arithmetic gets the operators that the CPU's code has.

use cuwhy_debuginfo::operator::{Inequality, NumberKind, Operator, float_bits};
use cuwhy_emulator::ThreadFormula;
use cuwhy_evidence::ThreadNumber;
use cuwhy_ptx::ir::{
    Combination, Comparison, ControlFlow, Flag, Instruction, Opcode, ProductPart, PtxFunction,
    PtxModule, PtxOperand, PtxVariable, ScalarType, SpecialRegister, StateSpace, TypeClass,
};

use super::code::{
    DeviceAccess, DeviceAction, DeviceFunction, DeviceInput, DeviceStep, DeviceVariable, KernelCode,
};
use crate::flow::{Exits, Flow};
use crate::graph::{Making, operand_widths};

/// A kernel with more is not replayed.
const STEP_LIMIT: usize = 400_000;
const VARIABLE_LIMIT: usize = 2_000;

impl<'a> KernelCode<'a> {
    /// Adds a kernel and all that it calls, and gives its index among the functions.
    pub(crate) fn load(
        &mut self,
        modules: &[&'a PtxModule],
        name: &str,
        formulas: &mut Vec<ThreadFormula>,
    ) -> Option<usize> {
        let kernel = self.function_named(modules, name)?;
        // Decoding one may add others.
        let mut index = 0;
        while let Some(function) = self.functions.get(index) {
            if function.flow.is_none() {
                if self.steps.len() + 4 * function.ptx.instructions.len() > STEP_LIMIT {
                    return None;
                }
                FunctionDecoder::new(self, modules, index, formulas).decode();
            }
            index += 1;
        }
        (self.variables.len() <= VARIABLE_LIMIT).then_some(kernel)
    }

    fn function_named(&mut self, modules: &[&'a PtxModule], name: &str) -> Option<usize> {
        let (module, ptx) = modules.iter().find_map(|&module| {
            let mut functions = module.functions.iter();
            Some((
                module,
                functions.find(|function| function.name == name && function.has_body)?,
            ))
        })?;
        if let Some(known) = self
            .functions
            .iter()
            .position(|function| std::ptr::eq(function.ptx, ptx))
        {
            return Some(known);
        }
        let variables = ptx
            .variables
            .iter()
            .map(|variable| self.add_variable(variable))
            .collect();
        self.functions.push(DeviceFunction {
            module,
            ptx,
            steps: 0..0,
            flow: None,
            variables,
        });
        Some(self.functions.len() - 1)
    }

    fn add_variable(&mut self, variable: &PtxVariable) -> u64 {
        let is_dynamic = |space: StateSpace, size: u64| space == StateSpace::Shared && size == 0;
        let is_same = |known: &DeviceVariable| match variable.space {
            _ if is_dynamic(variable.space, variable.size) => is_dynamic(known.space, known.size),
            StateSpace::Local | StateSpace::Parameter => false,
            _ => known.name == variable.name,
        };
        let index = self.variables.iter().position(is_same).unwrap_or_else(|| {
            self.variables.push(DeviceVariable {
                name: variable.name.clone(),
                space: variable.space,
                size: variable.size,
            });
            self.variables.len() - 1
        });
        Self::address_of_variable(index)
    }
}

struct FunctionDecoder<'c, 'a> {
    code: &'c mut KernelCode<'a>,
    modules: &'c [&'a PtxModule],
    formulas: &'c mut Vec<ThreadFormula>,
    index: usize,
    ptx: &'a PtxFunction,
    first_register: u32,
    instruction: usize,
}

fn width_of(of_type: ScalarType) -> u8 {
    of_type.size().min(8) as u8
}

fn kind_of(of_type: ScalarType) -> NumberKind {
    match of_type.class {
        TypeClass::Signed => NumberKind::Signed,
        TypeClass::Float => NumberKind::Float,
        _ => NumberKind::Unsigned,
    }
}

/// A NaN gives any comparison no value, so the unordered ones need no form of their own.
fn relation_of(comparison: Comparison) -> Option<Inequality> {
    use Comparison::*;
    Some(match comparison {
        Equal | UnorderedEqual => Inequality::Equal,
        NotEqual | UnorderedNotEqual => Inequality::NotEqual,
        Less | Lower | UnorderedLess => Inequality::Less,
        LessOrEqual | LowerOrSame | UnorderedLessOrEqual => Inequality::LessOrEqual,
        Greater | Higher | UnorderedGreater => Inequality::Greater,
        GreaterOrEqual | HigherOrSame | UnorderedGreaterOrEqual => Inequality::GreaterOrEqual,
        Numbers | EitherNan => return None,
    })
}

fn thread_number(special: SpecialRegister) -> Option<ThreadNumber> {
    Some(match special {
        SpecialRegister::ThreadIndex(axis) => ThreadNumber::Thread(axis as u8),
        SpecialRegister::BlockIndex(axis) => ThreadNumber::Block(axis as u8),
        SpecialRegister::BlockSize(axis) => ThreadNumber::BlockSize(axis as u8),
        SpecialRegister::GridSize(axis) => ThreadNumber::GridSize(axis as u8),
        SpecialRegister::Lane => ThreadNumber::Lane,
        _ => return None,
    })
}

impl<'c, 'a> FunctionDecoder<'c, 'a> {
    fn new(
        code: &'c mut KernelCode<'a>,
        modules: &'c [&'a PtxModule],
        index: usize,
        formulas: &'c mut Vec<ThreadFormula>,
    ) -> Self {
        let ptx = code.functions[index].ptx;
        let first_register = code.registers;
        code.registers += ptx.registers.len() as u32;
        Self {
            code,
            modules,
            formulas,
            index,
            ptx,
            first_register,
            instruction: 0,
        }
    }

    fn decode(mut self) {
        let start = self.code.steps.len();
        let mut first_steps = Vec::new();
        for (index, instruction) in self.ptx.instructions.iter().enumerate() {
            self.instruction = index;
            let first = self.code.steps.len();
            first_steps.push(first);
            if self.translate(instruction).is_none() {
                self.code.steps.truncate(first);
                self.forget_results(instruction);
            }
        }
        self.instruction = self.ptx.instructions.len();
        first_steps.push(self.code.steps.len());
        self.push(DeviceAction::Return);

        let steps = start..self.code.steps.len();
        for step in &mut self.code.steps[steps.clone()] {
            if let DeviceAction::Jump { targets, .. } = &mut step.action {
                for target in targets {
                    *target = first_steps.get(*target).copied().unwrap_or(steps.end - 1);
                }
            }
        }
        let exits_of = |step: usize| Exits {
            next: self
                .code
                .successors(step)
                .into_iter()
                .map(|next| next - start)
                .collect(),
            returns: matches!(
                self.code.steps[step].action,
                DeviceAction::Return | DeviceAction::Exit
            ),
        };
        let exits: Vec<_> = steps.clone().map(exits_of).collect();
        let function = &mut self.code.functions[self.index];
        function.flow = Some(Flow::new(&exits));
        function.steps = steps;
        self.code.place_hoisted_steps(self.index);
    }

    fn push(&mut self, action: DeviceAction) {
        let guard = self
            .ptx
            .instructions
            .get(self.instruction)
            .and_then(|instruction| instruction.guard);
        self.code.steps.push(DeviceStep {
            guard: guard.map(|guard| (self.first_register + guard.register, guard.is_negated)),
            action,
            function: self.index,
            instruction: self.instruction,
            placed_as: self.instruction,
        });
    }

    fn temporary(&mut self) -> u32 {
        self.code.registers += 1;
        self.code.registers - 1
    }

    fn forget_results(&mut self, instruction: &Instruction) {
        for register in instruction.written_registers() {
            let result = self.first_register + register;
            self.push(DeviceAction::Move {
                result,
                from: DeviceInput::Unknown,
                width: 8,
            });
        }
    }

    fn result(&mut self, operand: &PtxOperand) -> u32 {
        match operand.register() {
            Some(register) => self.first_register + register,
            None => self.temporary(),
        }
    }

    fn make(&mut self, making: Making, width: u8, inputs: Vec<(DeviceInput, u8)>) -> DeviceInput {
        let result = self.temporary();
        self.push(DeviceAction::Compute {
            result,
            making,
            width,
            inputs,
        });
        DeviceInput::Register(result)
    }

    fn compute(&mut self, operator: Operator, width: u8, inputs: &[DeviceInput]) -> DeviceInput {
        let widths = operand_widths(operator, width).iter().copied();
        self.make(
            Making::Compute(operator),
            width,
            inputs.iter().copied().zip(widths).collect(),
        )
    }

    fn widen(&mut self, value: DeviceInput, kind: NumberKind, [from, to]: [u8; 2]) -> DeviceInput {
        if let DeviceInput::Literal(bits) = value {
            return DeviceInput::Literal(kind.integer(bits, from) as u64);
        }
        self.compute(
            Operator::Convert {
                from: kind,
                width: from,
                to: kind,
            },
            to,
            &[value],
        )
    }

    fn variable(&mut self, start: u64, offset: i64) -> DeviceInput {
        match offset {
            0 => DeviceInput::Variable(start),
            _ => self.compute(
                Operator::Add,
                8,
                &[
                    DeviceInput::Variable(start),
                    DeviceInput::Literal(offset as u64),
                ],
            ),
        }
    }

    fn input(&mut self, operand: &PtxOperand, of_type: ScalarType) -> DeviceInput {
        match operand {
            PtxOperand::Register(register) => DeviceInput::Register(self.first_register + register),
            PtxOperand::Not(register) => {
                let predicate = DeviceInput::Register(self.first_register + register);
                self.compute(Operator::Xor, 1, &[predicate, DeviceInput::Literal(1)])
            }
            PtxOperand::Integer(value) if of_type == ScalarType::PRED => {
                DeviceInput::Literal((*value != 0).into())
            }
            PtxOperand::Integer(value) => DeviceInput::Literal(*value),
            PtxOperand::Single(bits) if of_type.bits == 64 => {
                DeviceInput::Literal(float_bits(f32::from_bits(*bits).into(), 8))
            }
            PtxOperand::Single(bits) => DeviceInput::Literal((*bits).into()),
            PtxOperand::Double(bits) => {
                DeviceInput::Literal(float_bits(f64::from_bits(*bits), width_of(of_type)))
            }
            PtxOperand::Special(special) => {
                thread_number(*special).map_or(DeviceInput::Unknown, DeviceInput::Thread)
            }
            PtxOperand::Variable(index, offset) => {
                let start = self.code.functions[self.index].variables[*index as usize];
                self.variable(start, *offset)
            }
            PtxOperand::Symbol(name, offset) => {
                let mut variables = self.modules.iter().flat_map(|module| &module.variables);
                let Some(variable) = variables.find(|variable| variable.name == **name) else {
                    return DeviceInput::Unknown;
                };
                let start = self.code.add_variable(variable);
                self.variable(start, *offset)
            }
            _ => DeviceInput::Unknown,
        }
    }

    fn translate(&mut self, instruction: &Instruction) -> Option<()> {
        if let Some(mask) = instruction.member_mask() {
            let mask = self.input(mask, ScalarType::B32);
            self.push(DeviceAction::Meet(mask));
        }
        let action = match instruction.control_flow() {
            ControlFlow::Branch => DeviceAction::Jump {
                targets: self.ptx.targets(self.instruction),
                index: self.input(instruction.operands.first()?, ScalarType::U32),
            },
            ControlFlow::Call if instruction.is_assert() => DeviceAction::Trap,
            ControlFlow::Call => self.call(instruction)?,
            ControlFlow::Return => DeviceAction::Return,
            ControlFlow::Exit => DeviceAction::Exit,
            ControlFlow::Trap => DeviceAction::Trap,
            ControlFlow::Next if instruction.is_arithmetic() => {
                return self.arithmetic(instruction);
            }
            ControlFlow::Next => return self.accesses(instruction),
        };
        self.push(action);
        Some(())
    }

    fn call(&mut self, instruction: &Instruction) -> Option<DeviceAction> {
        let call = instruction.call_operands()?;
        let PtxOperand::Symbol(name, _) = call.callee else {
            return None;
        };
        let function = self.code.function_named(self.modules, name)?;
        let mut variables = Vec::new();
        for operand in call.results.iter().chain(call.arguments) {
            let PtxOperand::Variable(index, 0) = operand else {
                return None;
            };
            variables.push(self.code.functions[self.index].variables[*index as usize]);
        }
        Some(DeviceAction::Call {
            function,
            variables,
        })
    }

    fn accesses(&mut self, instruction: &Instruction) -> Option<()> {
        let is_plain = instruction.access().is_some();
        for access in instruction.accesses() {
            // A shared address has 32 bits.
            let address_width = if access.space == StateSpace::Shared {
                4
            } else {
                8
            };
            let base = self.input(access.base, ScalarType::B64);
            let DeviceInput::Register(address) = self.compute(
                Operator::Add,
                address_width,
                &[base, DeviceInput::Literal(access.offset as u64)],
            ) else {
                return None;
            };
            let (mut loaded, mut stored) = (Vec::new(), Vec::new());
            let first = instruction.operands.first()?;
            if is_plain && !first.names_memory() {
                loaded = first
                    .parts()
                    .into_iter()
                    .map(|part| self.result(part))
                    .collect();
            } else if instruction.opcode == Opcode::St {
                let values = instruction.operands.get(1)?.parts().into_iter();
                stored = values
                    .map(|part| self.input(part, access.element))
                    .collect();
            }
            let width = width_of(access.element);
            let signed = if access.element.is_signed() {
                loaded.clone()
            } else {
                Vec::new()
            };
            let access = DeviceAccess {
                address,
                space: access.space,
                width,
                size: access.size(),
                writes: access.writes(),
                loaded,
                stored,
            };
            self.push(DeviceAction::Access(access.into()));
            for register in signed {
                self.spread_sign(register, width);
            }
        }
        if !is_plain {
            self.forget_results(instruction);
        }
        Some(())
    }

    /// A signed load fills its whole register.
    fn spread_sign(&mut self, result: u32, loaded_width: u8) {
        let Some(register) = self
            .ptx
            .registers
            .get((result - self.first_register) as usize)
        else {
            return;
        };
        let width = width_of(register.of_type);
        if width > loaded_width {
            let from = self.widen(
                DeviceInput::Register(result),
                NumberKind::Signed,
                [loaded_width, width],
            );
            self.push(DeviceAction::Move {
                result,
                from,
                width,
            });
        }
    }

    fn arithmetic(&mut self, instruction: &Instruction) -> Option<()> {
        let (written, read) = instruction.operands.split_first()?;
        let of_type = instruction.modifiers.last_type()?;
        if let (Opcode::Mov, PtxOperand::List(halves), 64, [whole]) =
            (instruction.opcode, written, of_type.bits, read)
            && halves.len() == 2
        {
            let whole = self.input(whole, of_type);
            for (offset, half) in [0, 4].into_iter().zip(halves) {
                let result = self.result(half);
                self.push(DeviceAction::Compute {
                    result,
                    making: Making::Part(offset),
                    width: 4,
                    inputs: vec![(whole, 8)],
                });
            }
            return Some(());
        }
        let register = written.register()?;
        let width = width_of(self.ptx.register_type(register));
        let is_chooser = |position: usize| {
            position == 2 && matches!(instruction.opcode, Opcode::Selp | Opcode::Setp)
        };
        let mut inputs = Vec::new();
        for (position, operand) in read.iter().enumerate() {
            let of_type = if is_chooser(position) {
                ScalarType::PRED
            } else {
                of_type
            };
            for part in operand.parts() {
                inputs.push(self.input(part, of_type));
            }
        }
        let is_usual = !of_type.is_pair
            && !instruction.uses_carry()
            && !instruction.modifiers.has(Flag::Saturate)
            && !instruction.modifiers.has(Flag::Relu);
        let usual = if is_usual {
            self.usual(instruction, of_type, &inputs)
        } else {
            None
        };
        let from = match usual {
            Some(value) => value,
            None if inputs.len() <= 3 && self.ptx.register_type(register) != ScalarType::PRED => {
                self.formulas.push(ThreadFormula::of(instruction)?);
                let making = Making::Formula(self.formulas.len() as u32 - 1);
                self.make(
                    making,
                    width,
                    inputs.into_iter().map(|input| (input, 8)).collect(),
                )
            }
            None => return None,
        };
        self.push(DeviceAction::Move {
            result: self.first_register + register,
            from,
            width,
        });
        Some(())
    }

    /// The instructions in which slips are looked for.
    fn usual(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        inputs: &[DeviceInput],
    ) -> Option<DeviceInput> {
        let (width, kind) = (width_of(of_type), kind_of(of_type));
        let is_single_or_double = kind == NumberKind::Float && width >= 4;
        let operator = match (instruction.opcode, inputs) {
            (Opcode::Mov | Opcode::Cvta, [only]) => return Some(*only),
            (Opcode::Mov, [low, high]) if width == 8 => {
                return Some(self.make(Making::Join, 8, vec![(*low, 4), (*high, 4)]));
            }
            (Opcode::Selp, _) => Operator::Select,
            _ if of_type.is_float() && !is_single_or_double => return None,
            (Opcode::Setp, [left, right, rest @ ..]) => {
                let relation = relation_of(instruction.modifiers.comparison()?)?;
                let outcome = self.compute(
                    Operator::Compare {
                        relation,
                        kind,
                        width,
                    },
                    1,
                    &[*left, *right],
                );
                return match (instruction.modifiers.combination(), rest) {
                    (None, []) => Some(outcome),
                    (Some(Combination::And), [other]) => {
                        Some(self.compute(Operator::And, 1, &[outcome, *other]))
                    }
                    (Some(Combination::Or), [other]) => {
                        Some(self.compute(Operator::Or, 1, &[outcome, *other]))
                    }
                    _ => None,
                };
            }
            (Opcode::Min, [_, _]) => Operator::Min(kind),
            (Opcode::Max, [_, _]) => Operator::Max(kind),
            (Opcode::Add, _) if is_single_or_double => Operator::AddFloats,
            (Opcode::Sub, _) if is_single_or_double => Operator::SubtractFloats,
            (Opcode::Mul, _) if is_single_or_double => Operator::MultiplyFloats,
            (Opcode::Div, _) => Operator::Divide(kind),
            _ if is_single_or_double => return None,
            (Opcode::Add, _) => Operator::Add,
            (Opcode::Sub, _) => Operator::Subtract,
            (Opcode::Rem, _) => Operator::Remainder(kind),
            (Opcode::And, _) => Operator::And,
            (Opcode::Or, _) => Operator::Or,
            (Opcode::Xor, _) => Operator::Xor,
            (Opcode::Shl, _) => Operator::ShiftLeft,
            (Opcode::Shr, _) => Operator::ShiftRight(kind),
            (Opcode::Neg, [only]) => {
                return Some(self.compute(
                    Operator::Subtract,
                    width,
                    &[DeviceInput::Literal(0), *only],
                ));
            }
            (Opcode::Not, [only]) => {
                let ones = if of_type == ScalarType::PRED {
                    1
                } else {
                    u64::MAX
                };
                return Some(self.compute(
                    Operator::Xor,
                    width,
                    &[*only, DeviceInput::Literal(ones)],
                ));
            }
            (Opcode::Cvt, [only]) => {
                let to = instruction
                    .modifiers
                    .first_type()
                    .filter(|to| !to.is_float() && to.bits >= 32)?;
                return Some(self.widen(*only, kind, [width, width_of(to)]));
            }
            (Opcode::Mul | Opcode::Mad, [left, right, added @ ..]) => {
                let (product, width) = self.product(instruction, of_type, [*left, *right]);
                return Some(match added {
                    [added] => self.compute(Operator::Add, width, &[product, *added]),
                    _ => product,
                });
            }
            _ => return None,
        };
        (inputs.len() == operand_widths(operator, width).len())
            .then(|| self.compute(operator, width, inputs))
    }

    /// With its width.
    fn product(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        factors: [DeviceInput; 2],
    ) -> (DeviceInput, u8) {
        let (width, kind) = (width_of(of_type), kind_of(of_type));
        match instruction.modifiers.product_part() {
            Some(ProductPart::High) => (
                self.compute(Operator::MultiplyHigh(kind), width, &factors),
                width,
            ),
            Some(ProductPart::Wide) if width < 8 => {
                let factors = factors.map(|factor| self.widen(factor, kind, [width, 2 * width]));
                (
                    self.compute(Operator::Multiply, 2 * width, &factors),
                    2 * width,
                )
            }
            _ => (self.compute(Operator::Multiply, width, &factors), width),
        }
    }
}
