//! From libclang's types to the IR's.

use clang_sys::*;

use crate::clang::ClangType;
use crate::ir::{Element, Type};

/// The type in which lengths and offsets are computed.
pub(super) const LONG: Type = Type::Integer {
    bytes: 8,
    is_signed: true,
};
/// How deep the members of a class are searched for a destructor.
const MEMBER_DEPTH_LIMIT: usize = 8;

pub(super) fn is_reference(of_type: ClangType) -> bool {
    matches!(
        of_type.kind(),
        CXType_LValueReference | CXType_RValueReference
    )
}

pub(super) fn is_array(of_type: ClangType) -> bool {
    matches!(
        of_type.kind(),
        CXType_ConstantArray | CXType_VariableArray | CXType_IncompleteArray
    )
}

pub(super) fn is_integer(of_type: ClangType) -> bool {
    matches!(type_of(of_type), Type::Integer { .. })
}

/// Whether the IR sees it as a run of bytes, as it does a struct or an array.
pub(super) fn is_record(of_type: ClangType) -> bool {
    matches!(type_of(of_type), Type::Record(_))
}

/// `float` for `float[2][3]`, and for `float` itself.
pub(super) fn without_lengths(mut of_type: ClangType) -> ClangType {
    while is_array(of_type) {
        of_type = of_type.element();
    }
    of_type
}

pub(super) fn type_of(of_type: ClangType) -> Type {
    let size = || of_type.size().unwrap_or(0);
    match of_type.kind() {
        CXType_Bool => Type::Truth,
        CXType_Char_U..=CXType_ULongLong => Type::Integer {
            bytes: size() as u8,
            is_signed: false,
        },
        CXType_Char_S..=CXType_LongLong | CXType_Enum => Type::Integer {
            bytes: size() as u8,
            is_signed: true,
        },
        CXType_Float | CXType_Double | CXType_LongDouble => Type::Float(size() as u8),
        CXType_Pointer | CXType_NullPtr | CXType_LValueReference | CXType_RValueReference => {
            Type::Pointer
        }
        _ => Type::Record(size()),
    }
}

/// `None` for a type with no size. `void` counts as one byte, as it does in pointer arithmetic.
pub(super) fn element_of(of_type: ClangType) -> Option<Element> {
    let size = if of_type.kind() == CXType_Void {
        1
    } else {
        of_type.size()?
    };
    if size == 0 {
        return None;
    }
    let unqualified = of_type
        .name()
        .replace("const ", "")
        .replace("volatile ", "")
        .replace("*const", "*")
        .replace("*__restrict", "*");
    Some(Element {
        name: unqualified.into(),
        size,
    })
}

/// Whether the user may have written one, for the class or for a part of it.
pub(super) fn has_destructor(of_type: ClangType, depth: usize) -> bool {
    if of_type.kind() != CXType_Record || of_type.is_plain_data() || depth >= MEMBER_DEPTH_LIMIT {
        return false;
    }
    let Some(class) = of_type.declaration() else {
        return false;
    };
    if class.is_in_system_header() {
        return false;
    }
    // An instance of a template shows no members.
    if class.children().is_empty() {
        return true;
    }
    if class.has_child(CXCursor_Destructor) || class.has_child(CXCursor_CXXBaseSpecifier) {
        return true;
    }
    let fields = of_type.fields();
    fields
        .iter()
        .any(|field| has_destructor(field.of_type(), depth + 1))
}
