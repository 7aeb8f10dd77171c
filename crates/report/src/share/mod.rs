//! A report that is safe to post: it keeps all that explains the bug, but for names and data.
//!
//! It is built anew, from numbers, from cuwhy's own words, and from names that are on a list. Each
//! struct is written out in full, so that a new field does not compile until it has been thought about.

mod code;
mod names;
mod numbers;
mod pictures;
mod public;
mod sentences;

use cuwhy_evidence::{Frame, Location, Stack};
use cuwhy_rules::{
    Finding, Kind, Label, PastCall, Picture, Report, Sort, Text, TrailLine, Versions,
    is_result_name,
};

use self::code::CodeContext;
use self::names::{Names, Noun};
use self::numbers::is_plain;
use self::sentences::measures_in;
use crate::captions::caption;

/// It stands for a value or a text.
const LEFT_OUT: &str = "…";
/// For a report whose sentences came without their marks.
const UNWORDED: &str =
    "its wording is left out, since the report was edited or is from an earlier cuwhy";

fn role(finding: &Finding, at: &Location) -> &'static str {
    match (
        finding.cause.as_ref() == Some(at),
        finding.site.as_ref() == Some(at),
    ) {
        (true, true) => "the line to change, and where it goes wrong",
        (true, false) => "the line to change",
        (false, true) => "where it goes wrong",
        (false, false) => "a related line",
    }
}

impl Names {
    fn optional_location(&mut self, at: &Option<Location>) -> Option<Location> {
        at.as_ref().map(|at| self.location(at))
    }

    fn optional_function(&mut self, name: &Option<String>) -> Option<String> {
        name.as_ref().map(|name| self.function(name))
    }

    /// Those of which anything is left.
    fn sentences<'t>(&mut self, texts: impl IntoIterator<Item = &'t Text>) -> Vec<Text> {
        let worded = texts.into_iter().filter(|text| !text.is_all_data());
        worded.map(|text| self.sentence(text)).collect()
    }

    fn frame(&mut self, frame: &Frame) -> Frame {
        Frame {
            function: self.optional_function(&frame.function),
            location: if frame.is_users {
                self.optional_location(&frame.location)
            } else {
                None
            },
            module: self.module(&frame.module),
            // Outside any module it is a value that the program jumped to.
            offset: if frame.module.is_empty() {
                0
            } else {
                frame.offset
            },
            is_users: frame.is_users,
        }
    }

    /// A constant on the line stays if it is a factor of a size or an index that is said of that line.
    fn source_line(&mut self, finding: &Finding, at: &Location, code: &str) -> String {
        let mut measures = Vec::new();
        // On a line that indexes an array, a constant outside the brackets may be one of its values.
        if !code.contains('[') {
            for step in finding.trail.iter().filter(|step| step.at == *at) {
                measures.extend(measures_in(&step.text));
            }
            // What is said of the access itself is about the whole array.
            if finding.site.as_ref() != Some(at) {
                for label in finding.labels.iter().filter(|label| label.at == *at) {
                    measures.extend(measures_in(&label.text));
                }
            }
        }
        let context = CodeContext {
            is_python: at.file.ends_with(".py"),
            measures,
        };
        self.code(code, Noun::Variable, &context)
    }

    fn label(&mut self, finding: &Finding, label: &Label) -> Label {
        let code = label
            .code
            .as_ref()
            .map(|code| self.source_line(finding, &label.at, code));
        Label {
            at: self.location(&label.at),
            text: if label.text.is_all_data() {
                role(finding, &label.at).into()
            } else {
                self.sentence(&label.text)
            },
            span: 0..code.as_ref().map_or(0, String::len),
            code,
            next_code: None,
        }
    }

    fn step(&mut self, finding: &Finding, step: &TrailLine) -> TrailLine {
        TrailLine {
            at: self.location(&step.at),
            topic: step.topic,
            code: step
                .code
                .as_ref()
                .map(|code| self.source_line(finding, &step.at, code)),
            text: self.sentence(&step.text),
        }
    }

    fn call(&mut self, call: &PastCall) -> PastCall {
        PastCall {
            function: self.function(&call.function),
            result: if is_result_name(&call.result) {
                call.result.clone()
            } else {
                "an error".into()
            },
            site: self.optional_location(&call.site),
            bytes: call.bytes.filter(|&bytes| is_plain(bytes)),
            kernel: self.optional_function(&call.kernel),
            went_wrong: call.went_wrong,
        }
    }

    fn pictures(&mut self, finding: &Finding) -> Vec<Picture> {
        let mut said = finding.notes.iter().chain([&finding.message]);
        let hides_a_value = said.any(|text| text.has(Sort::Data) && !text.is_all_data());
        let mut pictures = Vec::new();
        for picture in &finding.pictures {
            // It would show the index that the sentences leave out.
            if !(hides_a_value && matches!(picture, Picture::Buffer { .. })) {
                pictures.extend(self.picture(picture));
            }
        }
        pictures
    }

    fn finding(&mut self, finding: &Finding) -> Finding {
        // A name that this build does not know could be anything.
        let kind = if finding.kind.is_known() {
            finding.kind.clone()
        } else {
            Kind::Unknown("unknown".into())
        };
        let is_worded = !finding.message.is_all_data();
        let message = if is_worded {
            self.sentence(&finding.message)
        } else {
            UNWORDED.into()
        };
        let labels = finding
            .labels
            .iter()
            .map(|label| self.label(finding, label))
            .collect();
        let trail = finding
            .trail
            .iter()
            .map(|step| self.step(finding, step))
            .collect();
        let mut notes = self.sentences(&finding.notes);
        let pictures = self.pictures(finding);
        if !is_worded {
            notes.extend(pictures.iter().map(|picture| Text::own(caption(picture))));
        }
        Finding {
            kind,
            severity: finding.severity,
            message,
            notes,
            cause: self.optional_location(&finding.cause),
            site: self.optional_location(&finding.site),
            function: self.optional_function(&finding.function),
            kernel: self.optional_function(&finding.kernel),
            labels,
            help: self.sentences(&finding.help).pop(),
            trail,
            edits: Vec::new(),
            fix: None,
            repairs: Vec::new(),
            stack: Stack(
                finding
                    .stack
                    .0
                    .iter()
                    .map(|frame| self.frame(frame))
                    .collect(),
            ),
            variables: Vec::new(),
            pictures,
            excerpts: Vec::new(),
            recent_calls: finding
                .recent_calls
                .iter()
                .map(|call| self.call(call))
                .collect(),
            buffered_stdout: None,
            ended_the_run: finding.ended_the_run,
            ranks: finding.ranks.clone(),
            may_be_a_consequence: false,
            block: None,
        }
    }

    fn gaps(&mut self, gaps: &[Text]) -> Vec<Text> {
        let mut shared = self.sentences(gaps);
        if shared.len() < gaps.len() {
            shared.push("something that only the whole report names".into());
        }
        shared
    }
}

/// Only its numbers.
fn plain_version(version: &str) -> String {
    let parts = version
        .split('.')
        .take(3)
        .map_while(|part| part.parse::<u16>().ok());
    let parts: Vec<_> = parts.map(|part| part.to_string()).collect();
    parts.join(".")
}

pub fn redacted(report: &Report) -> Report {
    let mut names = Names::default();
    // The user's own functions get the first numbers, and are then known as functions in code too.
    for frame in report.findings.iter().flat_map(|finding| &finding.stack.0) {
        if frame.is_users {
            names.optional_function(&frame.function);
        }
    }
    Report {
        schema: report.schema,
        program: "program".into(),
        ending: report.ending,
        totals: report.totals,
        was_emulated: report.was_emulated,
        lacked_a_gpu: report.lacked_a_gpu,
        abandoned: report
            .abandoned
            .as_ref()
            .map(|_| "it uses something that is not emulated".into()),
        findings: report
            .findings
            .iter()
            .map(|finding| names.finding(finding))
            .collect(),
        survived_failures: report
            .survived_failures
            .iter()
            .map(|call| names.call(call))
            .collect(),
        allowed: report.allowed,
        not_checked: names.gaps(&report.not_checked),
        checked_files: report.checked_files,
        facts: Vec::new(),
        source_hashes: Default::default(),
        versions: Versions {
            cuwhy: plain_version(&report.versions.cuwhy),
            driver: report.versions.driver,
            runtime: report.versions.runtime,
        },
        is_shared: true,
        lacked_lines: report.lacked_lines,
        marks: Default::default(),
    }
}
