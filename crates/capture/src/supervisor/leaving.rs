//! Lets processes go on untraced: those that outlive the program, and those that another tracer
//! wants.

use cuwhy_evidence::Gap;

use super::Supervisor;
use crate::os::ptrace::{self, Event};
use crate::os::{Pid, signals};

impl Supervisor<'_> {
    pub(super) fn is_leaving(&self, pid: Pid) -> bool {
        self.has_ended || self.leaving.contains_key(&pid)
    }

    pub(super) fn let_go(&mut self, thread: Pid, signal: i32) {
        let Some(&pid) = self.threads.get(&thread) else {
            return;
        };
        if let Some(process) = self.processes.get_mut(&pid) {
            process.following().release(thread);
            if !self.has_ended {
                process.on_thread_exit(thread, &mut self.shared);
            }
            // Its parent still needs what is there.
            if self.has_ended || !process.borrows_memory {
                process.image.release(thread).ok();
            }
        }
        self.interrupted.hand_back(thread).ok();
        // No thread of a process that goes to a debugger may run on.
        let is_for_debugger = self
            .stopped
            .as_ref()
            .is_some_and(|stopped| stopped.process == pid);
        if is_for_debugger {
            signals::stop_thread(pid, thread);
        }
        ptrace::detach(thread, signal).ok();
        self.leak_checkers.remove(&thread);
        // The program is still cuwhy's child, and its end is still reported.
        if thread == self.root && !self.has_ended {
            self.is_root_untraced = true;
        } else {
            self.threads.remove(&thread);
        }
        self.finish_leaving(pid);
    }

    fn traced_threads(&self, pid: Pid) -> Vec<Pid> {
        let mut traced = Vec::new();
        for (&thread, &process) in &self.threads {
            let was_let_go = thread == self.root && self.is_root_untraced;
            if process == pid && !was_let_go && !self.finished.contains(&thread) {
                traced.push(thread);
            }
        }
        traced
    }

    /// Lets the target's process go, since a thread can have only one tracer. `asker` stays stopped
    /// until then.
    pub(super) fn make_way(&mut self, asker: Pid, target: Pid) {
        let Some(&pid) = self.threads.get(&target) else {
            return self.resume(asker, 0);
        };
        let askers = self.leaving.entry(pid).or_default();
        askers.push(asker);
        if askers.len() == 1 {
            for thread in self.traced_threads(pid) {
                if thread != asker {
                    ptrace::interrupt(thread).ok();
                }
            }
        }
        self.finish_leaving(pid);
    }

    /// Does nothing until all of a leaving process's threads are gone, or are waiting for just
    /// that.
    pub(super) fn finish_leaving(&mut self, pid: Pid) {
        let Some(askers) = self.leaving.get(&pid) else {
            return;
        };
        let traced = self.traced_threads(pid);
        if traced.iter().any(|thread| !askers.contains(thread)) {
            return;
        }
        for asker in self.leaving.remove(&pid).unwrap_or_default() {
            if self.threads.get(&asker) == Some(&pid) || self.has_ended {
                self.let_go(asker, 0);
            } else {
                self.resume(asker, 0);
            }
        }
        if pid != self.root {
            self.forget(pid);
        }
    }

    /// What would have outlived the program goes on without cuwhy.
    pub(super) fn release_survivors(&mut self) {
        for asker in std::mem::take(&mut self.leaving).into_values().flatten() {
            self.let_go(asker, 0);
        }
        self.threads
            .retain(|&thread, _| ptrace::interrupt(thread).is_ok());
        while self.has_running_threads() {
            let Ok((thread, event)) = ptrace::wait(ptrace::ANY_THREAD) else {
                break;
            };
            let is_ending = matches!(event, Event::Exiting | Event::Exited(_) | Event::Killed(_));
            if !is_ending
                && self.stopped.is_none()
                && let Some(process) = self.process_of(thread)
                && process.uses_cuda(thread)
            {
                let name = process.image.name.clone();
                self.shared.gaps.insert(Gap::StillRunning(name));
            }
            self.handle(thread, event, false);
        }
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.forget(pid);
        }
        for thread in self.unclaimed.drain() {
            ptrace::detach(thread, 0).ok();
        }
    }
}
