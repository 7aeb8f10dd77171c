//! Evidence in, findings out. No I/O.
//!
//! A rule says only what the evidence shows, marks a guess with "probably", and otherwise stays silent.
//!
//! Each file in `kinds` works out the facts of its mistake from a run, and has the one function that
//! words them. `cuwhy check` hands in the same facts, and gets the same words.

#[macro_use]
extern crate cuwhy_text_macro;

mod allowance;
mod circumstances;
mod conclusion;
mod context;
mod cuda_errors;
mod details;
mod diagnosis;
mod finding;
pub mod functions;
mod gaps;
mod hazards;
mod inspection;
mod kernel;
mod kinds;
mod library_calls;
mod lost_allocation;
mod overrun;
mod picture;
mod ranks;
pub mod repairs;
mod run;
mod samplers;
mod saved_marks;
mod source;
mod text;
mod trail;
mod usage;
mod words;

pub use allowance::Allowance;
pub use conclusion::hash_of_source;
pub use cuda_errors::is_result_name;
pub use finding::{
    Edit, Excerpt, Finding, Grade, Label, PastCall, Report, SCHEMA, Severity, ShownVariable,
    TrailLine, Versions,
};
pub use gaps::usual_gap;
pub use inspection::review;
pub use kinds::Kind;
pub use kinds::unchecked_kernel::unchecked_kernels;
pub use picture::{LifeStep, Picture, TimelineTrack};
pub use ranks::{merge, rank_list};
pub use repairs::Repair;
pub use run::diagnose;
pub use text::{Sort, Text};
pub use words::{cuda_version, gpus, line, number, plural, short_name, signal_name, size};
