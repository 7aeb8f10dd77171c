//! What cuwhy shares with its agent and with checked kernels: the ledger, plans and proofs.
#![cfg_attr(not(test), no_std)]

pub mod blocks;
pub mod bounds;
pub mod errand;
pub mod imports;
pub mod kernels;
pub mod ledger;
pub mod libraries;
pub mod pieces;
pub mod plan;
pub mod proof;
pub mod python;
pub mod repeats;
pub mod request;
mod word;

pub use word::Word;
