//! Runs a loop on floats as `--use_fast_math` has it: with subnormal numbers taken for zeros.

use super::loops::{LoopKind, VectorLoop};
use crate::lanes::{LANES, LaneMask, LaneRow, RegisterRows};
use crate::os::Vectors;

const SIGN: u32 = 1 << 31;
const LEAST_NORMAL: u32 = f32::MIN_POSITIVE.to_bits();

#[inline(always)]
fn flushed(bits: u32) -> u32 {
    if bits & !SIGN < LEAST_NORMAL {
        bits & SIGN
    } else {
        bits
    }
}

impl VectorLoop {
    #[inline(always)]
    pub(super) fn run_flushing(
        &self,
        registers: &mut RegisterRows,
        kept: LaneMask,
        vectors: Option<Vectors>,
    ) {
        let mut rows = [LaneRow { lanes: [0; LANES] }; 4];
        for (row, &source) in rows.iter_mut().zip(&self.sources) {
            for (bits, &given) in row
                .lanes
                .iter_mut()
                .zip(&registers.narrow[source as usize].lanes)
            {
                *bits = flushed(given);
            }
        }
        let mut results = self.plain_results(&mut rows, vectors);
        let mut may_have_rounded_up = false;
        for bits in &mut results {
            *bits = flushed(*bits);
            may_have_rounded_up |= *bits & !SIGN == LEAST_NORMAL;
        }
        if may_have_rounded_up {
            self.flush_rounded_up(&mut rows, &mut results);
        }
        registers.store(self.result, results, kept);
    }

    #[inline(never)]
    fn plain_results(
        &self,
        rows: &mut [LaneRow<u32>; 4],
        vectors: Option<Vectors>,
    ) -> [u32; LANES] {
        let plain = Self {
            flushes: false,
            ..self.on_first_rows()
        };
        plain.run(
            &mut RegisterRows {
                narrow: rows,
                wide: &mut [],
            },
            LaneMask::NONE,
            vectors,
        );
        rows[3].lanes
    }

    /// A result is flushed if it would be subnormal with all its digits kept. Twice the result keeps them.
    #[cold]
    fn flush_rounded_up(&self, rows: &mut [LaneRow<u32>; 4], results: &mut [u32; LANES]) {
        use LoopKind::*;
        if !matches!(
            self.kind,
            MultiplyF32 | MultiplyAddF32 | MultiplyAddDownF32 | DivideF32 | ApproximateDivideF32
        ) {
            return;
        }
        for source in [0, 2] {
            for bits in &mut rows[source].lanes {
                *bits = (2.0 * f32::from_bits(*bits)).to_bits();
            }
        }
        for (bits, doubled) in results.iter_mut().zip(self.plain_results(rows, None)) {
            if *bits & !SIGN == LEAST_NORMAL && doubled & !SIGN < 2 * LEAST_NORMAL {
                *bits &= SIGN;
            }
        }
    }
}
