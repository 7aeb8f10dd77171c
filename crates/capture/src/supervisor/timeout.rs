//! Ends a run that has had its time, once it is known where each thread is.

use std::io;
use std::time::{Duration, Instant};

use super::Supervisor;
use crate::os::{Pid, ptrace, signals};

/// A thread that is deep inside the driver may never stop.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

impl Supervisor<'_> {
    /// `None` if there is no limit.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let deadline = self.shared.deadline?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    /// Resumes the threads that were held because the time had run out.
    pub(super) fn lift_deadline(&mut self) {
        self.shared.deadline = None;
        for thread in std::mem::take(&mut self.held) {
            self.resume(thread, 0);
        }
    }

    pub(super) fn time_out(&mut self) -> io::Result<()> {
        self.hold_all_threads()?;
        if self.has_ended {
            return Ok(());
        }
        self.held.sort_unstable();
        for &thread in &self.held {
            if !self.finished.contains(&thread)
                && let Some(pid) = self.threads.get(&thread)
                && let Some(process) = self.processes.get_mut(pid)
            {
                process.note_stuck(thread, &mut self.shared);
            }
        }
        self.evidence.timed_out = self.shared.options.timeout.map(|time| time.as_secs_f64());
        for &pid in self.processes.keys() {
            signals::send(pid, libc::SIGKILL);
        }
        self.lift_deadline();
        Ok(())
    }

    fn hold_all_threads(&mut self) -> io::Result<()> {
        let start = Instant::now();
        for &thread in self.threads.keys() {
            ptrace::interrupt(thread).ok();
        }
        while self.has_running_threads() && !self.has_ended && start.elapsed() < STOP_PATIENCE {
            self.handle_waiting_events(false)?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Those that are neither held nor past their last stop.
    pub(super) fn has_running_threads(&self) -> bool {
        let is_running =
            |thread: &Pid| !self.held.contains(thread) && !self.finished.contains(thread);
        self.threads.keys().any(is_running)
    }
}
