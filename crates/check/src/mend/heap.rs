//! Moves a local array to the heap. Its type and its lifetime stay as they were, by the way it is declared.

use std::ops::Range;

use clang_sys::*;
use cuwhy_evidence::Location;
use cuwhy_rules::Repair;
use cuwhy_rules::repairs::code;

use super::body::{Body, Node};
use super::{Patch, Replacement, includes};
use crate::clang::{ClangType, Token};
use crate::inputs::Language;

/// What `malloc` and `new` give.
const HEAP_ALIGNMENT: u64 = 16;
/// These leave a scope without ending its variables.
const JUMPS: [&str; 6] = [
    "setjmp",
    "sigsetjmp",
    "longjmp",
    "siglongjmp",
    "pthread_exit",
    "pthread_cancel",
];
const TYPE_OF: [&str; 5] = ["decltype", "typeof", "__typeof__", "__typeof", "__decltype"];

/// `{specifiers} {stars}{name}{lengths}`, perhaps with `= {0}`.
struct Array<'b, 'u> {
    declaration: Node<'b, 'u>,
    name: String,
    stars: String,
    lengths: Vec<String>,
    is_zeroed: bool,
}

fn innermost(mut of_type: ClangType) -> ClangType {
    while of_type.element().kind() != CXType_Invalid {
        of_type = of_type.element();
    }
    of_type
}

/// A null pointer to a member is not all zeros.
fn has_member_pointer(of_type: ClangType) -> bool {
    let element = innermost(of_type);
    element.kind() == CXType_MemberPointer
        || element
            .fields()
            .iter()
            .any(|field| has_member_pointer(field.of_type()))
}

impl<'b, 'u> Array<'b, 'u> {
    /// `span` is its part of the statement, after the specifiers or a comma.
    fn parse(declaration: Node<'b, 'u>, span: Range<usize>) -> Option<Self> {
        let (file, name) = (&declaration.body.file, declaration.written_name()?);
        let stars = file.words(span.start..name.start).concat();
        let (mut lengths, mut open, mut depth, mut end) = (Vec::new(), name.end, 0, name.end);
        for token in file.tokens(name.end..span.end) {
            match file.word(token) {
                "[" if depth == 0 => (open, depth) = (token.span.start, 1),
                _ if depth == 0 => break,
                "[" => depth += 1,
                "]" if depth == 1 => {
                    (end, depth) = (token.span.end, 0);
                    lengths.push(file.one_line(open..end));
                }
                "]" => depth -= 1,
                _ => {}
            }
        }
        let value = file.words(end..span.end);
        let is_zero = |word: &&str| {
            [
                "=", "{", "}", "0", "0.0", "0.0f", "0.f", "0.", "NULL", "nullptr",
            ]
            .contains(word)
        };
        let element = innermost(declaration.cursor().of_type());
        let is_plain = element.is_plain_data()
            && !has_member_pointer(element)
            && !element.is_const()
            && element.alignment() <= Some(HEAP_ALIGNMENT);
        let is_understood =
            stars.chars().all(|it| it == '*') && lengths.first().is_some_and(|it| it != "[]");
        let name = declaration.cursor().name();
        (is_plain && is_understood && value.iter().all(is_zero)).then_some(Self {
            declaration,
            name,
            stars,
            lengths,
            is_zeroed: !value.is_empty(),
        })
    }

    fn has_free_names(&self) -> bool {
        let body = self.declaration.body;
        [
            format!("{}_type", self.name),
            format!("{}_storage", self.name),
        ]
        .iter()
        .all(|name| {
            // Another array of the same name may have been moved already, in another function.
            !body.file.words(body.span.clone()).contains(&name.as_str())
                && body.nodes().all(|it| it.cursor().name() != *name)
        })
    }

    /// In C++ the name becomes a reference to the array, which only `decltype` can tell from the array itself.
    fn is_used_alike_in_cpp(&self) -> bool {
        let (body, variable) = (self.declaration.body, self.declaration.cursor());
        let has_constant_size = variable.of_type().size().is_some();
        let words = body.file.words(body.span.clone());
        let is_in_expression = |mention: &Node| {
            let outer = mention
                .ancestors()
                .find(|outer| outer.kind() != CXCursor_ParenExpr);
            outer.is_some_and(|outer| match outer.kind() {
                CXCursor_VarDecl => outer
                    .cursor()
                    .initialiser()
                    .is_some_and(|it| it.span() == mention.span()),
                kind => [
                    CXCursor_UnexposedExpr,
                    CXCursor_UnaryExpr,
                    CXCursor_UnaryOperator,
                    CXCursor_CallExpr,
                    CXCursor_CXXForRangeStmt,
                    CXCursor_LambdaExpr,
                ]
                .contains(&kind),
            })
        };
        // Compilers differ in how they capture an array of run-time length.
        let is_captured = |mention: &Node| {
            mention
                .ancestors()
                .any(|outer| outer.kind() == CXCursor_LambdaExpr)
        };
        let uses = body.uses_of(variable);
        uses.iter().all(is_in_expression)
            && (has_constant_size || !uses.iter().any(is_captured))
            && !words
                .windows(3)
                .any(|it| TYPE_OF.contains(&it[0]) && it[2] == self.name)
    }

    /// C has no references. The name becomes a pointer, which is what it gives in most uses anyway.
    fn declare_in_c(
        &self,
        specifiers: &str,
        Helper {
            name: helper,
            prefix,
        }: &Helper,
    ) -> Vec<String> {
        let Self {
            name,
            stars,
            lengths,
            ..
        } = self;
        let pointer = if lengths.len() == 1 {
            format!("*const {name}")
        } else {
            format!("(*const {name}){}", lengths[1..].concat())
        };
        let allocation = if self.is_zeroed {
            "calloc(1, "
        } else {
            "malloc("
        };
        vec![
            format!(
                "typedef {specifiers}{stars}{name}_type{};",
                lengths.concat()
            ),
            format!(
                "__attribute__((cleanup({helper}))) {name}_type *{name}_storage = {prefix}{allocation}sizeof({name}_type));"
            ),
            format!("if (!{name}_storage) {prefix}abort();"),
            format!("{specifiers}{stars}{pointer} = *{name}_storage;"),
        ]
    }

    /// Has the other uses name the whole array. `None` if one of them can't be rewritten.
    fn rewrite_uses_in_c(&self) -> Option<Vec<Replacement>> {
        let (body, mut replacements) = (self.declaration.body, Vec::new());
        let is_repeatable = |part: Node| {
            ![
                CXCursor_CallExpr,
                CXCursor_UnaryOperator,
                CXCursor_CompoundAssignOperator,
            ]
            .contains(&part.kind())
        };
        (self.lengths.len() == 1 || self.declaration.parts().into_iter().all(is_repeatable))
            .then_some(())?;
        for mention in body.uses_of(self.declaration.cursor()) {
            let span = mention.written_name()?;
            let decays = mention.parent().is_some_and(|outer| {
                outer.cursor().of_type().kind() == CXType_Pointer
                    && outer.kind() == CXCursor_UnexposedExpr
            });
            let macro_use = body.file.macro_use_around(span.start);
            // What a macro does with it may differ from build to build.
            let is_indexed = body
                .file
                .token_at(span.end)
                .is_some_and(|next| body.file.word(next) == "[");
            let is_argument = mention.user().and_then(Node::as_written_call).is_some();
            if decays && (macro_use.is_none() || is_indexed || is_argument) {
                continue;
            }
            let quotes_it = |node: Node| {
                node.kind() == CXCursor_StringLiteral
                    && macro_use
                        .as_ref()
                        .is_some_and(|around| around.contains(&node.span().start))
                    && !node
                        .words()
                        .first()
                        .is_some_and(|word| word.starts_with('"'))
                    && node.cursor().name().contains(&self.name)
            };
            (!body.nodes().any(quotes_it)).then_some(())?;
            replacements.push(Replacement::of(span, format!("(*{}_storage)", self.name)));
        }
        Some(replacements)
    }
}

/// The specifiers, and then each declarator.
fn split(statement: Node) -> Option<(Range<usize>, Vec<Range<usize>>)> {
    let (file, span, declarations) = (&statement.body.file, statement.span(), statement.children());
    let names: Vec<_> = declarations
        .iter()
        .map(|it| it.written_name().filter(|_| it.kind() == CXCursor_VarDecl))
        .collect::<Option<_>>()?;
    let before = file.tokens(span.start..names.first()?.start);
    let specifiers = before
        .iter()
        .take_while(|token| !["*", "(", "&"].contains(&file.word(token)))
        .count();
    let mut start = before
        .get(specifiers)
        .map_or(names[0].start, |token| token.span.start);
    let (specifiers, mut declarators) = (span.start..start, Vec::new());
    for declaration in &declarations {
        let after = file
            .token_at(declaration.span().end)
            .filter(|token| [",", ";"].contains(&file.word(token)))?;
        declarators.push(start..after.span.start);
        start = after.span.end;
    }
    // A macro that stands for nothing here is outside the span, and may be `static` or an attribute in another build.
    let previous = file.tokens(statement.body.span.start..span.start).last()?;
    let is_all_of_it = [";", "{", "}", ":"].contains(&file.word(previous))
        || file.has_directive(previous.span.clone());
    (is_all_of_it && start == span.end && !file.has_directive(span))
        .then_some((specifiers, declarators))
}

/// What could make the same edit mean something else, on some path or in some build.
fn has_hidden_side(statement: Node, specifiers: Range<usize>) -> bool {
    // The compiler refuses a jump past the new variables, but sees none that an `#if` leaves out.
    const LOCAL_JUMPS: [&str; 3] = ["goto", "case", "default"];
    // With these, each task or device gets its own copy of an array, and only the address of any other memory.
    const COPYING_PRAGMAS: [&str; 6] = ["task", "taskloop", "target", "teams", "acc", "default"];
    let (body, file) = (statement.body, &statement.body.file);
    let (from_macros, type_words) = (body.words_of_macros(), file.words(specifiers));
    let is_skipped_jump = |token: &Token| {
        LOCAL_JUMPS.contains(&file.word(token))
            && file.is_conditional(body.span.start, token.span.start)
    };
    let mut pragmas = file
        .directives
        .iter()
        .filter(|it| it.name == "pragma" && body.span.contains(&it.span.start));
    let shares_a_star =
        statement.children().len() > 1 && file.definitions.expansions(&type_words).contains("*");
    !file.definitions.is_steady_type(&type_words)
        || shares_a_star
        || JUMPS
            .iter()
            .any(|name| file.mentions(name) || from_macros.contains(name))
        || ["goto", "_Pragma"]
            .iter()
            .chain(&TYPE_OF)
            .any(|word| from_macros.contains(word))
        || file
            .tokens(body.span.clone())
            .iter()
            .any(|token| is_skipped_jump(token) || file.word(token) == "_Pragma")
        || pragmas.any(|pragma| {
            file.words(pragma.span.clone())
                .iter()
                .any(|word| COPYING_PRAGMAS.contains(word))
        })
        || body
            .nodes()
            .any(|node| node.kind() == CXCursor_IndirectGotoStmt)
}

/// The function that releases a block when its variable ends, and the way in which it names the C library's.
struct Helper {
    name: String,
    prefix: &'static str,
}

impl Helper {
    /// The compiler's own names need no header, which could clash with the user's, and no macro replaces them.
    fn new(body: &Body) -> Option<Self> {
        let is_replaced = ["malloc", "calloc", "free", "abort"]
            .iter()
            .any(|name| body.file.definitions.is_macro(name));
        let has_header = includes::add(body, &["stdlib.h"], None).is_none();
        let mut names = std::iter::once("free_storage".into())
            .chain((2..).map(|number| format!("free_storage_{number}")));
        let name = names.find(|name: &String| !body.file.mentions(name))?;
        Some(Self {
            name,
            prefix: if has_header && !is_replaced {
                ""
            } else {
                "__builtin_"
            },
        })
    }

    fn definition(&self, body: &Body) -> Option<Replacement> {
        let Self { name, prefix } = self;
        let text = format!(
            "static __inline__ void {name}(void *pointer) {{ {prefix}free(*(void **)pointer); }}"
        );
        includes::add(
            body,
            if prefix.is_empty() {
                &["stdlib.h"]
            } else {
                &[]
            },
            Some(text),
        )
    }
}

/// All of a statement's arrays that are to move do so together, since they share its specifiers.
pub(super) fn move_array(
    body: &Body,
    language: Language,
    name: &str,
    at: &Location,
    all: &[Repair],
) -> Option<Patch> {
    let file = &body.file;
    let is_declared = |node: &Node, name: &str, line: u32| {
        node.kind() == CXCursor_VarDecl
            && node.cursor().name() == name
            && node.cursor().position().line == line
    };
    let statement =
        Body::only(body.nodes().filter(|node| is_declared(node, name, at.line)))?.parent()?;
    let is_on_device = body
        .function
        .children()
        .iter()
        .any(|it| [CXCursor_AnnotateAttr, CXCursor_CUDAGlobalAttr].contains(&it.kind()));
    if statement.parent()?.kind() != CXCursor_CompoundStmt
        || is_on_device
        || file.macro_use_around(statement.span().start).is_some()
    {
        return None;
    }
    let (specifiers, declarators) = split(statement)?;
    let has_attribute = |declaration: &Node| {
        declaration.children().iter().any(|it| {
            (CXCursor_UnexposedAttr..CXCursor_PreprocessingDirective).contains(&it.kind())
        })
    };
    if statement
        .children()
        .iter()
        .any(|it| has_attribute(it) || it.cursor().has_global_storage())
    {
        return None;
    }
    let mut patch = Patch {
        replacements: Vec::new(),
        is_safe: !has_hidden_side(statement, specifiers.clone()),
    };
    // A `.h` file may be read as C and as C++.
    patch.is_safe &= !at.file.ends_with(".h");
    let helper = Helper::new(body)?;
    let (specifiers, mut statements) = (file.one_line(specifiers) + " ", Vec::new());
    for (declaration, span) in statement.children().into_iter().zip(declarators) {
        let moves = |repair: &Repair| matches!(repair, Repair::ToHeap { name, at } if is_declared(&declaration, name, at.line));
        if !all.iter().any(moves) {
            statements.push(format!("{specifiers}{};", file.one_line(span)));
            continue;
        }
        let array = Array::parse(declaration, span).filter(Array::has_free_names)?;
        patch.is_safe &= body.accounts_for(&array.name);
        if language == Language::C {
            statements.extend(array.declare_in_c(&specifiers, &helper));
            patch.replacements.extend(array.rewrite_uses_in_c()?);
        } else {
            let before = format!("{specifiers}{}", array.stars);
            statements.extend(code::heap_array(
                &before,
                &array.name,
                &array.lengths.concat(),
                array.is_zeroed,
            ));
            patch.is_safe &= array.is_used_alike_in_cpp();
        }
    }
    let header = match language {
        Language::C => helper.definition(body),
        Language::Cpp | Language::Cuda => includes::add(body, &[code::HEAP_ARRAY_HEADER], None),
    };
    let text = statements.join(&format!("\n{}", file.indent_at(statement.span().start)));
    patch.replacements.splice(
        0..0,
        header
            .into_iter()
            .chain([Replacement::of(statement.span(), text)]),
    );
    Some(patch)
}
