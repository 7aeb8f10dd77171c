//! Stands in front of the program's allocator and records its blocks. It adds no headers and changes no address.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::stacks::{self, Frame};
use super::x86_64::{self, Caller, with_caller};
use super::{CUWHY_LEDGER as LEDGER, Shared, scatter};
use cuwhy_abi::blocks::{StackId, Table};
use cuwhy_abi::ledger::{Request, STACKS};
use cuwhy_cuda::api::{ALIGNED_ALLOC, CALLOC, FREE, MALLOC, REALLOC};

/// Unwinding costs several times as much as a small `malloc`. So the whole stack is kept only for a call site's
/// first uses and for large blocks; the others get their return address alone.
const UNWOUND_USES: u64 = 32;
const UNWOUND_SIZE: u64 = 64 << 10;
/// Leaves room for the stacks of CUDA calls, which matter more.
const HEAP_STACKS: usize = STACKS / 2;

const SITE_BITS: u32 = 12;
/// Busy call sites: the return address, then [`WRAPPER`], then the id of its one-frame stack.
static SITES: [AtomicU64; 1 << SITE_BITS] = [const { AtomicU64::new(0) }; 1 << SITE_BITS];
const WRAPPER: u64 = 1 << 16;
const SITE_SHIFT: u32 = 17;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> u64;
}

/// The definition that this library's hides.
pub(super) struct Next {
    name: &'static CStr,
    address: AtomicU64,
}

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            address: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    fn call(&self, first: u64, second: u64, third: u64) -> u64 {
        match self.address.get() {
            0 => self.look_up_and_call(first, second, third),
            // SAFETY: each of these functions takes at most three words, and ignores the registers of the rest.
            address => unsafe {
                transmute::<u64, extern "C" fn(u64, u64, u64) -> u64>(address)(first, second, third)
            },
        }
    }

    #[cold]
    fn look_up_and_call(&self, first: u64, second: u64, third: u64) -> u64 {
        if self.address() == 0 {
            0
        } else {
            self.call(first, second, third)
        }
    }

    /// 0 during the lookup. Before glibc 2.34 `dlsym` calls `calloc`, and makes do with a static buffer when that fails.
    pub(super) fn address(&self) -> u64 {
        const RTLD_NEXT: isize = -1;
        static LOOKING_UP: AtomicBool = AtomicBool::new(false);
        // The first call comes before there is a second thread, and looks all of them up.
        if !LOOKING_UP.swap(true, Relaxed) {
            let plain = [
                &NEXT_MALLOC,
                &NEXT_FREE,
                &NEXT_CALLOC,
                &NEXT_REALLOC,
                &NEXT_PTRACE,
            ];
            for next in plain.into_iter().chain(&NEXT_ALIGNED) {
                // SAFETY: the name is a C string.
                next.address
                    .set(unsafe { dlsym(RTLD_NEXT, next.name.as_ptr()) });
            }
        }
        self.address.get()
    }
}

static NEXT_MALLOC: Next = Next::new(c"malloc");
static NEXT_FREE: Next = Next::new(c"free");
static NEXT_CALLOC: Next = Next::new(c"calloc");
static NEXT_REALLOC: Next = Next::new(c"realloc");
pub(super) static NEXT_PTRACE: Next = Next::new(c"ptrace");
static NEXT_ALIGNED: [Next; 4] = [
    Next::new(c"aligned_alloc"),
    Next::new(c"memalign"),
    Next::new(c"posix_memalign"),
    Next::new(c"malloc_usable_size"),
];

#[inline(always)]
fn watching() -> bool {
    LEDGER.watch_heap.get() != 0
}

#[inline(always)]
fn site_slot(return_address: u64) -> &'static AtomicU64 {
    &SITES[(scatter(return_address) >> (64 - SITE_BITS)) as usize]
}

#[inline(always)]
fn stack_of(function: usize, caller: Caller, size: u64) -> StackId {
    let return_address = caller.return_address();
    let site = site_slot(return_address).get();
    if site >> 16 == return_address << 1 && size < UNWOUND_SIZE {
        site as StackId
    } else {
        uncached_stack_of(function, caller, size)
    }
}

#[inline(never)]
fn uncached_stack_of(function: usize, caller: Caller, size: u64) -> StackId {
    stacks::check_depth(caller);
    let innermost = Frame::of(caller);
    let mut frames = [innermost.return_address, 0];
    let is_cached =
        |address| Some(site_slot(address).get()).filter(|site| site >> SITE_SHIFT == address);
    let in_wrapper = match is_cached(frames[0]) {
        Some(site) => site & WRAPPER != 0,
        None => LEDGER
            .allocator_wrappers
            .iter()
            .any(|wrapper| wrapper.covers(frames[0], 1)),
    };
    let mut key = frames[0];
    if let Some(outer) = in_wrapper.then(|| innermost.caller()).flatten() {
        if is_cached(key).is_none() {
            site_slot(key).set(key << SITE_SHIFT | WRAPPER);
        }
        (frames[1], key) = (outer.return_address, outer.return_address);
    }
    if let Some(site) = is_cached(key).filter(|site| site & WRAPPER == 0 && size < UNWOUND_SIZE) {
        return site as StackId;
    }

    let short = stacks::intern(function, &frames, STACKS * 3 / 4);
    let inside_cuda = x86_64::thread().0.outer_stack_pointer.get() != 0;
    if stacks::by_id(short).uses.bump() >= UNWOUND_USES && size < UNWOUND_SIZE {
        site_slot(key).set(key << SITE_SHIFT | u64::from(short));
    } else if !inside_cuda && let whole @ 1.. = stacks::capture(function, innermost, HEAP_STACKS) {
        return whole;
    }
    short
}

#[inline(always)]
fn allocated(function: usize, start: u64, size: u64, caller: Caller) -> u64 {
    if start == 0 {
        failed(function, size, caller);
    } else if watching() {
        crate::image::table::HEAP_BLOCKS.record(start, size, stack_of(function, caller, size));
    }
    start
}

#[cold]
fn failed(function: usize, size: u64, caller: Caller) {
    LEDGER.failed_heap_size.set(size);
    if watching() {
        LEDGER
            .failed_heap_call
            .set(stacks::capture(function, Frame::of(caller), HEAP_STACKS).into());
    }
}

/// It may well be a block that was allocated unseen, so it matters only if the C library does not survive it.
#[cold]
fn free_unknown(start: u64) {
    check_unknown(start);
    let (thread, offset) = x86_64::thread();
    LEDGER.thread_offset.set(offset);
    thread.unknown_free.set(start);
    NEXT_FREE.call(start, 0, 0);
    thread.unknown_free.set(0);
}

#[cold]
fn check_unknown(start: u64) {
    if crate::image::table::CUDA_BLOCKS
        .live_starting_at(start)
        .is_some()
    {
        x86_64::request(Request::ForeignFree, start, 0);
    }
}

extern "C" fn on_malloc(size: u64, caller: Caller) -> u64 {
    allocated(MALLOC, NEXT_MALLOC.call(size, 0, 0), size, caller)
}

extern "C" fn on_calloc(count: u64, size: u64, caller: Caller) -> u64 {
    allocated(
        CALLOC,
        NEXT_CALLOC.call(count, size, 0),
        count.saturating_mul(size),
        caller,
    )
}

extern "C" fn on_free(start: u64, caller: Caller) {
    // The ledger comes first, since afterwards another thread may be given the address.
    if start != 0
        && watching()
        && !crate::image::table::HEAP_BLOCKS.release(start, stack_of(FREE, caller, 0))
    {
        return free_unknown(start);
    }
    // Not a tail call: this frame is how a crash is known to be inside the allocator.
    core::hint::black_box(NEXT_FREE.call(start, 0, 0));
}

extern "C" fn on_realloc(old: u64, size: u64, caller: Caller) -> u64 {
    if !watching() {
        return NEXT_REALLOC.call(old, size, 0);
    }
    let (before, stack) = (
        crate::image::table::HEAP_BLOCKS.live_starting_at(old),
        stack_of(REALLOC, caller, size),
    );
    if old != 0 && !crate::image::table::HEAP_BLOCKS.release(old, stack) {
        check_unknown(old);
    }
    let start = NEXT_REALLOC.call(old, size, 0);
    if start != 0 {
        crate::image::table::HEAP_BLOCKS.record(start, size, stack);
    } else if size != 0 {
        failed(REALLOC, size, caller);
        before.inspect(|kept| {
            crate::image::table::HEAP_BLOCKS.record(kept.start, kept.size, kept.allocated)
        });
    }
    start
}

extern "C" fn on_aligned_alloc(alignment: u64, size: u64, caller: Caller) -> u64 {
    allocated(
        ALIGNED_ALLOC,
        NEXT_ALIGNED[0].call(alignment, size, 0),
        size,
        caller,
    )
}

extern "C" fn on_memalign(alignment: u64, size: u64, caller: Caller) -> u64 {
    allocated(
        ALIGNED_ALLOC,
        NEXT_ALIGNED[1].call(alignment, size, 0),
        size,
        caller,
    )
}

extern "C" fn on_posix_memalign(
    output: *mut u64,
    alignment: u64,
    size: u64,
    caller: Caller,
) -> u32 {
    let error = NEXT_ALIGNED[2].call(output as u64, alignment, size) as u32;
    if error == 0 {
        // SAFETY: the allocator has just written there.
        allocated(ALIGNED_ALLOC, unsafe { *output }, size, caller);
    }
    error
}

/// A program that asks how much room a block has may use all of it.
#[cfg_attr(agent_image, unsafe(no_mangle))]
pub extern "C" fn malloc_usable_size(start: u64) -> u64 {
    let usable = NEXT_ALIGNED[3].call(start, 0, 0);
    if let Some(block) = crate::image::table::HEAP_BLOCKS
        .live_starting_at(start)
        .filter(|block| block.size < usable)
    {
        crate::image::table::HEAP_BLOCKS.release(start, 0);
        crate::image::table::HEAP_BLOCKS.record(start, usable, block.allocated);
    }
    usable
}

with_caller!(malloc(1) => on_malloc);
with_caller!(calloc(2) => on_calloc);
with_caller!(free(1) => on_free);
with_caller!(realloc(2) => on_realloc);
with_caller!(aligned_alloc(2) => on_aligned_alloc);
with_caller!(memalign(2) => on_memalign);
with_caller!(posix_memalign(3) => on_posix_memalign);
