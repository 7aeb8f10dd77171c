//! One kind of finding a file: its `explain` text, and the rules that give it.

pub(crate) mod bad_argument;
pub(crate) mod barrier_deadlock;
pub(crate) mod copy_direction;
pub(crate) mod copy_overrun;
pub(crate) mod device_assert;
pub(crate) mod device_pointer_on_host;
pub(crate) mod device_stack_overflow;
pub(crate) mod device_symbol_on_host;
pub(crate) mod division_by_zero;
pub(crate) mod double_free;
pub(crate) mod host_assert;
pub(crate) mod host_out_of_bounds;
pub(crate) mod host_pointer_on_device;
pub(crate) mod ignored_failure;
pub(crate) mod interrupted;
pub(crate) mod invalid_launch;
pub(crate) mod kernel_out_of_bounds;
pub(crate) mod misaligned_access;
pub(crate) mod mismatched_free;
pub(crate) mod null_pointer;
pub(crate) mod runaway_recursion;
pub(crate) mod size_overflow;
pub(crate) mod stack_overflow;
mod static_only;
pub(crate) mod teardown_order;
pub(crate) mod timeout;
pub(crate) mod uncaught_exception;
pub(crate) mod unchecked_kernel;
pub(crate) mod unexplained_crash;
pub(crate) mod uninitialized_pointer;
pub(crate) mod use_after_fork;
pub(crate) mod use_after_free;
pub(crate) mod wrong_side_vtable;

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
    &use_after_free::KIND,
    &bad_argument::KIND,
    &copy_direction::KIND,
    &double_free::KIND,
    &host_assert::KIND,
    &host_out_of_bounds::KIND,
    &size_overflow::KIND,
    &teardown_order::KIND,
    &uncaught_exception::KIND,
    &use_after_fork::KIND,
    &wrong_side_vtable::KIND,
    &invalid_launch::KIND,
    &kernel_out_of_bounds::KIND,
    &host_pointer_on_device::KIND,
    &device_symbol_on_host::KIND,
    &misaligned_access::KIND,
    &device_stack_overflow::KIND,
    &device_assert::KIND,
    &barrier_deadlock::KIND,
    &interrupted::KIND,
    &timeout::KIND,
    &unchecked_kernel::KIND,
    &static_only::UNINITIALIZED_VALUE,
    &static_only::WRONG_UNIT,
    &static_only::POINTER_COMPARISON,
    &static_only::UNCHECKED_CALL,
    &static_only::SYNTAX_ERROR,
    &unexplained_crash::KIND,
];
