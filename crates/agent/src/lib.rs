//! The code that runs inside the traced program, and the layout that it shares with the supervisor.
//!
//! The crate is built twice: as an ordinary library, and by `build.rs` as the shared object [`IMAGE`].
#![cfg_attr(not(test), no_std)]

pub mod api;
pub mod blocks;
pub mod bounds;
#[allow(unsafe_code)]
#[doc(hidden)]
pub mod image;
pub mod kernels;
pub mod ledger;
pub mod proof;
pub mod python;

/// The agent as an ELF shared object.
#[cfg(not(agent_image))]
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
