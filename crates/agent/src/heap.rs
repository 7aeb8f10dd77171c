//! Stands in front of the program's allocator and records its blocks. It adds no headers and changes no address.

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_abi::ledger::UNSET_WORD;
use cuwhy_abi::request::Request;
use cuwhy_cuda::{Address, Bytes, Callee};

use crate::blocks::{CUDA_BLOCKS, HEAP_BLOCKS};
use crate::heap_sites;
use crate::ledger::LEDGER;
use crate::next;
use crate::x86_64::entry::{Caller, with_caller};
use crate::x86_64::supervisor::request;
use crate::x86_64::thread::{this_thread, thread_offset};

with_caller!(malloc(1) => on_malloc);
with_caller!(calloc(2) => on_calloc);
with_caller!(free(1) => on_free);
with_caller!(realloc(2) => on_realloc);
with_caller!(aligned_alloc(2) => on_aligned_alloc);
with_caller!(memalign(2) => on_memalign);
with_caller!(posix_memalign(3) => on_posix_memalign);

extern "C" fn on_malloc(size: Bytes, caller: Caller) -> Address {
    let start = next::MALLOC.call(size.0, 0, 0);
    if LEDGER.emulates.is_set() {
        mark_as_unset(Address(start), size);
    }
    allocated(Callee::MALLOC, Address(start), size, caller)
}

/// So that an upload can tell what was never set. Zeros stay, since a program may have come to count on them; a larger
/// block is mostly fresh pages, which hold nothing else.
#[inline(never)]
fn mark_as_unset(start: Address, size: Bytes) {
    if start.is_null() || !is_watching() || !(Bytes(256)..Bytes(128 << 10)).contains(&size) {
        return;
    }
    for index in 0..size.0 as usize / 4 {
        // SAFETY: the block is new, aligned and that long, and nobody else has its address yet.
        unsafe {
            let word = (start.0 as *mut u32).add(index);
            if word.read_volatile() != 0 {
                word.write_volatile(UNSET_WORD);
            }
        }
    }
}

extern "C" fn on_calloc(count: u64, size: Bytes, caller: Caller) -> Address {
    let start = next::CALLOC.call(count, size.0, 0);
    allocated(Callee::CALLOC, Address(start), size.times(count), caller)
}

extern "C" fn on_aligned_alloc(alignment: u64, size: Bytes, caller: Caller) -> Address {
    let start = next::ALIGNED_ALLOC.call(alignment, size.0, 0);
    allocated(Callee::ALIGNED_ALLOC, Address(start), size, caller)
}

extern "C" fn on_memalign(alignment: u64, size: Bytes, caller: Caller) -> Address {
    let start = next::MEMALIGN.call(alignment, size.0, 0);
    allocated(Callee::ALIGNED_ALLOC, Address(start), size, caller)
}

extern "C" fn on_posix_memalign(
    output: *mut Address,
    alignment: u64,
    size: Bytes,
    caller: Caller,
) -> u32 {
    let error = next::POSIX_MEMALIGN.call(output as u64, alignment, size.0) as u32;
    if error == 0 {
        // SAFETY: the allocator has just written there.
        allocated(Callee::ALIGNED_ALLOC, unsafe { *output }, size, caller);
    }
    error
}

extern "C" fn on_free(start: Address, caller: Caller) {
    // The ledger comes first, since afterwards another thread may be given the address.
    if !start.is_null() && is_watching() {
        let stack = heap_sites::stack_of(Callee::FREE, caller, Bytes::ZERO);
        if !HEAP_BLOCKS.release(start, stack) {
            return free_unknown(start);
        }
    }
    // Not a tail call: this frame is how a crash is known to be inside the allocator.
    core::hint::black_box(next::FREE.call(start.0, 0, 0));
}

extern "C" fn on_realloc(old: Address, size: Bytes, caller: Caller) -> Address {
    if !is_watching() {
        return Address(next::REALLOC.call(old.0, size.0, 0));
    }
    let old_block = HEAP_BLOCKS.live_starting_at(old);
    let stack = heap_sites::stack_of(Callee::REALLOC, caller, size);
    if !old.is_null() && !HEAP_BLOCKS.release(old, stack) {
        check_unknown(old);
    }
    let start = Address(next::REALLOC.call(old.0, size.0, 0));
    if !start.is_null() {
        HEAP_BLOCKS.record(start, size, stack);
    } else if size != Bytes::ZERO {
        failed(Callee::REALLOC, size, caller);
        if let Some(kept) = old_block {
            HEAP_BLOCKS.record(kept.start, kept.size, kept.allocated);
        }
    }
    start
}

/// A program that asks how much room a block has may use all of it.
#[cfg_attr(agent_image, unsafe(no_mangle))]
pub extern "C" fn malloc_usable_size(start: Address) -> Bytes {
    let usable = Bytes(next::USABLE_SIZE.call(start.0, 0, 0));
    if let Some(block) = HEAP_BLOCKS.live_starting_at(start)
        && block.size < usable
    {
        HEAP_BLOCKS.release(start, 0);
        HEAP_BLOCKS.record(start, usable, block.allocated);
    }
    usable
}

#[inline(always)]
fn is_watching() -> bool {
    LEDGER.watch_heap.is_set()
}

#[inline(always)]
fn allocated(callee: Callee, start: Address, size: Bytes, caller: Caller) -> Address {
    if start.is_null() {
        failed(callee, size, caller);
    } else if is_watching() {
        HEAP_BLOCKS.record(start, size, heap_sites::stack_of(callee, caller, size));
    }
    start
}

#[cold]
fn failed(callee: Callee, size: Bytes, caller: Caller) {
    LEDGER.failed_heap_size.set(size.0);
    if is_watching() {
        let stack = heap_sites::whole_stack(callee, caller);
        LEDGER.failed_heap_call.set(stack.into());
    }
}

/// It may well be a block that was allocated unseen, so it matters only if the C library does not survive it.
#[cold]
fn free_unknown(start: Address) {
    check_unknown(start);
    LEDGER.thread_offset.set(thread_offset());
    let thread = this_thread();
    thread.unknown_free.set(start.0);
    next::FREE.call(start.0, 0, 0);
    thread.unknown_free.set(0);
}

#[cold]
fn check_unknown(start: Address) {
    if CUDA_BLOCKS.live_starting_at(start).is_some() {
        request(Request::ForeignFree, start.0, 0);
    }
}
