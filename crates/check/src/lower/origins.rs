//! Finds what a size is worked out from, so that two equal sizes can be told from one size that is
//! used twice.

use clang_sys::*;

use super::Lowerer;
use super::syntax::key_of;
use super::types::is_integer;
use crate::clang::AstCursor;
use crate::ir::{Name, SizeOrigins};

/// Of the parts that are looked at. A size has few.
const PART_LIMIT: usize = 64;

impl<'a> Lowerer<'a> {
    /// A number is known by the macro that it comes from, or else by its place.
    fn number_origin(&mut self, number: AstCursor<'a>) -> Name {
        let at = number.position();
        let written = self.text(&at.file).get(at.offset..).unwrap_or_default();
        let word = written
            .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
            .next()
            .unwrap_or_default();
        match word.first() {
            Some(first) if !first.is_ascii_digit() => String::from_utf8_lossy(word).into(),
            _ => format!("{}@{}", at.file, at.offset).into(),
        }
    }

    pub(super) fn origins(&mut self, sizes: &[AstCursor<'a>]) -> SizeOrigins {
        let mut pending = sizes.to_vec();
        pending.retain(|size| is_integer(size.of_type()));
        let mut origins = Vec::new();
        for _ in 0..PART_LIMIT {
            let Some(part) = pending.pop() else { break };
            match (part.kind(), part.referenced()) {
                (CXCursor_IntegerLiteral, _) => origins.push(self.number_origin(part)),
                (CXCursor_DeclRefExpr | CXCursor_MemberRefExpr, Some(named)) => {
                    origins.push(key_of(named));
                    pending.extend(named.initialiser());
                }
                // `sizeof`
                (CXCursor_UnaryExpr, _) => {}
                _ => pending.extend(part.children()),
            }
        }
        origins.into()
    }
}
