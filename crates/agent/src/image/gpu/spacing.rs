//! Keeps blocks from touching, so that a pointer past the end of one is never the start of another.
//!
//! The driver packs blocks at multiples of 512 bytes. One whose size is such a multiple is asked for with one byte more,
//! which the program never sees. One that fills whole pages gets unmapped addresses beside it, which cost no memory.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::super::x86_64::{self, cuwhy_peek};
use super::driver::{self, Locked};
use super::memory;
use cuwhy_abi::blocks::{Block, Table};
use cuwhy_abi::bounds::{GRANULE_BITS, PAGE_BITS};
use cuwhy_abi::kernels::Import::*;
use cuwhy_cuda::api::{Arguments, PointerQuestion};

const GRANULE: u64 = 1 << GRANULE_BITS;
const PAGE: u64 = 1 << PAGE_BITS;
/// The most GPU memory that the added bytes may cost.
const BUDGET: u64 = 64 << 20;
const FENCE_LIMIT: usize = 1024;

static SPENT: AtomicU64 = AtomicU64::new(0);
// SAFETY: zeros are free places.
static FENCES: Locked<[u64; FENCE_LIMIT]> = unsafe { core::mem::zeroed() };

/// What one more byte costs, where fewer such blocks then fit in a page.
fn cost(size: u64) -> u64 {
    let share = |size: u64| match PAGE.checked_div(size) {
        None | Some(0) => size.next_multiple_of(PAGE),
        Some(per_page) => PAGE / per_page,
    };
    share(size + GRANULE).saturating_sub(share(size))
}

/// Stands in for a call that allocates as many bytes as its second argument says.
pub(super) fn allocate(arguments: &Arguments, original: &dyn Fn(&Arguments) -> u64) -> u64 {
    let (result, size) = (allocate_with_added_byte(arguments, original), arguments[1]);
    if result as u32 == 0 && size > 0 {
        // A block of whole pages may be put just above this one, or just below it.
        let start = cuwhy_peek(arguments[0]);
        if start.is_multiple_of(PAGE) {
            fence(start.wrapping_sub(PAGE));
        }
        if size.is_multiple_of(PAGE) {
            fence(start.wrapping_add(size));
        }
    }
    result
}

fn allocate_with_added_byte(arguments: &Arguments, original: &dyn Fn(&Arguments) -> u64) -> u64 {
    let size = arguments[1];
    if !size.is_multiple_of(GRANULE) || size.is_multiple_of(PAGE) {
        return original(arguments);
    }
    // Past that no allocation succeeds, and the sums below could wrap.
    if size < 1 << 48 && SPENT.load(Relaxed) + cost(size) <= BUDGET {
        let mut longer = *arguments;
        longer[1] = size + 1;
        if original(&longer) as u32 == 0 {
            SPENT.fetch_add(cost(size), Relaxed);
            return 0;
        }
    }
    original(arguments)
}

/// Keeps the driver from putting a block in the page at this address. It stays for later blocks in the same place.
fn fence(address: u64) {
    FENCES.with(|fences| {
        let Some(place) = fences
            .iter_mut()
            .find(|fence| **fence == address || **fence == 0)
        else {
            return;
        };
        if *place == address || memory::driver_range(address).is_some() {
            return;
        }
        // One that fails is not tried again either.
        *place = address;
        let reserved = driver::get(MemAddressReserve, &[PAGE, 0, address, 0]);
        if let Some(elsewhere) = reserved.filter(|&start| start != address) {
            driver::call(MemAddressFree, &[elsewhere, PAGE]);
        }
        // The driver may pass over addresses that it doesn't own yet. It would get them from the system.
        if reserved != Some(address) {
            x86_64::occupy(address);
        }
    });
}

fn has_added_byte(block: &Block) -> bool {
    block.size.is_multiple_of(GRANULE)
        && memory::driver_range(block.start) == Some((block.start, block.size + 1))
}

/// The block to which the byte at this address was added.
pub(super) fn owner_of_added_byte(address: u64) -> Option<Block> {
    if !address.is_multiple_of(GRANULE) {
        return None;
    }
    crate::image::table::CUDA_BLOCKS
        .live_ending_at(address)
        .filter(has_added_byte)
}

pub(super) fn before_free(start: u64) {
    if let Some(block) = crate::image::table::CUDA_BLOCKS
        .live_starting_at(start)
        .filter(has_added_byte)
    {
        _ = SPENT.fetch_update(Relaxed, Relaxed, |spent| {
            Some(spent.saturating_sub(cost(block.size)))
        });
    }
}

/// Answers a question about a pointer as the driver would if no byte had been added and no block held back.
pub(super) fn answer(
    question: PointerQuestion,
    a: &Arguments,
    original: &dyn Fn(&Arguments) -> u64,
) -> u64 {
    const RANGE_SIZE: u32 = 12;
    const NOWHERE: u64 = 1;
    let position = if matches!(question, PointerQuestion::Attributes) {
        3
    } else {
        2
    };
    let pointer = a[position];
    if super::held::covers(pointer) || owner_of_added_byte(pointer).is_some() {
        let mut about_nothing = *a;
        about_nothing[position] = NOWHERE;
        return original(&about_nothing);
    }
    let result = original(a);
    if result as u32 != 0 {
        return result;
    }
    let size_answer = match question {
        PointerQuestion::Range => Some(a[1]),
        PointerQuestion::Attribute => (a[1] as u32 == RANGE_SIZE).then_some(a[0]),
        PointerQuestion::Attributes => {
            // SAFETY: the driver has just read that many attributes there.
            let attribute =
                |index: u64| unsafe { (a[1] as *const u32).add(index as usize).read_unaligned() };
            let index = (0..u64::from(a[0] as u32)).find(|&index| attribute(index) == RANGE_SIZE);
            index.map(|index| cuwhy_peek(a[2] + 8 * index))
        }
    };
    if let Some(place @ 1..) = size_answer
        && let Some(block) = crate::image::table::CUDA_BLOCKS
            .live_containing(pointer)
            .filter(has_added_byte)
    {
        // SAFETY: the driver has just written the size there.
        unsafe { (place as *mut u64).write_unaligned(block.size) };
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_added_byte_costs_what_it_pushes_out_of_a_page() {
        assert_eq!(cost(512), 512);
        assert_eq!(cost(1 << 20), 1 << 20);
        assert_eq!(cost(3 << 19), 0);
        assert_eq!(cost((4 << 20) + 512), 0);
    }
}
