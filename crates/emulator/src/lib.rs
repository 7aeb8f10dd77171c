//! The CUDA runtime and PTX execution on the CPU, with every access checked.
//!
//! It runs in cuwhy, and reaches the program only through [`Host`]. `runtime` answers the program's
//! calls. `lower` turns a PTX function, once, into a `routine` of `operation`s, which are plain
//! data, and `execute` runs that a warp at a time. `native` compiles a hot one.

mod branches;
mod children;
mod code;
mod execute;
mod formula;
mod hardware;
mod hazards;
mod heap;
mod lanes;
mod link;
mod lower;
mod matrix;
mod memory;
mod native;
mod operation;
mod operation_slots;
mod order_traces;
#[allow(unsafe_code)]
mod os;
mod preview;
mod regions;
mod routine;
mod runtime;
mod softfloat;
mod states;
mod texture;
mod vector;
mod watch;
mod window;

pub use execute::Progress;
pub use formula::ThreadFormula;

pub use preview::{Preview, PreviewedLaunch, Previewer};
pub use runtime::{
    Aftermath, EmulatedCall, EmulatedSite, Emulator, FinishedLaunch, Host, LaunchIncident,
    LaunchPermit, LibraryMisuse, QueuedRepeat, Step, UnsetDownload, not_emulated,
};
pub use states::UnsetRun;
pub use watch::{Footprint, Touched};
