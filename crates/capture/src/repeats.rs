//! The supervisor's end of the queue in which the agent leaves launches for the emulator.

use std::mem::offset_of;

use cuwhy_abi::Word;
use cuwhy_abi::ledger::Ledger;
use cuwhy_abi::repeats::{
    PARAMETER_WORDS, Permit, QUEUED_REPEATS, Repeat, RepeatQueue, identity_of,
};
use cuwhy_cuda::{Address, Bytes};
use cuwhy_emulator::{EmulatedSite, LaunchPermit, QueuedRepeat};
use zerocopy::IntoBytes;

use crate::agent::Agent;
use crate::memory::Reader;
use crate::os::{Pid, ptrace};

#[derive(Default)]
pub(crate) struct RepeatsTold {
    /// How many permits the agent has.
    permits: usize,
    taken: u64,
}

fn in_queue(agent: Agent, offset: usize) -> Address {
    Address(agent.ledger) + Bytes((offset_of!(Ledger, repeats) + offset) as u64)
}

fn write(thread: Pid, at: Address, words: &[u64]) {
    ptrace::write_memory(thread, at.0, words.as_bytes());
}

impl RepeatsTold {
    /// While any hold, permits are only added.
    pub(crate) fn tell(&mut self, (thread, agent): (Pid, Agent), permits: &[LaunchPermit]) {
        if permits.len() == self.permits {
            return;
        }
        for (index, permit) in permits.iter().enumerate().skip(self.permits) {
            let mut words = identity_of(permit.callee, permit.kernel.0, permit.shape).to_vec();
            words.extend(permit.layout.iter().map(|&(_, size)| size));
            let needed: u64 = permit
                .layout
                .iter()
                .map(|(_, size)| size.div_ceil(8).max(1))
                .sum();
            // No launch matches an empty permit.
            if needed > PARAMETER_WORDS as u64 || permit.layout.iter().any(|&(_, size)| size == 0) {
                words.clear();
            }
            words.resize(size_of::<Permit>() / 8, 0);
            write(
                thread,
                in_queue(
                    agent,
                    offset_of!(RepeatQueue, permits) + index * size_of::<Permit>(),
                ),
                &words,
            );
        }
        self.permits = permits.len();
        write(
            thread,
            in_queue(agent, offset_of!(RepeatQueue, permit_count)),
            &[self.permits as u64],
        );
    }

    pub(crate) fn take(
        &mut self,
        (thread, agent): (Pid, Agent),
        permits: &[LaunchPermit],
    ) -> Option<Vec<QueuedRepeat>> {
        if permits.is_empty() {
            return None;
        }
        let memory = Reader::new(thread);
        let count: u64 = memory.value(in_queue(agent, offset_of!(RepeatQueue, count)))?;
        let numbers = std::mem::replace(&mut self.taken, count)..count;
        let mut queued = Vec::new();
        for number in numbers.take(QUEUED_REPEATS) {
            let place = number as usize % QUEUED_REPEATS * size_of::<Repeat>();
            let repeat: Repeat =
                memory.value(in_queue(agent, offset_of!(RepeatQueue, repeats) + place))?;
            let permit = repeat.permit.get() as usize;
            let mut words = repeat.parameters.iter().map(Word::get);
            let value_of = |&(_, size): &(u64, u64)| {
                let own = words.by_ref().take(size.div_ceil(8) as usize);
                own.flat_map(u64::to_le_bytes).take(size as usize).collect()
            };
            queued.push(QueuedRepeat {
                permit,
                site: EmulatedSite {
                    sequence: repeat.sequence.get(),
                    stack: repeat.stack.get() as u16,
                },
                values: permits.get(permit)?.layout.iter().map(value_of).collect(),
            });
        }
        if !queued.is_empty() {
            write(
                thread,
                in_queue(agent, offset_of!(RepeatQueue, taken)),
                &[count],
            );
        }
        Some(queued)
    }
}
