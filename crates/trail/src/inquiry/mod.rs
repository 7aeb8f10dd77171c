//! One look into one fault.

mod calls;
mod crashes;
mod kernels;
mod launches;
mod lines;
mod memory;
mod origins;
mod pointers;
mod strays;

use std::ops::Range;
use std::rc::Rc;

use cuwhy_debuginfo::{CodeAddress, Line, MachineFrame, Space};
use cuwhy_evidence::{Address, Frame, Location, LostBecause};
use cuwhy_ptx::ir::PtxModule;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::lines::UsersLine;
pub(crate) use self::origins::split_address;
pub use self::strays::PointersPast;
use crate::graph::{CodeSpot, Graph, GraphMark, Node, NodeId};
use crate::history::History;
use crate::host::Follower;
use crate::kernel::{KernelCode, LaunchValues};

/// The stopped thread, and its process.
pub trait Surroundings {
    fn thread(&self) -> i32;
    fn space(&self) -> Space<'_>;
    /// Innermost first.
    fn machine_frames(&self) -> &[MachineFrame];
    /// The functions at an address, innermost first.
    fn frames_at(&self, address: CodeAddress) -> Vec<Frame>;
    /// `owner` is any address in the module whose line it is.
    fn location_of(&self, line: &Line, owner: u64) -> Option<Location>;
    /// Completes a frame as PTX has it.
    fn frame_on_gpu(&self, frame: &Frame) -> Frame;
    /// Why nothing was followed, if so.
    fn why_not_followed(&self) -> Option<LostBecause>;
}

/// The GPU, or the emulator.
pub trait KernelSource {
    /// All the modules of the binary that defines a kernel.
    fn modules_with(&self, kernel: &str) -> Vec<&PtxModule>;
    /// `None` also where the memory has gone with the kernel's context.
    fn peek(&self, address: Address, size: u64) -> Option<u64>;
}

/// Which thread made a load on the GPU.
#[derive(Clone)]
struct Reader {
    launch: Rc<LaunchValues>,
    block: [u32; 3],
    /// The thread may only stand for the real one, which then read at another address.
    is_address_sure: bool,
}

pub struct Inquiry<'a> {
    follower: &'a mut Follower,
    pub(crate) around: &'a dyn Surroundings,
    kernels: Option<&'a dyn KernelSource>,
    pub(crate) code: KernelCode<'a>,
    /// The follower gets its graph and its history back as they were.
    mark: GraphMark,
    followed_calls: usize,
    changed: Vec<(NodeId, Node)>,
    /// The CPU's stores, by each eight bytes that they touch, oldest first.
    stores: FxHashMap<u64, Vec<NodeId>>,
    indexed_until: NodeId,
    linked: FxHashSet<NodeId>,
    readers: FxHashMap<NodeId, Reader>,
    launches: FxHashMap<usize, Option<Rc<LaunchValues>>>,
    /// A kernel that takes a lambda has one name on the CPU and another on the GPU.
    kernels_by_stand_in: FxHashMap<u64, usize>,
    writers_found: usize,
    /// The nodes of threads and turns that only stand for the real ones.
    stand_ins: Vec<Range<NodeId>>,
    given_frames: Vec<Vec<Frame>>,
    frames: FxHashMap<CodeSpot, Rc<[Frame]>>,
}

impl<'a> Inquiry<'a> {
    pub fn new(
        follower: &'a mut Follower,
        around: &'a dyn Surroundings,
        kernels: Option<&'a dyn KernelSource>,
    ) -> Self {
        Self {
            mark: follower.record.graph.mark(),
            followed_calls: follower.record.history.calls.len(),
            follower,
            around,
            kernels,
            code: KernelCode::default(),
            changed: Vec::new(),
            stores: FxHashMap::default(),
            indexed_until: NodeId::FIRST,
            linked: FxHashSet::default(),
            readers: FxHashMap::default(),
            launches: FxHashMap::default(),
            kernels_by_stand_in: FxHashMap::default(),
            writers_found: 0,
            stand_ins: Vec::new(),
            given_frames: Vec::new(),
            frames: FxHashMap::default(),
        }
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.follower.record.graph
    }

    pub(crate) fn graph_mut(&mut self) -> &mut Graph {
        &mut self.follower.record.graph
    }

    pub(crate) fn history(&self) -> &History {
        &self.follower.record.history
    }

    /// Whether its value is not the one that the run had.
    pub(crate) fn is_sample(&self, node: NodeId) -> bool {
        self.stand_ins.iter().any(|nodes| nodes.contains(&node))
    }

    /// Whether a kernel's thread read it from memory that it had not written itself.
    pub(crate) fn is_outside_load(&self, node: NodeId) -> bool {
        self.readers.contains_key(&node)
    }

    pub(crate) fn value(&self, node: NodeId) -> Option<u64> {
        self.graph()[node].value
    }
}

impl Drop for Inquiry<'_> {
    fn drop(&mut self) {
        let record = &mut self.follower.record;
        for (id, node) in self.changed.drain(..).rev() {
            record.graph[id] = node;
        }
        record.graph.go_back_to(self.mark);
        record.history.calls.truncate(self.followed_calls);
    }
}
