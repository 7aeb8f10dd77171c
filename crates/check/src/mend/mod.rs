//! Turns a repair into edits, from the spans of the syntax tree, and says whether they are safe.
//!
//! A fix is safe only if every run that was correct stays the same, also in a build with other
//! macros, and if it mends the cause. That is shown from the syntax alone: a finding holds for one
//! path through one build.
#![allow(non_upper_case_globals)]

mod body;
mod calls;
mod definitions;
mod direction;
mod file;
mod heap;
mod includes;
mod node;
mod pointer;
mod rows;
mod sizes;
mod text;
mod written_call;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use cuwhy_evidence::Location;
use cuwhy_rules::{Edit, Finding, Grade, Repair};

use crate::clang;
use crate::inputs::Language;
use body::Body;
use definitions::Definitions;
use file::File;

pub(crate) struct Fix {
    pub edits: Vec<Edit>,
    pub grade: Grade,
}

/// New text for some bytes of a file.
#[derive(PartialEq)]
struct Replacement {
    span: Range<usize>,
    text: String,
}

impl Replacement {
    fn of(span: Range<usize>, text: impl Into<String>) -> Self {
        Self {
            span,
            text: text.into(),
        }
    }

    fn at(offset: usize, text: impl Into<String>) -> Self {
        Self::of(offset..offset, text)
    }
}

struct Patch {
    replacements: Vec<Replacement>,
    is_safe: bool,
}

impl Patch {
    fn single(span: Range<usize>, text: impl Into<String>, is_safe: bool) -> Self {
        Self {
            replacements: vec![Replacement::of(span, text)],
            is_safe,
        }
    }
}

/// `None` unless there is just one. Where there are several, an edit might go to the wrong one.
fn only<T>(all: impl IntoIterator<Item = T>) -> Option<T> {
    let mut all = all.into_iter();
    let first = all.next()?;
    if all.next().is_some() {
        return None;
    }
    Some(first)
}

pub(crate) struct Mender<'u> {
    unit: &'u clang::ClangUnit,
    language: Language,
    definitions: Rc<Definitions>,
    /// By their names in the report.
    files: HashMap<String, Option<Rc<File<'u>>>>,
    /// The last one that was needed. Findings come in the order of their lines.
    body: Option<Rc<Body<'u>>>,
}

impl<'u> Mender<'u> {
    pub(crate) fn new(unit: &'u clang::ClangUnit, language: Language) -> Self {
        Self {
            unit,
            language,
            definitions: Rc::new(Definitions::of(unit)),
            files: HashMap::new(),
            body: None,
        }
    }

    fn body_at(&mut self, at: &Location) -> Option<Rc<Body<'u>>> {
        let file = self.files.entry(at.file.clone()).or_insert_with(|| {
            File::read(self.unit, &at.file, self.definitions.clone()).map(Rc::new)
        });
        let file = file.clone()?;
        let function = file.function_at(at.line)?;
        let is_at_hand = self
            .body
            .as_ref()
            .is_some_and(|body| body.function == function);
        if !is_at_hand {
            self.body = Some(Rc::new(Body::new(file, function)));
        }
        self.body.clone()
    }

    /// `None` if no edit can be offered.
    pub(crate) fn mend(&mut self, finding: &Finding) -> Option<Fix> {
        let cause = finding.cause.as_ref()?;
        let mut fix = Fix {
            edits: Vec::new(),
            grade: Grade::Safe,
        };
        for repair in &finding.repairs {
            let Some((body, patch)) = self.patch(repair, cause, &finding.repairs) else {
                // What is left may not be enough.
                fix.grade = Grade::NeedsReview;
                continue;
            };
            if !patch.is_safe {
                fix.grade = Grade::NeedsReview;
            }
            for edit in body.file.edits(patch.replacements) {
                if !fix.edits.contains(&edit) {
                    fix.edits.push(edit);
                }
            }
        }
        if fix.edits.is_empty() {
            return None;
        }
        Some(fix)
    }

    fn patch(
        &mut self,
        repair: &Repair,
        cause: &Location,
        all: &[Repair],
    ) -> Option<(Rc<Body<'u>>, Patch)> {
        let at = match repair {
            Repair::ToHeap { at, .. } => at,
            _ => cause,
        };
        let body = self.body_at(at)?;
        let patch = match repair {
            Repair::ToHeap { name, .. } => heap::move_array(&body, self.language, name, at, all),
            Repair::ToRows { name, used_at } => rows::declare_rows(&body, name, at.line, used_at),
            Repair::Release { old, new, pointer } => {
                calls::change_release(&body, at.line, old, new, pointer)
            }
            Repair::AddAmpersand { function, .. } => {
                calls::add_ampersand(&body.call_at(at.line, function)?)
            }
            Repair::RemoveAmpersand { function, name } => {
                calls::remove_ampersand(&body.call_at(at.line, function)?, name)
            }
            Repair::Direction { function } => {
                direction::turn_round(&body.call_at(at.line, function)?)
            }
            Repair::ToBytes { function, .. } => {
                sizes::count_bytes(&body.call_at(at.line, function)?)
            }
            Repair::TestResult { function } => {
                calls::test_result(&body.call_at(at.line, function)?)
            }
            Repair::Replace { .. } => None,
        };
        Some((body, patch?))
    }
}
