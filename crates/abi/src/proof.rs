//! Decides at a launch, from its sizes and arguments, that a kernel can't leave its blocks and so needs no checks.
//!
//! A proof is a straight line of steps, each of which gives the range of a number over all threads and all turns of
//! all loops. A range may be too wide, never too narrow.

pub const STEPS: usize = 512;

/// A step refers to earlier ones by their positions.
pub type StepIndex = u16;

/// How a number compares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Less,
    AtMost,
    More,
    AtLeast,
    Equal,
    Unequal,
}

impl Order {
    /// What holds when this does not.
    pub fn opposite(self) -> Self {
        match self {
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::More,
            Self::More => Self::AtMost,
            Self::AtLeast => Self::Less,
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
        }
    }

    /// The same with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::More,
            Self::AtMost => Self::AtLeast,
            Self::More => Self::Less,
            Self::AtLeast => Self::AtMost,
            Self::Equal | Self::Unequal => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relation {
    pub order: Order,
    pub is_unsigned: bool,
    pub bits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RangeOperation {
    Add,
    Subtract,
    Multiply,
    /// These and the next three know only numbers that are not negative.
    Divide,
    Remainder,
    ShiftRight,
    ShiftLeft,
    Or,
    And,
    Least,
    Most,
    /// One or the other.
    Either,
    /// The first, unless there is no second.
    Given,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProofStep {
    Unknown,
    Constant(i64),
    /// Of the grid, the block or the dynamic shared memory.
    Size(u8),
    /// Anything below that size.
    Index(u8),
    Parameter {
        index: u8,
        offset: u16,
        bytes: u8,
    },
    /// The start (0) or the end of the block of one of the kernel's pointers.
    Bound {
        root: u8,
        side: u8,
    },
    Apply(RangeOperation, StepIndex, StepIndex),
    /// Wrapped to this many bits.
    Signed(StepIndex, u8),
    Unsigned(StepIndex, u8),
    /// Those values of the first that can stand in the relation to the second.
    Where(StepIndex, Relation, StepIndex),
    /// How often a loop that goes on while `first + step * turns` stands in the relation to `bound` has turned.
    Turns {
        first: StepIndex,
        step: StepIndex,
        relation: Relation,
        bound: StepIndex,
    },
    /// The proof fails unless the address lies from `low` to `high` and is a multiple of 2 to the `zeros`.
    Require {
        address: StepIndex,
        low: StepIndex,
        high: StepIndex,
        zeros: u8,
    },
}

/// With `low` above `high` there is no such number: the code that would compute it is never reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueRange {
    low: i64,
    high: i64,
    /// This many of the lowest bits are 0.
    zeros: u32,
}

pub trait ProofLaunch {
    fn size(&self, index: u8) -> u64;
    fn parameter(&self, index: u8, offset: u16, bytes: u8) -> u64;
    fn bounds(&self, root: u8) -> [u64; 2];
}

impl ValueRange {
    pub const NONE: Self = Self {
        low: 0,
        high: -1,
        zeros: 64,
    };
    const ANY: Self = Self {
        low: i64::MIN,
        high: i64::MAX,
        zeros: 0,
    };

    fn new(low: i64, high: i64, zeros: u32) -> Self {
        let high = (high & -1 << zeros.min(32)).max(low);
        Self {
            low,
            high,
            zeros: if low == high {
                low.trailing_zeros().max(zeros)
            } else {
                zeros
            }
            .min(64),
        }
    }

    fn point(value: i64) -> Self {
        Self::new(value, value, 0)
    }

    fn is_none(self) -> bool {
        self.low > self.high
    }

    fn is_point(self) -> bool {
        self.low == self.high
    }

    fn apply(self, operation: RangeOperation, other: Self) -> Option<Self> {
        let (a, b, fewest) = (self, other, self.zeros.min(other.zeros));
        let (are_points, are_positive) = (a.is_point() && b.is_point(), a.low >= 0 && b.low >= 0);
        Some(match operation {
            RangeOperation::Either if a.is_none() => b,
            RangeOperation::Either if b.is_none() => a,
            _ if a.is_none() || b.is_none() => Self::NONE,
            RangeOperation::Either => Self::new(a.low.min(b.low), a.high.max(b.high), fewest),
            RangeOperation::Given => a,
            RangeOperation::Add => Self::new(
                a.low.checked_add(b.low)?,
                a.high.checked_add(b.high)?,
                fewest,
            ),
            RangeOperation::Subtract => Self::new(
                a.low.checked_sub(b.high)?,
                a.high.checked_sub(b.low)?,
                fewest,
            ),
            RangeOperation::Multiply => {
                let (p, q) = (a.low.checked_mul(b.low)?, a.low.checked_mul(b.high)?);
                let (r, s) = (a.high.checked_mul(b.low)?, a.high.checked_mul(b.high)?);
                Self::new(
                    p.min(q).min(r).min(s),
                    p.max(q).max(r).max(s),
                    a.zeros + b.zeros,
                )
            }
            RangeOperation::Least => Self::new(a.low.min(b.low), a.high.min(b.high), fewest),
            RangeOperation::Most => Self::new(a.low.max(b.low), a.high.max(b.high), fewest),
            RangeOperation::And if are_points => Self::point(a.low & b.low),
            RangeOperation::And => {
                let limit = |it: Self| (it.low >= 0).then_some(it.high);
                Self::new(
                    0,
                    limit(a).into_iter().chain(limit(b)).min()?,
                    a.zeros.max(b.zeros),
                )
            }
            RangeOperation::ShiftLeft if b.low >= 0 && b.high < 63 => {
                return a.apply(
                    RangeOperation::Multiply,
                    Self::new(1 << b.low, 1 << b.high, b.low as u32),
                );
            }
            _ if !are_positive => return None,
            RangeOperation::Divide => {
                Self::new(a.low.checked_div(b.high)?, a.high.checked_div(b.low)?, 0)
            }
            RangeOperation::Remainder if b.low == 0 => return None,
            RangeOperation::Remainder if are_points => Self::point(a.low.checked_rem(b.low)?),
            RangeOperation::Remainder => Self::new(0, a.high.min(b.high - 1), fewest),
            RangeOperation::ShiftRight => {
                Self::new(a.low >> b.high.min(63), a.high >> b.low.min(63), 0)
            }
            RangeOperation::Or if are_points => Self::point(a.low | b.low),
            RangeOperation::Or => Self::new(a.low.max(b.low), a.high.checked_add(b.high)?, fewest),
            RangeOperation::ShiftLeft => return None,
        })
    }

    /// Into the numbers of that many bits, of which `least` is the first.
    fn wrap(self, bits: u8, least: i64) -> Self {
        let mask = (u64::MAX >> (64 - bits.clamp(1, 64))) as i64;
        let wrap = |value: i64| (value.wrapping_sub(least) & mask).wrapping_add(least);
        match (wrap(self.low), wrap(self.high)) {
            _ if self.is_none() || bits >= 64 => self,
            (low, high) if self.high.checked_sub(self.low) == Some(high - low) => {
                Self::new(low, high, self.zeros)
            }
            _ => Self::new(least, least + mask, self.zeros),
        }
    }

    fn restrict(
        self,
        Relation {
            order, is_unsigned, ..
        }: Relation,
        other: Self,
    ) -> Self {
        let Self {
            mut low,
            mut high,
            zeros,
        } = self;
        match order {
            _ if self.is_none() || other.is_none() => return Self::NONE,
            Order::Equal => (low, high) = (low.max(other.low), high.min(other.high)),
            Order::Unequal if other.is_point() && self.is_point() && low == other.low => {
                return Self::NONE;
            }
            Order::Unequal if other.is_point() && low == other.low => low += 1,
            Order::Unequal if other.is_point() && high == other.low => high -= 1,
            Order::Unequal => {}
            // Taken as unsigned, a negative number is larger than all others.
            _ if is_unsigned && other.low < 0 => {}
            Order::Less | Order::AtMost => {
                high = high.min(other.high.saturating_sub((order == Order::Less).into()));
                low = if is_unsigned { low.max(0) } else { low };
            }
            _ if is_unsigned && low < 0 => {}
            Order::More | Order::AtLeast => {
                low = low.max(other.low.saturating_add((order == Order::More).into()))
            }
        }
        if low > high {
            Self::NONE
        } else {
            Self::new(low, high, zeros)
        }
    }

    /// `None` where the counter could wrap round, or step over its bound.
    fn turns(
        first: Self,
        step: Self,
        Relation {
            order,
            is_unsigned,
            bits,
        }: Relation,
        bound: Self,
    ) -> Option<Self> {
        let most = i64::MAX >> (64 - bits.clamp(1, 64));
        let least = if is_unsigned && order != Order::Unequal {
            0
        } else {
            !most
        };
        if first.is_none()
            || step.is_none()
            || bound.is_none()
            || first.low < least
            || bound.low < least
        {
            return None;
        }
        let is_rising = step.low > 0;
        let stride = if is_rising {
            step.low
        } else {
            step.high.checked_neg().filter(|&it| it > 0)?
        };
        let distance = if is_rising {
            bound.apply(RangeOperation::Subtract, first)
        } else {
            first.apply(RangeOperation::Subtract, bound)
        }?;
        let has_room = || match is_rising {
            true => bound
                .high
                .checked_add(step.high)
                .is_some_and(|it| it <= most),
            false => bound
                .low
                .checked_add(step.low)
                .is_some_and(|it| it >= least),
        };
        let divides = || match distance.is_point() {
            true => distance.low.checked_rem(stride) == Some(0),
            false => stride.count_ones() == 1 && distance.zeros >= stride.trailing_zeros(),
        };
        let reach = match (order, is_rising) {
            (Order::Unequal, _)
                if step.is_point() && bound.is_point() && distance.low >= 0 && divides() =>
            {
                distance.high
            }
            (Order::Less, true) | (Order::More, false) if has_room() => {
                distance.high.checked_add(stride - 1)?
            }
            (Order::AtMost, true) | (Order::AtLeast, false) if has_room() => {
                distance.high.checked_add(stride)?
            }
            _ => return None,
        };
        Some(Self::new(0, reach.max(0).checked_div(stride)?, 0))
    }
}

/// `ranges` is room to work in.
pub fn holds(
    steps: &[[u64; 2]],
    launch: &impl ProofLaunch,
    ranges: &mut [ValueRange; STEPS],
) -> bool {
    for (position, &step) in steps.iter().enumerate() {
        let at = |it: StepIndex| ranges[usize::from(it) % STEPS];
        ranges[position % STEPS] = match ProofStep::from_words(step) {
            ProofStep::Unknown => ValueRange::ANY,
            ProofStep::Constant(value) => ValueRange::point(value),
            ProofStep::Size(index) => ValueRange::point(launch.size(index) as i64),
            ProofStep::Index(index) => {
                ValueRange::new(0, launch.size(index).saturating_sub(1) as i64, 0)
            }
            ProofStep::Parameter {
                index,
                offset,
                bytes,
            } => ValueRange::point(launch.parameter(index, offset, bytes) as i64),
            ProofStep::Bound { root, side } => {
                ValueRange::point(launch.bounds(root)[usize::from(side) % 2] as i64)
            }
            ProofStep::Apply(operation, a, b) => {
                at(a).apply(operation, at(b)).unwrap_or(ValueRange::ANY)
            }
            ProofStep::Signed(value, bits) => at(value).wrap(bits, -1 << (bits.clamp(1, 64) - 1)),
            ProofStep::Unsigned(value, bits) => at(value).wrap(bits, 0),
            ProofStep::Where(value, relation, other) => at(value).restrict(relation, at(other)),
            ProofStep::Turns {
                first,
                step,
                relation,
                bound,
            } => ValueRange::turns(at(first), at(step), relation, at(bound))
                .unwrap_or(ValueRange::new(0, i64::MAX, 0)),
            ProofStep::Require {
                address,
                low,
                high,
                zeros,
            } => {
                let address = at(address);
                let fits = at(low).high <= address.low
                    && address.high <= at(high).low
                    && address.zeros >= zeros.into();
                if !fits && !address.is_none() {
                    return false;
                }
                address
            }
        };
    }
    steps.len() <= STEPS
}

impl ProofStep {
    /// A launch's sizes are numbered: the grid's three from 0, the block's three from this.
    pub const BLOCK: u8 = 3;
    pub const DYNAMIC_SHARED: u8 = 6;

    /// How a step is kept in a file, and handed to the agent.
    pub fn to_words(self) -> [u64; 2] {
        let pack = |fields: [u16; 4]| {
            fields
                .iter()
                .rev()
                .fold(0, |word, &field| word << 16 | u64::from(field))
        };
        let relation = |it: Relation| {
            it.order as u16 | u16::from(it.is_unsigned) << 3 | u16::from(it.bits) << 4
        };
        let (tag, fields) = match self {
            Self::Unknown => (0, [0; 4]),
            Self::Constant(value) => return [1, value as u64],
            Self::Size(index) => (2, [index.into(), 0, 0, 0]),
            Self::Index(index) => (3, [index.into(), 0, 0, 0]),
            Self::Parameter {
                index,
                offset,
                bytes,
            } => (4, [index.into(), offset, bytes.into(), 0]),
            Self::Bound { root, side } => (5, [root.into(), side.into(), 0, 0]),
            Self::Apply(operation, a, b) => (6, [operation as u16, a, b, 0]),
            Self::Signed(value, bits) => (7, [value, bits.into(), 0, 0]),
            Self::Unsigned(value, bits) => (8, [value, bits.into(), 0, 0]),
            Self::Where(value, how, other) => (9, [value, relation(how), other, 0]),
            Self::Turns {
                first,
                step,
                relation: how,
                bound,
            } => (10, [first, step, relation(how), bound]),
            Self::Require {
                address,
                low,
                high,
                zeros,
            } => (11, [address, low, high, zeros.into()]),
        };
        [tag, pack(fields)]
    }

    #[inline(always)]
    pub fn from_words([tag, word]: [u64; 2]) -> Self {
        use {Order::*, RangeOperation::*};
        let [a, b, c, d] = [0, 16, 32, 48].map(|shift| (word >> shift) as u16);
        let relation = |it: u16| Relation {
            order: [Less, AtMost, More, AtLeast, Equal, Unequal][usize::from(it & 7) % 6],
            is_unsigned: it & 8 != 0,
            bits: (it >> 4) as u8,
        };
        const OPERATIONS: [RangeOperation; 13] = [
            Add, Subtract, Multiply, Divide, Remainder, ShiftRight, ShiftLeft, Or, And, Least,
            Most, Either, Given,
        ];
        match tag {
            1 => Self::Constant(word as i64),
            2 => Self::Size(a as u8),
            3 => Self::Index(a as u8),
            4 => Self::Parameter {
                index: a as u8,
                offset: b,
                bytes: c as u8,
            },
            5 => Self::Bound {
                root: a as u8,
                side: b as u8,
            },
            6 => Self::Apply(OPERATIONS[usize::from(a) % OPERATIONS.len()], b, c),
            7 => Self::Signed(a, b as u8),
            8 => Self::Unsigned(a, b as u8),
            9 => Self::Where(a, relation(b), c),
            10 => Self::Turns {
                first: a,
                step: b,
                relation: relation(c),
                bound: d,
            },
            11 => Self::Require {
                address: a,
                low: b,
                high: c,
                zeros: d as u8,
            },
            _ => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A range of 8-bit numbers, and one of them.
    fn member() -> impl Strategy<Value = (ValueRange, i64)> {
        let number = || prop_oneof![-128i64..128, -3i64..9];
        (number(), number(), number(), 0u32..3, any::<bool>()).prop_map(
            |(a, b, value, zeros, is_point)| {
                let value = value >> zeros << zeros;
                let range = ValueRange::new(a.min(b).min(value), a.max(b).max(value), zeros);
                (
                    if is_point {
                        ValueRange::point(value)
                    } else {
                        range
                    },
                    value,
                )
            },
        )
    }

    fn relation() -> impl Strategy<Value = Relation> {
        (0u64..6, 0u64..2).prop_map(|(order, is_unsigned)| {
            let ProofStep::Where(_, relation, _) =
                ProofStep::from_words([9, (order | is_unsigned << 3 | 8 << 4) << 16])
            else {
                panic!()
            };
            relation
        })
    }

    fn has(range: ValueRange, value: i64) -> bool {
        (range.low..=range.high).contains(&value) && value.trailing_zeros() >= range.zeros
    }

    fn is_true(a: i64, relation: Relation, b: i64) -> bool {
        let [a, b] = [a, b].map(|it| if relation.is_unsigned { it & 255 } else { it });
        [a < b, a <= b, a > b, a >= b, a == b, a != b][relation.order as usize]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 30_000, ..Default::default() })]

        #[test]
        fn a_range_holds_every_result((x, a) in member(), (y, b) in member(), relation in relation()) {
            let shift = u32::try_from(b).ok().filter(|&it| it < 50);
            let results = [
                Some(a + b), Some(a - b), Some(a * b), a.checked_div(b), a.checked_rem(b), shift.map(|it| a >> it),
                shift.map(|it| a << it), Some(a | b), Some(a & b), Some(a.min(b)), Some(a.max(b)), Some(b), Some(a),
            ];
            for (number, result) in (0..).zip(results) {
                let step @ ProofStep::Apply(operation, ..) = ProofStep::from_words([6, number]) else { panic!() };
                prop_assert_eq!(step.to_words(), [6, number]);
                let range = x.apply(operation, y).unwrap_or(ValueRange::ANY);
                if let Some(result) = result {
                    prop_assert!(has(range, result), "{operation:?} {range:?}");
                    prop_assert!(has(range.wrap(8, -128), (result as i8).into()) && has(range.wrap(8, 0), result & 255));
                }
            }
            prop_assert!(!is_true(a, relation, b) || has(x.restrict(relation, y), a));
        }

        #[test]
        fn a_loop_never_turns_more_often(
            (first, start) in member(), (step, stride) in member(), (bound, end) in member(), relation in relation(),
        ) {
            let turns = (0..1000).take_while(|turn| is_true(((start + stride * turn) as i8).into(), relation, end)).count();
            prop_assert!(ValueRange::turns(first, step, relation, bound).is_none_or(|it| has(it, turns as i64)));
        }
    }
}
