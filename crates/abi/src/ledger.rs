//! The memory layout that the agent writes and the supervisor reads. It is all 64-bit words, so the supervisor can
//! address any field with `offset_of!`. Both sides come from one executable, so the layout needs no version.

use cuwhy_cuda::{ARGUMENT_WORDS, Address, Bytes};

use crate::blocks::LEAVES;
use crate::imports::Import;
use crate::kernels::{LAUNCHES, LaunchHeader, Mailbox, QUEUED_LAUNCHES, QueuedLaunch};
use crate::pieces::{LAUNCHED_PIECES, LaunchedPiece, PieceShape, PoolKind};
use crate::python;
use crate::repeats::RepeatQueue;
use crate::word::Word;

pub const STACK_DEPTH: usize = 40;
pub const STACKS: usize = 1 << 16;
pub const HISTORY: usize = 256;
pub const MODULES: usize = 2048;
pub const SYMBOLS: usize = 4096;
pub const REGISTERED_KERNELS: usize = 1 << 14;
const HANDLES: usize = 4093;
/// How many of a process's undescribed functions can be watched.
pub const UNDESCRIBED: usize = 1024;
/// More than there are functions whose effect is not followed.
pub const UNFOLLOWED: usize = 32;
pub const ALLOCATOR_WRAPPERS: usize = 32;
/// Under `--emulate`, this takes the place of the junk in a new heap block. As a float it is a NaN.
pub const UNSET_WORD: u32 = 0xfff5_a5c3;
/// How many launches of unchecked kernels with a freed block are looked into.
pub const STALE_ARGUMENTS: u64 = 8;

/// Exported symbols that the supervisor looks up in the agent.
pub mod symbol {
    pub const LEDGER: &str = "CUWHY_LEDGER";
    /// Where a patched function arrives, with the address of its [`super::Hook`] in `r11`.
    pub const ENTRY: &str = "cuwhy_entry";
    /// A breakpoint, then a return. Its first argument is a [`Request`](crate::request::Request).
    pub const REQUEST: &str = "cuwhy_request";
    /// One load, then a return. If the load faults, the supervisor makes it return 0.
    pub const PEEK: &str = "cuwhy_peek";
    /// A system call instruction, for the supervisor to step over.
    pub const SYSCALL: &str = "cuwhy_syscall";
    /// Takes the place of the function that the loader calls when its libraries change.
    pub const LOADER_EVENT: &str = "cuwhy_loader_event";
    /// Ends the process with the status that it is given.
    pub const END_RUN: &str = "cuwhy_end_run";
    /// What the driver is to call in place of `vfprintf`.
    pub const DRIVERS_VFPRINTF: &str = "cuwhy_drivers_vfprintf";
    /// For the slots of NVTX's memory extension, from that of `nvtxMemHeapUnregister` on.
    pub const NVTX_MEMORY: [&str; 5] = [
        "cuwhy_heap_reset",
        "cuwhy_heap_reset",
        "cuwhy_regions_register",
        "cuwhy_regions_resize",
        "cuwhy_regions_unregister",
    ];
}

/// Lies beside each patched function's trampoline.
#[repr(C)]
pub struct Hook {
    pub original: u64,
    /// A [`Callee`](cuwhy_cuda::Callee) or a [`LibraryCall`](crate::libraries::LibraryCall). For an undescribed
    /// function it is instead the address of a word to set, which is larger than any of those.
    pub function: u64,
}

#[repr(C)]
pub struct SafeRange {
    pub start: Word,
    pub end: Word,
}

impl SafeRange {
    pub fn covers(&self, start: Address, length: Bytes) -> bool {
        self.start.get() <= start.0 && start.0.saturating_add(length.0) <= self.end.get()
    }
}

#[repr(C)]
pub struct LedgerModule {
    pub code: SafeRange,
    pub eh_frame_hdr: Word,
}

#[repr(C)]
pub struct LedgerCall {
    /// Counts the process's calls from 1.
    pub sequence: Word,
    /// A [`Callee`](cuwhy_cuda::Callee).
    pub function: Word,
    pub stack: Word,
    pub result: Word,
    pub arguments: [Word; ARGUMENT_WORDS],
}

/// In thread-local storage.
#[repr(C)]
pub struct LedgerThread {
    /// The stack pointer at the outermost CUDA call in progress, or 0. Calls below it are that call's own doing.
    pub outer_stack_pointer: Word,
    pub call: LedgerCall,
    /// Asked of the driver when an allocation runs out of memory.
    pub free_bytes: Word,
    pub total_bytes: Word,
    /// Of a kernel whose launch has failed: the most threads, its registers, and its static and dynamic shared memory.
    pub kernel_limits: [Word; 4],
    pub is_in_own_call: Word,
    /// The sequence of the last call for which the request `Ordered` was made early, by its launch.
    pub told_call: Word,
    /// While `free` works on an address that is no live block's.
    pub unknown_free: Word,
    /// 0 until the request `CheckStack` has been made.
    pub stack_floor: Word,
    /// While a framework makes an array.
    pub coming_shape: PieceShape,
    /// The latest of CuPy's arrays.
    pub new_array: Word,
    /// The latest addresses of tensors that were asked for since the thread's last launch.
    pub operands: [Word; 8],
    pub operand_count: Word,
}

/// A stream, an event, an executable graph or an array. One that shares its place with a later one is forgotten.
#[repr(C)]
pub struct LedgerHandle {
    pub value: Word,
    pub created: Word,
    pub destroyed: Word,
    /// How many resets came before it.
    pub resets: Word,
    /// Of an array; 0 if it is not known.
    pub element_size: Word,
}

#[repr(C)]
pub struct RegisteredKernel {
    pub stand_in: Word,
    /// The runtime's handle, which points to the address of the binary's wrapper.
    pub binary: Word,
}

pub fn handle_place(value: u64) -> usize {
    value as usize % HANDLES
}

/// A distinct call stack, and what is known about the calls made from it.
#[repr(C)]
pub struct LedgerStack {
    pub function: Word,
    /// Return addresses, innermost first, padded with zeros.
    pub frames: [Word; STACK_DEPTH],
    /// The stack that allocated the heap block whose address this call overwrote with its own result.
    pub replaced_heap_block: Word,
    pub hash: Word,
    pub uses: Word,
    /// Of CUDA's blocks: how many it has allocated, how many of those are live, and their size.
    pub allocations: Word,
    pub live_blocks: Word,
    pub live_bytes: Word,
    /// A pool has announced pieces in one of them.
    pub holds_pieces: Word,
    pub reported_error: Word,
    pub reported_generation: Word,
    pub questions: Word,
    pub suspicions: Word,
    pub approved: [SafeRange; 4],
}

#[repr(C)]
pub struct BlockTable {
    pub largest: Word,
    /// Addresses of the leaves, or 0.
    pub leaves: [Word; LEAVES],
}

/// Lives in the program's private memory, so a forked child starts with its own true copy.
#[repr(C)]
pub struct Ledger {
    // Written by the supervisor.
    pub watch_calls: Word,
    pub watch_heap: Word,
    pub emulates: Word,
    pub checks_kernels: Word,
    /// `CUDA_LAUNCH_BLOCKING` is set.
    pub launches_block: Word,
    /// With `--deep`: each launch is waited for, so that a fault is known to be its own.
    pub awaits_launches: Word,
    /// A node that would overrun memory is in a graph, which may yet be changed or never be launched.
    pub watches_graphs: Word,
    /// The process was forked from one that had used CUDA, so any call may fail.
    pub is_forked: Word,
    /// The answer to the request `KernelFault`.
    pub must_end: Word,
    /// The minor version of Python, and the address of `PyGILState_GetThisThreadState`.
    pub python: [Word; 2],
    /// An array of [`PreparedPlan`](crate::plan::PreparedPlan)s, and its length.
    pub prepared_plans: [Word; 2],
    /// How many of the queued launches it has taken.
    pub taken_launches: Word,
    pub imports: [Word; Import::ALL.len()],
    /// Changes when a library is unloaded, which outdates cached unwinding rules.
    pub module_generation: Word,
    pub module_count: Word,
    /// The address of `cuMemGetInfo`, or 0.
    pub memory_info: Word,
    /// The code of each `operator new`: a block is credited to that function's caller.
    pub allocator_wrappers: [SafeRange; ALLOCATOR_WRAPPERS],
    pub modules: [LedgerModule; MODULES],

    // Written by both.
    /// Each call that orders work is told, while any are left.
    pub tells_of_order: Word,
    pub ordered_calls_left: Word,
    /// Set for a pool whose pieces can't be relied on.
    pub unfollowed_pools: [Word; PoolKind::ALL.len()],

    pub repeats: RepeatQueue,

    // Written by the agent.
    /// A call has ordered work, and was not recorded.
    pub has_unseen_order: Word,
    /// Calls that add a callback, and have not been told yet. Their callbacks may have run already.
    pub untold_callbacks: Word,
    pub calls: Word,
    pub launches: Word,
    pub failures: Word,
    pub unchecked_copies: Word,
    /// Copies that looked too long, from a call site that had been asked about enough.
    pub unchecked_suspects: Word,
    /// Copies between a pointer and an array whose elements are of unknown size.
    pub unsized_array_copies: Word,
    /// Each is set when the function that the supervisor has given its place is called.
    pub undescribed_calls: [Word; UNDESCRIBED],
    /// The functions with an effect that is not followed, of those that were called.
    pub unfollowed_calls: [Word; UNFOLLOWED],
    /// CUDA calls for whose stacks there was no room.
    pub lost_stacks: Word,
    /// Counts the distinct failures that were reported.
    pub failure_generation: Word,
    pub driver_version: Word,
    pub failed_heap_size: Word,
    /// These three are stacks.
    pub failed_heap_call: Word,
    pub first_call: Word,
    pub last_reset: Word,
    pub resets: Word,
    pub handles: [LedgerHandle; HANDLES],
    /// From the thread pointer to that thread's [`LedgerThread`]; 0 until the first call.
    pub thread_offset: Word,
    pub stack_count: Word,
    /// The host stand-ins of `__device__` and `__constant__` variables; the latest ones, if there are too many.
    pub symbol_count: Word,
    pub symbols: [Word; SYMBOLS],
    /// Of CUDA 11's runtime, whose loading of code is not seen; the latest ones, if there are too many.
    pub registered_kernel_count: Word,
    pub registered_kernels: [RegisteredKernel; REGISTERED_KERNELS],
    pub kernel_errors: Word,
    pub unplanned_launches: Word,
    /// Launches in which a pointer could not be told from one past the end of the block before.
    pub launches_between_blocks: Word,
    /// Launches that needed the table of bounds after it had run out of room.
    pub launches_with_full_table: Word,
    /// Graphs that were launched while the table of bounds was behind.
    pub stale_graph_launches: Word,
    pub stale_arguments: Word,
    pub has_pieces: Word,
    /// Pieces for which there was no room.
    pub lost_pieces: Word,
    /// The launch that was being waited for when the GPU faulted.
    pub faulted_launch: Word,
    /// How many launches are known to be over.
    pub finished_launches: Word,
    /// The stream that all the others are in, or all ones.
    pub busy_stream: Word,
    /// Launches, and kernels that were put in graphs. The place of each is its number modulo the length.
    pub launch_count: Word,
    pub launch_ring: [LaunchHeader; LAUNCHES],
    /// A ring too. A launch that is left out of it sets `has_untold_launch`.
    pub queued_launch_count: Word,
    pub queued_launches: [QueuedLaunch; QUEUED_LAUNCHES],
    pub has_untold_launch: Word,
    pub node_count: Word,
    pub nodes: [LaunchHeader; LAUNCHES],
    pub mailbox: Mailbox,
    /// A ring, like that of the launches.
    pub launched_piece_count: Word,
    pub launched_pieces: [LaunchedPiece; LAUNCHED_PIECES],
    /// Finished calls; a call's place is its sequence modulo the length.
    pub history: [LedgerCall; HISTORY],
    pub stacks: [LedgerStack; STACKS],
    /// For each of those stacks, Python's frames up to the first with no code. They are [sealed](python::Layout::seal).
    pub python_stacks: [[[Word; 2]; python::DEPTH]; STACKS],
    pub heap: BlockTable,
    pub cuda: BlockTable,
}
