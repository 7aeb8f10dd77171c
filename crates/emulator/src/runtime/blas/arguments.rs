//! Reads a call's arguments in order, and refuses those that cuBLAS would.

use super::INVALID_VALUE;
use super::calls::{BatchedOperand, BlasCall, data_type};
use super::jobs::BlasScalar;
use super::operands::{BlasOperand, element_from};
use crate::runtime::allocation::MemoryType;
use crate::runtime::library::{plain_shape, span_of};
use crate::runtime::refusal::{CallRefusal, Result};
use cuwhy_cuda::effect::{Batching, ElementType};
use cuwhy_cuda::{Address, Bytes};
use cuwhy_evidence::{LibraryFault, OperandShape};

impl BlasCall<'_, '_> {
    /// Of the argument that was read last.
    pub(super) fn illegal(&mut self, least: Option<u64>) -> CallRefusal {
        let position = self.arguments.position - 1;
        let fault = LibraryFault::IllegalValue { position, least };
        self.serving.tell_of_misuse(&self.arguments, fault, None);
        CallRefusal::Status(INVALID_VALUE)
    }

    pub(super) fn at_least(&mut self, least: u64) -> Result<u64> {
        let value = u64::try_from(self.arguments.next::<i32>()).ok();
        value
            .filter(|&value| value >= least)
            .ok_or_else(|| self.illegal(Some(least)))
    }

    pub(super) fn is_transposed(&mut self) -> Result<bool> {
        match self.arguments.next::<u32>() {
            0 => Ok(false),
            1 | 2 => Ok(true),
            _ => Err(self.illegal(None)),
        }
    }

    /// The address of a scalar or a result, which must be on the side that the pointer mode says.
    pub(super) fn small_operand(
        &mut self,
        element: ElementType,
        is_written: bool,
    ) -> Result<Address> {
        let (position, address) = (self.arguments.position, self.arguments.next::<Address>());
        let span = span_of(position, address, Bytes(element.size()), is_written);
        if address.is_null() {
            return Err(self.illegal(None));
        }
        if self.handle.has_scalars_on_gpu {
            self.serving.require_on_the_gpu(
                &self.arguments,
                span,
                plain_shape(element.size(), 1),
            )?;
        } else if self.serving.memory_type(address) == MemoryType::Device {
            self.serving
                .tell_of_misuse(&self.arguments, LibraryFault::ScalarOnDevice, Some(span));
            return Err(CallRefusal::Fatal);
        } else {
            self.serving.get_bytes(address, element.size() as usize)?;
        }
        Ok(address)
    }

    pub(super) fn scalar(&mut self) -> Result<BlasScalar> {
        let address = self.small_operand(self.scalars, false)?;
        if self.handle.has_scalars_on_gpu {
            return Ok(BlasScalar::OnGpu(address, self.scalars));
        }
        let bytes = self
            .serving
            .get_bytes(address, self.scalars.size() as usize)?;
        Ok(BlasScalar::Known(element_from(&bytes, self.scalars)))
    }

    /// Its address and its type. It has one element so far.
    pub(super) fn operand(&mut self) -> Result<BlasOperand> {
        let (position, start) = (self.arguments.position, self.arguments.next());
        let element = match self.element {
            Some(element) => element,
            None => data_type(self.arguments.next())?,
        };
        let shape = OperandShape {
            pitch_position: Some(self.arguments.position),
            ..plain_shape(element.size(), 1)
        };
        Ok(BlasOperand {
            position,
            start,
            element,
            shape,
            is_transposed: false,
            is_reversed: false,
        })
    }

    pub(super) fn vector(&mut self, length: u64) -> Result<BlasOperand> {
        let mut vector = self.operand()?;
        let increment: i32 = self.arguments.next();
        if increment == 1 {
            vector.shape.run = length;
        } else {
            (vector.shape.runs, vector.shape.pitch) = (length, increment.unsigned_abs().into());
            (vector.is_transposed, vector.is_reversed) = (true, increment < 0);
        }
        Ok(vector)
    }

    /// The sizes are those after any transposing.
    pub(super) fn matrix(
        &mut self,
        [rows, columns]: [u64; 2],
        is_transposed: bool,
    ) -> Result<BlasOperand> {
        let mut matrix = self.operand()?;
        let [run, runs] = if is_transposed {
            [columns, rows]
        } else {
            [rows, columns]
        };
        matrix.shape = OperandShape {
            run,
            runs,
            pitch: self.at_least(run.max(1))?,
            is_matrix: true,
            ..matrix.shape
        };
        matrix.is_transposed = is_transposed;
        Ok(matrix)
    }

    pub(super) fn batched(&mut self, first: BlasOperand) -> BatchedOperand {
        let mut stride = 0;
        if self.batching == Batching::Strided {
            stride = self.arguments.next::<u64>() as i64;
        }
        BatchedOperand { first, stride }
    }

    pub(super) fn member(&mut self, batch: BatchedOperand, number: u64) -> Result<BlasOperand> {
        let mut operand = batch.first;
        operand.shape.number = number;
        if self.batching == Batching::Listed {
            let list = span_of(
                operand.position,
                operand.start,
                Bytes(8).times(number + 1),
                false,
            );
            self.serving
                .require_on_the_gpu(&self.arguments, list, plain_shape(8, number + 1))?;
            let mut pointer = [0; 8];
            self.serving
                .load(operand.start + Bytes(8 * number), &mut pointer)?;
            operand.start = Address(u64::from_le_bytes(pointer));
        } else {
            let distance = batch
                .stride
                .wrapping_mul((number * operand.element.size()) as i64);
            operand.start = Address(operand.start.0.wrapping_add_signed(distance));
        }
        Ok(operand)
    }
}
