//! Measures a stack that has run out: who took how much.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use cuwhy_cuda::Bytes;
use cuwhy_debuginfo::MachineFrame;
use cuwhy_evidence::{Crash, Frame, Signal, StackOverflow, StackUser, Storage, Variable};

use super::observer::Observer;
use crate::os::limits;

/// Enough for 64 MiB of the smallest frames. The rest of a deeper stack is taken to be more of the
/// same.
const DEPTH_LIMIT: usize = 4 << 20;
const USERS: usize = 12;
const VARIABLES: usize = 12;
/// How far below the stack pointer a function may touch.
const RED_ZONE: u64 = 136;
/// The kernel keeps the main stack this far from the mapping below it.
const GUARD_GAP: u64 = 1 << 20;

/// All the frames that are stopped at one instruction.
struct Tally {
    frame: MachineFrame,
    depth: usize,
    count: u64,
    bytes: u64,
}

pub(crate) enum StackVerdict {
    /// The thread need not ask again until it gets below this address.
    SafeAbove(u64),
    /// Its own variables lie beyond the end of its stack.
    Overrun(Box<Crash>),
    Undecided,
}

/// Whether its variables, or what it took at run time, account for most of a frame.
fn is_explained(user: &StackUser) -> bool {
    let sizes = user.variables.iter().filter_map(|variable| variable.size);
    let explained = sizes.fold(Bytes::ZERO, |sum, size| sum + size);
    user.grown_at.is_some() || explained >= user.bytes.divided_by(user.count).divided_by(2)
}

/// An array that is declared further down has no length yet, whatever its slot holds.
fn has_its_length(array: &Variable, frame: &Frame, grown_at: Option<&Frame>) -> bool {
    let Some(grown_at) = grown_at else {
        return false;
    };
    match (
        &array.declared,
        frame.location.as_ref().max(grown_at.location.as_ref()),
    ) {
        (Some(declared), Some(reached)) => {
            declared.file != reached.file || declared.line <= reached.line
        }
        _ => true,
    }
}

impl Observer<'_> {
    /// The addresses that the thread's stack may use.
    fn stack_bounds(&self) -> Option<Range<u64>> {
        // A child forked from another thread is its process's first, and yet is on that thread's
        // stack.
        let has_a_frame_in = |stack: &Range<u64>| {
            let mut bases = self.frames().iter().filter_map(|frame| frame.base);
            bases.any(|base| stack.contains(&base))
        };
        let own = self.thread_stack();
        if self.thread != self.process || own.as_ref().is_some_and(has_a_frame_in) {
            own
        } else {
            self.main_stack()
        }
    }

    fn main_stack(&self) -> Option<Range<u64>> {
        const CUWHY: i32 = 0;
        let all = self.mappings();
        let index = all
            .iter()
            .position(|mapping| mapping.path.as_os_str() == "[stack]")?;
        let mapped = &all[index].range;
        let above_neighbour = all[..index]
            .last()
            .map_or(0, |below| below.range.end + GUARD_GAP);
        let bottom_for = |process| {
            let limit = limits::stack_limit(process).unwrap_or(u64::MAX);
            mapped.end.saturating_sub(limit)
        };
        // A core file does not say what the limit was. It is taken to be cuwhy's own, unless the
        // stack failed sooner.
        let has_failed_sooner = || {
            (bottom_for(CUWHY)..mapped.start + RED_ZONE).contains(&self.registers.stack_pointer())
        };
        let by_limit = if self.memory.is_alive() {
            bottom_for(self.process)
        } else if has_failed_sooner() {
            mapped.start
        } else {
            bottom_for(CUWHY)
        };
        Some(by_limit.max(above_neighbour).min(mapped.start)..mapped.end)
    }

    /// `None` unless the thread is beyond its stack's end, and the bad address, if any, is there
    /// too.
    pub(super) fn overflow(&self, address: Option<u64>) -> Option<StackOverflow> {
        let stack = self.stack_bounds()?;
        let innermost = self.innermost();
        let stack_pointer = innermost.stack_pointer();
        let beyond = stack_pointer.saturating_sub(RED_ZONE)..stack.start;
        if beyond.is_empty() || address.is_some_and(|address| !beyond.contains(&address)) {
            return None;
        }
        let probed = self.space.probe_target(&innermost);
        let wanted = probed.map_or(stack_pointer, |target| target.min(stack_pointer));

        let mut tallies = HashMap::new();
        let mut frames_walked = 0;
        let mut reaches_the_stack = false;
        for (depth, frame) in self.space.unwind(innermost).take(DEPTH_LIMIT).enumerate() {
            let Some(base) = frame.base.filter(|&base| base <= stack.end) else {
                break;
            };
            frames_walked += 1;
            reaches_the_stack |= base >= stack.start;
            let lowest = if depth == 0 {
                wanted
            } else {
                frame.stack_pointer()
            };
            let tally = tallies.entry(frame.code_address()).or_insert(Tally {
                frame,
                depth,
                count: 0,
                bytes: 0,
            });
            tally.count += 1;
            tally.bytes += base.saturating_sub(lowest);
        }
        // This is a coroutine's stack, or the stack pointer itself was corrupted.
        if !reaches_the_stack {
            return None;
        }

        let mut tallies: Vec<_> = tallies.into_values().collect();
        tallies.sort_by_key(|tally| (Reverse(tally.bytes), tally.depth));
        tallies.truncate(USERS);
        tallies.sort_by_key(|tally| tally.depth);
        Some(StackOverflow {
            limit: Bytes(stack.end - stack.start),
            needed: Bytes(stack.end - wanted),
            is_cut_short: frames_walked == DEPTH_LIMIT,
            users: tallies.iter().map(|tally| self.stack_user(tally)).collect(),
        })
    }

    /// For a thread that has not crashed, but may have jumped over its stack's guard page.
    pub(crate) fn check_stack(&self) -> StackVerdict {
        let Some(stack) = self.thread_stack() else {
            return StackVerdict::Undecided;
        };
        if self.registers.stack_pointer() >= stack.start {
            return StackVerdict::SafeAbove(stack.start);
        }
        // A signal handler or a coroutine may be on a stack of its own.
        if self.interrupted_frame().is_none()
            && let Some(overflow) = self.overflow(None)
            && let Some(largest) = overflow.users.iter().max_by_key(|user| user.bytes)
            && largest.frame.is_users
            && is_explained(largest)
        {
            let mut state = self.state(Signal::Segv);
            state.overflow = Some(overflow);
            return StackVerdict::Overrun(state.into());
        }
        StackVerdict::Undecided
    }

    fn stack_user(&self, tally: &Tally) -> StackUser {
        let pc = tally.frame.code_address();
        let frame = self.frame_at(pc);
        let growth = self.space.frame_growth(&tally.frame);
        let grown_at = growth.map(|pc| self.frame_at(pc));
        let largest_possible = tally.bytes / tally.count + RED_ZONE;

        let mut variables = Vec::new();
        for declared in self.space.variables_with_regions(&tally.frame, pc) {
            let mut variable = self.variable(&declared, Storage::Stack, pc);
            variable.size = variable
                .size
                .filter(|&size| size <= Bytes(largest_possible));
            let takes_room = if variable.is_sized_at_run_time {
                declared.is_in_scope && has_its_length(&variable, &frame, grown_at.as_ref())
            } else {
                variable.size.is_some()
            };
            if variable.storage == Storage::Stack && takes_room {
                variables.push(variable);
            }
        }
        // An array of unknown length comes first.
        variables.sort_by_key(|variable| {
            (
                Reverse(variable.size.unwrap_or(Bytes(u64::MAX))),
                variable.declared.clone(),
            )
        });
        variables.truncate(VARIABLES);
        StackUser {
            frame,
            count: tally.count,
            bytes: Bytes(tally.bytes),
            variables,
            grown_at,
        }
    }
}
