//! Turns a mistake into edits of the user's lines. A run and a check share these.

mod to_heap;

use cuwhy_evidence::Location;

use crate::source::{self, Sources};
use crate::{Edit, Finding, Grade};

/// Each applies to the line of the finding's cause.
#[derive(Clone, Debug, PartialEq)]
pub enum Repair {
    Replace {
        old: String,
        new: String,
        grade: Grade,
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
    SwapOperands {
        function: String,
    },
    /// The size that the allocator is given counts elements.
    ToBytes {
        allocator: String,
        element: String,
    },
    TestResult {
        function: String,
    },
}

impl Repair {
    pub fn replace(old: &str, new: &str, grade: Grade) -> Self {
        Self::Replace { old: old.into(), new: new.into(), grade }
    }
}

impl Finding {
    /// Does nothing where the line is not written in a way that is understood.
    pub(crate) fn repair(&mut self, sources: &Sources, repair: &Repair) {
        let Some((edits, grade)) = self.cause.as_ref().and_then(|at| edits(sources, at, repair)) else { return };
        self.fix = self.fix.max(Some(grade));
        self.edits.extend(edits.into_iter().filter(|edit| !self.edits.contains(edit)).collect::<Vec<_>>());
    }
}

fn edits(sources: &Sources, at: &Location, repair: &Repair) -> Option<(Vec<Edit>, Grade)> {
    let code = sources.code(at)?;
    let span_of = |part: &str| {
        code.find(part).map(|_| part.as_ptr() as usize - code.as_ptr() as usize).map(|start| start..start + part.len())
    };
    let safe = |edit: Option<Edit>| Some((vec![edit?], Grade::Safe));
    match repair {
        Repair::Replace { old, new, grade } => Some((vec![sources.replace(Some(at), old, new)?], *grade)),
        Repair::ToHeap { name, at } => to_heap::edits(sources, at, name),
        Repair::ToRows { name, used_at } => safe(to_rows(sources, at, name, used_at)),
        Repair::Release { old, new, pointer } => {
            let is_released =
                |(_, code): (u32, &str)| source::arguments(code, new).is_some_and(|it| it == [pointer.as_str()]);
            let grade = if sources.all_code(&at.file).any(is_released) { Grade::NeedsReview } else { Grade::Safe };
            let edit = match old.as_str() {
                "delete" => {
                    let start = source::find(code, "delete")?.start;
                    sources.edit(at, start..start + code[start..].find(';')?, &format!("{new}({pointer})"))
                }
                _ => sources.replace(Some(at), old, new),
            };
            Some((vec![edit?], grade))
        }
        Repair::SwapOperands { function } => {
            let [to, from, ..] = source::arguments(code, function)?[..] else { return None };
            safe(sources.edit(at, span_of(to)?.start..span_of(from)?.end, &format!("{from}, {to}")))
        }
        Repair::ToBytes { allocator, element } => {
            let is_copy = allocator.to_lowercase().contains("mem");
            let position = if is_copy {
                2
            } else {
                usize::from(allocator.starts_with("cu") || ["realloc", "calloc"].contains(&allocator.as_str()))
            };
            let size = *source::arguments(code, allocator)?.get(position)?;
            let is_simple = size.chars().all(|it| source::is_word_character(it) || it == '.');
            let bytes = match size {
                "1" if allocator == "calloc" => format!("sizeof({element})"),
                _ if is_simple => format!("{size} * sizeof({element})"),
                _ => format!("({size}) * sizeof({element})"),
            };
            // Other calls that take the same size would still be short.
            let is_shared = sources.all_code(&at.file).any(|(line, code)| {
                !is_copy
                    && line != at.line
                    && ["cudaMemcpy", "cudaMemset", "memcpy", "memset"]
                        .iter()
                        .any(|it| source::arguments(code, it).is_some_and(|all| all.get(2) == Some(&size)))
            });
            Some((
                vec![sources.edit(at, span_of(size)?, &bytes)?],
                if is_shared { Grade::NeedsReview } else { Grade::Safe },
            ))
        }
        Repair::TestResult { function } => test_result(sources, at, function),
    }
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
    let element =
        declared.trim().strip_suffix(name)?.trim_end().strip_suffix('*')?.trim_end().strip_suffix('*')?.trim_end();
    let cast =
        source::bracketed(value.trim_start()).filter(|(parts, _)| parts[0].ends_with('*')).map_or(0, |(_, end)| end);
    let end = code.len() - value.trim_start().len() + cast;
    let start = code.len() - code.trim_start().len();
    sources.edit(at, start..end, &format!("{element} (*{name})[{width}] = ({element} (*)[{width}])"))
}

/// An `#include` above the first line, unless the file has one of these.
fn include(sources: &Sources, file: &str, headers: &[&str]) -> Option<Edit> {
    let has_it =
        |(_, code): (u32, &str)| code.contains("include") && headers.iter().any(|it| code.contains(&format!("<{it}>")));
    let first =
        sources.all_code(file).find(|(_, code)| code.trim_start().starts_with("#include")).map_or(1, |(line, _)| line);
    // One inside an `#if` may not count.
    let is_plain = !sources.all_code(file).take(first as usize).any(|(_, code)| code.trim_start().starts_with("#if"));
    let at = Location { file: file.into(), line: if is_plain { first } else { 1 } };
    sources.edit(&at, 0..0, &format!("#include <{}>\n", headers[0])).filter(|_| !sources.all_code(file).any(has_it))
}

fn test_result(sources: &Sources, at: &Location, function: &str) -> Option<(Vec<Edit>, Grade)> {
    let code = sources.code(at)?;
    let start = source::find(code, function).filter(|span| code[..span.start].trim().is_empty())?.start;
    let end = start + function.len() + source::bracketed(&code[start + function.len()..])?.1;
    // Under an `if` with no braces, a later `else` would go with the new `if`.
    let previous = sources.above(at).skip(1).map(|(_, code)| code.trim()).find(|code| !code.is_empty())?;
    (code[end..].trim() == ";" && previous.ends_with([';', '{', '}'])).then_some(())?;
    let (indent, call) = (&code[..start], sources.text(at)?.get(start..end)?);
    let test = format!(
        "if ({call} != cudaSuccess) {{\n{indent}    fprintf(stderr, \"{function}: %s\\n\", cudaGetErrorString(cudaGetLastError()));\n{indent}    exit(1);\n{indent}}}"
    );
    let includes = [["stdio.h", "cstdio"], ["stdlib.h", "cstdlib"]].map(|headers| include(sources, &at.file, &headers));
    let edit = sources.edit(at, start..end + code[end..].find(';')? + 1, &test)?;
    Some((includes.into_iter().flatten().chain([edit]).collect(), Grade::Safe))
}
