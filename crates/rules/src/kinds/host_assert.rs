use cuwhy_evidence::Crash;

use crate::diagnosis::Context;
use crate::words::number;
use crate::{Finding, Kind, reading};

pub(super) const EXPLANATION: &str = "\
An assert on the CPU found its condition false, and ended the program.

The assert is where the program noticed, and seldom the line to change. Look at where the values in its condition
come from.

If a CUDA call or a kernel had failed before, that is reported instead.";

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let condition = crash
        .abort_message
        .as_ref()?
        .split_once("Assertion `")?
        .1
        .strip_suffix("' failed.")?;
    let mut finding = Finding::new(
        Kind::HostAssert,
        format!("`assert({condition})` failed"),
        &crash.stack,
    );
    finding.mark(
        context
            .sources
            .label(crash.stack.user_location(), &["assert"], "this is false"),
    );
    let names: std::collections::BTreeSet<_> = reading::names_in(condition).collect();
    let values = names
        .into_iter()
        .filter_map(|name| crash.numbers.iter().find(|it| it.0 == name));
    finding
        .notes
        .extend(values.map(|(name, value)| format!("`{name}` is {}", number(*value))));
    Some(Finding {
        may_be_a_consequence: true,
        ..finding
    })
}
