//! Copies and fills, in terms of a call's arguments. `piece` works out what one call touches.

use crate::arguments::{Arg, In};
use crate::handles::Array;
use crate::memory::{Direction, Side};
use crate::structs::{
    BatchCopy, DriverRowsCopy, DriverVolumeCopy, Extent, FillNode, PeerVolumeCopy, PitchedPointer,
    VolumeCopy,
};
use crate::units::{Address, Bytes};

#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    /// The arguments themselves say all of it. In the other forms, structs or arrays do.
    Plain(PlainTransfer),
    Volume(Arg<In<VolumeCopy>>),
    PeerVolume(Arg<In<PeerVolumeCopy>>),
    DriverRows(Arg<In<DriverRowsCopy>>),
    DriverVolume(Arg<In<DriverVolumeCopy>>),
    Batch {
        destinations: Arg<In<Address>>,
        sources: Arg<In<Address>>,
        sizes: Arg<In<Bytes>>,
        count: Arg<u64>,
    },
    /// With no count, there is one.
    VolumeBatch {
        copies: Arg<In<BatchCopy>>,
        count: Option<Arg<u64>>,
    },
    VolumeFill {
        pointer: Arg<PitchedPointer>,
        value: Arg<u32>,
        extent: Arg<Extent>,
    },
    FillNode(Arg<In<FillNode>>),
    /// Stores one number of this size.
    Store {
        address: Arg<Address>,
        value: Arg<u64>,
        size: Bytes,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct PlainTransfer {
    pub destination: TransferEnd,
    pub source: TransferSource,
    /// How many units there are in a row.
    pub count: Arg<u64>,
    pub unit: Bytes,
    /// With none, there is one row.
    pub rows: Option<Arg<u64>>,
    /// It decides the side of each pointer whose own is [`Side::Either`].
    pub direction: Option<Arg<Direction>>,
}

#[derive(Clone, Copy, Debug)]
pub enum TransferEnd {
    Pointer {
        address: Arg<Address>,
        side: Side,
        /// From the start of one row to the start of the next.
        pitch: Option<Arg<Bytes>>,
    },
    /// A `__device__` or `__constant__` variable, named by its stand-in on the host.
    Symbol {
        symbol: Arg<Address>,
        offset: Arg<Bytes>,
    },
    Array {
        array: Arg<Array>,
        x: Arg<Bytes>,
        y: Option<Arg<u64>>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum TransferSource {
    Copy(TransferEnd),
    /// Each unit is set to this value.
    Value(Arg<u32>),
}

impl TransferEnd {
    /// Of the argument that names it.
    pub fn position(self) -> usize {
        match self {
            Self::Pointer { address, .. } => address.position(),
            Self::Symbol { symbol, .. } => symbol.position(),
            Self::Array { array, .. } => array.position(),
        }
    }

    /// `by_direction` is what the call's direction says of this end.
    pub fn side(self, by_direction: Side) -> Side {
        match self {
            Self::Pointer {
                side: Side::Either, ..
            } => by_direction,
            Self::Pointer { side, .. } => side,
            Self::Symbol { .. } | Self::Array { .. } => Side::Device,
        }
    }
}
