//! Moves a local array to the heap.

use cuwhy_evidence::Location;

use super::include;
use crate::source::{self, Sources};
use crate::{Edit, Grade};

/// `element name[length]rows;`, alone on its line.
struct Array<'a> {
    element: &'a str,
    length: &'a str,
    rows: &'a str,
    is_zeroed: bool,
}

fn parse<'a>(code: &'a str, name: &str) -> Option<Array<'a>> {
    let span = source::find(code, name)?;
    let (element, rest) = (code[..span.start].trim(), &code[span.end..]);
    let (lengths, end) = source::bracketed(rest).filter(|_| rest.starts_with('['))?;
    let (rows, value) =
        rest[end..].trim_end().strip_suffix(';').map(|it| it.split_at(it.find(['=', '{']).unwrap_or(it.len())))?;
    let value: String = value.chars().filter(|it| !" ={}".contains(*it)).collect();
    let is_type = element.chars().all(|it| source::is_word_character(it) || " :<>*".contains(it));
    let is_plain = is_type
        && !["", "bool"].contains(&element)
        && !["const", "volatile", "static", "alignas"].iter().any(|it| source::find(element, it).is_some());
    let is_understood =
        is_plain && !lengths[0].is_empty() && !rows.contains(',') && ["", "0", "0.0", "0.0f"].contains(&value.as_str());
    is_understood.then(|| Array { element, length: lengths[0], rows: rows.trim(), is_zeroed: rest.contains('{') })
}

/// The lines after a declaration, up to the one with the brace that ends its scope.
fn scope<'a>(sources: &'a Sources, at: &Location) -> Option<Vec<(Location, &'a str)>> {
    let (mut lines, mut depth) = (Vec::new(), 0);
    for (line, code) in sources.all_code(&at.file).skip(at.line as usize) {
        lines.push((Location { line, ..at.clone() }, code));
        depth += code.matches('{').count() as isize - code.matches('}').count() as isize;
        if depth < 0 {
            return Some(lines);
        }
    }
    None
}

pub(super) fn edits(sources: &Sources, at: &Location, name: &str) -> Option<(Vec<Edit>, Grade)> {
    let code = sources.code(at)?;
    let (Array { element, length, rows, is_zeroed }, scope) = (parse(code, name)?, scope(sources, at)?);
    let (is_c, indent) = (at.file.ends_with(".c"), &code[..code.len() - code.trim_start().len()]);
    let grouped =
        |text: &str| if text.chars().all(source::is_word_character) { text.into() } else { format!("({text})") };
    let (pointer, cast) = match rows {
        "" => (format!("{element} *{name}"), format!("({element} *)")),
        _ => (format!("{element} (*{name}){rows}"), format!("({element} (*){rows})")),
    };
    let (declaration, bytes) = if is_c {
        let allocation = if is_zeroed { format!("calloc(1, {name}_bytes)") } else { format!("malloc({name}_bytes)") };
        let size = format!("size_t {name}_bytes = sizeof({element}{rows}) * {};", grouped(length));
        (
            format!("{size}\n{indent}{pointer} = {cast}{allocation};\n{indent}if (!{name}) abort();"),
            format!("{name}_bytes"),
        )
    } else {
        let factors: String =
            rows.split(['[', ']']).filter(|it| !it.trim().is_empty()).map(|it| format!(" * {}", grouped(it))).collect();
        let (count, cast) = if rows.is_empty() {
            (length.into(), "")
        } else {
            (format!("(size_t){}{factors}", grouped(length)), cast.as_str())
        };
        let storage = format!("std::vector<{element}> {name}_storage({count});");
        (
            format!("{storage}\n{indent}{pointer} = {cast}{name}_storage.data();"),
            format!("({name}_storage.size() * sizeof({element}))"),
        )
    };
    let headers: &[&str] = if is_c { &["stdlib.h"] } else { &["vector"] };
    let mut edits: Vec<_> = include(sources, &at.file, headers).into_iter().collect();
    edits.push(sources.edit(at, indent.len()..code.trim_end().len(), &declaration)?);
    // Its address has another type now, and a macro may hide a `sizeof`.
    let mut needs_review = sources
        .all_code(&at.file)
        .any(|(_, code)| code.contains("#define") && code.contains("sizeof") && scope_uses_macro(&scope, code, name));
    for (index, (at, code)) in scope.iter().enumerate() {
        needs_review |= crate::reading::takes_address(code, name)
            || is_c
                && ["goto", "break", "continue"].iter().any(|it| source::find(code, it).is_some())
                && !scope[scope.len() - 1].1.starts_with('}');
        for spelling in [format!("sizeof({name})"), format!("sizeof ({name})"), format!("sizeof {name}")] {
            let whole = code.match_indices(&spelling).map(|(start, _)| start..start + spelling.len());
            let whole = whole.filter(|span| {
                spelling.ends_with(')')
                    || !code[span.end..].starts_with(|it| it == '[' || source::is_word_character(it))
            });
            edits.extend(whole.filter_map(|span| sources.edit(at, span, &bytes)));
        }
        if let Some(start) = source::find(code, "return").filter(|_| is_c).map(|span| span.start) {
            let end = start + code[start..].find(';')? + 1;
            needs_review |= source::find(&code[start..end], name).is_some();
            edits.push(sources.edit(
                at,
                start..end,
                &format!("{{ free({name}); {} }}", sources.text(at)?.get(start..end)?),
            )?);
        }
        let ends_in_return =
            index > 0 && scope[index - 1].1.strip_prefix(indent).is_some_and(|it| it.starts_with("return"));
        if is_c && index == scope.len() - 1 && !ends_in_return {
            edits.push(
                sources
                    .edit(at, 0..0, &format!("{indent}free({name});\n"))
                    .filter(|_| code.trim_start().starts_with('}'))?,
            );
        }
    }
    Some((edits, if needs_review { Grade::NeedsReview } else { Grade::Safe }))
}

fn scope_uses_macro(scope: &[(Location, &str)], definition: &str, name: &str) -> bool {
    let called = crate::reading::names_in(definition).nth(1).unwrap_or_default();
    scope.iter().any(|(_, code)| source::arguments(code, called).is_some_and(|arguments| arguments.contains(&name)))
}
