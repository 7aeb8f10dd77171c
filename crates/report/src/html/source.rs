//! The user's lines, with their marks and their fixes.

use std::collections::{BTreeMap, BTreeSet};

use cuwhy_rules::{Finding, Label, line};
use maud::{Markup, html};

use super::prose;
use crate::phrases::heading;
use crate::terminal::printable;

fn role(finding: &Finding, label: &Label) -> (&'static str, &'static str) {
    match Some(&label.at) {
        at if at == finding.cause.as_ref() => ("cause", "Cause"),
        at if at == finding.site.as_ref() => ("site", "Goes wrong"),
        _ => ("related", "Related"),
    }
}

fn code_with_mark(code: &str, label: Option<&Label>) -> Markup {
    let parts = label.and_then(|it| {
        Some((
            code.get(..it.span.start)?,
            code.get(it.span.clone())?,
            code.get(it.span.end..)?,
        ))
    });
    match parts {
        Some((before, marked, after)) => {
            html! { (printable(before)) mark { (printable(marked)) } (printable(after)) }
        }
        None => html! { (printable(code)) },
    }
}

pub(super) fn marked(finding: &Finding) -> Markup {
    let mut seen = BTreeSet::new();
    let files: Vec<_> = finding
        .labels
        .iter()
        .map(|it| &it.at.file)
        .filter(|it| seen.insert(*it))
        .collect();
    html! { @for file in files {
        @let labels: Vec<_> = finding.labels.iter().filter(|it| it.at.file == *file).collect();
        @let around = finding.excerpts.iter().filter(|it| it.at.file == *file).flat_map(|it| (u64::from(it.at.line)..).zip(it.lines.iter().map(Some)));
        @let lines: BTreeMap<_, _> = around.chain(labels.iter().map(|it| (it.at.line.into(), it.code.as_ref()))).collect();
        div.source {
            p.file { (printable(file)) }
            @for (index, (&number, code)) in lines.iter().enumerate() {
                @let own: Vec<_> = labels.iter().copied().filter(|it| u64::from(it.at.line) == number).collect();
                @if index > 0 && !lines.contains_key(&(number - 1)) { div.line { span { "⋮" } } }
                div class={ "line " (own.first().map_or("", |it| role(finding, it).0)) } {
                    span { (number) }
                    div {
                        code { (code_with_mark(code.map_or("", |it| it), own.first().copied())) }
                        @for label in &own { p { b { (role(finding, label).1) ":" } " " (prose(&label.text)) } }
                    }
                }
            }
        }
    } }
}

pub(super) fn trail(finding: &Finding) -> Markup {
    let topics = finding
        .trail
        .chunk_by(|first, second| first.topic == second.topic);
    html! { @for steps in topics { div.source.trail {
        p.file { (heading(steps[0].topic)) }
        @for step in steps {
            @let is_cause = finding.cause.as_ref() == Some(&step.at);
            div.step.cause[is_cause] {
                span { (printable(&line(&step.at))) }
                code { (printable(step.code.as_deref().unwrap_or_default())) }
                p { @if is_cause { b { "Cause:" } " " } (prose(&step.text)) }
            }
        }
    } } }
}

pub(super) fn edits(finding: &Finding) -> Markup {
    html! { @for edit in &finding.edits { div.source {
        p.file { (printable(&line(&edit.at))) }
        // Lines that are put above this one leave it as it is.
        @let added = edit.new.strip_suffix(&edit.old).and_then(|it| it.strip_suffix('\n'));
        @if added.is_none() { div.line.old { span { "−" } code { (printable(&edit.old)) } } }
        @for new in added.unwrap_or(&edit.new).split('\n') { div.line.new { span { "+" } code { (printable(new)) } } }
    } } }
}
