//! Reads where the calling thread is in Python's code.

use core::mem::transmute;

use cuwhy_abi::python::Layout;

use crate::hash::scatter;
use crate::ledger::LEDGER;
use crate::x86_64::supervisor::peek_or_zero;

#[inline(always)]
pub(crate) fn is_present() -> bool {
    let [minor_version, _] = &LEDGER.python;
    minor_version.is_set()
}

pub(crate) fn layout() -> Option<&'static Layout> {
    let [minor_version, _] = &LEDGER.python;
    Layout::of(minor_version.get())
}

/// Each frame's code object and instruction, innermost first.
#[inline(always)]
pub(crate) fn places(layout: &Layout) -> impl Iterator<Item = [u64; 2]> {
    let [_, thread_state] = &LEDGER.python;
    // SAFETY: the supervisor found that function there, when it set the version. It needs no lock.
    let thread_state = unsafe { transmute::<u64, extern "C" fn() -> u64>(thread_state.get()) };
    layout.places(thread_state(), peek_or_zero)
}

/// A number for the instruction that the thread is at; 0 outside Python's code.
pub(crate) fn innermost_place() -> u64 {
    let innermost = layout().and_then(|layout| places(layout).next());
    innermost.map_or(0, |[code, instruction]| scatter(code) ^ instruction)
}
