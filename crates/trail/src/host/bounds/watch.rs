//! Waits for the thread to make an access that is suspected, or that a skipped loop might make.

use cuwhy_debuginfo::CodeAddress;
use cuwhy_debuginfo::lifted::{LiftedInstruction, MachineFlow, MachineStep};

use super::{Bounds, ClaimedAccess, ProcessView, Stray, StrayHome, StrayMaker};
use crate::host::code::LiftedFunction;
use crate::host::follower::Breakpoint;

/// How often other code may touch a watched byte. A suspect is all but certain, and so worth more.
const SUSPECTS_MISSES: u32 = 20_000;
const EDGES_MISSES: u32 = 8;

#[derive(Clone)]
pub(in crate::host) struct Watch {
    pub breakpoint: Breakpoint,
    access: ClaimedAccess,
    instruction: CodeAddress,
    /// `None` for the edge of an array.
    suspect: Option<Stray>,
    misses_left: u32,
}

impl Watch {
    pub(super) fn on_edge(instruction: CodeAddress, access: ClaimedAccess) -> Self {
        Self {
            breakpoint: Breakpoint::Byte(access.address),
            access,
            instruction,
            suspect: None,
            misses_left: EDGES_MISSES,
        }
    }

    /// `instruction` makes the access, or is the first of the function that does.
    pub(in crate::host) fn on_suspect(
        instruction: CodeAddress,
        access: ClaimedAccess,
        stray: Stray,
    ) -> Self {
        let breakpoint = match stray.maker {
            StrayMaker::Instruction(_) => {
                Breakpoint::Byte(access.address.saturating_add(access.length - 1))
            }
            StrayMaker::Call(..) => Breakpoint::Instruction(instruction),
        };
        Self {
            breakpoint,
            access,
            instruction,
            suspect: Some(stray),
            misses_left: SUSPECTS_MISSES,
        }
    }

    pub(super) fn address(&self) -> u64 {
        self.access.address
    }

    pub(in crate::host) fn is_a_suspect(&self) -> bool {
        self.suspect.is_some()
    }

    pub(in crate::host) fn has_same_owner(&self, other: &Self) -> bool {
        self.access.claim.owner == other.access.claim.owner
    }

    /// Returns whether it is still worth watching.
    pub(in crate::host) fn miss(&mut self) -> bool {
        self.misses_left = self.misses_left.saturating_sub(1);
        self.misses_left > 0
    }
}

/// The processor stops after the instruction that touched a watched byte, or within a long copy.
pub(in crate::host) fn instruction_before(
    function: &LiftedFunction,
    stop: CodeAddress,
) -> Option<&LiftedInstruction> {
    let index = function.index_of(stop)?;
    let current = &function.instructions[index];
    if matches!(current.flow, MachineFlow::BulkCopy | MachineFlow::BulkFill) {
        return Some(current);
    }
    function.instructions.get(index.checked_sub(1)?)
}

/// How many bytes it reads, and how many it writes.
pub(in crate::host) fn widths_of(instruction: &LiftedInstruction) -> (u64, u64) {
    let (mut read, mut written) = (0, 0);
    for step in &instruction.steps {
        match *step {
            MachineStep::Load { width, .. } => read += u64::from(width),
            MachineStep::Store { width, .. } => written += u64::from(width),
            _ => {}
        }
    }
    (read, written)
}

impl Bounds {
    /// The thread has stopped for a watch at `stop`, in `function` if that is followed.
    pub(in crate::host) fn confirm(
        &mut self,
        watch: &Watch,
        (function, stop): (Option<&LiftedFunction>, CodeAddress),
        view: ProcessView,
    ) -> Option<Stray> {
        let stray = match (&watch.suspect, watch.breakpoint) {
            (Some(stray), Breakpoint::Instruction(_)) => stray.clone(),
            (suspect, _) => {
                let instruction = instruction_before(function?, stop)?;
                let stray = match suspect {
                    Some(stray) if instruction.address == watch.instruction => stray.clone(),
                    Some(_) => return None,
                    None => self.over_the_edge(watch, instruction, view)?,
                };
                let results = instruction.steps.iter().filter_map(MachineStep::result);
                Stray {
                    overwritten: results.collect(),
                    ..stray
                }
            }
        };
        self.reports += 1;
        self.owners.get(watch.access.claim.owner).is_reported = true;
        Some(stray)
    }

    fn over_the_edge(
        &mut self,
        watch: &Watch,
        instruction: &LiftedInstruction,
        view: ProcessView,
    ) -> Option<Stray> {
        let (read, written) = widths_of(instruction);
        let (length, is_write) = (read.max(written), written > 0);
        // A read that is not aligned with the edge began before it, and may mean only that part.
        let may_be_a_wide_read = !is_write && !watch.access.address.is_multiple_of(length.max(1));
        if length == 0
            || instruction.flow != MachineFlow::Next
            || instruction.is_masked
            || may_be_a_wide_read
        {
            return None;
        }
        self.lose_sight();
        let access = ClaimedAccess {
            length,
            is_write,
            ..watch.access
        };
        let maker = StrayMaker::Instruction(instruction.address);
        let stray = self.judge(&access, maker, view, &mut |address| {
            view.space.memory.word(address)
        })?;
        let is_nobodys = match &stray.home {
            // The block may have been given back, and its pointers replaced.
            StrayHome::Block(block) if !block.is_live() => return None,
            StrayHome::Block(_) => {
                view.blocks.is_complete() && view.blocks.live_around(access.address).is_none()
            }
            StrayHome::Variable(_) => false,
        };
        let is_the_walker = instruction.address == watch.instruction;
        (is_nobodys || is_the_walker).then_some(Stray {
            needs_proof: !is_nobodys,
            ..stray
        })
    }
}
