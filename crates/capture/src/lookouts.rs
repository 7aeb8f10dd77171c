//! Bytes of the program's memory that the CPU should not touch, each watched by a debug register.

use std::collections::HashSet;

use cuwhy_cuda::Address;
use cuwhy_emulator::UnsetDownload;
use cuwhy_evidence::{Process, Stack, StreamAccess, StreamActor, StreamRace, UnsetResult};

use crate::observe::Observer;
use crate::order::WorkSide;
use crate::os::{Pid, ptrace};

/// How often in a run a watched byte may be touched in a way that is no mistake.
const MISS_LIMIT: u32 = 500;
/// A shorter run of unset bytes, read eight at once, may be a member of a struct that is only copied.
const LONG_RUN: u64 = 64;

enum Concern {
    /// Work that the CPU has not waited for touches it.
    Unfinished(WorkSide),
    /// It has been downloaded by the call with this stack, into this heap block.
    Unset(Box<UnsetDownload>, u16, Option<(Address, u16)>),
}

struct Lookout {
    address: u64,
    /// As it was when the lookout began.
    value: Option<u8>,
    concern: Concern,
}

#[derive(Default)]
pub(crate) struct Lookouts {
    /// The most urgent comes first.
    all: Vec<Lookout>,
    /// The stacks of the calls that have been reported, or whose bytes are touched harmlessly.
    settled: HashSet<u16>,
    misses: u32,
}

fn byte_at(thread: Pid, address: u64) -> Option<u8> {
    let mut byte = [0];
    (ptrace::read_memory(thread, address, &mut byte) == 1).then_some(byte[0])
}

impl Lookouts {
    pub(crate) fn addresses(&self) -> Vec<u64> {
        if self.misses > MISS_LIMIT {
            return Vec::new();
        }
        self.all.iter().map(|lookout| lookout.address).collect()
    }

    pub(crate) fn has_download(&self) -> bool {
        self.all
            .iter()
            .any(|lookout| matches!(lookout.concern, Concern::Unset(..)))
    }

    pub(crate) fn watch_work(&mut self, thread: Pid, sides: Vec<WorkSide>) {
        self.all
            .retain(|lookout| matches!(lookout.concern, Concern::Unset(..)));
        let mut unsettled = sides
            .into_iter()
            .filter(|side| !self.settled.contains(&side.work.stack));
        for (index, side) in unsettled.by_ref().take(2).enumerate() {
            let address = side.touched().bytes.start;
            // What is being written is wrong to touch whatever it holds, and reading it might move its page.
            let value = if side.writes() {
                None
            } else {
                byte_at(thread, address)
            };
            self.all.insert(
                index,
                Lookout {
                    address,
                    value,
                    concern: Concern::Unfinished(side),
                },
            );
        }
    }

    /// These bytes have been written by a copy, which no debug register sees.
    pub(crate) fn note_download(&mut self, bytes: std::ops::Range<u64>) {
        self.all.retain(|lookout| {
            !matches!(lookout.concern, Concern::Unset(..)) || !bytes.contains(&lookout.address)
        });
    }

    pub(crate) fn watch_download(
        &mut self,
        thread: Pid,
        observer: &Observer,
        download: UnsetDownload,
        call: u16,
    ) {
        if self.settled.contains(&call) {
            return;
        }
        self.all
            .retain(|lookout| !matches!(lookout.concern, Concern::Unset(..)));
        let address = download.to.0 + download.run.offsets.start;
        let concern = Concern::Unset(download.into(), call, observer.heap_block_at(address));
        self.all.push(Lookout {
            address,
            value: byte_at(thread, address),
            concern,
        });
    }

    /// `loaded` is the width of the instruction, if it is the program's own and only reads.
    pub(crate) fn on_touch(
        &mut self,
        thread: Pid,
        observer: &Observer,
        (address, loaded): (u64, Option<u64>),
        seen: &mut Process,
    ) {
        self.misses += 1;
        let Some(index) = self
            .all
            .iter()
            .position(|lookout| lookout.address == address)
        else {
            return;
        };
        // The driver may use it for the very copy that is watched.
        if observer.raw_call().is_some() {
            return;
        }
        let lookout = self.all.remove(index);
        let has_changed = lookout.value.is_some() && byte_at(thread, address) != lookout.value;
        match lookout.concern {
            Concern::Unfinished(_) if observer.has_untold_callback() => {}
            Concern::Unfinished(side) if side.writes() || has_changed => {
                self.settled.insert(side.work.stack);
                seen.stream_races.push(StreamRace {
                    earlier: observer.stream_access(&side),
                    later: StreamAccess {
                        actor: StreamActor::Cpu,
                        writes: has_changed,
                        releases: false,
                        stack: observer.cpus_stack(),
                        in_kernel: Stack::default(),
                        stream: None,
                    },
                    place: observer.place(address),
                    is_within_a_graph: false,
                });
            }
            Concern::Unset(download, call, block) => {
                let is_still_there = !has_changed && observer.heap_block_at(address) == block;
                if is_still_there && loaded.is_some_and(|width| is_a_use(&download, address, width))
                {
                    self.settled.insert(call);
                    seen.unset_results.push(UnsetResult {
                        stack: observer.cpus_stack(),
                        download: observer.stack_of_call(call),
                        source: download.source,
                        slip: None,
                    });
                }
            }
            Concern::Unfinished(_) => {}
        }
    }
}

/// A load that takes in bytes which are set copies a struct, with its padding.
fn is_a_use(download: &UnsetDownload, address: u64, width: u64) -> bool {
    let length = download.run.offsets.end - download.run.offsets.start;
    let is_within_the_run = address.is_multiple_of(width) && width <= length;
    is_within_the_run
        && (download.run.is_computed || width <= 4 || (width == 8 && length >= LONG_RUN))
}
