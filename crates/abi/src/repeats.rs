//! Launches that the emulator lets the agent queue. A stop costs far more than a tiny kernel does, and a launch is
//! not expected to have run before the next call of another kind.

use cuwhy_cuda::Callee;
use cuwhy_cuda::effect::LaunchShape;

use crate::Word;

pub const PERMITS: usize = 8;
pub const QUEUED_REPEATS: usize = 256;
/// Each parameter starts a new word.
pub const PARAMETER_WORDS: usize = 24;

#[repr(C)]
pub struct RepeatQueue {
    /// These three are written by the supervisor.
    pub permit_count: Word,
    pub taken: Word,
    pub permits: [Permit; PERMITS],
    /// A ring.
    pub count: Word,
    pub repeats: [Repeat; QUEUED_REPEATS],
}

/// For launches that differ only in their parameters from one that was accepted.
#[repr(C)]
pub struct Permit {
    pub identity: [Word; 9],
    /// In bytes, for each parameter, and then zeros.
    pub sizes: [Word; PARAMETER_WORDS],
}

#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct Repeat {
    pub permit: Word,
    pub sequence: Word,
    pub stack: Word,
    pub parameters: [Word; PARAMETER_WORDS],
}

pub fn identity_of(callee: Callee, kernel: u64, shape: LaunchShape) -> [u64; 9] {
    let [grid_x, grid_y, grid_z] = shape.grid.map(u64::from);
    let [x, y, z] = shape.block.map(u64::from);
    [
        kernel,
        callee.to_word(),
        grid_x,
        grid_y,
        grid_z,
        x,
        y,
        z,
        shape.dynamic_shared.0,
    ]
}
