//! Integers as polynomials over values that are not known, so that `n * sizeof(float)` can be
//! compared with `n`.

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Sub};

pub(crate) type Symbol = usize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Number {
    /// Each product of symbols, in order, with its factor. No factor is 0.
    terms: BTreeMap<Vec<Symbol>, i128>,
}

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
        Self { terms: sum }
    }

    pub(crate) fn of_symbol(symbol: Symbol) -> Self {
        Self::of_terms([(vec![symbol], 1)])
    }

    pub(crate) fn constant(&self) -> Option<i128> {
        if self.symbols().next().is_some() {
            return None;
        }
        Some(self.constant_part())
    }

    pub(crate) fn constant_part(&self) -> i128 {
        self.terms.get(&[][..]).copied().unwrap_or(0)
    }

    pub(crate) fn unsigned(&self) -> Option<u64> {
        self.constant()?.try_into().ok()
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.terms.is_empty()
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.terms.keys().flatten().copied()
    }

    /// Those of the terms that have symbols.
    pub(crate) fn factors(&self) -> impl Iterator<Item = i128> {
        self.terms
            .iter()
            .filter(|(product, _)| !product.is_empty())
            .map(|(_, &factor)| factor)
    }

    /// Small enough to go on computing with.
    pub(crate) fn is_tame(&self) -> bool {
        const TERM_LIMIT: usize = 12;
        const DEGREE_LIMIT: usize = 4;
        let is_small = |(product, factor): (&Vec<Symbol>, &i128)| {
            product.len() <= DEGREE_LIMIT && factor.unsigned_abs() < 1 << 64
        };
        self.terms.len() <= TERM_LIMIT && self.terms.iter().all(is_small)
    }

    pub(crate) fn depends_on(&self, symbol: Symbol) -> bool {
        self.symbols().any(|own| own == symbol)
    }

    /// Given that no symbol is negative.
    pub(crate) fn is_never_negative(&self) -> bool {
        self.terms.values().all(|&factor| factor > 0)
    }

    /// Whether it is more than a size, whatever that size is. The symbols of a size are taken to be
    /// positive.
    pub(crate) fn exceeds(&self, size: &Self) -> bool {
        let excess = self - size;
        !excess.is_zero()
            && excess.is_never_negative()
            && excess.symbols().all(|symbol| size.depends_on(symbol))
    }

    /// `None` if that depends on the symbols.
    pub(crate) fn larger(&self, other: &Self) -> Option<Self> {
        if (self - other).is_never_negative() {
            Some(self.clone())
        } else if (other - self).is_never_negative() {
            Some(other.clone())
        } else {
            None
        }
    }

    pub(crate) fn divided_exactly(&self, divisor: i128) -> Option<Self> {
        let mut terms = BTreeMap::new();
        for (product, factor) in &self.terms {
            if factor.checked_rem(divisor)? != 0 {
                return None;
            }
            terms.insert(product.clone(), factor / divisor);
        }
        Some(Self { terms })
    }

    /// `a` and `b` of `a * symbol + b`.
    pub(crate) fn linear_in(&self, symbol: Symbol) -> Option<(Self, Self)> {
        let mut slope = Self::default();
        let mut rest = Self::default();
        for (product, &factor) in &self.terms {
            let mut others = product.clone();
            others.retain(|&other| other != symbol);
            let power = product.len() - others.len();
            match power {
                0 => rest.terms.insert(others, factor),
                1 => slope.terms.insert(others, factor),
                _ => return None,
            };
        }
        Some((slope, rest))
    }
}

impl Add for &Number {
    type Output = Number;

    fn add(self, other: Self) -> Number {
        Number::of_terms(self.terms.clone().into_iter().chain(other.terms.clone()))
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
        let mut terms = Vec::new();
        for (left, left_factor) in &self.terms {
            for (right, right_factor) in &other.terms {
                let mut product = [&left[..], right].concat();
                product.sort_unstable();
                terms.push((product, left_factor.saturating_mul(*right_factor)));
            }
        }
        Number::of_terms(terms)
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
        let mut sum = 0;
        for (product, factor) in &number.terms {
            let product: i128 = product.iter().map(|&symbol| symbols[symbol]).product();
            sum += product * factor;
        }
        sum
    }

    fn config() -> ProptestConfig {
        ProptestConfig {
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            cases: 2000,
            ..Default::default()
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn what_is_said_of_polynomials_holds_of_their_values(
            a in numbers(),
            b in numbers(),
            at in [1..9i128, 1..9, 1..9],
        ) {
            let x = value(&a, at);
            let y = value(&b, at);
            prop_assert_eq!(value(&(&a - &b), at), x - y);
            prop_assert_eq!(value(&(&a * &b), at), x * y);
            if a.exceeds(&b) {
                prop_assert!(x > y);
            }
            if let Some(larger) = a.larger(&b) {
                prop_assert_eq!(value(&larger, at), x.max(y));
            }
            if let Some((slope, rest)) = a.linear_in(0) {
                prop_assert_eq!(value(&slope, at) * at[0] + value(&rest, at), x);
            }
        }
    }
}
