//! A warp's registers: one row of 32 lanes for each, laid out so that loops over a row become vector instructions.

use std::ops::{BitAnd, BitXor};

pub(crate) const LANES: usize = 32;

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(crate) struct Row<T>(pub [T; LANES]);

/// The rows of one call. Values of up to 32 bits are narrow; a predicate is all ones or all zeros.
pub(crate) struct Registers<'a> {
    pub narrow: &'a mut [Row<u32>],
    pub wide: &'a mut [Row<u64>],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub index: u32,
    pub is_wide: bool,
}

/// An operation on whole rows. The mask is of the lanes whose values must be kept.
pub(crate) type Compute = Box<dyn Fn(&mut Registers, u32) + Send + Sync>;

/// The lanes in a mask, lowest first.
pub(crate) fn each(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

const BITS: [u32; LANES] = {
    let (mut bits, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

#[inline(always)]
pub(crate) fn row<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; LANES] {
    let mut row = [T::default(); LANES];
    for (lane, slot) in row.iter_mut().enumerate() {
        *slot = value(lane);
    }
    row
}

/// A type that a lane can hold. `()` is an operand that an instruction does not have.
pub(crate) trait Lane: Copy + Default + 'static {
    const BITS: u32;
    fn from_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! lanes {
    ($($type:ty, $bits:literal: $from:expr, $to:expr;)*) => {$(
        impl Lane for $type {
            const BITS: u32 = $bits;
            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                $from(bits)
            }
            #[inline(always)]
            fn bits(self) -> u64 {
                $to(self)
            }
        }
    )*};
}

lanes! {
    (), 0: |_| (), |()| 0;
    bool, 1: |bits| (bits as i32) < 0, |value: bool| u64::from(u32::from(value).wrapping_neg());
    u32, 32: |bits| bits as u32, u64::from;
    i32, 32: |bits| bits as i32, |value| u64::from(value as u32);
    f32, 32: |bits| f32::from_bits(bits as u32), |value: f32| u64::from(value.to_bits());
    u64, 64: |bits| bits, |value| value;
    i64, 64: |bits| bits as i64, |value| value as u64;
    f64, 64: f64::from_bits, f64::to_bits;
}

/// In bit operations, because the compiler turns a choice between two rows into 32 choices between pointers.
#[inline(always)]
fn blend<T: Copy + BitAnd<Output = T> + BitXor<Output = T>>(
    target: &mut Row<T>,
    values: [T; LANES],
    keep: u32,
    masks: &[[T; 4]; 16],
) {
    if keep == 0 {
        target.0 = values;
        return;
    }
    for (part, (old, new)) in target
        .0
        .as_chunks_mut::<4>()
        .0
        .iter_mut()
        .zip(values.as_chunks::<4>().0)
        .enumerate()
    {
        let mask = &masks[keep as usize >> (4 * part) & 15];
        for lane in 0..4 {
            old[lane] = new[lane] ^ (new[lane] ^ old[lane]) & mask[lane];
        }
    }
}

/// Each four bits, spread over four lanes.
macro_rules! masks {
    ($type:ty) => {
        const {
            let (mut masks, mut index) = ([[0; 4]; 16], 0);
            while index < 64 {
                masks[index / 4][index % 4] =
                    (((index / 4) >> (index % 4) & 1) as $type).wrapping_neg();
                index += 1;
            }
            masks
        }
    };
}

impl Registers<'_> {
    #[inline(always)]
    pub(crate) fn load<T: Lane>(&self, index: u32) -> [T; LANES] {
        match T::BITS {
            0 => [T::default(); LANES],
            64 => {
                let source = &self.wide[index as usize].0;
                row(
                    #[inline(always)]
                    |lane| T::from_bits(source[lane]),
                )
            }
            _ => {
                let source = &self.narrow[index as usize].0;
                row(
                    #[inline(always)]
                    |lane| T::from_bits(source[lane].into()),
                )
            }
        }
    }

    #[inline(always)]
    pub(crate) fn store<T: Lane>(&mut self, index: u32, values: [T; LANES], keep: u32) {
        match T::BITS {
            64 => blend(
                &mut self.wide[index as usize],
                row(
                    #[inline(always)]
                    |lane| values[lane].bits(),
                ),
                keep,
                &masks!(u64),
            ),
            _ => blend(
                &mut self.narrow[index as usize],
                row(
                    #[inline(always)]
                    |lane| values[lane].bits() as u32,
                ),
                keep,
                &masks!(u32),
            ),
        }
    }

    /// The lanes in which a predicate is true.
    #[inline(always)]
    pub(crate) fn mask(&self, index: u32) -> u32 {
        self.narrow[index as usize]
            .0
            .iter()
            .zip(BITS)
            .fold(0, |mask, (value, bit)| mask | value & bit)
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot, lane: usize) -> u64 {
        if slot.is_wide {
            self.wide[slot.index as usize].0[lane]
        } else {
            self.narrow[slot.index as usize].0[lane].into()
        }
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, slot: Slot, lane: usize, value: u64) {
        match slot.is_wide {
            true => self.wide[slot.index as usize].0[lane] = value,
            false => self.narrow[slot.index as usize].0[lane] = value as u32,
        }
    }
}

/// The low `bits` of a value, as a number of that width.
#[inline(always)]
pub(crate) fn extend(value: u64, bits: u32, is_signed: bool) -> u64 {
    let spare = 64 - bits.clamp(1, 64);
    if is_signed {
        ((value << spare) as i64 >> spare) as u64
    } else {
        value << spare >> spare
    }
}
