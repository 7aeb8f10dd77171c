//! Runs gdb on a process that a run has left stopped.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use cuwhy_evidence::Location;

use crate::error::CaptureError;
use crate::events::StoppedThread;
use crate::os::signals::ProcessHandle;
use crate::{os, program};

pub struct Debugger(PathBuf);

/// gdb numbers the threads from 1, in the order in which the kernel lists them.
fn number_of(stopped: &StoppedThread) -> Option<usize> {
    let mut threads = fs::read_dir(format!("/proc/{}/task", stopped.process))
        .ok()?
        .flatten();
    let name = stopped.thread.to_string();
    let index = threads.position(|entry| entry.file_name() == name.as_str())?;
    Some(index + 1)
}

impl Debugger {
    pub fn find() -> Option<Self> {
        program::search_path("gdb".as_ref()).map(Self)
    }

    /// Starts it in the frame that is at `line`, waits until the user quits, and ends the process.
    pub fn take_over(
        &self,
        stopped: &StoppedThread,
        line: Option<&Location>,
    ) -> Result<(), CaptureError> {
        let pid = stopped.process;
        let process = ProcessHandle::of(pid)?;
        // The process is stopped as by Ctrl-Z, which gdb would report again at each `continue`.
        let mut commands = vec![
            "handle SIGCONT nostop noprint nopass".to_owned(),
            format!("shell kill -CONT {pid}"),
        ];
        commands.extend(number_of(stopped).map(|number| format!("thread {number}")));
        if let Some(Location { file, line }) = line
            && let Some(name) = file.rsplit('/').next()
            && !name.contains(|character: char| character.is_control() || character == '\'')
        {
            commands.push(format!("frame function '{name}':{line}"));
        }
        let mut gdb = Command::new(&self.0);
        gdb.args([
            "-q",
            "-iex",
            "set debuginfod enabled off",
            "-p",
            &pid.to_string(),
        ]);
        for command in commands {
            gdb.arg("-ex").arg(command);
        }
        os::spawn::unblock_signals_in(&mut gdb);
        let outcome: io::Result<_> = gdb.status();
        process.kill();
        outcome?;
        Ok(())
    }
}
