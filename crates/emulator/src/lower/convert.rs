//! `cvt`: conversions between number types.

use cuwhy_ptx::{Class, Type};

use super::Lowering;
use super::float::{Finish, format_of, rounding_of};
use super::integer::Range;
use crate::lanes::extend;
use crate::softfloat::{BRAIN, DOUBLE, Exact, Rounding, SINGLE, TENSOR};

fn to_whole(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
        _ => value.round_ties_even(),
    }
}

impl Lowering<'_> {
    pub(super) fn convert(&mut self) -> Option<()> {
        let common = match &*self.instruction.words {
            "cvt.s64.s32" => self.rows1(|a: i32| i64::from(a)),
            "cvt.u64.u32" => self.rows1(|a: u32| u64::from(a)),
            "cvt.u32.u64" => self.rows1(|a: u64| a as u32),
            "cvt.u32.u16" | "cvt.u16.u32" => self.rows1(|a: u32| a & 0xffff),
            "cvt.rn.f32.s32" => self.rows1(|a: i32| a as f32),
            "cvt.rn.f32.u32" => self.rows1(|a: u32| a as f32),
            "cvt.rn.f64.s32" => self.rows1(|a: i32| f64::from(a)),
            "cvt.rzi.s32.f32" => self.rows1(|a: f32| a as i32),
            "cvt.f64.f32" => self.rows1(|a: f32| f64::from(a)),
            "cvt.rn.f32.f64" => self.rows1(|a: f64| a as f32),
            _ => None,
        };
        common.or_else(|| self.any_conversion())
    }

    fn any_conversion(&mut self) -> Option<()> {
        let instruction = self.instruction;
        let (rounding, flushes) = (rounding_of(instruction), instruction.has("ftz"));
        let (to, from) = match instruction.types().collect::<Vec<_>>()[..] {
            [from] if instruction.has("tf32") => {
                let finish = Finish::of(instruction, TENSOR);
                return self.scalar(from, move |[a, ..]| {
                    let nan = TENSOR
                        .nan_from(SINGLE, a)
                        .filter(|_| rounding == Rounding::NearestAway);
                    nan.unwrap_or_else(|| finish.bits(SINGLE.value(a).into())) << 13
                });
            }
            [to, from] if !instruction.has("pack") && !instruction.has("rs") => (to, from),
            _ => return None,
        };
        let (to_range, from_range, saturates) =
            (Range::of(to), Range::of(from), instruction.has("sat"));
        let rounds_to_whole = instruction
            .modifiers()
            .any(|it| ["rni", "rzi", "rmi", "rpi"].contains(&it));
        // Flushing is only ever about 32-bit numbers.
        let input = format_of(from).map(|format| {
            move |bits: u64| {
                let value = format.value(if flushes && format == SINGLE {
                    format.flushed(bits)
                } else {
                    bits
                });
                if rounds_to_whole {
                    to_whole(value, rounding)
                } else {
                    value
                }
            }
        });
        let finish = format_of(to)
            .map(|format| Finish::of(instruction, format).flushing(flushes && format == SINGLE));
        match (input, finish) {
            (None, None) => self.scalar(from, move |[a, ..]| match from_range.value(a) {
                value if saturates => to_range.clamp(value),
                value => to_range.value(value as u64) as u64,
            }),
            (None, Some(finish)) => self.scalar(from, move |[a, ..]| {
                finish.bits(Exact::from(from_range.value(a)))
            }),
            (Some(input), None) => self.scalar(from, move |[a, ..]| match input(a) {
                value if value.is_nan() => nan_as_integer(to, format_of(from) == Some(DOUBLE)),
                value => to_range.clamp(value as i128),
            }),
            (Some(input), Some(finish)) if to.is_pair => {
                self.scalar(from, move |[high, low, ..]| {
                    finish.bits(input(high).into()) << 16 | finish.bits(input(low).into())
                })
            }
            (Some(input), Some(finish)) => {
                let (source, target) = (format_of(from)?, finish.format);
                let keeps_nan = !saturates
                    && (source == DOUBLE
                        || target == DOUBLE
                        || (source, target) == (BRAIN, SINGLE));
                self.scalar(from, move |[a, ..]| {
                    let own = if flushes && source == SINGLE && source.value(a).is_nan() {
                        source.nan()
                    } else {
                        a
                    };
                    target
                        .nan_from(source, own)
                        .filter(|_| keeps_nan)
                        .unwrap_or_else(|| finish.bits(input(a).into()))
                })
            }
        }
    }
}

fn nan_as_integer(to: Type, is_from_double: bool) -> u64 {
    let top_bit = extend(
        1 << (to.bits.min(64) - 1),
        to.bits.into(),
        to.class == Class::Signed,
    );
    if is_from_double || to.bits == 64 {
        top_bit
    } else {
        0
    }
}
