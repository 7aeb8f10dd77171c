use cuwhy_evidence::{Evidence, Process, Role, Stack, StuckThreads};

use crate::source::Sources;
use crate::words::{self, plural};
use crate::{Finding, Kind, Text, details};

pub(super) const EXPLANATION: &str = "\
The program was still running when the time given with --timeout ran out, and cuwhy ended it.

The report says where each thread was. One that waits in cudaDeviceSynchronize or cudaMemcpy is waiting for a kernel:
look at the loops and barriers of the last one that was launched. Under --emulate the report has the kernel's own line.

Threads that all wait for locks probably each hold what another needs. A program may also just be slow.";

/// How many places are named.
const LISTED: usize = 24;

pub(crate) fn describe(evidence: &Evidence, sources: &Sources) -> Option<Finding> {
    let seconds = evidence.timed_out?;
    let mut all = Vec::new();
    for process in &evidence.processes {
        all.extend(process.stuck.iter().map(|threads| (process, threads)));
    }
    all.sort_by_key(|(_, threads)| threads.stack.user_frame().is_none());
    let no_stack = Stack::default();
    let stack = all.first().map_or(&no_stack, |(_, threads)| &threads.stack);
    let seconds = Text::own(seconds.to_string());
    let message = text!("the program was still running after {seconds} s");
    let mut finding = Finding::new(Kind::Timeout, message, stack);

    for (process, threads) in all.iter().take(LISTED) {
        let verb = if threads.count == 1 { "was" } else { "were" };
        let who = text!(
            "{}{} {verb}",
            plural(threads.count, "thread"),
            owner(evidence, process)
        );
        finding.note(text!("{who} {}", place(threads)));
        finding.mark(sources.label(threads.stack.user_location(), &[], text!("{who} here")));
    }
    if all.len() > LISTED {
        let places = plural((all.len() - LISTED) as u64, "more place");
        finding.note(text!("other threads were in {places}"));
    }
    if let Some((waiting, _)) = all.iter().find(|(_, threads)| threads.call.is_some())
        && let Some(moment) = waiting.moments.last()
        && let Some(launch) = moment.calls.iter().rfind(|call| call.role == Role::Launch)
    {
        finding.note(text!(
            "it may be waiting for a kernel; the last was {}{}",
            words::call(launch),
            words::at(&launch.stack)
        ));
        finding.mark(sources.label(launch.stack.user_location(), &[], "the last launch"));
    }
    if let Some((process, _)) = all.first() {
        details::add(&mut finding, process, None);
    }
    finding.ended_the_run = true;
    Some(finding)
}

/// " of rank 3", where there is more than one process to tell apart.
fn owner(evidence: &Evidence, process: &Process) -> Text {
    match process.rank {
        Some(rank) => text!(" of rank {rank}"),
        None if evidence.processes.len() > 1 => text!(" of `{}`", words::module(&process.name)),
        None => Text::default(),
    }
}

fn place(threads: &StuckThreads) -> Text {
    let mut parts = Vec::new();
    let user_frame = threads.stack.user_frame();
    if let Some(frame) = user_frame {
        parts.push(match (&frame.function, &frame.location) {
            (Some(function), Some(line)) => text!("in `{}` at {line}", words::function(function)),
            (Some(function), None) => text!("in `{}`", words::function(function)),
            (None, _) => text!("in {}", words::module(&frame.module)),
        });
    }
    let library_frames = threads.stack.0.iter().take_while(|frame| !frame.is_users);
    let mut functions = library_frames.filter_map(|frame| frame.function.as_deref());
    // The outermost is the one that the user called.
    let entered = if user_frame.is_some() {
        functions.last()
    } else {
        functions.next()
    };
    if let Some(function) = threads.call.as_deref().or(entered) {
        parts.push(text!(
            "inside `{}`",
            words::function(words::short_name(function))
        ));
    }
    if parts.is_empty() {
        return "in code with no names".into();
    }
    Text::joined(parts, ", ")
}
