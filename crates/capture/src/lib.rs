//! Starts a program, follows its process tree with ptrace, and gathers evidence; or reads that from
//! a core file.
//!
//! The modules are listed in layers, lowest first. Each imports only from the layers before its
//! own, which `tests/layers.rs` checks.

// Plain data, and the operating system.
mod analysis;
mod cuda_symbols;
mod error;
mod incidents;
mod library_symbols;
mod options;
#[allow(unsafe_code)]
mod os;
mod quoted_sources;
mod rank;

// Files, and the way out to whoever drives the run.
mod events;
mod procfs;
mod program;
mod sources;

// A debugger, signals between the shell and the program, and what is left of a dead process.
mod debugger;
mod relay;
mod remains;

// Another process's memory.
mod memory;

// What lies in that memory.
mod inject;
mod ledger;
mod modules;

// The processor, and what is kept for a whole run.
mod order;
mod shared;
mod unemulated;
mod x86_64;

// Changing a stopped process.
mod agent;
mod interrupted;

// The launches that its agent has queued.
mod repeats;

// One program in one process.
mod graph_nodes;
mod image;

// Its blocks, as the checks of the CPU's accesses ask for them.
mod host_blocks;

// The breakpoints at which values are followed.
mod following;

// Evidence about a stopped thread.
mod observe;

// Evidence about kernels, and from a core file.
mod core_file;
mod emulation;
mod gpu;
mod lookouts;

// Those kernels as a trail asks for them, and what their calls add up to.
mod hazards;
mod kernel_sources;

// The agent's requests.
mod requests;

// One process.
mod process;

// The tree of processes.
mod supervisor;

// The whole run.
mod run;

pub use core_file::examine;
pub use debugger::Debugger;
pub use error::CaptureError;
pub use events::{AfterIncident, RunEvent, RunOutcome, RunQuestion, StoppedThread};
pub use modules::open_module;
pub use options::RunOptions;
pub use os::assembler::serve_as_assembler;
pub use os::driver::{Gpu, Installed, installed_driver};
pub use os::limits::stack_limit;
pub use os::signals::die_of_interrupt;
pub use rank::rank;
pub use run::TracedRun;
pub use unemulated::library_title;
