//! CUDA's calls, errors and structs, described once.
#![cfg_attr(not(test), no_std)]

pub mod api;
mod units;

pub use units::{Address, Bytes, DeviceAddress, HostAddress};
