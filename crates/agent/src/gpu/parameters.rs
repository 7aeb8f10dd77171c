//! The values that a launch gives a kernel's parameters.

use core::mem::MaybeUninit;

use cuwhy_abi::kernels::PARAMETERS;
use cuwhy_abi::plan::{Plan, RootPlace};
use cuwhy_cuda::effect::{KernelLaunch, LaunchShape};
use cuwhy_cuda::{Address, Bytes, CallingProgram};

use crate::program::ThisProgram;

pub(crate) struct Parameters {
    pub plan: &'static Plan,
    /// Of each value, with room for the one that a checked copy adds. The first `count` have been written.
    addresses: [MaybeUninit<Address>; PARAMETERS + 1],
    count: usize,
}

impl Parameters {
    #[inline(always)]
    pub(super) fn new(plan: &'static Plan) -> Self {
        Self {
            plan,
            addresses: [const { MaybeUninit::uninit() }; _],
            count: 0,
        }
    }

    /// They come as an array of pointers, or else packed in one buffer. `None` if they can't be found, and then the
    /// driver is about to refuse the launch or to crash.
    #[inline(always)]
    pub(super) fn find(&mut self, launch: &KernelLaunch) -> Option<()> {
        for (index, place) in (0..).zip(self.plan.question.parameters()?) {
            let address = if launch.parameters.is_null() {
                launch.packed_parameters(&ThisProgram)? + Bytes(place.offset.into())
            } else {
                ThisProgram.read(launch.parameters + Bytes(8 * index))?
            };
            self.append(address);
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn append(&mut self, address: Address) {
        if let Some(place) = self.addresses.get_mut(self.count) {
            place.write(address);
            self.count += 1;
        }
    }

    /// Of an array with the address of each value.
    pub(crate) fn addresses(&self) -> Address {
        Address::of(&self.addresses)
    }

    /// Copies the values to their offsets. `None` if they don't fit.
    pub(crate) fn pack(&self, words: &mut [u64]) -> Option<()> {
        for (index, place) in self.plan.question.parameters()?.iter().enumerate() {
            for byte in 0..place.size {
                let offset = (place.offset + byte) as usize;
                *words.get_mut(offset / 8)? |= self.value(index, byte, 1) << (offset % 8 * 8);
            }
        }
        Some(())
    }

    /// As many of `size` bytes as fit in a word, from `offset` in a parameter.
    #[inline(always)]
    pub(super) fn value(&self, index: usize, offset: u32, size: u32) -> u64 {
        let Some(address) = self.addresses.get(index).filter(|_| index < self.count) else {
            return 0;
        };
        // SAFETY: it is among those that have been written.
        let address = unsafe { address.assume_init() } + Bytes(offset.into());
        let value = match size {
            8.. => ThisProgram.read::<u64>(address),
            4.. => ThisProgram.read::<u32>(address).map(u64::from),
            2.. => ThisProgram.read::<u16>(address).map(u64::from),
            _ => ThisProgram.read::<u8>(address).map(u64::from),
        };
        value.unwrap_or(0)
    }

    /// Whether it is in any of them, at any depth of a struct.
    pub(super) fn include(&self, pointer: Address) -> bool {
        let places = self.plan.question.parameters().unwrap_or_default();
        for (index, place) in places.iter().enumerate() {
            if (0..place.size / 8).any(|word| self.value(index, 8 * word, 8) == pointer.0) {
                return true;
            }
        }
        false
    }

    pub(super) fn pointer(&self, root: RootPlace) -> Address {
        Address(self.value(root.parameter as usize, root.offset, 8))
    }
}

/// As the ledger and the proofs have it.
pub(super) fn shape_words(shape: &LaunchShape) -> [u64; 7] {
    let [grid_x, grid_y, grid_z] = shape.grid.map(u64::from);
    let [block_x, block_y, block_z] = shape.block.map(u64::from);
    [
        grid_x,
        grid_y,
        grid_z,
        block_x,
        block_y,
        block_z,
        shape.dynamic_shared.0,
    ]
}
