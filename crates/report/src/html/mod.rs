//! The report as one page that needs nothing else. `maud` escapes every value that goes into it.

mod calls;
mod finding;
mod frames;
mod no_finding;
mod pictures;
mod source;
mod trail;

use cuwhy_rules::{Report, line};
use maud::{Markup, PreEscaped, html};

use crate::phrases::{SHARED_NOTICE, headline, severity, verdict, versions};
use crate::terminal::printable;

pub(crate) const START: &str = "<!DOCTYPE html><!-- cuwhy report -->";
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
const STYLE: &str = concat!(include_str!("page.css"), include_str!("pictures.css"));

/// What is in backticks becomes code.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in printable(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn list_of_findings(report: &Report) -> Markup {
    html! {
        nav aria-label="Findings" {
            @for (number, finding) in (1..).zip(&report.findings) {
                a href={ "#finding-" (number) } class=(severity(finding)) {
                    span.kind { (number) ". " (severity(finding)) }
                    @if let Some(at) = finding.main_line() { " " b { (printable(&line(at))) } }
                    " " (prose(&headline(finding)))
                }
            }
        }
    }
}

fn footer(report: &Report) -> Markup {
    html! {
        footer {
            @if !report.findings.is_empty() { p { (prose(&verdict(report))) } }
            @for fact in &report.facts { p { (prose(fact)) } }
            @if !report.not_checked.is_empty() {
                p { "Not checked:" }
                ul { @for gap in &report.not_checked { li { (prose(gap)) } } }
            }
            p {
                (printable(&versions(report)))
                @if report.is_shared { "; " (SHARED_NOTICE) }
            }
        }
    }
}

pub fn render(report: &Report) -> String {
    let title = if report.program.is_empty() {
        "cuwhy check".into()
    } else {
        format!("cuwhy: {}", printable(&report.program))
    };
    let count = report.findings.len();
    let page = html! {
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                main {
                    h1 { (title) }
                    @if count == 0 { (no_finding::article(report)) }
                    @if count > 1 { (list_of_findings(report)) }
                    @for (number, finding) in (1..).zip(&report.findings) {
                        (finding::article(finding, number, count))
                    }
                    (footer(report))
                }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    format!("{START}{}\n", page.into_string())
}
