//! Accounts for all that a function does with one of its pointers, on every path and in every
//! build.

use clang_sys::*;
use cuwhy_cuda::effect::{AllocationForm, MemoryMapping, MemoryQuestion, Question};
use cuwhy_cuda::{Api, Effect, Memory, calls};
use cuwhy_rules::functions;

use super::body::Body;
use super::node::Node;
use super::written_call::WrittenCall;
use crate::clang::AstCursor;

/// How many calls deep a pointer is followed.
const CALL_DEPTH: u32 = 3;
/// The library's functions that keep an address, or hand it on.
const KEEPERS: [&str; 9] = [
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

    /// By one of CUDA's functions, with the position of the argument that it stores the address
    /// through.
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

pub(super) struct PointerUse<'b, 'u> {
    pub node: Node<'b, 'u>,
    pub role: PointerRole,
}

pub(super) struct PointerUses<'b, 'u> {
    pub declaration: Node<'b, 'u>,
    /// Its first value counts as one.
    pub uses: Vec<PointerUse<'b, 'u>>,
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
    let Some(position) = call.arguments().iter().position(|&given| given == argument) else {
        return PointerRole::Kept;
    };
    if call.is_launch() {
        PointerRole::Passing
    } else if call.is_library_call() {
        role_in_library_call(call)
    } else if callee_only_passes(call, position, depth) == Some(true) {
        PointerRole::Passing
    } else {
        PointerRole::Kept
    }
}

fn role_in_library_call(call: Node) -> PointerRole {
    // A macro may call something else in another build.
    let Some(WrittenCall { name, .. }) = call.as_written_call() else {
        return PointerRole::Kept;
    };
    let result = call.cursor().of_type().kind();
    let may_give_address = !matches!(result, CXType_Void..=CXType_LongDouble | CXType_Enum);
    match functions::effect(&name) {
        Some(Effect::Free(_)) => PointerRole::Released,
        Some(Effect::Map(MemoryMapping::Register { .. })) => PointerRole::Kept,
        _ if name == "realloc" => PointerRole::Released,
        _ if KEEPERS.contains(&name.as_str()) => PointerRole::Kept,
        _ if may_give_address && !call.is_statement() => PointerRole::Kept,
        _ => PointerRole::Passing,
    }
}

/// Whether the user's function only uses that argument in passing. `None` if it can't be followed.
fn callee_only_passes(call: Node, position: usize, depth: u32) -> Option<bool> {
    let definition = call.cursor().referenced()?.definition()?;
    let is_in_this_file = definition.position().file == call.body.function.position().file;
    if definition.kind() != CXCursor_FunctionDecl || !is_in_this_file || depth >= CALL_DEPTH {
        return None;
    }
    let parameter = *definition.arguments().get(position)?;
    let callee = Body::new(call.body.file.clone(), definition);
    let pointer = PointerUses::account(&callee, parameter, depth + 1)?;
    Some(pointer.count(PointerRole::Passing) == pointer.uses.len())
}

/// What becomes of an address that has been read from the pointer.
fn role_of_address(mut address: Node, depth: u32) -> PointerRole {
    loop {
        address = address.dressed();
        let Some(user) = address.parent() else {
            return PointerRole::Kept;
        };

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
            CXCursor_BinaryOperator if user.is_pointer() => address = user,
            CXCursor_BinaryOperator if address.is_pointer() => return PointerRole::Passing,
            CXCursor_ArraySubscriptExpr | CXCursor_MemberRefExpr | CXCursor_UnaryOperator => {
                // An element, or a part of one. It leads on only if its address is taken in turn.
                let mut place = user;
                while let Some(outer) = place.parent()
                    && matches!(outer.kind(), CXCursor_ParenExpr | CXCursor_MemberRefExpr)
                {
                    place = outer;
                }
                match place.parent() {
                    Some(outer) if outer.is_unary(CXUnaryOperator_AddrOf) || place.is_array() => {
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
    while let Some(outer) = place.parent()
        && outer.kind() == CXCursor_ParenExpr
    {
        place = outer;
    }
    if mention.written_name().is_none() {
        return PointerRole::SetOtherwise;
    }
    let Some(user) = place.parent() else {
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
            match user.operands().pop() {
                Some(value) => role_of_value(value),
                None => PointerRole::SetOtherwise,
            }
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
    let address = match user.kind() {
        CXCursor_UnexposedExpr if mention.is_array() => user,
        CXCursor_UnaryOperator if user.is_unary(CXUnaryOperator_AddrOf) => user,
        // A vector's elements.
        CXCursor_MemberRefExpr if user.cursor().name() == "data" => user.parent().unwrap_or(user),
        CXCursor_MemberRefExpr => {
            return ["begin", "end", "swap"].contains(&user.cursor().name().as_str());
        }
        CXCursor_CallExpr => return user.cursor().name() != "operator[]",
        // It is read, or assigned to.
        CXCursor_UnexposedExpr
        | CXCursor_BinaryOperator
        | CXCursor_CompoundAssignOperator
        | CXCursor_UnaryOperator => return false,
        // A reference is bound to it.
        _ => return true,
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
        let mut uses = Vec::new();
        if variable.initialiser().is_some()
            && let Some(node) = declaration.operands().pop()
        {
            let role = role_of_value(node);
            uses.push(PointerUse { node, role });
        }
        for node in body.uses_of(variable) {
            let role = role_of_use(node, depth);
            uses.push(PointerUse { node, role });
        }
        Some(Self { declaration, uses })
    }

    /// `None` unless the expression is a local variable whose every use is known.
    pub(super) fn named_by(expression: Node<'b, 'u>) -> Option<Self> {
        Self::of(expression.body, expression.variable()?)
    }

    pub(super) fn of(body: &'b Body<'u>, variable: AstCursor<'u>) -> Option<Self> {
        // A parameter's value comes from elsewhere.
        if variable.kind() != CXCursor_VarDecl {
            return None;
        }
        Self::account(body, variable, 0)
    }

    pub(super) fn count(&self, role: PointerRole) -> usize {
        self.uses.iter().filter(|usage| usage.role == role).count()
    }

    pub(super) fn allocations(&self) -> Vec<AllocatedAs> {
        let mut allocations = Vec::new();
        for usage in &self.uses {
            if let PointerRole::SetBy(memory) = usage.role {
                allocations.push(memory);
            }
        }
        allocations
    }

    /// The one sort of memory that it can point to.
    pub(super) fn memory(&self) -> Option<AllocatedAs> {
        let allocations = self.allocations();
        let first = *allocations.first()?;
        let has_other_sorts = allocations.iter().any(|&memory| memory != first);
        if has_other_sorts || self.count(PointerRole::SetOtherwise) > 0 {
            return None;
        }
        Some(first)
    }
}
