//! Ends the run early, and leaves a process stopped for a debugger.

use cuwhy_evidence::Ending;

use super::Supervisor;
use crate::events::StoppedThread;
use crate::os::Pid;

impl Supervisor<'_> {
    /// The thread is at the stop for this signal, which it does not get.
    pub(super) fn hand_over(&mut self, thread: Pid, pid: Pid, signal: i32) {
        // Yama lets only a process's ancestors trace it, and the debugger will be cuwhy's child.
        if let Some(agent) = self
            .processes
            .get(&pid)
            .and_then(|process| process.image.agent)
        {
            let arguments = [
                libc::PR_SET_PTRACER as u64,
                std::process::id().into(),
                0,
                0,
                0,
                0,
            ];
            agent.system_call(thread, libc::SYS_prctl, arguments).ok();
        }
        self.evidence.ending = match signal {
            libc::SIGTRAP => Ending::Exited(0),
            fatal => Ending::Signalled(fatal as u8),
        };
        self.stopped = Some(StoppedThread {
            process: pid,
            thread,
        });
        self.has_ended = true;
        self.let_go(thread, 0);
    }
}
