//! Keeps the processes in which something went wrong, within a bound on their number.

use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use cuwhy_evidence::{Gap, Limit, Process, Stack};

/// After so many, a process is kept only if it shows something new.
const PROCESS_LIMIT: usize = 1024;
const NOVELTY_LIMIT: usize = 4096;

#[derive(Default)]
pub(crate) struct Incidents {
    pub processes: Vec<Process>,
    fingerprints: HashSet<u64>,
    pub gaps: BTreeSet<Gap>,
}

/// The same for two processes that went wrong in the same ways, at the same places.
fn fingerprint(process: &Process) -> u64 {
    let mut hasher = DefaultHasher::new();
    let mut add = |way: String, stack: &Stack| {
        way.hash(&mut hasher);
        for frame in &stack.0 {
            (&frame.module, frame.offset).hash(&mut hasher);
        }
    };
    for crash in process.crash.iter().chain(&process.overrun_stack) {
        add(format!("{:?}", crash.signal), &crash.stack);
    }
    let failed_calls = process.failures.iter().map(|failure| &failure.call);
    for call in failed_calls.chain(&process.misuses) {
        add(format!("{} {:?}", call.function, call.result), &call.stack);
    }
    for stray in &process.strays {
        add(String::new(), &stray.stack);
    }
    for fault in &process.kernel_faults {
        add(fault.launch.kernel.clone(), &fault.stack);
    }
    for race in &process.stream_races {
        add(String::new(), &race.later.stack);
    }
    for result in &process.unset_results {
        add(String::new(), &result.stack);
    }
    for threads in &process.stuck {
        add(String::new(), &threads.stack);
    }
    hasher.finish()
}

impl Incidents {
    pub(crate) fn add(&mut self, process: Process) {
        if process.incidents() == 0 {
            return;
        }
        let is_new = self.fingerprints.insert(fingerprint(&process));
        let kept = self.processes.len();
        if kept < PROCESS_LIMIT || (is_new && kept < NOVELTY_LIMIT) {
            self.processes.push(process);
        } else if is_new {
            self.gaps.insert(Gap::LimitReached(Limit::Processes));
        } else {
            self.gaps
                .insert(Gap::LimitReached(Limit::RepeatingProcesses));
        }
    }
}
