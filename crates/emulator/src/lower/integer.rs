//! Integer arithmetic, logic and comparisons.

use std::cmp::Ordering;

use cuwhy_ptx::{Class, Operand, Type};

use super::Lowering;
use super::float::format_of;
use crate::lanes::{Lane, extend};

/// An integer type's values, as numbers that no operation overflows.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub bits: u32,
    pub is_signed: bool,
}

impl Range {
    pub(super) fn of(of_type: Type) -> Self {
        Self {
            bits: u32::from(of_type.bits).min(64),
            is_signed: of_type.class == Class::Signed,
        }
    }

    pub(super) fn value(self, bits: u64) -> i128 {
        let extended = extend(bits, self.bits, self.is_signed);
        if self.is_signed {
            (extended as i64).into()
        } else {
            extended.into()
        }
    }

    pub(super) fn clamp(self, value: i128) -> u64 {
        let top = 1i128 << (self.bits - u32::from(self.is_signed));
        value.clamp(if self.is_signed { -top } else { 0 }, top - 1) as u64
    }
}

fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count.min(64) as u32)
}

impl Lowering<'_> {
    pub(super) fn integer(&mut self, first: Type, of_type: Type) -> Option<()> {
        let is_plain = !of_type.is_pair
            && !["sat", "cc", "hi", "relu"]
                .iter()
                .any(|it| self.instruction.has(it));
        let common = if is_plain {
            self.common_integer(of_type)
        } else {
            None
        };
        common
            .or_else(|| self.with_carry(of_type))
            .or_else(|| self.arithmetic(first, of_type))
            .or_else(|| self.bit_field(of_type))
    }

    /// A 16-bit value is kept with junk above it, which harms none of the operations that are shared with 32 bits.
    fn common_integer(&mut self, of_type: Type) -> Option<()> {
        macro_rules! either_width {
            (|$($name:ident),*| $body:expr, $rows:ident) => {
                if of_type.bits == 64 { self.$rows(|$($name: u64),*| $body) } else { self.$rows(|$($name: u32),*| $body) }
            };
        }
        macro_rules! each_type {
            ($run:ident) => {
                match (of_type.bits, of_type.class == Class::Signed) {
                    (32, true) => $run!(i32),
                    (32, false) => $run!(u32),
                    (64, true) => $run!(i64),
                    (64, false) => $run!(u64),
                    _ => None,
                }
            };
        }
        macro_rules! ordered {
            ($type:ty) => {
                match self.instruction.name() {
                    "min" => self.rows2(<$type>::min),
                    "max" => self.rows2(<$type>::max),
                    _ => self.rows2(|a: $type, count: u32| a.unbounded_shr(count)),
                }
            };
        }
        let (is_wide, is_signed) = (self.instruction.has("wide"), of_type.class == Class::Signed);
        match self.instruction.name() {
            _ if is_wide && of_type.bits != 32 => None,
            "mul" if is_wide && is_signed => {
                self.rows2(|a: i32, b: i32| i64::from(a).wrapping_mul(b.into()))
            }
            "mul" if is_wide => self.rows2(|a: u32, b: u32| u64::from(a).wrapping_mul(b.into())),
            _ if is_wide => None,
            "add" => either_width!(|a, b| a.wrapping_add(b), rows2),
            "sub" => either_width!(|a, b| a.wrapping_sub(b), rows2),
            "mul" => either_width!(|a, b| a.wrapping_mul(b), rows2),
            "mad" => either_width!(|a, b, c| a.wrapping_mul(b).wrapping_add(c), rows3),
            "neg" => either_width!(|a| a.wrapping_neg(), rows1),
            "and" => either_width!(|a, b| a & b, rows2),
            "or" => either_width!(|a, b| a | b, rows2),
            "xor" => either_width!(|a, b| a ^ b, rows2),
            "not" => either_width!(|a| !a, rows1),
            "shl" if of_type.bits == 64 => self.rows2(u64::unbounded_shl),
            "shl" => self.rows2(u32::unbounded_shl),
            "shr" | "min" | "max" => each_type!(ordered),
            _ => None,
        }
    }

    fn with_carry(&mut self, of_type: Type) -> Option<()> {
        let instruction = self.instruction;
        let (name, takes_carry) = instruction
            .name()
            .strip_suffix('c')
            .map_or((instruction.name(), false), |name| (name, true));
        let kind = ["add", "sub", "mad"]
            .iter()
            .position(|it| *it == name)
            .filter(|_| takes_carry || instruction.has("cc"))?;
        let (range, is_high) = (Range::of(of_type), instruction.has("hi"));
        let unsigned = Range {
            is_signed: false,
            ..range
        };
        let mut sources = self
            .sources(of_type)
            .filter(|sources| sources.len() == 2 + usize::from(kind == 2))?;
        sources.resize(3, self.carry);
        sources.push(self.carry);
        let results = vec![
            self.result(instruction.operands.first()?)?,
            if instruction.has("cc") {
                self.carry
            } else {
                self.sinks[0]
            },
        ];
        let operation = move |[a, b, c, carry]: [u64; 4]| {
            // The flag is a carry, so a subtraction sets it when it does not borrow.
            let carry = if takes_carry {
                i128::from(carry & 1)
            } else {
                i128::from(kind == 1)
            };
            let product =
                range.value(a).wrapping_mul(range.value(b)) >> (range.bits * u32::from(is_high));
            let (first, second) = [(a, b), (a, !b), (product as u64, c)][kind];
            let sum = unsigned.value(first) + unsigned.value(second) + carry;
            [sum as u64, (sum >> range.bits) as u64, 0, 0]
        };
        self.lanes(results, sources, Box::new(operation))
    }

    fn arithmetic(&mut self, first: Type, of_type: Type) -> Option<()> {
        let instruction = self.instruction;
        let (range, saturates, rectifies) = (
            Range::of(of_type),
            instruction.has("sat"),
            instruction.has("relu"),
        );
        let shift = range.bits * u32::from(instruction.has("hi"));
        let sum_range = Range {
            bits: range.bits << u32::from(instruction.has("wide") && range.bits < 64),
            ..range
        };
        let operation: Box<dyn Fn(i128, i128, u64) -> i128 + Send + Sync> = match instruction.name()
        {
            "add" => Box::new(|a, b, _| a + b),
            "sub" => Box::new(|a, b, _| a - b),
            "mul" | "mad" => Box::new(move |a, b, c| {
                (a.wrapping_mul(b) >> shift).wrapping_add(sum_range.value(c))
            }),
            "mul24" | "mad24" => {
                let short = move |value: i128| Range { bits: 24, ..range }.value(value as u64);
                Box::new(move |a, b, c| {
                    range.value(((short(a) * short(b)) >> (shift / 2)) as u64) + range.value(c)
                })
            }
            "sad" => Box::new(move |a, b, c| (a - b).abs() + range.value(c)),
            "div" => Box::new(|a, b, _| a.checked_div(b).unwrap_or(-1)),
            "rem" => Box::new(|a, b, _| a.checked_rem(b).unwrap_or(-1)),
            "abs" => Box::new(|a, _, _| a.abs()),
            "min" => Box::new(|a, b, _| a.min(b)),
            "max" => Box::new(|a, b, _| a.max(b)),
            "dp4a" | "dp2a" => {
                let (count, skipped) = if instruction.name() == "dp4a" {
                    (4, 0)
                } else {
                    (2, 2 * u32::from(instruction.has("hi")))
                };
                let (left, right) = (
                    Range {
                        bits: 32 / count,
                        ..Range::of(first)
                    },
                    Range { bits: 8, ..range },
                );
                let term = move |a: u64, b: u64, index: u32| {
                    left.value(a >> (left.bits * index)) * right.value(b >> (8 * (index + skipped)))
                };
                return self.scalar(of_type, move |[a, b, c, _]| {
                    (0..count).fold(c, |sum, index| sum.wrapping_add(term(a, b, index) as u64))
                });
            }
            _ => return None,
        };
        let one = move |a, b, c| match operation(range.value(a), range.value(b), c) {
            value if saturates => range.clamp(value),
            value if rectifies => value.max(0) as u64,
            value => value as u64,
        };
        self.scalar(of_type, move |[a, b, c, _]| match of_type.is_pair {
            true => one(a, b, c) & 0xffff | one(a >> 16, b >> 16, c >> 16) << 16,
            false => one(a, b, c),
        })
    }

    fn bit_field(&mut self, of_type: Type) -> Option<()> {
        let instruction = self.instruction;
        let range = Range::of(of_type);
        let (bits, own) = (u64::from(range.bits), move |value: u64| {
            extend(value, range.bits, false)
        });
        let clamps = instruction.has("clamp");
        let amount = move |count: u64| {
            if clamps {
                u64::from(count as u32).min(32)
            } else {
                count & 31
            }
        };
        match instruction.name() {
            "shr" => self.scalar(of_type, move |[a, count, ..]| {
                (range.value(a) >> (count as u32).min(64)) as u64
            }),
            "cnot" => self.scalar(of_type, move |[a, ..]| (own(a) == 0).into()),
            "popc" => self.scalar(of_type, move |[a, ..]| own(a).count_ones().into()),
            "clz" => self.scalar(of_type, move |[a, ..]| {
                u64::from(own(a).leading_zeros()) + bits - 64
            }),
            "brev" => self.scalar(of_type, move |[a, ..]| a.reverse_bits() >> (64 - bits)),
            "bfind" => {
                let from_top = instruction.has("shiftamt");
                self.scalar(of_type, move |[a, ..]| {
                    let highest = own(if range.value(a) < 0 { !a } else { a })
                        .checked_ilog2()
                        .map(u64::from);
                    highest.map_or(u64::MAX, |bit| if from_top { bits - 1 - bit } else { bit })
                })
            }
            "bfe" => self.scalar(of_type, move |[a, start, length, _]| match length & 255 {
                0 => 0,
                length => extend(
                    (range.value(a) >> (start & 255).min(64)) as u64,
                    length as u32,
                    range.is_signed,
                ),
            }),
            "bfi" => self.scalar(of_type, |[a, b, start, length]| {
                let field = low_bits(length & 255).unbounded_shl(start as u32 & 255);
                b & !field | a.unbounded_shl(start as u32 & 255) & field
            }),
            "bmsk" => self.scalar(of_type, move |[start, length, ..]| {
                low_bits(amount(length)) << amount(start)
            }),
            "szext" => self.scalar(of_type, move |[a, length, ..]| {
                if amount(length) == 0 {
                    0
                } else {
                    extend(a, amount(length) as u32, range.is_signed)
                }
            }),
            "shf" if instruction.has("l") => self.scalar(of_type, move |[a, b, count, _]| {
                (b << 32 | own(a)) << amount(count) >> 32
            }),
            "shf" => self.scalar(of_type, move |[a, b, count, _]| {
                (b << 32 | own(a)) >> amount(count)
            }),
            "lop3" if instruction.operands.len() == 5 => {
                self.scalar(of_type, |[a, b, c, table]| {
                    let pick = |value: u64, is_set: u64| if is_set != 0 { value } else { !value };
                    (0..8)
                        .filter(|row| table >> row & 1 != 0)
                        .fold(0, |sum, row| {
                            sum | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1)
                        })
                })
            }
            "prmt" if instruction.modifiers().count() == 1 => {
                self.scalar(of_type, move |[a, b, selectors, _]| {
                    let byte =
                        |selector: u64| match (b << 32 | own(a)) >> (8 * (selector & 7)) & 255 {
                            byte if selector & 8 != 0 => (byte >> 7) * 255,
                            byte => byte,
                        };
                    (0..4).fold(0, |word, place| {
                        word | byte(selectors >> (4 * place)) << (8 * place)
                    })
                })
            }
            "fns" => self.scalar(of_type, |[mask, base, offset, _]| {
                let (base, offset, is_set) = (base as u32 % 32, offset as i32, |bit: &u32| {
                    mask >> bit & 1 != 0
                });
                match offset.cmp(&0) {
                    Ordering::Equal => Some(base).filter(is_set),
                    Ordering::Greater => (base..32).filter(is_set).nth(offset as usize - 1),
                    Ordering::Less => (0..=base)
                        .rev()
                        .filter(is_set)
                        .nth(offset.unsigned_abs() as usize - 1),
                }
                .map_or(u64::MAX, u64::from)
            }),
            _ => None,
        }
    }

    fn common_comparison<T: Lane + PartialOrd>(&mut self, name: &str) -> Option<()> {
        #[allow(clippy::neg_cmp_op_on_partial_ord, clippy::double_comparisons)]
        match name {
            "eq" => self.rows2(|a: T, b: T| a == b),
            "ne" => self.rows2(|a: T, b: T| (a < b) | (a > b)),
            "lt" => self.rows2(|a: T, b: T| a < b),
            "le" => self.rows2(|a: T, b: T| a <= b),
            "gt" => self.rows2(|a: T, b: T| a > b),
            "ge" => self.rows2(|a: T, b: T| a >= b),
            _ => None,
        }
    }

    /// `setp`, `set` and `slct`.
    pub(super) fn compare(&mut self, result_type: Type, of_type: Type) -> Option<()> {
        let instruction = self.instruction;
        let (name, flushes) = (instruction.modifiers().next()?, instruction.has("ftz"));
        let common = match (of_type.class, of_type.bits) {
            _ if instruction.name() != "setp" || instruction.modifiers().count() != 2 => None,
            (Class::Signed, 32) => self.common_comparison::<i32>(name),
            (Class::Signed, 64) => self.common_comparison::<i64>(name),
            (Class::Unsigned | Class::Bits, 32) => self.common_comparison::<u32>(name),
            (Class::Unsigned | Class::Bits, 64) => self.common_comparison::<u64>(name),
            (Class::Float, 32) => self.common_comparison::<f32>(name),
            (Class::Float, 64) => self.common_comparison::<f64>(name),
            _ => None,
        };
        if common.is_some() {
            return common;
        }

        let (format, range) = (format_of(of_type), Range::of(of_type));
        let order = move |a: u64, b: u64| match format {
            Some(format) => {
                let value = |bits| format.value(if flushes { format.flushed(bits) } else { bits });
                value(a).partial_cmp(&value(b))
            }
            None => Some(range.value(a).cmp(&range.value(b))),
        };
        if instruction.name() == "slct" {
            return self.scalar(result_type, move |[a, b, c, _]| {
                if order(c, 0).is_some_and(Ordering::is_ge) {
                    a
                } else {
                    b
                }
            });
        }
        // One bit each for less, equal, greater and unordered.
        let accepted = match name.strip_suffix('u').unwrap_or(name) {
            "lt" | "lo" => 1,
            "eq" => 2,
            "le" | "ls" => 3,
            "gt" | "hi" => 4,
            "ne" => 5,
            "ge" | "hs" => 6,
            "num" => 7,
            "nan" => 8,
            _ => return None,
        } | u8::from(name.ends_with('u')) << 3;
        let holds = move |a, b| accepted >> order(a, b).map_or(3, |order| order as i8 + 1) & 1 != 0;
        let combine: fn(bool, bool) -> bool = match instruction.modifiers().nth(1)? {
            "and" => |a, b| a & b,
            "or" => |a, b| a | b,
            "xor" => |a, b| a ^ b,
            _ => |a, _| a,
        };
        // The second result is about the other element of a pair, or else the opposite of the first.
        let outcomes = move |[a, b, c, _]: [u64; 4]| {
            let second = if of_type.is_pair {
                holds(a >> 16, b >> 16)
            } else {
                !holds(a, b)
            };
            [holds(a, b), second].map(|outcome| combine(outcome, c as u32 != 0))
        };
        if instruction.name() == "setp" {
            let (results, sources) = (
                self.result_pair(instruction.operands.first()?)?,
                self.sources(of_type)?,
            );
            return self.lanes(
                results.into(),
                sources,
                Box::new(move |values| {
                    let [first, second] = outcomes(values).map(Lane::bits);
                    [first, second, 0, 0]
                }),
            );
        }
        let truth = format_of(result_type).map_or(u64::MAX, |format| {
            format.round(1.0.into(), crate::softfloat::Rounding::Nearest)
        });
        matches!(instruction.operands.first()?, Operand::Register(_)).then_some(())?;
        self.scalar(of_type, move |values| {
            match outcomes(values).map(|outcome| truth * u64::from(outcome)) {
                [low, high] if of_type.is_pair => low & 0xffff | high << 16,
                [only, _] => only,
            }
        })
    }
}
