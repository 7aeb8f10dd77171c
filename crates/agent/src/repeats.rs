//! Queues a launch for the emulator, if there is a permit for it.

use cuwhy_abi::Word;
use cuwhy_abi::repeats::{PARAMETER_WORDS, QUEUED_REPEATS, identity_of};
use cuwhy_cuda::effect::LaunchForm;
use cuwhy_cuda::{Address, Bytes, CallingProgram, Effect, Invocation, Stream};

use crate::ledger::LEDGER;
use crate::program::ThisProgram;
use crate::x86_64::thread::this_thread;

/// Only the thread that the emulator has answered last may use the permits. Another's call ends them.
static LAST_ANSWERED: Word = Word::zero();

pub(crate) fn note_answer() {
    LAST_ANSWERED.set(Address::of(this_thread()).0);
}

/// `None` if the call must go to the emulator now.
pub(crate) fn enqueue(call: &Invocation) -> Option<()> {
    let (queue, thread) = (&LEDGER.repeats, this_thread());
    let Effect::Launch(LaunchForm::Kernel(arguments)) = call.effect else {
        return None;
    };
    let count = queue.count.get();
    let may_queue = LAST_ANSWERED.get() == Address::of(thread).0
        && !LEDGER.is_forked.is_set()
        && count.wrapping_sub(queue.taken.get()) < QUEUED_REPEATS as u64
        && call.stream_of_effect(&ThisProgram)
            == Some(Stream::DEFAULT.resolved(call.callee.default_stream));
    if !may_queue {
        return None;
    }
    let launch = arguments.read(&call.arguments, &ThisProgram).ok()?;
    let identity = identity_of(call.callee, launch.kernel.0, launch.shape);
    let permits = queue.permits.get(..queue.permit_count.get() as usize)?;
    let (number, permit) = (0..)
        .zip(permits)
        .find(|(_, permit)| permit.identity.iter().map(Word::get).eq(identity))?;

    let mut bytes = [0; 8 * PARAMETER_WORDS];
    let mut end = 0usize;
    for (index, size) in (0..)
        .zip(&permit.sizes)
        .take_while(|(_, size)| size.is_set())
    {
        let value: Address = ThisProgram.read(launch.parameters + Bytes(8 * index))?;
        for offset in 0..size.get() {
            *bytes.get_mut(end)? = ThisProgram.read::<[u8; 1]>(value + Bytes(offset))?[0];
            end += 1;
        }
        end = end.next_multiple_of(8);
    }
    let repeat = &queue.repeats[count as usize % QUEUED_REPEATS];
    repeat.permit.set(number);
    repeat.sequence.set(thread.call.sequence.get());
    repeat.stack.set(thread.call.stack.get());
    for (word, &value) in repeat.parameters.iter().zip(bytes.as_chunks().0) {
        word.set(u64::from_le_bytes(value));
    }
    queue.count.publish(count + 1);
    Some(())
}
