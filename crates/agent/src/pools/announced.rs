//! A program's own pool, which tells of its pieces with NVTX's memory extension (`nvToolsExtMem.h`).
//!
//! Each of those functions calls what is in its slot, and the supervisor puts these there.

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_abi::pieces::PoolKind::Announced;
use cuwhy_cuda::{Address, Bytes, Callee, CallingProgram};

use super::table;
use crate::blocks::CUDA_BLOCKS;
use crate::ledger::LEDGER;
use crate::program::ThisProgram;
use crate::stacks;
use crate::x86_64::entry::{Caller, with_caller};

with_caller!(cuwhy_regions_register(2) => on_register);
with_caller!(cuwhy_regions_resize(2) => on_resize);
with_caller!(cuwhy_regions_unregister(2) => on_unregister);

/// Each batch has the type of its elements here.
const TYPE_IN_BATCH: Bytes = Bytes(4);
/// `NVTX_MEM_TYPE_VIRTUAL_ADDRESS`: an element is a size, and then a start.
const RANGES: u32 = 1;

/// The addresses of a batch's elements. Their count, their size and the first one's address lie at `fields`.
fn elements(fields: Address) -> impl Iterator<Item = Address> {
    let [count, size, first]: [u64; 3] = ThisProgram.read(fields).unwrap_or_default();
    let count = if LEDGER.watch_calls.is_set() {
        count
    } else {
        0
    };
    (0..count).map(move |index| Address(first) + Bytes(size).times(index))
}

fn ranges(batch: Address, fields: Bytes) -> impl Iterator<Item = (Address, Bytes)> {
    let has_ranges = ThisProgram.read(batch + TYPE_IN_BATCH) == Some(RANGES);
    let described = elements(batch + fields).take_while(move |_| has_ranges);
    described.map_while(|element| {
        let [size, start]: [u64; 2] = ThisProgram.read(element)?;
        Some((Address(start), Bytes(size)))
    })
}

/// A region's handle is its start.
extern "C" fn on_register(_domain: u64, batch: Address, caller: Caller) {
    const FIELDS: Bytes = Bytes(16);
    const HANDLES: Bytes = Bytes(40);
    let stack = super::stack_of(Callee::MALLOC, caller);
    let handles: Address = ThisProgram.read(batch + HANDLES).unwrap_or_default();
    for (index, (start, size)) in ranges(batch, FIELDS).enumerate() {
        if let Some(block) = CUDA_BLOCKS.live_containing(start) {
            stacks::by_id(block.allocated).holds_pieces.set(1);
            table::add(Announced, start, size, stack);
        }
        if !handles.is_null() {
            // SAFETY: the caller has given room for a handle for each region.
            unsafe {
                (handles.0 as *mut Address)
                    .add(index)
                    .write_unaligned(start)
            };
        }
    }
}

extern "C" fn on_resize(_domain: u64, batch: Address, caller: Caller) {
    let stack = super::stack_of(Callee::MALLOC, caller);
    for (start, size) in ranges(batch, Bytes(8)) {
        if table::live_at(start).is_some() {
            table::release(start, || stack);
            table::add(Announced, start, size, stack);
        }
    }
}

extern "C" fn on_unregister(_domain: u64, batch: Address, caller: Caller) {
    let stack = super::stack_of(Callee::FREE, caller);
    for start in elements(batch + Bytes(8)).map_while(|element| ThisProgram.read(element)) {
        table::release(start, || stack);
    }
}

/// For a heap that is reset or unregistered. Which pieces were in it is not kept.
#[cfg_attr(agent_image, unsafe(no_mangle))]
pub extern "C" fn cuwhy_heap_reset() {
    table::forget_all(Announced);
}
