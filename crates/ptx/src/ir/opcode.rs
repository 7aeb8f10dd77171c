//! Every instruction that is known, each in one entry of the table below: how it is spelled, and
//! what it does to registers, memory, control and other threads.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Read,
    Write,
    /// Reads and writes in one step.
    Update,
}

/// Where a thread goes after an instruction whose guard lets it run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ControlFlow {
    Next,
    /// To a label, or to one of a table of labels.
    Branch,
    /// Into a function, and then on to the next instruction.
    Call,
    Return,
    Exit,
    Trap,
}

/// What an instruction waits for, or is ordered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Synchronisation {
    /// Orders the thread's own accesses, as others see them.
    Fence,
    /// Lanes of its warp.
    Warp,
    /// Threads of its block.
    Block,
    /// Threads of its cluster.
    Cluster,
    /// Whoever uses the same barrier object in shared memory.
    BarrierObject,
    /// Asynchronous work that the thread has started.
    OwnWork,
    /// The kernels before and after it in its stream.
    Grids,
    /// The clock.
    Sleep,
}

/// The feature of CUDA that an instruction belongs to, for telling a user what it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Textures,
    TensorCores,
    /// Asynchronous barriers and copies.
    Asynchronous,
    Clusters,
}

/// Which operands an instruction writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Results {
    None,
    /// The first, unless that is an address.
    First,
    /// The first, which is read too.
    Accumulated,
    /// The first, in the form with `.red`.
    IfReducing,
    /// The list before the callee.
    OfCall,
    /// Any may be, but for the addresses.
    Unknown,
}

/// How an instruction uses the memory at its address operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryUse {
    None,
    /// One value of its last type, or a vector of them.
    Value(AccessKind),
    /// The 8 bytes of an `mbarrier`.
    BarrierObject(AccessKind),
    /// A row of 16 bytes for each of 8, 16 or 32 lanes.
    MatrixRow(AccessKind),
    /// `[to], [from], size`, and then perhaps how much of the source is read.
    AsyncCopy,
    /// Its operands alone do not say which bytes it reaches.
    Undescribed,
}

#[derive(Clone, Copy)]
pub(super) struct Behaviour {
    pub results: Results,
    pub memory: MemoryUse,
    pub flow: ControlFlow,
    pub synchronisation: Option<Synchronisation>,
    pub topic: Option<Topic>,
    /// Its results follow from its operands and the carry flag alone, so it can be moved.
    pub is_arithmetic: bool,
}

/// It writes its first operand, and keeps its place among the accesses.
const GIVES: Behaviour = Behaviour {
    results: Results::First,
    memory: MemoryUse::None,
    flow: ControlFlow::Next,
    synchronisation: None,
    topic: None,
    is_arithmetic: false,
};
/// It writes no register, and keeps its place among the accesses.
const ACTS: Behaviour = GIVES.results(Results::None);
const ARITHMETIC: Behaviour = Behaviour {
    is_arithmetic: true,
    ..GIVES
};
const UNKNOWN: Behaviour = GIVES
    .results(Results::Unknown)
    .memory(MemoryUse::Undescribed);

impl Behaviour {
    const fn results(self, results: Results) -> Self {
        Self { results, ..self }
    }

    const fn memory(self, memory: MemoryUse) -> Self {
        Self { memory, ..self }
    }

    const fn flow(self, flow: ControlFlow) -> Self {
        Self { flow, ..self }
    }

    const fn with(self, others: Synchronisation) -> Self {
        Self {
            synchronisation: Some(others),
            ..self
        }
    }

    const fn about(self, topic: Topic) -> Self {
        Self {
            topic: Some(topic),
            ..self
        }
    }
}

macro_rules! opcodes {
    ($($variant:ident = $spelling:literal: $behaviour:expr,)*) => {
        /// Each is named as the PTX ISA spells it. Where several spellings begin an instruction,
        /// the longest is taken, and the remaining words are its modifiers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Opcode {
            $(#[doc = concat!("`", $spelling, "`")] $variant,)*
            /// It may touch any memory, and write any register that it names. All of its words
            /// are kept as modifiers.
            Unknown,
        }

        impl Opcode {
            pub(super) fn named(words: &str) -> Option<Self> {
                match words {
                    $($spelling => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub(crate) fn spelling(self) -> Option<&'static str> {
                match self {
                    $(Self::$variant => Some($spelling),)*
                    Self::Unknown => None,
                }
            }

            pub(super) fn behaviour(self) -> Behaviour {
                use AccessKind::{Read, Update, Write};
                use MemoryUse::{AsyncCopy, BarrierObject, MatrixRow, Undescribed, Value};
                use Synchronisation::{Block, Cluster, Fence, Grids, OwnWork, Sleep, Warp};
                use Topic::{Asynchronous, Clusters, TensorCores, Textures};
                const MBARRIER: Behaviour =
                    GIVES.with(Synchronisation::BarrierObject).about(Asynchronous);
                match self {
                    $(Self::$variant => $behaviour,)*
                    Self::Unknown => UNKNOWN,
                }
            }
        }
    };
}

opcodes! {
    // Arithmetic, logic and conversions.
    Abs = "abs": ARITHMETIC,
    Add = "add": ARITHMETIC,
    Addc = "addc": ARITHMETIC,
    And = "and": ARITHMETIC,
    Bfe = "bfe": ARITHMETIC,
    Bfi = "bfi": ARITHMETIC,
    Bfind = "bfind": ARITHMETIC,
    Bmsk = "bmsk": ARITHMETIC,
    Brev = "brev": ARITHMETIC,
    Clz = "clz": ARITHMETIC,
    Cnot = "cnot": ARITHMETIC,
    Copysign = "copysign": ARITHMETIC,
    Cos = "cos": ARITHMETIC,
    Cvt = "cvt": ARITHMETIC,
    Cvta = "cvta": ARITHMETIC,
    Div = "div": ARITHMETIC,
    Dp2a = "dp2a": ARITHMETIC,
    Dp4a = "dp4a": ARITHMETIC,
    Ex2 = "ex2": ARITHMETIC,
    Fma = "fma": ARITHMETIC,
    Fns = "fns": ARITHMETIC,
    Isspacep = "isspacep": ARITHMETIC,
    Lg2 = "lg2": ARITHMETIC,
    Lop3 = "lop3": ARITHMETIC,
    Mad = "mad": ARITHMETIC,
    Mad24 = "mad24": ARITHMETIC,
    Madc = "madc": ARITHMETIC,
    Max = "max": ARITHMETIC,
    Min = "min": ARITHMETIC,
    Mov = "mov": ARITHMETIC,
    Mul = "mul": ARITHMETIC,
    Mul24 = "mul24": ARITHMETIC,
    Neg = "neg": ARITHMETIC,
    Not = "not": ARITHMETIC,
    Or = "or": ARITHMETIC,
    Popc = "popc": ARITHMETIC,
    Prmt = "prmt": ARITHMETIC,
    Rcp = "rcp": ARITHMETIC,
    Rem = "rem": ARITHMETIC,
    Rsqrt = "rsqrt": ARITHMETIC,
    Sad = "sad": ARITHMETIC,
    Selp = "selp": ARITHMETIC,
    Set = "set": ARITHMETIC,
    Setp = "setp": ARITHMETIC,
    Shf = "shf": ARITHMETIC,
    Shl = "shl": ARITHMETIC,
    Shr = "shr": ARITHMETIC,
    Sin = "sin": ARITHMETIC,
    Slct = "slct": ARITHMETIC,
    Sqrt = "sqrt": ARITHMETIC,
    Sub = "sub": ARITHMETIC,
    Subc = "subc": ARITHMETIC,
    Szext = "szext": ARITHMETIC,
    Tanh = "tanh": ARITHMETIC,
    Testp = "testp": ARITHMETIC,
    Xor = "xor": ARITHMETIC,

    // The video instructions.
    Vabsdiff = "vabsdiff": GIVES,
    Vabsdiff2 = "vabsdiff2": GIVES,
    Vabsdiff4 = "vabsdiff4": GIVES,
    Vadd = "vadd": GIVES,
    Vadd2 = "vadd2": GIVES,
    Vadd4 = "vadd4": GIVES,
    Vavrg2 = "vavrg2": GIVES,
    Vavrg4 = "vavrg4": GIVES,
    Vmad = "vmad": GIVES,
    Vmax = "vmax": GIVES,
    Vmax2 = "vmax2": GIVES,
    Vmax4 = "vmax4": GIVES,
    Vmin = "vmin": GIVES,
    Vmin2 = "vmin2": GIVES,
    Vmin4 = "vmin4": GIVES,
    Vset = "vset": GIVES,
    Vset2 = "vset2": GIVES,
    Vset4 = "vset4": GIVES,
    Vshl = "vshl": GIVES,
    Vshr = "vshr": GIVES,
    Vsub = "vsub": GIVES,
    Vsub2 = "vsub2": GIVES,
    Vsub4 = "vsub4": GIVES,

    // Memory.
    Ld = "ld": GIVES.memory(Value(Read)),
    Ldu = "ldu": GIVES.memory(Value(Read)),
    St = "st": ACTS.memory(Value(Write)),
    Atom = "atom": GIVES.memory(Value(Update)),
    Red = "red": ACTS.memory(Value(Update)),
    Multimem = "multimem": GIVES.memory(Undescribed),
    Prefetch = "prefetch": ACTS.memory(Undescribed),
    Prefetchu = "prefetchu": ACTS.memory(Undescribed),
    Applypriority = "applypriority": ACTS.memory(Undescribed),
    Discard = "discard": ACTS.memory(Undescribed),
    Createpolicy = "createpolicy": GIVES,
    Alloca = "alloca": GIVES,
    Stacksave = "stacksave": GIVES,
    Stackrestore = "stackrestore": ACTS,

    // Asynchronous copies and barriers.
    CpAsync = "cp.async": ACTS.memory(AsyncCopy).about(Asynchronous),
    CpAsyncCommitGroup = "cp.async.commit_group": ACTS.about(Asynchronous),
    CpAsyncWaitGroup = "cp.async.wait_group": ACTS.with(OwnWork).about(Asynchronous),
    CpAsyncWaitAll = "cp.async.wait_all": ACTS.with(OwnWork).about(Asynchronous),
    CpAsyncMbarrierArrive = "cp.async.mbarrier.arrive": MBARRIER.memory(BarrierObject(Update)),
    CpAsyncBulk = "cp.async.bulk": ACTS.memory(Undescribed).about(Asynchronous),
    CpAsyncBulkPrefetch = "cp.async.bulk.prefetch": ACTS.memory(Undescribed).about(Asynchronous),
    CpAsyncBulkTensor = "cp.async.bulk.tensor": ACTS.memory(Undescribed).about(Asynchronous),
    CpAsyncBulkCommitGroup = "cp.async.bulk.commit_group": ACTS.about(Asynchronous),
    CpAsyncBulkWaitGroup = "cp.async.bulk.wait_group": ACTS.with(OwnWork).about(Asynchronous),
    CpReduceAsyncBulk = "cp.reduce.async.bulk": ACTS.memory(Undescribed).about(Asynchronous),
    StAsync = "st.async": ACTS.memory(Undescribed).about(Asynchronous),
    StBulk = "st.bulk": ACTS.memory(Undescribed).about(Asynchronous),
    RedAsync = "red.async": ACTS.memory(Undescribed).about(Asynchronous),
    Tensormap = "tensormap": ACTS.memory(Undescribed).about(Asynchronous),
    MbarrierInit = "mbarrier.init": MBARRIER.memory(BarrierObject(Write)),
    MbarrierInval = "mbarrier.inval": MBARRIER.memory(BarrierObject(Write)),
    MbarrierArrive = "mbarrier.arrive": MBARRIER.memory(BarrierObject(Update)),
    MbarrierArriveDrop = "mbarrier.arrive_drop": MBARRIER.memory(BarrierObject(Update)),
    MbarrierExpectTx = "mbarrier.expect_tx": MBARRIER.memory(BarrierObject(Update)),
    MbarrierCompleteTx = "mbarrier.complete_tx": MBARRIER.memory(BarrierObject(Update)),
    MbarrierTestWait = "mbarrier.test_wait": MBARRIER.memory(BarrierObject(Read)),
    MbarrierTryWait = "mbarrier.try_wait": MBARRIER.memory(BarrierObject(Read)),
    MbarrierPendingCount = "mbarrier.pending_count": GIVES.about(Asynchronous),

    // Textures and surfaces.
    Tex = "tex": GIVES.memory(Undescribed).about(Textures),
    Tld4 = "tld4": GIVES.memory(Undescribed).about(Textures),
    Txq = "txq": GIVES.memory(Undescribed).about(Textures),
    Istypep = "istypep": GIVES.about(Textures),
    Suld = "suld": GIVES.memory(Undescribed).about(Textures),
    Sust = "sust": ACTS.memory(Undescribed).about(Textures),
    Sured = "sured": ACTS.memory(Undescribed).about(Textures),
    Suq = "suq": GIVES.memory(Undescribed).about(Textures),

    // Tensor cores.
    Ldmatrix = "ldmatrix": GIVES.memory(MatrixRow(Read)).with(Warp).about(TensorCores),
    Stmatrix = "stmatrix": ACTS.memory(MatrixRow(Write)).with(Warp).about(TensorCores),
    Movmatrix = "movmatrix": GIVES.with(Warp).about(TensorCores),
    Mma = "mma": GIVES.with(Warp).about(TensorCores),
    WmmaLoad = "wmma.load": GIVES.memory(Undescribed).with(Warp).about(TensorCores),
    WmmaStore = "wmma.store": ACTS.memory(Undescribed).with(Warp).about(TensorCores),
    WmmaMma = "wmma.mma": GIVES.with(Warp).about(TensorCores),
    WgmmaMmaAsync = "wgmma.mma_async":
        GIVES.results(Results::Accumulated).memory(Undescribed).with(Warp).about(TensorCores),
    WgmmaFence = "wgmma.fence": ACTS.with(Warp).about(TensorCores),
    WgmmaCommitGroup = "wgmma.commit_group": ACTS.with(Warp).about(TensorCores),
    WgmmaWaitGroup = "wgmma.wait_group": ACTS.with(OwnWork).about(TensorCores),
    Tcgen05 = "tcgen05": UNKNOWN.about(TensorCores),

    // Control.
    Bra = "bra": ACTS.flow(ControlFlow::Branch),
    BrxIdx = "brx.idx": ACTS.flow(ControlFlow::Branch),
    Call = "call": GIVES.results(Results::OfCall).flow(ControlFlow::Call),
    Ret = "ret": ACTS.flow(ControlFlow::Return),
    Exit = "exit": ACTS.flow(ControlFlow::Exit),
    Trap = "trap": ACTS.flow(ControlFlow::Trap),
    Brkpt = "brkpt": ACTS,
    Pmevent = "pmevent": ACTS,
    Setmaxnreg = "setmaxnreg": ACTS.with(Warp),

    // Working with other threads.
    Bar = "bar": GIVES.results(Results::IfReducing).with(Block),
    Barrier = "barrier": GIVES.results(Results::IfReducing).with(Block),
    BarWarpSync = "bar.warp.sync": ACTS.with(Warp),
    Membar = "membar": ACTS.with(Fence),
    Fence = "fence": ACTS.with(Fence),
    Nanosleep = "nanosleep": ACTS.with(Sleep),
    Griddepcontrol = "griddepcontrol": ACTS.with(Grids),
    Activemask = "activemask": GIVES,
    Elect = "elect": GIVES.with(Warp),
    Match = "match": GIVES.with(Warp),
    Redux = "redux": GIVES.with(Warp),
    Shfl = "shfl": GIVES.with(Warp),
    Vote = "vote": GIVES.with(Warp),

    // Clusters.
    BarrierCluster = "barrier.cluster": ACTS.with(Cluster).about(Clusters),
    Mapa = "mapa": GIVES.about(Clusters),
    Getctarank = "getctarank": GIVES.about(Clusters),
    Clusterlaunchcontrol = "clusterlaunchcontrol": GIVES.about(Clusters),
}
