//! The little of C and C++ that the checks need. Whatever else a program does is `Opaque`.

use std::collections::BTreeMap;
use std::sync::Arc;

use cuwhy_cuda::CudaFunction;
use cuwhy_evidence::Location;

pub(crate) type At = Arc<Location>;
pub(crate) type Name = Arc<str>;
/// Names for the written numbers, macros and variables that a size is worked out from.
pub(crate) type SizeOrigins = Arc<[Name]>;

#[derive(Default)]
pub(crate) struct LoweredUnit {
    /// By clang's name for each, which is the same in every file.
    pub functions: BTreeMap<Name, Function>,
    pub globals: BTreeMap<Name, Declaration>,
    /// CUDA calls whose result is dropped.
    pub unchecked_calls: Vec<(At, Name)>,
    pub pointer_comparisons: Vec<At>,
    /// The keys of the functions that it calls.
    pub called: Vec<Name>,
    /// The functions that could not be lowered.
    pub passed_over: Vec<(At, Name)>,
    /// A global's constructor or first value calls the user's code.
    pub has_code_before_main: bool,
}

pub(crate) struct Function {
    pub name: Name,
    pub at: At,
    pub is_kernel: bool,
    /// Only kernels can call it.
    pub is_on_device: bool,
    /// It tests `__CUDA_ARCH__`, and only the host's version is known.
    pub differs_on_the_device: bool,
    /// `this` comes first.
    pub parameters: Vec<Declaration>,
    pub body: Statement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Integer { bytes: u8, is_signed: bool },
    Truth,
    Float(u8),
    Pointer,
    Record(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StorageClass {
    Stack,
    Global,
    /// `__device__` or `__constant__`.
    Symbol,
    Shared,
    DynamicShared,
    Heap,
    Device,
    Pinned,
    Managed,
}

pub(crate) struct Declaration {
    pub key: Name,
    pub name: Name,
    pub at: At,
    pub storage: StorageClass,
    pub of_type: Type,
    /// Set for an array. With a length known only at run time, `of_type` is that of one row.
    pub element: Option<Element>,
    pub length: Option<Expression>,
    pub length_origins: SizeOrigins,
    pub value: Option<Expression>,
    pub is_constant: bool,
    /// What can change behind the program's back is never known.
    pub is_volatile: bool,
    pub has_destructor: bool,
    /// The key of its class's own.
    pub destructor: Option<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct Element {
    pub name: Name,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    More,
    AtMost,
    AtLeast,
    Equal,
    Unequal,
    And,
    Xor,
    Or,
}

pub(crate) struct Expression {
    pub at: At,
    pub form: Box<Form>,
}

/// An lvalue is its address.
pub(crate) enum Form {
    Integer(i128),
    Size(u64),
    Float(f64),
    Variable {
        key: Name,
        name: Name,
    },
    Member {
        of: Expression,
        offset: u64,
        name: Name,
    },
    Index {
        pointer: Expression,
        index: Expression,
        element: Element,
    },
    Load(Expression, Type),
    /// With an operator it is `+=` and the like; a pointer's steps are already in bytes.
    Store {
        to: Expression,
        value: Expression,
        of_type: Type,
        operator: Option<Operator>,
        gives_old: bool,
    },
    Binary(Operator, Expression, Expression, Type),
    Convert(Expression, Type),
    Choice(Expression, Expression, Expression),
    Sequence(Expression, Expression),
    /// A value in braces. What is left out is zero.
    Braces(Vec<(u64, Type, Expression)>),
    /// The address of a copy of the value.
    Temporary(Expression, Type),
    Call(SourceCall),
    /// The call gets the new object's address first.
    Construct(SourceCall, Type),
    New {
        count: Option<Expression>,
        origins: SizeOrigins,
        element: Element,
        value: Option<(Expression, Type)>,
    },
    /// Anything may happen to what these give, and the result is unknown.
    Opaque(Vec<Expression>),
}

pub(crate) struct SourceCall {
    pub key: Name,
    /// With its namespace or class, unless it is a C function.
    pub name: Name,
    pub is_from_library: bool,
    /// A library's function that is given a way to call the user's code.
    pub may_call_back: bool,
    pub never_returns: bool,
    pub result: Type,
    /// What it does, if it is one of CUDA's described functions.
    pub described: Option<&'static CudaFunction>,
    /// It returns a `cudaError_t` or a `CUresult`.
    pub gives_status: bool,
    pub arguments: Vec<Expression>,
    /// For each argument, what it points to before any cast.
    pub pointees: Vec<Option<Element>>,
    /// For each argument of a library's function.
    pub origins: Vec<SizeOrigins>,
    /// Grid, block, dynamic shared memory and stream.
    pub launch: Option<Vec<Expression>>,
}

pub(crate) enum Statement {
    Expression(Expression),
    Declare(Declaration),
    Block(Vec<Statement>),
    /// A block whose variables end with it.
    Scope(Vec<Statement>),
    If(Expression, Box<Statement>, Option<Box<Statement>>),
    Loop(Box<Loop>),
    /// Its cases are labels in the block.
    Switch(Expression, Vec<Statement>),
    /// `None` is `default`.
    Case(Option<i128>),
    Label(Name),
    Goto(Name),
    Return(Option<Expression>),
    Throw,
    Break,
    Continue,
}

pub(crate) struct Loop {
    pub at: At,
    pub condition: Option<Expression>,
    pub step: Option<Expression>,
    pub body: Statement,
    pub tests_first: bool,
}

impl Function {
    pub(crate) fn is_main(&self) -> bool {
        &*self.name == "main"
    }

    /// Tells it from any other, for as long as its unit lives.
    pub(crate) fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl SourceCall {
    /// Of a function that has no definition here, and gives nothing.
    pub(crate) fn plain(name: &str, arguments: Vec<Expression>) -> Self {
        Self {
            key: "".into(),
            name: name.into(),
            is_from_library: false,
            may_call_back: false,
            never_returns: false,
            result: Type::Record(0),
            described: None,
            gives_status: false,
            arguments,
            pointees: Vec::new(),
            origins: Vec::new(),
            launch: None,
        }
    }
}

impl Element {
    /// Or rows of them. A `char` or a `long` may be a part of a pointer, or stand for one.
    pub(crate) fn is_number(&self) -> bool {
        ["float", "double", "int", "unsigned int", "short"]
            .contains(&self.name.split('[').next().unwrap_or_default().trim_end())
    }

    pub(crate) fn is_pointer(&self) -> bool {
        self.name.trim_end().ends_with('*')
    }
}

impl Type {
    pub(crate) fn size(self) -> u64 {
        match self {
            Self::Integer { bytes, .. } | Self::Float(bytes) => bytes.into(),
            Self::Truth => 1,
            Self::Pointer => 8,
            Self::Record(size) => size,
        }
    }
}

impl Expression {
    /// As the user wrote it, for a variable, a member or an element.
    pub(crate) fn name(&self) -> Option<String> {
        match &*self.form {
            Form::Variable { name, .. } => Some(name.to_string()),
            Form::Member { of, name, .. } => Some(match (of.name().as_deref(), &*of.form) {
                (None | Some("this"), _) => name.to_string(),
                (Some(owner), Form::Load(..)) => format!("{owner}->{name}"),
                (Some(owner), _) => format!("{owner}.{name}"),
            }),
            Form::Load(inner, _) | Form::Convert(inner, _) | Form::Index { pointer: inner, .. } => {
                inner.name()
            }
            Form::Call(call) if call.name.starts_with("vector::") => call.arguments.first()?.name(),
            _ => None,
        }
    }
}
