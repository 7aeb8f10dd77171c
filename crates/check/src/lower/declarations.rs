//! The declarations of variables and parameters.

use clang_sys::*;

use super::syntax::{is_marked, key_of, operands};
use super::types::{
    LONG, element_of, has_destructor, is_array, is_reference, type_of, without_lengths,
};
use super::{Lowerer, at};
use crate::clang::{AstCursor, ClangType};
use crate::ir::*;

impl<'a> Lowerer<'a> {
    /// Adds it to the unit, unless it is there.
    pub(super) fn global(&mut self, variable: AstCursor<'a>) {
        let variable = variable.definition().unwrap_or(variable);
        if self.seen.insert(variable.identity().into()) {
            let declaration = self.declaration(variable);
            self.unit
                .globals
                .insert(declaration.key.clone(), declaration);
        }
    }

    pub(super) fn declaration(&mut self, variable: AstCursor<'a>) -> Declaration {
        let declared = variable.of_type();
        let innermost = without_lengths(declared);
        let is_parameter = variable.kind() == CXCursor_ParmDecl;

        let mut of_type = type_of(declared);
        let mut element = None;
        let mut length = None;
        let mut length_origins = SizeOrigins::default();
        if is_array(declared) {
            let lengths = written_lengths(variable);
            length_origins = self.origins(&lengths);
            if is_parameter {
                of_type = Type::Pointer;
            } else {
                element = element_of(innermost);
                if declared.kind() == CXType_VariableArray {
                    of_type = type_of(innermost);
                    length = self.product(&lengths);
                }
            }
        }

        // A parameter's initialiser is only its default.
        let mut value = None;
        if !is_parameter && let Some(initialiser) = variable.initialiser() {
            value = Some(self.address_or_value(initialiser, is_reference(declared)));
        }
        let destructor = own_destructor(declared).map(|destructor| self.request(destructor));

        Declaration {
            key: key_of(variable),
            name: variable.name().into(),
            at: at(variable),
            storage: storage_of(variable),
            of_type,
            element,
            length,
            length_origins,
            value,
            has_destructor: has_destructor(innermost, 0),
            destructor,
            is_constant: innermost.is_const() || declared.is_const(),
            is_volatile: innermost.is_volatile() || is_host_global_of_another_file(variable),
        }
    }

    /// `None` if there are no factors.
    fn product(&mut self, factors: &[AstCursor<'a>]) -> Option<Expression> {
        let (&first, others) = factors.split_first()?;
        let mut product = self.value(first);
        for &factor in others {
            let at = product.at.clone();
            let factor = self.value(factor);
            let form = Form::Binary(Operator::Multiply, product, factor, LONG).into();
            product = Expression { at, form };
        }
        Some(product)
    }
}

/// They come last to first.
fn written_lengths(array: AstCursor) -> Vec<AstCursor> {
    let mut lengths = operands(array);
    lengths.retain(|operand| operand.kind() != CXCursor_InitListExpr);
    lengths
}

/// That of the class itself, and not of a part.
fn own_destructor(of_type: ClangType) -> Option<AstCursor> {
    if !has_destructor(of_type, 0) {
        return None;
    }
    let members = of_type.declaration()?.children();
    members
        .into_iter()
        .find(|member| member.kind() == CXCursor_Destructor)
}

fn storage_of(variable: AstCursor) -> StorageClass {
    if is_marked(variable, "managed") {
        StorageClass::Managed
    } else if is_marked(variable, "shared") {
        if variable.is_extern() {
            StorageClass::DynamicShared
        } else {
            StorageClass::Shared
        }
    } else if is_marked(variable, "device") {
        StorageClass::Symbol
    } else if variable.has_global_storage() {
        StorageClass::Global
    } else {
        StorageClass::Stack
    }
}

fn is_host_global_of_another_file(variable: AstCursor) -> bool {
    variable.has_global_storage()
        && variable.definition().is_none()
        && !is_marked(variable, "shared")
        && !is_marked(variable, "device")
}
