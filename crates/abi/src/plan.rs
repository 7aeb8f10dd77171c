//! What the agent asks about one variant of one kernel, and what the supervisor answers.

use cuwhy_cuda::{Address, Bytes, OtherHandle};

use crate::kernels::{PARAMETERS, ROOTS};
use crate::proof::ProofParts;

/// How many plans may be [`PreparedPlan`]s.
pub const PREPARED_PLANS: usize = 128;

#[cfg_attr(not(agent_image), derive(zerocopy::IntoBytes, zerocopy::Immutable))]
#[repr(C)]
pub struct Plan {
    pub question: PlanQuestion,
    pub answer: PlanAnswer,
}

/// A plan that is handed over before it is asked for, since the last run of the same command needed it.
#[cfg_attr(not(agent_image), derive(zerocopy::IntoBytes, zerocopy::Immutable))]
#[repr(C)]
pub struct PreparedPlan {
    /// A library, and its module. They are filled in when its code is loaded.
    pub owners: [OtherHandle; 2],
    pub plan: Plan,
    pub copy: CopyAnswer,
}

#[cfg_attr(
    not(agent_image),
    derive(Clone, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
#[repr(C)]
pub struct PlanQuestion {
    /// The library or module that the kernel is in.
    pub owner: OtherHandle,
    /// A C string.
    pub name: Address,
    pub architecture: u32,
    /// The `compute_` number of the PTX that the driver's own code for the kernel came from.
    pub ptx_architecture: u32,
    /// Of a thread of the original.
    pub original_registers: u32,
    /// The most that a thread can have in a block of the launch's size. See [`register_room`].
    pub register_room: u32,
    /// A graph keeps its parameters, so its kernels look all bounds up when they run.
    pub is_for_graph: u32,
    /// It may be more than there is room for.
    pub parameter_count: u32,
    pub parameters: [ParameterPlace; PARAMETERS],
}

/// Where a parameter lies among a kernel's.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(
    not(agent_image),
    derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
#[repr(C)]
pub struct ParameterPlace {
    pub offset: u32,
    pub size: u32,
}

/// All zeros but for the number, if the kernel is to run as it is.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(agent_image), derive(zerocopy::IntoBytes, zerocopy::Immutable))]
#[repr(C)]
pub struct PlanAnswer {
    /// Counts from 1.
    pub number: u64,
    /// The steps of a [`crate::proof`], if there is one.
    pub proof: Address,
    pub proof_steps: u64,
    /// A checked copy can be asked for.
    pub has_copies: u32,
    /// It may wait for other blocks, other kernels or the CPU.
    pub may_wait: u32,
    /// With all of its checks.
    pub needs_table: u32,
    pub root_count: u32,
    /// It is the user's kernel, and has PTX.
    pub wants_previews: u32,
    /// Python gives it whole arrays and views, so a pointer into the middle of a piece is meant for that piece.
    pub takes_arrays: u32,
    pub roots: [RootPlace; ROOTS],
}

/// A checked copy of a kernel. The agent asks for one with the parts of the proof that have failed in `checked`.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(agent_image),
    derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
#[repr(C)]
pub struct CopyAnswer {
    /// Counts from 1. It stays 0 if there is no copy.
    pub number: u64,
    /// The parts of the proof whose accesses it checks.
    pub checked: ProofParts,
    /// A mapping for the agent to remove: the code, then the names of the program's variables that it uses, each
    /// ended by a zero.
    pub image: Address,
    pub image_size: Bytes,
    pub code_size: Bytes,
    pub variable_count: u64,
    /// It is being compiled, and is to be asked for again.
    pub is_pending: u32,
    /// A [`CodeForm`].
    pub form: u32,
    /// These three are for the driver's compiler: `CU_JIT_MAX_REGISTERS`, `CU_JIT_OPTIMIZATION_LEVEL` and
    /// `CU_JIT_CACHE_MODE`.
    pub registers: u32,
    pub optimisation: u32,
    pub cache_mode: u32,
    pub needs_table: u32,
}

/// How far a copy's code has come. The first two are numbered as `CUjitInputType` has them.
#[derive(Clone, Copy, PartialEq)]
pub enum CodeForm {
    /// Machine code that has yet to be linked.
    Object = 0,
    Ptx = 1,
    Linked = 2,
}

impl CopyAnswer {
    pub const NONE: Self = Self {
        number: 0,
        checked: ProofParts::NONE,
        image: Address::NULL,
        image_size: Bytes::ZERO,
        code_size: Bytes::ZERO,
        variable_count: 0,
        is_pending: 0,
        form: 0,
        registers: 0,
        optimisation: 0,
        cache_mode: 0,
        needs_table: 0,
    };
}

pub const MOST_REGISTERS: u32 = 255;

/// The most registers that each of a block's threads can have. Blocks of similar sizes get the same.
#[inline(always)]
pub fn register_room(threads: u64) -> u32 {
    const REGISTERS_PER_BLOCK: u32 = 65_536;
    let threads = threads.clamp(256, 1024) as u32;
    MOST_REGISTERS.min(REGISTERS_PER_BLOCK >> threads.next_power_of_two().ilog2())
}

/// A pointer among a kernel's parameters whose bounds its checked copy is given.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(agent_image), derive(zerocopy::IntoBytes, zerocopy::Immutable))]
#[repr(C)]
pub struct RootPlace {
    pub parameter: u32,
    /// Within that parameter.
    pub offset: u32,
}

impl PlanQuestion {
    /// `None` if there are too many.
    pub fn parameters(&self) -> Option<&[ParameterPlace]> {
        self.parameters.get(..self.parameter_count as usize)
    }

    /// Their owners and names are not compared.
    pub fn is_like(&self, other: &Self) -> bool {
        let numbers = |own: &Self| {
            [
                own.architecture,
                own.ptx_architecture,
                own.original_registers,
                own.register_room,
                own.is_for_graph,
            ]
        };
        numbers(self) == numbers(other) && self.parameters() == other.parameters()
    }
}

impl PlanAnswer {
    pub fn roots(&self) -> &[RootPlace] {
        self.roots
            .get(..self.root_count as usize)
            .unwrap_or_default()
    }
}
