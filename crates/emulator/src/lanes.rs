//! A warp's registers: one row of 32 lanes for each, laid out so that loops over a row become
//! vector instructions.

use std::convert::identity;
use std::ops::{BitAnd, BitOr, BitXor};

pub(crate) const LANES: usize = 32;

/// Some of a warp's lanes, one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaneMask {
    pub bits: u32,
}

impl LaneMask {
    pub(crate) const NONE: Self = Self::new(0);
    pub(crate) const ALL: Self = Self::new(u32::MAX);

    pub(crate) const fn new(bits: u32) -> Self {
        Self { bits }
    }

    pub(crate) fn only(lane: usize) -> Self {
        Self::new(1 << lane)
    }

    /// The lanes whose number is less than `count`.
    pub(crate) fn below(count: u32) -> Self {
        Self::new(!u32::MAX.unbounded_shl(count))
    }

    pub(crate) fn is_empty(self) -> bool {
        self.bits == 0
    }

    pub(crate) fn count(self) -> u32 {
        self.bits.count_ones()
    }

    pub(crate) fn contains(self, lane: usize) -> bool {
        self.bits >> lane & 1 != 0
    }

    pub(crate) fn insert(&mut self, lane: usize) {
        self.bits |= 1 << lane;
    }

    pub(crate) fn remove_first(&mut self) {
        self.bits &= self.bits.wrapping_sub(1);
    }

    pub(crate) fn without(self, others: Self) -> Self {
        Self::new(self.bits & !others.bits)
    }

    /// The lowest lane, or 0 if there is none.
    pub(crate) fn first(self) -> usize {
        self.bits.trailing_zeros() as usize % LANES
    }

    /// The highest lane, or 31 if there is none.
    pub(crate) fn last(self) -> usize {
        LANES - 1 - self.bits.leading_zeros() as usize % LANES
    }

    /// Lowest first.
    pub(crate) fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            if self.is_empty() {
                return None;
            }
            let lane = self.first();
            self.remove_first();
            Some(lane)
        })
    }

    /// Those of the lanes that pass a test.
    pub(crate) fn filter(self, mut test: impl FnMut(usize) -> bool) -> Self {
        let mut passed = Self::NONE;
        for lane in self.iter() {
            if test(lane) {
                passed.insert(lane);
            }
        }
        passed
    }
}

impl BitAnd for LaneMask {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::new(self.bits & other.bits)
    }
}

impl BitOr for LaneMask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::new(self.bits | other.bits)
    }
}

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(crate) struct LaneRow<T> {
    pub lanes: [T; LANES],
}

/// Names a row. Values of up to 32 bits are in narrow rows, and those of 64 bits in wide ones.
///
/// An 8-bit or a 16-bit value may have junk above it. A predicate is all ones or all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    pub index: u32,
    pub is_wide: bool,
}

/// What a narrow row holds, or what a wide one does.
pub(crate) trait RowBits:
    'static + Copy + BitAnd<Output = Self> + BitXor<Output = Self>
{
    /// For each set of four lanes, four values: all ones for a lane in the set, and otherwise zero.
    const FOUR_LANE_MASKS: &[[Self; 4]; 16];
    fn row<'r>(registers: &'r RegisterRows, index: u32) -> &'r LaneRow<Self>;
    fn row_mut<'r>(registers: &'r mut RegisterRows, index: u32) -> &'r mut LaneRow<Self>;
}

macro_rules! row_bits {
    ($type:ty, $rows:ident) => {
        impl RowBits for $type {
            const FOUR_LANE_MASKS: &[[Self; 4]; 16] = &{
                let mut masks = [[0; 4]; 16];
                let mut index = 0;
                while index < 16 * 4 {
                    let (set, lane) = (index / 4, index % 4);
                    if (set >> lane) & 1 != 0 {
                        masks[set][lane] = Self::MAX;
                    }
                    index += 1;
                }
                masks
            };

            #[inline(always)]
            fn row<'r>(registers: &'r RegisterRows, index: u32) -> &'r LaneRow<Self> {
                &registers.$rows[index as usize]
            }

            #[inline(always)]
            fn row_mut<'r>(registers: &'r mut RegisterRows, index: u32) -> &'r mut LaneRow<Self> {
                &mut registers.$rows[index as usize]
            }
        }
    };
}

row_bits!(u32, narrow);
row_bits!(u64, wide);

/// A type that a lane can hold.
pub(crate) trait LaneValue {
    type Bits: RowBits;
    const IS_FLOAT: bool;
    const IS_WIDE: bool = size_of::<Self::Bits>() == 8;
    fn from_lane(bits: Self::Bits) -> Self;
    fn to_lane(self) -> Self::Bits;
}

macro_rules! lane_values {
    ($($type:ty as $bits:ty: $from_lane:expr, $to_lane:expr, $is_float:expr;)*) => {$(
        impl LaneValue for $type {
            type Bits = $bits;
            const IS_FLOAT: bool = $is_float;

            #[inline(always)]
            fn from_lane(bits: $bits) -> Self {
                $from_lane(bits)
            }

            #[inline(always)]
            fn to_lane(self) -> $bits {
                $to_lane(self)
            }
        }
    )*};
}

lane_values! {
    bool as u32: |bits| (bits as i32) < 0, |value| predicate_bits(value) as u32, false;
    u32 as u32: identity, identity, false;
    i32 as u32: u32::cast_signed, i32::cast_unsigned, false;
    f32 as u32: f32::from_bits, f32::to_bits, true;
    u64 as u64: identity, identity, false;
    i64 as u64: u64::cast_signed, i64::cast_unsigned, false;
    f64 as u64: f64::from_bits, f64::to_bits, true;
}

#[inline(always)]
pub(crate) fn predicate_bits(value: bool) -> u64 {
    u32::from(value).wrapping_neg().into()
}

impl<T: RowBits> LaneRow<T> {
    /// Sets all lanes but the `kept` ones. It uses bit operations, because the compiler turns a
    /// choice between two rows into 32 choices between pointers.
    #[inline(always)]
    fn blend(&mut self, values: [T; LANES], kept: LaneMask) {
        if kept.is_empty() {
            self.lanes = values;
            return;
        }
        for group in 0..LANES / 4 {
            let mask = &T::FOUR_LANE_MASKS[(kept.bits as usize >> (4 * group)) & 15];
            for (place, &is_kept) in mask.iter().enumerate() {
                let lane = 4 * group + place;
                let difference = values[lane] ^ self.lanes[lane];
                self.lanes[lane] = values[lane] ^ (difference & is_kept);
            }
        }
    }
}

/// The rows of one call.
pub(crate) struct RegisterRows<'a> {
    pub narrow: &'a mut [LaneRow<u32>],
    pub wide: &'a mut [LaneRow<u64>],
}

impl RegisterRows<'_> {
    /// Writes the narrow or the wide row with this index, but for the `kept` lanes.
    #[inline(always)]
    pub(crate) fn store<T: RowBits>(&mut self, index: u32, values: [T; LANES], kept: LaneMask) {
        T::row_mut(self, index).blend(values, kept);
    }

    /// Gives one value to all lanes but the `kept` ones.
    #[inline(always)]
    pub(crate) fn fill(&mut self, slot: Slot, value: u64, kept: LaneMask) {
        if slot.is_wide {
            self.store(slot.index, [value; LANES], kept);
        } else {
            self.store(slot.index, [value as u32; LANES], kept);
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot, lane: usize) -> u64 {
        if slot.is_wide {
            self.wide[slot.index as usize].lanes[lane]
        } else {
            self.narrow[slot.index as usize].lanes[lane].into()
        }
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, slot: Slot, lane: usize, value: u64) {
        if slot.is_wide {
            self.wide[slot.index as usize].lanes[lane] = value;
        } else {
            self.narrow[slot.index as usize].lanes[lane] = value as u32;
        }
    }
}

impl LaneRow<u32> {
    /// The lanes in which this predicate is true.
    #[inline(always)]
    pub(crate) fn true_lanes(&self) -> LaneMask {
        let mut bits = 0;
        for (lane, value) in self.lanes.iter().enumerate() {
            bits |= value & (1 << lane);
        }
        LaneMask::new(bits)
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

/// A value with its lowest `count` bits set.
#[inline(always)]
pub(crate) fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}
