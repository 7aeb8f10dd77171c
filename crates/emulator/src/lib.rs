//! The CUDA runtime and PTX execution on the CPU, with every access checked.
//!
//! It runs in cuwhy, and reaches the program only through [`Host`]. `runtime` answers the program's calls, `lower`
//! decodes a PTX function once into a [`routine::Routine`], and `execute` runs that a warp at a time.

mod code;
mod execute;
mod hardware;
mod heap;
mod lanes;
mod link;
mod lower;
mod memory;
#[allow(unsafe_code)]
mod os;
mod routine;
mod runtime;
mod softfloat;

pub use execute::Progress;
pub use hardware::ARCHITECTURE;
pub use runtime::{Emulator, Host, Incident, Request, Site, Step};
