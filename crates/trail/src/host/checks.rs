//! Has the look-ahead's accesses judged, and leaves watches for those that look wrong.

use std::rc::Rc;

use cuwhy_debuginfo::CodeAddress;
use cuwhy_debuginfo::lifted::LiftedInstruction;

use super::bounds::{
    Bounds, ClaimedAccess, Scout, Sighting, SlotProvenances, Stray, StrayMaker, Watch, is_quiet,
};
use super::code::LiftedFunction;
use super::library::plain_name;
use super::look_ahead::{LookAhead, Record};
use super::processor::{Halt, Overlay, Processor, Touch};
use crate::flow::CodeLoop;
use crate::graph::Making;
use crate::history::History;

/// Only the first is watched until it has been confirmed.
const SUSPECT_LIMIT: usize = 4;

impl LookAhead<'_> {
    fn checking(&mut self) -> (Processor<'_>, (&mut Bounds, &mut SlotProvenances), &History) {
        let Record {
            graph,
            cells,
            bounds,
            history,
            ..
        } = &mut *self.record;
        let processor = Processor {
            state: &mut self.strand.state,
            graph,
            cells,
            memory: self.view.space.memory,
            overlay: Overlay::Ahead { since: self.since },
        };
        (processor, (bounds, &mut self.strand.provenances), history)
    }

    fn suspect(&mut self, watch: Watch) {
        let watches = &mut self.strand.watches;
        if watches.len() < SUSPECT_LIMIT
            && !watches.iter().any(|known| known.has_same_owner(&watch))
        {
            watches.push(watch);
        }
    }

    pub(super) fn run_checked(&mut self, instruction: &LiftedInstruction) -> Result<(), Halt> {
        let view = self.view;
        let (mut processor, checker, _) = self.checking();
        if let Some((access, stray)) = processor.run_checked(instruction, checker, view)? {
            let ClaimedAccess {
                address, pointer, ..
            } = access;
            let at = self.record.graph.leaf(Making::Given, 8, Some(address));
            let touch = Some(Touch {
                address,
                width: access.length as u8,
                pointer,
                at,
            });
            self.suspect(Watch::on_suspect(
                instruction.address,
                access,
                Stray { touch, ..stray },
            ));
        }
        Ok(())
    }

    fn judge_call(&mut self, index: usize) -> Option<(ClaimedAccess, Stray)> {
        let view = self.view;
        let (processor, (bounds, slots), history) = self.checking();
        let call = &history.calls[index];
        let name = match call.function.cuda {
            Some(callee) => callee.function().public_name(),
            None => plain_name(&call.function),
        };
        let maker = StrayMaker::Call(name.into(), index);
        let read = &mut |address| processor.value_at(address, 8);
        let (access, stray) =
            bounds.judge_call((call, processor.graph), (slots, maker), view, read)?;
        let touch = Touch {
            address: access.address,
            width: access.length.min(8) as u8,
            pointer: access.pointer,
            at: call.at,
        };
        Some((
            access,
            Stray {
                touch: Some(touch),
                ..stray
            },
        ))
    }

    /// For a call, by its index in the history, of the function at `entry`.
    pub(super) fn check_call(&mut self, index: usize, entry: CodeAddress) {
        if let Some((access, stray)) = self.judge_call(index) {
            self.suspect(Watch::on_suspect(entry, access, stray));
        }
    }

    pub(super) fn note_vector_access(&mut self, vector: u64) {
        let (processor, (bounds, slots), _) = self.checking();
        bounds.after_vector_access(vector, slots, &mut |address| processor.value_at(address, 8));
    }

    /// For a loop whose other turns are left to the processor. It began at the time `began_after`.
    pub(super) fn watch_loop(
        &mut self,
        (function, turns): (&Rc<LiftedFunction>, &CodeLoop),
        began_after: u64,
        ends_with_it: bool,
    ) {
        if !self.strand.watches.is_empty() {
            return;
        }
        let (edges, soonest) = self.record.bounds.edges_to_watch(began_after, self.view);
        let limit = self.record.budget.scouting_limit();
        let is_worth_scouting =
            self.record.budget.is_lifted || (!edges.is_empty() && soonest <= limit);
        let mut sighting = Sighting::Nothing;
        if is_worth_scouting {
            let time = self.record.bounds.clock;
            let strand = (&self.strand.state, &self.strand.provenances);
            sighting = Scout::new(self.record, strand, self.view, self.since).run(
                function,
                (turns, ends_with_it),
                limit,
            );
            self.record
                .budget
                .pay_for_scouting(self.record.bounds.clock - time);
        }
        match sighting {
            Sighting::End => {}
            Sighting::Suspect(watch) => self.suspect(*watch),
            Sighting::Nothing => {
                self.record.history.has_unchecked_turns |= !edges.is_empty();
                self.strand.is_quiet = ends_with_it
                    && edges.len() > 1
                    && is_quiet(&mut self.record.code, self.view, function, turns);
                self.strand.watches = edges;
            }
        }
    }
}
