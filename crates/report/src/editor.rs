//! The report as a compiler would print it, so that an editor can jump to each line.

use cuwhy_evidence::Location;
use cuwhy_rules::{Finding, Label, Report, Severity};

use crate::phrases::{heading, headline};
use crate::terminal::{self, printable};

/// Counts characters, from 1.
fn column_of(label: &Label) -> usize {
    let before = label
        .code
        .as_ref()
        .and_then(|code| code.get(..label.span.start));
    before.map_or(0, |before| before.chars().count()) + 1
}

/// That of its first mark, or else of its first word.
fn column_on(finding: &Finding, at: &Location) -> usize {
    if let Some(label) = finding.labels.iter().find(|label| label.at == *at) {
        return column_of(label);
    }
    let code = finding.source_line(at).unwrap_or_default();
    code.chars()
        .take_while(|character| character.is_whitespace())
        .count()
        + 1
}

fn place(at: &Location, column: usize) -> String {
    format!("{}:{}:{column}", at.file, at.line)
}

fn lines_of(finding: &Finding) -> Vec<String> {
    let severity = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Advice => "note",
    };
    let main = match finding.main_line() {
        Some(at) => place(at, column_on(finding, at)),
        None => "cuwhy".into(),
    };
    let mut lines = vec![format!(
        "{main}: {severity}: {} [{}]",
        headline(finding),
        finding.kind
    )];
    for label in finding.labels.iter().filter(|label| !label.text.is_empty()) {
        let place = place(&label.at, column_of(label));
        lines.push(format!("{place}: note: {}", label.text));
    }
    for step in &finding.trail {
        let place = place(&step.at, column_on(finding, &step.at));
        let colon = if step.text.is_empty() { "" } else { ": " };
        lines.push(format!(
            "{place}: note: trail, {}{colon}{}",
            heading(step.topic),
            step.text
        ));
    }
    for note in &finding.notes {
        lines.push(format!("{main}: note: {note}"));
    }
    if let Some(help) = &finding.help {
        lines.push(format!("{main}: note: help: {help}"));
    }
    lines
}

pub fn render(report: &Report, quiet: bool) -> String {
    let mut text = String::new();
    for line in report.findings.iter().flat_map(lines_of) {
        text += &printable(&line);
        text += "\n";
    }
    text + &terminal::ending(report, quiet)
}
