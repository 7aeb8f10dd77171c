//! Where a header, or a helper that needs it, can go.

use super::Replacement;
use super::body::Body;
use super::text::{Directive, Text};

/// The `#include`s at the top level that are read in every build that reads the function.
fn earlier_includes<'b>(body: &'b Body) -> Vec<&'b Directive> {
    let file = &body.file;
    let mut includes = Vec::new();
    // For each `#if` that is open, how many of the includes came before it.
    let mut open = Vec::new();
    for directive in &file.directives {
        let offset = directive.span.start;
        if offset >= body.span.start {
            break;
        }
        match directive.name.as_str() {
            "if" | "ifdef" | "ifndef" => open.push(includes.len()),
            "else" | "elif" | "elifdef" | "elifndef" => {
                includes.truncate(open.last().copied().unwrap_or(0))
            }
            "endif" => includes.truncate(open.pop().unwrap_or(0)),
            "include" => {
                let is_nested = file.declarations.iter().any(|span| span.contains(&offset));
                if !is_nested {
                    includes.push(directive);
                }
            }
            _ => {}
        }
    }
    includes
}

/// Adds the first of the headers unless one of them is there, and then the further lines, if any.
pub(super) fn add(body: &Body, headers: &[&str], further: Option<String>) -> Option<Replacement> {
    let file = &body.file;
    let includes = earlier_includes(body);
    let wanted: Vec<_> = headers.iter().map(|header| format!("<{header}>")).collect();
    let present = includes
        .iter()
        .find(|include| wanted.contains(&included_by(file, include)));

    let mut lines = Vec::new();
    if present.is_none()
        && let Some(header) = wanted.first()
    {
        lines.push(format!("#include {header}"));
    }
    lines.extend(further);
    let text = lines.join("\n");
    if text.is_empty() {
        return None;
    }

    // What comes before the first system header may set macros that all of them must see.
    let system = includes
        .iter()
        .find(|include| included_by(file, include).starts_with('<'));
    let Some(after) = present.or(system).or(includes.last()) else {
        return Some(Replacement::at(file.line_around(0).start, text + "\n"));
    };
    // A comment that begins on its line may go on over the next.
    let rest = after.span.end..file.line_around(after.span.end).end;
    let ends_in_comment = file
        .text(rest.clone())
        .is_none_or(|rest| rest.rfind("/*") > rest.rfind("*/"));
    let offset = if ends_in_comment {
        rest.start
    } else {
        rest.end
    };
    Some(Replacement::at(offset, format!("\n{text}")))
}

/// With its brackets or quotes.
fn included_by(file: &Text, include: &Directive) -> String {
    match &file.words(include.span.clone())[..] {
        [_hash, _include, header @ ..] => header.concat(),
        _ => String::new(),
    }
}
