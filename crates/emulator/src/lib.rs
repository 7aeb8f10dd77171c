//! The CUDA runtime and PTX execution on the CPU, with every access checked.
//!
//! It runs in cuwhy, and reaches the program only through [`Host`]. `runtime` answers the program's calls, `lower`
//! decodes a PTX function once into a [`routine::Routine`], and `execute` runs that a warp at a time.

mod code;
mod execute;
mod heap;
mod lanes;
mod lower;
mod memory;
#[allow(unsafe_code)]
mod os;
mod routine;
mod runtime;
mod softfloat;

pub use runtime::{Emulator, Host, Incident, Progress, Request, Site, Step};

/// The emulated GPU's compute capability, as in `sm_90`.
pub const ARCHITECTURE: u32 = 90;
