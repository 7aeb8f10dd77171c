//! The races, misused barriers and unset values of one process's kernels, each told once.

use cuwhy_evidence::{KernelFault, Problem};
use rustc_hash::FxHashSet;

use crate::execute::{LaunchOutcome, LaunchStop};
use crate::watch::UnsetOrigins;

const HAZARD_LIMIT: usize = 256;

#[derive(Default)]
pub(crate) struct ProcessHazards {
    pub origins: UnsetOrigins,
    told: FxHashSet<u64>,
}

impl ProcessHazards {
    pub(crate) fn take_new(&mut self, outcome: &mut LaunchOutcome) -> Vec<KernelFault> {
        let mut hazards = std::mem::take(&mut outcome.hazards);
        // An index that has left its array has met other threads' elements on the way.
        if let Some(LaunchStop::Fault(fault)) = &outcome.stop
            && matches!(fault.problem, Problem::Access(_))
        {
            return Vec::new();
        }
        hazards.retain(|hazard| self.told.len() < HAZARD_LIMIT && self.told.insert(hazard.key));
        hazards.into_iter().map(|hazard| hazard.fault).collect()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.told.len() >= HAZARD_LIMIT || self.origins.is_full()
    }
}
