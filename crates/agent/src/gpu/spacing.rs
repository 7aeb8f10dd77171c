//! Keeps blocks from touching, so that a pointer past the end of one is never the start of another.
//!
//! The driver packs blocks at multiples of 512 bytes. One whose size is such a multiple is asked for with one byte more,
//! which the program never sees. One that fills whole pages gets unmapped addresses beside it, which cost no memory.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuwhy_abi::blocks::{BlockEntry, BlockIndex};
use cuwhy_abi::bounds::{GRANULE_BITS, PAGE_BITS};
use cuwhy_cuda::effect::Span;
use cuwhy_cuda::{Address, Arg, Bytes, Invocation, Out};

use super::driver;
use super::lock::Locked;
use super::original::Original;
use crate::blocks::CUDA_BLOCKS;
use crate::outcome::Outcome;
use crate::program::ThisProgram;
use crate::x86_64::system;

const GRANULE: u64 = 1 << GRANULE_BITS;
const PAGE: u64 = 1 << PAGE_BITS;
/// The most GPU memory that the added bytes may cost.
const BUDGET: u64 = 64 << 20;
const FENCE_LIMIT: usize = 1024;

static SPENT: AtomicU64 = AtomicU64::new(0);
// SAFETY: zeros are free places.
static FENCES: Locked<[Address; FENCE_LIMIT]> = unsafe { core::mem::zeroed() };

/// What one more byte costs, where fewer such blocks then fit in a page.
fn cost(size: Bytes) -> u64 {
    let share = |size: u64| match PAGE.checked_div(size) {
        None | Some(0) => size.next_multiple_of(PAGE),
        Some(per_page) => PAGE / per_page,
    };
    share(size.0 + GRANULE).saturating_sub(share(size.0))
}

/// Stands in for an allocation.
pub(super) fn allocate(
    call: &Invocation,
    address: Arg<Out<Address>>,
    size: Arg<Bytes>,
    original: Original,
) -> Outcome {
    let outcome = allocate_with_added_byte(call, size, original);
    let size = call.get(size);
    if outcome.is_success()
        && size != Bytes::ZERO
        && let Ok(start) = call.get(address).read(&ThisProgram)
    {
        // A block of whole pages may be put just above this one, or just below it.
        if start.0.is_multiple_of(PAGE) {
            fence(start - Bytes(PAGE));
        }
        if size.0.is_multiple_of(PAGE) {
            fence(start + size);
        }
    }
    outcome
}

fn allocate_with_added_byte(
    call: &Invocation,
    argument: Arg<Bytes>,
    original: Original,
) -> Outcome {
    /// No allocation of this size succeeds, and the sums in [`cost`] could wrap.
    const IMPOSSIBLE: Bytes = Bytes(1 << 48);
    let size = call.get(argument);
    let could_touch = size.0.is_multiple_of(GRANULE) && !size.0.is_multiple_of(PAGE);
    if could_touch && size < IMPOSSIBLE && SPENT.load(Relaxed) + cost(size) <= BUDGET {
        let outcome = original(&call.arguments.with(argument, size.0 + 1));
        if outcome.is_success() {
            SPENT.fetch_add(cost(size), Relaxed);
            return outcome;
        }
    }
    original(&call.arguments)
}

/// Keeps the driver from putting a block in the page at this address. It stays for later blocks in the same place.
fn fence(address: Address) {
    FENCES.with(|fences| {
        let place = fences
            .iter_mut()
            .find(|fence| **fence == address || fence.is_null());
        let Some(place) = place else {
            return;
        };
        if *place == address || driver::range_of(address).is_some() {
            return;
        }
        // One that fails is not tried again either.
        *place = address;
        let reserved = driver::reserve_addresses(address, Bytes(PAGE));
        if reserved == Some(address) {
            return;
        }
        if let Some(elsewhere) = reserved {
            driver::return_addresses(elsewhere, Bytes(PAGE));
        }
        // The driver may pass over addresses that it doesn't own yet. It would get them from the system.
        system::occupy(address);
    });
}

pub(super) fn has_added_byte(block: &BlockEntry) -> bool {
    block.size.0.is_multiple_of(GRANULE)
        && driver::range_of(block.start) == Some((block.start, block.size + Bytes(1)))
}

/// The block to which the byte at this address was added.
pub(super) fn owner_of_added_byte(address: Address) -> Option<BlockEntry> {
    if !address.0.is_multiple_of(GRANULE) {
        return None;
    }
    CUDA_BLOCKS.live_ending_at(address).filter(has_added_byte)
}

pub(super) fn ends_in_an_added_byte(span: Span) -> bool {
    let last = span.address + span.length - Bytes(1);
    span.length != Bytes::ZERO && owner_of_added_byte(last).is_some()
}

pub(super) fn before_free(start: Address) {
    if let Some(block) = CUDA_BLOCKS.live_starting_at(start)
        && has_added_byte(&block)
    {
        SPENT.update(Relaxed, Relaxed, |spent| {
            spent.saturating_sub(cost(block.size))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_added_byte_costs_what_it_pushes_out_of_a_page() {
        assert_eq!(cost(Bytes(512)), 512);
        assert_eq!(cost(Bytes(1 << 20)), 1 << 20);
        assert_eq!(cost(Bytes(3 << 19)), 0);
        assert_eq!(cost(Bytes((4 << 20) + 512)), 0);
    }
}
