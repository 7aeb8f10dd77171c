//! What one core keeps while it runs blocks, and what the warps of one block have in common.

use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

use cuwhy_evidence::{Apart, KernelFault, Launch, Problem, Stack};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::cluster::Membership;
use super::compiled::CompiledState;
use super::frame::LanePath;
use super::launch::{EmulatedLaunch, Hazard};
use super::non_finite::NonFiniteStore;
use super::postponed::Postponed;
use super::shared::SharedLayout;
use crate::code::CompiledVersion;
use crate::lanes::Slot;
use crate::link::FunctionId;
use crate::native::NativeKernel;
use crate::operation::WarpAccess;
use crate::os::Vectors;
use crate::regions::{AddressRegion, rank_of};
use crate::watch::{ByteState, RaceWatch, SiteId};
use crate::window::ObjectWindow;

pub(super) const BARRIERS: usize = 16;
/// It counts as one after the block's own.
pub(super) const CLUSTER_BARRIER: usize = BARRIERS;
const RECENT_OBJECTS: usize = 32;

#[derive(Default)]
pub(super) struct BlockState {
    pub number: u64,
    pub index: [u32; 3],
    /// A block of a cluster uses its part of the cluster's instead.
    pub shared: Vec<AtomicU32>,
    pub cluster: Option<Membership>,
    /// How many warps have arrived at each barrier without waiting there.
    pub arrivals: [u32; BARRIERS],
    /// Only while races are watched.
    pub last_barrier: Option<SiteId>,
    /// Whatever else goes wrong in the block then follows from that.
    pub has_misused_a_barrier: Cell<bool>,
    pub forgotten: Forgotten,
}

impl BlockState {
    #[inline(always)]
    pub(super) fn shared_words(&self) -> &[AtomicU32] {
        self.cluster
            .as_ref()
            .map_or(&self.shared, |cluster| &cluster.memories[cluster.rank])
    }

    /// For an address in the shared memory of a block that is named by its rank.
    pub(super) fn rank_named_by(&self, address: u64) -> Option<usize> {
        self.cluster.as_ref()?;
        Some(rank_of(address)? as usize)
    }
}

/// The memory in which a preview may have left out a store.
#[derive(Default)]
pub(super) struct Forgotten {
    pub shared: Cell<bool>,
    pub local: Cell<bool>,
}

/// A value that has just been loaded, with bytes that are not set.
pub(super) struct UnsetLoad {
    pub slot: Slot,
    pub lane: usize,
    pub address: u64,
    pub states: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct OperationPlace {
    pub function: FunctionId,
    pub pc: u32,
}

impl OperationPlace {
    pub(super) fn of(path: &LanePath) -> Self {
        Self {
            function: path.frame.routine.function,
            pc: path.pc,
        }
    }
}

/// A bad access after which the kernel went on.
pub(super) struct ToleratedFault {
    pub block: u64,
    pub place: OperationPlace,
    pub fault: KernelFault,
}

/// What the resident blocks have done in one round of turns.
#[derive(Default)]
pub(super) struct Activity {
    /// To memory that is not a thread's own.
    pub has_written: bool,
    /// They have looked at memory that another block might change.
    pub has_polled: bool,
    /// What they saw there may decide what they do.
    pub has_heeded: bool,
}

impl Activity {
    #[inline(always)]
    pub(super) fn note_read(&mut self, access: &WarpAccess) {
        if access.may_poll {
            self.has_polled = true;
            self.has_heeded |= access.manner.acquires;
        }
    }
}

#[derive(Default)]
pub(super) struct WorkerOutput {
    pub tolerated: Vec<ToleratedFault>,
    pub hazards: Vec<Hazard>,
    pub first_non_finite: Option<KernelFault>,
    pub non_finite_stores: Vec<NonFiniteStore>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub(super) struct Worker<'a> {
    pub launch: &'a EmulatedLaunch<'a>,
    pub shared: &'a SharedLayout<'a>,
    pub parameters: ObjectWindow<'a>,
    pub vectors: Option<Vectors>,
    /// The cell keeps the launch's code alive for all cores.
    pub native_cell: &'a OnceLock<CompiledVersion>,
    pub native: Option<&'a NativeKernel>,
    pub compiled: CompiledState,
    pub output: WorkerOutput,
    /// Only while several cores run blocks whose order shows.
    pub postponed: Option<Postponed<'a>>,
    pub tolerated_at: HashSet<OperationPlace>,
    pub lately: Activity,
    /// Only the first core watches for races, and only until that has used up its budget.
    pub races: Option<Box<RaceWatch>>,
    pub used_up_races: Option<Box<RaceWatch>>,
    pub widest_race: Apart,
    /// For each line that has raced in shared memory: the key of its cause.
    pub race_causes: FxHashMap<u64, u64>,
    /// The test before each barrier that exited threads have missed.
    pub branches: FxHashMap<SiteId, Stack>,
    pub unset_loads: Vec<UnsetLoad>,
    /// By the operation that makes them, and the place that allocated their memory.
    pub origins: FxHashMap<(OperationPlace, u16), ByteState>,
    /// Each origin's number, with the operations that have used it.
    pub used: FxHashSet<(u8, OperationPlace)>,
    pub steps: u64,
    pub has_forgotten_global: bool,
    /// By `pc`, since an instruction tends to use one object.
    recent: [ObjectWindow<'a>; RECENT_OBJECTS],
}

impl<'a> Worker<'a> {
    pub(super) fn new(
        launch: &'a EmulatedLaunch<'a>,
        shared: &'a SharedLayout<'a>,
        parameters: ObjectWindow<'a>,
        native_cell: &'a OnceLock<CompiledVersion>,
    ) -> Self {
        Self {
            launch,
            shared,
            parameters,
            vectors: Vectors::detect(),
            native_cell,
            native: None,
            compiled: CompiledState::default(),
            output: WorkerOutput::default(),
            postponed: None,
            tolerated_at: HashSet::new(),
            lately: Activity::default(),
            races: None,
            used_up_races: None,
            widest_race: Apart::Same,
            race_causes: FxHashMap::default(),
            branches: FxHashMap::default(),
            unset_loads: Vec::new(),
            origins: FxHashMap::default(),
            used: FxHashSet::default(),
            steps: 0,
            has_forgotten_global: false,
            recent: Default::default(),
        }
    }

    /// The object that an address is in or near, among those that all blocks can reach.
    #[inline(always)]
    pub(super) fn global_window(&mut self, address: u64, pc: u32) -> Option<ObjectWindow<'a>> {
        let entry = pc as usize % RECENT_OBJECTS;
        let recent = &self.recent[entry];
        if address.wrapping_sub(recent.start) >= recent.size {
            self.look_up(address, entry)?;
        }
        Some(self.recent[entry])
    }

    #[cold]
    fn look_up(&mut self, address: u64, entry: usize) -> Option<()> {
        self.recent[entry] = match AddressRegion::of(address) {
            AddressRegion::Process => {
                let block = self.launch.memory.containing(address);
                block
                    .filter(|block| self.launch.reach.includes(block))?
                    .window()
            }
            AddressRegion::Heap => self.launch.heap.window(address)?,
            AddressRegion::Parameters => self.parameters,
            _ => return None,
        };
        Some(())
    }

    /// For when one of them may have been freed.
    pub(super) fn forget_recent_objects(&mut self) {
        self.recent = Default::default();
    }

    /// For a computation, which takes as long as a few accesses.
    pub(super) fn pay_for_watching(&mut self) {
        if let Some(races) = &mut self.races {
            races.pay(1);
        }
    }

    pub(super) fn stop_watching_if_used_up(&mut self) {
        if self.races.as_ref().is_some_and(|races| races.is_used_up()) {
            self.used_up_races = self.races.take();
        }
    }

    pub(super) fn has_noted(&self, cause: impl Hash) -> bool {
        let key = FxBuildHasher.hash_one(cause);
        self.output.hazards.iter().any(|hazard| hazard.key == key)
    }

    pub(super) fn note_hazard(&mut self, block: &BlockState, cause: impl Hash, fault: KernelFault) {
        if !self.has_noted(&cause) {
            self.output.hazards.push(Hazard {
                key: FxBuildHasher.hash_one(cause),
                block: block.number,
                fault,
            });
        }
    }

    /// Makes room for a race of the same cause between threads that are further apart.
    pub(super) fn drop_narrower_race(&mut self, cause: impl Hash, apart: Apart) {
        let key = FxBuildHasher.hash_one(cause);
        self.output.hazards.retain(|hazard| {
            hazard.key != key
                || !matches!(&hazard.fault.problem, Problem::Race(race) if race.apart < apart)
        });
    }

    /// The runtime fills in the launch, and whether the fault ends the run.
    pub(super) fn fault(
        &self,
        block: &BlockState,
        thread: [u32; 3],
        stack: Stack,
        problem: Problem,
    ) -> Box<KernelFault> {
        Box::new(KernelFault {
            trail: Default::default(),
            launch: Launch::default(),
            block: block.index,
            thread,
            stack,
            problem,
            ended_the_run: false,
        })
    }
}
