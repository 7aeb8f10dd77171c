//! Integers as polynomials over values that are not known, so that `n * sizeof(float)` can be compared with `n`.

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Sub};

pub(crate) type Symbol = usize;

/// Each product of symbols, in order, with its factor. No factor is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Number(BTreeMap<Vec<Symbol>, i128>);

impl From<i128> for Number {
    fn from(value: i128) -> Self {
        Self::of_terms([(Vec::new(), value)])
    }
}

impl From<u64> for Number {
    fn from(value: u64) -> Self {
        i128::from(value).into()
    }
}

impl Number {
    fn of_terms(terms: impl IntoIterator<Item = (Vec<Symbol>, i128)>) -> Self {
        let mut sum = BTreeMap::<_, i128>::new();
        for (product, factor) in terms {
            let total = sum.entry(product).or_default();
            *total = total.saturating_add(factor);
        }
        sum.retain(|_, factor| *factor != 0);
        Self(sum)
    }

    pub(crate) fn of_symbol(symbol: Symbol) -> Self {
        Self([(vec![symbol], 1)].into())
    }

    pub(crate) fn constant(&self) -> Option<i128> {
        self.symbols()
            .next()
            .is_none()
            .then(|| self.constant_part())
    }

    pub(crate) fn constant_part(&self) -> i128 {
        self.0.get(&[][..]).copied().unwrap_or(0)
    }

    pub(crate) fn unsigned(&self) -> Option<u64> {
        self.constant()?.try_into().ok()
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.0.keys().flatten().copied()
    }

    /// Those of the terms that have symbols.
    pub(crate) fn factors(&self) -> impl Iterator<Item = i128> {
        self.0
            .iter()
            .filter(|(product, _)| !product.is_empty())
            .map(|(_, &factor)| factor)
    }

    /// Small enough to go on computing with.
    pub(crate) fn is_tame(&self) -> bool {
        self.0.len() <= 12
            && self
                .0
                .iter()
                .all(|(product, factor)| product.len() <= 4 && factor.unsigned_abs() < 1 << 64)
    }

    /// Given that no symbol is negative.
    pub(crate) fn is_never_negative(&self) -> bool {
        self.0.values().all(|&factor| factor > 0)
    }

    /// Whether it is more than a size, whatever that size is. The symbols of a size are taken to be positive.
    pub(crate) fn exceeds(&self, size: &Self) -> bool {
        let excess = self - size;
        !excess.is_zero()
            && excess.is_never_negative()
            && excess
                .symbols()
                .all(|it| size.symbols().any(|own| own == it))
    }

    pub(crate) fn larger(&self, other: &Self) -> Option<Self> {
        [(self, other), (other, self)]
            .into_iter()
            .find(|(a, b)| (*a - *b).is_never_negative())
            .map(|it| it.0.clone())
    }

    pub(crate) fn divided_exactly(&self, divisor: i128) -> Option<Self> {
        let divide = |(product, factor): (&Vec<Symbol>, &i128)| {
            (factor.checked_rem(divisor)? == 0).then(|| (product.clone(), factor / divisor))
        };
        self.0.iter().map(divide).collect::<Option<_>>().map(Self)
    }

    /// `a` and `b` of `a * symbol + b`.
    pub(crate) fn linear_in(&self, symbol: Symbol) -> Option<(Self, Self)> {
        let (mut slope, mut rest) = (Self::default(), Self::default());
        for (product, &factor) in &self.0 {
            let others: Vec<_> = product.iter().copied().filter(|&it| it != symbol).collect();
            match product.len() - others.len() {
                0 => rest.0.insert(others, factor),
                1 => slope.0.insert(others, factor),
                _ => return None,
            };
        }
        Some((slope, rest))
    }
}

impl Add for &Number {
    type Output = Number;

    fn add(self, other: Self) -> Number {
        Number::of_terms(self.0.clone().into_iter().chain(other.0.clone()))
    }
}

impl Add<i128> for &Number {
    type Output = Number;

    fn add(self, other: i128) -> Number {
        self + &Number::from(other)
    }
}

impl Sub for &Number {
    type Output = Number;

    fn sub(self, other: Self) -> Number {
        self + &(other * -1)
    }
}

impl Mul for &Number {
    type Output = Number;

    fn mul(self, other: Self) -> Number {
        let pairs = self
            .0
            .iter()
            .flat_map(|left| other.0.iter().map(move |right| (left, right)));
        Number::of_terms(pairs.map(|((left, a), (right, b))| {
            let mut product = [&left[..], right].concat();
            product.sort_unstable();
            (product, a.saturating_mul(*b))
        }))
    }
}

impl Mul<i128> for &Number {
    type Output = Number;

    fn mul(self, other: i128) -> Number {
        self * &Number::from(other)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn numbers() -> impl Strategy<Value = Number> {
        let term = (prop::collection::vec(0..3usize, 0..3), -4..5i128);
        let sorted = |(mut product, factor): (Vec<_>, _)| {
            product.sort_unstable();
            (product, factor)
        };
        prop::collection::vec(term.prop_map(sorted), 0..4).prop_map(Number::of_terms)
    }

    fn value(number: &Number, symbols: [i128; 3]) -> i128 {
        number
            .0
            .iter()
            .map(|(product, factor)| {
                product.iter().map(|&it| symbols[it]).product::<i128>() * factor
            })
            .sum()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn what_is_said_of_polynomials_holds_of_their_values(a in numbers(), b in numbers(), at in [1..9i128, 1..9, 1..9]) {
            let (x, y) = (value(&a, at), value(&b, at));
            prop_assert_eq!([value(&(&a - &b), at), value(&(&a * &b), at)], [x - y, x * y]);
            prop_assert!(!a.exceeds(&b) || x > y);
            prop_assert!(a.larger(&b).is_none_or(|it| value(&it, at) == x.max(y)));
            prop_assert!(a.linear_in(0).is_none_or(|(slope, rest)| value(&slope, at) * at[0] + value(&rest, at) == x));
        }
    }
}
