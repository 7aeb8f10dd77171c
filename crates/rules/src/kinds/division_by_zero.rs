use cuwhy_evidence::{Crash, TrailTopic, Trigger};

use crate::context::RunContext;
use crate::words::quoted;
use crate::{Finding, Kind, trail};

pub(super) const EXPLANATION: &str = "\
An integer was divided by zero.

The shell calls this a \"Floating point exception\", but only integers cause it, with / or %.

    int blocks = (n + threads - 1) / threads;  // dies here if threads is 0

Find out why the divisor is 0. In CUDA programs it is often a device property that a failed call never filled in.";

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let Trigger::Division {
        divisor: Some(0),
        name,
    } = &crash.trigger
    else {
        return None;
    };
    let divisor = quoted(name.as_deref(), "a value");
    let message = text!("an integer is divided by {divisor}, which is 0");
    let mut finding = Finding::new(Kind::DivisionByZero, message, &crash.stack);
    let site = crash.stack.user_location();
    finding.mark(context.sources.label(site, &["/", "%"], "divided here"));
    finding.note("the shell calls this a floating point exception, but only integers cause it");
    finding.advise("find out why the divisor is 0, or test it before dividing");
    if let Some(origin) = crash.trail.origin(TrailTopic::Value) {
        trail::blame_number(&mut finding, origin, context.sources);
    }
    Some(finding)
}
