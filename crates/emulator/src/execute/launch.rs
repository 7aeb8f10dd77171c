//! What a launch is given, and what comes of it.

use cuwhy_evidence::{KernelFault, Stack};

use super::frame::LanePath;
use super::non_finite::NonFiniteStore;
use super::resident::PausedLaunch;
use crate::children::Children;
use crate::code::{Engine, LoadedCode, LoadedKernel};
use crate::heap::Heap;
use crate::memory::{Arena, DeviceMemory, Reach};
use crate::watch::{Footprint, UnsetOrigins};

const MOST_STACK_FRAMES: usize = 64;

pub(crate) struct EmulatedLaunch<'a> {
    pub code: &'a LoadedCode,
    pub memory: &'a DeviceMemory,
    pub reach: &'a Reach,
    pub arenas: &'a [Option<Arena>; 2],
    pub heap: &'a Heap,
    pub children: &'a Children,
    pub kernel: &'a LoadedKernel,
    /// No size of the grid or the block is 0, and a block has at most 1,024 threads.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Only for a kernel that uses clusters. Each size divides the grid's.
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u64,
    pub parameters: &'a [u8],
    pub stack_limit: u64,
    /// The address of a cooperative launch's workspace.
    pub workspace: u64,
    /// A bad access is noted, reads as 0 and writes nothing, and the kernel goes on.
    pub is_tolerant: bool,
    pub origins: &'a UnsetOrigins,
    pub races: RaceLimits,
    pub engine: Engine,
    /// An earlier launch has made a NaN or an infinity.
    pub follows_non_finite: bool,
    pub preview: Option<PreviewLimits>,
}

pub(crate) struct RaceLimits {
    /// How many accesses are watched, from the first block on.
    pub budget: u64,
    pub keeps_footprint: bool,
}

/// In a preview, global memory that is in no block is unknown.
pub(crate) struct PreviewLimits {
    pub step_limit: u64,
    /// The numbers of those to run, if not all.
    pub blocks: Option<Vec<u64>>,
}

/// A mistake after which the kernel went on.
pub(crate) struct Hazard {
    /// The same for two of one cause.
    pub key: u64,
    pub block: u64,
    pub fault: KernelFault,
}

/// What ends a launch early.
pub(crate) enum LaunchStop {
    Fault(Box<KernelFault>),
    /// A thread came to something that is not emulated.
    Unsupported {
        what: String,
        place: Box<KernelFault>,
    },
    /// A preview can't tell how it goes on, or has taken its time.
    Undecided,
    Paused(Box<PausedLaunch>),
}

#[derive(Default)]
pub(crate) struct LaunchOutcome {
    pub stop: Option<LaunchStop>,
    /// The first bad access of each instruction, if the launch is tolerant.
    pub tolerated: Vec<KernelFault>,
    pub hazards: Vec<Hazard>,
    pub footprint: Footprint,
    pub first_non_finite: Option<KernelFault>,
    pub non_finite_stores: Vec<NonFiniteStore>,
    /// What watching for races has cost, and whether that went on to the end.
    pub spent_on_races: u64,
    pub was_watched_whole: bool,
    /// These two are of a preview.
    pub steps: u64,
    pub has_forgotten_global: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl EmulatedLaunch<'_> {
    fn chosen_blocks(&self) -> Option<&[u64]> {
        self.preview.as_ref()?.blocks.as_deref()
    }

    /// How many are run.
    pub(super) fn blocks(&self) -> u64 {
        match self.chosen_blocks() {
            Some(chosen) => chosen.len() as u64,
            None => self.grid.into_iter().map(u64::from).product(),
        }
    }

    pub(super) fn kernel_name(&self) -> &str {
        &self.code.linker().function(self.kernel.function).name
    }

    /// Where a path is in the source, innermost first.
    pub(super) fn stack(&self, path: &LanePath) -> Stack {
        let linker = self.code.linker();
        let mut frames = Vec::new();
        let mut pc = path.pc;
        for frame in path.frame.chain().take(MOST_STACK_FRAMES) {
            let id = frame.routine.function;
            let instruction = frame.routine.operations[pc as usize].instruction as usize;
            let module = linker.module_of(id);
            frames.extend(module.source_frames(linker.function(id), instruction));
            if let Some(caller) = &frame.caller {
                pc = caller.pc;
            }
        }
        frames.truncate(MOST_STACK_FRAMES);
        Stack(frames)
    }

    pub(super) fn threads_per_block(&self) -> u32 {
        self.block.into_iter().product()
    }

    pub(super) fn block_index(&self, number: u64) -> [u32; 3] {
        if self.cluster.is_some() {
            return self.index_of_clustered(number);
        }
        let in_grid = self
            .chosen_blocks()
            .map_or(number, |chosen| chosen[number as usize]);
        coordinates(in_grid, self.grid)
    }

    pub(super) fn thread_index(&self, warp: u32, lane: usize) -> [u32; 3] {
        coordinates(32 * u64::from(warp) + lane as u64, self.block)
    }
}

/// A number as x, y and z.
pub(super) fn coordinates(number: u64, size: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = size.map(u64::from);
    let x = number % width;
    let y = number / width % height;
    let z = number / width / height;
    [x as u32, y as u32, z as u32]
}
