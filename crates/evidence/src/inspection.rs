//! What `cuwhy check` finds by reading a program, as a run's [`Evidence`](crate::Evidence) is what
//! was found by watching it.

use std::collections::{BTreeMap, BTreeSet};

use crate::mistakes::{CallSite, Mistake};
use crate::{Gap, Location, Source};

#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// How many sources and binaries were read.
    pub files: u64,
    /// One mistake may be in here many times, once for each way in which it was reached.
    pub incidents: Vec<Incident>,
    pub binaries: Vec<InspectedBinary>,
    pub gaps: Vec<Gap>,
    /// The user's files that the incidents point into, by [`Location::file`].
    pub sources: BTreeMap<String, Source>,
}

impl Inspection {
    pub fn add(&mut self, other: Self) {
        self.files += other.files;
        self.incidents.extend(other.incidents);
        self.binaries.extend(other.binaries);
        self.gaps.extend(other.gaps);
        self.sources.extend(other.sources);
    }
}

/// A mistake, and where the program would be when it takes effect.
#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    pub mistake: Mistake,
    /// `None` if that is the mistake's own line.
    pub site: Option<Location>,
    pub function: Option<String>,
    pub reached_by: Option<Approach>,
}

impl Incident {
    /// For a mistake that does not depend on how the program gets there.
    pub fn anywhere(mistake: impl Into<Mistake>) -> Self {
        Self {
            mistake: mistake.into(),
            site: None,
            function: None,
            reached_by: None,
        }
    }
}

/// How the function of an incident was entered.
#[derive(Clone, Debug, PartialEq)]
pub enum Approach {
    Call(CallSite),
    Launch(CallSite),
}

#[derive(Clone, Debug)]
pub struct InspectedBinary {
    pub path: String,
    /// `None` if it has no GPU code.
    pub targets: Option<GpuTargets>,
}

/// The GPUs that a binary was built for, with 90 for `sm_90`.
#[derive(Clone, Debug, Default)]
pub struct GpuTargets {
    /// Those that every part of it has machine code for.
    pub machine_code: BTreeSet<u32>,
    /// The oldest for which every part has PTX.
    pub ptx: Option<u32>,
}
