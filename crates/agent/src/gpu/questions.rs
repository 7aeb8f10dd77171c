//! Answers a question about a pointer as the driver would if no byte had been added and no block held back.

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_cuda::effect::{PointerAnswers, PointerQuestion};
use cuwhy_cuda::{Address, Bytes, Invocation};

use super::driver::PointerAttribute;
use super::original::Original;
use super::{held, spacing};
use crate::blocks::CUDA_BLOCKS;
use crate::outcome::Outcome;
use crate::program::ThisProgram;

pub(super) fn answer(call: &Invocation, question: PointerQuestion, original: Original) -> Outcome {
    const NOWHERE: u64 = 1;
    let pointer = call.get(question.pointer);
    if held::covers(pointer) || spacing::owner_of_added_byte(pointer).is_some() {
        return original(&call.arguments.with(question.pointer, NOWHERE));
    }
    let outcome = original(&call.arguments);
    if outcome.is_success()
        && let Some(place) = place_of_the_size(call, question.answers)
        && !place.is_null()
        && let Some(block) = CUDA_BLOCKS.live_containing(pointer)
        && spacing::has_added_byte(&block)
    {
        // SAFETY: the driver has just written the size there.
        unsafe { (place.0 as *mut Bytes).write_unaligned(block.size) };
    }
    outcome
}

/// Where the answer has the block's size, if that was asked.
fn place_of_the_size(call: &Invocation, answers: PointerAnswers) -> Option<Address> {
    const SIZE: u32 = PointerAttribute::RangeSize as u32;
    match answers {
        PointerAnswers::Range { size } => Some(call.get(size).address),
        PointerAnswers::Attribute { attribute, answer } => {
            (call.get(attribute) == SIZE).then_some(call.get(answer))
        }
        PointerAnswers::Attributes {
            count,
            attributes,
            answers,
        } => {
            let is_the_size =
                |&index: &u64| call.get(attributes).element(index, &ThisProgram) == Ok(SIZE);
            let index = (0..u64::from(call.get(count))).find(is_the_size)?;
            call.get(answers).element(index, &ThisProgram).ok()
        }
    }
}
