//! Gives a process's follower its stops, without the program's noticing.
//!
//! A breakpoint raises SIGTRAP, and the kernel forces that through: it unblocks the signal, and
//! stops ignoring it. So a thread has breakpoints only while SIGTRAP is neither. The C library's
//! functions that could change that have breakpoints of their own, and so warn in time.

use std::collections::HashMap;
use std::io;

use cuwhy_debuginfo::{CodeAddress, Loaded, ReadMemory, Space};
use cuwhy_evidence::LostBecause;
use cuwhy_trail::{Breakpoint, Breakpoints, Follower, StoppedThread, Stray};

use crate::host_blocks::RecordedBlocks;
use crate::image::Image;
use crate::memory::Reader;
use crate::modules;
use crate::os::{Pid, ptrace, signals};
use crate::procfs::{self, Status};
use crate::x86_64::Registers;
use crate::x86_64::debug_registers::DebugRegisters;

/// A thread that keeps SIGTRAP blocked for more stops than this is left alone.
const PATIENCE: u32 = 256;

#[derive(Default)]
struct FollowedThread {
    registers: DebugRegisters,
    wanted: Breakpoints,
    /// Bytes that it should not touch.
    lookouts: Vec<u64>,
    /// While SIGTRAP may be blocked: how often it has stopped at a system call since.
    paused_for: Option<u32>,
}

/// The C library's functions that change what SIGTRAP does.
#[derive(Default)]
struct Sentinels {
    /// An older library has two.
    masks: Vec<u64>,
    action: u64,
}

#[derive(Default)]
pub(crate) struct Following {
    pub follower: Follower,
    /// Why nothing is followed, if so.
    pub obstacle: Option<LostBecause>,
    /// What the last breakpoint has confirmed, until it is taken.
    pub stray: Option<Stray>,
    /// The same for a lookout: its address, and the width of the load if it was a plain one.
    pub touch: Option<(u64, Option<u64>)>,
    threads: HashMap<Pid, FollowedThread>,
    sentinels: Sentinels,
    has_tried: bool,
    /// A thread has been given up, so none is given breakpoints anew.
    has_lost_traps: bool,
    /// How often a library had been unloaded when the follower last ran.
    generation: u64,
}

impl Sentinels {
    fn find(modules: &[Loaded]) -> Option<Self> {
        let address_in = |loaded: &Loaded, name: &[u8]| {
            Some(loaded.address(loaded.module.exported_function(name)?))
        };
        let library = modules
            .iter()
            .find(|loaded| modules::is_c_library(loaded))?;
        let action = address_in(library, b"sigaction")?;
        if let Some(mask) = address_in(library, b"pthread_sigmask") {
            return Some(Self {
                masks: vec![mask],
                action,
            });
        }
        let threads = modules
            .iter()
            .find(|loaded| loaded.name().starts_with("libpthread"));
        let mut masks = vec![address_in(library, b"sigprocmask")?];
        masks.extend(threads.and_then(|loaded| address_in(loaded, b"pthread_sigmask")));
        Some(Self { masks, action })
    }
}

fn blocks_traps(thread: Pid) -> io::Result<bool> {
    Ok(ptrace::signal_mask(thread)? & signals::bit(libc::SIGTRAP) != 0)
}

impl Following {
    /// For a process in which nothing is followed.
    pub(crate) fn hindered_by(obstacle: LostBecause) -> Self {
        Self {
            obstacle: Some(obstacle),
            has_tried: true,
            ..Self::default()
        }
    }

    /// Each time that the loader has finished. The first time, the program's own code has yet to run.
    pub(crate) fn on_libraries(&mut self, thread: Pid, image: &Image, is_deep: bool) {
        if std::mem::replace(&mut self.generation, image.generation) != image.generation {
            self.follower.forget_code();
        }
        if image.agent.is_none() || std::mem::replace(&mut self.has_tried, true) {
            return;
        }
        let path = procfs::executable(thread).read_link().unwrap_or_default();
        let program = image.modules.iter().find(|loaded| loaded.path == path);
        // A sanitizer has its own uses for signals, and its checks would use up the budget.
        let Some(program) = program.filter(|loaded| loaded.is_users() && !image.has_sanitizer)
        else {
            self.obstacle = Some(LostBecause::OtherCode);
            return;
        };
        let status = Status::of(thread);
        let sentinels =
            Sentinels::find(&image.modules).filter(|_| !status.has("SigIgn", libc::SIGTRAP));
        let Some(sentinels) = sentinels else {
            self.obstacle = Some(LostBecause::NoBreakpoints);
            return;
        };
        self.sentinels = sentinels;
        self.follower = Follower::new(is_deep);
        let memory = Reader::new(thread);
        let wanted = self.follower.begin(
            thread,
            Space {
                modules: &image.modules,
                memory: &memory,
            },
            program,
        );
        if wanted == Breakpoints::default() {
            self.obstacle = Some(LostBecause::NoDebugInfo);
            return;
        }
        let paused_for = status.has("SigBlk", libc::SIGTRAP).then_some(0);
        self.threads.insert(
            thread,
            FollowedThread {
                wanted,
                paused_for,
                ..FollowedThread::default()
            },
        );
    }

    /// Replaces a stopped thread's lookouts. One that is no longer followed gets breakpoints again, if
    /// it can take them.
    pub(crate) fn look_out(&mut self, thread: Pid, addresses: Vec<u64>) {
        if let Some(followed) = self.threads.get_mut(&thread) {
            followed.lookouts = addresses;
            return;
        }
        if addresses.is_empty() || self.sentinels.masks.is_empty() || self.has_lost_traps {
            return;
        }
        let status = Status::of(thread);
        if !status.has("SigIgn", libc::SIGTRAP) && !status.has("SigBlk", libc::SIGTRAP) {
            self.threads.insert(
                thread,
                FollowedThread {
                    lookouts: addresses,
                    ..FollowedThread::default()
                },
            );
        }
    }

    /// A new thread starts with all signals blocked.
    pub(crate) fn on_new_thread(&mut self, parent: Pid, thread: Pid) {
        let wanted = self.follower.begin_thread(parent, thread);
        if wanted != Breakpoints::default() {
            self.threads.insert(
                thread,
                FollowedThread {
                    wanted,
                    paused_for: Some(0),
                    ..FollowedThread::default()
                },
            );
        }
    }

    /// For a signal's handler, which may run with SIGTRAP blocked.
    pub(crate) fn pause(&mut self, thread: Pid) {
        if let Some(followed) = self.threads.get_mut(&thread) {
            followed.paused_for.get_or_insert(0);
        }
    }

    /// Whether a thread is to stop at each system call.
    pub(crate) fn is_paused(&self, thread: Pid) -> bool {
        self.threads
            .get(&thread)
            .is_some_and(|followed| followed.paused_for.is_some())
    }

    pub(crate) fn on_system_call(&mut self, thread: Pid, image: &Image) -> io::Result<()> {
        let Some(FollowedThread {
            paused_for: Some(stops),
            wanted,
            ..
        }) = self.threads.get_mut(&thread)
        else {
            return Ok(());
        };
        *stops += 1;
        *wanted = self.follower.pay_for_stop(thread);
        if *stops > PATIENCE {
            self.give_up(thread, LostBecause::NoBreakpoints);
            return Ok(());
        }
        let registers = Registers::of(thread)?;
        if registers.is_entering_the_kernel() || blocks_traps(thread)? {
            return Ok(());
        }
        let memory = Reader::new(thread);
        let space = Space {
            modules: &image.modules,
            memory: &memory,
        };
        let wanted = self
            .follower
            .take_up(thread, space, space.unwind(registers.frame()).take(64));
        if let Some(followed) = self.threads.get_mut(&thread) {
            (followed.wanted, followed.paused_for) = (wanted, None);
        }
        Ok(())
    }

    /// Whether one of the processor's breakpoints can be cuwhy's.
    pub(crate) fn follows(&self, thread: Pid) -> bool {
        self.threads.contains_key(&thread)
    }

    pub(crate) fn on_breakpoint(&mut self, thread: Pid, image: &Image) -> io::Result<()> {
        let registers = Registers::of(thread)?;
        let memory = Reader::new(thread);
        let [first, second, _] = registers.arguments();
        let Some(followed) = self.threads.get(&thread) else {
            return Ok(());
        };
        let hit = followed
            .registers
            .hit(thread, CodeAddress(registers.pc()))?;
        let is_hit = |address: &&u64| hit.contains(&Breakpoint::Byte(**address));
        if let Some(&address) = followed.lookouts.iter().find(is_hit) {
            let space = Space {
                modules: &image.modules,
                memory: &memory,
            };
            self.touch = Some((
                address,
                self.follower
                    .load_before(space, CodeAddress(registers.pc())),
            ));
            if hit.len() == 1 && !followed.wanted.wanted.contains(&hit[0]) {
                return Ok(());
            }
        }
        let is_at = |function: &u64| hit.contains(&Breakpoint::Instruction(CodeAddress(*function)));
        let wanted = if self.sentinels.masks.iter().any(is_at) {
            let names_traps = memory
                .word(second)
                .is_some_and(|set| set & signals::bit(libc::SIGTRAP) != 0);
            if names_traps && first as i32 != libc::SIG_UNBLOCK {
                self.pause(thread);
            }
            self.follower.pay_for_stop(thread)
        } else if is_at(&self.sentinels.action) {
            if first as i32 == libc::SIGTRAP && memory.word(second) == Some(libc::SIG_IGN as u64) {
                self.give_up_all(thread);
            }
            self.follower.pay_for_stop(thread)
        } else {
            let stopped = StoppedThread {
                space: Space {
                    modules: &image.modules,
                    memory: &memory,
                },
                blocks: &RecordedBlocks::of(image, &memory),
                registers: registers.frame(),
                flags: registers.flags(),
                thread_pointer: registers.thread_pointer(),
                vectors: crate::x86_64::vector_registers(thread)?,
            };
            let (wanted, stray) = self.follower.on_breakpoints(thread, &stopped, &hit);
            self.stray = stray;
            wanted
        };
        if let Some(followed) = self.threads.get_mut(&thread) {
            followed.wanted = wanted;
        }
        Ok(())
    }

    /// Its breakpoints go when it is next resumed.
    pub(crate) fn give_up(&mut self, thread: Pid, reason: LostBecause) {
        self.follower.leave(thread, Some(reason));
        self.has_lost_traps = true;
        if let Some(followed) = self.threads.get_mut(&thread) {
            followed.lookouts.clear();
            followed.wanted = Breakpoints::default();
        }
    }

    fn give_up_all(&mut self, stopped: Pid) {
        for thread in self.threads.keys().copied().collect::<Vec<_>>() {
            self.give_up(thread, LostBecause::NoBreakpoints);
            if thread != stopped {
                // It fails only for a thread that has ended.
                ptrace::interrupt(thread).ok();
            }
        }
    }

    /// Sets the breakpoints of a thread that is about to be resumed.
    pub(crate) fn prepare(&mut self, thread: Pid) {
        let Some(followed) = self.threads.get_mut(&thread) else {
            return;
        };
        let Breakpoints {
            is_quiet, urgent, ..
        } = followed.wanted;
        let mut wanted = followed.wanted.wanted.clone();
        wanted.splice(
            urgent..urgent,
            followed.lookouts.iter().copied().map(Breakpoint::Byte),
        );
        let mut all = Vec::new();
        if !wanted.is_empty() && followed.paused_for.is_none() {
            if !is_quiet {
                let sentinels = self.sentinels.masks.iter().chain([&self.sentinels.action]);
                all.extend(sentinels.map(|&address| Breakpoint::Instruction(CodeAddress(address))));
            }
            all.extend(&wanted);
        }
        if followed.registers.set(thread, all.into_iter()).is_err() {
            self.follower
                .leave(thread, Some(LostBecause::NoBreakpoints));
        } else if !wanted.is_empty() {
            return;
        }
        self.release(thread);
    }

    /// For a stopped thread that ends, or goes on without cuwhy.
    pub(crate) fn release(&mut self, thread: Pid) {
        self.follower.leave(thread, None);
        if let Some(mut followed) = self.threads.remove(&thread) {
            // It fails only for a thread that has been killed.
            followed.registers.set(thread, std::iter::empty()).ok();
        }
    }
}
