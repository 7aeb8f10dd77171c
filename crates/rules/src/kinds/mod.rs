//! One kind of finding a file: its `explain` text, and the rules that give it.

pub(crate) mod copy_overrun;
pub(crate) mod device_pointer_on_host;
pub(crate) mod division_by_zero;
pub(crate) mod ignored_failure;
pub(crate) mod mismatched_free;
pub(crate) mod null_pointer;
pub(crate) mod runaway_recursion;
pub(crate) mod stack_overflow;
pub(crate) mod unexplained_crash;
pub(crate) mod uninitialized_pointer;

use crate::Kind;

pub const KINDS: &[&Kind] = &[
    &stack_overflow::KIND,
    &runaway_recursion::KIND,
    &ignored_failure::KIND,
    &device_pointer_on_host::KIND,
    &uninitialized_pointer::KIND,
    &null_pointer::KIND,
    &mismatched_free::KIND,
    &copy_overrun::KIND,
    &division_by_zero::KIND,
    &unexplained_crash::KIND,
];
