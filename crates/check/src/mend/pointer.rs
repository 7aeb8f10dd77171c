//! Accounts for all that a function does with one of its pointers, on every path and in every build.

use clang_sys::*;
use cuwhy_cuda::effect::{AllocationForm, MemoryMapping, MemoryQuestion, Question};
use cuwhy_cuda::{Api, Effect, Memory, calls};
use cuwhy_rules::functions;

use super::body::{Body, Node, WrittenCall};
use crate::clang::AstCursor;

/// How many calls deep a pointer is followed.
const CALL_DEPTH: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AllocatedAs {
    Heap,
    /// From `calloc`.
    Zeroed,
    New,
    Device,
    Pinned,
    Managed,
    /// A `__device__` variable.
    Symbol,
}

impl AllocatedAs {
    /// By a function that returns the address.
    fn returned_by(function: &str) -> Option<Self> {
        match function {
            "malloc" | "aligned_alloc" => Some(Self::Heap),
            "calloc" => Some(Self::Zeroed),
            _ => None,
        }
    }

    /// By one of CUDA's functions, with the position of the argument that it stores the address through.
    fn stored_by(name: &str) -> Option<(Self, usize)> {
        // What is allocated in a stream comes from a pool, whose memory may be of any kind.
        let function = calls::named(name).find(|function| !function.timing.is_deferred())?;
        match function.effect {
            Effect::Ask(Question::Memory(MemoryQuestion::SymbolAddress { address, .. })) => {
                Some((Self::Symbol, address.position()))
            }
            Effect::Allocate(allocation) => {
                let (AllocationForm::Plain { address, .. } | AllocationForm::Rows { address, .. }) =
                    allocation.form
                else {
                    return None;
                };
                let memory = match allocation.memory {
                    Memory::Heap => Self::Heap,
                    Memory::Device => Self::Device,
                    Memory::Pinned => Self::Pinned,
                    Memory::Managed => Self::Managed,
                };
                Some((memory, address.position()))
            }
            _ => None,
        }
    }

    /// With the runtime's name for it.
    pub(super) fn release(self) -> Option<&'static str> {
        let memory = match self {
            Self::New => return Some("delete"),
            Self::Symbol => return None,
            Self::Heap | Self::Zeroed => Memory::Heap,
            Self::Device | Self::Managed => Memory::Device,
            Self::Pinned => Memory::Pinned,
        };
        Some(functions::releaser(memory, Api::Runtime))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PointerRole {
    SetBy(AllocatedAs),
    SetToNull,
    /// It may get any value here.
    SetOtherwise,
    /// The address is used, and nothing keeps it.
    Passing,
    Released,
    /// The address is copied to where it is not followed.
    Kept,
}

pub(super) struct PointerUses<'b, 'u> {
    pub declaration: Node<'b, 'u>,
    /// Its first value counts as one.
    pub uses: Vec<(Node<'b, 'u>, PointerRole)>,
}

fn role_of_value(value: Node) -> PointerRole {
    let bare = value.bare();
    let allocator = bare
        .as_written_call()
        .and_then(|call| AllocatedAs::returned_by(&call.name));
    let is_spelled_as_null = matches!(value.words()[..], ["NULL" | "nullptr" | "0"] | ["{", "}"]);
    match allocator {
        Some(memory) => PointerRole::SetBy(memory),
        None if bare.kind() == CXCursor_CXXNewExpr && bare.words().first() == Some(&"new") => {
            PointerRole::SetBy(AllocatedAs::New)
        }
        None if is_spelled_as_null => PointerRole::SetToNull,
        None => PointerRole::SetOtherwise,
    }
}

fn role_as_argument(argument: Node, call: Node, depth: u32) -> PointerRole {
    let Some(position) = call.arguments().iter().position(|it| *it == argument) else {
        return PointerRole::Kept;
    };
    if call.is_launch() {
        return PointerRole::Passing;
    }
    if call.is_library_call() {
        // A macro may call something else in another build.
        let Some(WrittenCall { name, .. }) = call.as_written_call() else {
            return PointerRole::Kept;
        };
        let keeps = [
            "setvbuf",
            "setbuf",
            "putenv",
            "pthread_create",
            "move",
            "forward",
            "ref",
            "cref",
            "swap",
        ];
        let gives_address = !matches!(
            call.cursor().of_type().kind(),
            CXType_Void..=CXType_LongDouble | CXType_Enum
        );
        return match functions::effect(&name) {
            Some(Effect::Free(_)) => PointerRole::Released,
            Some(Effect::Map(MemoryMapping::Register { .. })) => PointerRole::Kept,
            _ if name == "realloc" => PointerRole::Released,
            _ if keeps.contains(&name.as_str()) || gives_address && !call.is_statement() => {
                PointerRole::Kept
            }
            _ => PointerRole::Passing,
        };
    }
    let only_passes = || {
        let definition = call
            .cursor()
            .referenced()?
            .definition()
            .filter(|it| it.kind() == CXCursor_FunctionDecl)?;
        let is_in_this_file = definition.position().file == call.body.function.position().file;
        (is_in_this_file && depth < CALL_DEPTH).then_some(())?;
        let (parameter, callee) = (
            *definition.arguments().get(position)?,
            Body::new(call.body.file.clone(), definition),
        );
        let roles = PointerUses::account(&callee, parameter, depth + 1)?.uses;
        Some(roles.iter().all(|(_, role)| *role == PointerRole::Passing))
    };
    if only_passes() == Some(true) {
        PointerRole::Passing
    } else {
        PointerRole::Kept
    }
}

/// What becomes of an address that has been read from the pointer.
fn role_of_address(mut address: Node, depth: u32) -> PointerRole {
    loop {
        address = address.dressed();
        let Some(user) = address.parent() else {
            return PointerRole::Kept;
        };
        let is_pointer = |node: Node| node.cursor().of_type().kind() == CXType_Pointer;
        match user.kind() {
            CXCursor_CallExpr => return role_as_argument(address, user, depth),
            CXCursor_CXXDeleteExpr => return PointerRole::Released,
            CXCursor_IfStmt | CXCursor_WhileStmt | CXCursor_UnaryExpr => {
                return PointerRole::Passing;
            }
            CXCursor_UnaryOperator if user.is_unary(CXUnaryOperator_LNot) => {
                return PointerRole::Passing;
            }
            CXCursor_BinaryOperator if user.is_binary(CXBinaryOperator_Assign) => {
                return PointerRole::Kept;
            }
            CXCursor_BinaryOperator if is_pointer(user) => address = user,
            CXCursor_BinaryOperator if is_pointer(address) => return PointerRole::Passing,
            CXCursor_ArraySubscriptExpr | CXCursor_MemberRefExpr | CXCursor_UnaryOperator => {
                // An element, or a part of one. It leads on only if its address is taken in turn.
                let mut place = user;
                while let Some(outer) = place
                    .parent()
                    .filter(|it| [CXCursor_ParenExpr, CXCursor_MemberRefExpr].contains(&it.kind()))
                {
                    place = outer;
                }
                let is_array = place.cursor().of_type().element().kind() != CXType_Invalid;
                match place.parent() {
                    Some(outer) if outer.is_unary(CXUnaryOperator_AddrOf) || is_array => {
                        address = outer
                    }
                    // Nothing reads it first, so a reference is bound to it.
                    Some(outer) if outer.kind() == CXCursor_VarDecl => return PointerRole::Kept,
                    _ => return PointerRole::Passing,
                }
            }
            _ => return PointerRole::Kept,
        }
    }
}

fn role_of_use(mention: Node, depth: u32) -> PointerRole {
    let mut place = mention;
    while let Some(outer) = place
        .parent()
        .filter(|parent| parent.kind() == CXCursor_ParenExpr)
    {
        place = outer;
    }
    let Some(user) = place.parent().filter(|_| mention.written_name().is_some()) else {
        return PointerRole::SetOtherwise;
    };
    match user.kind() {
        // `sizeof`
        CXCursor_UnaryExpr => PointerRole::Passing,
        CXCursor_UnexposedExpr => role_of_address(user, depth),
        _ if user.is_binary(CXBinaryOperator_Assign)
            && user.is_in_every_build()
            && user.dressed().is_statement() =>
        {
            user.operands()
                .last()
                .map_or(PointerRole::SetOtherwise, |&value| role_of_value(value))
        }
        _ if user.is_unary(CXUnaryOperator_AddrOf) && user.is_in_every_build() => {
            if let Some(call) = user.user().and_then(Node::as_written_call)
                && let Some((memory, position)) = AllocatedAs::stored_by(&call.name)
                && call.argument(position) == Some(user.dressed())
            {
                return PointerRole::SetBy(memory);
            }
            PointerRole::SetOtherwise
        }
        _ => PointerRole::SetOtherwise,
    }
}

/// Whether a mention of a variable that is no pointer may let another name reach its memory.
pub(super) fn gives_away(mention: Node) -> bool {
    let Some(user) = mention.parent() else {
        return true;
    };
    let is_array = mention.cursor().of_type().element().kind() != CXType_Invalid;
    let address = match user.kind() {
        CXCursor_UnexposedExpr if is_array => user,
        CXCursor_UnaryOperator if user.is_unary(CXUnaryOperator_AddrOf) => user,
        // A vector's elements.
        CXCursor_MemberRefExpr if user.cursor().name() == "data" => user.parent().unwrap_or(user),
        CXCursor_MemberRefExpr => {
            return ["begin", "end", "swap"].contains(&user.cursor().name().as_str());
        }
        CXCursor_CallExpr => return user.cursor().name() != "operator[]",
        // It is read, or assigned to. Otherwise a reference is bound to it.
        kind => {
            return ![
                CXCursor_UnexposedExpr,
                CXCursor_BinaryOperator,
                CXCursor_CompoundAssignOperator,
                CXCursor_UnaryOperator,
            ]
            .contains(&kind);
        }
    };
    role_of_address(address, 0) == PointerRole::Kept
}

impl<'b, 'u> PointerUses<'b, 'u> {
    fn account(body: &'b Body<'u>, variable: AstCursor<'u>, depth: u32) -> Option<Self> {
        let declaration = body
            .declaration_of(variable)
            .filter(|node| node.is_in_every_build())?;
        let is_pointer =
            variable.kind() == CXCursor_ParmDecl || variable.of_type().kind() == CXType_Pointer;
        let is_reference =
            [CXType_LValueReference, CXType_RValueReference].contains(&variable.of_type().kind());
        if !is_pointer
            || is_reference
            || variable.has_global_storage()
            || !body.accounts_for(&variable.name())
        {
            return None;
        }
        let first_value = variable
            .initialiser()
            .and_then(|_| declaration.operands().pop());
        let mut uses = Vec::from_iter(first_value.map(|value| (value, role_of_value(value))));
        uses.extend(
            body.uses_of(variable)
                .into_iter()
                .map(|mention| (mention, role_of_use(mention, depth))),
        );
        Some(Self { declaration, uses })
    }

    /// `None` unless the expression is a local variable whose every use is known.
    pub(super) fn named_by(expression: Node<'b, 'u>) -> Option<Self> {
        Self::of(expression.body, expression.variable()?)
    }

    pub(super) fn of(body: &'b Body<'u>, variable: AstCursor<'u>) -> Option<Self> {
        Self::account(body, variable, 0).filter(|_| variable.kind() == CXCursor_VarDecl)
    }

    pub(super) fn count(&self, role: PointerRole) -> usize {
        self.uses.iter().filter(|(_, it)| *it == role).count()
    }

    pub(super) fn allocations(&self) -> Vec<AllocatedAs> {
        let memory = |(_, role): &(Node, PointerRole)| {
            if let PointerRole::SetBy(memory) = role {
                Some(*memory)
            } else {
                None
            }
        };
        self.uses.iter().filter_map(memory).collect()
    }

    /// The one sort of memory that it can point to.
    pub(super) fn memory(&self) -> Option<AllocatedAs> {
        let allocations = self.allocations();
        let first = *allocations.first()?;
        (self.count(PointerRole::SetOtherwise) == 0 && allocations.iter().all(|&it| it == first))
            .then_some(first)
    }
}
