//! The blocks and variables that pointers belong to, and how far each reaches.

use std::ops::Range;

use cuwhy_abi::blocks::BlockEntry;
use cuwhy_debuginfo::x86_64::convention::FRAME;
use cuwhy_debuginfo::{CodeAddress, DebugVariable, MachineFrame, Space};
use rustc_hash::FxHashMap;

use super::ProcessView;
use crate::host::budget::cost;

/// A smaller global may be what a pointer to just before an array happens to point at.
const SMALLEST_GLOBAL: u64 = 16;
/// From a frame pointer to its frame's base: the saved one, and the return address.
const FRAME_LINK: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::host) struct OwnerId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum OwnerSort {
    Block,
    /// The instruction took the address, in a frame with this frame pointer.
    Local(CodeAddress, u64),
    Global(CodeAddress),
    /// The block of the `std::vector` at this address, which had room to spare.
    Vector(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Extent {
    /// Nobody has needed it yet.
    Pending,
    Unknown,
    Block(BlockEntry),
    Variable {
        range: Range<u64>,
        /// The pointer may instead be one past the end of what lies before.
        may_be_an_end: bool,
    },
}

pub(super) struct Owner {
    pub sort: OwnerSort,
    /// The address with which its pointers began.
    pub anchor: u64,
    pub extent: Extent,
    looked_up_in: u32,
    /// The era in which its release was followed. Its extent is final from then on.
    pub released_in: Option<u32>,
    /// Unseen code has put another block in its place, so an old pointer's claim to it means little.
    pub is_replaced: bool,
    pub is_reported: bool,
}

#[derive(Default)]
pub(super) struct Owners {
    all: Vec<Owner>,
    by_anchor: FxHashMap<(u64, OwnerSort), OwnerId>,
    /// The owners of sort `Vector`, by their block's start.
    vectors: FxHashMap<u64, Vec<OwnerId>>,
    /// Each local's extent as if its frame pointer were 0, by instruction and distance.
    locals: FxHashMap<(CodeAddress, u64), Extent>,
    /// It goes up whenever code has run that was not followed.
    pub era: u32,
    pub cost: u64,
}

impl Extent {
    /// `None` also for a freed block.
    pub(super) fn live_range(&self) -> Option<Range<u64>> {
        match self {
            Self::Block(block) if block.is_live() => Some(block.start.0..block.end().0),
            Self::Variable { range, .. } => Some(range.clone()),
            _ => None,
        }
    }

    fn moved(mut self, distance: u64) -> Self {
        if let Self::Variable { range, .. } = &mut self {
            *range = range.start.wrapping_add(distance)..range.end.wrapping_add(distance);
        }
        self
    }
}

impl Owners {
    pub(super) fn bytes_used(&self) -> usize {
        self.all.len() * (size_of::<Owner>() + 48)
    }

    pub(super) fn get(&mut self, OwnerId(index): OwnerId) -> &mut Owner {
        &mut self.all[index as usize]
    }

    pub(super) fn at(&mut self, anchor: u64, sort: OwnerSort) -> OwnerId {
        let next = OwnerId(self.all.len() as u32);
        let id = *self.by_anchor.entry((anchor, sort)).or_insert(next);
        if id == next {
            self.all.push(Owner {
                sort,
                anchor,
                extent: Extent::Pending,
                looked_up_in: 0,
                released_in: None,
                is_replaced: false,
                is_reported: false,
            });
        }
        id
    }

    pub(super) fn of_vector(&mut self, start: u64, vector: u64) -> OwnerId {
        let known = self.all.len();
        let id = self.at(start, OwnerSort::Vector(vector));
        if self.all.len() > known {
            self.vectors.entry(start).or_default().push(id);
        }
        id
    }

    /// Takes out the owners of a block that has come to an end.
    fn take_all_at(&mut self, start: u64) -> Vec<OwnerId> {
        let mut ids = self.vectors.remove(&start).unwrap_or_default();
        ids.extend(self.by_anchor.get(&(start, OwnerSort::Block)));
        for &OwnerId(index) in &ids {
            self.by_anchor
                .remove(&(start, self.all[index as usize].sort));
        }
        ids
    }

    pub(super) fn allocated(&mut self, start: u64, view: ProcessView) -> OwnerId {
        for id in self.take_all_at(start) {
            self.look_up(id, view);
            self.get(id).is_replaced = true;
        }
        let id = self.at(start, OwnerSort::Block);
        self.look_up(id, view);
        id
    }

    /// The ledger forgets a freed block when another takes its place, so its owners keep the entry.
    pub(super) fn released(&mut self, start: u64, view: ProcessView) {
        for id in self.take_all_at(start) {
            if self.look_up(id, view).live_range().is_none() {
                self.get(id).released_in = Some(self.era);
            }
        }
    }

    /// A block's is looked up again if something may have changed it.
    pub(super) fn extent(&mut self, id: OwnerId, view: ProcessView) -> Extent {
        let era = self.era;
        let owner = self.get(id);
        let is_stale = matches!(owner.extent, Extent::Block(_)) && owner.looked_up_in != era;
        if owner.extent == Extent::Pending || is_stale {
            return self.look_up(id, view);
        }
        owner.extent.clone()
    }

    pub(super) fn look_up(&mut self, id: OwnerId, view: ProcessView) -> Extent {
        let owner = self.get(id);
        if owner.released_in.is_some() {
            return owner.extent.clone();
        }
        let anchor = owner.anchor;
        let extent = match owner.sort {
            OwnerSort::Block | OwnerSort::Vector(_) => {
                self.cost += cost::LEDGER;
                view.blocks.starting_at(anchor).map(Extent::Block)
            }
            OwnerSort::Global(instruction) => global(view.space, instruction, anchor),
            OwnerSort::Local(instruction, frame_pointer) => {
                let key = (instruction, anchor.wrapping_sub(frame_pointer));
                let known = self.locals.entry(key).or_insert_with(|| {
                    self.cost += cost::VARIABLES;
                    let found = local(view.space, instruction, frame_pointer, anchor);
                    found.map_or(Extent::Unknown, |found| {
                        found.moved(frame_pointer.wrapping_neg())
                    })
                });
                Some(known.clone().moved(frame_pointer))
            }
        };
        let era = self.era;
        let owner = self.get(id);
        if let (Extent::Block(old), Some(Extent::Block(new))) = (&owner.extent, &extent) {
            owner.is_replaced |= (old.size, old.allocated) != (new.size, new.allocated);
        }
        owner.extent = extent.unwrap_or(Extent::Unknown);
        owner.looked_up_in = era;
        owner.extent.clone()
    }
}

/// An optimiser folds offsets into addresses, which then say nothing of their variable.
fn is_plain_code(space: Space, instruction: CodeAddress) -> bool {
    let loaded = space.module_at(instruction);
    loaded.is_some_and(|loaded| {
        loaded
            .module
            .is_surely_unoptimised(loaded.in_file(instruction))
    })
}

fn global(space: Space, instruction: CodeAddress, anchor: u64) -> Option<Extent> {
    if !is_plain_code(space, instruction) {
        return None;
    }
    let symbol = space.symbol_at(anchor)?;
    if symbol.is_function || symbol.address != anchor || symbol.size < SMALLEST_GLOBAL {
        return None;
    }
    Some(Extent::Variable {
        range: anchor..anchor.saturating_add(symbol.size),
        may_be_an_end: space.symbol_at(anchor - 1).is_some(),
    })
}

fn local(
    space: Space,
    instruction: CodeAddress,
    frame_pointer: u64,
    anchor: u64,
) -> Option<Extent> {
    if !is_plain_code(space, instruction) {
        return None;
    }
    let loaded = space.module_at(instruction)?;
    let line = loaded
        .module
        .source_frames(loaded.in_file(instruction))
        .pop()?
        .line?;
    let mut frame = MachineFrame {
        base: Some(frame_pointer.wrapping_add(FRAME_LINK)),
        ..MachineFrame::default()
    };
    frame.set_register(FRAME.0.into(), Some(frame_pointer));
    let variables = space.variables(&frame, instruction);
    // Until its declaration, a variable may lend its room to a temporary.
    let is_declared = |variable: &DebugVariable| {
        variable
            .declared
            .as_ref()
            .is_some_and(|declared| declared.number <= line.number)
    };
    let mut in_use = variables
        .iter()
        .filter(|variable| variable.is_in_scope && is_declared(variable));
    let (offset, size) =
        in_use.find_map(|variable| variable.offset_of(anchor).zip(variable.size))?;
    let start = anchor - offset;
    let mut all = variables.iter();
    Some(Extent::Variable {
        range: start..start.saturating_add(size),
        may_be_an_end: offset == 0
            && all.any(|other| {
                other.of_type.element().is_some() && other.offset_of(anchor - 1).is_some()
            }),
    })
}
