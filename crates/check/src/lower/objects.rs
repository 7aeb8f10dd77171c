//! The ways to make an object with no call of the user's code: braces, default values, `dim3` and
//! `new`.

use clang_sys::*;

use super::hidden::{
    has_base, has_call, has_users_constructor, hidden_code, hidden_constructor, uses_its_object,
};
use super::syntax::operands;
use super::types::{element_of, is_array, is_record, is_reference, type_of};
use super::{Lowerer, integer, node, unknown};
use crate::clang::{AstCursor, ClangType};
use crate::ir::*;

/// Braces with more values are left opaque.
const VALUE_LIMIT: usize = 256;

/// The member or the element that one value in braces goes to.
struct BraceSlot<'a> {
    offset: u64,
    of_type: ClangType<'a>,
}

impl BraceSlot<'_> {
    /// If not, a designator or a missing inner brace has put the value elsewhere.
    fn takes(&self, value: AstCursor) -> bool {
        let given = value.of_type();
        if type_of(self.of_type) == Type::Pointer && is_array(given) {
            return true;
        }
        given.kind() != CXType_Void && is_record(self.of_type) == is_record(given)
    }
}

fn element_slots(array: ClangType, count: usize) -> Option<Vec<BraceSlot>> {
    let of_type = array.element();
    let mut slots = Vec::new();
    for index in 0..count as u64 {
        let offset = index.checked_mul(of_type.size()?)?;
        slots.push(BraceSlot { offset, of_type });
    }
    Some(slots)
}

fn member_slots(class: ClangType, value_count: usize) -> Option<Vec<BraceSlot>> {
    let fields = class.fields();
    // Members that are left out may have default values.
    if !class.is_plain_data() && value_count != fields.len() {
        return None;
    }
    let mut slots = Vec::new();
    for field in fields {
        let offset = field.bit_offset()? / 8;
        let of_type = field.of_type();
        if field.is_bit_field() || is_reference(of_type) {
            return None;
        }
        slots.push(BraceSlot { offset, of_type });
    }
    Some(slots)
}

impl<'a> Lowerer<'a> {
    pub(super) fn braces(
        &mut self,
        cursor: AstCursor<'a>,
        values: &[AstCursor<'a>],
    ) -> Option<Form> {
        let whole = cursor.of_type();
        let slots = match (whole.kind(), values.first()) {
            (CXType_ConstantArray, _) => element_slots(whole, values.len())?,
            (CXType_Record, _) => member_slots(whole, values.len())?,
            // A number or a pointer in braces.
            (_, Some(&value)) => return Some(*self.value(value).form),
            (_, None) => return Some(Form::Integer(0)),
        };
        let all_fit = values
            .iter()
            .zip(&slots)
            .all(|(&value, slot)| slot.takes(value));
        if !all_fit || values.len() > slots.len() || values.len() > VALUE_LIMIT {
            return None;
        }
        let mut members = Vec::new();
        for (&value, slot) in values.iter().zip(slots) {
            let of_type = type_of(slot.of_type);
            let converted = Form::Convert(self.value(value), of_type);
            members.push((slot.offset, of_type, node(value, converted)));
        }
        Some(Form::Braces(members))
    }

    /// `dim3(x, y, z)`, as if it were written with braces.
    pub(super) fn dim3(&mut self, cursor: AstCursor<'a>, sizes: &[AstCursor<'a>]) -> Form {
        let mut members = Vec::new();
        for (offset, &size) in [0, 4, 8].into_iter().zip(sizes) {
            let is_left_out = size.kind() == CXCursor_UnexposedExpr && operands(size).is_empty();
            let value = if is_left_out {
                integer(cursor, 1)
            } else {
                self.value(size)
            };
            members.push((offset, type_of(size.of_type()), value));
        }
        Form::Braces(members)
    }

    /// What a class's own default values set. The other members are taken to be set too.
    pub(super) fn default_members(&mut self, cursor: AstCursor<'a>) -> Form {
        let class = cursor.of_type();
        let fields = class.fields();
        let is_made_by_code = |field: &AstCursor| {
            uses_its_object(*field)
                || has_users_constructor(field.of_type())
                || (is_record(field.of_type()) && has_call(*field))
        };
        let has_hidden_parts =
            is_array(class) || has_base(class) || fields.iter().any(is_made_by_code);
        if has_hidden_parts && has_users_constructor(class) {
            return hidden_constructor(type_of(class));
        }
        let mut members = Vec::new();
        for field in fields {
            let Some(bit_offset) = field.bit_offset() else {
                return Form::Opaque(Vec::new());
            };
            // The expression in an array or a bit field may be a length or a width.
            let is_simple = !is_record(field.of_type()) && !field.is_bit_field();
            let value = match operands(field).pop() {
                Some(value) if is_simple => self.value(value),
                _ => unknown(cursor),
            };
            members.push((bit_offset / 8, type_of(field.of_type()), value));
        }
        if members.is_empty() || has_base(class) || class.kind() != CXType_Record {
            return Form::Opaque(Vec::new());
        }
        Form::Braces(members)
    }

    pub(super) fn new_object(
        &mut self,
        cursor: AstCursor<'a>,
        parts: &[AstCursor<'a>],
    ) -> Option<Form> {
        let makes_array = self.makes_array(cursor)?;
        let created = cursor.of_type().pointee();
        if created.kind() == CXType_ConstantArray {
            return None;
        }
        let element = element_of(created)?;
        let origins = self.origins(parts.get(..1).unwrap_or_default());
        let (count, value) = match *parts {
            [count] if makes_array => (Some(self.value(count)), None),
            // Of an array's first values, only the fact that there are some is kept.
            [count, _] if makes_array => {
                let value = if has_users_constructor(created) {
                    hidden_code(cursor)
                } else {
                    unknown(cursor)
                };
                let some_value = (value, Type::Truth);
                (Some(self.value(count)), Some(some_value))
            }
            [] if !makes_array => (None, None),
            [value] => (None, Some((self.value(value), type_of(created)))),
            _ => return None,
        };
        Some(Form::New {
            count,
            origins,
            element,
            value,
        })
    }

    /// libclang does not say which of its parts a `new` has, so the text is asked. `None` for a
    /// `new` that is given an address, or comes from a macro.
    fn makes_array(&mut self, new: AstCursor<'a>) -> Option<bool> {
        let start = new.start();
        let written = self.text(&start.file).get(start.offset..)?;
        let rest = written.strip_prefix(b"new")?.trim_ascii_start();
        if rest.starts_with(b"(") {
            return None;
        }
        let after_type = rest.iter().find(|byte| b"[({;,)".contains(byte))?;
        Some(*after_type == b'[')
    }
}
