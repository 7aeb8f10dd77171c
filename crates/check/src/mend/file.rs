//! What a unit's tree says about one of its files: its functions, and where it uses macros.

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::rc::Rc;

use clang_sys::*;

use super::definitions::Definitions;
use super::only;
use super::text::Text;
use crate::clang::{self, AstCursor};
use crate::inputs;

pub(super) struct File<'u> {
    text: Text,
    /// Those of the whole unit.
    pub definitions: Rc<Definitions>,
    /// With their arguments.
    macro_uses: Vec<Range<usize>>,
    functions: Vec<AstCursor<'u>>,
    /// Of everything at the top level.
    pub declarations: Vec<Range<usize>>,
}

impl Deref for File<'_> {
    type Target = Text;

    fn deref(&self) -> &Text {
        &self.text
    }
}

impl<'u> File<'u> {
    /// `name` is as in the report.
    pub(super) fn read(
        unit: &'u clang::ClangUnit,
        name: &str,
        definitions: Rc<Definitions>,
    ) -> Option<Self> {
        // The unit may spell one file's path in several ways.
        let mut spellings = HashMap::new();
        let mut is_in_this_file = |cursor: AstCursor| {
            let entry = spellings.entry(cursor.position().file);
            *entry.or_insert_with_key(|spelling| inputs::shown(spelling) == name)
        };
        let mut functions = Vec::new();
        let mut macro_uses = Vec::new();
        let mut declarations = Vec::new();
        let mut scopes = vec![unit.root()];
        while let Some(scope) = scopes.pop() {
            for child in scope.children() {
                if child.is_in_system_header() || !is_in_this_file(child) {
                    continue;
                }
                match child.kind() {
                    CXCursor_MacroExpansion => {
                        macro_uses.push(child.span());
                        continue;
                    }
                    CXCursor_MacroDefinition | CXCursor_InclusionDirective => continue,
                    CXCursor_Namespace
                    | CXCursor_LinkageSpec
                    | CXCursor_UnexposedDecl
                    | CXCursor_StructDecl
                    | CXCursor_ClassDecl => scopes.push(child),
                    CXCursor_FunctionDecl
                    | CXCursor_CXXMethod
                    | CXCursor_Constructor
                    | CXCursor_Destructor => functions.push(child),
                    _ => {}
                }
                if scope.kind() == CXCursor_TranslationUnit {
                    declarations.push(child.span());
                }
            }
        }
        let text = Text::read(unit, &functions.first()?.position().file)?;
        Some(Self {
            text,
            definitions,
            macro_uses,
            functions,
            declarations,
        })
    }

    pub(super) fn function_at(&self, line: u32) -> Option<AstCursor<'u>> {
        let functions = self.functions.iter().copied();
        only(functions.filter(|function| function.is_on_line(line)))
    }

    pub(super) fn macro_use_at(&self, offset: usize) -> Option<Range<usize>> {
        self.macro_uses
            .iter()
            .find(|span| span.start == offset)
            .cloned()
    }

    /// The outermost use of a macro that has this offset among its arguments.
    pub(super) fn macro_use_around(&self, offset: usize) -> Option<Range<usize>> {
        let around = self
            .macro_uses
            .iter()
            .filter(|span| span.start < offset && offset < span.end);
        around.min_by_key(|span| span.start).cloned()
    }

    pub(super) fn has_macro(&self, span: Range<usize>) -> bool {
        self.macro_uses
            .iter()
            .any(|used| span.contains(&used.start))
    }
}
