//! Follows the pieces that pool allocators hand out of their larger blocks.

pub mod announced;
pub(crate) mod cupy;
pub(crate) mod table;
pub(crate) mod torch;

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::{STACK_DEPTH, STACKS};
use cuwhy_abi::pieces::DIMENSIONS;
use cuwhy_cuda::{Address, Bytes, Callee, CallingProgram};

use crate::program::ThisProgram;
use crate::x86_64::entry::Caller;
use crate::x86_64::thread::this_thread;
use crate::{python, stacks};

/// Under Python a framework's own frames say nothing, and unwinding them would cost more than its allocator does.
fn stack_of(callee: Callee, caller: Caller) -> StackId {
    if python::is_present() {
        stacks::capture_with_python(callee, caller, 1)
    } else {
        stacks::capture(callee, caller, STACK_DEPTH, STACKS)
    }
}

/// Says what the thread's next piece is for. `lengths` is an array of `count` numbers.
fn expect_shape(lengths: Address, count: u64, element_type: u64, element_size: u64) -> Option<()> {
    let shape = &this_thread().coming_shape;
    if count > DIMENSIONS as u64 {
        return None;
    }
    for (index, dimension) in (0..count).zip(&shape.dimensions) {
        dimension.set(ThisProgram.read(lengths + Bytes(8 * index))?);
    }
    shape.dimension_count.set(count);
    shape.element_type.set(element_type);
    shape.element_size.set(element_size);
    Some(())
}

pub(crate) fn forget_shape() {
    this_thread().coming_shape.element_size.set(0);
}
