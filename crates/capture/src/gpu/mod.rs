//! The supervisor's side of checking kernels on a GPU: it keeps track of the program's code, makes the plans, and turns
//! what kernels report into evidence.

mod access;
mod asserts;
mod authorship;
mod cache;
mod checker;
mod code;
mod compilations;
mod copies;
mod faults;
mod launches;
mod mirror;
mod planning;
mod prepared;
mod preview_desk;
mod previews;
mod recipe;
mod stop;
mod summary;
mod unlocated;
mod workshop;

pub(crate) use checker::Checker;
pub(crate) use previews::NoticedLaunch;
pub(crate) use stop::Stop;
pub(crate) use workshop::close as close_workshop;
