//! What could make a moved array mean something else, on some path or in some build.

use std::ops::Range;

use clang_sys::*;

use crate::mend::body::Body;
use crate::mend::node::Node;

pub(super) const TYPE_OF: [&str; 5] =
    ["decltype", "typeof", "__typeof__", "__typeof", "__decltype"];
/// These leave a scope without ending its variables.
const JUMPS: [&str; 6] = [
    "setjmp",
    "sigsetjmp",
    "longjmp",
    "siglongjmp",
    "pthread_exit",
    "pthread_cancel",
];
/// With these, each task or device gets its own copy of an array, and only the address of any other
/// memory.
const COPYING_PRAGMAS: [&str; 6] = ["task", "taskloop", "target", "teams", "acc", "default"];

pub(super) fn has_hidden_side(statement: Node, specifiers: Range<usize>) -> bool {
    let body = statement.body;
    has_unsteady_type(statement, specifiers)
        || macros_may_hide_something(body)
        || has_unseen_jump(body)
        || may_have_copying_pragma(body)
}

fn has_unsteady_type(statement: Node, specifiers: Range<usize>) -> bool {
    let file = &statement.body.file;
    let words = file.words(specifiers);
    // A `*` from a macro belongs to the first variable, but would be repeated for each.
    let shares_a_star =
        statement.children().len() > 1 && file.definitions.expansions(&words).contains("*");
    shares_a_star || !file.definitions.is_steady_type(&words)
}

fn macros_may_hide_something(body: &Body) -> bool {
    let is_hazard = |word: &&str| {
        JUMPS.contains(word) || TYPE_OF.contains(word) || matches!(*word, "goto" | "_Pragma")
    };
    body.words_of_macros().iter().any(is_hazard)
}

/// The compiler refuses a jump past the new variables, but only one that it sees.
fn has_unseen_jump(body: &Body) -> bool {
    let file = &body.file;
    if JUMPS.iter().any(|name| file.mentions(name)) {
        return true;
    }
    for token in file.tokens(body.span.clone()) {
        if matches!(file.word(token), "goto" | "case" | "default")
            && file.is_conditional(body.span.start, token.span.start)
        {
            return true;
        }
    }
    body.nodes()
        .any(|node| node.kind() == CXCursor_IndirectGotoStmt)
}

fn may_have_copying_pragma(body: &Body) -> bool {
    let file = &body.file;
    for directive in &file.directives {
        if directive.name == "pragma" && body.span.contains(&directive.span.start) {
            let words = file.words(directive.span.clone());
            if words.iter().any(|word| COPYING_PRAGMAS.contains(word)) {
                return true;
            }
        }
    }
    file.words(body.span.clone()).contains(&"_Pragma")
}
