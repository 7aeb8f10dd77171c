//! Where a header, or a helper that needs it, can go.

use super::Replacement;
use super::body::Body;
use super::text::Directive;

/// The `#include`s at the top level that are read in every build that reads the function.
fn earlier_includes<'b>(body: &'b Body) -> Vec<&'b Directive> {
    let file = &body.file;
    let (mut includes, mut open) = (Vec::new(), Vec::new());
    for directive in file
        .directives
        .iter()
        .take_while(|directive| directive.span.start < body.span.start)
    {
        match directive.name.as_str() {
            "if" | "ifdef" | "ifndef" => open.push(includes.len()),
            "else" | "elif" | "elifdef" | "elifndef" => {
                includes.truncate(open.last().copied().unwrap_or(0))
            }
            "endif" => includes.truncate(open.pop().unwrap_or(0)),
            "include"
                if !file
                    .declarations
                    .iter()
                    .any(|span| span.contains(&directive.span.start)) =>
            {
                includes.push(directive)
            }
            _ => {}
        }
    }
    includes
}

/// Adds the first of the headers unless one of them is there, and then the further lines, if any.
pub(super) fn add(body: &Body, headers: &[&str], further: Option<String>) -> Option<Replacement> {
    let (file, includes) = (&body.file, earlier_includes(body));
    let named = |directive: &Directive| {
        file.words(directive.span.clone())
            .get(2..)
            .unwrap_or_default()
            .concat()
    };
    let present = includes.iter().find(|it| {
        headers
            .iter()
            .any(|header| named(it) == format!("<{header}>"))
    });
    let missing = headers
        .first()
        .filter(|_| present.is_none())
        .map(|header| format!("#include <{header}>"));
    let lines = missing
        .into_iter()
        .chain(further)
        .collect::<Vec<_>>()
        .join("\n");
    if lines.is_empty() {
        return None;
    }
    // What comes before the first system header may set macros that all of them must see.
    let system = includes
        .iter()
        .find(|directive| named(directive).starts_with('<'));
    let Some(after) = present.or(system).or(includes.last()) else {
        return Some(Replacement::at(file.line_around(0).start, lines + "\n"));
    };
    // A comment that begins on its line may go on over the next.
    let rest = after.span.end..file.line_around(after.span.end).end;
    let ends_in_comment = file
        .text(rest.clone())
        .is_none_or(|text| text.rfind("/*") > text.rfind("*/"));
    Some(Replacement::at(
        if ends_in_comment {
            rest.start
        } else {
            rest.end
        },
        format!("\n{lines}"),
    ))
}
