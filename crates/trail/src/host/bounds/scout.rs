//! Runs through a loop's later turns only to check their accesses. It makes no nodes, and so is faster
//! than the look-ahead and needs little memory.

use std::rc::Rc;

use cuwhy_debuginfo::CodeAddress;
use cuwhy_debuginfo::lifted::{LiftedInstruction, MachineFlow, MachineInput};
use cuwhy_debuginfo::operator::low_bytes;
use cuwhy_debuginfo::x86_64::convention::ARGUMENTS;
use rustc_hash::FxHashMap;

use super::{ProcessView, SlotProvenances, Watch};
use crate::flow::CodeLoop;
use crate::graph::NodeId;
use crate::host::code::{CalledCode, HostCode, LiftedFunction};
use crate::host::library::only_computes;
use crate::host::look_ahead::Record;
use crate::host::processor::{Flags, MachineState, Overlay, Processor};

const DEPTH_LIMIT: usize = 256;
/// A loop that touches nothing new for so many instructions is waiting for somebody else.
const IDLE_LIMIT: u64 = 1 << 20;
/// About a gibibyte.
const WORD_LIMIT: usize = 1 << 25;

#[derive(Clone, Copy, Default)]
struct ScoutedWord {
    bits: u64,
    /// These two have a bit for each byte.
    written: u8,
    unknown: u8,
}

/// What the scout has stored.
#[derive(Default)]
pub(in crate::host) struct ScoutedMemory(FxHashMap<u64, ScoutedWord>);

/// The words that some bytes lie in: each one's number, the place of the first byte, and how many.
fn parts_of(address: u64, width: u8) -> impl Iterator<Item = (u64, u8, u8)> {
    let skipped = (address % 8) as u8;
    let first = width.min(8 - skipped);
    let parts = [
        (address / 8, skipped, first),
        (address / 8 + 1, 0, width - first),
    ];
    parts.into_iter().filter(|&(.., count)| count > 0)
}

fn byte_mask(skipped: u8, count: u8) -> u8 {
    (u8::MAX >> (8 - count)) << skipped
}

impl ScoutedMemory {
    pub(in crate::host) fn store(&mut self, address: u64, width: u8, value: Option<u64>) {
        let mut bits = value.unwrap_or(0);
        for (number, skipped, count) in parts_of(address, width) {
            let word = self.0.entry(number).or_default();
            let (bytes, shift) = (byte_mask(skipped, count), 8 * skipped);
            word.bits = word.bits & !(low_bytes(u64::MAX, count) << shift)
                | low_bytes(bits, count) << shift;
            word.written |= bytes;
            word.unknown = if value.is_some() {
                word.unknown & !bytes
            } else {
                word.unknown | bytes
            };
            bits = bits.unbounded_shr(8 * u32::from(count));
        }
    }

    /// `older` gives some bytes as they were before the scout set out.
    pub(in crate::host) fn load(
        &self,
        address: u64,
        width: u8,
        older: impl Fn(u64, u8) -> Option<u64>,
    ) -> Option<u64> {
        let (mut value, mut done) = (0, 0);
        for (number, skipped, count) in parts_of(address, width) {
            let word = self.0.get(&number).copied().unwrap_or_default();
            let bytes = byte_mask(skipped, count);
            if word.unknown & bytes != 0 {
                return None;
            }
            let mut part = low_bytes(word.bits >> (8 * skipped), count);
            if word.written & bytes != bytes {
                let old = older(8 * number + u64::from(skipped), count)?;
                for byte in (0..count).filter(|byte| word.written >> (skipped + byte) & 1 == 0) {
                    part |= old & 0xff << (8 * byte);
                }
            }
            value |= part << (8 * done);
            done += count;
        }
        Some(value)
    }
}

pub(in crate::host) enum Sighting {
    Suspect(Box<Watch>),
    /// The loop has ended, and all its accesses were right.
    End,
    Nothing,
}

pub(in crate::host) struct Scout<'a> {
    record: &'a mut Record,
    view: ProcessView<'a>,
    state: MachineState,
    slots: SlotProvenances,
    memory: ScoutedMemory,
    /// The look-ahead's stores from this node on have yet to happen.
    since: NodeId,
}

/// A call that the scout has made.
struct ScoutedCall {
    caller: Rc<LiftedFunction>,
    resumes_at: usize,
    vector: Option<u64>,
}

impl<'a> Scout<'a> {
    pub(in crate::host) fn new(
        record: &'a mut Record,
        (state, slots): (&MachineState, &SlotProvenances),
        view: ProcessView<'a>,
        since: NodeId,
    ) -> Self {
        let mut state = state.clone();
        for slot in &mut state.slots {
            slot.node = None;
        }
        if let Flags::Of { pair, .. } = &mut state.flags {
            (pair[0].node, pair[1].node) = (None, None);
        }
        Self {
            record,
            view,
            state,
            slots: slots.clone(),
            memory: ScoutedMemory::default(),
            since,
        }
    }

    /// From the loop's header, for at most so many instructions. Unless the skip `ends_with_it`, it goes on to the
    /// function's end.
    pub(in crate::host) fn run(
        mut self,
        function: &Rc<LiftedFunction>,
        (turns, ends_with_it): (&CodeLoop, bool),
        limit: u64,
    ) -> Sighting {
        self.walk(function.clone(), (turns, ends_with_it), limit)
            .unwrap_or(Sighting::Nothing)
    }

    fn walk(
        &mut self,
        mut function: Rc<LiftedFunction>,
        (turns, ends_with_it): (&CodeLoop, bool),
        limit: u64,
    ) -> Option<Sighting> {
        let mut calls: Vec<ScoutedCall> = Vec::new();
        let mut index = turns.header;
        for count in 1..=limit {
            if ends_with_it && calls.is_empty() && !turns.contains(index) {
                return Some(Sighting::End);
            }
            if count.is_multiple_of(IDLE_LIMIT) && !self.is_worth_going_on() {
                return None;
            }
            let instruction = function.instructions.get(index)?;
            if let Some(watch) = self.work_out(instruction)? {
                return Some(Sighting::Suspect(Box::new(watch)));
            }
            index = match instruction.flow {
                MachineFlow::Next => index + 1,
                MachineFlow::Jump(target) => function.index_of(self.target(target)?)?,
                MachineFlow::Branch { condition, target } => {
                    match self.state.get(condition).value(1)? {
                        0 => index + 1,
                        _ => function.index_of(target)?,
                    }
                }
                MachineFlow::Call(target) => {
                    let target = self.target(target)?;
                    match self.record.code.at(self.view.space, target) {
                        CalledCode::Library(library) if only_computes(&library) => {
                            self.state.lose_to_call();
                            index + 1
                        }
                        CalledCode::Followed(callee) if calls.len() < DEPTH_LIMIT => {
                            let vector = self
                                .state
                                .get(ARGUMENTS[0])
                                .value(8)
                                .filter(|_| callee.gives_a_vectors_element);
                            self.processor()
                                .push_return_address(instruction.next.into());
                            let caller = std::mem::replace(&mut function, callee);
                            calls.push(ScoutedCall {
                                caller,
                                resumes_at: index + 1,
                                vector,
                            });
                            function.index_of(target)?
                        }
                        _ => return None,
                    }
                }
                MachineFlow::Return(_) => {
                    let Some(call) = calls.pop() else {
                        return Some(Sighting::End);
                    };
                    self.end_call(call.vector);
                    function = call.caller;
                    call.resumes_at
                }
                _ => return None,
            };
        }
        None
    }

    fn is_worth_going_on(&self) -> bool {
        let bounds = &self.record.bounds;
        self.memory.0.len() < WORD_LIMIT
            && bounds.has_moved_since(bounds.clock.saturating_sub(IDLE_LIMIT))
    }

    fn target(&mut self, input: MachineInput) -> Option<CodeAddress> {
        self.processor().peek(input).value(8).map(CodeAddress)
    }

    fn processor(&mut self) -> Processor<'_> {
        self.parts().0
    }

    fn parts(&mut self) -> (Processor<'_>, &mut super::Bounds, &mut SlotProvenances) {
        let processor = Processor {
            state: &mut self.state,
            graph: &mut self.record.graph,
            cells: &mut self.record.cells,
            memory: self.view.space.memory,
            overlay: Overlay::Scouting {
                own: &mut self.memory,
                since: self.since,
            },
        };
        (processor, &mut self.record.bounds, &mut self.slots)
    }

    /// `None` if it can't be worked out.
    fn work_out(&mut self, instruction: &LiftedInstruction) -> Option<Option<Watch>> {
        let view = self.view;
        let (mut processor, bounds, slots) = self.parts();
        let suspect = processor
            .run_checked(instruction, (bounds, slots), view)
            .ok()?;
        Some(suspect.map(|(access, stray)| Watch::on_suspect(instruction.address, access, stray)))
    }

    fn end_call(&mut self, vector: Option<u64>) {
        let (processor, bounds, slots) = self.parts();
        if let Some(vector) = vector {
            bounds
                .after_vector_access(vector, slots, &mut |address| processor.value_at(address, 8));
        }
    }
}

/// Whether a loop has one way out, and calls nothing that could change what signals do. All of the
/// debug registers are then free for watching.
pub(in crate::host) fn is_quiet(
    code: &mut HostCode,
    view: ProcessView,
    function: &Rc<LiftedFunction>,
    turns: &CodeLoop,
) -> bool {
    const CALLEE_LIMIT: usize = 32;
    let mut callees: Vec<Rc<LiftedFunction>> = Vec::new();
    let mut is_harmless =
        |caller: &LiftedFunction, index: usize, callees: &mut Vec<Rc<LiftedFunction>>| {
            let target = match caller.instructions[index].flow {
                MachineFlow::Call(MachineInput::Address(target)) => CodeAddress(target),
                MachineFlow::Jump(MachineInput::Address(target)) => {
                    return caller.index_of(CodeAddress(target)).is_some();
                }
                MachineFlow::Branch { target, .. } => return caller.index_of(target).is_some(),
                MachineFlow::Call(_) | MachineFlow::Jump(_) | MachineFlow::Opaque => return false,
                _ => return true,
            };
            match code.at(view.space, target) {
                CalledCode::Library(library) => only_computes(&library),
                CalledCode::Followed(callee) => {
                    if !callees.iter().any(|known| Rc::ptr_eq(known, &callee)) {
                        callees.push(callee);
                    }
                    callees.len() <= CALLEE_LIMIT
                }
            }
        };
    if !turns.has_one_way_out
        || !turns
            .body
            .iter()
            .all(|&index| is_harmless(function, index, &mut callees))
    {
        return false;
    }
    let mut looked_at = 0;
    while let Some(callee) = callees.get(looked_at).cloned() {
        looked_at += 1;
        if !(0..callee.instructions.len()).all(|index| is_harmless(&callee, index, &mut callees)) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn scouted_memory_reads_as_bytes_would(
            stores in prop::collection::vec((0u64..24, 1u8..=8, any::<Option<u64>>()), 0..12),
            (address, width) in (0u64..24, 1u8..=8),
        ) {
            let old_byte = |address: u64| Some(address as u8 ^ 0x5a);
            let gather = |bytes: &[Option<u8>]| bytes.iter().rev().try_fold(0, |value, &byte| Some(value << 8 | u64::from(byte?)));
            let old: Vec<_> = (0..32).map(old_byte).collect();
            let (mut bytes, mut memory) = (old.clone(), ScoutedMemory::default());
            for (address, width, value) in stores {
                memory.store(address, width, value);
                for byte in 0..usize::from(width) {
                    bytes[address as usize + byte] = value.map(|value| value.to_le_bytes()[byte]);
                }
            }
            let older = |address: u64, width: u8| gather(&old[address as usize..][..width.into()]);
            prop_assert_eq!(memory.load(address, width, older), gather(&bytes[address as usize..][..width.into()]));
        }
    }
}
