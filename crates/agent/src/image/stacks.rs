//! Captures call stacks, and stores each distinct one once.

use core::sync::atomic::{
    AtomicU16, AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release,
};

use super::x86_64::{self, Caller, DWARF_FRAME_POINTER, cuwhy_peek};
use super::{CUWHY_LEDGER as LEDGER, Shared, cfi, scatter};
use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::{Request, STACK_DEPTH, STACKS, Stack};

const RULE_BITS: u32 = 13;
/// A packed rule, and its key XORed with it, so that a torn pair never matches.
static RULES: [[AtomicU64; 2]; 1 << RULE_BITS] =
    [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 1 << RULE_BITS];
const KNOWN: u64 = 1;
const FROM_FRAME_POINTER: u64 = 2;
const REALIGNED: u64 = 4;

/// Open addressing, never more than half full.
static INDEX: [AtomicU16; 2 * STACKS] = [const { AtomicU16::new(0) }; 2 * STACKS];

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub return_address: u64,
    stack_pointer: u64,
    frame_pointer: u64,
}

impl Frame {
    #[inline(always)]
    pub(super) fn of(caller: Caller) -> Self {
        let Caller {
            stack_pointer,
            frame_pointer,
        } = caller;
        Self {
            return_address: caller.return_address(),
            stack_pointer: stack_pointer + 8,
            frame_pointer,
        }
    }

    #[inline(always)]
    pub(super) fn caller(self) -> Option<Self> {
        let rule = packed_rule(self.return_address);
        let from = if rule & FROM_FRAME_POINTER == 0 {
            self.stack_pointer
        } else {
            self.frame_pointer
        };
        let base = from.wrapping_add_signed(rule as i64 >> 24);
        let base = if rule & REALIGNED == 0 {
            base
        } else {
            cuwhy_peek(base)
        };
        if rule & KNOWN == 0 || base <= self.stack_pointer {
            return None;
        }
        let frame_pointer = match (rule >> 8) as i16 {
            _ if rule & REALIGNED != 0 => cuwhy_peek(self.frame_pointer),
            0 => self.frame_pointer,
            offset => cuwhy_peek(base.wrapping_add_signed(offset.into())),
        };
        let return_address = cuwhy_peek(base - 8);
        (return_address != 0).then_some(Self {
            return_address,
            stack_pointer: base,
            frame_pointer,
        })
    }
}

#[inline(always)]
fn packed_rule(return_address: u64) -> u64 {
    let key = return_address ^ LEDGER.module_generation.get() << 48;
    let [rule, check] = &RULES[(scatter(return_address) >> (64 - RULE_BITS)) as usize];
    let cached = rule.get();
    if check.get() ^ cached == key {
        return cached;
    }
    let packed = read_rule(return_address.wrapping_sub(1)).unwrap_or(0);
    rule.set(packed);
    check.set(key ^ packed);
    packed
}

#[cold]
fn read_rule(pc: u64) -> Option<u64> {
    let module = LEDGER
        .modules
        .iter()
        .take(LEDGER.module_count.get() as usize)
        .find(|it| it.code.covers(pc, 1))?;
    let rule = cfi::rule_for(module.eh_frame_hdr.get(), pc)?;
    let from = if rule.base_register == DWARF_FRAME_POINTER {
        FROM_FRAME_POINTER
    } else {
        0
    };
    let saved = i16::try_from(rule.frame_pointer_offset).ok()? as u16;
    Some(
        KNOWN
            | from
            | if rule.is_realigned { REALIGNED } else { 0 }
            | u64::from(saved) << 8
            | (rule.base_offset << 24) as u64,
    )
}

/// A large frame can jump over a thread's guard page into other memory, and then nothing crashes.
#[inline(always)]
pub(super) fn check_depth(caller: Caller) {
    const SMALLEST_STACK: u64 = 16 << 10;
    // A thread's own storage lies just above its stack; the first thread's lies below.
    let thread = x86_64::thread().0;
    let floor = match thread.stack_floor.get() {
        0 => (&raw const *thread as u64).saturating_sub(SMALLEST_STACK),
        floor => floor,
    };
    if caller.stack_pointer < floor {
        thread.stack_floor.set(1);
        x86_64::request(Request::CheckStack, &raw const thread.stack_floor as u64, 0);
    }
}

pub(super) fn by_id(id: StackId) -> &'static Stack {
    &LEDGER.stacks[usize::from(id)]
}

pub(super) fn capture(function: usize, innermost: Frame, capacity: usize) -> StackId {
    capture_part(function, innermost, STACK_DEPTH, capacity)
}

#[inline(always)]
pub(super) fn capture_part(
    function: usize,
    innermost: Frame,
    limit: usize,
    capacity: usize,
) -> StackId {
    let mut frames = [0; STACK_DEPTH];
    let mut depth = 0;
    for (slot, frame) in frames
        .iter_mut()
        .take(limit)
        .zip(core::iter::successors(Some(innermost), |frame| {
            frame.caller()
        }))
    {
        *slot = frame.return_address;
        depth += 1;
    }
    intern(function, frames.get(..depth).unwrap_or_default(), capacity)
}

/// Returns 0 for a new stack once `capacity` stacks are stored. Two stacks are the same if their 64-bit hashes are.
pub(super) fn intern(function: usize, frames: &[u64], capacity: usize) -> StackId {
    let hash = frames
        .iter()
        .fold(scatter(function as u64 + 1), |hash, &frame| {
            scatter(hash.rotate_left(29) ^ frame)
        });
    let mut place = (hash >> 40) as usize;
    let mut fresh = 0;
    loop {
        let slot = &INDEX[place % INDEX.len()];
        match slot.load(Acquire) {
            0 => {
                if fresh == 0 {
                    fresh = store(function, frames, hash, capacity);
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
fn store(function: usize, frames: &[u64], hash: u64, capacity: usize) -> StackId {
    if LEDGER.stack_count.get() + 1 >= capacity as u64 {
        return 0;
    }
    let Ok(id) = StackId::try_from(LEDGER.stack_count.bump() + 1) else {
        return 0;
    };
    let stack = by_id(id);
    stack.function.set(function as u64);
    stack.hash.set(hash);
    stack
        .frames
        .iter()
        .zip(frames)
        .for_each(|(slot, &frame)| slot.set(frame));
    id
}
