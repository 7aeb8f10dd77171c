//! A parsed PTX module. Names inside a function are resolved; those of the module stay names.

use std::collections::HashMap;
use std::ops::Range;

use cuwhy_evidence::{Frame, Location, Parameter, ParameterKind};

#[derive(Clone, Debug, Default)]
pub struct Module {
    pub variables: Vec<Variable>,
    pub functions: Vec<Function>,
    pub files: HashMap<u32, String>,
    pub positions: Vec<Position>,
    /// The names of inlined functions, by label.
    pub strings: HashMap<String, String>,
    /// Where in the text its first declaration may go.
    pub header_end: usize,
}

/// A line of source, from `.loc`.
#[derive(Clone, Debug)]
pub struct Position {
    pub file: u32,
    pub line: u32,
    /// The label of the inlined function's name, and the earlier position at which it was called.
    pub inlined: Option<(String, Option<u32>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Bits,
    Unsigned,
    Signed,
    Float,
    /// bfloat16.
    Brain,
    Predicate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    /// Of one element.
    pub bits: u8,
    /// Two elements in one register, as in `f16x2`.
    pub is_pair: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Extern,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub linkage: Linkage,
    pub element: Type,
    pub alignment: u64,
    /// 0 for an array of unstated length.
    pub size: u64,
    pub is_managed: bool,
    /// One operand for each element.
    pub initial: Vec<Operand>,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub linkage: Linkage,
    /// The results come first, then the parameters, then what the body declares.
    pub variables: Vec<Variable>,
    pub results: Range<usize>,
    pub parameters: Range<usize>,
    /// Such as `.maxntid`, with their numbers.
    pub directives: Vec<(String, Vec<u64>)>,
    pub registers: Vec<Register>,
    pub instructions: Vec<Instruction>,
    /// The instructions that follow `.pragma "nounroll"`.
    pub not_unrolled: Vec<usize>,
    /// The function that this is another name for.
    pub alias_of: Option<String>,
    pub has_body: bool,
}

#[derive(Clone, Debug)]
pub struct Register {
    pub name: String,
    pub of_type: Type,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    /// The predicate, and whether it is negated.
    pub guard: Option<(u32, bool)>,
    /// With its modifiers, as in `ld.global.f32`.
    pub opcode: Box<str>,
    pub operands: Vec<Operand>,
    /// An index into [`Module::positions`].
    pub position: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Register(u32),
    Not(u32),
    Integer(u64),
    /// As bits, so that a NaN keeps them.
    Single(u32),
    Double(u64),
    /// One of the function's own variables, and an offset.
    Variable(u32, i64),
    /// A name from outside the function, a special register included, and an offset.
    Symbol(Box<str>, i64),
    /// In an initialiser: one byte of a symbol's address, counted from the lowest.
    ByteOf(Box<Operand>, u8),
    Address(Box<Operand>, i64),
    /// `{a, b}`, `(a, b)`, or a table of labels.
    List(Vec<Operand>),
    /// A texture's `[a, b]`.
    Indexed(Vec<Operand>),
    /// `a|b`
    Pair(Box<Operand>, Box<Operand>),
    /// The index of the instruction that follows it.
    Label(u32),
    /// `_`
    Sink,
}

impl Space {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "global" => Some(Self::Global),
            "const" => Some(Self::Constant),
            "shared" | "shared::cta" | "shared::cluster" => Some(Self::Shared),
            "local" => Some(Self::Local),
            "param" | "param::entry" | "param::func" => Some(Self::Parameter),
            _ => None,
        }
    }
}

impl Type {
    pub const fn new(class: Class, bits: u8) -> Self {
        Self {
            class,
            bits,
            is_pair: false,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let (name, is_pair) = name
            .strip_suffix("x2")
            .map_or((name, false), |name| (name, true));
        let (class, bits) = match name.split_at_checked(1)? {
            ("p", "red") => (Class::Predicate, "1"),
            ("b", "f16") => (Class::Brain, "16"),
            ("b", bits) => (Class::Bits, bits),
            ("u", bits) => (Class::Unsigned, bits),
            ("s", bits) => (Class::Signed, bits),
            ("f", bits) => (Class::Float, bits),
            _ => return None,
        };
        let is_known = |bits: &u8| [8, 16, 32, 64, 128].contains(bits) || class == Class::Predicate;
        Some(Self {
            class,
            bits: bits.parse().ok().filter(is_known)?,
            is_pair,
        })
    }

    pub fn size(self) -> u64 {
        u64::from(self.bits.div_ceil(8)) << u8::from(self.is_pair)
    }

    pub fn is_float(self) -> bool {
        matches!(self.class, Class::Float | Class::Brain)
    }
}

impl Operand {
    /// The operand itself, or the members of a list or a pair.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::List(members) => members.iter().collect(),
            Self::Pair(first, second) => vec![first, second],
            single => vec![single],
        }
    }

    pub fn register(&self) -> Option<u32> {
        if let Self::Register(register) = self {
            Some(*register)
        } else {
            None
        }
    }

    pub(crate) fn collect_registers(&self, registers: &mut Vec<u32>) {
        match self {
            Self::Register(register) | Self::Not(register) => registers.push(*register),
            Self::Address(base, _) => base.collect_registers(registers),
            Self::Indexed(members) => members
                .iter()
                .for_each(|member| member.collect_registers(registers)),
            Self::List(_) | Self::Pair(..) => self
                .parts()
                .iter()
                .for_each(|part| part.collect_registers(registers)),
            _ => {}
        }
    }
}

/// What a load, a store or an atomic operation touches.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub space: Space,
    pub base: &'a Operand,
    pub offset: i64,
    pub element: Type,
    pub count: u64,
    pub writes: bool,
}

impl Access<'_> {
    pub fn size(&self) -> u64 {
        self.element.size() * self.count
    }

    /// The compiler may widen a read of a variable into the padding after it.
    pub fn checked_size(&self, is_of_variable: bool) -> u64 {
        if is_of_variable && !self.writes {
            self.element.size()
        } else {
            self.size()
        }
    }
}

impl Instruction {
    pub fn name(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn modifiers(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.opcode
            .split_once('.')
            .into_iter()
            .flat_map(|(_, rest)| rest.split('.'))
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|it| it == modifier)
    }

    pub fn types(&self) -> impl DoubleEndedIterator<Item = Type> {
        self.modifiers().filter_map(Type::named)
    }

    pub fn space(&self) -> Space {
        self.modifiers()
            .find_map(Space::named)
            .unwrap_or(Space::Generic)
    }

    pub fn access(&self) -> Option<Access<'_>> {
        let (position, writes) = match self.name() {
            "ld" | "ldu" => (1, false),
            "atom" => (1, true),
            "st" | "red" if !self.has("async") && !self.has("bulk") => (0, true),
            _ => return None,
        };
        let Operand::Address(base, offset) = self.operands.get(position)? else {
            return None;
        };
        let count = [("v2", 2), ("v4", 4), ("v8", 8)]
            .iter()
            .find(|(name, _)| self.has(name))
            .map_or(1, |it| it.1);
        Some(Access {
            space: self.space(),
            base,
            offset: *offset,
            element: self.types().next_back()?,
            count,
            writes,
        })
    }

    /// The results, the callee and the arguments of a `call`.
    pub fn call(&self) -> Option<(&[Operand], &Operand, &[Operand])> {
        let (results, rest) = match self.operands.as_slice() {
            _ if self.name() != "call" => return None,
            [Operand::List(results), rest @ ..] => (results.as_slice(), rest),
            rest => (&[][..], rest),
        };
        let arguments = if let Some(Operand::List(arguments)) = rest.get(1) {
            arguments.as_slice()
        } else {
            &[]
        };
        Some((results, rest.first()?, arguments))
    }

    pub fn is_assert(&self) -> bool {
        self.call()
            .is_some_and(|(_, callee, _)| matches!(callee, Operand::Symbol(name, _) if &**name == "__assertfail"))
    }

    fn has_result(&self) -> bool {
        match self.name() {
            "bar" | "barrier" => self.has("red"),
            "call" => matches!(self.operands.first(), Some(Operand::List(_))),
            "brx" | "nanosleep" | "stackrestore" => false,
            _ => self
                .operands
                .first()
                .is_some_and(|first| !matches!(first, Operand::Address(..) | Operand::Indexed(_))),
        }
    }

    pub fn written_registers(&self) -> Vec<u32> {
        let mut registers = Vec::new();
        self.operands
            .iter()
            .take(self.has_result().into())
            .for_each(|it| it.collect_registers(&mut registers));
        registers
    }

    pub fn read_registers(&self) -> Vec<u32> {
        let mut registers: Vec<_> = self
            .guard
            .map(|(predicate, _)| predicate)
            .into_iter()
            .collect();
        self.operands
            .iter()
            .skip(self.has_result().into())
            .for_each(|it| it.collect_registers(&mut registers));
        registers
    }
}

impl Function {
    pub fn directive(&self, name: &str) -> Option<&[u64]> {
        self.directives
            .iter()
            .find(|(it, _)| it == name)
            .map(|(_, numbers)| numbers.as_slice())
    }

    /// The offset of each parameter in the block that a launch passes, and its size.
    pub fn parameter_layout(&self) -> Vec<(u64, u64)> {
        let place = |end: &mut u64, parameter: &Variable| {
            let offset = end.next_multiple_of(parameter.alignment);
            *end = offset + parameter.size;
            Some((offset, parameter.size))
        };
        self.variables[self.parameters.clone()]
            .iter()
            .scan(0, place)
            .collect()
    }

    /// The values in a launch's block of parameters, with as much of their types as PTX keeps.
    pub fn describe_parameters(&self, block: &[u8]) -> Vec<Parameter> {
        let describe = |(variable, (offset, size)): (&Variable, (u64, u64))| {
            let bytes = block
                .iter()
                .skip(offset as usize)
                .take(size.min(8) as usize);
            let kind = match size {
                _ if variable.element.is_float() || size != variable.element.size() => {
                    ParameterKind::Other
                }
                8 => ParameterKind::Word,
                _ => ParameterKind::Integer,
            };
            Parameter {
                kind,
                size,
                value: bytes
                    .rev()
                    .fold(0, |value, &byte| value << 8 | u64::from(byte)),
                ..Parameter::default()
            }
        };
        self.variables[self.parameters.clone()]
            .iter()
            .zip(self.parameter_layout())
            .map(describe)
            .collect()
    }
}

impl Module {
    /// The text of the condition that a call of `__assertfail` is given.
    pub fn assert_condition(&self, function: &Function, call: usize) -> String {
        let find = || {
            let first = function.instructions[call].call()?.2.first()?;
            let store = function.instructions[..call]
                .iter()
                .rposition(|it| it.access().is_some_and(|it| it.base == first))?;
            let origin = crate::origin::Origins::new(function)
                .of(function.instructions[store].operands.get(1)?, store);
            let crate::origin::Root::Symbol(name) = origin.roots.first()? else {
                return None;
            };
            let bytes = self
                .variables
                .iter()
                .find(|it| it.name == **name)?
                .initial
                .iter();
            Some(
                bytes
                    .map_while(|it| {
                        if let Operand::Integer(byte @ 1..) = it {
                            Some(*byte as u8)
                        } else {
                            None
                        }
                    })
                    .collect::<Vec<_>>(),
            )
        };
        String::from_utf8_lossy(&find().unwrap_or_else(|| b"...".into())).into_owned()
    }

    /// Innermost first: the functions that are inlined at an instruction, then the one that holds it. Names are
    /// still mangled, and paths are as the compiler wrote them.
    pub fn source_frames(&self, function: &Function, instruction: usize) -> Vec<Frame> {
        let position = |index: Option<u32>| self.positions.get(index? as usize);
        let first = position(
            function
                .instructions
                .get(instruction)
                .and_then(|it| it.position),
        );
        let frame = |at: &Position| Frame {
            function: Some(
                at.inlined
                    .as_ref()
                    .and_then(|(label, _)| self.strings.get(label))
                    .unwrap_or(&function.name)
                    .clone(),
            ),
            location: self
                .files
                .get(&at.file)
                .filter(|_| at.line > 0)
                .map(|file| Location {
                    file: file.clone(),
                    line: at.line,
                }),
            offset: instruction as u64,
            ..Frame::default()
        };
        let mut frames: Vec<_> =
            std::iter::successors(first, |at| position(at.inlined.as_ref()?.1))
                .take(64)
                .map(frame)
                .collect();
        if frames.is_empty() {
            frames.push(Frame {
                function: Some(function.name.clone()),
                offset: instruction as u64,
                ..Frame::default()
            });
        }
        frames
    }
}
