//! Findings that the user accepts.

use std::collections::BTreeMap;
use std::str::FromStr;

use cuwhy_evidence::{KernelFault, Process, Work, contain};

use crate::context::RunContext;
use crate::diagnosis::Diagnosis;
use crate::functions::plain_function;
use crate::kinds::{KERNEL_ACCESS_KINDS, RULES};
use crate::source::Sources;
use crate::{Finding, Kind};

/// Findings of one kind, anywhere or in one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    kind: Kind,
    function: Option<String>,
}

impl FromStr for Allowance {
    type Err = String;

    /// `KIND` or `KIND:FUNCTION`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, function) = match text.split_once(':') {
            Some((kind, function)) => (kind, Some(function.into())),
            None => (text, None),
        };
        let kind = Kind::named(kind)?;
        Ok(Self { kind, function })
    }
}

impl Allowance {
    pub fn is_about_kernels(&self) -> bool {
        KERNEL_ACCESS_KINDS.contains(&self.kind)
    }

    /// Asked while the program runs, so only the fault itself is known.
    pub fn covers_fault(&self, fault: &KernelFault) -> bool {
        let no_files = BTreeMap::new();
        let context = RunContext {
            process: &Process::default(),
            sources: &Sources::new(&no_files),
            ended_badly: false,
            was_emulated: false,
        };
        // A fault that is not allowed is diagnosed again for the report, which tells of any gap.
        let work = Work::Analysis("a kernel's fault".into());
        let finding = contain(work, || Diagnosis::new(&context, &RULES).of_kernel(fault));
        finding.is_ok_and(|finding| self.covers(&finding))
    }

    pub(crate) fn covers(&self, finding: &Finding) -> bool {
        if self.kind != finding.kind {
            return false;
        }
        let Some(allowed) = self.function.as_deref() else {
            return true;
        };
        let is_allowed = |name: &String| {
            let without_arguments = name.split('<').next().unwrap_or(name);
            [name, without_arguments, plain_function(name)].contains(&allowed)
        };
        finding
            .function
            .iter()
            .chain(&finding.kernel)
            .any(is_allowed)
    }
}
