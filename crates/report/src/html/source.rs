//! The user's lines, with their marks and their fixes.

use std::collections::BTreeSet;

use cuwhy_evidence::Location;
use cuwhy_rules::{Finding, Label, TrailLine, line};
use maud::{Markup, html};

use super::prose;
use crate::terminal::printable;

/// How many lines are shown on each side of a marked one.
const REACH: u32 = 3;

/// Its class, and its name for the reader.
fn role(finding: &Finding, at: &Location) -> (&'static str, &'static str) {
    if finding.cause.as_ref() == Some(at) {
        ("cause", "Cause")
    } else if finding.site.as_ref() == Some(at) {
        ("site", "Goes wrong")
    } else {
        ("related", "Related")
    }
}

fn code_with_mark(code: &str, label: &Label) -> Option<Markup> {
    let before = code.get(..label.span.start)?;
    let marked = code.get(label.span.clone())?;
    let after = code.get(label.span.end..)?;
    Some(html! { (printable(before)) mark { (printable(marked)) } (printable(after)) })
}

/// One line, with what is said of it. `step` is shown as a label is.
fn row(finding: &Finding, at: &Location, step: Option<&TrailLine>) -> Markup {
    let labels: Vec<_> = finding
        .labels
        .iter()
        .filter(|label| label.at == *at)
        .collect();
    let of_label = labels.first().and_then(|label| label.code.as_deref());
    let of_step = step.and_then(|step| step.code.as_deref());
    let code = of_label
        .or(finding.source_line(at))
        .or(of_step)
        .unwrap_or_default();
    let marked = labels.first().and_then(|label| code_with_mark(code, label));
    let (class, name) = role(finding, at);
    let class = if labels.is_empty() && step.is_none() {
        ""
    } else {
        class
    };
    html! {
        div class={ "line " (class) } {
            span { (at.line) }
            div {
                code { @if let Some(marked) = marked { (marked) } @else { (printable(code)) } }
                @for label in labels.iter().filter(|label| !label.text.is_empty()) {
                    p { b { (name) ":" } " " (prose(&label.text)) }
                }
                @if let Some(step) = step.filter(|step| !step.text.is_empty()) {
                    p { b { "In this run:" } " " (prose(&step.text)) }
                }
            }
        }
    }
}

pub(super) fn one_line(finding: &Finding, at: &Location) -> Markup {
    row(finding, at, None)
}

/// The line, and those round it whose text is known.
fn surroundings(finding: &Finding, at: &Location) -> Vec<Location> {
    let numbers = at.line.saturating_sub(REACH)..=at.line.saturating_add(REACH);
    let mut lines: Vec<_> = numbers
        .map(|line| Location { line, ..at.clone() })
        .collect();
    lines.retain(|near| near == at || finding.source_line(near).is_some());
    lines
}

pub(super) fn around(finding: &Finding, step: &TrailLine) -> Markup {
    html! {
        @for at in surroundings(finding, &step.at) {
            (row(finding, &at, (at == step.at).then_some(step)))
        }
    }
}

fn marked_in(finding: &Finding, file: &str) -> Markup {
    let labels = finding.labels.iter().filter(|label| label.at.file == file);
    let lines: BTreeSet<_> = labels
        .flat_map(|label| surroundings(finding, &label.at))
        .collect();
    let lines = Vec::from_iter(lines);
    let runs = lines.chunk_by(|at, next| at.line + 1 == next.line);
    html! {
        div.source {
            p.file { (printable(file)) }
            @for (index, run) in runs.enumerate() {
                @if index > 0 { div.line { span { "⋮" } } }
                @for at in run { (row(finding, at, None)) }
            }
        }
    }
}

pub(super) fn marked(finding: &Finding) -> Markup {
    let mut seen = BTreeSet::new();
    let files = finding.labels.iter().map(|label| &label.at.file);
    html! { @for file in files.filter(|file| seen.insert(*file)) { (marked_in(finding, file)) } }
}

pub(super) fn edits(finding: &Finding) -> Markup {
    html! {
        @for edit in &finding.edits {
            // Lines that are put above this one leave it as it is.
            @let added = edit.new.strip_suffix(&edit.old).and_then(|rest| rest.strip_suffix('\n'));
            div.source {
                @if finding.cause.as_ref() != Some(&edit.at) { p.file { (printable(&line(&edit.at))) } }
                @if added.is_none() {
                    div.line.old { span { "−" } code { (printable(edit.old.trim_start())) } }
                }
                @for new in added.unwrap_or(&edit.new).split('\n') {
                    div.line.new { span { "+" } code { (printable(new.trim_start())) } }
                }
            }
        }
    }
}
