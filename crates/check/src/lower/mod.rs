//! From libclang's syntax tree to the IR. Only the user's own functions are lowered.
//!
//! A method that gives `None` has met something that the IR can't say. Its caller then makes that
//! part opaque.
#![allow(non_upper_case_globals)]

mod calls;
mod declarations;
mod expressions;
mod functions;
mod hidden;
mod loops;
mod objects;
mod operators;
mod origins;
mod places;
mod statements;
mod syntax;
mod types;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use clang_sys::*;
use cuwhy_evidence::Location;

use crate::clang::{AstCursor, ClangUnit};
use crate::inputs;
use crate::ir::*;
use crate::missing::Dependents;
pub(crate) use syntax::is_function;

/// Deeper code is left opaque.
const DEPTH_LIMIT: usize = 400;

struct Lowerer<'a> {
    unit: LoweredUnit,
    /// The definitions of functions that are still to be lowered.
    pending: Vec<AstCursor<'a>>,
    /// The keys of the functions and globals that are lowered or pending.
    seen: HashSet<Name>,
    depth: usize,
    /// Of the function that is being lowered.
    returns_reference: bool,
    /// The files that `read` has given so far.
    texts: HashMap<String, Vec<u8>>,
    read: &'a dyn Fn(&str) -> Vec<u8>,
}

/// `read` gives the text of a file, as libclang saw it. `left_out` is what depends on a missing header.
pub(crate) fn lower<'a>(
    unit: &'a ClangUnit,
    read: &'a dyn Fn(&str) -> Vec<u8>,
    left_out: Option<&Dependents>,
) -> LoweredUnit {
    let mut lowerer = Lowerer {
        unit: LoweredUnit::default(),
        pending: Vec::new(),
        seen: HashSet::new(),
        depth: 0,
        returns_reference: false,
        texts: HashMap::new(),
        read,
    };
    lowerer.find_definitions(unit.root());
    // A missing header may have objects of its own.
    lowerer.unit.has_code_before_main |= left_out.is_some();
    while let Some(definition) = lowerer.pending.pop() {
        if left_out.is_some_and(|left_out| left_out.includes(definition)) {
            continue;
        }
        if let Some(function) = lowerer.function(definition) {
            let key = definition.identity().into();
            lowerer.unit.functions.insert(key, function);
        }
    }
    lowerer.unit
}

impl<'a> Lowerer<'a> {
    /// Lowers the user's globals, and requests their functions.
    fn find_definitions(&mut self, root: AstCursor<'a>) {
        let mut scopes = vec![root];
        while let Some(scope) = scopes.pop() {
            for child in scope.children() {
                if child.is_in_system_header() {
                    continue;
                }
                match child.kind() {
                    CXCursor_Namespace
                    | CXCursor_LinkageSpec
                    | CXCursor_UnexposedDecl
                    | CXCursor_StructDecl
                    | CXCursor_ClassDecl => scopes.push(child),
                    CXCursor_VarDecl => {
                        self.unit.has_code_before_main |= calls_users_code(child);
                        self.global(child);
                    }
                    // A member of a template is lowered where it is instantiated.
                    _ if syntax::is_function(child) && !is_member_of_template(child) => {
                        self.request(child);
                    }
                    _ => {}
                }
            }
        }
    }

    /// Has the function lowered later, if it is the user's. Returns its key.
    fn request(&mut self, function: AstCursor<'a>) -> Name {
        let key: Name = function.identity().into();
        if let Some(definition) = function.definition()
            && !definition.is_in_system_header()
            && self.seen.insert(key.clone())
        {
            self.pending.push(definition);
        }
        key
    }

    fn text(&mut self, file: &str) -> &[u8] {
        self.texts
            .entry(file.into())
            .or_insert_with(|| (self.read)(file))
    }

    /// Lowers a part that lies one level further in. The limit keeps deep code from using up the
    /// stack.
    fn nested<T>(&mut self, lower: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let lowered = if self.depth < DEPTH_LIMIT {
            lower(self)
        } else {
            None
        };
        self.depth -= 1;
        lowered
    }
}

fn is_member_of_template(function: AstCursor) -> bool {
    function
        .parent()
        .is_some_and(|owner| owner.kind() == CXCursor_ClassTemplate)
}

/// In its constructor or its first value.
fn calls_users_code(global: AstCursor) -> bool {
    for part in global.descendants() {
        if part.kind() == CXCursor_CallExpr
            && let Some(callee) = part.referenced()
        {
            let is_written = !callee.is_in_system_header() && !callee.is_defaulted();
            if is_written || hidden::has_users_constructor(part.of_type()) {
                return true;
            }
        }
    }
    false
}

fn at(cursor: AstCursor) -> At {
    // Every expression needs its file's name in the report, so each name is worked out only once.
    thread_local!(static SHOWN_NAMES: RefCell<HashMap<String, String>> = RefCell::default());
    let position = cursor.position();
    let file = SHOWN_NAMES.with_borrow_mut(|names| {
        let entry = names.entry(position.file);
        entry.or_insert_with_key(|path| inputs::shown(path)).clone()
    });
    let line = position.line;
    Location { file, line }.into()
}

/// An expression on the cursor's line.
fn node(cursor: AstCursor, form: Form) -> Expression {
    Expression {
        at: at(cursor),
        form: form.into(),
    }
}

fn integer(cursor: AstCursor, value: i128) -> Expression {
    node(cursor, Form::Integer(value))
}

/// A value that is not known, and that changes nothing.
fn unknown(cursor: AstCursor) -> Expression {
    node(cursor, Form::Opaque(Vec::new()))
}

/// A plain `to = value`.
fn assignment(to: Expression, value: Expression, of_type: Type) -> Form {
    Form::Store {
        to,
        value,
        of_type,
        operator: None,
        gives_old: false,
    }
}
