//! Which arguments of a copy or a fill mean what, for CUDA's functions and the C library's alike.

use cuwhy_cuda::effect::{PlainTransfer, Transfer, TransferEnd, TransferSource};
use cuwhy_cuda::{Arg, Bytes, Effect, Side};
use cuwhy_rules::functions;

/// Each `usize` is an argument's position.
#[derive(Clone, Copy)]
pub(crate) struct TransferForm {
    pub destination: EndForm,
    pub source: SourceForm,
    /// How many units there are in a row.
    pub count: usize,
    pub unit: Bytes,
    pub rows: Option<usize>,
    pub direction: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum SourceForm {
    Copy(EndForm),
    Value(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct EndForm {
    pub position: usize,
    pub names: EndKind,
    /// `Either` if the direction says.
    pub side: Side,
    pub pitch: Option<usize>,
}

/// What the argument of one end stands for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EndKind {
    Pointer,
    Symbol {
        offset: usize,
    },
    /// One of CUDA's opaque arrays.
    Array,
}

impl TransferForm {
    /// `None` unless the arguments themselves say all that the function moves.
    pub(crate) fn of_function(name: &str) -> Option<Self> {
        match functions::effect(name) {
            Some(Effect::Transfer(Transfer::Plain(transfer))) => Some(Self::of_cuda(transfer)),
            _ => Self::of_c_library(name),
        }
    }

    pub(crate) fn of_cuda(transfer: PlainTransfer) -> Self {
        Self {
            destination: EndForm::of_cuda(transfer.destination),
            source: match transfer.source {
                TransferSource::Copy(end) => SourceForm::Copy(EndForm::of_cuda(end)),
                TransferSource::Value(value) => SourceForm::Value(value.position()),
            },
            count: transfer.count.position(),
            unit: transfer.unit,
            rows: transfer.rows.map(Arg::position),
            direction: transfer.direction.map(Arg::position),
        }
    }

    pub(crate) fn of_c_library(name: &str) -> Option<Self> {
        let on_host = |position| EndForm {
            position,
            names: EndKind::Pointer,
            side: Side::Host,
            pitch: None,
        };
        let source = match name {
            "memcpy" | "memmove" => SourceForm::Copy(on_host(1)),
            "memset" => SourceForm::Value(1),
            _ => return None,
        };
        Some(Self {
            destination: on_host(0),
            source,
            count: 2,
            unit: Bytes(1),
            rows: None,
            direction: None,
        })
    }

    /// The destination, and then the source of a copy.
    pub(crate) fn ends(&self) -> Vec<EndForm> {
        match self.source {
            SourceForm::Copy(source) => vec![self.destination, source],
            SourceForm::Value(_) => vec![self.destination],
        }
    }

    /// Whether its count is all of its size, in bytes.
    pub(crate) fn is_counted_in_bytes(&self) -> bool {
        self.rows.is_none() && self.unit == Bytes(1)
    }
}

impl EndForm {
    fn of_cuda(end: TransferEnd) -> Self {
        let (names, pitch) = match end {
            TransferEnd::Pointer { pitch, .. } => (EndKind::Pointer, pitch.map(Arg::position)),
            TransferEnd::Symbol { offset, .. } => (
                EndKind::Symbol {
                    offset: offset.position(),
                },
                None,
            ),
            TransferEnd::Array { .. } => (EndKind::Array, None),
        };
        Self {
            position: end.position(),
            names,
            side: end.side(Side::Either),
            pitch,
        }
    }
}
