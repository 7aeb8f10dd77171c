//! Decides whether one access is wrong. Where a correct program could have made it, it is not.

use std::ops::Range;

use cuwhy_abi::blocks::BlockEntry;
use cuwhy_debuginfo::lifted::LiftedInstruction;

use super::owners::{Extent, OwnerSort};
use super::provenance::Hold;
use super::{
    Bounds, ClaimedAccess, ProcessView, REPORT_LIMIT, ShortVector, Stray, StrayHome, StrayMaker,
};

/// The C library gives a larger block a mapping of its own, whose addresses anything may have later.
const MAPPED_BLOCK: u64 = 128 << 10;
/// Beyond this, an index is more likely the distance to another object than a mistake.
const FAR: u64 = 1 << 20;
/// The same where the access lands in another live block.
const NEAR: u64 = 1024;

/// Reads eight bytes as they will be at the time of the access.
pub(in crate::host) type ReadWord<'a> = &'a mut dyn FnMut(u64) -> Option<u64>;

impl ClaimedAccess {
    fn lies_in(&self, range: &Range<u64>) -> bool {
        range.start <= self.address && self.address.saturating_add(self.length) <= range.end
    }

    /// Compilers and hash functions read whole words, of which they use the part that is inside.
    fn is_a_wide_read(&self, range: &Range<u64>) -> bool {
        let is_aligned = self.length.is_power_of_two() && self.address.is_multiple_of(self.length);
        !self.is_write && self.length <= 64 && is_aligned && range.contains(&self.address)
    }

    fn is_within(&self, distance: u64, range: &Range<u64>) -> bool {
        let reach = distance.saturating_add((range.end - range.start).saturating_mul(4));
        self.address.abs_diff(range.start) <= reach
    }
}

impl Bounds {
    /// Judges the accesses of the instruction that has just been worked out.
    pub(in crate::host) fn judge_instruction(
        &mut self,
        instruction: &LiftedInstruction,
        view: ProcessView,
        read: ReadWord,
    ) -> Option<(ClaimedAccess, Stray)> {
        self.clock += 1;
        let mut found = None;
        // What is both read and written counts as written, which comes last.
        while let Some(access) = self.accesses.pop() {
            if found.is_some() || instruction.is_masked {
                continue;
            }
            let is_moving = self.note_march(instruction.address, &access);
            // Finding a variable takes debug info, which a fixed offset into it is not worth.
            let is_a_variable = matches!(
                self.owners.get(access.claim.owner).sort,
                OwnerSort::Local(..) | OwnerSort::Global(_)
            );
            if !is_a_variable || is_moving || access.claim.is_indexed {
                let maker = StrayMaker::Instruction(instruction.address);
                found = self
                    .judge(&access, maker, view, read)
                    .map(|stray| (access, stray));
            }
        }
        found
    }

    /// For an instruction that could not be worked out to its end.
    pub(in crate::host) fn drop_accesses(&mut self) {
        self.accesses.clear();
    }

    pub(super) fn judge(
        &mut self,
        access: &ClaimedAccess,
        maker: StrayMaker,
        view: ProcessView,
        read: ReadWord,
    ) -> Option<Stray> {
        let id = access.claim.owner;
        if self.reports >= REPORT_LIMIT || self.owners.get(id).is_reported {
            return None;
        }
        let is_own_doing = matches!(maker, StrayMaker::Instruction(_));
        let fits = |range: &Range<u64>| {
            access.lies_in(range) || (is_own_doing && access.is_a_wide_read(range))
        };
        let mut vector = None;
        let home = match self.owners.extent(id, view) {
            Extent::Pending | Extent::Unknown => return None,
            Extent::Variable {
                range,
                may_be_an_end,
            } => {
                let counts_back_from_an_end = may_be_an_end && access.address < range.start;
                if fits(&range) || counts_back_from_an_end || !access.is_within(FAR, &range) {
                    return None;
                }
                StrayHome::Variable(range)
            }
            Extent::Block(block) if block.is_live() && fits(&(block.start.0..block.end().0)) => {
                vector = Some(self.short_vector(access, read)?);
                StrayHome::Block(block)
            }
            // Another thread may have resized it.
            Extent::Block(_) => match self.owners.look_up(id, view) {
                Extent::Block(block) if self.is_misused(access, block, view) => {
                    StrayHome::Block(block)
                }
                _ => return None,
            },
        };
        Some(Stray {
            home,
            vector,
            address: access.address,
            length: access.length,
            is_write: access.is_write,
            maker,
            touch: None,
            needs_proof: false,
            overwritten: Vec::new(),
        })
    }

    fn short_vector(&mut self, access: &ClaimedAccess, read: ReadWord) -> Option<ShortVector> {
        let owner = self.owners.get(access.claim.owner);
        let OwnerSort::Vector(address) = owner.sort else {
            return None;
        };
        let elements = owner.anchor..read(address.wrapping_add(8))?;
        // Its block may have moved to another vector.
        if access.lies_in(&elements) || read(address)? != owner.anchor {
            return None;
        }
        let used_bytes = elements.end.checked_sub(elements.start)?;
        Some(ShortVector {
            address,
            used_bytes,
        })
    }

    fn is_misused(&mut self, access: &ClaimedAccess, block: BlockEntry, view: ProcessView) -> bool {
        let range = block.start.0..block.end().0;
        let is_certain =
            access.claim.hold != Hold::Guessed && !self.owners.get(access.claim.owner).is_replaced;
        if (block.is_live() && access.lies_in(&range)) || !(is_certain || view.blocks.is_complete())
        {
            return false;
        }
        let landing = view.blocks.live_around(access.address);
        let other = landing.filter(|other| other.start != block.start || !block.is_live());
        match (block.is_live(), other) {
            (true, None) => access.is_within(FAR, &range),
            (true, Some(other)) => {
                is_certain && other.start.0 != access.address && access.is_within(NEAR, &range)
            }
            (false, None) => is_certain || block.size.0 < MAPPED_BLOCK,
            // Unseen code may have put the new block's address where the old one's was.
            (false, Some(_)) => {
                let era = self.owners.era;
                is_certain && self.owners.get(access.claim.owner).released_in == Some(era)
            }
        }
    }
}
