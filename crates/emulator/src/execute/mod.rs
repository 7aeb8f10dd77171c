//! Runs one launch.
//!
//! From the outside in: `cores` shares the grid among the processor's cores, and on each of them
//! `resident` gives blocks their turns. A `block` gives its warps theirs, a `warp` picks one of its
//! paths, and `interpret` runs that path's operations. Those that touch memory go through `access`.
//! A hot kernel's whole warps run in `compiled` instead, for as long as nothing unusual happens.

mod access;
mod block;
mod builtins;
mod cluster;
mod collective;
mod compiled;
mod constants;
mod cores;
mod device_runtime;
mod explain;
mod frame;
mod interpret;
mod launch;
mod local;
mod matrices;
mod misuse;
mod non_finite;
mod observe;
mod pointer;
mod postponed;
mod printf;
mod redirect;
mod resident;
mod running;
mod samplers;
mod scattered;
mod shared;
mod undecided;
mod warp;
mod watched_access;
mod worker;

pub(crate) use cores::Patience;
pub use cores::Progress;
pub(crate) use launch::{EmulatedLaunch, LaunchOutcome, LaunchStop, PreviewLimits, RaceLimits};
pub(crate) use non_finite::NonFiniteStore;
pub(crate) use resident::PausedLaunch;
