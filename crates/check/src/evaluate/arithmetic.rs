//! Operators and conversions, and what can be said of the range of a result.

use super::*;
use crate::ir::{Operator, Type};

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

fn wrap(value: i128, bytes: u8, is_signed: bool) -> i128 {
    let unused = 128 - 8 * u32::from(bytes.clamp(1, 8));
    if is_signed {
        (value << unused) >> unused
    } else {
        ((value as u128) << unused >> unused) as i128
    }
}

fn holds<T: PartialOrd>(operator: Operator, a: T, b: T) -> Option<bool> {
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

fn of_floats(operator: Operator, a: f64, b: f64) -> Value {
    Value::Float(match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        _ => return holds(operator, a, b).map_or(Value::Unknown, |it| Value::integer(it.into())),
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
        let mut number = number.clone();
        while let Some(symbol) = number
            .symbols()
            .filter(|&it| matches!(self.symbols[it], Meaning::Counter { .. }))
            .max()
        {
            let Meaning::Counter { low, high } = &self.symbols[symbol] else {
                return None;
            };
            let (slope, rest) = number.linear_in(symbol)?;
            let rises = slope.is_never_negative();
            if !rises && !(&slope * -1).is_never_negative() {
                return None;
            }
            let counter = if rises == is_highest { high } else { low };
            number = &(&slope * counter.as_ref()?) + &rest;
            if !number.is_tame() {
                return None;
            }
        }
        Some(self.in_the_worst_case(number))
    }

    /// Where a grid is rounded up, its last block may have just one thread with work to do.
    fn in_the_worst_case(&self, mut number: Number) -> Number {
        for &symbol in self.thread.iter().flat_map(|thread| &thread.rounded) {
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
        let thread = self.thread.as_ref().filter(|it| it.pass == Pass::First)?;
        let sign = number.factors().next()?.signum();
        (number.symbols().all(|it| thread.sizes.contains(&it))
            && number.factors().all(|it| it.signum() == sign))
        .then_some(sign)
    }

    fn compare(&mut self, operator: Operator, difference: &Number) -> Option<bool> {
        let end = |is_highest, otherwise| {
            let end = self.extreme(difference, is_highest);
            end.and_then(|it| it.constant().or_else(|| self.presumed_sign(&it)))
                .unwrap_or(otherwise)
        };
        let (low, high) = (end(false, i128::MIN), end(true, i128::MAX));
        let answers =
            [low, high, if low < 0 && 0 < high { 0 } else { low }].map(|it| holds(operator, it, 0));
        if (16..=1 << 17).contains(&difference.constant_part().unsigned_abs()) {
            for symbol in difference.symbols() {
                if matches!(self.symbols[symbol], Meaning::Unknown) {
                    self.symbols[symbol] = Meaning::Small;
                }
            }
        }
        if answers == [answers[0]; 3] {
            answers[0]
        } else {
            None
        }
    }

    pub(crate) fn truth(&mut self, value: &Value) -> Option<bool> {
        match value {
            Value::Number(number, _) => self.compare(Operator::Unequal, number),
            Value::Pointer(pointer) => (!pointer.may_be_null).then_some(true),
            Value::Float(value) => Some(*value != 0.0),
            _ => None,
        }
    }

    pub(crate) fn convert(&mut self, value: Value, to: Type) -> Value {
        match (&value, to) {
            (Value::Unset(_) | Value::Lost(_), _)
            | (Value::Pointer(_), Type::Pointer)
            | (Value::Record(_), Type::Record(_)) => value,
            (Value::Pointer(pointer), Type::Integer { bytes: 8, .. })
                if self.objects[pointer.object].may_be_held_as_integer() =>
            {
                value
            }
            (_, Type::Truth) => self
                .truth(&value)
                .map_or(Value::Unknown, |it| Value::integer(it.into())),
            (Value::Number(number, unit), Type::Integer { bytes, is_signed }) => {
                match number.constant() {
                    Some(constant) => Value::Number(wrap(constant, bytes, is_signed).into(), *unit),
                    None if bytes < 4
                        || !is_signed
                            && self
                                .extreme(number, false)
                                .and_then(|it| it.constant())
                                .is_some_and(|it| it < 0) =>
                    {
                        self.unknown(to)
                    }
                    None => value,
                }
            }
            (Value::Number(number, _), Type::Pointer) if number.is_zero() => value,
            (Value::Number(number, _), Type::Float(_)) => {
                number.constant().map_or(Value::Unknown, |it| {
                    self.convert(Value::Float(it as f64), to)
                })
            }
            (Value::Float(float), Type::Float(4)) => Value::Float((*float as f32).into()),
            (Value::Float(_), Type::Float(_)) => value,
            (Value::Float(float), Type::Integer { .. }) if float.abs() < 2e9 => {
                self.convert(Value::integer(*float as i128), to)
            }
            // A cast to `void` only drops a value.
            (_, Type::Record(0)) => Value::Unknown,
            _ => {
                self.escape(value.targets());
                self.unknown(to)
            }
        }
    }

    pub(crate) fn binary(
        &mut self,
        operator: Operator,
        a: &Value,
        b: &Value,
        of_type: Type,
    ) -> Value {
        let is_comparison = holds(operator, 0, 0).is_some();
        let decided =
            |truth: Option<bool>| truth.map_or(Value::Unknown, |it| Value::integer(it.into()));
        let float = |value: &Value| {
            if let Value::Float(it) = value {
                Some(*it)
            } else {
                value.constant().map(|it| it as f64)
            }
        };
        let value = match (a, b) {
            (unset @ Value::Unset(_), _) | (_, unset @ Value::Unset(_)) => return unset.clone(),
            (Value::Number(a, first), Value::Number(b, second))
                if !matches!(of_type, Type::Float(_)) =>
            {
                if is_comparison {
                    return decided(self.compare(operator, &(a - b)));
                }
                let unit = match operator {
                    Operator::Add | Operator::Subtract | Operator::Multiply => first.or(*second),
                    // A part of a size is still in bytes, though no longer a multiple of anything.
                    _ if first.is_some() && second.is_none() => Some(1),
                    _ => None,
                };
                self.of_numbers(operator, a, b)
                    .filter(Number::is_tame)
                    .map_or(Value::Unknown, |it| Value::Number(it, unit))
            }
            (Value::Pointer(a), Value::Pointer(b))
                if is_comparison && a.object == b.object && !a.may_be_null && !b.may_be_null =>
            {
                let offsets = a
                    .offset
                    .as_ref()
                    .zip(b.offset.as_ref())
                    .filter(|_| !self.objects[a.object].is_stand_in);
                return decided(offsets.and_then(|(a, b)| self.compare(operator, &(a - b))));
            }
            (Value::Pointer(pointer), null) | (null, Value::Pointer(pointer))
                if [Operator::Equal, Operator::Unequal].contains(&operator) =>
            {
                return decided(
                    (null.constant() == Some(0) && !pointer.may_be_null)
                        .then_some(operator == Operator::Unequal),
                );
            }
            (Value::Pointer(_), _) if of_type == Type::Pointer => {
                return a.moved_by(
                    b.number()
                        .map(|it| it * if operator == Operator::Add { 1 } else { -1 })
                        .as_ref(),
                );
            }
            (Value::Pointer(_), _) | (_, Value::Pointer(_))
                if !is_comparison && matches!(of_type, Type::Integer { .. }) =>
            {
                self.of_integer_address(operator, a, b)
            }
            _ => float(a)
                .zip(float(b))
                .map_or(Value::Unknown, |(a, b)| of_floats(operator, a, b)),
        };
        self.convert(value, of_type)
    }

    /// One of the operands is an address that is held as an integer.
    fn of_integer_address(&mut self, operator: Operator, a: &Value, b: &Value) -> Value {
        match (operator, a, b) {
            (Operator::Add, address, Value::Number(bytes, _))
            | (Operator::Add, Value::Number(bytes, _), address) => address.moved_by(Some(bytes)),
            (Operator::Subtract, address, Value::Number(bytes, _)) => {
                address.moved_by(Some(&(bytes * -1)))
            }
            // Whatever else is made of it may lead to its block again.
            _ => {
                let mut targets = [a.targets(), b.targets()].concat();
                targets.retain(|&id| self.objects[id].may_be_held_as_integer());
                self.escape(targets);
                Value::Unknown
            }
        }
    }

    fn of_numbers(&mut self, operator: Operator, a: &Number, b: &Number) -> Option<Number> {
        let shift = |by: i128| (0..64).contains(&by).then(|| 1i128 << by);
        Some(match (operator, a.constant(), b.constant()) {
            (Operator::Add, ..) => a + b,
            (Operator::Subtract, ..) => a - b,
            (Operator::Multiply, ..) => a * b,
            (Operator::ShiftLeft, _, Some(by)) => a * shift(by)?,
            (Operator::ShiftRight, Some(a), Some(by)) => a.div_euclid(shift(by)?).into(),
            (Operator::Divide, Some(a), Some(b)) => a.checked_div(b)?.into(),
            (Operator::Remainder, Some(a), Some(b)) => a.checked_rem(b)?.into(),
            (Operator::And, Some(a), Some(b)) => (a & b).into(),
            (Operator::Or, Some(a), Some(b)) => (a | b).into(),
            (Operator::Xor, Some(a), Some(b)) => (a ^ b).into(),
            (Operator::Divide, None, Some(divisor @ 1..)) => {
                let rest = a.constant_part().rem_euclid(divisor);
                let exact = (a + -rest)
                    .divided_exactly(divisor)
                    .filter(|_| rest == 0 || a.is_never_negative());
                exact.unwrap_or_else(|| {
                    self.derived(
                        operator,
                        a,
                        b,
                        Meaning::Quotient {
                            dividend: a.clone(),
                            divisor,
                        },
                    )
                })
            }
            _ => {
                if [Operator::Remainder, Operator::And].contains(&operator) {
                    self.aligned.extend(a.symbols());
                }
                self.derived(operator, a, b, Meaning::Derived)
            }
        })
    }

    /// The same operation gives the same symbol.
    fn derived(&mut self, operator: Operator, a: &Number, b: &Number, meaning: Meaning) -> Number {
        let key = (operator, a.clone(), b.clone());
        let number = self
            .operations
            .get(&key)
            .cloned()
            .unwrap_or_else(|| self.symbol(meaning));
        self.operations.insert(key, number.clone());
        number
    }
}
