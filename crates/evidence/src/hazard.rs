//! Mistakes that spoil results and stop nothing: races, misused barriers and unset values.

use cuwhy_cuda::{Address, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Call, Frame, KernelAccess, Location, Object, Place, Slip, Stack};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryAction {
    Read,
    Write,
    Atomic,
    /// An atomic operation that only its own block heeds.
    BlockAtomic,
    /// A write by an asynchronous copy that has not been waited for.
    PendingCopy,
}

/// How far two threads are from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Apart {
    Same,
    Lanes,
    Warps,
    Blocks,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadAction {
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub stack: Stack,
    pub action: MemoryAction,
}

/// The fault's own thread makes the later access.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataRace {
    pub access: KernelAccess,
    pub action: MemoryAction,
    pub earlier: ThreadAction,
    pub apart: Apart,
    /// The later thread has read an atomic's result in between, so probably only a fence is missing.
    pub follows_a_flag: bool,
    /// The other thread has run ahead: from their last barrier, the code comes to the fault's access first.
    pub is_overtaken: bool,
    /// The thread that reads goes on to store at the same address, as `+=` does.
    pub is_update: bool,
}

/// The fault is at a barrier that only some of a block's threads have reached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnevenBarrier {
    pub arrived: u32,
    pub others: AbsentThreads,
    /// The test that decides who reaches it.
    pub branch: Stack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AbsentThreads {
    WaitingAt(Stack),
    /// They have left the loop, and what they stored in an earlier turn is read here again.
    StaleAt(Stack),
}

/// The fault is at a shuffle, whose result from a lane that took no part has been used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AbsentLane {
    pub lane: u32,
    pub source: u32,
    pub mask: u32,
    pub branch: Stack,
}

/// Memory that was read before anything had been stored in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnsetSource {
    pub address: Address,
    /// Set if only kernels know it. Otherwise see `place`.
    pub object: Option<Object>,
    pub place: Place,
    /// The kernel that read it, and where. They are empty if it was only copied.
    pub kernel: String,
    pub read: Stack,
    /// The last fill or copy from the start of its block, which ended before it, and its length.
    pub short_fill: Option<(Box<Call>, Bytes)>,
    /// The bytes round the address that were unset as well, counted from the start of their memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stretch: Option<std::ops::Range<u64>>,
    /// Set if a helper made the block, and other blocks for other lines: the line that asked for this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocated_for: Option<Location>,
}

impl UnsetSource {
    /// A stretch is followed for this many bytes to each side.
    pub const STRETCH_REACH: u64 = 1 << 20;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnsetUsage {
    Test,
    Address,
}

/// The CPU has read a result that is made from unset memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnsetResult {
    pub stack: Stack,
    pub download: Stack,
    pub source: UnsetSource,
    /// The change to a kernel's index after which the memory would have been stored to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slip: Option<Slip>,
}

/// A NaN or an infinity that has been downloaded, and the operation that first made one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NonFinite {
    /// These three are for showing.
    pub result: String,
    pub operation: String,
    pub operands: Vec<String>,
    pub download: Stack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamActor {
    Kernel(String),
    /// A copy, a fill or a release, by its function.
    Call(String),
    /// One of PyTorch's, whose kernels are not looked into.
    Operation,
    Cpu,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamAccess {
    pub actor: StreamActor,
    pub writes: bool,
    pub releases: bool,
    /// Of the call, or of the CPU's access.
    pub stack: Stack,
    pub in_kernel: Stack,
    /// Where its stream was created. `None` for a default stream, and for the CPU.
    pub stream: Option<Stack>,
}

/// Two pieces of work that touch the same bytes, and that nothing orders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamRace {
    pub earlier: StreamAccess,
    pub later: StreamAccess,
    pub place: Place,
    pub is_within_a_graph: bool,
}

impl UnevenBarrier {
    pub(crate) fn frames_mut(&mut self) -> impl Iterator<Item = &mut Frame> {
        let (AbsentThreads::WaitingAt(others) | AbsentThreads::StaleAt(others)) = &mut self.others;
        others.0.iter_mut().chain(&mut self.branch.0)
    }
}
