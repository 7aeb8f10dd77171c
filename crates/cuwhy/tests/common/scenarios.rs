//! Reads what the comments in a test program expect, and holds a report against that. See `programs/scenario.h`.

use cuwhy_evidence::Location;
use cuwhy_rules::Report;

use super::{build, diagnose, programs};

#[derive(Default)]
pub struct Scenario {
    pub name: String,
    /// `None` for a correct program.
    kind: Option<String>,
    words: Vec<String>,
    builds: Vec<String>,
    gap: Option<String>,
    causes: Vec<u32>,
    sites: Vec<u32>,
}

/// How much of a finding is compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Kind,
    /// An optimiser keeps lines, and loses some names.
    Lines,
    Words,
}

pub fn parse(source: &str) -> Vec<Scenario> {
    let (mut all, mut current) = (Vec::new(), Scenario::default());
    for (line, number) in source.lines().zip(1..) {
        if let Some((kind, words)) = line
            .strip_prefix("// expect ")
            .and_then(|rest| rest.split_once(": "))
        {
            (current.kind, current.words) = (
                Some(kind.into()),
                words.split("; ").map(Into::into).collect(),
            );
        } else if let Some(words) = line.strip_prefix("// not checked ") {
            current.gap = Some(words.into());
        } else if let Some(builds) = line.strip_prefix("// only ") {
            current.builds = builds.split(' ').map(Into::into).collect();
        } else if let Some((name, _)) = line
            .strip_prefix("SCENARIO(")
            .and_then(|rest| rest.split_once(')'))
        {
            current.name = name.into();
        }
        current
            .causes
            .extend(line.contains("@cause").then_some(number));
        current
            .sites
            .extend(line.contains("@site").then_some(number));
        if !current.name.is_empty() && !line.starts_with(' ') && line.ends_with('}') {
            all.push(std::mem::take(&mut current));
        }
    }
    assert!(!all.is_empty());
    all
}

/// Runs each of a program's scenarios that applies to the build.
pub fn assert_explained_when_emulated(file: &str, flags: &str, build_name: &str, detail: Detail) {
    let (program, source) = (
        build(file, flags),
        std::fs::read_to_string(programs().join(format!("{file}.cu"))).unwrap(),
    );
    let complaint = |scenario: &Scenario| {
        let arguments = [
            "--emulate",
            "env",
            "-u",
            "CUDA_VISIBLE_DEVICES",
            program.to_str().unwrap(),
            &scenario.name,
        ];
        scenario.complaint(&diagnose(&programs(), &arguments).1, detail)
    };
    let complaints: Vec<_> = parse(&source)
        .iter()
        .filter(|it| it.applies_to(build_name))
        .filter_map(complaint)
        .collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

impl Scenario {
    pub fn applies_to(&self, build: &str) -> bool {
        self.builds.is_empty() || self.builds.iter().any(|it| it == build)
    }

    /// What is wrong with the report, followed by the report.
    pub fn complaint(&self, report: &Report, detail: Detail) -> Option<String> {
        let shown = anstream::adapter::strip_str(&cuwhy_report::terminal::render(report, false))
            .to_string();
        let misses = |lines: &[u32], found: &Option<Location>| {
            detail != Detail::Kind
                && !lines.is_empty()
                && found.as_ref().is_none_or(|at| !lines.contains(&at.line))
        };
        let said = |finding: &cuwhy_rules::Finding| {
            let labels = finding.labels.iter().map(|label| &label.text);
            [&finding.message]
                .into_iter()
                .chain(&finding.notes)
                .chain(labels)
                .chain(&finding.help)
                .cloned()
                .collect::<Vec<_>>()
                .join("\n")
        };
        let has_other_gaps = match self.gap.as_deref() {
            None => false,
            Some("nothing") => !report.not_checked.is_empty(),
            Some(words) => !report.not_checked.iter().any(|gap| gap.contains(words)),
        };
        let problem = match (&self.kind, report.findings.as_slice()) {
            _ if has_other_gaps => format!("expected as not checked: {:?}", self.gap),
            (None, []) if report.exit_status() == 0 => return None,
            (None, _) => "a false alarm, or a failed run".into(),
            (Some(kind), [first]) if first.kind.as_str() == kind && report.exit_status() != 0 => {
                match self
                    .words
                    .iter()
                    .find(|words| detail == Detail::Words && !said(first).contains(*words))
                {
                    _ if misses(&self.causes, &first.cause) => {
                        format!("the cause is on one of {:?}", self.causes)
                    }
                    _ if misses(&self.sites, &first.site) => {
                        format!("the site is on one of {:?}", self.sites)
                    }
                    Some(words) => format!("it never says {words:?}"),
                    None => return None,
                }
            }
            (Some(kind), _) => format!("expected one {kind}"),
        };
        Some(format!("=== {}: {problem}\n{shown}", self.name))
    }
}
