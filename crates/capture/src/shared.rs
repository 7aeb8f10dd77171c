//! What all the processes of a run share.

use std::collections::BTreeSet;
use std::time::Instant;

use cuwhy_evidence::Gap;

use crate::events::{Allowances, Outbox};
use crate::modules::Modules;
use crate::options::Options;
use crate::sources::Sources;

pub(crate) struct Shared {
    /// By which a process can open the agent.
    pub agent_path: String,
    pub modules: Modules,
    pub gaps: BTreeSet<Gap>,
    pub sources: Sources,
    pub options: Options,
    /// Why the run could not be emulated.
    pub abandoned: Option<String>,
    pub deadline: Option<Instant>,
    pub outbox: Outbox,
}

impl Shared {
    pub(crate) fn new(agent_path: String, options: Options, outbox: Outbox) -> Self {
        let now = Instant::now();
        Self {
            agent_path,
            modules: Modules::default(),
            gaps: BTreeSet::new(),
            sources: Sources {
                map: options.source_map.clone(),
                ..Sources::default()
            },
            deadline: options.timeout.and_then(|time| now.checked_add(time)),
            options,
            abandoned: None,
            outbox,
        }
    }

    pub(crate) fn allowances(&self) -> Allowances {
        Allowances {
            outbox: self.outbox.clone(),
            may_allow_accesses: self.options.may_allow_accesses,
        }
    }
}
