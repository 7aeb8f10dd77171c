//! A program that runs under cuwhy.
//!
//! A thread of its own traces the program, because a question may come up in the middle of an
//! emulated kernel, which has to go on from there once it is answered.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::error::CaptureError;
use crate::events::{Outbox, RunEvent, RunOutcome};
use crate::options::RunOptions;
use crate::os::signals::Signals;
use crate::os::spawn::WaitingChild;
use crate::supervisor::Supervisor;
use crate::{os, program, relay};

/// As much as a main thread usually has, since debug info is read by recursion.
const TRACER_STACK: usize = 8 << 20;
/// How long cuwhy has to save its report, if a signal comes after the program has ended.
const GRACE: Duration = Duration::from_secs(1);

pub struct TracedRun {
    events: Receiver<Result<RunEvent, CaptureError>>,
}

impl TracedRun {
    /// The calling process must have one thread.
    pub fn start(
        program: &OsStr,
        arguments: &[OsString],
        options: RunOptions,
    ) -> Result<Self, CaptureError> {
        let path = program::resolve(program)?;
        let mut command = vec![program];
        command.extend(arguments.iter().map(OsString::as_os_str));
        let agent = os::files::in_memory("cuwhy-agent", cuwhy_agent::IMAGE)?;
        // This blocks all signals, which the tracer's thread inherits.
        let signals = Signals::take_over();
        let child = WaitingChild::fork(&path, &command, program::is_plain_text(&path), &signals)?;
        // A debugger will need the terminal.
        if !options.is_for_a_debugger {
            os::files::give_up_inherited(&options.report_streams).ok();
        }

        let (sender, events) = mpsc::channel();
        let trace = move || {
            let outbox = Outbox::new(sender);
            let outcome = follow(child, path, &agent, &signals, options, &outbox);
            let goes_to_debugger = outcome
                .as_ref()
                .is_ok_and(|outcome| outcome.stopped.is_some());
            outbox.finish(outcome);
            if goes_to_debugger {
                // The debugger reads the agent's file, and Ctrl-C is then meant for it.
                loop {
                    thread::park();
                }
            }
            relay::obey_signals(&signals, GRACE);
        };
        let builder = thread::Builder::new().name("tracer".into());
        builder.stack_size(TRACER_STACK).spawn(trace)?;
        Ok(Self { events })
    }

    /// Waits until there is something to answer, or until the program has ended.
    pub fn next_event(&self) -> Result<RunEvent, CaptureError> {
        match self.events.recv() {
            Ok(event) => event,
            Err(_) => Err(io::Error::other("it is no longer traced").into()),
        }
    }
}

/// All ptrace requests must come from the thread that calls this.
fn follow(
    child: WaitingChild,
    path: PathBuf,
    agent: &File,
    signals: &Signals,
    options: RunOptions,
    outbox: &Outbox,
) -> Result<RunOutcome, CaptureError> {
    let child = child.trace().map_err(CaptureError::TraceRefused)?;
    let outcome = Supervisor::new(child.pid, agent, signals, options, outbox.clone()).follow()?;
    if outcome.stopped.is_some() {
        return Ok(outcome);
    }
    match child.exec_error() {
        Some(error) => Err(program::explain(&path, &error)),
        None => Ok(outcome),
    }
}
