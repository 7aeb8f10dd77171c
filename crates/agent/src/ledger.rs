//! This process's ledger.

use cuwhy_abi::ledger::Ledger;

#[cfg_attr(agent_image, unsafe(export_name = "CUWHY_LEDGER"))]
// SAFETY: the ledger is made of atomic integers, for which zero is valid.
pub static LEDGER: Ledger = unsafe { core::mem::zeroed() };
