//! Moves a local array to the heap, in C++.

use cuwhy_evidence::Location;

use super::include;
use crate::Edit;
use crate::source::{self, Sources};

/// The statements that take the place of `{before}{name}{lengths};`. The name stays an array of the same type, and the
/// memory lasts to the end of its scope, so no use of it has to change.
pub fn heap_array(before: &str, name: &str, lengths: &str, is_zeroed: bool) -> [String; 3] {
    let zeros = if is_zeroed { "()" } else { "" };
    [
        format!("typedef {before}{name}_type{lengths};"),
        format!("std::unique_ptr<char[]> {name}_storage(new char[sizeof({name}_type)]{zeros});"),
        format!("{name}_type &{name} = *({name}_type *){name}_storage.get();"),
    ]
}

/// For an array that is declared alone on its line.
pub(super) fn sketch(sources: &Sources, at: &Location, name: &str) -> Option<Vec<Edit>> {
    let code = sources.code(at).filter(|_| !at.file.ends_with(".c"))?;
    let span = source::find(code, name)?;
    let (before, rest) = (
        code[..span.start].trim_start(),
        code[span.end..].trim_end().strip_suffix(';')?,
    );
    let (lengths, value) = rest.split_at(rest.find(['=', '{']).unwrap_or(rest.len()));
    let numbers: String = value.chars().filter(|it| !" ={}".contains(*it)).collect();
    let is_type = !before.is_empty()
        && before
            .chars()
            .all(|it| source::is_word_character(it) || " \t:*".contains(it));
    let is_plain = !["const", "static", "std"]
        .iter()
        .any(|word| source::find(before, word).is_some());
    let is_one_array = lengths.starts_with('[')
        && lengths.trim_end().ends_with(']')
        && !lengths.contains([',', ';']);
    if !(is_type
        && is_plain
        && is_one_array
        && ["", "0", "0.0", "0.0f"].contains(&numbers.as_str()))
    {
        return None;
    }
    let indent = &code[..span.start - before.len()];
    let statements = heap_array(before, name, lengths.trim_end(), !value.is_empty())
        .join(&format!("\n{indent}"));
    let edit = sources.edit(at, indent.len()..code.trim_end().len(), &statements)?;
    Some(
        include(sources, &at.file, &["memory"])
            .into_iter()
            .chain([edit])
            .collect(),
    )
}
