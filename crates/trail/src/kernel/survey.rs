//! Runs many of a launch's threads, to see how far they reach in each block.

use std::ops::ControlFlow::{self, Break, Continue};

use rustc_hash::FxHashMap;

use super::code::KernelCode;
use super::thread::{DeviceThread, Errand, KernelEdit, LaunchValues, Meeting, ThreadPlace};
use crate::graph::Graph;
use crate::slips::Change;

/// Of a launch with more threads, only the blocks at the grid's edges are run.
const ALL_THREADS: u64 = 4096;
/// Up to this many bytes, a survey notes each one that it touches.
const MAPPED_BYTES: u64 = 1 << 20;

/// From the first byte that is touched to the one after the last, counted from the block's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub low: i64,
    pub high: i64,
}

impl Reach {
    pub(crate) fn of(offset: i64, size: u64) -> Self {
        Self {
            low: offset,
            high: offset.saturating_add_unsigned(size),
        }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }

    pub(crate) fn moved(self, by: i64) -> Self {
        Self {
            low: self.low.saturating_add(by),
            high: self.high.saturating_add(by),
        }
    }

    pub(crate) fn is_within(self, size: u64) -> bool {
        self.low >= 0 && self.high as u64 <= size
    }
}

/// The access that went wrong.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    pub step: usize,
    pub place: ThreadPlace,
    /// The memory that it left, once a survey has found that.
    pub owner: Option<u64>,
    /// The survey ends as soon as it goes wrong again.
    pub ends_at_fault: bool,
}

/// How many accesses stayed inside one block, and how many did not.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub hits: u64,
    pub misses: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    /// By the start of the block or the variable.
    pub reaches: FxHashMap<u64, Reach>,
    /// The watched access's own memory, and its reach there.
    pub watched: Option<(u64, Reach)>,
    /// The reach, inside that memory, of the watched access and of the compiler's copies of it.
    pub with_copies: Option<Reach>,
    /// How many bytes of each small block are touched, if each thread was run.
    pub covered: FxHashMap<u64, u64>,
    pub tallies: FxHashMap<u64, Tally>,
    /// How often a thread plainly overwrote what another had written to global memory.
    pub collisions: u64,
    /// Whether the watched access left its memory.
    pub has_faulted: bool,
    /// Some threads were not run to their end.
    pub is_cut_short: bool,
}

impl Survey {
    pub(crate) fn tally(&self, owner: u64) -> Tally {
        self.tallies.get(&owner).copied().unwrap_or_default()
    }
}

struct Surveyor {
    found: Survey,
    watch: Option<Watch>,
    /// Of the watched access.
    source: Option<[u32; 3]>,
    /// A bit for each byte of each small block.
    touched: FxHashMap<u64, Vec<u64>>,
    maps_bytes: bool,
    /// By address. They are kept only while an access is watched.
    writers: FxHashMap<u64, ThreadPlace>,
}

impl Surveyor {
    fn map(&mut self, owner: u64, size: u64, reach: Reach) {
        if self.maps_bytes && size <= MAPPED_BYTES && reach.is_within(size) {
            let bits = self
                .touched
                .entry(owner)
                .or_insert_with(|| vec![0; size.div_ceil(64) as usize]);
            for byte in reach.low..reach.high {
                bits[byte as usize / 64] |= 1 << (byte % 64);
            }
        }
    }
}

impl Errand for Surveyor {
    fn meet(&mut self, thread: &mut DeviceThread, meeting: &Meeting) -> ControlFlow<()> {
        let (Some(address), Some(owner)) = (meeting.address.value.value(8), meeting.address.owner)
        else {
            return Continue(());
        };
        let mut reach = Reach::of(address.wrapping_sub(owner) as i64, meeting.access.size);
        let size = thread
            .launch
            .size_of(thread.code, owner)
            .unwrap_or(u64::MAX);
        if let Some(Change::HeedTest {
            outcome,
            owner: guarded,
        }) = thread.edit.change
            && meeting.edited_outcome == Some(outcome)
            && owner == guarded
        {
            return Continue(());
        }
        if let Some(Change::StopFrom(bound)) = thread.edit.change
            && meeting.edited_outcome.is_some_and(|index| index >= bound)
        {
            return Continue(());
        }
        let watch = self
            .watch
            .filter(|watch| watch.owner.is_none_or(|watched| watched == owner));
        let is_a_copy = watch.is_some_and(|watch| {
            watch.step == meeting.step
                || (self.source.is_some() && thread.code.source_of(meeting.step) == self.source)
        });
        if let Some(Change::MoveCopies(bytes)) = thread.edit.change
            && is_a_copy
        {
            reach = reach.moved(bytes);
        }
        let is_inside = reach.is_within(size);
        if thread.edit.change == Some(Change::SkipOutside) && watch.is_some() && !is_inside {
            return Continue(());
        }
        if is_a_copy && is_inside {
            self.found.with_copies = Some(
                self.found
                    .with_copies
                    .map_or(reach, |earlier| earlier.and(reach)),
            );
        }
        let tally = self.found.tallies.entry(owner).or_default();
        tally.hits += u64::from(is_inside);
        tally.misses += u64::from(!is_inside);
        let known = self.found.reaches.entry(owner).or_insert(reach);
        *known = known.and(reach);
        self.map(owner, size, reach);
        let is_plain_store =
            !meeting.access.stored.is_empty() && thread.code.variable_starting_at(owner).is_none();
        if is_plain_store && self.watch.is_some() {
            let earlier = self.writers.insert(address, thread.place);
            self.found.collisions +=
                u64::from(earlier.is_some_and(|earlier| earlier != thread.place));
        }
        if let Some(watch) = self.watch
            && watch.step == meeting.step
        {
            let earlier = self.found.watched.filter(|&(known, _)| known == owner);
            self.found.watched = Some((
                owner,
                earlier.map_or(reach, |(_, earlier)| earlier.and(reach)),
            ));
            self.found.has_faulted |= !is_inside;
            if !is_inside && watch.ends_at_fault {
                return Break(());
            }
        }
        Continue(())
    }

    /// Into the body of an `if`, and out of a loop.
    fn guess(&mut self, _: [usize; 2]) -> usize {
        1
    }
}

/// Its threads, or those of the blocks at its grid's edges. `first` comes first if there is such.
pub(super) fn threads_of(
    launch: &LaunchValues,
    first: Option<ThreadPlace>,
) -> (Vec<ThreadPlace>, bool) {
    let (grid, block) = (launch.grid(), launch.block());
    let count = |size: [u32; 3]| {
        size.into_iter()
            .fold(1u64, |product, size| product.saturating_mul(size.into()))
    };
    let is_whole = count(grid).saturating_mul(count(block)) <= ALL_THREADS;
    let along = |size: u32| -> Vec<u32> {
        if is_whole || size <= 2 {
            (0..size).rev().collect()
        } else {
            vec![size - 1, 0]
        }
    };
    let exists = |index: [u32; 3], size: [u32; 3]| {
        index
            .into_iter()
            .zip(size)
            .all(|(index, size)| index < size)
    };
    let first = first.filter(|place| exists(place.block, grid) && exists(place.thread, block));
    let mut blocks = points(grid.map(along));
    if let Some(place) = first {
        blocks.retain(|&other| other != place.block);
        blocks.insert(0, place.block);
    }
    let threads = points(block.map(|size| (0..size.min(1024)).rev().collect()));
    let mut places = Vec::from_iter(first);
    for block in blocks {
        places.extend(threads.iter().map(|&thread| ThreadPlace { block, thread }));
    }
    (places, is_whole)
}

fn points([xs, ys, zs]: [Vec<u32>; 3]) -> Vec<[u32; 3]> {
    let mut points = Vec::new();
    for &z in &zs {
        for &y in &ys {
            points.extend(xs.iter().map(|&x| [x, y, z]));
        }
    }
    points
}

/// `None` for a shape that no GPU takes. `steps_left` is what all surveys together may still do.
pub(crate) fn survey(
    code: &KernelCode,
    launch: &LaunchValues,
    graph: &mut Graph,
    memory: &dyn Fn(u64, u8) -> Option<u64>,
    (edit, watch): (&KernelEdit, Option<Watch>),
    steps_left: &mut u64,
) -> Option<Survey> {
    /// One survey must leave work for the others.
    const OWN_LIMIT: u64 = 3_000_000;
    let threads = launch
        .block()
        .into_iter()
        .fold(1u64, |product, size| product.saturating_mul(size.into()));
    if !(1..=1024).contains(&threads) || launch.grid().contains(&0) {
        return None;
    }
    let (places, is_whole) = threads_of(launch, watch.map(|watch| watch.place));
    let source = watch.and_then(|watch| code.source_of(watch.step));
    let mut surveyor = Surveyor {
        found: Survey::default(),
        watch,
        source,
        touched: FxHashMap::default(),
        writers: FxHashMap::default(),
        maps_bytes: is_whole && watch.is_some(),
    };
    let mut thread = DeviceThread::new(code, launch, graph, memory, edit);
    let allowed = OWN_LIMIT.min(*steps_left);
    thread.steps_left = allowed;
    for place in places {
        if thread.run(place, &mut surveyor).is_break() {
            surveyor.found.is_cut_short = true;
            break;
        }
    }
    *steps_left -= allowed - thread.steps_left;
    for (owner, bits) in surveyor.touched {
        let bytes = bits.iter().map(|word| u64::from(word.count_ones())).sum();
        surveyor.found.covered.insert(owner, bytes);
    }
    Some(surveyor.found)
}
