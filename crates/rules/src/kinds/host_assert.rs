use std::collections::BTreeSet;

use cuwhy_evidence::Crash;

use crate::context::RunContext;
use crate::words::{code, data, number};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
An assert on the CPU found its condition false, and ended the program.

The assert is where the program noticed, and seldom the line to change. Look at where the values in its condition
come from.

If a CUDA call or a kernel had failed before, that is reported instead.";

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let (_, rest) = crash.abort_message.as_ref()?.split_once("Assertion `")?;
    let condition = rest.strip_suffix("' failed.")?;
    let message = text!("`assert({})` failed", code(condition));
    let mut finding = Finding::new(Kind::HostAssert, message, &crash.stack);
    let site = crash.stack.user_location();
    finding.mark(context.sources.label(site, &["assert"], "this is false"));
    let names: BTreeSet<_> = crate::source::names_in(condition).collect();
    for name in names {
        if let Some((_, value)) = crash.numbers.iter().find(|(known, _)| known == name) {
            finding.note(text!("`{}` is {}", code(name), data(number(*value))));
        }
    }
    finding.may_be_a_consequence = true;
    Some(finding)
}
