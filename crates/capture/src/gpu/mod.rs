//! The supervisor's side of checking kernels on a GPU: it keeps track of the program's code, makes the plans, and turns
//! what kernels report into evidence.

mod access;
mod asserts;
mod authorship;
mod cache;
mod checker;
mod code;
mod compilations;
mod faults;
mod launches;
mod mirror;
mod planning;
mod previews;
mod recipe;
mod stop;
mod summary;
mod unlocated;

pub(crate) use checker::Checker;
pub(crate) use previews::{NoticedLaunch, PreviewNeed};
pub(crate) use stop::Stop;
