//! Reads a call of cuBLAS, checks its arguments and the extent of each operand, and makes jobs of it.

use cuwhy_cuda::effect::{Batching, BlasRoutine, ElementType, GivenAs, Rows, Volume};
use cuwhy_cuda::{Address, Bytes, Invocation, Side, Stream};
use cuwhy_evidence::OperandShape;

use super::BlasHandle;
use super::jobs::{BlasJob, BlasScalar, ScaledOperand};
use super::operands::BlasOperand;
use crate::runtime::library::{ArgumentReader, plain_shape, span_of};
use crate::runtime::refusal::{CallRefusal, Result, unsupported};
use crate::runtime::serving::Serving;
use crate::runtime::work::{PendingCopy, StreamWork};

const ONE: BlasScalar = BlasScalar::Known(1.0);
const ZERO: BlasScalar = BlasScalar::Known(0.0);

/// One call, whose arguments are read in their order.
pub(super) struct BlasCall<'a, 'b> {
    pub serving: &'a mut Serving<'b>,
    pub arguments: ArgumentReader,
    pub handle: BlasHandle,
    /// With none, each matrix is followed by its type.
    pub element: Option<ElementType>,
    pub scalars: ElementType,
    pub batching: Batching,
}

/// An operand, and how to get from it to the next of its batch.
#[derive(Clone, Copy)]
pub(super) struct BatchedOperand {
    pub first: BlasOperand,
    pub stride: i64,
}

pub(super) fn not_emulated(what: &str) -> CallRefusal {
    unsupported(format!("cuBLAS is not emulated for {what}"))
}

/// `cudaDataType`
pub(super) fn data_type(number: u32) -> Result<ElementType> {
    match number {
        0 => Ok(ElementType::Single),
        1 => Ok(ElementType::Double),
        2 => Ok(ElementType::Half),
        3 => Ok(ElementType::Int8),
        10 => Ok(ElementType::Int32),
        14 => Ok(ElementType::Brain),
        _ => Err(not_emulated(
            "complex numbers, or floats of 8 bits or fewer",
        )),
    }
}

/// Of the scalars, by `cublasComputeType_t`. Older programs give a data type in its place.
fn compute_type(number: u32) -> Result<ElementType> {
    match number {
        64 | 65 => Ok(ElementType::Half),
        68 | 69 | 74..=78 => Ok(ElementType::Single),
        70 | 71 | 79 => Ok(ElementType::Double),
        72 | 73 => Ok(ElementType::Int32),
        _ => data_type(number),
    }
}

impl Serving<'_> {
    pub(in crate::runtime) fn serve_blas(
        &mut self,
        routine: BlasRoutine,
        element: Option<ElementType>,
        mut arguments: ArgumentReader,
        call: &Invocation,
    ) -> Result {
        let is_a_move = matches!(routine, BlasRoutine::Move { .. });
        let mut handle = BlasHandle::default();
        if !is_a_move {
            handle = self.blas_handle(&arguments)?;
            arguments.position = 1;
        }
        let scalars = match (element, routine) {
            (Some(element), _) => element,
            (None, BlasRoutine::Gemm(_)) => {
                compute_type(arguments.at(call.function.parameters.len() - 2))?
            }
            (None, _) => ElementType::Single,
        };
        let mut blas = BlasCall {
            serving: self,
            arguments,
            handle,
            element,
            scalars,
            batching: match routine {
                BlasRoutine::Gemm(batching) | BlasRoutine::Gemv(batching) => batching,
                _ => Batching::One,
            },
        };
        let jobs = match routine {
            BlasRoutine::Move {
                is_matrix,
                is_upload,
                has_stream,
            } => return blas.move_data(is_matrix, is_upload, has_stream),
            BlasRoutine::Gemm(_) | BlasRoutine::SingleGemmEx => blas.gemm()?,
            BlasRoutine::Gemv(_) => blas.gemv()?,
            BlasRoutine::Ger => vec![blas.ger()?],
            BlasRoutine::Geam => vec![blas.geam()?],
            _ => vec![blas.on_vectors(routine)?],
        };
        for job in &jobs {
            blas.check(job)?;
        }
        let gives_a_result = matches!(
            routine,
            BlasRoutine::LargestAt
                | BlasRoutine::SmallestAt
                | BlasRoutine::AbsoluteSum
                | BlasRoutine::Norm
                | BlasRoutine::Dot
        );
        self.enqueue_for_library(
            handle.stream,
            StreamWork::Blas(jobs.into()),
            gives_a_result && !handle.has_scalars_on_gpu,
        )
    }
}

impl BlasCall<'_, '_> {
    fn products(
        &mut self,
        [alpha, beta]: [BlasScalar; 2],
        [left, right, to]: [BatchedOperand; 3],
    ) -> Result<Vec<BlasJob>> {
        let count = if self.batching == Batching::One {
            1
        } else {
            self.at_least(0)?
        };
        let mut jobs = Vec::new();
        for number in 0..count {
            let job = BlasJob::Product {
                left: (alpha, self.member(left, number)?),
                right: self.member(right, number)?,
                to: (beta, self.member(to, number)?),
            };
            // A wrong count must not take long to refuse.
            self.check(&job)?;
            jobs.push(job);
        }
        Ok(jobs)
    }

    fn gemm(&mut self) -> Result<Vec<BlasJob>> {
        let [is_left_transposed, is_right_transposed] =
            [self.is_transposed()?, self.is_transposed()?];
        let [rows, columns, depth] = [self.at_least(0)?, self.at_least(0)?, self.at_least(0)?];
        let alpha = self.scalar()?;
        let left = self.matrix([rows, depth], is_left_transposed)?;
        let left = self.batched(left);
        let right = self.matrix([depth, columns], is_right_transposed)?;
        let right = self.batched(right);
        let beta = self.scalar()?;
        let to = self.matrix([rows, columns], false)?;
        let to = self.batched(to);
        self.products([alpha, beta], [left, right, to])
    }

    fn gemv(&mut self) -> Result<Vec<BlasJob>> {
        let is_transposed = self.is_transposed()?;
        let mut sizes = [self.at_least(0)?, self.at_least(0)?];
        if is_transposed {
            sizes.reverse();
        }
        let alpha = self.scalar()?;
        let left = self.matrix(sizes, is_transposed)?;
        let left = self.batched(left);
        let right = self.vector(sizes[1])?;
        let right = self.batched(right);
        let beta = self.scalar()?;
        let to = self.vector(sizes[0])?;
        let to = self.batched(to);
        if sizes.contains(&0) {
            return Ok(Vec::new());
        }
        self.products([alpha, beta], [left, right, to])
    }

    fn ger(&mut self) -> Result<BlasJob> {
        let [rows, columns] = [self.at_least(0)?, self.at_least(0)?];
        Ok(BlasJob::Product {
            left: (self.scalar()?, self.vector(rows)?),
            right: self.vector(columns)?.transposed(),
            to: (ONE, self.matrix([rows, columns], false)?),
        })
    }

    fn geam(&mut self) -> Result<BlasJob> {
        let [is_first_transposed, is_second_transposed] =
            [self.is_transposed()?, self.is_transposed()?];
        let sizes = [self.at_least(0)?, self.at_least(0)?];
        let first = (self.scalar()?, self.matrix(sizes, is_first_transposed)?);
        let second = (self.scalar()?, self.matrix(sizes, is_second_transposed)?);
        Ok(BlasJob::Sum {
            terms: [first, second],
            to: self.matrix(sizes, false)?,
        })
    }

    /// Level 1, where a length below 1 means that there is nothing to do.
    fn on_vectors(&mut self, routine: BlasRoutine) -> Result<BlasJob> {
        let mut length = self.arguments.next::<i32>().max(0) as u64;
        let has_one_vector = !matches!(
            routine,
            BlasRoutine::Dot
                | BlasRoutine::Axpy
                | BlasRoutine::Copy
                | BlasRoutine::Swap
                | BlasRoutine::Rotate
        );
        let alpha = if matches!(routine, BlasRoutine::Axpy | BlasRoutine::Scale) {
            self.scalar()?
        } else {
            ONE
        };
        if has_one_vector && self.arguments.at::<i32>(self.arguments.position + 1) <= 0 {
            length = 0;
        }
        let x = self.vector(length)?;
        let y = if has_one_vector {
            x
        } else {
            self.vector(length)?
        };
        Ok(match routine {
            BlasRoutine::Axpy => BlasJob::Sum {
                terms: [(alpha, x), (ONE, y)],
                to: y,
            },
            BlasRoutine::Copy | BlasRoutine::Scale => BlasJob::Sum {
                terms: [(alpha, x), (ZERO, y)],
                to: y,
            },
            BlasRoutine::Swap => BlasJob::Turn([x, y], None),
            BlasRoutine::Rotate => BlasJob::Turn([x, y], Some([self.scalar()?, self.scalar()?])),
            _ => {
                let is_a_place =
                    matches!(routine, BlasRoutine::LargestAt | BlasRoutine::SmallestAt);
                let result = if is_a_place {
                    ElementType::Int32
                } else {
                    self.scalars
                };
                let to = self.small_operand(result, true)?;
                BlasJob::Summary {
                    routine,
                    of: [x, y],
                    to,
                    result,
                }
            }
        })
    }

    pub(super) fn require_inside(&mut self, operand: &BlasOperand, is_written: bool) -> Result {
        let mut span = span_of(
            operand.position,
            operand.start,
            operand.length(),
            is_written,
        );
        let given: Address = self.arguments.at(operand.position);
        // A later member of a batch may lie wholly outside the block that it is meant to be in.
        if self.batching == Batching::Strided && given < operand.start && span.length > Bytes::ZERO
        {
            span.length = Bytes(operand.start.0 - given.0) + span.length;
            span.address = given;
        }
        if self.batching == Batching::Listed {
            span.given = GivenAs::Inside(operand.position);
        }
        self.serving
            .require_on_the_gpu(&self.arguments, span, operand.shape)
    }

    fn is_read(&mut self, (scalar, _): &ScaledOperand) -> Result<bool> {
        Ok(self.serving.scalar_value(*scalar)? != 0.0)
    }

    fn check(&mut self, job: &BlasJob) -> Result {
        match job {
            BlasJob::Sum { terms, to } => {
                self.require_inside(to, true)?;
                for term in terms {
                    if self.is_read(term)? {
                        self.require_inside(&term.1, false)?;
                    }
                }
                Ok(())
            }
            BlasJob::Product { left, right, to } => {
                if self.is_read(left)? && to.1.length() > Bytes::ZERO {
                    self.require_inside(&left.1, false)?;
                    self.require_inside(right, false)?;
                }
                self.require_inside(&to.1, true)
            }
            BlasJob::Summary { of, .. } => of
                .iter()
                .try_for_each(|operand| self.require_inside(operand, false)),
            BlasJob::Turn(both, _) => both
                .iter()
                .try_for_each(|operand| self.require_inside(operand, true)),
        }
    }

    /// `cublasSetVector` and the like, which are copies.
    fn move_data(&mut self, is_matrix: bool, is_upload: bool, has_stream: bool) -> Result {
        let run = if is_matrix { self.at_least(0)? } else { 1 };
        let (runs, size) = (self.at_least(0)?, self.at_least(1)?);
        let mut ends = Vec::new();
        for is_written in [false, true] {
            let (position, start) = (self.arguments.position, self.arguments.next());
            let pitch = self.at_least(run.max(1))?;
            let shape = OperandShape {
                runs,
                pitch,
                pitch_position: Some(position + 1),
                is_matrix,
                ..plain_shape(size, run)
            };
            let rows = Rows::pitched(
                start,
                Bytes(size).times(pitch),
                Side::Either,
                GivenAs::Argument(position),
            );
            if is_written == is_upload && run > 0 && runs > 0 {
                let length = Bytes(size).times(pitch * (runs - 1) + run);
                self.serving.require_on_the_gpu(
                    &self.arguments,
                    span_of(position, start, length, is_written),
                    shape,
                )?;
            }
            ends.push(rows);
        }
        let (from, to) = (ends[0], ends[1]);
        let mut volume = Volume {
            width: Bytes(size).times(run),
            rows: runs,
            slices: 1,
        };
        if from.pitch == volume.width && to.pitch == volume.width {
            (volume.width, volume.rows) = (volume.width.times(runs), 1);
        }
        let stream = if has_stream {
            self.arguments.next()
        } else {
            Stream::DEFAULT
        };
        let copy = StreamWork::Copy(PendingCopy { to, from, volume }.into());
        self.serving.enqueue_for_library(stream, copy, true)
    }
}
