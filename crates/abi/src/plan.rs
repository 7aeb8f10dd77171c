//! What the agent asks about one variant of one kernel, and what the supervisor answers.

use cuwhy_cuda::{Address, Bytes, OtherHandle};

use crate::kernels::{PARAMETERS, ROOTS};

#[repr(C)]
pub struct Plan {
    pub question: PlanQuestion,
    pub answer: PlanAnswer,
}

#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct PlanQuestion {
    /// The library or module that the kernel is in.
    pub owner: OtherHandle,
    /// A C string.
    pub name: Address,
    pub architecture: u32,
    /// The `compute_` number of the PTX that the driver's own code for the kernel came from.
    pub ptx_architecture: u32,
    /// The most registers that a thread of the copy may have.
    pub registers: u32,
    /// As many as the GPU sets aside for a thread of the original. A kernel that may wait gets no more.
    pub original_registers: u32,
    /// A graph keeps its parameters, so its kernels look all bounds up when they run.
    pub is_for_graph: u32,
    /// It may be more than there is room for.
    pub parameter_count: u32,
    pub parameters: [ParameterPlace; PARAMETERS],
}

/// Where a parameter lies among a kernel's.
#[derive(Clone, Copy)]
#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct ParameterPlace {
    pub offset: u32,
    pub size: u32,
}

/// All zeros but for the number, if the kernel is to run as it is.
#[derive(Default)]
#[cfg_attr(not(agent_image), derive(zerocopy::IntoBytes, zerocopy::Immutable))]
#[repr(C)]
pub struct PlanAnswer {
    /// Counts from 1.
    pub number: u64,
    /// The steps of a [`crate::proof`], if there is one.
    pub proof: Address,
    pub proof_steps: u64,
    /// A mapping for the agent to remove: the code, then the names of the program's variables that it uses, each
    /// ended by a zero.
    pub image: Address,
    pub image_size: Bytes,
    pub code_size: Bytes,
    pub is_compiled: u32,
    /// These two are for the driver's compiler: `CU_JIT_OPTIMIZATION_LEVEL` and `CU_JIT_CACHE_MODE`.
    pub optimisation: u32,
    pub cache_mode: u32,
    /// It may wait for other blocks, other kernels or the CPU.
    pub may_wait: u32,
    pub needs_table: u32,
    pub root_count: u32,
    pub variable_count: u64,
    /// It is the user's kernel, and has PTX.
    pub wants_previews: u32,
    /// Python gives it whole arrays and views, so a pointer into the middle of a piece is meant for that piece.
    pub takes_arrays: u32,
    pub roots: [RootPlace; ROOTS],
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
}

impl PlanAnswer {
    pub fn roots(&self) -> &[RootPlace] {
        self.roots
            .get(..self.root_count as usize)
            .unwrap_or_default()
    }
}
