//! What was observed in a run, as plain data. Capture writes it, and the rules read nothing else.

mod call;
mod code;
mod contain;
mod crash;
mod hazard;
mod inspection;
mod kernel;
mod memory;
pub mod mistakes;
mod moment;
mod stray;
mod trail;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use call::{
    Argument, ArgumentFault, Call, Failure, LibraryFault, MemoryHolder, Operand, OperandShape,
    Output, RefusedArgument, ResultUse, Role, StaleHandle,
};
pub use code::{Frame, Location, Source, Stack, file_name};
pub use contain::{Work, contain};
pub use crash::{
    Access, Crash, Exception, Origin, Pointer, Signal, StackOverflow, StackUser, Table, Trigger,
};
pub use cuwhy_cuda::{Address, Bytes, DeviceAddress, HostAddress, Memory, Side};
pub use hazard::{
    AbsentLane, AbsentThreads, Apart, DataRace, MemoryAction, NonFinite, StreamAccess, StreamActor,
    StreamRace, ThreadAction, UnevenBarrier, UnsetResult, UnsetSource, UnsetUsage,
};
pub use inspection::{Approach, GpuTargets, Incident, InspectedBinary, Inspection};
pub use kernel::{
    Holder, KernelAccess, KernelFault, KernelLanguage, KernelLimits, Launch, Object, ObjectKind,
    Parameter, ParameterKind, PrintedAssert, Problem, SamplerFault,
};
pub use memory::{ArrayShape, Block, Elements, Piece, Place, PoolOwner, Storage, Variable};
pub use moment::{Local, Moment, StuckThreads};
pub use stray::StrayAccess;
pub use trail::{
    LostBecause, NamedValue, OriginMaking, Slip, SlipChange, StepDeed, StepValue, ThreadNumber,
    Trail, TrailEnd, TrailStep, TrailTopic, ValueOrigin,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub program: String,
    pub ending: Ending,
    /// Only those in which something went wrong, in the order in which they ended.
    pub processes: Vec<Process>,
    pub totals: Totals,
    #[serde(default)]
    pub was_emulated: bool,
    /// Why cuwhy could not go on with the run.
    #[serde(default)]
    pub abandoned: Option<String>,
    /// After how many seconds cuwhy ended it.
    #[serde(default)]
    pub timed_out: Option<f64>,
    pub gaps: Vec<Gap>,
    /// The user's files that the evidence points into, by [`Location::file`].
    pub sources: BTreeMap<String, Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exited(u8),
    Signalled(u8),
}

impl Default for Ending {
    fn default() -> Self {
        Self::Exited(0)
    }
}

impl Ending {
    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Signalled(signal) => signal.saturating_add(128),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub processes: u64,
    pub calls: u64,
    pub failed_calls: u64,
    pub launches: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub name: String,
    /// Started by the command, rather than the command itself.
    pub is_child: bool,
    /// The first failure at each call site, and repeats that follow a new one.
    pub failures: Vec<Failure>,
    /// Some failures were not kept, so nothing may be argued from their absence.
    pub failures_lost: bool,
    /// The number of the last launch, copy or allocation that succeeded, once the process has ended.
    #[serde(default)]
    pub last_work: u64,
    /// Copies and frees that were seen to misuse host memory before they ran.
    pub misuses: Vec<Call>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strays: Vec<StrayAccess>,
    #[serde(default)]
    pub kernel_faults: Vec<KernelFault>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stream_races: Vec<StreamRace>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unset_results: Vec<UnsetResult>,
    pub crash: Option<Crash>,
    pub driver: Driver,
    /// In a parallel job.
    #[serde(default)]
    pub rank: Option<u32>,
    /// Set if it was forked, with no exec, from a process that had used CUDA.
    #[serde(default)]
    pub fork: Option<Fork>,
    /// A thread that was found beyond the end of its stack, and went on.
    #[serde(default)]
    pub overrun_stack: Option<Crash>,
    /// At the first incidents, and at a crash.
    #[serde(default)]
    pub moments: Vec<Moment>,
    /// Where its threads were when the time ran out.
    #[serde(default)]
    pub stuck: Vec<StuckThreads>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    pub at: Stack,
    /// The parent's first CUDA call.
    pub first_call: Stack,
}

impl Process {
    pub fn incidents(&self) -> usize {
        let crashes = self.crash.iter().chain(&self.overrun_stack).count();
        crashes
            + self.stuck.len()
            + self.failures.len()
            + self.misuses.len()
            + self.strays.len()
            + self.kernel_faults.len()
            + self.stream_races.len()
            + self.unset_results.len()
    }

    /// An allowed access may come at every launch, and is kept once.
    pub fn add_kernel_fault(&mut self, fault: KernelFault) {
        let is_same = |other: &KernelFault| {
            other.stack == fault.stack
                && std::mem::discriminant(&other.problem) == std::mem::discriminant(&fault.problem)
                && other.ended_the_run == fault.ended_the_run
        };
        if !self.kernel_faults.iter().any(is_same) {
            self.kernel_faults.push(fault);
        }
    }
}

/// What the process could see of the GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Driver {
    pub loaded: bool,
    /// 1000 times the major version of CUDA that it supports, plus 10 times the minor.
    pub version: Option<u32>,
    /// The same for the program's CUDA runtime.
    #[serde(default)]
    pub runtime_version: Option<u32>,
    /// The value of `CUDA_VISIBLE_DEVICES`.
    pub visible_devices: Option<String>,
}

/// Something that could not be seen. The string names a program or a library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Gap {
    StaticProgram(String),
    OtherCLibrary(String),
    PrivilegedProgram(String),
    /// It could not load the agent: it runs as another user, or sees another `/proc`.
    OutOfReach(String),
    /// Its limit on memory leaves no room for the agent.
    LittleMemory(String),
    Sanitizer(String),
    OwnAllocator(String),
    StrippedRuntime(String),
    NoDebugInfo(String),
    NoLineInfo(String),
    DamagedDebugInfo(String),
    UnpatchedFunction(String),
    /// It was called, and its effect is not described or not followed.
    UndescribedCall(String),
    /// The version of a runtime that is of a later release than is described.
    NewerRuntime(u32),
    UncheckedCopies,
    /// Even `--deep` had to leave some of the CPU's accesses out.
    UncheckedTurns,
    /// The emulator watched only some blocks and launches for races.
    SampledRaces,
    /// There was work that it never watches for races.
    UnwatchedRaces,
    /// The emulator has given other numbers than cuRAND would.
    OwnRandomNumbers,
    /// On a GPU, a few blocks of each kernel were watched, without their data.
    PreviewedRaces,
    /// Even `--deep` could not run each launch whole, with its data.
    PartlyMirrored,
    /// After so many calls, the order of streams was no longer followed.
    UncheckedStreams,
    /// The width of such a copy counts elements.
    UnsizedArrayCopies,
    /// A node's copy would overrun memory, but it is not known whether it was ever launched so.
    UnfollowedNodeOverrun,
    UncheckedKernel {
        kernel: String,
        reason: String,
    },
    LibraryKernels(String),
    UnplannedLaunches,
    OldDriver,
    KernelChecksOff,
    StillRunning(String),
    CoreFile,
    CutOffCore,
    /// It is missing here, or is another build than the one in a core file.
    ChangedLibrary(String),
    UnknownPython,
    /// A framework gives out parts of a few large blocks.
    TorchAllocator,
    CupyAllocator,
    AnnouncedPieces,
    /// A pointer to the start of a block may have been meant as the end of the block before.
    TouchingBlocks,
    /// A graph ran while the GPU's table of bounds was behind.
    StaleBounds,
    /// The program traces it itself, so cuwhy let it go.
    TracedByAnother(String),
    LimitReached(Limit),
    /// `check` ran out of steps in this function.
    TooLongToFollow(String),
    /// `check` does not follow a function with a `goto` that goes back.
    BackwardGoto(String),
    /// `check` left out these functions of a file, which depend on headers that it did not find.
    MissingHeaders {
        file: String,
        headers: Vec<String>,
        functions: Vec<String>,
    },
    /// A bug in cuwhy stopped this work, at this file and line of cuwhy's own source.
    OwnFailure {
        work: Work,
        failed_at: String,
    },
}

/// Something of which cuwhy keeps only so many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    RepeatingProcesses,
    Processes,
    Calls,
    Stacks,
    Libraries,
    Blocks,
    StaleArguments,
    Pieces,
    Hazards,
    MappedBlocks,
}
