//! What a mistake calls for, and a sketch of that as edits of the user's lines.
//!
//! A sketch comes from the text alone, so it always needs review. Only `check` reads the syntax, and can grade a fix safe.

mod to_heap;

use cuwhy_evidence::Location;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::{self, Sources};
use crate::{Edit, Finding, Grade};
pub use to_heap::heap_array;

/// Each applies to the line of the finding's cause, where `function` is called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Repair {
    Replace {
        old: String,
        new: String,
    },
    /// The array is declared at `at`.
    ToHeap {
        name: String,
        at: Location,
    },
    /// `T **name` holds one flat block, and is indexed twice at `used_at`.
    ToRows {
        name: String,
        used_at: Location,
    },
    Release {
        old: String,
        new: String,
        pointer: String,
    },
    AddAmpersand {
        function: String,
        name: String,
    },
    RemoveAmpersand {
        function: String,
        name: String,
    },
    /// Both of a copy's pointers are on the wrong side.
    Direction {
        function: String,
    },
    /// The size that it is given counts elements.
    ToBytes {
        function: String,
        element: String,
    },
    TestResult {
        function: String,
    },
}

impl Repair {
    pub fn replace(old: &str, new: &str) -> Self {
        Self::Replace {
            old: old.into(),
            new: new.into(),
        }
    }

    pub fn needs_syntax(&self) -> bool {
        !matches!(self, Self::Replace { .. })
    }

    /// A test ends runs that went on, and mends nothing.
    pub fn may_be_safe(&self) -> bool {
        !matches!(self, Self::Replace { .. } | Self::TestResult { .. })
    }
}

impl Finding {
    /// There is no sketch where the line is not written in a way that is understood.
    pub(crate) fn repair(&mut self, sources: &Sources, repair: &Repair) {
        self.repairs.push(repair.clone());
        let Some(edits) = self
            .cause
            .as_ref()
            .and_then(|at| sketch(sources, at, repair))
        else {
            return;
        };
        self.fix = Some(Grade::NeedsReview);
        for edit in edits {
            if !self.edits.contains(&edit) {
                self.edits.push(edit);
            }
        }
    }
}

fn sketch(sources: &Sources, at: &Location, repair: &Repair) -> Option<Vec<Edit>> {
    let edit = match repair {
        Repair::ToHeap { name, at } => return to_heap::sketch(sources, at, name),
        Repair::TestResult { function } => return test_result(sources, at, function),
        Repair::Replace { old, new } => sources.replace(Some(at), old, new),
        Repair::AddAmpersand { name, .. } => sources.replace(Some(at), name, &format!("&{name}")),
        Repair::RemoveAmpersand { name, .. } => {
            sources.replace(Some(at), &format!("&{name}"), name)
        }
        Repair::ToRows { name, used_at } => to_rows(sources, at, name, used_at),
        Repair::Release { old, new, pointer } => release(sources, at, old, new, pointer),
        Repair::ToBytes { function, element } => to_bytes(sources, at, function, element),
        // The text does not show whether the pointers or the direction are to be turned round.
        Repair::Direction { .. } => None,
    };
    Some(vec![edit?])
}

fn release(sources: &Sources, at: &Location, old: &str, new: &str, pointer: &str) -> Option<Edit> {
    let code = sources.code(at)?;
    let start = source::find(code, old)?.start;
    let end = start + code[start..].find(';')?;
    if old == "delete" {
        return sources.edit(at, start..end, &format!("{new}({pointer})"));
    }
    let before = code[..start].trim_end();
    let is_statement = |before: &str| before.is_empty() || before.ends_with([';', '{', '}']);
    let loses_status = new == "free";
    if !loses_status || is_statement(before) {
        return sources
            .replace(Some(at), old, new)
            .filter(|_| !before.ends_with("::"));
    }
    // `free` returns nothing for a macro to test, so the macro goes too.
    let before_macro = before
        .strip_suffix('(')?
        .trim_end()
        .trim_end_matches(source::is_word_character);
    let arguments = code[start + old.len()..end].trim_end().strip_suffix(')')?;
    is_statement(before_macro.trim_end()).then_some(())?;
    sources.edit(
        at,
        before_macro.len()..end,
        &format!("{new}{}", arguments.trim_end()),
    )
}

fn to_bytes(sources: &Sources, at: &Location, function: &str, element: &str) -> Option<Edit> {
    let code = sources.code(at)?;
    let position =
        usize::from(function.starts_with("cu") || ["realloc", "calloc"].contains(&function));
    let size = *source::arguments(code, function)?.get(position)?;
    let is_simple = size
        .chars()
        .all(|it| source::is_word_character(it) || it == '.');
    let bytes = match size {
        "1" if function == "calloc" => format!("sizeof({element})"),
        _ if is_simple => format!("{size} * sizeof({element})"),
        _ => format!("({size}) * sizeof({element})"),
    };
    let start = size.as_ptr() as usize - code.as_ptr() as usize;
    sources.edit(at, start..start + size.len(), &bytes)
}

/// A statement that makes a CUDA call, and ends the program if that fails.
pub fn result_test(function: &str, call: &str, indent: &str) -> String {
    format!(
        "if ({call} != cudaSuccess) {{\n\
         {indent}    fprintf(stderr, \"{function}: %s\\n\", cudaGetErrorString(cudaGetLastError()));\n\
         {indent}    exit(1);\n\
         {indent}}}"
    )
}

/// The rows are as long as the loop over the second index.
fn to_rows(sources: &Sources, at: &Location, name: &str, used_at: &Location) -> Option<Edit> {
    let (code, usage) = (sources.code(at)?, sources.code(used_at)?);
    let after = &usage[source::find(usage, name)?.end..];
    let column = source::bracketed(&after[source::bracketed(after)?.1..])?.0[0];
    let width = sources.above(used_at).take(12).find_map(|(_, code)| {
        let conditions = code.split(';').filter_map(|part| part.split_once('<'));
        conditions
            .into_iter()
            .find(|(counter, width)| counter.trim() == column && !width.starts_with('='))
            .map(|(_, width)| width.trim())
    })?;
    let (declared, value) = code.split_once('=')?;
    let element = declared
        .trim()
        .strip_suffix(name)?
        .trim_end()
        .strip_suffix('*')?
        .trim_end()
        .strip_suffix('*')?
        .trim_end();
    let cast = source::bracketed(value.trim_start())
        .filter(|(parts, _)| parts[0].ends_with('*'))
        .map_or(0, |(_, end)| end);
    let end = code.len() - value.trim_start().len() + cast;
    let start = code.len() - code.trim_start().len();
    sources.edit(
        at,
        start..end,
        &format!("{element} (*{name})[{width}] = ({element} (*)[{width}])"),
    )
}

/// An `#include` above the first line, unless the file has one of these.
fn include(sources: &Sources, file: &str, headers: &[&str]) -> Option<Edit> {
    let has_it = |(_, code): (u32, &str)| {
        code.contains("include") && headers.iter().any(|it| code.contains(&format!("<{it}>")))
    };
    let first = sources
        .all_code(file)
        .find(|(_, code)| code.trim_start().starts_with("#include"))
        .map_or(1, |(line, _)| line);
    // One inside an `#if` may not count.
    let is_plain = !sources
        .all_code(file)
        .take(first as usize)
        .any(|(_, code)| code.trim_start().starts_with("#if"));
    let at = Location {
        file: file.into(),
        line: if is_plain { first } else { 1 },
    };
    sources
        .edit(&at, 0..0, &format!("#include <{}>\n", headers[0]))
        .filter(|_| !sources.all_code(file).any(has_it))
}

fn test_result(sources: &Sources, at: &Location, function: &str) -> Option<Vec<Edit>> {
    let code = sources.code(at)?;
    let start = source::find(code, function)
        .filter(|span| code[..span.start].trim().is_empty())?
        .start;
    let end = start + function.len() + source::bracketed(&code[start + function.len()..])?.1;
    // Under an `if` with no braces, a later `else` would go with the new `if`.
    let previous = sources
        .above(at)
        .skip(1)
        .map(|(_, code)| code.trim())
        .find(|code| !code.is_empty())?;
    (code[end..].trim() == ";" && previous.ends_with([';', '{', '}'])).then_some(())?;
    let (indent, call) = (&code[..start], sources.text(at)?.get(start..end)?);
    let test = result_test(function, call, indent);
    let includes = [["stdio.h", "cstdio"], ["stdlib.h", "cstdlib"]]
        .map(|headers| include(sources, &at.file, &headers));
    let edit = sources.edit(at, start..end + code[end..].find(';')? + 1, &test)?;
    Some(includes.into_iter().flatten().chain([edit]).collect())
}
