//! What the user has asked of a run.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Default)]
pub struct RunOptions {
    pub emulates: bool,
    /// How many are emulated beside the first.
    pub more_gpus: u8,
    /// On a GPU.
    pub checks_kernels: bool,
    /// Follow every turn of every loop, whatever that costs.
    pub is_deep: bool,
    /// Some bad accesses in kernels may be let pass, so a kernel must be able to go on after one.
    pub may_allow_accesses: bool,
    /// Pause at incidents to hand out what has been seen, in case cuwhy is killed before the end.
    pub pauses_at_incidents: bool,
    /// Pause at each incident, since a debugger may take over there.
    pub is_for_a_debugger: bool,
    /// Folders in which sources were compiled, each with the one that they are in now.
    pub source_map: Vec<(PathBuf, PathBuf)>,
    pub timeout: Option<Duration>,
    /// The pipes and descriptors that reports go to afterwards.
    pub report_streams: Vec<PathBuf>,
}
