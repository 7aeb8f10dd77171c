//! The CUDA runtime, for one process. It carries out each call's [`Effect`](cuwhy_cuda::Effect).
//!
//! Work is done in the call that asks for it. That is one of the orders that streams allow, and whoever watches the
//! calls checks their order, from each launch's footprint. Only work that waits for something stays in the `backlog`.

mod allocation;
mod arrays;
mod attending;
mod backlog;
mod blas;
mod capture;
mod children;
mod contexts;
mod device;
mod dispatch;
mod driver;
mod drivers_textures;
mod gpus;
mod graphs;
mod host;
mod kernels;
mod launch;
mod library;
mod linking;
mod loading;
mod modules;
mod objects;
mod queue;
mod random;
mod refusal;
mod registered;
mod repeats;
mod run;
mod samplers;
mod serving;
mod state;
mod streams;
mod transfer;
mod work;

pub use host::{
    Aftermath, EmulatedCall, EmulatedSite, FinishedLaunch, Host, LaunchIncident, LibraryMisuse,
    Step, UnsetDownload,
};
pub use refusal::not_emulated;
pub use repeats::{LaunchPermit, QueuedRepeat};
pub use state::Emulator;
