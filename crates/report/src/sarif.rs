//! The report as SARIF 2.1.0. That gets uploaded, so it has none of the program's output, values or addresses.

use std::collections::BTreeMap;

use cuwhy_evidence::Location;
use cuwhy_rules::{Finding, Grade, Kind, Report, Severity};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::json;
use crate::phrases::with_ranks;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// Their messages quote the program's memory.
const QUOTING: [&str; 5] =
    ["uncaught-exception", "unexplained-crash", "host-assert", "device-assert", "teardown-order"];

/// Keys are in order, which puts this near the start.
pub(crate) fn is_ours(head: &str) -> bool {
    head.contains("\"generator\": \"cuwhy\"")
}

fn message(text: &str) -> Value {
    let mut parts = text.split("0x");
    let first = parts.next().unwrap_or_default().to_owned();
    let text =
        parts.fold(first, |text, part| text + "0x..." + part.trim_start_matches(|it: char| it.is_ascii_hexdigit()));
    // Brackets would start a link, and braces a placeholder.
    json!({ "text": text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}") })
}

fn artifact(file: &str) -> Value {
    let path = utf8_percent_encode(file, ESCAPED);
    if file.starts_with('/') {
        json!({ "uri": format!("file://{path}") })
    } else {
        json!({ "uri": path.to_string(), "uriBaseId": "%SRCROOT%" })
    }
}

fn location(at: &Location) -> Value {
    json!({ "physicalLocation": { "artifactLocation": artifact(&at.file), "region": { "startLine": at.line.max(1) } } })
}

fn fixes(finding: &Finding) -> Vec<Value> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for edit in &finding.edits {
        let (changed, text) = edit.change();
        let region =
            json!({ "startLine": edit.at.line.max(1), "startColumn": changed.start + 1, "endColumn": changed.end + 1 });
        files
            .entry(&edit.at.file)
            .or_default()
            .push(json!({ "deletedRegion": region, "insertedContent": { "text": text } }));
    }
    let changes: Vec<_> = files
        .into_iter()
        .map(|(file, replacements)| json!({ "artifactLocation": artifact(file), "replacements": replacements }))
        .collect();
    let grade = if finding.fix == Some(Grade::Safe) { "" } else { " (needs review)" };
    let description = message(&format!("{}{grade}", finding.help.as_deref().unwrap_or("a suggested change")));
    Vec::from_iter((!changes.is_empty()).then(|| json!({ "description": description, "artifactChanges": changes })))
}

fn result(finding: &Finding) -> Value {
    let summary = Kind::named(&finding.kind).ok().filter(|it| QUOTING.contains(&it.name)).map(Kind::summary);
    let help = finding.help.as_ref().map(|it| format!("\nhelp: {it}")).unwrap_or_default();
    let related = finding.labels.iter().enumerate().map(|(id, label)| {
        let mut related = location(&label.at);
        related["id"] = id.into();
        related["message"] =
            message(Some(label.text.as_str()).filter(|it| summary.is_none() && !it.is_empty()).unwrap_or("here"));
        related
    });
    json!({
        "ruleId": finding.kind,
        "level": match finding.severity { Severity::Error => "error", Severity::Warning => "warning", Severity::Advice => "note" },
        "message": message(&format!("{}{help}", with_ranks(finding, summary.unwrap_or(&finding.message)))),
        "locations": Vec::from_iter(finding.cause.as_ref().or(finding.site.as_ref()).map(location)),
        "relatedLocations": related.collect::<Vec<_>>(),
        "fixes": fixes(finding),
    })
}

pub fn render(report: &Report) -> String {
    let kinds = cuwhy_rules::KINDS.iter().filter(|kind| report.findings.iter().any(|it| it.kind == kind.name));
    let rules = kinds.map(
        |it| json!({ "id": it.name, "shortDescription": { "text": it.summary() }, "help": { "text": it.explanation } }),
    );
    let gaps = report.not_checked.iter().map(|it| format!("not checked: {it}")).chain(report.abandoned.clone());
    let notifications: Vec<_> = gaps.map(|it| json!({ "level": "note", "message": message(&it) })).collect();
    json::render(&json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "properties": { "generator": "cuwhy" },
        "runs": [{
            "columnKind": "unicodeCodePoints",
            "invocations": [{ "executionSuccessful": report.abandoned.is_none(), "toolExecutionNotifications": notifications }],
            "results": report.findings.iter().map(result).collect::<Vec<_>>(),
            "tool": { "driver": { "name": "cuwhy", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Vec<_>>() } },
        }],
        "version": "2.1.0",
    }))
}
