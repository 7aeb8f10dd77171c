//! The trail of an access that has left its memory, and has not crashed.

use cuwhy_debuginfo::operator::Operator;
use cuwhy_debuginfo::x86_64::ValueName;
use cuwhy_debuginfo::x86_64::convention::{GENERAL_SLOTS, STACK};
use cuwhy_evidence::{OriginMaking, Place, Trail, TrailTopic};

use super::memory::Reading;
use super::pointers::way_of;
use super::{Inquiry, split_address};
use crate::graph::{Making, NodeId};
use crate::history::{Deed, MovedContent, SizedBlock};
use crate::host::{Recalled, ShortVector, Stray, StrayHome, StrayMaker, Touch};
use crate::steps::TrailBuilder;

/// Where the code got a pointer from.
#[derive(Default)]
pub struct PointersPast {
    pub name: Option<ValueName>,
    /// The place in a container at which the library's code found it.
    pub read_by_library_at: Option<u64>,
}

impl Inquiry<'_> {
    /// `home` is the start of its block or variable. The past is given if the pointer is seen to come from there.
    pub fn stray(mut self, stray: &Stray, home: &Place) -> (Trail, Option<PointersPast>) {
        let mut trail = TrailBuilder::default();
        let past = self.explain_stray(&mut trail, stray, home);
        if let Place::Block { block, .. } = home {
            trail.add_release(block);
        }
        (trail.finish(&mut self), past)
    }

    fn touch_of(&mut self, stray: &Stray) -> Option<Touch> {
        if stray.touch.is_some() {
            return stray.touch;
        }
        let mut frames = self.around.machine_frames().to_vec();
        for &slot in &stray.overwritten {
            if slot.0 < GENERAL_SLOTS && slot != STACK {
                frames.first_mut()?.set_register(slot.0.into(), None);
            }
        }
        let (thread, space) = (self.around.thread(), self.around.space());
        match self
            .follower
            .present(thread, space, &frames, Some(stray.address))?
        {
            Recalled::Access(touch) => Some(touch),
            _ => None,
        }
    }

    fn explain_stray(
        &mut self,
        trail: &mut TrailBuilder,
        stray: &Stray,
        home: &Place,
    ) -> Option<PointersPast> {
        let range = match &stray.home {
            StrayHome::Block(block) => block.start.0..block.end().0,
            StrayHome::Variable(range) => range.clone(),
        };
        let block = self.home_of(home, range.start);
        let Some((touch, address)) = self
            .touch_of(stray)
            .and_then(|touch| Some((touch, self.address_of(touch)?)))
        else {
            trail.add_size(self, block?);
            return None;
        };
        self.complete(&[address]);
        let (pointer, _) = split_address(self.graph(), address);
        let is_freed = matches!(&stray.home, StrayHome::Block(block) if !block.is_live());
        let past = if is_freed {
            self.past_of_last_copy(address)
        } else {
            self.past_of(pointer)
        };
        let declared = match home {
            Place::Variable { variable, .. } => {
                variable.elements.as_ref().map(|elements| elements.size.0)
            }
            _ => past
                .name
                .as_ref()
                .and_then(|name| name.of_type.pointee()?.size()),
        };
        let element = declared
            .or_else(|| self.stride_of(address))
            .unwrap_or(touch.width.into())
            .max(1);
        match (block, stray.vector) {
            (None, _) => self.explain_pointer(trail, address, None),
            (Some(block), Some(vector)) => {
                let block = self.elements_of(trail, vector, block, touch.at);
                self.explain_bounds(trail, stray, (touch, address), (block, element));
            }
            (Some(block), None) => {
                self.explain_bounds(trail, stray, (touch, address), (block, element))
            }
        }
        let is_from_home = self
            .value(pointer)
            .is_some_and(|pointer| range.contains(&pointer));
        (is_from_home || !stray.needs_proof).then_some(past)
    }

    fn explain_bounds(
        &mut self,
        trail: &mut TrailBuilder,
        stray: &Stray,
        (touch, address): (Touch, NodeId),
        (block, element): (SizedBlock, u64),
    ) {
        if let StrayMaker::Call(_, index) = stray.maker
            && let Deed::Move { to, content } = self.history().calls[index].deed
        {
            let from = if let MovedContent::Copy(from) = content {
                Some(from)
            } else {
                None
            };
            let (own, other) = if stray.is_write {
                (to, from)
            } else {
                (from, to)
            };
            let witness = other.and_then(|span| {
                Some((
                    span,
                    self.history()
                        .block_at(self.graph(), touch.at, self.value(span.pointer)?)?,
                ))
            });
            if let Some(span) = own {
                return self.explain_long_move(
                    trail,
                    (touch.at, span),
                    (block, element),
                    Vec::from_iter(witness),
                );
            }
        }
        self.explain_overrun(trail, address, (touch, element), block);
    }

    /// What the last index was multiplied by. A struct's member is narrower than that.
    fn stride_of(&self, address: NodeId) -> Option<u64> {
        let graph = self.graph();
        let (_, moves) = split_address(graph, address);
        let mut offsets = moves
            .iter()
            .rev()
            .flat_map(|&moved| graph[moved].operands());
        offsets.find_map(|offset| crate::slips::scale_of(graph, offset))
    }

    /// The part of its block that a vector's elements take.
    fn elements_of(
        &mut self,
        trail: &mut TrailBuilder,
        vector: ShortVector,
        block: SizedBlock,
        time: NodeId,
    ) -> SizedBlock {
        let end = block.start.wrapping_add(vector.used_bytes);
        let reading = Reading {
            time,
            address: vector.address.wrapping_add(8),
            width: 8,
            value: Some(end),
        };
        let last_set = self.writer(reading, 1);
        let inside = self.line_of(last_set).and_then(|line| line.inside);
        if inside.is_some_and(|function| function.ends_with("::reserve")) {
            trail
                .origins
                .extend(self.origin(TrailTopic::Size, last_set, OriginMaking::Reserved));
        }
        let graph = self.graph_mut();
        graph.stand_at(last_set);
        let operands = [graph.tracked(last_set), graph.constant(block.start, 8)];
        let size = graph.compute(Operator::Subtract, 8, &operands);
        SizedBlock {
            bytes: vector.used_bytes,
            size: graph.node_of(size, 8),
            call: None,
            ..block
        }
    }

    /// A stale pointer goes by the variable that kept it, which may point into the middle of its block.
    fn past_of_last_copy(&mut self, address: NodeId) -> PointersPast {
        let (pointer, moves) = split_address(self.graph(), address);
        let mut copies = vec![address];
        for &moved in moves.iter().rev() {
            copies.extend(self.graph()[moved].operands());
        }
        for copy in copies {
            let past = self.past_of(copy);
            if past.name.is_some() {
                return past;
            }
        }
        self.past_of(pointer)
    }

    fn past_of(&mut self, pointer: NodeId) -> PointersPast {
        let mut past = PointersPast::default();
        for id in way_of(self.graph(), pointer) {
            let node = self.graph()[id];
            let Some(line) = self.line_of(id).filter(|_| node.making == Making::Load) else {
                continue;
            };
            if line.inside.is_some() && node.inputs[1].is_some() {
                past.read_by_library_at = Some(node.address);
                break;
            }
            let name = self
                .name_of(id)
                .filter(|name| name.of_type.is_pointer() && !self.is_generated(id));
            if line.inside.is_none() && name.is_some() {
                past.name = name;
                break;
            }
        }
        past
    }
}
