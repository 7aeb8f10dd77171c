//! Makes edits from the text of a line. There are none where it is not written in a way that is understood.

use cuwhy_evidence::Location;

use super::{Repair, code};
use crate::source::{self, Sources, is_word_character};
use crate::{Edit, Finding, Grade, functions};

impl Finding {
    pub(crate) fn sketch_edits(&mut self, sources: &Sources, is_wanted: impl Fn(&Repair) -> bool) {
        let Some(cause) = &self.cause else {
            return;
        };
        let mut edits = Vec::new();
        for repair in self.repairs.iter().filter(|repair| is_wanted(repair)) {
            for edit in sketch(sources, cause, repair).unwrap_or_default() {
                if !edits.contains(&edit) {
                    edits.push(edit);
                }
            }
        }
        if !edits.is_empty() {
            self.fix = Some(Grade::NeedsReview);
            self.edits = edits;
        }
    }
}

fn sketch(sources: &Sources, at: &Location, repair: &Repair) -> Option<Vec<Edit>> {
    let edit = match repair {
        Repair::ToHeap { name, at } => return to_heap(sources, at, name),
        Repair::TestResult { function } => return test_result(sources, at, function),
        Repair::Replace { old, new } => sources.replace(at, old, new),
        Repair::AddAmpersand { name, .. } => sources.replace(at, name, &format!("&{name}")),
        Repair::RemoveAmpersand { name, .. } => sources.replace(at, &format!("&{name}"), name),
        Repair::ToRows { name, used_at } => to_rows(sources, at, name, used_at),
        Repair::Release { old, new, pointer } => release(sources, at, old, new, pointer),
        Repair::ToBytes { function, element } => to_bytes(sources, at, function, element),
        // The text does not show whether the pointers or the direction are to be turned round.
        Repair::Direction { .. } => None,
    };
    Some(vec![edit?])
}

/// Whether a new statement begins after this text.
fn ends_a_statement(text: &str) -> bool {
    let text = text.trim_end();
    text.is_empty() || text.ends_with([';', '{', '}'])
}

fn release(sources: &Sources, at: &Location, old: &str, new: &str, pointer: &str) -> Option<Edit> {
    let code = sources.code(at)?;
    let start = source::find(code, old)?.start;
    let end = start + code[start..].find(';')?;
    let before = code[..start].trim_end();
    if pointer.is_empty() || before.ends_with("::") && old != "delete" {
        return None;
    }
    if old == "delete" {
        return sources.edit(at, start..end, &format!("{new}({pointer})"));
    }
    if new != "free" || ends_a_statement(before) {
        return sources.replace(at, old, new);
    }
    // `free` returns nothing for a macro to test, so the macro goes too.
    let before_macro = before
        .strip_suffix('(')?
        .trim_end()
        .trim_end_matches(is_word_character);
    let arguments = code[start + old.len()..end].trim_end().strip_suffix(')')?;
    if !ends_a_statement(before_macro) {
        return None;
    }
    sources.edit(
        at,
        before_macro.len()..end,
        &format!("{new}{}", arguments.trim_end()),
    )
}

fn to_bytes(sources: &Sources, at: &Location, function: &str, element: &str) -> Option<Edit> {
    let line = sources.code(at)?;
    let size = *source::arguments(line, function)?.get(functions::size_argument(function)?)?;
    let bytes = if function == "calloc" && size == "1" {
        format!("sizeof({element})")
    } else {
        let is_one_piece = size
            .chars()
            .all(|character| is_word_character(character) || character == '.');
        code::times_sizeof(size, is_one_piece, element)
    };
    // The argument is a part of the line.
    let start = size.as_ptr().addr() - line.as_ptr().addr();
    sources.edit(at, start..start + size.len(), &bytes)
}

fn to_rows(sources: &Sources, at: &Location, name: &str, used_at: &Location) -> Option<Edit> {
    let line = sources.code(at)?;
    let width = row_width(sources, name, used_at)?;
    let (declared, value) = line.split_once('=')?;
    let mut element = declared.trim().strip_suffix(name)?.trim_end();
    for _ in 0..2 {
        element = element.strip_suffix('*')?.trim_end();
    }
    let value = value.trim_start();
    let cast_length = match source::bracketed(value) {
        Some((parts, end)) if parts[0].ends_with('*') => end,
        _ => 0,
    };
    let start = line.len() - line.trim_start().len();
    let end = line.len() - value.len() + cast_length;
    let (declarator, cast) = (
        code::rows_declarator(name, width),
        code::rows_cast(element, width),
    );
    sources.edit(at, start..end, &format!("{element} {declarator} = {cast}"))
}

/// The rows are as long as the loop over the second index.
fn row_width<'a>(sources: &'a Sources, name: &str, used_at: &'a Location) -> Option<&'a str> {
    const LOOP_REACH: usize = 12;
    let usage = sources.code(used_at)?;
    let indices = &usage[source::find(usage, name)?.end..];
    let (_, first_end) = source::bracketed(indices)?;
    let (second_index, _) = source::bracketed(&indices[first_end..])?;
    for (_, line) in sources.above(used_at).take(LOOP_REACH) {
        for (counter, width) in line.split(';').filter_map(|part| part.split_once('<')) {
            if counter.trim() == second_index[0] && !width.starts_with('=') {
                return Some(width.trim());
            }
        }
    }
    None
}

/// An `#include` of the first of these above the file's first, unless the file has one of them.
fn include(sources: &Sources, file: &str, headers: &[&str]) -> Option<Edit> {
    let names_one = |line: &str| {
        headers
            .iter()
            .any(|header| line.contains(&format!("<{header}>")))
    };
    if sources
        .all_code(file)
        .any(|(_, line)| line.contains("include") && names_one(line))
    {
        return None;
    }
    let mut lines = sources
        .all_code(file)
        .map(|(number, line)| (number, line.trim_start()));
    let line = match lines.find(|(_, line)| line.starts_with("#include") || line.starts_with("#if"))
    {
        Some((number, line)) if line.starts_with("#include") => number,
        // One inside an `#if` may not count.
        _ => 1,
    };
    let at = Location {
        file: file.into(),
        line,
    };
    sources.edit(&at, 0..0, &format!("#include <{}>\n", headers[0]))
}

/// For a call that is a statement alone on its line.
fn test_result(sources: &Sources, at: &Location, function: &str) -> Option<Vec<Edit>> {
    let line = sources.code(at)?;
    let name = source::find(line, function)?;
    let (_, arguments_length) = source::bracketed(&line[name.end..])?;
    let end = name.end + arguments_length;
    let indent = &line[..name.start];
    // Under an `if` with no braces, a later `else` would go with the new `if`.
    let (_, previous) = sources
        .above(at)
        .skip(1)
        .find(|(_, line)| !line.trim().is_empty())?;
    if !indent.trim().is_empty() || line[end..].trim() != ";" || !ends_a_statement(previous) {
        return None;
    }
    let call = sources.text(at)?.get(name.start..end)?;
    let test = code::result_test(function, call, indent);
    let mut edits = Vec::new();
    for headers in code::RESULT_TEST_HEADERS {
        edits.extend(include(sources, &at.file, &headers));
    }
    edits.push(sources.edit(at, name.start..line.trim_end().len(), &test)?);
    Some(edits)
}

/// For an array that is declared alone on its line, in C++.
fn to_heap(sources: &Sources, at: &Location, name: &str) -> Option<Vec<Edit>> {
    if at.file.ends_with(".c") {
        return None;
    }
    let line = sources.code(at)?.trim_end();
    let span = source::find(line, name)?;
    let before = line[..span.start].trim_start();
    let rest = line[span.end..].strip_suffix(';')?;
    let (lengths, value) = rest.split_at(rest.find(['=', '{']).unwrap_or(rest.len()));
    let lengths = lengths.trim_end();

    let is_type = !before.is_empty()
        && before
            .chars()
            .all(|character| is_word_character(character) || " \t:*".contains(character));
    let is_plain = ["const", "static", "std"]
        .iter()
        .all(|word| source::find(before, word).is_none());
    let is_one_array =
        lengths.starts_with('[') && lengths.ends_with(']') && !lengths.contains([',', ';']);
    let numbers = value.replace([' ', '=', '{', '}'], "");
    let is_zero_or_unset = ["", "0", "0.0", "0.0f"].contains(&numbers.as_str());
    if !is_type || !is_plain || !is_one_array || !is_zero_or_unset {
        return None;
    }
    let indent = &line[..span.start - before.len()];
    let statements = code::heap_array(before, name, lengths, !value.is_empty());
    let mut edits = Vec::from_iter(include(sources, &at.file, &[code::HEAP_ARRAY_HEADER]));
    edits.push(sources.edit(
        at,
        indent.len()..line.len(),
        &statements.join(&format!("\n{indent}")),
    )?);
    Some(edits)
}
