//! What is known of the range of a number, and which comparisons that decides.

use super::*;
use crate::ir::{Operator, Type};

/// What a symbol stands for.
#[derive(Clone)]
pub(crate) enum Meaning {
    Unknown,
    /// The program has compared it with a small limit, or it counts devices or threads.
    Small,
    /// Of a loop that is being followed. An end that is given is reached.
    Counter {
        low: Option<Number>,
        high: Option<Number>,
    },
    Quotient {
        dividend: Number,
        divisor: i128,
    },
    /// The result of another operator, which may not be able to take every value.
    Derived,
}

/// `None` unless the operator is a comparison.
pub(super) fn holds<T: PartialOrd>(operator: Operator, a: T, b: T) -> Option<bool> {
    Some(match operator {
        Operator::Less => a < b,
        Operator::More => a > b,
        Operator::AtMost => a <= b,
        Operator::AtLeast => a >= b,
        Operator::Equal => a == b,
        Operator::Unequal => a != b,
        _ => return None,
    })
}

impl Evaluator<'_> {
    pub(crate) fn symbol(&mut self, meaning: Meaning) -> Number {
        self.symbols.push(meaning);
        Number::of_symbol(self.symbols.len() - 1)
    }

    pub(crate) fn unknown(&mut self, of_type: Type) -> Value {
        match of_type {
            Type::Integer { .. } | Type::Truth => {
                Value::Number(self.symbol(Meaning::Unknown), None)
            }
            _ => Value::Unknown,
        }
    }

    /// The highest or lowest value over all turns of the loops that it depends on.
    pub(crate) fn extreme(&self, number: &Number, is_highest: bool) -> Option<Number> {
        let is_counter = |&symbol: &Symbol| matches!(self.symbols[symbol], Meaning::Counter { .. });
        let mut number = number.clone();
        // The innermost loop comes first, since its ends may depend on the counters of the others.
        while let Some(symbol) = number.symbols().filter(is_counter).max() {
            let Meaning::Counter { low, high } = &self.symbols[symbol] else {
                return None;
            };
            let (slope, rest) = number.linear_in(symbol)?;
            let rises = slope.is_never_negative();
            let falls = (&slope * -1).is_never_negative();
            if !rises && !falls {
                return None;
            }
            let end = if rises == is_highest { high } else { low };
            number = &(&slope * end.as_ref()?) + &rest;
            if !number.is_tame() {
                return None;
            }
        }
        Some(self.in_the_worst_case(number))
    }

    /// Where a grid is rounded up, its last block may have just one thread with work to do.
    fn in_the_worst_case(&self, mut number: Number) -> Number {
        let Some(thread) = &self.thread else {
            return number;
        };
        for &symbol in &thread.rounded {
            if let Meaning::Quotient { dividend, divisor } = &self.symbols[symbol]
                && let Some((slope, rest)) = number.linear_in(symbol)
                && let Some(slope) = slope.divided_exactly(*divisor)
            {
                number = &(&slope * dividend) + &rest;
            }
        }
        number
    }

    /// For a launch's first thread, the sizes of the launch are large.
    pub(crate) fn presumed_sign(&self, number: &Number) -> Option<i128> {
        let thread = self.thread.as_ref()?;
        if thread.pass != Pass::First {
            return None;
        }
        let sign = number.factors().next()?.signum();
        let is_of_sizes = number
            .symbols()
            .all(|symbol| thread.sizes.contains(&symbol));
        let has_one_sign = number.factors().all(|factor| factor.signum() == sign);
        (is_of_sizes && has_one_sign).then_some(sign)
    }

    /// A constant with the sign of the number's highest or lowest value.
    fn signed_extreme(&self, number: &Number, is_highest: bool) -> Option<i128> {
        let extreme = self.extreme(number, is_highest)?;
        extreme.constant().or_else(|| self.presumed_sign(&extreme))
    }

    /// Compares the difference of two numbers with 0. `None` if either answer is possible.
    pub(super) fn compare(&mut self, operator: Operator, difference: &Number) -> Option<bool> {
        let low = self.signed_extreme(difference, false).unwrap_or(i128::MIN);
        let high = self.signed_extreme(difference, true).unwrap_or(i128::MAX);
        self.note_small_limit(difference);

        let answer = holds(operator, low, 0);
        if holds(operator, high, 0) != answer {
            return None;
        }
        // `==` and `!=` can give one answer at both ends, and the other in between.
        if low < 0 && 0 < high && holds(operator, 0, 0) != answer {
            return None;
        }
        answer
    }

    /// A program that compares a number with a small limit is taken to keep it small.
    fn note_small_limit(&mut self, difference: &Number) {
        let limit = difference.constant_part().unsigned_abs();
        if !(16..=1 << 17).contains(&limit) {
            return;
        }
        for symbol in difference.symbols() {
            if matches!(self.symbols[symbol], Meaning::Unknown) {
                self.symbols[symbol] = Meaning::Small;
            }
        }
    }

    pub(crate) fn truth(&mut self, value: &Value) -> Option<bool> {
        match value {
            Value::Number(number, _) => self.compare(Operator::Unequal, number),
            Value::Pointer(pointer) if !pointer.may_be_null => Some(true),
            Value::Float(value) => Some(*value != 0.0),
            _ => None,
        }
    }
}
