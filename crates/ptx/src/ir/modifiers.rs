//! The words after an opcode, such as the `.global.nc.f32` of a load.

use std::fmt;

use super::opcode::Opcode;
use super::types::{ScalarType, StateSpace};
use super::words::words;

words! {
    /// A state space as it is written.
    SpaceName {
        Global = "global",
        Constant = "const",
        Shared = "shared",
        SharedOfBlock = "shared::cta",
        SharedOfCluster = "shared::cluster",
        Local = "local",
        Parameter = "param",
        ParameterOfKernel = "param::entry",
        ParameterOfFunction = "param::func",
    }
}

words! {
    RoundingMode {
        Nearest = "rn",
        NearestAway = "rna",
        Zero = "rz",
        Down = "rm",
        Up = "rp",
        Stochastic = "rs",
    }
}

words! {
    /// Of `setp` and `set`.
    Comparison {
        Equal = "eq",
        NotEqual = "ne",
        Less = "lt",
        LessOrEqual = "le",
        Greater = "gt",
        GreaterOrEqual = "ge",
        /// This and the next three are for unsigned numbers.
        Lower = "lo",
        LowerOrSame = "ls",
        Higher = "hi",
        HigherOrSame = "hs",
        /// This and the next five also hold if either operand is NaN.
        UnorderedEqual = "equ",
        UnorderedNotEqual = "neu",
        UnorderedLess = "ltu",
        UnorderedLessOrEqual = "leu",
        UnorderedGreater = "gtu",
        UnorderedGreaterOrEqual = "geu",
        /// Neither is NaN.
        Numbers = "num",
        EitherNan = "nan",
    }
}

words! {
    /// How values are put together: by `atom`, `red`, `redux` and `bar.red`, and by `setp` and
    /// `set` with their last operand.
    Combination {
        Add = "add",
        And = "and",
        Or = "or",
        Xor = "xor",
        Min = "min",
        Max = "max",
        Increment = "inc",
        Decrement = "dec",
        Exchange = "exch",
        CompareAndSwap = "cas",
        Count = "popc",
    }
}

words! {
    /// Which part of a product is kept. For `dp2a`, which half of the second operand is used.
    ProductPart {
        Low = "lo",
        High = "hi",
        Wide = "wide",
    }
}

words! {
    MemoryOrder {
        Weak = "weak",
        Volatile = "volatile",
        Relaxed = "relaxed",
        Acquire = "acquire",
        Release = "release",
        AcquireRelease = "acq_rel",
        Sequential = "sc",
    }
}

words! {
    MemoryScope {
        Block = "cta",
        Cluster = "cluster",
        Device = "gpu",
        /// How `membar` says `Device`.
        Global = "gl",
        System = "sys",
    }
}

words! {
    CacheHint {
        AllLevels = "ca",
        /// Not in the first level, so a load sees what other blocks have written.
        SecondLevel = "cg",
        Streaming = "cs",
        LastUse = "lu",
        FetchAgain = "cv",
        WriteBack = "wb",
        WriteThrough = "wt",
        /// The memory does not change while the kernel runs.
        NonCoherent = "nc",
        /// The last operand is a cache policy.
        Policy = "L2::cache_hint",
        L1 = "L1",
        L1EvictNormal = "L1::evict_normal",
        L1EvictUnchanged = "L1::evict_unchanged",
        L1EvictFirst = "L1::evict_first",
        L1EvictLast = "L1::evict_last",
        L1NoAllocate = "L1::no_allocate",
        L2 = "L2",
        L2EvictNormal = "L2::evict_normal",
        L2EvictFirst = "L2::evict_first",
        L2EvictLast = "L2::evict_last",
        Prefetch64 = "L2::64B",
        Prefetch128 = "L2::128B",
        Prefetch256 = "L2::256B",
    }
}

words! {
    ShuffleMode {
        Up = "up",
        Down = "down",
        Butterfly = "bfly",
        Index = "idx",
    }
}

words! {
    /// Of `vote` and `match`.
    VoteMode {
        All = "all",
        Any = "any",
        Uniform = "uni",
        Ballot = "ballot",
    }
}

words! {
    /// Of `testp`.
    FloatTest {
        Finite = "finite",
        Infinite = "infinite",
        Number = "number",
        NotANumber = "notanumber",
        Normal = "normal",
        Subnormal = "subnormal",
    }
}

words! {
    /// Of `prmt`.
    PermuteMode {
        ForwardExtract = "f4e",
        BackwardExtract = "b4e",
        ReplicateByte = "rc8",
        ClampLeft = "ecl",
        ClampRight = "ecr",
        ReplicateHalf = "rc16",
    }
}

words! {
    /// Of a product of an M by K and a K by N matrix.
    MatrixShape {
        M8N8K4 = "m8n8k4",
        M8N8K16 = "m8n8k16",
        M8N32K16 = "m8n32k16",
        M16N8K4 = "m16n8k4",
        M16N8K8 = "m16n8k8",
        M16N8K16 = "m16n8k16",
        M16N8K32 = "m16n8k32",
        M16N16K8 = "m16n16k8",
        M16N16K16 = "m16n16k16",
        M32N8K16 = "m32n8k16",
    }
}

impl MatrixShape {
    /// M, N and K.
    pub fn sizes(self) -> [usize; 3] {
        match self {
            Self::M8N8K4 => [8, 8, 4],
            Self::M8N8K16 => [8, 8, 16],
            Self::M8N32K16 => [8, 32, 16],
            Self::M16N8K4 => [16, 8, 4],
            Self::M16N8K8 => [16, 8, 8],
            Self::M16N8K16 => [16, 8, 16],
            Self::M16N8K32 => [16, 8, 32],
            Self::M16N16K8 => [16, 16, 8],
            Self::M16N16K16 => [16, 16, 16],
            Self::M32N8K16 => [32, 8, 16],
        }
    }
}

words! {
    /// Which elements are neighbours in memory: those of a row, or those of a column.
    MatrixLayout {
        ByRows = "row",
        ByColumns = "col",
    }
}

words! {
    /// A matrix's part in `d = a * b + c`.
    MatrixRole {
        Left = "a",
        Right = "b",
        Addend = "c",
        Sum = "d",
    }
}

words! {
    /// Of a texture or a surface.
    Geometry {
        Line = "1d",
        Plane = "2d",
        Volume = "3d",
        Lines = "a1d",
        Planes = "a2d",
        Cube = "cube",
        Cubes = "acube",
    }
}

impl Geometry {
    /// Its first coordinate is then the layer's number.
    pub fn has_layers(self) -> bool {
        matches!(self, Self::Lines | Self::Planes | Self::Cubes)
    }

    /// How many coordinates it takes, without the layer's.
    pub fn coordinates(self) -> usize {
        match self {
            Self::Line | Self::Lines => 1,
            Self::Plane | Self::Planes => 2,
            Self::Volume | Self::Cube | Self::Cubes => 3,
        }
    }
}

words! {
    /// The other words of an instruction for a texture or a surface.
    SamplingWord {
        Red = "r",
        Green = "g",
        /// For a surface it means bytes, unconverted.
        Blue = "b",
        Alpha = "a",
        BaseLevel = "base",
        GivenLevel = "level",
        TrapOutside = "trap",
        ZeroOutside = "zero",
    }
}

words! {
    /// A word that is either there or not.
    Flag {
        FlushToZero = "ftz",
        NoFlushToZero = "noftz",
        Saturate = "sat",
        SaturateFinite = "satfinite",
        Relu = "relu",
        Approximate = "approx",
        FullRange = "full",
        KeepNan = "NaN",
        XorSign = "xorsign",
        Absolute = "abs",
        OutOfBounds = "oob",
        CarryOut = "cc",
        Pack = "pack",
        ShiftAmount = "shiftamt",
        Clamp = "clamp",
        Wrap = "wrap",
        Left = "l",
        Right = "r",
        /// `cvta.to`: from a generic address.
        To = "to",
        /// Of a branch or a call: the whole warp goes the same way.
        Uniform = "uni",
        Sync = "sync",
        Aligned = "aligned",
        Arrive = "arrive",
        Wait = "wait",
        Reduce = "red",
        MappedDevice = "mmio",
        Parity = "parity",
        ExpectTransfer = "expect_tx",
        NoComplete = "noComplete",
        NoIncrement = "noinc",
        Transpose = "trans",
        Matrix8By8 = "m8n8",
        OneMatrix = "x1",
        TwoMatrices = "x2",
        FourMatrices = "x4",
    }
}

/// Defines [`Modifier`] with a variant for each of these enums, and an accessor that finds it.
macro_rules! modifier_kinds {
    ($($variant:ident($kind:ident) $(by $accessor:ident)?,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Modifier {
            Type(ScalarType),
            /// The number of elements: `.v2`, `.v4` or `.v8`.
            Vector(u8),
            /// `.rni` and the like.
            IntegerRounding(RoundingMode),
            $($variant($kind),)*
            /// A word that the IR does not know. It is printed as it was.
            Other(Box<str>),
        }

        impl Modifier {
            /// A word of several kinds is taken for the first of them.
            fn of_listed_kind(word: &str) -> Option<Self> {
                $(if let Some(value) = $kind::named(word) {
                    return Some(Self::$variant(value));
                })*
                None
            }
        }

        impl fmt::Display for Modifier {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    Self::Type(of_type) => write!(out, "{of_type}"),
                    Self::Vector(count) => write!(out, "v{count}"),
                    Self::IntegerRounding(mode) => write!(out, "{}i", mode.spelling()),
                    $(Self::$variant(value) => out.write_str(value.spelling()),)*
                    Self::Other(word) => out.write_str(word),
                }
            }
        }

        $(impl From<$kind> for Modifier {
            fn from(value: $kind) -> Self {
                Self::$variant(value)
            }
        })*

        impl Modifiers {
            $($(pub fn $accessor(&self) -> Option<$kind> {
                self.iter().find_map(|modifier| match modifier {
                    Modifier::$variant(value) => Some(*value),
                    _ => None,
                })
            })?)*
        }
    };
}

modifier_kinds! {
    Space(SpaceName) by space_name,
    Rounding(RoundingMode) by rounding,
    Part(ProductPart) by product_part,
    Comparison(Comparison) by comparison,
    Flag(Flag),
    Combination(Combination) by combination,
    Order(MemoryOrder) by order,
    Scope(MemoryScope) by scope,
    Cache(CacheHint),
    Shuffle(ShuffleMode) by shuffle_mode,
    Vote(VoteMode) by vote_mode,
    Test(FloatTest) by float_test,
    Permute(PermuteMode) by permute_mode,
    Shape(MatrixShape) by matrix_shape,
    Layout(MatrixLayout) by matrix_layout,
    Role(MatrixRole) by matrix_role,
    Geometry(Geometry) by geometry,
    Sampling(SamplingWord),
}

impl From<ScalarType> for Modifier {
    fn from(of_type: ScalarType) -> Self {
        Self::Type(of_type)
    }
}

impl Modifier {
    pub(super) fn named(word: &str, opcode: Opcode) -> Self {
        if let Some(of_type) = ScalarType::named(word) {
            return Self::Type(of_type);
        }
        if let Some(mode) = word.strip_suffix('i').and_then(RoundingMode::named) {
            return Self::IntegerRounding(mode);
        }
        // `lo`, `uni` and some more mean other things elsewhere.
        let known = match (word, opcode) {
            ("v2", _) => Some(Self::Vector(2)),
            ("v4", _) => Some(Self::Vector(4)),
            ("v8", _) => Some(Self::Vector(8)),
            ("lo" | "hi", Opcode::Setp | Opcode::Set) => Comparison::named(word).map(Self::from),
            ("r" | "b" | "a", Opcode::Tld4 | Opcode::Suld | Opcode::Sust) => {
                SamplingWord::named(word).map(Self::from)
            }
            ("uni", Opcode::Vote) => Some(VoteMode::Uniform.into()),
            _ => Self::of_listed_kind(word),
        };
        known.unwrap_or_else(|| Self::Other(word.into()))
    }
}

impl SpaceName {
    pub fn space(self) -> StateSpace {
        match self {
            Self::Global => StateSpace::Global,
            Self::Constant => StateSpace::Constant,
            Self::Shared | Self::SharedOfBlock | Self::SharedOfCluster => StateSpace::Shared,
            Self::Local => StateSpace::Local,
            Self::Parameter | Self::ParameterOfKernel | Self::ParameterOfFunction => {
                StateSpace::Parameter
            }
        }
    }
}

/// An instruction's modifiers, in the order in which they are written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modifiers(Vec<Modifier>);

impl Modifiers {
    pub fn iter(&self) -> std::slice::Iter<'_, Modifier> {
        self.0.iter()
    }

    /// Takes a [`Flag`], a [`CacheHint`], a [`ScalarType`] or any other kind of modifier.
    pub fn has(&self, modifier: impl Into<Modifier>) -> bool {
        self.0.contains(&modifier.into())
    }

    /// Whether a word is not known. Then nothing may be assumed about the instruction's result.
    pub fn has_unknown(&self) -> bool {
        self.iter()
            .any(|modifier| matches!(modifier, Modifier::Other(_)))
    }

    /// Where there are two, the result's comes first.
    pub fn types(&self) -> impl DoubleEndedIterator<Item = ScalarType> {
        self.iter().filter_map(|modifier| match modifier {
            Modifier::Type(of_type) => Some(*of_type),
            _ => None,
        })
    }

    pub fn first_type(&self) -> Option<ScalarType> {
        self.types().next()
    }

    pub fn last_type(&self) -> Option<ScalarType> {
        self.types().next_back()
    }

    /// The first that is named.
    pub fn space(&self) -> StateSpace {
        self.space_name()
            .map_or(StateSpace::Generic, SpaceName::space)
    }

    /// How `cvt` rounds to a whole number, if it does.
    pub fn integer_rounding(&self) -> Option<RoundingMode> {
        self.iter().find_map(|modifier| match modifier {
            Modifier::IntegerRounding(mode) => Some(*mode),
            _ => None,
        })
    }

    /// Before the vector width too, as PTX has its other modifiers.
    pub(crate) fn insert_before_types(&mut self, modifier: impl Into<Modifier>) {
        let is_type = |other: &Modifier| matches!(other, Modifier::Type(_) | Modifier::Vector(_));
        let position = self.iter().position(is_type).unwrap_or(self.0.len());
        self.0.insert(position, modifier.into());
    }

    /// 1 for a scalar.
    pub fn vector_width(&self) -> u64 {
        let width = self.iter().find_map(|modifier| match modifier {
            Modifier::Vector(count) => Some(u64::from(*count)),
            _ => None,
        });
        width.unwrap_or(1)
    }
}

impl FromIterator<Modifier> for Modifiers {
    fn from_iter<I: IntoIterator<Item = Modifier>>(modifiers: I) -> Self {
        Self(modifiers.into_iter().collect())
    }
}
