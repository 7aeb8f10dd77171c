//! Remembers where streams, events and graphs were made and destroyed.

use super::{CUWHY_LEDGER as LEDGER, Shared};
use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::handle_place;

pub(super) fn created(value: u64, stack: StackId) {
    let handle = &LEDGER.handles[handle_place(value)];
    handle.value.set(value);
    handle.created.set(stack.into());
    handle.destroyed.set(0);
    handle.resets.set(LEDGER.resets.get());
}

pub(super) fn destroyed(value: u64, stack: StackId) {
    let handle = &LEDGER.handles[handle_place(value)];
    if handle.value.get() == value {
        handle.destroyed.set(stack.into());
    }
}

pub(super) fn were_reset(stack: StackId) {
    LEDGER.resets.bump();
    LEDGER.last_reset.set(stack.into());
}
