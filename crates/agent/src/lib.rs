//! The code that runs inside the traced program. Its rules:
//!
//! - No allocation, no lock outside `gpu`, little stack, and `errno` stays as it was: it runs inside `malloc`, in
//!   signal handlers and in forked children.
//! - It only records. Where something looks wrong it stops and lets the supervisor judge.
//! - It does nothing but forward calls until the supervisor switches it on, and after it is switched off.
//!
//! The crate is built twice: by `build.rs` as the shared object [`IMAGE`], and as an ordinary library, which exports
//! no symbols, so that this code is linted and tested. The public modules are those with entry points.
#![cfg_attr(not(test), no_std)]
#![allow(unsafe_code)]

pub mod asserts;
mod blocks;
pub mod calls;
mod cfi;
mod copies;
mod effects;
pub mod errands;
mod failures;
mod gpu;
mod handles;
mod hash;
pub mod heap;
mod heap_sites;
pub mod ledger;
mod libraries;
mod next;
mod order;
mod outcome;
pub mod pools;
mod program;
mod python;
mod repeats;
mod stacks;
pub mod tracing;
mod unwind;
pub mod x86_64;

/// The agent as an ELF shared object.
#[cfg(not(agent_image))]
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));

/// What stands in for NVIDIA's driver under `--emulate`.
#[cfg(not(agent_image))]
pub static DRIVER_IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/driver/libcuda.so"));

#[cfg(agent_image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    x86_64::system::crash()
}
