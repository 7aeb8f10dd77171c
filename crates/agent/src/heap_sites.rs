//! Decides how much of the stack to keep for a call of the allocator.
//!
//! Unwinding costs several times as much as a small `malloc`. So the whole stack is kept only for a call site's first
//! uses and for large blocks; the others get their return address alone.

use cuwhy_abi::Word;
use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::{STACK_DEPTH, STACKS};
use cuwhy_cuda::{Address, Bytes, Callee};

use crate::ledger::LEDGER;
use crate::unwind::CallerFrame;
use crate::x86_64::entry::Caller;
use crate::x86_64::thread::this_thread;
use crate::{hash, python, stacks};

const UNWOUND_USES: u64 = 32;
const UNWOUND_SIZE: Bytes = Bytes(64 << 10);
/// These leave room for the stacks of CUDA calls, which matter more.
const WHOLE_STACKS: usize = STACKS / 2;
const SHORT_STACKS: usize = STACKS * 3 / 4;

const SITE_BITS: u32 = 12;
/// Each has a return address, then [`WRAPPER`], then the id of a busy site's short stack.
static SITES: [Word; 1 << SITE_BITS] = [const { Word::zero() }; 1 << SITE_BITS];
const ADDRESS_SHIFT: u32 = 17;
const WRAPPER: u64 = 1 << 16;

/// What is remembered of a return address.
#[derive(Clone, Copy)]
enum KnownSite {
    Busy(StackId),
    /// It lies in an `operator new`, so the block is credited to that function's caller.
    Wrapper,
}

#[inline(always)]
fn recall(return_address: u64) -> Option<KnownSite> {
    let word = SITES[hash::place(return_address, SITE_BITS)].get();
    if word >> ADDRESS_SHIFT != return_address {
        None
    } else if word & WRAPPER != 0 {
        Some(KnownSite::Wrapper)
    } else {
        Some(KnownSite::Busy(word as StackId))
    }
}

fn remember(return_address: u64, site: KnownSite) {
    let detail = match site {
        KnownSite::Busy(stack) => stack.into(),
        KnownSite::Wrapper => WRAPPER,
    };
    SITES[hash::place(return_address, SITE_BITS)].set(return_address << ADDRESS_SHIFT | detail);
}

#[inline(always)]
pub(crate) fn stack_of(callee: Callee, caller: Caller, size: Bytes) -> StackId {
    match recall(caller.return_address()) {
        Some(KnownSite::Busy(stack)) if size < UNWOUND_SIZE => stack,
        _ => look_up(callee, caller, size),
    }
}

/// Python's own lines need more of the room.
fn share(stacks: usize) -> usize {
    if python::is_present() {
        stacks / 2
    } else {
        stacks
    }
}

pub(crate) fn whole_stack(callee: Callee, caller: Caller) -> StackId {
    stacks::capture(callee, caller, STACK_DEPTH, share(WHOLE_STACKS))
}

#[inline(never)]
fn look_up(callee: Callee, caller: Caller, size: Bytes) -> StackId {
    stacks::check_depth(caller);
    let innermost = CallerFrame::of(caller);
    let mut site = innermost.return_address;
    let mut frames = [site, 0];
    if is_in_wrapper(site)
        && let Some(outer) = innermost.caller()
    {
        site = outer.return_address;
        frames[1] = site;
    }
    let is_small = size < UNWOUND_SIZE;
    if is_small && let Some(KnownSite::Busy(stack)) = recall(site) {
        return stack;
    }

    let short = stacks::intern(callee, &frames, share(SHORT_STACKS));
    let is_busy = stacks::by_id(short).uses.bump() >= UNWOUND_USES;
    if is_busy && is_small {
        remember(site, KnownSite::Busy(short));
        return short;
    }
    let is_inside_cuda = this_thread().outer_stack_pointer.is_set();
    if is_inside_cuda {
        return short;
    }
    match whole_stack(callee, caller) {
        0 => short,
        whole => whole,
    }
}

#[inline(always)]
fn is_in_wrapper(return_address: u64) -> bool {
    if let Some(site) = recall(return_address) {
        return matches!(site, KnownSite::Wrapper);
    }
    let mut wrappers = LEDGER.allocator_wrappers.iter();
    let is_in_one = wrappers.any(|wrapper| wrapper.covers(Address(return_address), Bytes(1)));
    if is_in_one {
        remember(return_address, KnownSite::Wrapper);
    }
    is_in_one
}
