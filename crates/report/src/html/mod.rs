//! The report as one page that needs nothing else. `maud` escapes every value that goes into it.

mod pictures;
mod source;

use cuwhy_rules::{Finding, Grade, Report, line, number, plural, size};
use maud::{Markup, PreEscaped, html};

use crate::phrases::{closing_line, frame_line, headline, severity, versions};
use crate::terminal::printable;

pub(crate) const START: &str = "<!DOCTYPE html><!-- cuwhy report -->";
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// What is in backticks becomes code.
fn prose(text: &str) -> Markup {
    html! { @for (index, part) in printable(text).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

fn frames(finding: &Finding) -> Markup {
    let first = finding.variables.iter().map(|it| it.frame).min();
    html! {
        h3 { "The calls that led here, innermost first" }
        ol.frames { @for (depth, frame) in finding.stack.up_to_users().iter().enumerate() {
            @let variables: Vec<_> = finding.variables.iter().filter(|it| it.frame == depth).collect();
            li.library[!frame.is_users] {
                @if variables.is_empty() { div { code { (printable(&frame_line(frame))) } } } @else {
                    details open[first == Some(depth)] {
                        summary { code { (printable(&frame_line(frame))) } " " small { (plural(variables.len() as u64, "variable")) } }
                        div.scroll tabindex="0" role="group" aria-label="Variables" { table {
                            thead { tr { th { "Name" } th { "Type" } th { "Value or size" } } }
                            tbody { @for variable in variables { tr {
                                td { code { (printable(&variable.name)) } }
                                td { code { (printable(&variable.type_name)) } }
                                td { (printable(&variable.value.clone().or(variable.size.map(size)).unwrap_or_default())) }
                            } } }
                        } }
                    }
                }
            }
        } }
    }
}

fn calls(finding: &Finding) -> Markup {
    html! { section.calls {
        h3 { "The last CUDA calls, oldest first" }
        p.filter hidden {
            label { "Filter " input type="search"; }
            label { input type="checkbox"; " Failed only" }
            output {}
        }
        div.scroll tabindex="0" role="group" aria-label="CUDA calls" { table {
            thead { tr { th { "Call" } th { "Bytes" } th { "Result" } th { "Line" } } }
            tbody { @for call in &finding.recent_calls { tr.failed[call.result != "cudaSuccess"] {
                td { code { (printable(&call.function)) } }
                td { (call.bytes.map(number).unwrap_or_default()) }
                td { (printable(&call.result)) }
                td { (printable(&call.site.as_ref().map(line).unwrap_or_default())) }
            } } }
        } }
    } }
}

fn finding(index: usize, finding: &Finding) -> Markup {
    html! { article id={ "finding-" (index + 1) } class=(severity(finding)) {
        p.kind { (severity(finding)) ": " (printable(finding.kind.as_str())) }
        h2 { (prose(&headline(finding))) }
        @if let Some(at) = &finding.cause { p { "The line to change is " strong { (printable(&line(at))) } "." } }
        @if !finding.notes.is_empty() { ul { @for note in &finding.notes { li { (prose(note)) } } } }
        @if let Some(help) = &finding.help { section.help {
            h3 { "What to do" }
            p { (prose(help)) @if finding.fix == Some(Grade::NeedsReview) { " (this fix needs review)" } }
            (source::edits(finding))
        } }
        @for picture in &finding.pictures { (pictures::figure(picture)) }
        @if !finding.labels.is_empty() { h3 { "In the source" } (source::marked(finding)) }
        @if !finding.trail.is_empty() { h3 { "Where the values came from" } (source::trail(finding)) }
        @if !finding.stack.0.is_empty() { (frames(finding)) }
        @if !finding.recent_calls.is_empty() { (calls(finding)) }
        @if let Some(output) = &finding.buffered_stdout {
            h3 { "Output that was still in the buffer, and never appeared" }
            pre.scroll tabindex="0" { (lines(output)) }
        }
        @if finding.kind.is_known() { details {
            summary { "More about " (finding.kind) }
            @for paragraph in finding.kind.explanation().split("\n\n") {
                @if paragraph.starts_with("    ") { pre.scroll tabindex="0" { (paragraph) } } @else { p { (prose(&paragraph.replace('\n', " "))) } }
            }
        } }
    } }
}

pub fn render(report: &Report) -> String {
    let title = if report.program.is_empty() {
        "cuwhy check".into()
    } else {
        format!("cuwhy: {}", printable(&report.program))
    };
    let page = html! { html lang="en" {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(POLICY);
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(include_str!("page.css"))) }
        }
        body { main {
            h1 { (title) }
            @if report.findings.len() > 1 { nav aria-label="Findings" { ol { @for (index, it) in report.findings.iter().enumerate() {
                li { a href={ "#finding-" (index + 1) } { (prose(&headline(it))) } }
            } } } }
            @for (index, it) in report.findings.iter().enumerate() { (finding(index, it)) }
            footer {
                p { (prose(&report.abandoned.as_ref().map_or_else(|| closing_line(report), |it| format!("the run was stopped: {it}")))) }
                @for fact in &report.facts { p { (prose(fact)) } }
                @if !report.not_checked.is_empty() { p { "Not checked:" } ul { @for gap in &report.not_checked { li { (prose(gap)) } } } }
                p { (printable(&versions(report))) @if report.is_shared { ". Source, names, paths and output are left out." } }
            }
        } script { (PreEscaped(include_str!("page.js"))) } }
    } };
    format!("{START}{}\n", page.into_string())
}
