//! Captures call stacks, and stores each distinct one once.

use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::{LedgerStack, STACK_DEPTH, STACKS};
use cuwhy_abi::python::DEPTH;
use cuwhy_abi::request::Request;
use cuwhy_cuda::{Address, Callee};

use crate::hash::scatter;
use crate::ledger::LEDGER;
use crate::python;
use crate::unwind::CallerFrame;
use crate::x86_64::entry::Caller;
use crate::x86_64::supervisor::{peek_or_zero, request};
use crate::x86_64::thread::this_thread;

/// Open addressing, never more than half full.
static INDEX: [AtomicU16; 2 * STACKS] = [const { AtomicU16::new(0) }; 2 * STACKS];

/// A large frame can jump over a thread's guard page into other memory, and then nothing crashes.
#[inline(always)]
pub(crate) fn check_depth(caller: Caller) {
    const SMALLEST_STACK: u64 = 16 << 10;
    let thread = this_thread();
    let floor = match thread.stack_floor.get() {
        // A thread's own storage lies just above its stack; the first thread's lies below.
        0 => Address::of(thread).0.saturating_sub(SMALLEST_STACK),
        floor => floor,
    };
    if caller.stack_pointer() < floor {
        thread.stack_floor.set(1);
        request(Request::CheckStack, Address::of(&thread.stack_floor).0, 0);
    }
}

pub(crate) fn by_id(id: StackId) -> &'static LedgerStack {
    &LEDGER.stacks[usize::from(id)]
}

/// Of at most `limit` frames.
#[inline(always)]
pub(crate) fn capture(callee: Callee, caller: Caller, limit: usize, capacity: usize) -> StackId {
    let mut return_addresses = [0; STACK_DEPTH];
    intern(
        callee,
        unwind(caller, limit, &mut return_addresses),
        capacity,
    )
}

/// The same, and Python's frames if there are any.
pub(crate) fn capture_with_python(callee: Callee, caller: Caller, limit: usize) -> StackId {
    let Some(layout) = python::layout() else {
        return capture(callee, caller, limit, STACKS);
    };
    let mut return_addresses = [0; STACK_DEPTH];
    let frames = unwind(caller, limit, &mut return_addresses);
    let mut hash = hash_of(callee, frames);
    for [code, instruction] in python::places(layout).take(DEPTH) {
        hash = scatter(hash.rotate_left(29) ^ code ^ instruction.rotate_left(32));
    }
    find_or_store(hash, || {
        let id = store(callee, frames, hash, STACKS);
        let kept = LEDGER.python_stacks[usize::from(id)]
            .iter()
            .filter(|_| id != 0);
        for ([code_slot, place_slot], [code, place]) in kept.zip(python::places(layout)) {
            code_slot.set(layout.seal(code, peek_or_zero));
            place_slot.set(place);
        }
        id
    })
}

#[inline(always)]
fn unwind(caller: Caller, limit: usize, return_addresses: &mut [u64; STACK_DEPTH]) -> &[u64] {
    let mut depth = 0;
    let mut frame = CallerFrame::of(caller);
    for place in return_addresses.iter_mut() {
        *place = frame.return_address;
        depth += 1;
        if depth == limit {
            break;
        }
        let Some(outer) = frame.caller() else { break };
        frame = outer;
    }
    return_addresses.get(..depth).unwrap_or_default()
}

#[inline(always)]
fn hash_of(callee: Callee, frames: &[u64]) -> u64 {
    let mut hash = scatter(callee.to_word() + 1);
    for &frame in frames {
        hash = scatter(hash.rotate_left(29) ^ frame);
    }
    hash
}

/// Returns 0 for a new stack once `capacity` stacks are stored. Two stacks are the same if their 64-bit hashes are.
pub(crate) fn intern(callee: Callee, frames: &[u64], capacity: usize) -> StackId {
    let hash = hash_of(callee, frames);
    find_or_store(hash, || store(callee, frames, hash, capacity))
}

#[inline(always)]
fn find_or_store(hash: u64, store: impl Fn() -> StackId) -> StackId {
    let mut place = (hash >> 40) as usize;
    let mut fresh = 0;
    loop {
        let slot = &INDEX[place % INDEX.len()];
        match slot.load(Acquire) {
            0 => {
                if fresh == 0 {
                    fresh = store();
                }
                if fresh == 0 || slot.compare_exchange(0, fresh, Release, Relaxed).is_ok() {
                    return fresh;
                }
            }
            id if by_id(id).hash.get() == hash => return id,
            _ => place += 1,
        }
    }
}

#[cold]
fn store(callee: Callee, frames: &[u64], hash: u64, capacity: usize) -> StackId {
    if LEDGER.stack_count.get() + 1 >= capacity as u64 {
        return 0;
    }
    let Ok(id) = StackId::try_from(LEDGER.stack_count.bump() + 1) else {
        return 0;
    };
    let stack = by_id(id);
    stack.function.set(callee.to_word());
    stack.hash.set(hash);
    for (slot, &frame) in stack.frames.iter().zip(frames) {
        slot.set(frame);
    }
    id
}
