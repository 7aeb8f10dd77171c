//! Lets processes go on untraced: those that outlive the program, and those that another tracer wants.

use cuwhy_evidence::Gap;

use super::Supervisor;
use crate::os::Pid;
use crate::os::ptrace::{self, Event};

impl Supervisor<'_> {
    pub(super) fn is_leaving(&self, pid: Pid) -> bool {
        self.has_ended || self.leaving.contains_key(&pid)
    }

    pub(super) fn let_go(&mut self, thread: Pid, signal: i32) {
        let Some(&pid) = self.threads.get(&thread) else {
            return;
        };
        if let Some(process) = self.processes.get_mut(&pid) {
            if !self.has_ended {
                process.on_thread_exit(thread, &mut self.shared);
            }
            // Its parent still needs what is there.
            if self.has_ended || !process.borrows_memory {
                _ = process.image.release(thread);
            }
        }
        _ = self.interrupted.hand_back(thread);
        _ = ptrace::detach(thread, signal);
        self.leak_checkers.remove(&thread);
        // The program is still cuwhy's child, and its end is still reported.
        if thread == self.root {
            self.is_root_untraced = true;
        } else {
            self.threads.remove(&thread);
        }
        self.finish_leaving(pid);
    }

    fn traced_threads(&self, pid: Pid) -> Vec<Pid> {
        let is_traced = |thread: Pid| {
            !(self.finished.contains(&thread) || thread == self.root && self.is_root_untraced)
        };
        let own = self
            .threads
            .iter()
            .filter(|&(&thread, &process)| process == pid && is_traced(thread));
        own.map(|(&thread, _)| thread).collect()
    }

    /// Lets the target's process go, since a thread can have only one tracer. `asker` stays stopped until then.
    pub(super) fn make_way(&mut self, asker: Pid, target: Pid) {
        let Some(&pid) = self.threads.get(&target) else {
            return self.resume(asker, 0);
        };
        let askers = self.leaving.entry(pid).or_default();
        askers.push(asker);
        if askers.len() == 1 {
            for thread in self
                .traced_threads(pid)
                .into_iter()
                .filter(|&thread| thread != asker)
            {
                _ = ptrace::interrupt(thread);
            }
        }
        self.finish_leaving(pid);
    }

    /// Does nothing until all of a leaving process's threads are gone, or are waiting for just that.
    pub(super) fn finish_leaving(&mut self, pid: Pid) {
        let Some(askers) = self.leaving.get(&pid) else {
            return;
        };
        if self
            .traced_threads(pid)
            .iter()
            .any(|thread| !askers.contains(thread))
        {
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
            self.forget(pid, None);
        }
    }

    /// What would have outlived the program goes on without cuwhy.
    pub(super) fn release_survivors(&mut self) {
        for asker in std::mem::take(&mut self.leaving).into_values().flatten() {
            self.let_go(asker, 0);
        }
        self.threads
            .retain(|&thread, _| ptrace::interrupt(thread).is_ok());
        while self
            .threads
            .keys()
            .any(|thread| !self.finished.contains(thread))
        {
            let Ok(Some((thread, event))) = ptrace::wait(-1, true) else {
                break;
            };
            if !matches!(event, Event::Exiting | Event::Exited(_) | Event::Killed(_))
                && let Some(process) = self
                    .threads
                    .get(&thread)
                    .and_then(|pid| self.processes.get(pid))
                && process.uses_cuda(thread)
            {
                self.shared
                    .gaps
                    .insert(Gap::StillRunning(process.image.name.clone()));
            }
            self.handle(thread, event, false);
        }
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.forget(pid, None);
        }
        for thread in self.unclaimed.drain() {
            _ = ptrace::detach(thread, 0);
        }
    }
}
