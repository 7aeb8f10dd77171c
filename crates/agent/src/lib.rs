//! The code that runs inside the traced program.
//!
//! The crate is built twice: as an ordinary library, and by `build.rs` as the shared object [`IMAGE`].
#![cfg_attr(not(test), no_std)]

#[allow(unsafe_code)]
#[doc(hidden)]
pub mod image;

/// The agent as an ELF shared object.
#[cfg(not(agent_image))]
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
