//! Which pointer an address is derived from.
//!
//! An address is a pointer plus numbers. This walks back through the additions, copies and
//! selections that made it, and stops at whatever was not computed: a parameter, a variable's
//! address, or a value read from memory.

use std::collections::HashSet;

use crate::ir::{Instruction, Opcode, ProductPart, PtxFunction, PtxOperand, StateSpace};

/// These bound the work for one address, and the stack that it takes.
const STEP_LIMIT: usize = 2000;
const DEPTH_LIMIT: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PointerRoot {
    /// One of the function's parameters, counted from 0, and the offset of the pointer in it.
    Parameter { index: usize, offset: u64 },
    /// A variable of the module.
    Symbol(Box<str>),
    /// A variable of the function. Local arrays share one variable, in which each has its own
    /// offset.
    Variable { index: u32, array: Option<u64> },
    /// What an instruction read from memory, or got from a call or from another thread.
    Fetched { instruction: usize, register: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PointerOrigin {
    /// One of these is the pointer.
    pub roots: Vec<PointerRoot>,
    /// The code treats each of them as a pointer. Otherwise some may be plain numbers.
    pub is_certain: bool,
    /// It was not just one pointer plus numbers: a difference of pointers went into it, or the
    /// walk gave up.
    pub is_doubtful: bool,
    /// A 64-bit parameter or loaded value is added, which may be the distance to another block.
    pub has_distance: bool,
    /// It may come from an earlier value of a root than the root's register has now.
    pub is_mixed: bool,
}

pub struct PointerOrigins<'a> {
    pub function: &'a PtxFunction,
    pub definitions: Vec<Vec<usize>>,
}

#[derive(Default)]
struct BackwardWalk {
    /// The registers whose definitions are being followed.
    path: HashSet<u32>,
    steps: usize,
}

impl PointerRoot {
    /// The variable whose address an operand is, if it is one.
    pub(crate) fn of_variable(operand: &PtxOperand) -> Option<Self> {
        match *operand {
            PtxOperand::Symbol(ref name, _) => Some(Self::Symbol(name.clone())),
            PtxOperand::Variable(index, _) => Some(Self::Variable { index, array: None }),
            _ => None,
        }
    }

    pub(crate) fn is_variable(&self) -> bool {
        matches!(self, Self::Symbol(_) | Self::Variable { .. })
    }

    /// Where in its variable the object starts.
    pub(crate) fn offset_in_variable(&self) -> u64 {
        match self {
            Self::Variable { array, .. } => array.unwrap_or(0),
            _ => 0,
        }
    }
}

impl PointerOrigin {
    fn pointer(root: PointerRoot) -> Self {
        Self {
            is_certain: true,
            ..Self::pointer_or_number(root)
        }
    }

    fn pointer_or_number(root: PointerRoot) -> Self {
        Self {
            roots: vec![root],
            ..Self::default()
        }
    }

    /// It has roots, but nothing shows that they are pointers.
    fn is_ambiguous(&self) -> bool {
        !self.is_certain && !self.roots.is_empty()
    }

    /// A value that is one or the other.
    fn either(mut self, other: Self) -> Self {
        self.is_certain =
            (self.is_certain || other.is_certain) && !self.is_ambiguous() && !other.is_ambiguous();
        self.is_doubtful |= other.is_doubtful;
        self.has_distance |= other.has_distance;
        self.is_mixed |= other.is_mixed;
        for root in other.roots {
            if !self.roots.contains(&root) {
                self.roots.push(root);
            }
        }
        self
    }

    fn plus(self, other: Self) -> Self {
        match (self.is_certain, other.is_certain) {
            (true, false) => self.either(other.as_number()),
            (false, true) => other.either(self.as_number()),
            (false, false) => self.either(other),
            (true, true) => Self {
                is_doubtful: true,
                ..self.either(other)
            },
        }
    }

    fn minus(self, other: Self) -> Self {
        let may_subtract_pointer =
            other.is_certain || self.is_ambiguous() && !other.roots.is_empty();
        if may_subtract_pointer {
            Self {
                is_doubtful: true,
                ..self
            }
        } else {
            self.plus(other.as_number())
        }
    }

    fn as_number(&self) -> Self {
        Self {
            is_doubtful: self.is_doubtful || self.is_certain,
            has_distance: self.has_distance || !self.roots.is_empty(),
            ..Self::default()
        }
    }
}

impl<'a> PointerOrigins<'a> {
    pub fn new(function: &'a PtxFunction) -> Self {
        Self {
            function,
            definitions: function.definitions(),
        }
    }

    /// The instruction that sets a register, if there is just one and it has no guard.
    pub fn only_definition(&self, operand: &PtxOperand) -> Option<(usize, &'a Instruction)> {
        let [index] = self.definitions[operand.register()? as usize][..] else {
            return None;
        };
        let instruction = &self.function.instructions[index];
        instruction.guard.is_none().then_some((index, instruction))
    }

    /// `user` is the instruction that reads the address.
    pub fn of(&self, address: &PtxOperand, user: usize) -> PointerOrigin {
        self.operand(address, user, &mut BackwardWalk::default())
    }

    fn operand(&self, operand: &PtxOperand, user: usize, walk: &mut BackwardWalk) -> PointerOrigin {
        if let Some(root) = PointerRoot::of_variable(operand) {
            return PointerOrigin::pointer(root);
        }
        let mut origin = PointerOrigin::default();
        let Some(register) = operand.register() else {
            return origin;
        };
        walk.steps += 1;
        if walk.steps > STEP_LIMIT || walk.path.len() > DEPTH_LIMIT {
            origin.is_doubtful = true;
        } else if walk.path.insert(register) {
            for &index in &self.definitions[register as usize] {
                let own = self.definition(index, register, walk);
                if !own.roots.is_empty() && (index > user || !origin.roots.is_empty()) {
                    origin.is_mixed = true;
                }
                origin = origin.either(own);
            }
            walk.path.remove(&register);
        }
        origin
    }

    /// Of the value that one instruction gives a register.
    fn definition(&self, index: usize, register: u32, walk: &mut BackwardWalk) -> PointerOrigin {
        let instruction = &self.function.instructions[index];
        let (operands, modifiers) = (&instruction.operands, &instruction.modifiers);
        let is_wide = self.function.register_type(register).size() == 8;
        let is_carried = |position: usize| {
            let source = operands.get(position).and_then(PtxOperand::register);
            source.is_some_and(|source| walk.path.contains(&source))
        };
        let (is_first_carried, is_second_carried) = (is_carried(1), is_carried(2));
        let mut source = |position: usize| match operands.get(position) {
            Some(operand) => self.operand(operand, index, walk),
            None => PointerOrigin::default(),
        };
        let fetched = PointerRoot::Fetched {
            instruction: index,
            register,
        };
        let is_list = |operand: &PtxOperand| matches!(operand, PtxOperand::List(_));
        match instruction.opcode {
            Opcode::Mov if !operands.iter().any(is_list) => source(1),
            Opcode::Mov if is_wide => PointerOrigin::pointer_or_number(fetched),
            Opcode::Cvta => {
                let mut origin = source(1);
                origin.is_certain = !origin.roots.is_empty();
                origin
            }
            Opcode::Cvt => {
                // Only shared memory's addresses fit in 32 bits.
                let origin = source(1);
                if origin.is_certain && origin.roots.iter().all(PointerRoot::is_variable) {
                    origin
                } else {
                    PointerOrigin::default()
                }
            }
            Opcode::Selp => source(1).either(source(2)),
            Opcode::Min | Opcode::Max if is_wide => source(1).either(source(2)),
            Opcode::Add if let Some(array) = self.local_array(instruction) => {
                PointerOrigin::pointer(array)
            }
            // In `p += step` the pointer is what `p` started as.
            Opcode::Add | Opcode::Sub if is_first_carried => source(2).as_number(),
            Opcode::Add | Opcode::Sub if is_second_carried => source(1).as_number(),
            Opcode::Add | Opcode::Or | Opcode::And | Opcode::Xor => source(1).plus(source(2)),
            Opcode::Sub => source(1).minus(source(2)),
            Opcode::Mad => source(3),
            Opcode::Shl | Opcode::Shr | Opcode::Mul | Opcode::Neg
                if is_wide && !modifiers.has(ProductPart::Wide) =>
            {
                let mut product = source(1).either(source(2)).as_number();
                // A product of two variables is an index, such as a row times a pitch.
                let is_scaled = matches!(operands.get(2), None | Some(PtxOperand::Integer(_)));
                product.has_distance &= is_scaled;
                product
            }
            Opcode::Ld | Opcode::Ldu | Opcode::Atom
                if is_wide && modifiers.types().all(|of_type| of_type.size() == 8) =>
            {
                let parameter = self.parameter(instruction, register);
                PointerOrigin::pointer_or_number(parameter.unwrap_or(fetched))
            }
            _ => PointerOrigin::default(),
        }
    }

    /// The part of a parameter that a load puts in a register.
    fn parameter(&self, load: &Instruction, register: u32) -> Option<PointerRoot> {
        let access = load.access()?;
        let base = match self.only_definition(access.base) {
            Some((_, copy)) if copy.opcode == Opcode::Mov => copy.operands.get(1)?,
            _ => access.base,
        };
        let (StateSpace::Parameter, &PtxOperand::Variable(variable, 0)) = (access.space, base)
        else {
            return None;
        };
        let results = load.operands.first()?.parts();
        let element = results
            .iter()
            .position(|result| result.register() == Some(register))?;
        Some(PointerRoot::Parameter {
            index: self.function.parameter_number(variable)?,
            offset: u64::try_from(access.offset).ok()? + 8 * element as u64,
        })
    }

    /// nvcc takes a local array's address by adding its offset to `%SPL`, the address of all of
    /// them.
    fn local_array(&self, instruction: &Instruction) -> Option<PointerRoot> {
        let (Opcode::Add, [_, base, PtxOperand::Integer(offset)]) =
            (instruction.opcode, &instruction.operands[..])
        else {
            return None;
        };
        if self.function.registers[base.register()? as usize].name != "%SPL" {
            return None;
        }
        let (_, definition) = self.only_definition(base)?;
        let PtxOperand::Variable(index, 0) = *definition.operands.get(1)? else {
            return None;
        };
        Some(PointerRoot::Variable {
            index,
            array: Some(*offset),
        })
    }

    /// Where the arrays in a function's variable start, in order.
    pub fn local_arrays(&self, variable: u32) -> Vec<u64> {
        let mut starts = Vec::new();
        for instruction in &self.function.instructions {
            if let Some(PointerRoot::Variable { index, array }) = self.local_array(instruction)
                && index == variable
            {
                starts.extend(array);
            }
        }
        starts.sort_unstable();
        starts
    }

    /// The function's own variable and the offset in it, for an address that is always the same.
    pub(crate) fn fixed_place(&self, mut address: &'a PtxOperand) -> Option<(u32, i64)> {
        let mut added = 0i64;
        for _ in 0..DEPTH_LIMIT {
            if let PtxOperand::Variable(index, offset) = *address {
                return Some((index, offset.wrapping_add(added)));
            }
            let (_, definition) = self.only_definition(address)?;
            match (definition.opcode, &definition.operands[..]) {
                (Opcode::Mov | Opcode::Cvta, [_, source]) => address = source,
                (Opcode::Add, [_, source, PtxOperand::Integer(number)]) => {
                    address = source;
                    added = added.wrapping_add(*number as i64);
                }
                _ => return None,
            }
        }
        None
    }

    /// The call whose result a load reads, and the name of the function.
    pub fn call_that_returned(&self, load: usize) -> Option<(usize, &'a str)> {
        let instructions = &self.function.instructions;
        let access = instructions[load].access()?;
        if access.space != StateSpace::Parameter {
            return None;
        }
        for (index, instruction) in instructions[..load].iter().enumerate().rev() {
            if let Some(call) = instruction.call_operands()
                && call.results.contains(access.base)
            {
                return match call.callee {
                    PtxOperand::Symbol(name, _) => Some((index, name)),
                    _ => None,
                };
            }
        }
        None
    }
}
