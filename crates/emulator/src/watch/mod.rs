//! What is kept beside a launch to find races and unset values. `execute/observe.rs` feeds it.

mod cells;
mod clocks;
mod footprint;
mod origins;
mod propagate;
mod races;
mod sampling;
mod taint;

pub(crate) use cells::{Deed, RecordedAccess};
pub use footprint::{Footprint, Touched};
pub(crate) use origins::{ByteState, UnsetOrigin, UnsetOrigins};
pub(crate) use propagate::propagate;
pub(crate) use races::{Clash, RaceWatch, SiteId, line_key};
pub(crate) use sampling::Sampling;
pub(crate) use taint::{Taint, WarpTaints};
