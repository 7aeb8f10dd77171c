//! What cuwhy shares with its agent and with checked kernels: the ledger, plans and proofs.
#![cfg_attr(not(test), no_std)]

pub mod blocks;
pub mod bounds;
pub mod kernels;
pub mod ledger;
pub mod proof;
pub mod python;
