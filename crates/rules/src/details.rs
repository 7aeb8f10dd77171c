//! What a finding carries for a person to look through: variables, the last calls, and the lines round its marks.

use cuwhy_evidence::{Call, Location, Process};

use crate::source::Sources;
use crate::{Excerpt, Finding, PastCall, Variable, cuda_errors};

const CONTEXT_LINES: u32 = 3;

pub(crate) fn past_call(call: &Call) -> PastCall {
    PastCall {
        function: call.function.clone(),
        result: cuda_errors::name(call.result.unwrap_or(0)),
        site: call.stack.user_location().cloned(),
        bytes: call.argument("size").or(call.argument("count")),
    }
}

/// `call` is the one that the finding is about, unless it is about a crash.
pub(crate) fn add(finding: &mut Finding, process: &Process, call: Option<&Call>) {
    let depth_of = |wanted| finding.stack.0.iter().position(|frame| frame == wanted);
    // A launch is made inside a function of nvcc's, which bears the kernel's line.
    let innermost = if finding.kernel.is_some() { 2 } else { 1 };
    let mut moments = process.moments.iter().filter(|it| {
        it.frames
            .iter()
            .take(innermost)
            .any(|(frame, _)| depth_of(frame).is_some())
    });
    let moment = if call.is_some() {
        moments.next()
    } else {
        moments.next_back()
    };
    let mut shown = Vec::new();
    for (frame, locals) in moment.iter().flat_map(|it| &it.frames) {
        // The calls of a recursion are all at one place.
        let Some(frame) = (0..finding.stack.0.len())
            .find(|it| finding.stack.0[*it] == *frame && !shown.contains(it))
        else {
            continue;
        };
        shown.push(frame);
        let variables = locals.iter().cloned().map(|it| Variable {
            frame,
            name: it.name,
            type_name: it.type_name,
            size: it.size,
            value: it.value,
        });
        finding.variables.extend(variables);
    }
    let is_early = |other: &&Call| call.is_none_or(|it| other.sequence <= it.sequence);
    let mut calls: Vec<_> = moment
        .or(process.moments.first())
        .iter()
        .flat_map(|it| &it.calls)
        .filter(is_early)
        .collect();
    calls.extend(call.filter(|it| {
        it.result.is_some() && calls.last().is_none_or(|last| last.sequence < it.sequence)
    }));
    if calls.len() > finding.recent_calls.len() {
        finding.recent_calls = calls.into_iter().map(past_call).collect();
    }
}

pub(crate) fn excerpts(finding: &Finding, sources: &Sources) -> Vec<Excerpt> {
    let around = |at: &Location| {
        at.line.saturating_sub(CONTEXT_LINES)..=at.line.saturating_add(CONTEXT_LINES)
    };
    let places = finding.labels.iter().flat_map(|label| {
        around(&label.at).map(|line| Location {
            line,
            file: label.at.file.clone(),
        })
    });
    let mut excerpts: Vec<Excerpt> = Vec::new();
    for at in places.collect::<std::collections::BTreeSet<_>>() {
        let Some(text) = sources.text(&at).map(String::from) else {
            continue;
        };
        match excerpts
            .last_mut()
            .filter(|it| it.at.file == at.file && it.at.line + it.lines.len() as u32 == at.line)
        {
            Some(last) => last.lines.push(text),
            None => excerpts.push(Excerpt {
                at,
                lines: vec![text],
            }),
        }
    }
    excerpts
}
