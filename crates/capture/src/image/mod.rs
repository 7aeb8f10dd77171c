//! One program loaded in one process: getting the agent in, and keeping up with its libraries.

mod frameworks;
mod instrument;
mod leak_check;
mod libraries;
mod loader;
mod module_list;
mod start;
mod state;
mod trap;

pub(crate) use leak_check::LeakCheck;
pub(crate) use start::Start;
pub(crate) use state::Image;
