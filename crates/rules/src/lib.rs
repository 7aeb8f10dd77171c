//! Evidence in, findings out. No I/O.
//!
//! A rule says only what the evidence shows, marks a guess with "probably", and otherwise stays silent.

mod circumstances;
mod cuda_errors;
mod details;
mod diagnosis;
mod draft;
mod finding;
mod gaps;
mod kernel;
mod kinds;
mod lost_allocation;
mod picture;
mod ranks;
mod reading;
mod repairs;
mod source;
mod words;

pub use cuda_errors::is_result_name;
pub use draft::{Draft, Mark};
pub use finding::{
    Edit, Excerpt, Finding, Grade, Label, PastCall, Report, SCHEMA, Severity, Variable, Versions,
};
pub use kinds::Kind;
pub use kinds::unchecked_kernel::unchecked_kernels;
pub use picture::{Picture, Step};
pub use ranks::{merge, rank_list};
pub use repairs::{Repair, heap_array, result_test};
pub use words::{cuda_version, line, number, plural, short_name, signal_name, size};

use std::collections::BTreeMap;

use cuwhy_evidence::{Evidence, KernelFault, Process, Source};
use sha2::{Digest, Sha256};

/// Findings of one kind that the user accepts, anywhere or in one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    kind: Kind,
    function: Option<String>,
}

impl std::str::FromStr for Allowance {
    type Err = String;

    /// `KIND` or `KIND:FUNCTION`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, function) = text
            .split_once(':')
            .map_or((text, None), |(kind, function)| {
                (kind, Some(function.into()))
            });
        Ok(Self {
            kind: Kind::named(kind)?,
            function,
        })
    }
}

impl Allowance {
    pub fn is_about_kernels(&self) -> bool {
        diagnosis::KERNEL_ACCESS_KINDS.contains(&self.kind)
    }

    pub fn covers_fault(&self, fault: &KernelFault) -> bool {
        let (process, no_files) = (Process::default(), Default::default());
        let context = diagnosis::Context {
            process: &process,
            sources: &source::Sources::new(&no_files),
            ended_badly: false,
            was_emulated: false,
        };
        self.covers(&diagnosis::of_kernel(&context, fault))
    }

    fn covers(&self, finding: &Finding) -> bool {
        let is_named = |name: &str| {
            let plain = name.split('<').next().unwrap_or(name);
            self.function.as_deref().is_none_or(|it| {
                [name, plain, plain.rsplit("::").next().unwrap_or(plain)].contains(&it)
            })
        };
        let kernel = finding.kernel.as_deref();
        self.kind == finding.kind
            && (is_named(finding.function.as_deref().unwrap_or_default())
                || kernel.is_some_and(is_named))
    }
}

pub fn hash_of_source(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

impl Report {
    pub fn leave_out(&mut self, allowances: &[Allowance]) {
        self.keep(|finding| !allowances.iter().any(|it| it.covers(finding)));
    }

    fn keep(&mut self, is_kept: impl Fn(&Finding) -> bool) {
        let before = self.findings.len();
        self.findings.retain(is_kept);
        self.allowed = self
            .allowed
            .saturating_add((before - self.findings.len()) as u64);
    }

    fn conclude(
        &mut self,
        sources: &source::Sources,
        texts: &BTreeMap<String, Source>,
        allowances: &[Allowance],
    ) {
        self.leave_out(allowances);
        self.keep(|finding| {
            ![&finding.cause, &finding.site]
                .into_iter()
                .flatten()
                .any(|at| sources.allows(at, finding.kind.as_str()))
        });
        self.versions.cuwhy = env!("CARGO_PKG_VERSION").into();
        self.findings
            .iter_mut()
            .for_each(|finding| finding.excerpts = details::excerpts(finding, sources));
        let mendable = self
            .findings
            .iter()
            .filter(|finding| !finding.repairs.is_empty());
        for file in mendable
            .filter_map(|finding| finding.cause.as_ref())
            .map(|at| &at.file)
        {
            if let Some(Source::Text(text)) = texts.get(file) {
                self.source_hashes
                    .entry(file.clone())
                    .or_insert_with(|| hash_of_source(text));
            }
        }
    }
}

pub fn diagnose(evidence: &Evidence, allowances: &[Allowance]) -> Report {
    let sources = source::Sources::new(&evidence.sources);
    let mut failures = evidence.processes.iter().flat_map(|it| &it.failures);
    let mut report = Report {
        schema: SCHEMA,
        program: evidence.program.clone(),
        ending: evidence.ending,
        totals: evidence.totals,
        was_emulated: evidence.was_emulated,
        lacked_a_gpu: !evidence.was_emulated
            && failures.any(|it| cuda_errors::is_for_want_of_a_gpu(it.error())),
        abandoned: evidence.abandoned.clone(),
        findings: diagnosis::findings(evidence, &sources)
            .into_iter()
            .chain(kinds::timeout::describe(evidence, &sources))
            .collect(),
        versions: Versions {
            driver: evidence.processes.iter().find_map(|it| it.driver.version),
            runtime: evidence
                .processes
                .iter()
                .find_map(|it| it.driver.runtime_version),
            ..Versions::default()
        },
        ..Report::default()
    };
    report.conclude(&sources, &evidence.sources, allowances);
    Report {
        not_checked: gaps::not_checked(evidence, &report.findings),
        ..report
    }
}
