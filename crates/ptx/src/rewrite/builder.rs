//! Builds a function's IR, one typed instruction at a time.

use crate::ir::{
    CacheHint, Combination, Comparison, ControlFlow, Guard, Instruction, Linkage, MemoryOrder,
    Modifier, Modifiers, Opcode, ProductPart, PtxFunction, PtxOperand, PtxRegister, PtxVariable,
    ScalarType, SpaceName, SpecialRegister, StateSpace, TypeClass,
};

// Short names, since nearly every instruction has one.
pub(super) const PRED: ScalarType = ScalarType::PRED;
pub(super) const B32: ScalarType = ScalarType::B32;
pub(super) const B64: ScalarType = ScalarType::B64;
pub(super) const S32: ScalarType = ScalarType::S32;
pub(super) const S64: ScalarType = ScalarType::S64;
pub(super) const U32: ScalarType = ScalarType::U32;
pub(super) const U64: ScalarType = ScalarType::U64;

/// A register of the function that is being built.
#[derive(Clone, Copy)]
pub(super) struct Reg(pub u32);

/// A place in the code, which a branch can name before it is placed.
#[derive(Clone, Copy)]
pub(super) struct CodeLabel(u32);

/// The state space of a load or a store, and how it is cached.
#[derive(Clone, Copy)]
pub(super) enum Via {
    Parameter,
    Constant,
    Local,
    Global,
    /// Global memory that others change.
    Volatile,
    /// Global memory that nobody changes.
    ReadOnly,
}

/// What can be an instruction's source: a register, a number or any other operand.
pub(super) trait IntoOperand {
    fn operand(self) -> PtxOperand;
}

impl IntoOperand for PtxOperand {
    fn operand(self) -> PtxOperand {
        self
    }
}

impl IntoOperand for Reg {
    fn operand(self) -> PtxOperand {
        PtxOperand::Register(self.0)
    }
}

impl IntoOperand for SpecialRegister {
    fn operand(self) -> PtxOperand {
        PtxOperand::Special(self)
    }
}

macro_rules! integer_operands {
    ($($integer:ty),*) => {
        $(impl IntoOperand for $integer {
            fn operand(self) -> PtxOperand {
                PtxOperand::Integer(self as u64)
            }
        })*
    };
}
integer_operands!(i32, u32, i64, u64, usize);

/// `instruction!(Opcode::Add, [S64], sum, a, 4)` is `add.s64 sum, a, 4`.
macro_rules! instruction {
    ($opcode:expr, [$($modifier:expr),*] $(, $operand:expr)* $(,)?) => {
        $crate::ir::Instruction::new(
            $opcode,
            [$($crate::ir::Modifier::from($modifier)),*].into_iter().collect(),
            vec![$($crate::rewrite::builder::IntoOperand::operand($operand)),*],
        )
    };
}
pub(super) use instruction;

pub(super) fn symbol(name: &str) -> PtxOperand {
    PtxOperand::Symbol(name.into(), 0)
}

/// `[base+offset]`
pub(super) fn at(base: impl IntoOperand, offset: usize) -> PtxOperand {
    PtxOperand::Address(base.operand().into(), offset as i64)
}

pub(super) fn pair(first: Reg, second: Reg) -> PtxOperand {
    PtxOperand::List(vec![first.operand(), second.operand()])
}

/// An array that is aligned for any scalar.
pub(super) fn array(
    name: &str,
    space: StateSpace,
    element: ScalarType,
    count: usize,
) -> PtxVariable {
    PtxVariable {
        name: name.into(),
        space,
        linkage: Linkage::Internal,
        element,
        alignment: 8,
        size: element.size() * count as u64,
        is_managed: false,
        initial: Vec::new(),
    }
}

impl Via {
    pub(super) fn modifiers(self, of_type: ScalarType, vector_width: u8) -> Modifiers {
        let mut modifiers: Vec<Modifier> = match self {
            Self::Parameter => vec![SpaceName::Parameter.into()],
            Self::Constant => vec![SpaceName::Constant.into()],
            Self::Local => vec![SpaceName::Local.into()],
            Self::Global => vec![SpaceName::Global.into()],
            Self::Volatile => vec![MemoryOrder::Volatile.into(), SpaceName::Global.into()],
            Self::ReadOnly => vec![SpaceName::Global.into(), CacheHint::NonCoherent.into()],
        };
        if vector_width > 1 {
            modifiers.push(Modifier::Vector(vector_width));
        }
        modifiers.push(of_type.into());
        modifiers.into_iter().collect()
    }
}

pub(super) struct FunctionBuilder {
    function: PtxFunction,
    /// For each label, the index of the instruction that follows it.
    labels: Vec<u32>,
}

impl FunctionBuilder {
    /// `outline` has no instructions yet. The labels below `reserved_labels` are those that
    /// transcribed branches already name.
    pub(super) fn new(outline: PtxFunction, reserved_labels: usize) -> Self {
        Self {
            function: outline,
            labels: vec![0; reserved_labels],
        }
    }

    pub(super) fn finish(mut self) -> PtxFunction {
        for instruction in &mut self.function.instructions {
            if instruction.control_flow() != ControlFlow::Branch {
                continue;
            }
            let targets = match instruction.operands.last_mut() {
                Some(PtxOperand::List(table)) => table.as_mut_slice(),
                Some(target) => std::slice::from_mut(target),
                None => continue,
            };
            for target in targets {
                if let PtxOperand::Label(label) = target {
                    *label = self.labels[*label as usize];
                }
            }
        }
        self.function.has_body = true;
        self.function
    }

    pub(super) fn register(&mut self, of_type: ScalarType) -> Reg {
        let of_type = match of_type.class {
            TypeClass::Predicate => of_type,
            _ => ScalarType::new(TypeClass::Bits, of_type.bits),
        };
        self.function.registers.push(PtxRegister {
            name: String::new(),
            of_type,
        });
        Reg(self.function.registers.len() as u32 - 1)
    }

    /// Returns its address.
    pub(super) fn declare(&mut self, variable: PtxVariable) -> PtxOperand {
        self.function.variables.push(variable);
        PtxOperand::Variable(self.function.variables.len() as u32 - 1, 0)
    }

    pub(super) fn push(&mut self, instruction: Instruction) {
        self.function.instructions.push(instruction);
    }

    pub(super) fn push_if(&mut self, predicate: Reg, instruction: Instruction) {
        self.push_guarded(predicate, false, instruction);
    }

    pub(super) fn push_unless(&mut self, predicate: Reg, instruction: Instruction) {
        self.push_guarded(predicate, true, instruction);
    }

    fn push_guarded(&mut self, Reg(register): Reg, is_negated: bool, mut instruction: Instruction) {
        instruction.guard = Some(Guard {
            register,
            is_negated,
        });
        self.push(instruction);
    }

    // Control.

    pub(super) fn label(&mut self) -> CodeLabel {
        self.labels.push(0);
        CodeLabel(self.labels.len() as u32 - 1)
    }

    pub(super) fn place(&mut self, CodeLabel(label): CodeLabel) {
        self.place_reserved(label as usize);
    }

    pub(super) fn place_reserved(&mut self, label: usize) {
        self.labels[label] = self.function.instructions.len() as u32;
    }

    /// For the loop that starts here.
    pub(super) fn forbid_unrolling(&mut self) {
        let next = self.function.instructions.len();
        self.function.not_unrolled.push(next);
    }

    pub(super) fn jump(&mut self, CodeLabel(label): CodeLabel) {
        self.push(instruction!(Opcode::Bra, [], PtxOperand::Label(label)));
    }

    pub(super) fn jump_if(&mut self, predicate: Reg, CodeLabel(label): CodeLabel) {
        self.push_if(
            predicate,
            instruction!(Opcode::Bra, [], PtxOperand::Label(label)),
        );
    }

    pub(super) fn jump_unless(&mut self, predicate: Reg, CodeLabel(label): CodeLabel) {
        self.push_unless(
            predicate,
            instruction!(Opcode::Bra, [], PtxOperand::Label(label)),
        );
    }

    // Values. Each of these returns a new register.

    /// `instruction` is given without its result.
    pub(super) fn value(&mut self, of_type: ScalarType, mut instruction: Instruction) -> Reg {
        let result = self.register(of_type);
        instruction.operands.insert(0, result.operand());
        self.push(instruction);
        result
    }

    pub(super) fn copy(&mut self, of_type: ScalarType, source: impl IntoOperand) -> Reg {
        self.value(of_type, instruction!(Opcode::Mov, [of_type], source))
    }

    pub(super) fn convert(
        &mut self,
        to: ScalarType,
        from: ScalarType,
        source: impl IntoOperand,
    ) -> Reg {
        self.value(to, instruction!(Opcode::Cvt, [to, from], source))
    }

    pub(super) fn binary(
        &mut self,
        opcode: Opcode,
        of_type: ScalarType,
        first: Reg,
        second: impl IntoOperand,
    ) -> Reg {
        self.value(of_type, instruction!(opcode, [of_type], first, second))
    }

    pub(super) fn add(&mut self, of_type: ScalarType, first: Reg, second: impl IntoOperand) -> Reg {
        self.binary(Opcode::Add, of_type, first, second)
    }

    pub(super) fn and(&mut self, of_type: ScalarType, first: Reg, second: impl IntoOperand) -> Reg {
        self.binary(Opcode::And, of_type, first, second)
    }

    pub(super) fn or(&mut self, of_type: ScalarType, first: Reg, second: impl IntoOperand) -> Reg {
        self.binary(Opcode::Or, of_type, first, second)
    }

    /// `number * factor + addend`, in 32 bits.
    pub(super) fn multiply_add(&mut self, number: Reg, factor: u32, addend: Reg) -> Reg {
        let sum = instruction!(Opcode::Mad, [ProductPart::Low, S32], number, factor, addend);
        self.value(S32, sum)
    }

    pub(super) fn compare(
        &mut self,
        comparison: Comparison,
        of_type: ScalarType,
        first: Reg,
        second: impl IntoOperand,
    ) -> Reg {
        self.value(
            PRED,
            instruction!(Opcode::Setp, [comparison, of_type], first, second),
        )
    }

    /// Whether the comparison holds, and `also` does.
    pub(super) fn compare_and(
        &mut self,
        comparison: Comparison,
        of_type: ScalarType,
        first: Reg,
        second: impl IntoOperand,
        also: Reg,
    ) -> Reg {
        let both = instruction!(
            Opcode::Setp,
            [comparison, Combination::And, of_type],
            first,
            second,
            also
        );
        self.value(PRED, both)
    }

    /// Whether the comparison holds, or `other` does.
    pub(super) fn compare_or(
        &mut self,
        comparison: Comparison,
        of_type: ScalarType,
        first: Reg,
        second: impl IntoOperand,
        other: Reg,
    ) -> Reg {
        let either = instruction!(
            Opcode::Setp,
            [comparison, Combination::Or, of_type],
            first,
            second,
            other
        );
        self.value(PRED, either)
    }

    pub(super) fn load(&mut self, via: Via, of_type: ScalarType, address: PtxOperand) -> Reg {
        let load = Instruction::new(Opcode::Ld, via.modifiers(of_type, 1), vec![address]);
        self.value(of_type, load)
    }

    // Changes.

    pub(super) fn assign(&mut self, of_type: ScalarType, target: Reg, source: impl IntoOperand) {
        self.push(instruction!(Opcode::Mov, [of_type], target, source));
    }

    pub(super) fn store(
        &mut self,
        via: Via,
        of_type: ScalarType,
        address: PtxOperand,
        value: impl IntoOperand,
    ) {
        let operands = vec![address, value.operand()];
        self.push(Instruction::new(
            Opcode::St,
            via.modifiers(of_type, 1),
            operands,
        ));
    }
}
