//! The report as SARIF 2.1.0. That gets uploaded, so it has none of the program's output, values or addresses.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use cuwhy_evidence::{Location, file_name};
use cuwhy_rules::{Finding, Grade, Kind, Report, Severity};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::json;
use crate::phrases::{heading, with_ranks};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');
/// Their messages quote the program's memory.
const QUOTING: [Kind; 5] = [
    Kind::UncaughtException,
    Kind::UnexplainedCrash,
    Kind::HostAssert,
    Kind::DeviceAssert,
    Kind::TeardownOrder,
];

/// Keys are in order, which puts this near the start.
pub(crate) fn is_ours(head: &str) -> bool {
    head.contains("\"generator\": \"cuwhy\"")
}

fn message(text: &str) -> Value {
    let mut parts = text.split("0x");
    let first = parts.next().unwrap_or_default().to_owned();
    let text = parts.fold(first, |text, part| {
        text + "0x..." + part.trim_start_matches(|it: char| it.is_ascii_hexdigit())
    });
    // Brackets would start a link, and braces a placeholder.
    json!({ "text": text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}") })
}

/// Code scanning takes a path from the root of the repository, wherever in that cuwhy ran.
struct Paths {
    here: PathBuf,
    root: PathBuf,
}

impl Paths {
    fn find() -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let root = here
            .ancestors()
            .find(|folder| folder.join(".git").exists())
            .unwrap_or(&here)
            .to_owned();
        Self { here, root }
    }

    fn artifact(&self, file: &str) -> Value {
        let goes_up = Path::new(file)
            .components()
            .any(|part| part == Component::ParentDir);
        // A file that is not here is a stand-in, or is from a report that was made somewhere else.
        let name = match self.here.join(file).canonicalize() {
            Ok(real) => file_name(&real, &self.root),
            Err(_) if goes_up => file_name(&without_ways_up(&self.here.join(file)), &self.root),
            Err(_) => file.to_owned(),
        };
        let path = utf8_percent_encode(&name, ESCAPED);
        if name.starts_with('/') {
            json!({ "uri": format!("file://{path}") })
        } else {
            json!({ "uri": path.to_string(), "uriBaseId": "%SRCROOT%" })
        }
    }

    fn location(&self, at: &Location) -> Value {
        let region = json!({ "startLine": at.line.max(1) });
        json!({ "physicalLocation": { "artifactLocation": self.artifact(&at.file), "region": region } })
    }
}

fn without_ways_up(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// GitHub rejects a whole file for one result with no place. So one with no line is put at the start of its program.
fn place(report: &Report, finding: &Finding) -> Location {
    if let Some(at) = finding.main_line() {
        return at.clone();
    }
    let module = finding
        .stack
        .user_frame()
        .map_or("", |frame| frame.module.as_str());
    let file = [report.program.as_str(), module]
        .into_iter()
        .find(|name| !name.is_empty())
        .unwrap_or("program");
    Location {
        file: file.trim_start_matches("./").into(),
        line: 1,
    }
}

fn fixes(finding: &Finding, paths: &Paths) -> Vec<Value> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for edit in &finding.edits {
        let (changed, text) = edit.change();
        let region = json!({ "startLine": edit.at.line.max(1), "startColumn": changed.start + 1, "endColumn": changed.end + 1 });
        files
            .entry(&edit.at.file)
            .or_default()
            .push(json!({ "deletedRegion": region, "insertedContent": { "text": text } }));
    }
    let changes: Vec<_> = files
        .into_iter()
        .map(|(file, replacements)| json!({ "artifactLocation": paths.artifact(file), "replacements": replacements }))
        .collect();
    let grade = if finding.fix == Some(Grade::Safe) {
        ""
    } else {
        " (needs review)"
    };
    let description = message(&format!(
        "{}{grade}",
        finding.help.as_deref().unwrap_or("a suggested change")
    ));
    Vec::from_iter(
        (!changes.is_empty())
            .then(|| json!({ "description": description, "artifactChanges": changes })),
    )
}

/// Oldest first, as a viewer steps through them. The run's values stay out.
fn code_flows(finding: &Finding, paths: &Paths) -> Vec<Value> {
    let mut flows = Vec::new();
    for steps in finding
        .trail
        .chunk_by(|first, second| first.topic == second.topic)
    {
        let topic = message(heading(steps[0].topic));
        let mut locations = Vec::new();
        for step in steps.iter().rev() {
            let mut location = paths.location(&step.at);
            location["message"] = topic.clone();
            let is_cause = finding.cause.as_ref() == Some(&step.at);
            let importance = if is_cause { "essential" } else { "important" };
            locations.push(json!({ "location": location, "importance": importance }));
        }
        flows.push(json!({ "message": topic, "threadFlows": [{ "locations": locations }] }));
    }
    flows
}

fn result(report: &Report, finding: &Finding, paths: &Paths) -> Value {
    let summary = QUOTING
        .contains(&finding.kind)
        .then(|| finding.kind.summary());
    let help = finding
        .help
        .as_ref()
        .map(|it| format!("\nhelp: {it}"))
        .unwrap_or_default();
    let related = finding.labels.iter().enumerate().map(|(id, label)| {
        let mut related = paths.location(&label.at);
        related["id"] = id.into();
        related["message"] = message(
            Some(label.text.as_str())
                .filter(|it| summary.is_none() && !it.is_empty())
                .unwrap_or("here"),
        );
        related
    });
    json!({
        "ruleId": finding.kind,
        "level": match finding.severity { Severity::Error => "error", Severity::Warning => "warning", Severity::Advice => "note" },
        "message": message(&format!("{}{help}", with_ranks(finding, summary.unwrap_or(&finding.message)))),
        "locations": [paths.location(&place(report, finding))],
        "relatedLocations": related.collect::<Vec<_>>(),
        "codeFlows": code_flows(finding, paths),
        "fixes": fixes(finding, paths),
    })
}

pub fn render(report: &Report) -> String {
    // In a shared report a name that happens to be a file's must not become that file's path.
    let paths = if report.is_shared {
        Paths {
            here: "/dev/null".into(),
            root: PathBuf::new(),
        }
    } else {
        Paths::find()
    };
    let kinds = Kind::ALL
        .iter()
        .filter(|kind| report.findings.iter().any(|finding| finding.kind == **kind));
    let rules = kinds.map(
        |kind| json!({ "id": kind, "shortDescription": { "text": kind.summary() }, "help": { "text": kind.explanation() } }),
    );
    let gaps = report
        .not_checked
        .iter()
        .map(|it| format!("not checked: {it}"))
        .chain(report.abandoned.clone());
    let notifications: Vec<_> = gaps
        .map(|it| json!({ "level": "note", "message": message(&it) }))
        .collect();
    json::render(&json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "properties": { "generator": "cuwhy" },
        "runs": [{
            "columnKind": "unicodeCodePoints",
            "invocations": [{ "executionSuccessful": report.abandoned.is_none(), "toolExecutionNotifications": notifications }],
            "results": report.findings.iter().map(|finding| result(report, finding, &paths)).collect::<Vec<_>>(),
            "tool": { "driver": { "name": "cuwhy", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Vec<_>>() } },
        }],
        "version": "2.1.0",
    }))
}
