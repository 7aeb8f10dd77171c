//! PyTorch's caching allocator, and the tensors that it is asked for.

use cuwhy_abi::pieces::PoolKind;
use cuwhy_cuda::{Address, Bytes, Callee, CallingProgram};

use super::table;
use crate::program::ThisProgram;
use crate::python;
use crate::x86_64::entry::Caller;
use crate::x86_64::thread::this_thread;

/// In bytes, by `c10::ScalarType`. Later types have no known shape.
const ELEMENT_SIZES: [u64; 16] = [1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2];

/// The allocator has put the start in `output`.
pub(crate) fn allocated(output: Address, size: Bytes, caller: Caller) -> Option<()> {
    let start = ThisProgram.read(output)?;
    let stack = super::stack_of(Callee::MALLOC, caller);
    let slot = table::add(PoolKind::Torch, start, size, stack)?;
    slot.making.python_place.set(python::innermost_place());
    super::forget_shape();
    Some(())
}

pub(crate) fn releasing(start: Address, caller: Caller) {
    table::release(start, || super::stack_of(Callee::FREE, caller));
}

pub(crate) fn making_tensor(lengths: Address, count: u64, scalar_type: u8) -> Option<()> {
    let element_size = *ELEMENT_SIZES.get(usize::from(scalar_type))?;
    super::expect_shape(lengths, count, scalar_type.into(), element_size)
}

/// An operation has asked where a tensor's data is.
#[inline(always)]
pub(crate) fn took_address(data: Address) {
    let thread = this_thread();
    let count = thread.operand_count.get();
    thread.operands[count as usize % thread.operands.len()].set(data.0);
    thread.operand_count.set(count + 1);
}
