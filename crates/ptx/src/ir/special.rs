//! The registers that the GPU fills, such as `%tid.x`.

use std::fmt;

use super::words::words;

words! {
    /// `as usize` gives 0, 1 or 2.
    Axis {
        X = "x",
        Y = "y",
        Z = "z",
    }
}

words! {
    /// Some of a warp's lanes, by how their numbers compare with the thread's own.
    LaneSet {
        Below = "lt",
        BelowAndOwn = "le",
        Own = "eq",
        OwnAndAbove = "ge",
        Above = "gt",
    }
}

/// Defines the enum from its registers with an axis, its plain ones and its numbered ones.
macro_rules! special_registers {
    (
        with_axis { $($vector:ident = $vector_name:literal,)* }
        plain { $($plain:ident = $plain_name:literal,)* }
        numbered { $($numbered:ident = $stem:literal,)* }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum SpecialRegister {
            $(#[doc = $vector_name] $vector(Axis),)*
            $(#[doc = $plain_name] $plain,)*
            $(#[doc = $stem] $numbered(u8),)*
            LaneMask(LaneSet),
        }

        impl SpecialRegister {
            pub(crate) fn named(word: &str) -> Option<Self> {
                if let Some((name, axis)) = word.split_once('.') {
                    return match name {
                        $($vector_name => Axis::named(axis).map(Self::$vector),)*
                        _ => None,
                    };
                }
                if let Some(lanes) = word.strip_prefix("%lanemask_") {
                    return LaneSet::named(lanes).map(Self::LaneMask);
                }
                $(if let Some(number) = word.strip_prefix($stem) {
                    return number.parse().ok().map(Self::$numbered);
                })*
                match word {
                    $($plain_name => Some(Self::$plain),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for SpecialRegister {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    $(Self::$vector(axis) => write!(out, "{}.{}", $vector_name, axis.spelling()),)*
                    $(Self::$plain => out.write_str($plain_name),)*
                    $(Self::$numbered(number) => write!(out, "{}{number}", $stem),)*
                    Self::LaneMask(lanes) => write!(out, "%lanemask_{}", lanes.spelling()),
                }
            }
        }
    };
}

special_registers! {
    with_axis {
        ThreadIndex = "%tid",
        BlockSize = "%ntid",
        BlockIndex = "%ctaid",
        GridSize = "%nctaid",
        ClusterIndex = "%clusterid",
        ClusterCount = "%nclusterid",
        BlockInCluster = "%cluster_ctaid",
        ClusterSize = "%cluster_nctaid",
    }
    plain {
        RankInCluster = "%cluster_ctarank",
        BlocksInCluster = "%cluster_nctarank",
        IsExplicitCluster = "%is_explicit_cluster",
        Lane = "%laneid",
        Warp = "%warpid",
        WarpCount = "%nwarpid",
        Multiprocessor = "%smid",
        MultiprocessorCount = "%nsmid",
        GridNumber = "%gridid",
        CurrentGraph = "%current_graph_exec",
        DynamicSharedSize = "%dynamic_smem_size",
        TotalSharedSize = "%total_smem_size",
        AggregateSharedSize = "%aggr_smem_size",
        ReservedSharedBegin = "%reserved_smem_offset_begin",
        ReservedSharedEnd = "%reserved_smem_offset_end",
        ReservedSharedCapacity = "%reserved_smem_offset_cap",
        ReservedShared0 = "%reserved_smem_offset_0",
        ReservedShared1 = "%reserved_smem_offset_1",
        Clock = "%clock",
        ClockHigh = "%clock_hi",
        Clock64 = "%clock64",
        GlobalTimer = "%globaltimer",
        GlobalTimerLow = "%globaltimer_lo",
        GlobalTimerHigh = "%globaltimer_hi",
    }
    numbered {
        Environment = "%envreg",
        PerformanceCounter = "%pm",
    }
}

impl SpecialRegister {
    /// Whether it tells the time, and so differs at each reading.
    pub fn is_timer(self) -> bool {
        matches!(
            self,
            Self::Clock
                | Self::ClockHigh
                | Self::Clock64
                | Self::GlobalTimer
                | Self::GlobalTimerLow
                | Self::GlobalTimerHigh
        )
    }
}
