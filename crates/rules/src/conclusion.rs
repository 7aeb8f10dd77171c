//! The last steps of every report: leaves out what is allowed, and adds the source that it needs.

use std::collections::BTreeMap;

use cuwhy_evidence::{Gap, Source};
use sha2::{Digest, Sha256};

use crate::source::Sources;
use crate::{Allowance, Finding, Report, details, gaps};

pub fn hash_of_source(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

impl Report {
    pub fn leave_out(&mut self, allowances: &[Allowance]) {
        self.allow(|finding| allowances.iter().any(|allowance| allowance.covers(finding)));
    }

    pub fn add_gap(&mut self, gap: &Gap) {
        self.not_checked.push(gaps::sentence(gap));
    }

    fn allow(&mut self, is_allowed: impl Fn(&Finding) -> bool) {
        let before = self.findings.len();
        self.findings.retain(|finding| !is_allowed(finding));
        let left_out = before - self.findings.len();
        self.allowed = self.allowed.saturating_add(left_out as u64);
    }

    pub(crate) fn conclude(
        &mut self,
        sources: &Sources,
        texts: &BTreeMap<String, Source>,
        allowances: &[Allowance],
    ) {
        self.leave_out(allowances);
        self.allow(|finding| {
            let mut lines = finding.cause.iter().chain(&finding.site);
            lines.any(|line| sources.allows(line, finding.kind.as_str()))
        });
        self.versions.cuwhy = env!("CARGO_PKG_VERSION").into();
        for finding in &mut self.findings {
            finding.excerpts = details::excerpts(finding, sources);
            if !finding.repairs.is_empty()
                && let Some(cause) = &finding.cause
                && let Some(Source::Text(text)) = texts.get(&cause.file)
                && !self.source_hashes.contains_key(&cause.file)
            {
                self.source_hashes
                    .insert(cause.file.clone(), hash_of_source(text));
            }
        }
    }
}
