//! Remembers where streams, events, executable graphs and arrays were made and destroyed.

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::handle_place;
use cuwhy_cuda::{Array, Bytes, HandleKind};

use crate::ledger::LEDGER;

/// The kinds of which every way to make and to destroy one is seen.
pub(crate) fn are_followed(kind: HandleKind) -> bool {
    use HandleKind::{Array, Event, Executable, Stream};
    matches!(kind, Stream | Event | Executable | Array)
}

pub(crate) fn created(value: u64, element_size: Option<Bytes>, stack: StackId) {
    let handle = &LEDGER.handles[handle_place(value)];
    handle.value.set(value);
    handle.created.set(stack.into());
    handle.destroyed.set(0);
    handle.resets.set(LEDGER.resets.get());
    handle.element_size.set(element_size.unwrap_or_default().0);
}

pub(crate) fn destroyed(value: u64, stack: StackId) {
    let handle = &LEDGER.handles[handle_place(value)];
    if handle.value.get() == value {
        handle.destroyed.set(stack.into());
        handle.element_size.set(0);
    }
}

pub(crate) fn were_reset(stack: StackId) {
    LEDGER.resets.bump();
    LEDGER.last_reset.set(stack.into());
}

pub(crate) fn element_size(array: Array) -> Option<Bytes> {
    let handle = &LEDGER.handles[handle_place(array.0)];
    let is_that_array = handle.value.get() == array.0 && handle.resets.get() == LEDGER.resets.get();
    if !is_that_array || !handle.element_size.is_set() {
        return None;
    }
    Some(Bytes(handle.element_size.get()))
}
