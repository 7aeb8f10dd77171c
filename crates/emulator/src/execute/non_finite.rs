//! Notes the operation that first makes a NaN or an infinity, and where such values are stored.
//! Like races, that is seen only in the part of a launch that is watched.

use cuwhy_evidence::{NonFinite, Problem, Stack};

use super::running::RunningPath;
use crate::formula::{FloatFormula, FloatOperation, Formula};
use crate::lanes::{LANES, LaneMask};
use crate::operation::{Computation, WarpAccess};
use crate::softfloat::FloatFormat;

/// Of a launch's stores of such values, so many are remembered.
const STORE_LIMIT: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct NonFiniteStore {
    pub address: u64,
    pub size: u64,
    pub bits: u64,
}

fn value_of(bits: u64, is_double: bool) -> f64 {
    if is_double {
        f64::from_bits(bits)
    } else {
        f32::from_bits(bits as u32).into()
    }
}

fn shown(bits: u64, is_double: bool) -> String {
    let value = value_of(bits, is_double);
    if is_double {
        format!("{value:?}")
    } else {
        format!("{:?}", value as f32)
    }
}

fn name_of(operation: FloatOperation) -> Option<&'static str> {
    Some(match operation {
        FloatOperation::Add => "sum",
        FloatOperation::Subtract => "difference",
        FloatOperation::Multiply => "product",
        FloatOperation::MultiplyAdd => "fused `a * b + c`",
        FloatOperation::Divide | FloatOperation::ApproximateDivide => "quotient",
        FloatOperation::Reciprocal => "reciprocal",
        FloatOperation::Root => "square root",
        FloatOperation::ReciprocalRoot => "reciprocal square root",
        FloatOperation::Log2 => "logarithm",
        FloatOperation::Exp2 => "power of 2",
        _ => return None,
    })
}

/// Its operation's name, and whether it is of 64 bits, if it can make such a value.
fn suspect(computation: &Computation) -> Option<(&'static str, bool)> {
    let Formula::Float(FloatFormula {
        operation,
        finish,
        is_pair: false,
    }) = computation.formula
    else {
        return None;
    };
    let is_double = finish.format == FloatFormat::Double;
    (is_double || finish.format == FloatFormat::Single).then_some((name_of(operation)?, is_double))
}

impl RunningPath<'_, '_> {
    #[inline(always)]
    pub(super) fn seeks_non_finite(&self) -> bool {
        self.worker.races.is_some()
            && self.worker.launch.preview.is_none()
            && !self.has_met_non_finite()
    }

    fn has_met_non_finite(&self) -> bool {
        self.worker.launch.follows_non_finite || self.worker.output.first_non_finite.is_some()
    }

    /// What its result's row holds before a computation, which may also be one of its sources.
    #[inline(always)]
    pub(super) fn row_to_restore(&self, computation: &Computation) -> Option<[u64; LANES]> {
        suspect(computation)?;
        let result = *computation.results.first()?;
        Some(std::array::from_fn(|lane| self.registers.get(result, lane)))
    }

    #[inline(always)]
    pub(super) fn look_for_non_finite(
        &mut self,
        computation: &Computation,
        lanes: LaneMask,
        before: &[u64; LANES],
    ) {
        let Some((operation, is_double)) = suspect(computation) else {
            return;
        };
        let result = computation.results[0];
        for lane in lanes.iter() {
            let bits = self.registers.get(result, lane);
            if value_of(bits, is_double).is_finite() {
                continue;
            }
            let source = |&slot| {
                if slot == result {
                    before[lane]
                } else {
                    self.registers.get(slot, lane)
                }
            };
            let operands: Vec<_> = computation.sources.iter().map(source).collect();
            // An infinity that is given, as the start of a maximum is, only hands itself on.
            let is_nan = value_of(bits, is_double).is_nan();
            let is_given = |&operand: &u64| {
                let value = value_of(operand, is_double);
                value.is_nan() || (value.is_infinite() && !is_nan)
            };
            if operands.iter().any(is_given) {
                continue;
            }
            let made = NonFinite {
                result: shown(bits, is_double),
                operation: operation.into(),
                operands: operands
                    .into_iter()
                    .map(|operand| shown(operand, is_double))
                    .collect(),
                download: Stack::default(),
            };
            self.worker.output.first_non_finite =
                Some(*self.fault(lane, Problem::NonFinite(made.into())));
            return;
        }
    }

    pub(super) fn note_non_finite_store(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
        addresses: &[u64; LANES],
    ) {
        let size = access.element_size;
        if !access.manner.may_be_float
            || !self.has_met_non_finite()
            || self.worker.output.non_finite_stores.len() >= STORE_LIMIT
        {
            return;
        }
        for (index, &slot) in (0..).zip(&access.values) {
            let is_non_finite =
                |&lane: &usize| !value_of(self.registers.get(slot, lane), size == 8).is_finite();
            if let Some(lane) = lanes.iter().find(is_non_finite)
                && self
                    .worker
                    .launch
                    .memory
                    .containing(addresses[lane])
                    .is_some()
            {
                let store = NonFiniteStore {
                    address: addresses[lane] + index * size,
                    size,
                    bits: self.registers.get(slot, lane),
                };
                return self.worker.output.non_finite_stores.push(store);
            }
        }
    }
}
