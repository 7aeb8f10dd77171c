//! What a launch is given, and what comes of it.

use cuwhy_evidence::KernelFault;

use crate::code::{LoadedCode, LoadedKernel};
use crate::heap::Heap;
use crate::memory::{Arena, DeviceMemory};

pub(crate) struct EmulatedLaunch<'a> {
    pub code: &'a LoadedCode,
    pub memory: &'a DeviceMemory,
    pub arenas: &'a [Option<Arena>; 2],
    pub heap: &'a Heap,
    pub kernel: &'a LoadedKernel,
    /// No size of the grid or the block is 0, and a block has at most 1,024 threads.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u64,
    pub parameters: &'a [u8],
    pub stack_limit: u64,
    /// The address of a cooperative launch's workspace.
    pub workspace: u64,
    /// A bad access is noted, reads as 0 and writes nothing, and the kernel goes on.
    pub is_tolerant: bool,
}

/// What ends a launch early.
pub(crate) enum LaunchStop {
    Fault(Box<KernelFault>),
    /// A thread came to something that is not emulated.
    Unsupported {
        what: String,
        place: Box<KernelFault>,
    },
}

#[derive(Default)]
pub(crate) struct LaunchOutcome {
    pub stop: Option<LaunchStop>,
    /// The first bad access of each instruction, if the launch is tolerant.
    pub tolerated: Vec<KernelFault>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl EmulatedLaunch<'_> {
    pub(super) fn blocks(&self) -> u64 {
        self.grid.into_iter().map(u64::from).product()
    }

    pub(super) fn threads_per_block(&self) -> u32 {
        self.block.into_iter().product()
    }

    pub(super) fn block_index(&self, number: u64) -> [u32; 3] {
        coordinates(number, self.grid)
    }

    pub(super) fn thread_index(&self, warp: u32, lane: usize) -> [u32; 3] {
        coordinates(32 * u64::from(warp) + lane as u64, self.block)
    }
}

/// A number as x, y and z.
fn coordinates(number: u64, size: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = size.map(u64::from);
    let x = number % width;
    let y = number / width % height;
    let z = number / width / height;
    [x as u32, y as u32, z as u32]
}
