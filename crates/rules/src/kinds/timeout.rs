use cuwhy_evidence::{Evidence, Role, StuckThreads};

use crate::source::Sources;
use crate::words::{self, plural};
use crate::{Finding, Kind, details};

pub(super) const EXPLANATION: &str = "\
The program was still running when the time given with --timeout ran out, and cuwhy ended it.

The report says where each thread was. One that waits in cudaDeviceSynchronize or cudaMemcpy is waiting for a kernel:
look at the loops and barriers of the last one that was launched. Under --emulate the report has the kernel's own line.

Threads that all wait for locks probably each hold what another needs. A program may also just be slow.";

const LISTED: usize = 24;

fn place(threads: &StuckThreads) -> String {
    let inner = threads
        .stack
        .0
        .iter()
        .take_while(|it| !it.is_users)
        .filter_map(|it| it.function.as_deref());
    // The outermost is the one that the user called.
    let inside = threads
        .call
        .as_deref()
        .or(inner
            .clone()
            .last()
            .filter(|_| threads.stack.user_frame().is_some()))
        .or(inner.clone().next());
    let inside = inside.map(|it| format!("inside `{}`", words::short_name(it)));
    let function =
        threads
            .stack
            .user_frame()
            .map(|frame| match (&frame.function, &frame.location) {
                (Some(function), Some(at)) => format!("in `{function}` at {}", words::line(at)),
                (function, _) => {
                    format!("in {}", words::quoted(function.as_deref(), &frame.module))
                }
            });
    Some(Vec::from_iter(function.into_iter().chain(inside)).join(", "))
        .filter(|it| !it.is_empty())
        .unwrap_or("in code with no names".into())
}

pub(crate) fn describe(evidence: &Evidence, sources: &Sources) -> Option<Finding> {
    let seconds = evidence.timed_out?;
    let mut all: Vec<_> = evidence
        .processes
        .iter()
        .flat_map(|process| process.stuck.iter().map(move |it| (process, it)))
        .collect();
    all.sort_by_key(|(_, threads)| threads.stack.user_frame().is_none());
    let stack = all
        .first()
        .map(|(_, threads)| threads.stack.clone())
        .unwrap_or_default();
    let mut finding = Finding::new(
        Kind::Timeout,
        format!("the program was still running after {seconds} s"),
        &stack,
    );
    for (process, threads) in all.iter().take(LISTED) {
        let owner = process
            .rank
            .map(|it| format!(" of rank {it}"))
            .or((evidence.processes.len() > 1).then(|| format!(" of `{}`", process.name)));
        let who = format!(
            "{}{} {}",
            plural(threads.count, "thread"),
            owner.unwrap_or_default(),
            if threads.count == 1 { "was" } else { "were" }
        );
        finding.note(format!("{who} {}", place(threads)));
        finding.mark(sources.label(threads.stack.user_location(), &[], format!("{who} here")));
    }
    finding.notes.extend((all.len() > LISTED).then(|| {
        format!(
            "other threads were in {}",
            plural((all.len() - LISTED) as u64, "more place")
        )
    }));
    let waiting = all
        .iter()
        .find(|(_, threads)| threads.call.is_some())
        .and_then(|(process, _)| process.moments.last());
    if let Some(launch) =
        waiting.and_then(|moment| moment.calls.iter().rfind(|it| it.role == Role::Launch))
    {
        finding.note(format!(
            "it may be waiting for a kernel; the last was {}{}",
            words::call(launch),
            words::at(&launch.stack)
        ));
        finding.mark(sources.label(launch.stack.user_location(), &[], "the last launch"));
    }
    if let Some((process, _)) = all.first() {
        details::add(&mut finding, process, None);
    }
    Some(Finding {
        ended_the_run: true,
        ..finding
    })
}
