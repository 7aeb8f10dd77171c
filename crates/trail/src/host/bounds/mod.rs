//! Checks that the CPU's accesses stay in the block or the variable that their pointer came from.
//!
//! The look-ahead only suspects an access. A debug register then shows that the thread really makes
//! it, so a mistake here costs a stop and raises no alarm.

mod calls;
mod judge;
mod marches;
mod owners;
mod provenance;
mod scout;
mod watch;

use std::ops::Range;

use cuwhy_abi::blocks::BlockEntry;
use cuwhy_debuginfo::lifted::MachineSlot;
use cuwhy_debuginfo::{CodeAddress, Space};
use rustc_hash::FxHashMap;

use self::marches::March;
use self::owners::Owners;
pub(super) use self::provenance::SlotProvenances;
use self::provenance::{Claim, Provenance};
pub(super) use self::scout::{Scout, ScoutedMemory, Sighting, is_quiet};
pub(super) use self::watch::{Watch, instruction_before, widths_of};
use super::processor::Touch;
use crate::graph::NodeId;

/// After so many, a run's accesses are no longer checked.
const REPORT_LIMIT: u32 = 8;

/// The blocks that the CPU can use, as the agent has recorded them.
pub trait HostBlocks {
    /// Live if there is one, or else freed.
    fn starting_at(&self, start: u64) -> Option<BlockEntry>;
    fn live_around(&self, address: u64) -> Option<BlockEntry>;
    /// Whether heap memory that is in no live block surely belongs to nobody.
    fn is_complete(&self) -> bool;
}

/// What a stopped process has to say about its memory.
#[derive(Clone, Copy)]
pub(super) struct ProcessView<'a> {
    pub space: Space<'a>,
    pub blocks: &'a dyn HostBlocks,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StrayHome {
    Block(BlockEntry),
    Variable(Range<u64>),
}

/// A vector whose block has room for the access, though its elements end before it.
#[derive(Clone, Copy, Debug)]
pub struct ShortVector {
    pub address: u64,
    pub used_bytes: u64,
}

/// What makes an access.
#[derive(Clone, Debug)]
pub enum StrayMaker {
    Instruction(CodeAddress),
    /// A library's function, by its name and its call's index in the history.
    Call(String, usize),
}

/// An access outside its pointer's memory, or to memory that has been freed.
#[derive(Clone, Debug)]
pub struct Stray {
    pub home: StrayHome,
    pub vector: Option<ShortVector>,
    pub address: u64,
    pub length: u64,
    pub is_write: bool,
    pub maker: StrayMaker,
    /// Where the look-ahead has made nodes for it.
    pub(crate) touch: Option<Touch>,
    /// It lies in something else, and was not foreseen. Only its pointer's past can show that it is wrong.
    pub needs_proof: bool,
    /// The registers that its instruction has changed.
    pub(crate) overwritten: Vec<MachineSlot>,
}

/// Some bytes that are read or written through a pointer whose owner is known.
#[derive(Clone, Copy)]
pub(super) struct ClaimedAccess {
    claim: Claim,
    pub address: u64,
    pub length: u64,
    is_write: bool,
    pub pointer: Option<NodeId>,
}

#[derive(Default)]
pub(super) struct Bounds {
    owners: Owners,
    /// For each address that holds a pointer: its value, and its provenance while it keeps that value.
    stored: FxHashMap<u64, (u64, Provenance)>,
    marches: FxHashMap<CodeAddress, March>,
    /// Those of the instruction that is being worked out.
    accesses: Vec<ClaimedAccess>,
    /// Counts instructions.
    pub clock: u64,
    reports: u32,
}

impl Bounds {
    /// Roughly.
    pub(super) fn bytes_used(&self) -> usize {
        32 * self.stored.len() + self.owners.bytes_used()
    }

    /// What looking up owners has cost since this was last asked, in nanoseconds.
    pub(super) fn take_cost(&mut self) -> u64 {
        std::mem::take(&mut self.owners.cost)
    }

    /// Code has run that was not followed. It may have freed blocks, or moved pointers about.
    pub(super) fn lose_sight(&mut self) {
        self.owners.era += 1;
    }
}
