//! Finds what CUDA objected to in a call: an argument, or the memory that others hold.

use std::cmp::Reverse;

use cuwhy_cuda::effect::{Transfer, TransferEnd, TransferSource};
use cuwhy_cuda::{Bytes, Effect, Error, HandleKind, Invocation, Memory, ParameterType, Stream};
use cuwhy_evidence::{ArgumentFault, MemoryHolder, RefusedArgument};

use super::observer::Observer;

const HOLDER_LIMIT: usize = 16;
/// The number of `cudaMemcpyDefault`.
const LAST_DIRECTION: u32 = 4;

fn short_pitch(call: &Invocation) -> Option<RefusedArgument> {
    let Effect::Transfer(Transfer::Plain(transfer)) = call.effect else {
        return None;
    };
    let source = match transfer.source {
        TransferSource::Copy(end) => Some(end),
        TransferSource::Value(_) => None,
    };
    let width = transfer.unit.times(call.arguments.0[transfer.count.word()]);
    [Some(transfer.destination), source]
        .into_iter()
        .find_map(|end| match end? {
            TransferEnd::Pointer {
                pitch: Some(pitch), ..
            } if call.get(pitch) < width => Some(RefusedArgument {
                position: pitch.position(),
                fault: ArgumentFault::PitchBelow(width),
            }),
            _ => None,
        })
}

impl Observer<'_> {
    pub(super) fn refused_argument(
        &self,
        call: &Invocation,
        error: Error,
    ) -> Option<RefusedArgument> {
        if matches!(error, Error::InvalidPitchValue | Error::InvalidValue)
            && let Some(pitch) = short_pitch(call)
        {
            return Some(pitch);
        }
        let ledger = self.ledger?;
        let is_about_a_handle = matches!(
            error,
            Error::InvalidResourceHandle | Error::ContextIsDestroyed | Error::InvalidValue
        );
        let is_unknown = |handle: u64| is_about_a_handle && ledger.handle(handle).is_none();
        let mut arguments = call.function.values(&call.arguments).enumerate();
        arguments.find_map(|(position, (parameter, value))| {
            let fault = match parameter.of_type {
                ParameterType::Output(_)
                    if position == 0 && value == 0 && error == Error::InvalidValue =>
                {
                    ArgumentFault::NullForAnswer
                }
                ParameterType::Device if error == Error::InvalidDevice => {
                    ArgumentFault::NoSuchDevice
                }
                ParameterType::Direction if value as u32 > LAST_DIRECTION => {
                    ArgumentFault::NoSuchDirection
                }
                ParameterType::Handle(HandleKind::Stream)
                    if Stream(value) > Stream::PER_THREAD
                        && error != Error::InvalidValue
                        && is_unknown(value) =>
                {
                    ArgumentFault::UnknownStream
                }
                ParameterType::Handle(HandleKind::Event)
                    if (value == 0 || error != Error::InvalidValue) && is_unknown(value) =>
                {
                    ArgumentFault::UnknownEvent
                }
                _ => return None,
            };
            Some(RefusedArgument { position, fault })
        })
    }

    /// Of the same side's memory as that which is wanted.
    pub(super) fn memory_holders(&self, wanted: Memory) -> Vec<MemoryHolder> {
        let Some(ledger) = self.ledger else {
            return Vec::new();
        };
        let mut holders = ledger.holders();
        holders.retain(|&(id, _)| {
            let effect = ledger.stack(id).function.map(|function| function.effect);
            matches!(effect, Some(Effect::Allocate(held)) if (held.memory == Memory::Pinned) == (wanted == Memory::Pinned))
        });
        holders.sort_by_key(|&(_, [.., bytes])| Reverse(bytes));
        let describe = |(id, [allocations, blocks, bytes]): (_, [u64; 3])| MemoryHolder {
            stack: self.recorded_stack(id),
            blocks,
            bytes: Bytes(bytes),
            allocations,
        };
        holders
            .into_iter()
            .take(HOLDER_LIMIT)
            .map(describe)
            .collect()
    }
}
