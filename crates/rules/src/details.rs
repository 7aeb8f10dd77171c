//! What a finding carries for a person to look through: variables, the last calls, and the lines round its marks.

use std::collections::BTreeSet;

use cuwhy_cuda::Error;
use cuwhy_evidence::{Call, Launch, Location, Moment, Process, Role};

use crate::context::has_no_library_between;
use crate::source::Sources;
use crate::{Excerpt, Finding, PastCall, ShownVariable, cuda_errors, words};

const CONTEXT_LINES: u32 = 3;

pub(crate) fn past_call(call: &Call) -> PastCall {
    PastCall {
        function: call.function.clone(),
        result: cuda_errors::result_name(call.result.unwrap_or(0)),
        site: call.stack.user_location().cloned(),
        bytes: call.argument("size").or(call.argument("count")),
        kernel: words::kernel_in_stack(&call.stack).map(String::from),
        went_wrong: false,
    }
}

/// Of the program's own calls, one for each line.
pub(crate) fn first_failures(processes: &[Process]) -> Vec<PastCall> {
    const SHOWN: usize = 2;
    let mut calls: Vec<PastCall> = Vec::new();
    for failure in processes.iter().flat_map(|process| &process.failures) {
        let call = past_call(&failure.call);
        let is_new = calls
            .iter()
            .all(|known| known.site != call.site || known.function != call.function);
        if is_new
            && calls.len() < SHOWN
            && failure.call.role != Role::LastError
            && has_no_library_between(&failure.call)
        {
            calls.push(call);
        }
    }
    calls
}

/// `call` is the one that the finding is about, unless it is about a crash.
pub(crate) fn add(finding: &mut Finding, process: &Process, call: Option<&Call>) {
    // A launch is made inside a function of nvcc's, which bears the kernel's line.
    let innermost = if finding.kernel.is_some() { 2 } else { 1 };
    let mut moments = process.moments.iter().filter(|moment| {
        let mut frames = moment.frames.iter().take(innermost);
        frames.any(|(frame, _)| finding.stack.0.contains(frame))
    });
    let moment = if call.is_some() {
        moments.next()
    } else {
        moments.next_back()
    };
    if let Some(moment) = moment {
        add_variables(finding, moment);
    }
    add_recent_calls(finding, moment.or(process.moments.first()), call);
}

fn add_variables(finding: &mut Finding, moment: &Moment) {
    let mut shown_depths = Vec::new();
    for (frame, locals) in &moment.frames {
        // The calls of a recursion are all at one place, so each takes the next that is free.
        let stack = &finding.stack.0;
        let is_it = |depth: &usize| stack[*depth] == *frame && !shown_depths.contains(depth);
        let Some(depth) = (0..stack.len()).find(is_it) else {
            continue;
        };
        shown_depths.push(depth);
        for local in locals.iter().cloned() {
            finding.variables.push(ShownVariable {
                frame: depth,
                local,
            });
        }
    }
}

fn add_recent_calls(finding: &mut Finding, moment: Option<&Moment>, own_call: Option<&Call>) {
    let mut calls: Vec<&Call> = moment.iter().flat_map(|moment| &moment.calls).collect();
    if let Some(own) = own_call {
        // A kernel's own launch is added by `add_launch`, since it may not have returned yet.
        let is_of_a_kernel = finding.kernel.is_some();
        calls.retain(|call| {
            call.sequence < own.sequence || call.sequence == own.sequence && !is_of_a_kernel
        });
        let is_missing = calls.last().is_none_or(|last| last.sequence < own.sequence);
        if is_missing && own.result.is_some() {
            calls.push(own);
        }
    }
    if calls.len() > finding.recent_calls.len() {
        finding.recent_calls = calls.into_iter().map(past_call).collect();
    }
}

/// Ends a finding's calls with the launch of the kernel that it is about.
pub(crate) fn add_launch(finding: &mut Finding, launch: &Launch) {
    if finding
        .recent_calls
        .last()
        .is_some_and(|call| call.went_wrong)
    {
        return;
    }
    finding.recent_calls.push(PastCall {
        function: "cudaLaunchKernel".into(),
        result: Error::SUCCESS_NAME.into(),
        site: launch.stack.user_location().cloned(),
        bytes: None,
        kernel: finding.kernel.clone(),
        went_wrong: true,
    });
}

pub(crate) fn excerpts(finding: &Finding, sources: &Sources) -> Vec<Excerpt> {
    let mut wanted = BTreeSet::new();
    let labelled = finding.labels.iter().map(|label| &label.at);
    for at in labelled.chain(finding.trail.iter().map(|step| &step.at)) {
        let first = at.line.saturating_sub(CONTEXT_LINES);
        let last = at.line.saturating_add(CONTEXT_LINES);
        for line in first..=last {
            wanted.insert(Location {
                line,
                file: at.file.clone(),
            });
        }
    }
    let mut excerpts: Vec<Excerpt> = Vec::new();
    for at in wanted {
        let Some(text) = sources.text(&at).map(String::from) else {
            continue;
        };
        if let Some(last) = excerpts.last_mut()
            && last.at.file == at.file
            && last.at.line + last.lines.len() as u32 == at.line
        {
            last.lines.push(text);
        } else {
            excerpts.push(Excerpt {
                at,
                lines: vec![text],
            });
        }
    }
    excerpts
}
