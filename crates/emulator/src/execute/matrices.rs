//! The tensor cores' work on a warp's registers, with its taints.

use cuwhy_evidence::Problem;

use super::launch::LaunchStop;
use super::running::RunningPath;
use crate::lanes::{LANES, LaneMask, low_bits};
use crate::matrix::{Fragment, MatrixProduct, MatrixStep, Rearrangement};
use crate::watch::{ByteState, Taint};

/// No matrix has more elements.
const MOST_ELEMENTS: usize = 512;
/// A preview counts a step as this many ordinary ones.
const COST_IN_STEPS: u64 = 200;

type Matrix<T> = [T; MOST_ELEMENTS];

/// The state of a value that is made from two. An unknown one must never pass for an unset one.
fn joined(first: ByteState, second: ByteState) -> ByteState {
    if first == ByteState::SET || second == ByteState::UNKNOWN {
        second
    } else {
        first
    }
}

impl RunningPath<'_, '_> {
    #[inline(never)]
    pub(super) fn matrix_step(
        &mut self,
        step: &MatrixStep,
        lanes: LaneMask,
    ) -> Result<(), LaunchStop> {
        if lanes != LaneMask::ALL {
            return Err(LaunchStop::Unsupported {
                what: "tensor cores in a warp of fewer than 32 threads".into(),
                place: self.fault(lanes.first(), Problem::Trap),
            });
        }
        match step {
            MatrixStep::Multiply(product) => match self.worker.vectors {
                Some(vectors) => vectors.run(
                    #[inline(always)]
                    || self.multiply(product),
                ),
                None => self.multiply(product),
            },
            MatrixStep::Rearrange(rearrangement) => self.rearrange(rearrangement),
        }
        self.spend(COST_IN_STEPS)
    }

    #[inline(always)]
    fn multiply(&mut self, product: &MatrixProduct) {
        if !self.taints.is_empty() {
            self.taint_product(product);
        }
        let left = self.values_of(&product.left);
        let right = self.values_of(&product.right);
        let mut sums = self.values_of(&product.addend);
        let (sum, depth) = (&product.sum, product.left.line_length);
        for row in 0..sum.lines {
            for column in 0..sum.line_length {
                let total = &mut sums[row * sum.line_length + column];
                let of_row = &left[row * depth..][..depth];
                let of_column = &right[column * depth..][..depth];
                for (first, second) in of_row.iter().zip(of_column) {
                    *total = first.mul_add(*second, *total);
                }
            }
        }
        for place in sum.places() {
            for lane in 0..LANES {
                let value = sums[sum.index_of(place, lane)];
                let bits = sum.element.bits(value, product.saturates);
                let earlier =
                    self.registers.get(place.register, lane) & low_bits(place.shift as u32);
                self.registers
                    .set(place.register, lane, earlier | bits << place.shift);
            }
        }
    }

    #[inline(always)]
    fn values_of(&self, fragment: &Fragment) -> Matrix<f64> {
        let mut values = [0.0; _];
        for place in fragment.places() {
            for lane in 0..LANES {
                let bits = self.registers.get(place.register, lane) >> place.shift;
                values[fragment.index_of(place, lane)] = fragment.element.value(bits);
            }
        }
        values
    }

    fn states_of(&self, fragment: &Fragment) -> Matrix<ByteState> {
        let mut states = [ByteState::SET; _];
        for place in fragment.places() {
            for lane in self.tainted(place.register).iter() {
                let taint = self.taint_of(place.register, lane);
                if taint.bits >> place.shift & low_bits(fragment.element_bits as u32) != 0 {
                    states[fragment.index_of(place, lane)] = taint.state;
                }
            }
        }
        states
    }

    fn states_of_lines(&self, fragment: &Fragment) -> Vec<ByteState> {
        let states = self.states_of(fragment);
        let lines = states.chunks(fragment.line_length);
        let of_line = |line: &[ByteState]| line.iter().copied().fold(ByteState::SET, joined);
        lines.take(fragment.lines).map(of_line).collect()
    }

    /// An element depends on one row and one column, so unset padding spoils no other.
    #[inline(never)]
    fn taint_product(&mut self, product: &MatrixProduct) {
        let rows = self.states_of_lines(&product.left);
        let columns = self.states_of_lines(&product.right);
        let addends = self.states_of(&product.addend);
        let sum = &product.sum;
        for &register in &sum.registers {
            self.taint(register, LaneMask::ALL, Taint::NONE);
        }
        for place in sum.places() {
            for lane in 0..LANES {
                let index = sum.index_of(place, lane);
                let of_factors = joined(
                    rows[index / sum.line_length],
                    columns[index % sum.line_length],
                );
                let part = Taint {
                    bits: low_bits(sum.element_bits as u32) << place.shift,
                    state: joined(of_factors, addends[index]),
                };
                let whole = with_part(self.taint_of(place.register, lane), part);
                self.taint(place.register, LaneMask::only(lane), whole);
            }
        }
    }

    /// All is read before anything is written, since a result may be a source too.
    fn rearrange(&mut self, rearrangement: &Rearrangement) {
        let results = rearrangement.to.registers();
        let has_taints = !self.taints.is_empty();
        let mut words = [[0; LANES]; 4];
        let mut taints = Vec::new();
        for (result, row) in words.iter_mut().enumerate().take(results.len()) {
            for (lane, word) in row.iter_mut().enumerate() {
                let mut taint = Taint::NONE;
                for half in 0..2 {
                    let source = rearrangement.source_of(result, lane, half);
                    let moved = |bits: u64| (bits >> source.shift & 0xffff) << (16 * half);
                    *word |= moved(self.registers.get(source.register, source.lane)) as u32;
                    if has_taints {
                        let mut part = self.taint_of(source.register, source.lane);
                        part.bits = moved(part.bits);
                        taint = with_part(taint, part);
                    }
                }
                if has_taints {
                    taints.push((results[result], lane, taint));
                }
            }
        }
        for (register, row) in results.iter().zip(words) {
            self.registers.store(register.index, row, LaneMask::NONE);
        }
        for (register, lane, taint) in taints {
            self.taint(register, LaneMask::only(lane), taint);
        }
    }
}

fn with_part(whole: Taint, part: Taint) -> Taint {
    if part.is_none() || part.state == ByteState::SET {
        return whole;
    }
    if whole.is_none() {
        return part;
    }
    Taint {
        bits: whole.bits | part.bits,
        state: joined(whole.state, part.state),
    }
}
