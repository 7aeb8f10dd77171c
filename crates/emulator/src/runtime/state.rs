//! All that the emulated runtime remembers.

use std::collections::{HashMap, VecDeque};

use std::rc::Rc;
use std::time::Instant;

use cuwhy_cuda::{
    Address, Array, Bytes, DeviceProfile, Error, Event, Executable, Graph, KernelHandle, Node,
    OtherHandle, Stream,
};
use cuwhy_evidence::KernelFault;
use cuwhy_ptx::ir::PtxModule;

use super::arrays::MadeArray;
use super::backlog::{Backlog, JobNumber};
use super::contexts::Contexts;
use super::host::Aftermath;
use super::library::LibraryHandles;
use super::repeats::Repeats;
use super::work::{PendingLaunch, StreamWork};
use crate::code::{Engine, LoadedCode, LoadedKernel};
use crate::execute::NonFiniteStore;
use crate::hazards::ProcessHazards;
use crate::heap::Heap;
use crate::link::FunctionId;
use crate::memory::{Arena, DeviceMemory, GpuNumber, MemoryBlock, Reach};
use crate::os::SharedFile;
use crate::watch::Sampling;

#[derive(Default)]
pub struct Emulator {
    pub(super) phase: Phase,
    pub(super) engine: Engine,
    /// It is chosen at the first call that needs it.
    pub(super) gpu: DeviceProfile,
    pub(super) registry: Registry,
    pub(super) context: DeviceContext,
    /// For device memory, and for what the program can touch too.
    pub(super) arenas: [Option<Arena>; 2],
    pub(super) shared_file: Option<SharedFile>,
    pub(super) threads: HashMap<i32, CallingThread>,
    pub(super) backlog: Backlog,
    pub(super) handle_count: u64,
    pub(super) device_flags: u32,
    pub(super) contexts: Contexts,
    /// The driver's, each with the PTX that it has been given.
    pub(super) linkers: HashMap<OtherHandle, Option<String>>,
    pub(super) libraries: LibraryHandles,
    /// Where the program can read each sentence that it has been given.
    pub(super) texts: HashMap<String, Address>,
    pub(super) text_blocks: Vec<MemoryBlock>,
    /// How many the program can see. It is known once CUDA has started.
    pub(super) gpu_count: u8,
    /// Blocks that have outlived another GPU's reset, which the agent takes to have freed them.
    pub(super) survivors: Vec<u64>,
    /// Beside the first.
    pub more_gpus: u8,
    /// How many permits to queue launches the host has room for.
    pub most_permits: usize,
    /// Every launch is watched whole.
    pub is_deep: bool,
    /// Somebody checks the order of streams.
    pub keeps_footprints: bool,
    pub aftermath: Aftermath,
}

impl Emulator {
    /// CUDA can't be used in the child of a process that has started it.
    pub fn fork(&self) -> Self {
        let phase = match self.phase {
            Phase::Fresh => Phase::Fresh,
            _ => Phase::Unusable(Error::InitializationError),
        };
        Self {
            phase,
            registry: self.registry.clone(),
            is_deep: self.is_deep,
            ..Self::default()
        }
    }

    pub fn forget_thread(&mut self, thread: i32) {
        self.threads.remove(&thread);
    }

    /// The PTX of the binary that defines a kernel, if it has been loaded.
    pub fn modules_with(&self, kernel: &str) -> Vec<&PtxModule> {
        self.context.gpu.code.linker().modules_with(kernel)
    }

    /// A value of 1, 2, 4 or 8 bytes in one of the blocks, as it is now.
    pub fn peek(&self, Address(address): Address, size: u64) -> Option<u64> {
        let window = self.context.memory.containing(address)?.window();
        (window.holds(address, size) && address.is_multiple_of(size))
            .then(|| window.read(address, size))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Fresh,
    Running,
    /// Every call fails with this error.
    Unusable(Error),
}

#[derive(Default)]
pub(super) struct CallingThread {
    pub last_error: Option<Error>,
    pub gpu: GpuNumber,
    pub work: VecDeque<StreamWork>,
    /// The current one is last.
    pub contexts: Vec<OtherHandle>,
}

/// The code and the variables that a program has registered as it started.
#[derive(Clone, Default)]
pub(super) struct Registry {
    pub kernels: HashMap<KernelHandle, RegisteredName>,
    /// The binary of the latest kernel. A program registers its own after those of its libraries.
    pub latest_binary: Option<Address>,
    /// By their stand-ins on the host.
    pub variables: HashMap<Address, RegisteredName>,
    /// By the address of the pointer through which the host reaches each.
    pub managed: Vec<(Address, RegisteredName)>,
}

#[derive(Clone, Copy)]
pub(super) struct RegisteredName {
    /// A binary's handle is the address of its wrapper.
    pub binary: Address,
    /// A C string in the program.
    pub name: Address,
}

/// All that `cudaDeviceReset` destroys, if there is one GPU.
#[derive(Default)]
pub(super) struct DeviceContext {
    /// The GPU that the present call, or the present piece of work, is for.
    pub gpu: GpuState,
    pub other_gpus: Vec<GpuState>,
    pub memory: DeviceMemory,
    pub streams: HashMap<Stream, StreamSettings>,
    pub events: HashMap<Event, EventState>,
    pub graphs: HashMap<Graph, Vec<GraphNode>>,
    pub executables: HashMap<Executable, Vec<GraphNode>>,
    pub captures: Vec<ActiveCapture>,
    pub arrays: HashMap<Array, MadeArray>,
    /// The levels of each mipmapped array.
    pub levels: HashMap<OtherHandle, Vec<Array>>,
    pub samplers_made: u64,
    /// The starts of the registered blocks.
    pub registered: Vec<Address>,
    pub hazards: ProcessHazards,
    pub repeats: Repeats,
    /// The run's first NaN or infinity. The fault is taken once it has been told.
    pub non_finite: Option<(PendingLaunch, Option<KernelFault>)>,
    /// The latest.
    pub non_finite_stores: VecDeque<NonFiniteStore>,
    /// How many pinned and managed blocks there are.
    pub mapped_blocks: u64,
    /// What kernels have printed since the last wait.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// What each GPU has of its own.
#[derive(Default)]
pub(super) struct GpuState {
    pub reach: Reach,
    pub code: LoadedCode,
    pub limits: DeviceLimits,
    pub binaries: HashMap<Address, LoadedBinary>,
    /// Those that were asked of a module by name, each with the module and that name.
    pub module_kernels: HashMap<KernelHandle, (Address, String)>,
    /// What `cudaFuncSetAttribute` has allowed each kernel.
    pub dynamic_shared: HashMap<KernelHandle, Bytes>,
    pub allows_large_clusters: HashMap<KernelHandle, bool>,
    /// Those that kernels have launched, each with its stand-in.
    pub child_kernels: HashMap<FunctionId, (KernelHandle, Rc<LoadedKernel>)>,
    pub sampling: Sampling,
    pub used_memory: Bytes,
    pub sticky_error: Option<Error>,
}

/// `cudaLimit`
pub(super) struct DeviceLimits {
    pub stack: u64,
    pub printf_buffer: u64,
    pub heap: Heap,
    pub pending_launches: u64,
    pub fetch_granularity: u64,
    pub persisting_cache: u64,
}

impl Default for DeviceLimits {
    fn default() -> Self {
        Self {
            stack: 1024,
            printf_buffer: 8_650_752,
            heap: Heap::new(8 << 20),
            pending_launches: 2048,
            fetch_granularity: 64,
            persisting_cache: 9_830_400,
        }
    }
}

pub(super) struct LoadedBinary {
    /// Its number in the linker. `None` if the GPU could not run it.
    pub number: Option<usize>,
    pub architectures: Vec<String>,
    pub ptx_architecture: u32,
    pub register_counts: HashMap<String, u32>,
    pub kernels: HashMap<KernelHandle, Rc<LoadedKernel>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct StreamSettings {
    pub flags: u32,
    pub priority: i32,
    pub gpu: GpuNumber,
}

#[derive(Clone)]
pub(super) struct EventState {
    pub is_timed: bool,
    pub gpu: GpuNumber,
    pub recorded: Option<Instant>,
    /// It has happened once this is no longer in the backlog.
    pub job: Option<JobNumber>,
    pub capture: Option<CapturedPoint>,
}

/// For each stream of a capture: how many of its nodes come before some point.
pub(super) type NodesBefore = HashMap<Stream, u64>;

/// Where in a capture an event was recorded.
#[derive(Clone)]
pub(super) struct CapturedPoint {
    pub graph: Graph,
    pub before: NodesBefore,
}

/// A node can depend only on earlier ones, so running them in the order in which they were added is right.
#[derive(Clone)]
pub(super) struct GraphNode {
    pub handle: Node,
    pub work: Vec<StreamWork>,
}

pub(super) struct ActiveCapture {
    pub graph: Graph,
    /// The one that began it comes first.
    pub streams: Vec<Stream>,
    /// For the present end of each of them.
    pub before: HashMap<Stream, NodesBefore>,
    pub is_relaxed: bool,
    pub thread: i32,
    pub is_invalid: bool,
}
