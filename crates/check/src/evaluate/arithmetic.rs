//! Operators and conversions.

use super::ranges::holds;
use super::*;
use crate::ir::{Operator, Type};

/// Keeps the bits that an integer of this size has.
fn wrap(value: i128, bytes: u8, is_signed: bool) -> i128 {
    let unused = 128 - 8 * u32::from(bytes.clamp(1, 8));
    if is_signed {
        (value << unused) >> unused
    } else {
        ((value as u128) << unused >> unused) as i128
    }
}

fn as_float(value: &Value) -> Option<f64> {
    match value {
        Value::Float(float) => Some(*float),
        _ => Some(value.constant()? as f64),
    }
}

fn of_floats(operator: Operator, a: &Value, b: &Value) -> Value {
    let (Some(a), Some(b)) = (as_float(a), as_float(b)) else {
        return Value::Unknown;
    };
    match operator {
        Operator::Add => Value::Float(a + b),
        Operator::Subtract => Value::Float(a - b),
        Operator::Multiply => Value::Float(a * b),
        Operator::Divide => Value::Float(a / b),
        _ => Value::of_truth(holds(operator, a, b)),
    }
}

/// The `sizeof` that goes into a result, given those in its operands.
fn unit_of_result(operator: Operator, left: Option<u64>, right: Option<u64>) -> Option<u64> {
    match operator {
        Operator::Add | Operator::Subtract | Operator::Multiply => left.or(right),
        // A part of a size is still in bytes, though no longer a multiple of anything.
        _ if left.is_some() && right.is_none() => Some(1),
        _ => None,
    }
}

fn are_into_one_object(a: &TrackedPointer, b: &TrackedPointer) -> bool {
    a.object == b.object && !a.may_be_null && !b.may_be_null
}

/// What a shift multiplies or divides by.
fn power_of_two(shift: i128) -> Option<i128> {
    if (0..64).contains(&shift) {
        Some(1 << shift)
    } else {
        None
    }
}

impl Evaluator<'_> {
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
            (_, Type::Truth) => Value::of_truth(self.truth(&value)),
            (Value::Number(number, unit), Type::Integer { bytes, is_signed }) => {
                match number.constant() {
                    Some(constant) => Value::Number(wrap(constant, bytes, is_signed).into(), *unit),
                    // It may wrap round, which a polynomial can't show.
                    None if bytes < 4 || (!is_signed && self.goes_below_zero(number)) => {
                        self.unknown(to)
                    }
                    None => value,
                }
            }
            (Value::Number(number, _), Type::Pointer) if number.is_zero() => value,
            (Value::Number(number, _), Type::Float(_)) => match number.constant() {
                Some(constant) => self.convert(Value::Float(constant as f64), to),
                None => Value::Unknown,
            },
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

    fn goes_below_zero(&self, number: &Number) -> bool {
        let lowest = self
            .extreme(number, false)
            .and_then(|lowest| lowest.constant());
        lowest.is_some_and(|lowest| lowest < 0)
    }

    pub(crate) fn binary(
        &mut self,
        operator: Operator,
        a: &Value,
        b: &Value,
        of_type: Type,
    ) -> Value {
        let is_comparison = holds(operator, 0, 0).is_some();
        let tests_equality = matches!(operator, Operator::Equal | Operator::Unequal);
        let value = match (a, b) {
            (unset @ Value::Unset(_), _) | (_, unset @ Value::Unset(_)) => return unset.clone(),
            (Value::Number(left, _), Value::Number(right, _))
                if !matches!(of_type, Type::Float(_)) =>
            {
                if is_comparison {
                    return Value::of_truth(self.compare(operator, &(left - right)));
                }
                let unit = unit_of_result(operator, a.unit(), b.unit());
                match self.of_numbers(operator, left, right) {
                    Some(number) if number.is_tame() => Value::Number(number, unit),
                    _ => Value::Unknown,
                }
            }
            (Value::Pointer(left), Value::Pointer(right))
                if is_comparison && are_into_one_object(left, right) =>
            {
                return Value::of_truth(self.compare_pointers(operator, left, right));
            }
            (Value::Pointer(pointer), other) | (other, Value::Pointer(pointer))
                if tests_equality =>
            {
                if other.constant() != Some(0) || pointer.may_be_null {
                    return Value::Unknown;
                }
                return Value::of_truth(Some(operator == Operator::Unequal));
            }
            (Value::Pointer(_), _) if of_type == Type::Pointer => {
                let sign = if operator == Operator::Add { 1 } else { -1 };
                let bytes = b.number().map(|bytes| bytes * sign);
                return a.moved_by(bytes.as_ref());
            }
            (Value::Pointer(_), _) | (_, Value::Pointer(_))
                if !is_comparison && matches!(of_type, Type::Integer { .. }) =>
            {
                self.of_integer_address(operator, a, b)
            }
            _ => of_floats(operator, a, b),
        };
        self.convert(value, of_type)
    }

    /// Both are into one object.
    fn compare_pointers(
        &mut self,
        operator: Operator,
        a: &TrackedPointer,
        b: &TrackedPointer,
    ) -> Option<bool> {
        // A stand-in may be another block for each of them.
        if self.objects[a.object].is_stand_in {
            return None;
        }
        let distance = a.offset.as_ref()? - b.offset.as_ref()?;
        self.compare(operator, &distance)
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
        let result = match (operator, a.constant(), b.constant()) {
            (Operator::Add, ..) => a + b,
            (Operator::Subtract, ..) => a - b,
            (Operator::Multiply, ..) => a * b,
            (Operator::ShiftLeft, _, Some(by)) => a * power_of_two(by)?,
            (Operator::ShiftRight, Some(a), Some(by)) => a.div_euclid(power_of_two(by)?).into(),
            (Operator::Divide, Some(a), Some(b)) => a.checked_div(b)?.into(),
            (Operator::Remainder, Some(a), Some(b)) => a.checked_rem(b)?.into(),
            (Operator::And, Some(a), Some(b)) => (a & b).into(),
            (Operator::Or, Some(a), Some(b)) => (a | b).into(),
            (Operator::Xor, Some(a), Some(b)) => (a ^ b).into(),
            (Operator::Divide, None, Some(divisor @ 1..)) => self.quotient(a, divisor),
            (Operator::Remainder | Operator::And, ..) => {
                self.aligned.extend(a.symbols());
                self.derived(operator, a, b, Meaning::Derived)
            }
            _ => self.derived(operator, a, b, Meaning::Derived),
        };
        Some(result)
    }

    fn quotient(&mut self, dividend: &Number, divisor: i128) -> Number {
        // `(4 * n + 3) / 4` is `n`. C rounds towards zero, so that holds only if it is not
        // negative.
        let rest = dividend.constant_part().rem_euclid(divisor);
        if (rest == 0 || dividend.is_never_negative())
            && let Some(exact) = (dividend + -rest).divided_exactly(divisor)
        {
            return exact;
        }
        let meaning = Meaning::Quotient {
            dividend: dividend.clone(),
            divisor,
        };
        self.derived(Operator::Divide, dividend, &divisor.into(), meaning)
    }

    /// The same operation gives the same symbol.
    fn derived(&mut self, operator: Operator, a: &Number, b: &Number, meaning: Meaning) -> Number {
        let key = (operator, a.clone(), b.clone());
        if let Some(known) = self.operations.get(&key) {
            return known.clone();
        }
        let number = self.symbol(meaning);
        self.operations.insert(key, number.clone());
        number
    }
}
