//! Where a kernel's `__shared__` variables lie.
//!
//! Each sits in the middle of a range of addresses of its own, so that an access that misses it
//! still names it. The first range is left empty, for null pointers. The second holds the dynamic
//! shared memory, which all arrays of unstated length share.

use std::sync::atomic::AtomicU32;

use cuwhy_cuda::{Bytes, DeviceAddress};
use cuwhy_evidence::{Object, ObjectKind};

use super::launch::EmulatedLaunch;
use crate::link::{ModuleLinker, SharedId};
use crate::regions::{REGION_MASK, shared_to_generic};
use crate::watch::ByteState;
use crate::window::ObjectWindow;

const RANGE_BITS: u32 = 22;
const EMPTY_RANGE: usize = 0;
const DYNAMIC_RANGE: usize = 1;
const FIRST_STATIC_RANGE: usize = 2;
/// The largest that an access needs.
const ALIGNMENT: u64 = 32;
/// As much as the toolkit's cooperative groups count on. It comes after the variables.
const RESERVED_BYTES: u64 = 288;

struct SharedRange {
    /// The generic address of its variable.
    start: u64,
    size: u64,
    /// Where the variable is in a block's words.
    first_byte: u64,
}

pub(super) struct SharedLayout<'a> {
    linker: &'a ModuleLinker,
    variables: &'a [SharedId],
    ranges: Vec<SharedRange>,
    bytes: u64,
}

#[inline(always)]
fn range_number(generic_address: u64) -> usize {
    ((generic_address & !REGION_MASK) >> RANGE_BITS) as usize
}

impl<'a> SharedLayout<'a> {
    pub(super) fn of(launch: &EmulatedLaunch<'a>) -> Self {
        let mut layout = Self {
            linker: launch.code.linker(),
            variables: &launch.kernel.shared,
            ranges: Vec::new(),
            bytes: 0,
        };
        layout.add_range(0);
        layout.add_range(launch.dynamic_shared);
        for &variable in layout.variables {
            layout.add_range(layout.linker.shared_variable(variable).size);
        }
        if launch.kernel.uses_reserved_shared {
            layout.add_range(RESERVED_BYTES);
        }
        layout
    }

    /// Only for a kernel that uses it.
    pub(super) fn reserved_address(&self) -> u64 {
        self.ranges.last().map_or(0, |range| range.start)
    }

    fn add_range(&mut self, size: u64) {
        let middle = (self.ranges.len() as u64) << RANGE_BITS | 1 << (RANGE_BITS - 1);
        self.ranges.push(SharedRange {
            start: shared_to_generic(middle),
            size,
            first_byte: self.bytes,
        });
        self.bytes += size.next_multiple_of(ALIGNMENT);
    }

    /// How many a block needs. The second half holds the states of the first's bytes.
    pub(super) fn words(&self) -> usize {
        2 * (self.bytes as usize / 4)
    }

    fn is_dynamic(&self, variable: SharedId) -> bool {
        self.linker.shared_variable(variable).size == 0
    }

    pub(super) fn generic_address(&self, variable: SharedId) -> u64 {
        let position = self.variables.iter().position(|&other| other == variable);
        let number = match position {
            _ if self.is_dynamic(variable) => DYNAMIC_RANGE,
            Some(position) => FIRST_STATIC_RANGE + position,
            None => EMPTY_RANGE,
        };
        self.ranges[number].start
    }

    /// The variable that an address is in or near, in the block that has these words.
    #[inline(always)]
    pub(super) fn window<'w>(
        &self,
        address: u64,
        words: &'w [AtomicU32],
    ) -> Option<ObjectWindow<'w>> {
        let range = self.ranges.get(range_number(address))?;
        let (words, states) = words.split_at(words.len() / 2);
        Some(ObjectWindow {
            start: range.start,
            size: range.size,
            words,
            states,
            usual_state: ByteState::UNSET,
            first_byte: range.first_byte,
            is_variable: true,
        })
    }

    /// Describes the variable that an address is in or near.
    pub(super) fn object(&self, address: u64) -> Option<Object> {
        let number = range_number(address);
        let range = self.ranges.get(number)?;
        let mut variables = self.variables.iter().copied();
        let (kind, variable) = match number {
            EMPTY_RANGE => return None,
            DYNAMIC_RANGE => (
                ObjectKind::DynamicShared,
                variables.find(|&variable| self.is_dynamic(variable)),
            ),
            _ => (
                ObjectKind::Shared,
                variables.nth(number - FIRST_STATIC_RANGE),
            ),
        };
        Some(Object {
            kind,
            name: variable.map(|id| self.linker.shared_variable(id).name.clone()),
            start: DeviceAddress(range.start),
            size: Bytes(range.size),
        })
    }
}
