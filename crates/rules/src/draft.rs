//! Findings that come from reading a program rather than from running it.

use std::collections::BTreeMap;

use cuwhy_evidence::{Location, Source};

use crate::source::Sources;
use crate::{Allowance, Finding, Picture, Repair, Report, SCHEMA, Severity};

/// A line, the words on it to point at, and what to say of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub at: Location,
    pub word: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub kind: &'static str,
    pub severity: Severity,
    pub message: String,
    /// The first is the cause.
    pub marks: Vec<Mark>,
    pub site: Option<Location>,
    pub function: Option<String>,
    pub notes: Vec<String>,
    pub help: Option<String>,
    pub repairs: Vec<Repair>,
    pub picture: Option<Picture>,
}

impl Draft {
    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn mark(mut self, at: &Location, word: &str, text: impl Into<String>) -> Self {
        self.marks.push(Mark {
            at: at.clone(),
            word: word.into(),
            text: text.into(),
        });
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    pub fn graded(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn repair(mut self, repair: Repair) -> Self {
        self.repairs.push(repair);
        self
    }

    pub fn drawn(self, picture: Option<Picture>) -> Self {
        Self { picture, ..self }
    }

    fn finish(self, sources: &Sources) -> Finding {
        let Self {
            kind,
            severity,
            message,
            notes,
            help,
            function,
            ..
        } = self;
        let cause = self.marks.first().map(|mark| mark.at.clone());
        let site = self.site.or(cause.clone());
        let mut finding = Finding {
            kind: kind.to_owned().into(),
            severity,
            message,
            notes,
            help,
            function,
            cause,
            site,
            ..Finding::default()
        };
        self.marks
            .into_iter()
            .for_each(|mark| finding.mark(sources.label(Some(&mark.at), &[&mark.word], mark.text)));
        finding.pictures.extend(self.picture);
        for repair in self.repairs {
            if repair.needs_syntax() {
                finding.repairs.push(repair)
            } else {
                finding.repair(sources, &repair)
            }
        }
        finding
    }
}

impl Report {
    /// `files` is how many were read.
    pub fn of_drafts(
        drafts: Vec<Draft>,
        texts: &BTreeMap<String, Source>,
        files: u64,
        allowances: &[Allowance],
    ) -> Self {
        let sources = Sources::new(texts);
        let findings = drafts
            .into_iter()
            .map(|draft| draft.finish(&sources))
            .collect();
        let mut report = Self {
            schema: SCHEMA,
            checked_files: Some(files),
            findings,
            ..Self::default()
        };
        report.conclude(&sources, texts, allowances);
        report
    }
}
