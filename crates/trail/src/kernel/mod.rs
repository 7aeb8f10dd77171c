//! The GPU's side: runs single threads of a launch again, on the CPU.

mod code;
mod decode;
mod hoisted;
mod masks;
mod registers;
mod replay;
mod survey;
mod thread;
mod unrolled;

pub(crate) use code::{DeviceAction, DeviceInput, KernelCode};
pub(crate) use masks::find_left_out;
pub(crate) use replay::{BadAccess, Replayed, assume, find_writer, replay};
pub(crate) use survey::{Reach, Survey, Watch, survey};
pub(crate) use thread::{Held, KernelEdit, LaunchValues, Stored, ThreadPlace};
pub(crate) use unrolled::UnrolledLoop;
