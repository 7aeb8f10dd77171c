//! What all the processes of a run share.

use std::collections::BTreeSet;
use std::time::Instant;

use cuwhy_evidence::Gap;

use crate::analysis::Analysis;
use crate::events::{Allowances, Outbox};
use crate::modules::Modules;
use crate::options::RunOptions;
use crate::sources::SourceFiles;

pub(crate) struct RunState {
    /// By which a process can open the agent.
    pub agent_path: String,
    emulated_driver: Option<std::fs::File>,
    pub modules: Modules,
    pub gaps: BTreeSet<Gap>,
    pub sources: SourceFiles,
    pub options: RunOptions,
    /// Why the run could not be emulated.
    pub abandoned: Option<String>,
    pub deadline: Option<Instant>,
    pub outbox: Outbox,
}

impl RunState {
    /// By which a program can load what stands in for the driver.
    pub(crate) fn emulated_drivers_path(&mut self) -> std::io::Result<String> {
        let file = match self.emulated_driver.take() {
            Some(file) => file,
            None => crate::os::files::in_memory("cuwhy-driver", cuwhy_agent::DRIVER_IMAGE)?,
        };
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(self.emulated_driver.insert(file));
        Ok(format!("/proc/{}/fd/{descriptor}", std::process::id()))
    }

    pub(crate) fn new(agent_path: String, options: RunOptions, outbox: Outbox) -> Self {
        let now = Instant::now();
        Self {
            agent_path,
            emulated_driver: None,
            modules: Modules::new(options.emulates),
            gaps: BTreeSet::new(),
            sources: SourceFiles::new(options.source_map.clone()),
            deadline: options.timeout.and_then(|time| now.checked_add(time)),
            options,
            abandoned: None,
            outbox,
        }
    }

    /// `None`, and a gap, if the work panics.
    pub(crate) fn attempt<T>(
        &mut self,
        analysis: Analysis,
        work: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        match analysis.attempt(|| work(self)) {
            Ok(result) => Some(result),
            Err(gap) => {
                self.gaps.insert(gap);
                None
            }
        }
    }

    /// Keeps the first reason for which the run can't be emulated.
    pub(crate) fn abandon(&mut self, reason: String) {
        self.abandoned.get_or_insert(reason);
    }

    pub(crate) fn allowances(&self) -> Allowances {
        Allowances {
            outbox: self.outbox.clone(),
            may_allow_accesses: self.options.may_allow_accesses,
        }
    }
}
