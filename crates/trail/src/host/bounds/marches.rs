//! Notes how each instruction moves through its array, to tell where a skipped loop would leave it.

use cuwhy_debuginfo::CodeAddress;

use super::owners::OwnerSort;
use super::watch::Watch;
use super::{Bounds, ClaimedAccess, ProcessView};

pub(super) struct March {
    last: ClaimedAccess,
    last_time: u64,
    /// Where and when it last set out in its present direction.
    first: (u64, u64),
    /// Its smallest step in that direction.
    step: i64,
    moves: u32,
    has_turned: bool,
}

/// Which way out of an array is watched first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// It goes one way, and will be at the edge after about so many instructions.
    Steady(u64),
    ScatteredWrite,
    ScatteredRead,
}

impl Bounds {
    /// Returns whether the instruction has walked through its owner.
    pub(super) fn note_march(&mut self, instruction: CodeAddress, access: &ClaimedAccess) -> bool {
        let fresh = March {
            last: *access,
            last_time: self.clock,
            first: (access.address, self.clock),
            step: 0,
            moves: 0,
            has_turned: false,
        };
        let Some(march) = self
            .marches
            .get_mut(&instruction)
            .filter(|march| march.last.claim.owner == access.claim.owner)
        else {
            self.marches.insert(instruction, fresh);
            return false;
        };
        let step = access.address.wrapping_sub(march.last.address) as i64;
        if step == 0 {
            return false;
        }
        let turns = step.signum() == -march.step.signum();
        if turns {
            march.first = fresh.first;
            march.has_turned = true;
        }
        if turns || march.step == 0 || step.unsigned_abs() < march.step.unsigned_abs() {
            march.step = step;
        }
        march.moves = march.moves.saturating_add(1);
        (march.last, march.last_time) = (*access, self.clock);
        march.moves >= 2 && !turns
    }

    pub(in crate::host) fn has_moved_since(&self, time: u64) -> bool {
        self.marches
            .values()
            .any(|march| march.last_time >= time && march.moves > 0)
    }

    /// For a loop that began at `time`: the first byte outside each array that it walks through, the
    /// likeliest first. Also the number of instructions until the first of them would be reached.
    pub(in crate::host) fn edges_to_watch(
        &mut self,
        time: u64,
        view: ProcessView,
    ) -> (Vec<Watch>, u64) {
        let mut edges = Vec::new();
        for (&instruction, march) in &self.marches {
            let id = march.last.claim.owner;
            if march.last_time < time || march.moves < 2 {
                continue;
            }
            let Some(mut range) = self.owners.extent(id, view).live_range() else {
                continue;
            };
            if let OwnerSort::Vector(vector) = self.owners.get(id).sort
                && let Some(end) = view.space.memory.word(vector.wrapping_add(8))
                && (march.last.address..range.end).contains(&end)
            {
                range.end = end;
            }
            if range.contains(&march.last.address) {
                let (urgency, address) = march.way_out(range.start, range.end);
                edges.push((
                    urgency,
                    instruction,
                    ClaimedAccess {
                        address,
                        length: 1,
                        ..march.last
                    },
                ));
            }
        }
        edges.sort_by_key(|&(urgency, instruction, _)| (urgency, instruction));
        // If any steady walk leaves its array, the one that gets to its edge first does.
        let first_scattered =
            edges.partition_point(|(urgency, ..)| matches!(urgency, Urgency::Steady(_)));
        if first_scattered > 1 {
            edges[1..].rotate_left(first_scattered - 1);
        }
        let soonest = match edges.first() {
            Some((Urgency::Steady(instructions), ..)) => *instructions,
            _ => 0,
        };
        let mut watches: Vec<Watch> = Vec::new();
        for (_, instruction, access) in edges {
            if watches
                .iter()
                .all(|watch| watch.address() != access.address)
            {
                watches.push(Watch::on_edge(instruction, access));
            }
        }
        (watches, soonest)
    }
}

impl March {
    /// The first byte outside that it would touch.
    fn way_out(&self, start: u64, end: u64) -> (Urgency, u64) {
        if self.has_turned {
            let urgency = if self.last.is_write {
                Urgency::ScatteredWrite
            } else {
                Urgency::ScatteredRead
            };
            return (urgency, end);
        }
        let (here, step) = (self.last.address, self.step.unsigned_abs());
        let (distance, outside) = if self.step > 0 {
            let room = (end - here).saturating_sub(self.last.length);
            let distance = (room / step + 1).saturating_mul(step);
            (distance, here.saturating_add(distance).max(end))
        } else {
            let distance = ((here - start) / step + 1).saturating_mul(step);
            (distance, here.saturating_sub(distance))
        };
        let (first_address, first_time) = self.first;
        let walked = here.abs_diff(first_address).max(1);
        let instructions = distance.saturating_mul(self.last_time - first_time) / walked;
        (Urgency::Steady(instructions), outside)
    }
}
