//! One finding. The cause and the fix come first, so that they are on a phone's first screen.

use cuwhy_rules::{Finding, Grade, Kind, line};
use maud::{Markup, html};

use super::{calls, frames, pictures, prose, source, trail};
use crate::phrases::{headline, severity};
use crate::terminal::printable;

fn neighbours(number: usize, count: usize) -> Markup {
    html! {
        span.neighbours {
            @if number > 1 {
                a rel="prev" href={ "#finding-" (number - 1) } title="or press p" { "back" }
            }
            span { (number) " of " (count) }
            @if number < count {
                a rel="next" href={ "#finding-" (number + 1) } title="or press n" { "next" }
            }
        }
    }
}

/// The line to change, or else the one where it went wrong.
fn answer(finding: &Finding) -> Markup {
    let Some(at) = finding.main_line() else {
        return html! {};
    };
    let place = printable(&line(at));
    html! {
        section.answer {
            @if finding.cause.is_some() {
                h3 { "The line to change is " (place) }
            } @else {
                h3 { "It goes wrong at " (place) }
            }
            div.source { (source::one_line(finding, at)) }
            @if finding.cause.is_none() && !finding.trail.is_empty() {
                p { "cuwhy names no line to change; look along the trail below." }
            }
        }
    }
}

fn help(finding: &Finding, help: &str) -> Markup {
    html! {
        section.help tabindex="0" aria-label="What to do" {
            p {
                b { "What to do: " } (prose(help))
                @if finding.fix == Some(Grade::NeedsReview) { " (this fix needs review)" }
            }
            (source::edits(finding))
        }
    }
}

fn explanation(kind: &Kind) -> Markup {
    html! {
        details {
            summary { "More about " (kind) }
            @for paragraph in kind.explanation().split("\n\n") {
                @if paragraph.starts_with("    ") {
                    pre.scroll tabindex="0" { (paragraph) }
                } @else {
                    p { (prose(&paragraph.replace('\n', " "))) }
                }
            }
        }
    }
}

fn lost_output(output: &str) -> Markup {
    let lines: Vec<_> = output.lines().map(printable).collect();
    html! {
        h3 { "Output that was still in the buffer, and never appeared" }
        pre.scroll tabindex="0" { (lines.join("\n")) }
    }
}

/// `number` counts from 1.
pub(super) fn article(finding: &Finding, number: usize, count: usize) -> Markup {
    let mut figures = finding.pictures.iter().map(pictures::figure);
    let has_other_marks = finding
        .labels
        .iter()
        .any(|label| Some(&label.at) != finding.main_line());
    html! {
        article id={ "finding-" (number) } class=(severity(finding)) {
            header {
                span.kind { (severity(finding)) ": " (printable(finding.kind.as_str())) }
                @if count > 1 { (neighbours(number, count)) }
            }
            h2 tabindex="0" { (prose(&headline(finding))) }
            (answer(finding))
            @if let Some(text) = &finding.help { (help(finding, text)) }
            @if let Some(first) = figures.next() { (first) }
            @if !finding.trail.is_empty() { (trail::section(finding)) }
            @if !finding.notes.is_empty() {
                h3 { "What else was seen" }
                ul { @for note in &finding.notes { li { (prose(note)) } } }
            }
            @for figure in figures { (figure) }
            @if !finding.labels.is_empty() {
                // The trail's steps open to the same lines.
                details open[has_other_marks && finding.trail.is_empty()] {
                    summary { b { "The marked lines, in their source" } }
                    (source::marked(finding))
                }
            }
            @if !finding.stack.0.is_empty() { (frames::section(finding)) }
            @if !finding.recent_calls.is_empty() { (calls::section(&finding.recent_calls)) }
            @if let Some(output) = &finding.buffered_stdout { (lost_output(output)) }
            @if finding.kind.is_known() { (explanation(&finding.kind)) }
        }
    }
}
