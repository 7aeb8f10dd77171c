//! Recognises divisions and remainders in what a compiler has made of them.
//!
//! `x % 7` arrives as `x - (x * magic >> shift) * 7`. The ranges of its two sides say nothing about
//! their difference, so it is put back together. All of this holds only for a *small* `x`, from 0
//! to 2^31 - 1, which the launch then makes sure of.

use cuwhy_abi::proof::RangeOperation::{
    Add, And, Divide, IfSmall, Multiply, Remainder, ShiftLeft, ShiftRight, SignedShiftRight,
};

use super::terms::{Term, TermId, Terms};

const SMALL_BITS: u32 = 31;
const SEARCH_DEPTH: usize = 12;

/// `x * factor / 2^shift`, rounded down.
#[derive(Clone, Copy)]
pub(super) struct Scaled {
    factor: i128,
    shift: u32,
}

impl Scaled {
    const SAME: Self = Self {
        factor: 1,
        shift: 0,
    };

    /// Whether it lies from 0 to `x`.
    pub(super) fn is_shrinking(self) -> bool {
        (0..=1 << self.shift).contains(&self.factor)
    }

    fn is_zero(self) -> bool {
        self.factor >= 0 && self.factor << SMALL_BITS <= 1 << self.shift
    }

    /// By Granlund and Montgomery's condition: the factor's excess never adds up to a whole step.
    fn divides_by(self, divisor: i64) -> bool {
        let excess = self.factor * i128::from(divisor) - (1 << self.shift);
        divisor > 0 && excess >= 0 && excess << SMALL_BITS <= 1 << self.shift
    }
}

impl Terms {
    /// What a term is made from by a change of type that keeps small numbers as they are.
    fn retyped(&self, id: TermId) -> Option<TermId> {
        match self[id] {
            Term::Signed(inner, 32..) | Term::Unsigned(inner, 32..) => Some(inner),
            _ => None,
        }
    }

    /// The term, and all that it is retyped from.
    fn forms(&self, id: TermId) -> impl Iterator<Item = TermId> {
        std::iter::successors(Some(id), |&id| self.retyped(id))
    }

    pub(super) fn bare(&self, id: TermId) -> &Term {
        &self[self.forms(id).last().unwrap_or(id)]
    }

    /// The term as a function of `x`.
    pub(super) fn as_scaled(&self, id: TermId, x: TermId) -> Option<Scaled> {
        self.scaled_within(id, x, SEARCH_DEPTH)
    }

    fn scaled_within(&self, id: TermId, x: TermId, depth: usize) -> Option<Scaled> {
        if self.forms(id).any(|form| form == x) {
            return Some(Scaled::SAME);
        }
        let depth = depth.checked_sub(1)?;
        let of = |id| self.scaled_within(id, x, depth);
        if let Some(inner) = self.retyped(id) {
            return of(inner).filter(|scaled| scaled.is_shrinking());
        }
        let Term::Apply(operation, first, second) = self[id] else {
            return None;
        };
        match operation {
            Multiply => {
                let factor = i128::from(self.number(second)?);
                let is_plain = of(first).is_some_and(|own| own.factor == 1 && own.shift == 0);
                (is_plain && (0..1 << 32).contains(&factor)).then_some(Scaled { factor, shift: 0 })
            }
            ShiftRight | SignedShiftRight => {
                let (scaled, bits) = (of(first)?, u32::try_from(self.number(second)?).ok()?);
                let shift = scaled.shift.checked_add(bits).filter(|&all| all < 120)?;
                Some(Scaled { shift, ..scaled })
            }
            // What is added for a negative `x` comes to nothing.
            Add => match (of(first)?, of(second)?) {
                (zero, other) | (other, zero) if zero.is_zero() => Some(other),
                _ => None,
            },
            _ => None,
        }
    }

    fn is_quotient(&self, id: TermId, x: TermId, divisor: TermId) -> bool {
        let is = |id, wanted| self.forms(id).any(|form| form == wanted);
        let is_division = |id| {
            matches!(*self.bare(id), Term::Apply(Divide, first, second)
                if is(first, x) && is(second, divisor))
        };
        match (self.bare(id), self.number(divisor)) {
            _ if is_division(id) => true,
            // A 64-bit division has a short cut for 32-bit numbers.
            (Term::Merge(ways), _) => ways.iter().all(|way| is_division(way.value)),
            (_, Some(number)) => self
                .as_scaled(id, x)
                .is_some_and(|scaled| scaled.divides_by(number)),
            _ => false,
        }
    }

    /// The divisor, if the term is `x` rounded down to a multiple of one.
    fn divisor_in(&mut self, multiple: TermId, x: TermId) -> Option<TermId> {
        let Term::Apply(operation, first, second) = *self.bare(multiple) else {
            return None;
        };
        let candidates = match operation {
            Multiply => vec![(first, second), (second, first)],
            ShiftLeft => {
                let bits = self.number(second).filter(|bits| (0..31).contains(bits))?;
                vec![(first, self.constant(1 << bits))]
            }
            And => {
                let divisor = self.number(second)?.checked_neg()?;
                let masked = self.as_scaled(first, x)?;
                let is_rounded = divisor.count_ones() == 1 && masked.divides_by(1);
                return is_rounded.then(|| self.constant(divisor));
            }
            _ => return None,
        };
        for (quotient, factor) in candidates {
            let mut divisors = self.forms(factor);
            if let Some(divisor) = divisors.find(|&own| self.is_quotient(quotient, x, own)) {
                return Some(divisor);
            }
        }
        None
    }

    /// For `minuend - subtrahend`, if that is a remainder.
    pub(super) fn remainder(&mut self, minuend: TermId, subtrahend: TermId) -> Option<TermId> {
        for x in Vec::from_iter(self.forms(minuend)) {
            if let Some(divisor) = self.divisor_in(subtrahend, x) {
                let remainder = self.apply(Remainder, x, divisor);
                let remainder = self.apply(IfSmall, remainder, x);
                return Some(self.apply(IfSmall, remainder, divisor));
            }
        }
        None
    }

    /// For `high + x`, where `high` is the upper half of `x` times a negative number. That is how a
    /// factor is written that needs all 32 bits.
    pub(super) fn wide_product(&mut self, high: TermId, x: TermId) -> Option<TermId> {
        let Term::Signed(shifted, 32) = self[high] else {
            return None;
        };
        let Term::Apply(SignedShiftRight, product, bits) = self[shifted] else {
            return None;
        };
        let Term::Apply(Multiply, multiplied, factor) = self[product] else {
            return None;
        };
        let factor = self.number(factor)?;
        let is_narrow = matches!(self[x], Term::Signed(_, 32)) && i32::try_from(factor).is_ok();
        if multiplied != x || self.number(bits) != Some(32) || factor >= 0 || !is_narrow {
            return None;
        }
        let factor = self.constant(factor + (1 << 32));
        let product = self.apply(Multiply, x, factor);
        Some(self.apply(SignedShiftRight, product, bits))
    }
}
