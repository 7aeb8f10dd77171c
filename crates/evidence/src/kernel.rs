//! What went wrong inside a kernel, on a GPU or in the emulator.

use cuwhy_cuda::{Address, Bytes, DeviceAddress};
use serde::{Deserialize, Serialize};

use crate::{
    AbsentLane, Call, DataRace, Elements, Frame, Location, NonFinite, Place, Stack, Trail,
    UnevenBarrier, UnsetSource, UnsetUsage,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: String,
    /// As the PTX has it. It is not saved.
    #[serde(skip)]
    pub symbol: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: Bytes,
    pub parameters: Vec<Parameter>,
    /// Of the host call that launched it, or that put it in a graph.
    pub sequence: u64,
    pub stack: Stack,
    pub is_from_graph: bool,
    /// Another kernel has made it. This is not saved.
    #[serde(skip)]
    pub is_from_kernel: bool,
    #[serde(default, skip_serializing_if = "KernelLanguage::is_cuda")]
    pub language: KernelLanguage,
}

/// What a kernel is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelLanguage {
    #[default]
    Cuda,
    Triton,
    Numba,
}

impl KernelLanguage {
    /// The others know their arrays' types, and their parameters are not the source's.
    pub fn is_cuda(&self) -> bool {
        *self == Self::Cuda
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterKind {
    Pointer,
    Integer,
    /// Eight bytes that are one or the other.
    #[default]
    Word,
    Other,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parameter {
    pub name: Option<String>,
    pub kind: ParameterKind,
    pub size: u64,
    /// Its first eight bytes.
    pub value: u64,
    /// All of them, where they are known. They are not saved.
    #[serde(skip)]
    pub bytes: Vec<u8>,
    pub pointee: Option<Elements>,
    /// The pointers in a struct, such as `.data`, by offset.
    pub members: Vec<(u64, String)>,
    /// These three are from its declaration, for a person to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<crate::Local>,
}

/// What a kernel allows of a launch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KernelLimits {
    /// From `__launch_bounds__`.
    pub bounded_threads: Option<u32>,
    pub registers: Option<u32>,
    pub static_shared: Bytes,
    pub dynamic_shared: Option<Bytes>,
    /// What the binary holds code for, such as `sm_90` and `compute_90`.
    pub architectures: Vec<String>,
    /// The GPU's own, as 90 for `sm_90`.
    pub device_architecture: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelFault {
    pub launch: Launch,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// On the device.
    pub stack: Stack,
    pub problem: Problem,
    /// cuwhy ended the run there.
    pub ended_the_run: bool,
    #[serde(default, skip_serializing_if = "Trail::is_empty")]
    pub trail: Trail,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Problem {
    Access(Box<KernelAccess>),
    Assert {
        condition: String,
    },
    Trap,
    /// The numbers are unknown on a GPU, where this is a guess from the error and the kernel's recursion.
    StackOverflow {
        calls: Option<u64>,
        limit: Option<u64>,
    },
    /// How many threads wait at each place.
    Deadlock {
        waits: Vec<(u32, Stack)>,
    },
    /// The thread took part in a shuffle or a vote whose mask has no bit for its lane.
    LeftOut {
        lane: u32,
        mask: u32,
        is_a_guess: bool,
    },
    AbsentLane(Box<AbsentLane>),
    UnevenBarrier(Box<UnevenBarrier>),
    Race(Box<DataRace>),
    Unset {
        usage: UnsetUsage,
        source: Box<UnsetSource>,
    },
    NonFinite(Box<NonFinite>),
    /// A kernel's `free` of what its `malloc` did not give, or had already taken back.
    BadFree {
        address: DeviceAddress,
        was_freed: bool,
    },
    Sampler(SamplerFault),
    /// It has used another GPU's memory, without peer access.
    OtherGpu {
        running_on: u8,
        owner: u8,
    },
    /// The GPU gave this error for a kernel that was not checked: this launch, or one of the others. With 0 there was
    /// no error, but an argument is suspect. `arguments` says what each pointer among them points at.
    Unlocated {
        error: u32,
        arguments: Vec<(usize, Place)>,
        others: Vec<Launch>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        assert: Option<Box<PrintedAssert>>,
    },
    /// Ctrl-C or the time limit came while it ran.
    Interrupted {
        /// How long the whole launch would have taken, going by the blocks that had ended.
        whole_seconds: Option<u64>,
    },
}

/// What is wrong with a use of a texture or a surface.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SamplerFault {
    /// There is no such object.
    Unknown,
    /// Its array or its block has been freed.
    Freed,
    /// These bytes of a surface's row, which has `row` of them.
    OutsideRow {
        writes: bool,
        first: i64,
        size: u64,
        row: u64,
    },
    /// A row or a layer that the surface does not have.
    OutsideRows {
        writes: bool,
        is_layer: bool,
        index: i64,
        count: u64,
    },
    Misaligned {
        first: i64,
        size: u64,
    },
}

/// What the driver has printed of a failed assert.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PrintedAssert {
    pub condition: String,
    pub at: Location,
    pub function: String,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KernelAccess {
    pub address: DeviceAddress,
    /// 0 for a call through a function pointer.
    pub size: Bytes,
    pub element_size: Bytes,
    pub writes: bool,
    /// The pointer, before any index was added.
    pub pointer: Option<Address>,
    pub holder: Holder,
    /// What the pointer belongs to, if only kernels know it. Otherwise see `place`.
    pub object: Option<Object>,
    /// The address that `place` describes: in the block that the access missed, if there is one.
    pub anchor: Address,
    pub place: Place,
}

/// Where a kernel got a pointer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Holder {
    Parameter {
        index: usize,
        offset: u64,
    },
    /// Read from this address, which the copy `filled_by` wrote last.
    Memory {
        address: Option<DeviceAddress>,
        filled_by: Option<Box<Call>>,
    },
    Returned {
        function: String,
        at: Frame,
    },
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub kind: ObjectKind,
    pub name: Option<String>,
    pub start: DeviceAddress,
    pub size: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectKind {
    Global,
    Constant,
    Shared,
    DynamicShared,
    Local,
    Parameters,
    Heap,
    FreedHeap,
    Registered,
}

impl KernelFault {
    pub fn frames_mut(&mut self) -> Vec<&mut Frame> {
        let mut frames: Vec<_> = self.stack.0.iter_mut().collect();
        match &mut self.problem {
            Problem::Access(access) => {
                if let Holder::Returned { at, .. } = &mut access.holder {
                    frames.push(at);
                }
            }
            Problem::Deadlock { waits } => {
                frames.extend(waits.iter_mut().flat_map(|(_, stack)| &mut stack.0))
            }
            Problem::AbsentLane(absent) => frames.extend(&mut absent.branch.0),
            Problem::UnevenBarrier(barrier) => frames.extend(barrier.frames_mut()),
            Problem::Race(race) => frames.extend(&mut race.earlier.stack.0),
            Problem::Unset { source, .. } => frames.extend(&mut source.read.0),
            _ => {}
        }
        frames
    }
}

impl Problem {
    /// It spoils results, and the kernel goes on.
    pub fn is_a_hazard(&self) -> bool {
        matches!(
            self,
            Self::LeftOut { .. }
                | Self::AbsentLane(_)
                | Self::UnevenBarrier(_)
                | Self::Race(_)
                | Self::Unset { .. }
                | Self::NonFinite(_)
        )
    }
}
