//! Arithmetic on ranges of integers.

use super::steps::{Order, RangeOperation, Relation};

/// With `low` above `high` there is no such number: the code that would compute it is never
/// reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueRange {
    low: i64,
    high: i64,
    /// This many of the lowest bits are 0.
    zeros: u32,
}

/// The largest signed number of that many bits.
fn largest_signed(bits: u8) -> i64 {
    i64::MAX >> (64 - bits.clamp(1, 64))
}

impl ValueRange {
    pub const NONE: Self = Self {
        low: 0,
        high: -1,
        zeros: 64,
    };
    pub(super) const ANY: Self = Self {
        low: i64::MIN,
        high: i64::MAX,
        zeros: 0,
    };

    fn new(low: i64, high: i64, mut zeros: u32) -> Self {
        let aligned_high = high & -1 << zeros.min(32);
        let high = aligned_high.max(low);
        if low == high {
            zeros = zeros.max(low.trailing_zeros());
        }
        Self {
            low,
            high,
            zeros: zeros.min(64),
        }
    }

    pub(super) fn point(value: i64) -> Self {
        Self::new(value, value, 0)
    }

    /// From 0.
    pub(super) fn up_to(high: i64) -> Self {
        Self::new(0, high, 0)
    }

    fn is_none(self) -> bool {
        self.low > self.high
    }

    fn is_point(self) -> bool {
        self.low == self.high
    }

    /// Whether each of its numbers surely does, and has that many low bits that are 0.
    pub(super) fn lies_between(self, low: Self, high: Self, zeros: u32) -> bool {
        self.is_none() || low.high <= self.low && self.high <= high.low && self.zeros >= zeros
    }

    /// `None` if the result may be any number.
    pub(super) fn apply(self, operation: RangeOperation, other: Self) -> Option<Self> {
        use RangeOperation::*;
        let (a, b) = (self, other);
        let are_points = a.is_point() && b.is_point();
        let (low, high) = match operation {
            Either if a.is_none() => return Some(b),
            Either if b.is_none() => return Some(a),
            _ if a.is_none() || b.is_none() => return Some(Self::NONE),
            Given => return Some(a),
            IfSmall => return (b.low >= 0 && b.high <= largest_signed(32)).then_some(a),
            Either => (a.low.min(b.low), a.high.max(b.high)),
            Add => (a.low.checked_add(b.low)?, a.high.checked_add(b.high)?),
            Subtract => (a.low.checked_sub(b.high)?, a.high.checked_sub(b.low)?),
            Least => (a.low.min(b.low), a.high.min(b.high)),
            Most => (a.low.max(b.low), a.high.max(b.high)),
            Multiply => return a.times(b),
            And if are_points => return Some(Self::point(a.low & b.low)),
            And => return a.masked_by(b),
            ShiftLeft if b.low >= 0 && b.high < 63 => {
                return a.times(Self::new(1 << b.low, 1 << b.high, b.low as u32));
            }
            ShiftLeft => return None,
            SignedShiftRight if b.low >= 0 => return Some(a.shifted_right(b)),
            _ if a.low < 0 || b.low < 0 => return None,
            Divide => {
                return Some(Self::new(
                    a.low.checked_div(b.high)?,
                    a.high.checked_div(b.low)?,
                    0,
                ));
            }
            ShiftRight | SignedShiftRight => return Some(a.shifted_right(b)),
            Remainder if b.low == 0 => return None,
            Remainder if b.is_point() && a.low.checked_div(b.low) == a.high.checked_div(b.low) => {
                (a.low.checked_rem(b.low)?, a.high.checked_rem(b.low)?)
            }
            Remainder => (0, a.high.min(b.high - 1)),
            Or if are_points => return Some(Self::point(a.low | b.low)),
            Or => (a.low.max(b.low), a.most_with_bits_of(b)),
            Xor if are_points => return Some(Self::point(a.low ^ b.low)),
            Xor => (0, a.most_with_bits_of(b)),
        };
        Some(Self::new(low, high, a.zeros.min(b.zeros)))
    }

    fn times(self, other: Self) -> Option<Self> {
        let (mut low, mut high) = (i64::MAX, i64::MIN);
        for own_end in [self.low, self.high] {
            for other_end in [other.low, other.high] {
                let product = own_end.checked_mul(other_end)?;
                low = low.min(product);
                high = high.max(product);
            }
        }
        Some(Self::new(low, high, self.zeros + other.zeros))
    }

    fn shifted_right(self, distance: Self) -> Self {
        let [least, most] = [distance.low, distance.high].map(|bits| bits.min(63));
        let low = (self.low >> least).min(self.low >> most);
        let high = (self.high >> least).max(self.high >> most);
        Self::new(low, high, self.zeros.saturating_sub(most as u32))
    }

    /// No number that is made of the bits of two, which are not negative, is larger.
    fn most_with_bits_of(self, other: Self) -> i64 {
        let spare_bits = (self.high | other.high | 1).leading_zeros();
        let all_set = (u64::MAX >> spare_bits) as i64;
        all_set.min(self.high.saturating_add(other.high))
    }

    /// The result is no larger than a side that is not negative.
    fn masked_by(self, other: Self) -> Option<Self> {
        let mask = other.low;
        let only_clears_low_bits = mask.leading_ones() + mask.trailing_zeros() == 64;
        if other.is_point() && only_clears_low_bits {
            let zeros = self.zeros.max(other.zeros);
            return Some(Self::new(self.low & mask, self.high & mask, zeros));
        }
        let high = match (self.low >= 0, other.low >= 0) {
            (true, true) => self.high.min(other.high),
            (true, false) => self.high,
            (false, true) => other.high,
            (false, false) => return None,
        };
        Some(Self::new(0, high, self.zeros.max(other.zeros)))
    }

    pub(super) fn as_signed(self, bits: u8) -> Self {
        self.wrap(bits, !largest_signed(bits))
    }

    pub(super) fn as_unsigned(self, bits: u8) -> Self {
        self.wrap(bits, 0)
    }

    /// Into the numbers of that many bits, of which `least` is the first.
    fn wrap(self, bits: u8, least: i64) -> Self {
        if self.is_none() || bits >= 64 {
            return self;
        }
        let mask = (u64::MAX >> (64 - bits.max(1))) as i64;
        let wrap = |value: i64| (value.wrapping_sub(least) & mask).wrapping_add(least);
        let (low, high) = (wrap(self.low), wrap(self.high));
        let stays_in_one_piece = self.high.checked_sub(self.low) == Some(high - low);
        if stays_in_one_piece {
            Self::new(low, high, self.zeros)
        } else {
            Self::new(least, least + mask, self.zeros)
        }
    }

    /// Those of its numbers that can stand in the relation to one of the other's.
    pub(super) fn restrict(self, relation: Relation, other: Self) -> Self {
        if self.is_none() || other.is_none() {
            return Self::NONE;
        }
        let (mut low, mut high) = (self.low, self.high);
        let strictness = i64::from(matches!(relation.order, Order::Less | Order::More));
        match relation.order {
            Order::Equal => (low, high) = (low.max(other.low), high.min(other.high)),
            Order::Unequal if !other.is_point() => {}
            Order::Unequal if self.is_point() && low == other.low => return Self::NONE,
            Order::Unequal if low == other.low => low += 1,
            Order::Unequal if high == other.low => high -= 1,
            Order::Unequal => {}
            // Taken as unsigned, a negative number is larger than all others.
            _ if relation.is_unsigned && other.low < 0 => {}
            Order::Less | Order::AtMost => {
                high = high.min(other.high.saturating_sub(strictness));
                if relation.is_unsigned {
                    low = low.max(0);
                }
            }
            _ if relation.is_unsigned && low < 0 => {}
            Order::More | Order::AtLeast => low = low.max(other.low.saturating_add(strictness)),
        }
        if low > high {
            Self::NONE
        } else {
            Self::new(low, high, self.zeros)
        }
    }

    /// `None` where the counter could wrap round, or step over its bound.
    pub(super) fn turns(first: Self, step: Self, relation: Relation, bound: Self) -> Option<Self> {
        let most = largest_signed(relation.bits);
        let is_unsigned = relation.is_unsigned && relation.order != Order::Unequal;
        let least = if is_unsigned { 0 } else { !most };
        if first.is_none() || step.is_none() || bound.is_none() {
            return None;
        }
        if first.low < least || bound.low < least {
            return None;
        }
        let is_rising = step.low > 0;
        // The shortest step, how far there is to go, and whether a step past the bound still fits.
        let (stride, distance, has_room) = if is_rising {
            let beyond = bound.high.checked_add(step.high);
            let distance = bound.apply(RangeOperation::Subtract, first)?;
            (
                step.low,
                distance,
                beyond.is_some_and(|beyond| beyond <= most),
            )
        } else if step.high < 0 {
            let beyond = bound.low.checked_add(step.low);
            let distance = first.apply(RangeOperation::Subtract, bound)?;
            (
                step.high.checked_neg()?,
                distance,
                beyond.is_some_and(|beyond| beyond >= least),
            )
        } else {
            return None;
        };
        let meets_bound = || {
            step.is_point()
                && bound.is_point()
                && distance.low >= 0
                && distance.is_multiple_of(stride)
        };
        let reach = match (relation.order, is_rising) {
            (Order::Unequal, _) if meets_bound() => distance.high,
            (Order::Less, true) | (Order::More, false) if has_room => {
                distance.high.checked_add(stride - 1)?
            }
            (Order::AtMost, true) | (Order::AtLeast, false) if has_room => {
                distance.high.checked_add(stride)?
            }
            _ => return None,
        };
        Some(Self::up_to(reach.max(0).checked_div(stride)?))
    }

    fn is_multiple_of(self, factor: i64) -> bool {
        if self.is_point() {
            self.low.checked_rem(factor) == Some(0)
        } else {
            factor.count_ones() == 1 && self.zeros >= factor.trailing_zeros()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::proof::steps::ProofStep;

    /// A range of 8-bit numbers, and one of them.
    fn member() -> impl Strategy<Value = (ValueRange, i64)> {
        let number = || prop_oneof![-128i64..128, -3i64..9];
        let parts = (number(), number(), number(), 0u32..3, any::<bool>());
        parts.prop_map(|(one_end, other_end, value, zeros, is_point)| {
            let value = value >> zeros << zeros;
            if is_point {
                return (ValueRange::point(value), value);
            }
            let low = one_end.min(other_end).min(value);
            let high = one_end.max(other_end).max(value);
            (ValueRange::new(low, high, zeros), value)
        })
    }

    fn relation() -> impl Strategy<Value = Relation> {
        let parts = (select(&Order::ALL), any::<bool>());
        parts.prop_map(|(order, is_unsigned)| Relation {
            order,
            is_unsigned,
            bits: 8,
        })
    }

    fn has(range: ValueRange, value: i64) -> bool {
        (range.low..=range.high).contains(&value) && value.trailing_zeros() >= range.zeros
    }

    fn is_true(a: i64, relation: Relation, b: i64) -> bool {
        let mask = if relation.is_unsigned { 255 } else { -1 };
        let (a, b) = (a & mask, b & mask);
        match relation.order {
            Order::Less => a < b,
            Order::AtMost => a <= b,
            Order::More => a > b,
            Order::AtLeast => a >= b,
            Order::Equal => a == b,
            Order::Unequal => a != b,
        }
    }

    fn result(operation: RangeOperation, a: i64, b: i64) -> Option<i64> {
        let is_shift = (0..50).contains(&b);
        Some(match operation {
            RangeOperation::Add => a + b,
            RangeOperation::Subtract => a - b,
            RangeOperation::Multiply => a * b,
            RangeOperation::Divide => a.checked_div(b)?,
            RangeOperation::Remainder => a.checked_rem(b)?,
            RangeOperation::ShiftRight | RangeOperation::SignedShiftRight if is_shift => a >> b,
            RangeOperation::ShiftLeft if is_shift => a << b,
            RangeOperation::ShiftRight
            | RangeOperation::SignedShiftRight
            | RangeOperation::ShiftLeft => return None,
            RangeOperation::Xor => a ^ b,
            RangeOperation::Or => a | b,
            RangeOperation::And => a & b,
            RangeOperation::Least => a.min(b),
            RangeOperation::Most => a.max(b),
            RangeOperation::Either => b,
            RangeOperation::Given => a,
            RangeOperation::IfSmall if b >= 0 => a,
            RangeOperation::IfSmall => 1000,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            cases: 30_000,
            ..Default::default()
        })]

        #[test]
        fn a_range_holds_every_result(
            (left, a) in member(), (right, b) in member(), relation in relation(),
        ) {
            for operation in RangeOperation::ALL {
                let step = ProofStep::Apply(operation, 1, 2);
                prop_assert_eq!(ProofStep::from_words(step.to_words()), step);
                let range = left.apply(operation, right).unwrap_or(ValueRange::ANY);
                if let Some(result) = result(operation, a, b) {
                    prop_assert!(has(range, result), "{operation:?} {range:?}");
                    prop_assert!(has(range.as_signed(8), (result as i8).into()));
                    prop_assert!(has(range.as_unsigned(8), result & 255));
                }
            }
            let step = ProofStep::Where(1, relation, 2);
            prop_assert_eq!(ProofStep::from_words(step.to_words()), step);
            prop_assert!(!is_true(a, relation, b) || has(left.restrict(relation, right), a));
        }

        #[test]
        fn a_loop_never_turns_more_often(
            (first, start) in member(),
            (step, stride) in member(),
            (bound, end) in member(),
            relation in relation(),
        ) {
            let counters = (0..1000).map(|turn| i64::from((start + stride * turn) as i8));
            let turns = counters.take_while(|&counter| is_true(counter, relation, end)).count();
            let claimed = ValueRange::turns(first, step, relation, bound);
            prop_assert!(claimed.is_none_or(|claimed| has(claimed, turns as i64)));
        }
    }
}
