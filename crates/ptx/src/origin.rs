//! Which pointer an address is derived from.
//!
//! An address is a pointer plus numbers. This walks back through the additions, copies and selections that made it,
//! and stops at whatever was not computed: a parameter, a variable's address, or a value read from memory.

use std::collections::HashSet;

use crate::{Function, Instruction, Operand, Space};

/// Bounds the work for one address.
const STEP_LIMIT: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// One of the function's parameters, counted from 0, and the offset of the pointer in it.
    Parameter { index: usize, offset: u64 },
    /// A variable of the module.
    Symbol(Box<str>),
    /// A variable of the function. Local arrays share one variable, in which each has its own offset.
    Variable { index: u32, array: Option<u64> },
    /// What an instruction read from memory, or got from a call or from another thread.
    Fetched { instruction: usize, register: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// One of these is the pointer.
    pub roots: Vec<Root>,
    /// The code treats each of them as a pointer. Otherwise some may be plain numbers.
    pub is_certain: bool,
    /// It was not just one pointer plus numbers: a difference of pointers went into it, or the walk gave up.
    pub is_doubtful: bool,
    /// A 64-bit parameter or loaded value is added, which may be the distance to another block.
    pub has_distance: bool,
    /// It may come from an earlier value of a root than the root's register has now.
    pub is_mixed: bool,
}

pub struct Origins<'a> {
    pub function: &'a Function,
    pub definitions: Vec<Vec<usize>>,
}

struct Walk {
    path: HashSet<u32>,
    steps: usize,
    /// The instruction that reads the register at hand.
    user: usize,
}

impl Origin {
    fn of(root: Root, is_certain: bool) -> Self {
        Self {
            roots: vec![root],
            is_certain,
            ..Self::default()
        }
    }

    /// A value that is one or the other.
    fn either(mut self, other: Self) -> Self {
        let is_certain = [&self, &other]
            .iter()
            .all(|it| it.is_certain || it.roots.is_empty())
            && (self.is_certain || other.is_certain);
        self.roots.extend(
            other
                .roots
                .into_iter()
                .filter(|root| !self.roots.contains(root))
                .collect::<Vec<_>>(),
        );
        let is_doubtful = self.is_doubtful || other.is_doubtful;
        let (has_distance, is_mixed) = (
            self.has_distance || other.has_distance,
            self.is_mixed || other.is_mixed,
        );
        Self {
            roots: self.roots,
            is_certain,
            is_doubtful,
            has_distance,
            is_mixed,
        }
    }

    fn plus(self, other: Self) -> Self {
        let is_doubtful =
            self.is_doubtful || other.is_doubtful || self.is_certain && other.is_certain;
        match (self.is_certain, other.is_certain) {
            (true, false) => Self {
                is_doubtful,
                ..self.either(other.as_number())
            },
            (false, true) => Self {
                is_doubtful,
                ..other.either(self.as_number())
            },
            _ => Self {
                is_doubtful,
                ..self.either(other)
            },
        }
    }

    fn as_number(&self) -> Self {
        let has_distance = self.has_distance || !self.roots.is_empty();
        Self {
            is_doubtful: self.is_doubtful || self.is_certain,
            has_distance,
            ..Self::default()
        }
    }
}

impl<'a> Origins<'a> {
    pub fn new(function: &'a Function) -> Self {
        Self {
            function,
            definitions: function.definitions(),
        }
    }

    pub fn only_definition(&self, operand: &Operand) -> Option<(usize, &'a Instruction)> {
        let [index] = self.definitions[operand.register()? as usize][..] else {
            return None;
        };
        Some((index, &self.function.instructions[index]))
            .filter(|(_, instruction)| instruction.guard.is_none())
    }

    pub fn of(&self, address: &Operand, user: usize) -> Origin {
        self.operand(
            address,
            &mut Walk {
                path: HashSet::new(),
                steps: 0,
                user,
            },
        )
    }

    fn operand(&self, operand: &Operand, walk: &mut Walk) -> Origin {
        let register = match operand {
            Operand::Register(register) => *register,
            Operand::Symbol(name, _) => {
                return Origin::of(Root::Symbol(name.clone()), true);
            }
            Operand::Variable(index, _) => {
                return Origin::of(
                    Root::Variable {
                        index: *index,
                        array: None,
                    },
                    true,
                );
            }
            _ => return Origin::default(),
        };
        walk.steps += 1;
        if walk.steps > STEP_LIMIT || walk.path.len() > 200 {
            return Origin {
                is_doubtful: true,
                ..Origin::default()
            };
        } else if !walk.path.insert(register) {
            return Origin::default();
        }
        let (user, mut origin) = (walk.user, Origin::default());
        for &index in &self.definitions[register as usize] {
            walk.user = index;
            let own = self.definition(index, register, walk);
            origin.is_mixed |= !own.roots.is_empty() && (index > user || !origin.roots.is_empty());
            origin = origin.either(own);
        }
        walk.user = user;
        walk.path.remove(&register);
        origin
    }

    fn definition(&self, index: usize, register: u32, walk: &mut Walk) -> Origin {
        let instruction = &self.function.instructions[index];
        let is_wide = self.function.registers[register as usize].of_type.size() == 8;
        let is_carried = |position: usize| {
            instruction
                .operands
                .get(position)
                .and_then(Operand::register)
                .is_some_and(|it| walk.path.contains(&it))
        };
        let carried = [1, 2].into_iter().find(|&position| is_carried(position));
        let mut source = |position: usize| {
            instruction
                .operands
                .get(position)
                .map(|it| self.operand(it, walk))
                .unwrap_or_default()
        };
        let fetched = || {
            Origin::of(
                Root::Fetched {
                    instruction: index,
                    register,
                },
                false,
            )
        };
        match instruction.name() {
            "mov"
                if instruction
                    .operands
                    .iter()
                    .any(|it| matches!(it, Operand::List(_))) =>
            {
                if is_wide {
                    fetched()
                } else {
                    Origin::default()
                }
            }
            "mov" => source(1),
            "cvta" => Some(source(1))
                .map(|it| Origin {
                    is_certain: !it.roots.is_empty(),
                    ..it
                })
                .unwrap_or_default(),
            // Only shared memory's addresses fit in 32 bits.
            "cvt" => Some(source(1))
                .filter(|it| {
                    it.is_certain
                        && it
                            .roots
                            .iter()
                            .all(|root| matches!(root, Root::Symbol(_) | Root::Variable { .. }))
                })
                .unwrap_or_default(),
            "selp" => source(1).either(source(2)),
            "add" if let Some(array) = self.local_array(instruction) => Origin::of(array, true),
            // In `p += step` the pointer is what `p` started as.
            "add" | "sub" if let Some(position) = carried => source(3 - position).as_number(),
            "add" | "or" | "and" | "xor" => source(1).plus(source(2)),
            "sub" => match (source(1), source(2)) {
                (first, second)
                    if second.is_certain
                        || !first.is_certain
                            && !first.roots.is_empty()
                            && !second.roots.is_empty() =>
                {
                    Origin {
                        is_doubtful: true,
                        ..first
                    }
                }
                (first, second) => first.plus(second.as_number()),
            },
            "mad" => source(3),
            "shl" | "shr" | "mul" | "neg" if is_wide && !instruction.has("wide") => {
                let factors = source(1).either(source(2));
                // A product of two variables is an index, such as a row times a pitch.
                let is_scaled = instruction
                    .operands
                    .get(2)
                    .is_none_or(|it| matches!(it, Operand::Integer(_)));
                Origin {
                    has_distance: is_scaled && factors.as_number().has_distance,
                    ..factors.as_number()
                }
            }
            "ld" | "ldu" | "atom" if is_wide && instruction.types().all(|it| it.size() == 8) => {
                self.parameter(instruction, register)
                    .map_or_else(fetched, |root| Origin::of(root, false))
            }
            "min" | "max" if is_wide => source(1).either(source(2)),
            _ => Origin::default(),
        }
    }

    fn parameter(&self, load: &Instruction, register: u32) -> Option<Root> {
        let access = load
            .access()
            .filter(|access| access.space == Space::Parameter)?;
        let copied = || {
            self.only_definition(access.base)
                .filter(|(_, it)| it.name() == "mov")?
                .1
                .operands
                .get(1)
        };
        let Operand::Variable(variable, 0) = copied().unwrap_or(access.base) else {
            return None;
        };
        let element = load
            .operands
            .first()?
            .parts()
            .iter()
            .position(|it| it.register() == Some(register))?;
        let index = self
            .function
            .parameters
            .clone()
            .position(|it| it == *variable as usize)?;
        Some(Root::Parameter {
            index,
            offset: u64::try_from(access.offset).ok()? + 8 * element as u64,
        })
    }

    /// nvcc takes a local array's address by adding its offset to `%SPL`, the address of all of them.
    fn local_array(&self, instruction: &Instruction) -> Option<Root> {
        let [
            _,
            base @ Operand::Register(register),
            Operand::Integer(offset),
        ] = &instruction.operands[..]
        else {
            return None;
        };
        let is_depot = instruction.name() == "add"
            && self.function.registers[*register as usize].name == "%SPL";
        let Operand::Variable(index, 0) = self
            .only_definition(base)
            .filter(|_| is_depot)?
            .1
            .operands
            .get(1)?
        else {
            return None;
        };
        Some(Root::Variable {
            index: *index,
            array: Some(*offset),
        })
    }

    /// Where the arrays in a function's variable start, in order.
    pub fn local_arrays(&self, variable: u32) -> Vec<u64> {
        let start = |root| {
            if let Root::Variable { index, array } = root {
                array.filter(|_| index == variable)
            } else {
                None
            }
        };
        let mut starts: Vec<_> = self
            .function
            .instructions
            .iter()
            .filter_map(|it| start(self.local_array(it)?))
            .collect();
        starts.sort_unstable();
        starts
    }

    /// The call whose result a load reads, and the name of the function.
    pub fn call_that_returned(&self, load: usize) -> Option<(usize, &'a str)> {
        let instructions = &self.function.instructions;
        let variable = instructions[load]
            .access()
            .filter(|access| access.space == Space::Parameter)?
            .base;
        let index = instructions[..load].iter().rposition(|it| {
            it.call()
                .is_some_and(|(results, ..)| results.contains(variable))
        })?;
        if let Operand::Symbol(name, _) = instructions[index].call()?.1 {
            Some((index, name))
        } else {
            None
        }
    }

    /// The 32-bit multiplication, if any, whose result is widened to become part of an address.
    pub fn narrow_product(&self, address: &Operand) -> Option<usize> {
        let (mut pending, mut seen) = (vec![address.register()?], HashSet::new());
        while let Some(register) = pending.pop().filter(|_| seen.len() < STEP_LIMIT) {
            for &index in self.definitions[register as usize]
                .iter()
                .filter(|&&index| seen.insert(index))
            {
                let instruction = &self.function.instructions[index];
                let is_narrow = self.function.registers[register as usize].of_type.size() == 4;
                match instruction.name() {
                    "mul" | "mad" | "shl" if is_narrow => return Some(index),
                    "mov" | "add" | "sub" | "cvt" | "mul" | "mad" | "shl" => {
                        pending.extend(instruction.read_registers())
                    }
                    _ => {}
                }
            }
        }
        None
    }
}
