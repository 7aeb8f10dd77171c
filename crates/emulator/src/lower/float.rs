//! Floating-point arithmetic. The approximate instructions give the correctly rounded result.

use cuwhy_ptx::{Class, Instruction, Type};

use super::Lowering;
use crate::lanes::{Lane, extend};
use crate::softfloat::{BRAIN, DOUBLE, Exact, Format, HALF, Rounding, SINGLE};

pub(super) fn format_of(of_type: Type) -> Option<Format> {
    match (of_type.class, of_type.bits) {
        (Class::Brain, _) => Some(BRAIN),
        (Class::Float, 16) => Some(HALF),
        (Class::Float, 32) => Some(SINGLE),
        (Class::Float, 64) => Some(DOUBLE),
        _ => None,
    }
}

pub(super) fn rounding_of(instruction: &Instruction) -> Rounding {
    let named = |modifier: &str| match modifier.trim_end_matches('i') {
        "rz" => Some(Rounding::Zero),
        "rm" => Some(Rounding::Down),
        "rp" => Some(Rounding::Up),
        "rna" => Some(Rounding::NearestAway),
        _ => None,
    };
    instruction
        .modifiers()
        .find_map(named)
        .unwrap_or(Rounding::Nearest)
}

/// What an instruction's modifiers do to its result.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub format: Format,
    pub rounding: Rounding,
    pub flushes: bool,
    saturates: bool,
    rectifies: bool,
    stays_finite: bool,
}

impl Finish {
    pub(super) fn of(instruction: &Instruction, format: Format) -> Self {
        let [flushes, saturates, rectifies, stays_finite] =
            ["ftz", "sat", "relu", "satfinite"].map(|it| instruction.has(it));
        Self {
            format,
            rounding: rounding_of(instruction),
            flushes,
            saturates,
            rectifies,
            stays_finite,
        }
    }

    pub(super) fn flushing(self, flushes: bool) -> Self {
        Self { flushes, ..self }
    }

    fn input(self, bits: u64) -> u64 {
        let bits = bits & (self.format.sign() | (self.format.sign() - 1));
        if self.flushes {
            self.format.flushed(bits)
        } else {
            bits
        }
    }

    pub(super) fn bits(self, exact: Exact) -> u64 {
        let format = self.format;
        let bits = if self.flushes {
            format.round_flushing(exact, self.rounding)
        } else {
            format.round(exact, self.rounding)
        };
        match format.value(bits) {
            value
                if self.saturates && (value <= 0.0 || value.is_nan())
                    || self.rectifies && value <= 0.0 =>
            {
                0
            }
            value if self.saturates && value > 1.0 => format.round(1.0.into(), self.rounding),
            value if self.stays_finite && value.is_infinite() => bits - 1,
            _ => bits,
        }
    }
}

/// Works on the bits, since the compiler takes all NaNs for the same.
#[inline(always)]
fn canonical(value: f32) -> u32 {
    if value.to_bits() << 1 > f32::INFINITY.to_bits() << 1 {
        u32::MAX >> 1
    } else {
        value.to_bits()
    }
}

impl Lowering<'_> {
    pub(super) fn float(&mut self, of_type: Type) -> Option<()> {
        let is_plain = self
            .instruction
            .modifiers()
            .rev()
            .skip(1)
            .all(|it| ["rn", "approx", "full"].contains(&it));
        let common = match (is_plain, of_type.bits) {
            (true, 32) if !(self.instruction.name() == "div" && self.instruction.has("approx")) => {
                self.common_single()
            }
            (true, 64) => self.common_double(),
            _ => None,
        };
        common.or_else(|| self.any_float(of_type))
    }

    fn common_single(&mut self) -> Option<()> {
        match self.instruction.name() {
            "add" => self.rows2(|a: f32, b: f32| canonical(a + b)),
            "sub" => self.rows2(|a: f32, b: f32| canonical(a - b)),
            "mul" => self.rows2(|a: f32, b: f32| canonical(a * b)),
            "div" => self.rows2(|a: f32, b: f32| canonical(a / b)),
            "fma" | "mad" => self.rows3(|a: f32, b: f32, c: f32| canonical(a.mul_add(b, c))),
            "neg" => self.rows1(|a: f32| canonical(-a)),
            "abs" => self.rows1(|a: f32| canonical(a.abs())),
            "rcp" => self.rows1(|a: f32| canonical(a.recip())),
            "sqrt" => self.rows1(|a: f32| canonical(a.sqrt())),
            "rsqrt" => self.rows1(|a: f32| canonical(a.sqrt().recip())),
            _ => None,
        }
    }

    fn common_double(&mut self) -> Option<()> {
        match self.instruction.name() {
            "add" => self.rows2(|a: f64, b: f64| a + b),
            "sub" => self.rows2(|a: f64, b: f64| a - b),
            "mul" => self.rows2(|a: f64, b: f64| a * b),
            "div" => self.rows2(|a: f64, b: f64| a / b),
            "fma" | "mad" => self.rows3(f64::mul_add),
            "neg" => self.rows1(|a: f64| if a.is_nan() { a } else { -a }),
            "abs" => self.rows1(|a: f64| if a.is_nan() { a } else { a.abs() }),
            "rcp" => self.rows1(f64::recip),
            "sqrt" => self.rows1(f64::sqrt),
            _ => None,
        }
    }

    fn any_float(&mut self, of_type: Type) -> Option<()> {
        let instruction = self.instruction;
        let finish = Finish::of(instruction, format_of(of_type)?);
        let (format, rounding) = (finish.format, finish.rounding);
        let operation: Box<dyn Fn(f64, f64, f64) -> Exact + Send + Sync> = match instruction.name()
        {
            "add" => Box::new(move |a, b, _| Exact::from(a).plus(b, rounding)),
            "sub" => Box::new(move |a, b, _| Exact::from(a).plus(-b, rounding)),
            "mul" => Box::new(|a, b, _| Exact::product(a, b)),
            "fma" | "mad" if !instruction.has("oob") => {
                Box::new(move |a, b, c| Exact::product(a, b).plus(c, rounding))
            }
            // It multiplies by a reciprocal, which is flushed to zero when it is tiny.
            "div" if instruction.has("approx") => {
                Box::new(|a, b, _| match b.abs() > 2f64.powi(126) {
                    true => Exact::product(a, 0f64.copysign(b)),
                    false => Exact::quotient(a, b),
                })
            }
            "div" => Box::new(|a, b, _| Exact::quotient(a, b)),
            "rcp" => Box::new(|a, _, _| Exact::quotient(1.0, a)),
            "sqrt" => Box::new(|a, _, _| Exact::root(a)),
            "rsqrt" => Box::new(|a, _, _| a.sqrt().recip().into()),
            "neg" => Box::new(|a, _, _| (-a).into()),
            "abs" => Box::new(|a, _, _| a.abs().into()),
            "sin" => Box::new(|a, _, _| a.sin().into()),
            "cos" => Box::new(|a, _, _| a.cos().into()),
            "tanh" => Box::new(|a, _, _| a.tanh().into()),
            "lg2" => Box::new(|a, _, _| a.log2().into()),
            "ex2" => Box::new(|a, _, _| a.exp2().into()),
            "min" | "max" if instruction.operands.len() == 3 => {
                let [is_max, keeps_nan, mixes_signs] = [
                    instruction.name() == "max",
                    instruction.has("NaN"),
                    instruction.has("xorsign"),
                ];
                Box::new(move |first, second, _| {
                    let (a, b) = if mixes_signs {
                        (first.abs(), second.abs())
                    } else {
                        (first, second)
                    };
                    let chosen = match (a.is_nan(), b.is_nan()) {
                        (true, _) | (_, true) if keeps_nan => f64::NAN,
                        (true, _) => b,
                        (_, true) => a,
                        _ => {
                            if a.total_cmp(&b).is_gt() == is_max {
                                a
                            } else {
                                b
                            }
                        }
                    };
                    let flips =
                        mixes_signs && first.is_sign_negative() != second.is_sign_negative();
                    (if flips { -chosen } else { chosen }).into()
                })
            }
            "copysign" => {
                return self.scalar(of_type, move |[sign, magnitude, ..]| {
                    sign & format.sign() | magnitude & !format.sign()
                });
            }
            "testp" => return self.classify(of_type, format),
            _ => return None,
        };
        let one = move |a, b, c| {
            let [x, y, z] = [a, b, c].map(|bits| format.value(finish.input(bits)));
            match finish.bits(operation(x, y, z)) {
                bits if format == DOUBLE && bits == DOUBLE.nan() => [a, b, c]
                    .into_iter()
                    .find_map(|it| DOUBLE.nan_from(DOUBLE, it))
                    .unwrap_or(bits),
                bits => bits,
            }
        };
        self.scalar(of_type, move |[a, b, c, _]| match of_type.is_pair {
            true => one(a, b, c) | one(a >> 16, b >> 16, c >> 16) << 16,
            false => one(a, b, c),
        })
    }

    fn classify(&mut self, of_type: Type, format: Format) -> Option<()> {
        let test: fn(f64, bool) -> bool = match self.instruction.modifiers().next()? {
            "finite" => |value, _| value.is_finite(),
            "infinite" => |value, _| value.is_infinite(),
            "number" => |value, _| !value.is_nan(),
            "notanumber" => |value, _| value.is_nan(),
            "normal" => |value, is_subnormal| value.is_finite() && !is_subnormal,
            "subnormal" => |_, is_subnormal| is_subnormal,
            _ => return None,
        };
        self.scalar(of_type, move |[bits, ..]| {
            let bits = extend(bits, of_type.bits.into(), false);
            test(format.value(bits), format.flushed(bits) != bits).bits()
        })
    }
}
