//! cuBLAS's arithmetic. A result is worked out in doubles, and rounded once.

use cuwhy_cuda::Address;
use cuwhy_cuda::effect::{BlasRoutine, ElementType};
use ndarray::{Array2, Axis, Zip};

use super::operands::{BlasOperand, Numbers, append_element, element_from};
use crate::runtime::refusal::Result;
use crate::runtime::serving::Serving;
use crate::watch::ByteState;

#[derive(Clone, Copy)]
pub(in crate::runtime) enum BlasScalar {
    Known(f64),
    /// It is read when the work runs.
    OnGpu(Address, ElementType),
}

/// An operand times a scalar. If that is 0, the operand is not read.
pub(super) type ScaledOperand = (BlasScalar, BlasOperand);

#[derive(Clone)]
pub(in crate::runtime) enum BlasJob {
    Sum {
        terms: [ScaledOperand; 2],
        to: BlasOperand,
    },
    /// The product is added to the last, which gets the result.
    Product {
        left: ScaledOperand,
        right: BlasOperand,
        to: ScaledOperand,
    },
    /// One number about a vector, or about two.
    Summary {
        routine: BlasRoutine,
        of: [BlasOperand; 2],
        to: Address,
        result: ElementType,
    },
    /// With a cosine and a sine; with none, the two are swapped.
    Turn([BlasOperand; 2], Option<[BlasScalar; 2]>),
}

/// Each unset state is below [`ByteState::SET`], so the least is unset if any is.
fn joined(first: Option<Array2<u8>>, second: Option<Array2<u8>>) -> Option<Array2<u8>> {
    match (first, second) {
        (Some(first), Some(second)) => Some(
            Zip::from(&first)
                .and(&second)
                .map_collect(|&a, &b| a.min(b)),
        ),
        (first, second) => first.or(second),
    }
}

impl Numbers {
    fn plus(self, other: Self) -> Self {
        Self {
            values: self.values + other.values,
            states: joined(self.states, other.states),
        }
    }

    fn times(self, other: Self) -> Self {
        let values = self.values.dot(&other.values);
        let spread = |states: Option<Array2<u8>>, axis| {
            let least = states?.fold_axis(axis, ByteState::SET.0, |&a, &b| a.min(b));
            Some(least.insert_axis(axis).broadcast(values.dim())?.to_owned())
        };
        let states = joined(spread(self.states, Axis(1)), spread(other.states, Axis(0)));
        Self { values, states }
    }
}

/// Counted from 1, and the first of equals.
fn place_of(values: &Array2<f64>, is_better: fn(&f64, &f64) -> bool) -> f64 {
    let mut best = (0, 0.0);
    for (place, size) in (1..).zip(values.iter().map(|value| value.abs())) {
        if place == 1 || is_better(&size, &best.1) {
            best = (place, size);
        }
    }
    f64::from(best.0)
}

impl Serving<'_> {
    pub(in crate::runtime) fn run_blas(&mut self, jobs: &[BlasJob]) {
        for job in jobs {
            // A graph may use memory that has been freed since it was made.
            self.run_blas_job(job).ok();
        }
    }

    pub(super) fn scalar_value(&mut self, scalar: BlasScalar) -> Result<f64> {
        match scalar {
            BlasScalar::Known(value) => Ok(value),
            BlasScalar::OnGpu(address, element) => {
                let mut bytes = vec![0; element.size() as usize];
                self.load(address, &mut bytes)?;
                Ok(element_from(&bytes, element))
            }
        }
    }

    fn read_scaled(&mut self, (scalar, operand): &ScaledOperand) -> Result<Numbers> {
        let factor = self.scalar_value(*scalar)?;
        if factor == 0.0 {
            return Ok(operand.zeros());
        }
        let mut numbers = self.read_operand(operand)?;
        numbers.values *= factor;
        Ok(numbers)
    }

    fn run_blas_job(&mut self, job: &BlasJob) -> Result {
        match job {
            BlasJob::Sum {
                terms: [first, second],
                to,
            } => {
                let mut sum = self.read_scaled(first)?;
                // Adding zeros would lose the sign of -0.
                if self.scalar_value(second.0)? != 0.0 {
                    sum = sum.plus(self.read_scaled(second)?);
                }
                self.write_operand(to, sum)
            }
            BlasJob::Product { left, right, to } => {
                let mut sum = self.read_scaled(to)?;
                if self.scalar_value(left.0)? != 0.0 {
                    sum = sum.plus(self.read_scaled(left)?.times(self.read_operand(right)?));
                }
                self.write_operand(&to.1, sum)
            }
            BlasJob::Summary {
                routine,
                of,
                to,
                result,
            } => {
                let (first, second) = (
                    self.read_operand(&of[0])?.values,
                    self.read_operand(&of[1])?.values,
                );
                let value = match routine {
                    BlasRoutine::LargestAt => place_of(&first, f64::gt),
                    BlasRoutine::SmallestAt => place_of(&first, f64::lt),
                    BlasRoutine::AbsoluteSum => first.abs().sum(),
                    BlasRoutine::Norm => first.fold(0.0, |norm: f64, &value| norm.hypot(value)),
                    _ => (first * second).sum(),
                };
                let mut bytes = Vec::new();
                append_element(&mut bytes, *result, value);
                self.context()
                    .memory
                    .mark(to.0, result.size(), ByteState::SET);
                self.store(*to, &bytes)
            }
            BlasJob::Turn([first, second], None) => {
                let (x, y) = (self.read_operand(first)?, self.read_operand(second)?);
                self.write_operand(first, y)?;
                self.write_operand(second, x)
            }
            &BlasJob::Turn([first, second], Some([cosine, sine])) => {
                let opposite = BlasScalar::Known(-self.scalar_value(sine)?);
                let x = self
                    .read_scaled(&(cosine, first))?
                    .plus(self.read_scaled(&(sine, second))?);
                let y = self
                    .read_scaled(&(cosine, second))?
                    .plus(self.read_scaled(&(opposite, first))?);
                self.write_operand(&first, x)?;
                self.write_operand(&second, y)
            }
        }
    }
}
