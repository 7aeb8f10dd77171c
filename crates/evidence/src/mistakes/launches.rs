//! Launches that a GPU does not take.

use cuwhy_cuda::{Bytes, DeviceAttribute, H100};

use super::overruns::OutOfBounds;
use crate::{Launch, Location};

/// A grid's or a block's sizes in x, y and z.
pub type Dimensions = [Option<u32>; 3];

pub const MOST_THREADS: u32 = limit(DeviceAttribute::MaxThreadsPerBlock);
pub const MOST_THREADS_IN_Z: u32 = limit(DeviceAttribute::MaxBlockDimZ);
pub const MOST_BLOCKS: [u32; 3] = [
    limit(DeviceAttribute::MaxGridDimX),
    limit(DeviceAttribute::MaxGridDimY),
    limit(DeviceAttribute::MaxGridDimZ),
];
/// What a block may have unless the program asks for more.
pub const USUAL_SHARED: Bytes = Bytes(limit(DeviceAttribute::MaxSharedMemoryPerBlock) as u64);
/// The most that a block gets on request.
pub const MOST_SHARED: Bytes = Bytes(limit(DeviceAttribute::MaxSharedMemoryPerBlockOptin) as u64);

/// No GPU allows a launch more than an H100 does.
const fn limit(attribute: DeviceAttribute) -> u32 {
    H100.attribute(attribute) as u32
}

#[derive(Clone, Debug, PartialEq)]
pub struct RefusedLaunch {
    pub kernel: String,
    pub line: Option<Location>,
    pub sizes: LaunchSizes,
    pub broken: BrokenLimit,
}

/// A kernel uses an `extern __shared__` array, and its launch gives that no bytes at all.
#[derive(Clone, Debug, PartialEq)]
pub struct NoSharedMemory {
    pub access: OutOfBounds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaunchSizes {
    pub grid: Dimensions,
    pub block: Dimensions,
    pub dynamic_shared: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BrokenLimit {
    NoBlocks,
    NoThreads,
    Threads {
        most: u32,
    },
    ThreadsInZ,
    Blocks,
    /// `own` is what the kernel's `__shared__` variables take besides.
    Shared {
        most: Bytes,
        own: Bytes,
    },
}

impl LaunchSizes {
    pub fn of_launch(launch: &Launch) -> Self {
        Self {
            grid: launch.grid.map(Some),
            block: launch.block.map(Some),
            dynamic_shared: Some(launch.dynamic_shared),
        }
    }

    /// In a block, with 1 for a size that is not known.
    pub fn least_threads(&self) -> i128 {
        self.block.into_iter().flatten().map(i128::from).product()
    }

    /// The first limit that the known sizes break. The kernel decides how many threads and how much
    /// shared memory it may have.
    pub fn broken_limit(
        &self,
        most_threads: u32,
        most_shared: Bytes,
        own_shared: Bytes,
    ) -> Option<BrokenLimit> {
        let has_too_many_blocks = (0..3).any(|axis| self.grid[axis] > Some(MOST_BLOCKS[axis]));
        if self.grid.contains(&Some(0)) {
            Some(BrokenLimit::NoBlocks)
        } else if self.block.contains(&Some(0)) {
            Some(BrokenLimit::NoThreads)
        } else if self.least_threads() > most_threads.into() {
            Some(BrokenLimit::Threads { most: most_threads })
        } else if self.block[2] > Some(MOST_THREADS_IN_Z) {
            Some(BrokenLimit::ThreadsInZ)
        } else if has_too_many_blocks {
            Some(BrokenLimit::Blocks)
        } else if self.dynamic_shared > Some(most_shared) {
            Some(BrokenLimit::Shared {
                most: most_shared,
                own: own_shared,
            })
        } else {
            None
        }
    }
}
