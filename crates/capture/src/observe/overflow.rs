//! Measures a stack that has run out: who took how much.

use std::collections::HashMap;

use cuwhy_debuginfo::MachineFrame;
use cuwhy_evidence::{Crash, Signal, StackOverflow, StackUser, Storage, Variable};

use super::observer::Observer;
use crate::os::ptrace;

/// Enough for 64 MiB of the smallest frames. The rest of a deeper stack is taken to be more of the same.
const DEPTH_LIMIT: usize = 4 << 20;
const USERS: usize = 12;
const VARIABLES: usize = 12;
/// How far below the stack pointer a function may touch.
const RED_ZONE: u64 = 136;
/// The kernel keeps the main stack this far from the mapping below it.
const GUARD_GAP: u64 = 1 << 20;

struct Tally {
    frame: MachineFrame,
    depth: usize,
    count: u64,
    bytes: u64,
}

impl Observer<'_> {
    /// The top of the stack that the thread started on, and its lowest usable address.
    fn stack_bounds(&self) -> Option<(u64, u64)> {
        let index = self
            .mappings()
            .iter()
            .position(|mapping| mapping.path.as_os_str() == "[stack]")?;
        let main = &self.mappings()[index].range;
        // A child forked from another thread is its process's first thread, and yet is on that thread's stack.
        let on_main = self.thread == self.process
            && self.thread_stack().is_none_or(|(top, bottom)| {
                !self
                    .frames()
                    .iter()
                    .any(|frame| frame.base.is_some_and(|base| (bottom..top).contains(&base)))
            });
        if !on_main {
            return self.thread_stack();
        }
        let neighbour = self.mappings()[..index]
            .last()
            .map_or(0, |below| below.range.end + GUARD_GAP);
        // A core file does not say what the limit was. It is taken to be cuwhy's own, unless the stack failed sooner.
        let owner = if self.memory.is_alive() {
            self.process
        } else {
            0
        };
        let by_limit = ptrace::stack_limit(owner).map_or(0, |limit| main.end.saturating_sub(limit));
        let has_failed = !self.memory.is_alive()
            && (by_limit..main.start + RED_ZONE).contains(&self.registers.stack_pointer());
        let by_limit = if has_failed { main.start } else { by_limit };
        Some((main.end, by_limit.max(neighbour).min(main.start)))
    }

    pub(super) fn overflow(&self, address: Option<u64>) -> Option<StackOverflow> {
        let (top, bottom) = self.stack_bounds()?;
        let innermost = self.innermost();
        let stack_pointer = innermost.stack_pointer();
        let lowest = stack_pointer.saturating_sub(RED_ZONE);
        if lowest >= bottom || address.is_some_and(|address| !(lowest..bottom).contains(&address)) {
            return None;
        }
        let wanted = self
            .space
            .probe_target(&innermost)
            .filter(|&target| target < stack_pointer)
            .unwrap_or(stack_pointer);

        let (mut tallies, mut reaches_the_stack) = (HashMap::<_, Tally>::new(), false);
        for (depth, frame) in self.space.unwind(innermost).take(DEPTH_LIMIT).enumerate() {
            let Some(base) = frame.base.filter(|&base| base <= top) else {
                break;
            };
            reaches_the_stack |= base >= bottom;
            let bytes = base.saturating_sub(if depth == 0 {
                wanted
            } else {
                frame.stack_pointer()
            });
            let tally = tallies.entry(frame.code_address()).or_insert(Tally {
                frame,
                depth,
                count: 0,
                bytes: 0,
            });
            (tally.count, tally.bytes) = (tally.count + 1, tally.bytes + bytes);
        }
        let is_cut_short =
            tallies.values().map(|tally| tally.count).sum::<u64>() == DEPTH_LIMIT as u64;
        let mut tallies: Vec<_> = tallies.into_values().collect();
        tallies.sort_by_key(|tally| (std::cmp::Reverse(tally.bytes), tally.depth));
        tallies.truncate(USERS);
        tallies.sort_by_key(|tally| tally.depth);
        // Otherwise this is a coroutine's stack, or the stack pointer itself was corrupted.
        reaches_the_stack.then(|| StackOverflow {
            limit: top - bottom,
            needed: top - wanted,
            is_cut_short,
            users: tallies.iter().map(|tally| self.stack_user(tally)).collect(),
        })
    }

    /// The lowest address that the thread may use, or the state of a thread whose own variables lie below that.
    pub(crate) fn check_stack(&self) -> Result<u64, Option<Box<Crash>>> {
        let (_, bottom) = self.thread_stack().ok_or(None)?;
        if self.registers.stack_pointer() >= bottom {
            return Ok(bottom);
        }
        // A signal handler or a coroutine may be on a stack of its own.
        let overflow = self
            .overflow(None)
            .filter(|_| self.interrupted_frame().is_none())
            .ok_or(None)?;
        let is_explained = |user: &StackUser| {
            user.grown_at.is_some()
                || user
                    .variables
                    .iter()
                    .filter_map(|it| it.size)
                    .fold(0, u64::saturating_add)
                    >= user.bytes / user.count / 2
        };
        overflow
            .users
            .iter()
            .max_by_key(|user| user.bytes)
            .filter(|user| user.frame.is_users && is_explained(user))
            .ok_or(None)?;
        Err(Some(
            Crash {
                overflow: Some(overflow),
                ..self.state(Signal::Segv)
            }
            .into(),
        ))
    }

    fn stack_user(&self, tally: &Tally) -> StackUser {
        let pc = tally.frame.code_address();
        let (frame, frame_bytes) = (self.frame_at(pc), tally.bytes / tally.count);
        let grown_at = self
            .space
            .frame_growth(&tally.frame)
            .map(|pc| self.frame_at(pc));
        // An array that is declared further down has no length yet, whatever its slot holds.
        let exists = |variable: &Variable| {
            let reached = [Some(&frame), grown_at.as_ref()]
                .into_iter()
                .flatten()
                .filter_map(|it| it.location.as_ref())
                .max();
            grown_at.is_some()
                && variable
                    .declared
                    .as_ref()
                    .zip(reached)
                    .is_none_or(|(at, now)| at.file != now.file || at.line <= now.line)
        };
        let mut variables: Vec<_> = (self.space.variables(&tally.frame, pc).iter())
            .filter(|variable| variable.is_in_scope || !variable.is_sized_at_run_time())
            .map(|variable| self.variable(variable, Storage::Stack, pc))
            .filter(|it| it.storage == Storage::Stack && (!it.is_sized_at_run_time || exists(it)))
            .map(|it| Variable {
                size: it.size.filter(|&size| size <= frame_bytes + RED_ZONE),
                ..it
            })
            .filter(|it| it.size.is_some() || it.is_sized_at_run_time)
            .collect();
        variables.sort_by_key(|it| {
            (
                std::cmp::Reverse(it.size.unwrap_or(u64::MAX)),
                it.declared.clone(),
            )
        });
        variables.truncate(VARIABLES);
        StackUser {
            frame,
            count: tally.count,
            bytes: tally.bytes,
            variables,
            grown_at,
        }
    }
}
