//! CuPy's memory pool. Cython's objects have no fixed layout, so what is read of them is tested before it is used.

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_abi::pieces::PoolKind;
use cuwhy_cuda::{Address, Bytes, Callee, CallingProgram};

use super::table;
use crate::blocks::CUDA_BLOCKS;
use crate::program::ThisProgram;
use crate::x86_64::entry::Caller;
use crate::x86_64::thread::this_thread;

/// Where a `MemoryPointer` and a `PooledMemory` have their `ptr`, and a NumPy type the letter for its kind.
const IN_POINTER: Bytes = Bytes(24);
const IN_MEMORY: Bytes = Bytes(16);
const KIND_IN_TYPE: Bytes = Bytes(24);

/// `pointer` is what the pool has returned, which is NULL after an exception.
pub(crate) fn allocated(pointer: Address, size: Bytes, caller: Caller) -> Option<()> {
    if pointer.is_null() || size == Bytes::ZERO {
        return None;
    }
    let start: Address = ThisProgram.read(pointer + IN_POINTER)?;
    let block = CUDA_BLOCKS.live_containing(start);
    if block.is_none_or(|block| block.end() < start + size) {
        table::give_up(PoolKind::Cupy);
        return None;
    }
    expect_shape(size);
    table::add(
        PoolKind::Cupy,
        start,
        size,
        super::stack_of(Callee::MALLOC, caller),
    );
    super::forget_shape();
    Some(())
}

pub(crate) fn releasing(memory: Address, caller: Caller) {
    if let Some(start) = ThisProgram.read(memory + IN_MEMORY) {
        table::release(start, || super::stack_of(Callee::FREE, caller));
    }
}

pub(crate) fn created(array: Address) {
    this_thread().new_array.set(array.0);
}

/// The fields of an `ndarray` that follow Python's and Cython's own.
#[derive(Clone, Copy)]
struct ArrayFields {
    elements: u64,
    /// The start and the end of a `std::vector`.
    shape: [u64; 2],
    dtype: Address,
    /// Its `data` and its `base` are both still `None`.
    is_empty: bool,
}

impl ArrayFields {
    fn of(array: Address) -> Option<Self> {
        let [elements, first, end]: [u64; 3] = ThisProgram.read(array + Bytes(32))?;
        let [dtype, data, base]: [u64; 3] = ThisProgram.read(array + Bytes(104))?;
        Some(Self {
            elements,
            shape: [first, end],
            dtype: Address(dtype),
            is_empty: data == base,
        })
    }
}

/// The memory is for the thread's latest array if that has none yet.
fn expect_shape(size: Bytes) -> Option<()> {
    let thread = this_thread();
    let array = Address(thread.new_array.get());
    thread.new_array.set(0);
    if array.is_null() {
        return None;
    }
    let fields = ArrayFields::of(array).filter(|fields| fields.is_empty)?;
    let kind: u8 = ThisProgram.read(fields.dtype + KIND_IN_TYPE)?;
    if !b"biufc".contains(&kind) || size.0.checked_rem(fields.elements)? != 0 {
        return None;
    }
    // Each release of NumPy keeps a type's size elsewhere, but a new array has no gaps.
    let element_size = size.0 / fields.elements;
    let [first, end] = fields.shape;
    super::expect_shape(
        Address(first),
        end.wrapping_sub(first) / 8,
        kind.into(),
        element_size,
    )?;
    if thread.coming_shape.lengths().fold(1, u64::saturating_mul) != fields.elements {
        super::forget_shape();
    }
    Some(())
}
