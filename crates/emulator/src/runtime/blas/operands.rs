//! Vectors and matrices in the GPU's memory, which are computed with as doubles.

use cuwhy_cuda::effect::ElementType;
use cuwhy_cuda::{Address, Bytes};
use cuwhy_evidence::OperandShape;
use ndarray::{Array2, Axis};

use crate::runtime::refusal::Result;
use crate::runtime::serving::Serving;
use crate::softfloat::{Exact, FloatFormat, Rounding};
use crate::watch::ByteState;

/// It lies in runs of elements. A matrix's runs are its columns, and a vector is one column.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct BlasOperand {
    /// Of its argument.
    pub position: usize,
    pub start: Address,
    pub element: ElementType,
    pub shape: OperandShape,
    /// Its runs are rows to the arithmetic.
    pub is_transposed: bool,
    /// A vector with a negative increment begins at its end.
    pub is_reversed: bool,
}

/// With the state of each, unless all are set.
pub(super) struct Numbers {
    pub values: Array2<f64>,
    pub states: Option<Array2<u8>>,
}

pub(super) fn element_from(bytes: &[u8], element: ElementType) -> f64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    let bits = u64::from_le_bytes(word);
    match element {
        ElementType::Half => FloatFormat::Half.value(bits),
        ElementType::Brain => FloatFormat::Brain.value(bits),
        ElementType::Single => f32::from_bits(bits as u32).into(),
        ElementType::Double => f64::from_bits(bits),
        ElementType::Int8 => (bits as i8).into(),
        ElementType::Int32 => (bits as i32).into(),
    }
}

pub(in crate::runtime) fn append_element(bytes: &mut Vec<u8>, element: ElementType, value: f64) {
    let rounded = |format: FloatFormat| format.round(Exact::from(value), Rounding::Nearest);
    let bits = match element {
        ElementType::Half => rounded(FloatFormat::Half),
        ElementType::Brain => rounded(FloatFormat::Brain),
        ElementType::Single => (value as f32).to_bits().into(),
        ElementType::Double => value.to_bits(),
        ElementType::Int8 | ElementType::Int32 => value as i64 as u64,
    };
    bytes.extend(&bits.to_le_bytes()[..element.size() as usize]);
}

impl BlasOperand {
    /// From its first byte to its last.
    pub(super) fn length(&self) -> Bytes {
        let OperandShape {
            run, runs, pitch, ..
        } = self.shape;
        if run == 0 || runs == 0 {
            return Bytes::ZERO;
        }
        Bytes(self.element.size()).times(pitch.saturating_mul(runs - 1).saturating_add(run))
    }

    pub(super) fn transposed(mut self) -> Self {
        self.is_transposed = !self.is_transposed;
        self
    }

    fn start_of_run(&self, number: usize) -> Address {
        self.start
            + Bytes(self.element.size()).times(self.shape.pitch.saturating_mul(number as u64))
    }

    /// Takes an array whose rows are the runs.
    fn as_computed<T>(&self, mut runs: Array2<T>) -> Array2<T> {
        if self.is_reversed {
            runs.invert_axis(Axis(0));
        }
        if self.is_transposed {
            runs
        } else {
            runs.reversed_axes()
        }
    }

    fn as_stored<T>(&self, computed: Array2<T>) -> Array2<T> {
        let mut runs = if self.is_transposed {
            computed
        } else {
            computed.reversed_axes()
        };
        if self.is_reversed {
            runs.invert_axis(Axis(0));
        }
        runs
    }

    pub(super) fn zeros(&self) -> Numbers {
        let runs = Array2::zeros((self.shape.runs as usize, self.shape.run as usize));
        Numbers {
            values: self.as_computed(runs),
            states: None,
        }
    }
}

impl Serving<'_> {
    pub(super) fn read_operand(&mut self, operand: &BlasOperand) -> Result<Numbers> {
        let size = operand.element.size() as usize;
        let sizes = (operand.shape.runs as usize, operand.shape.run as usize);
        let mut values = Array2::zeros(sizes);
        let mut states = None;
        let mut bytes = vec![0; sizes.1 * size];
        for (number, mut run) in values.rows_mut().into_iter().enumerate() {
            let start = operand.start_of_run(number);
            self.load(start, &mut bytes)?;
            for (value, element) in run.iter_mut().zip(bytes.chunks_exact(size)) {
                *value = element_from(element, operand.element);
            }
            let context = self.context();
            if let Some(own) =
                context
                    .memory
                    .states_to_copy(start.0, bytes.len() as u64, &context.hazards.origins)
            {
                let all = states.get_or_insert_with(|| Array2::from_elem(sizes, ByteState::SET.0));
                for (state, &first_byte) in
                    all.row_mut(number).iter_mut().zip(own.iter().step_by(size))
                {
                    *state = first_byte;
                }
            }
        }
        Ok(Numbers {
            values: operand.as_computed(values),
            states: states.map(|states| operand.as_computed(states)),
        })
    }

    pub(super) fn write_operand(&mut self, operand: &BlasOperand, numbers: Numbers) -> Result {
        let size = operand.element.size() as usize;
        let states = numbers.states.map(|states| operand.as_stored(states));
        for (number, run) in operand
            .as_stored(numbers.values)
            .rows()
            .into_iter()
            .enumerate()
        {
            let start = operand.start_of_run(number);
            let mut bytes = Vec::with_capacity(run.len() * size);
            for &value in run {
                append_element(&mut bytes, operand.element, value);
            }
            self.store(start, &bytes)?;
            let memory = &mut self.context().memory;
            match &states {
                None => memory.mark(start.0, bytes.len() as u64, ByteState::SET),
                Some(states) => {
                    let of_bytes = states
                        .row(number)
                        .into_iter()
                        .flat_map(|&state| [state].repeat(size));
                    memory.put_states(start.0, &Vec::from_iter(of_bytes));
                }
            }
        }
        Ok(())
    }
}
