//! Turns the agent's record of a tensor, or of another piece of a pool, into a block.

use cuwhy_abi::Word;
use cuwhy_abi::pieces::{PieceRecord, PieceShape, PoolKind};
use cuwhy_cuda::{Bytes, Memory};
use cuwhy_evidence::{
    ArrayShape, Block, Piece, Place, PoolOwner, StreamAccess, StreamActor, StreamRace,
};

use super::observer::Observer;

/// By `c10::ScalarType`.
const TORCH_TYPES: [&str; 16] = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex32",
    "complex64",
    "complex128",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
];

fn shape_of(pool: PoolKind, shape: &PieceShape) -> Option<ArrayShape> {
    let (code, size) = (shape.element_type.get(), shape.element_size.get());
    let bits = size.checked_mul(8).filter(|&bits| bits > 0)?;
    let element_type = match (pool, code as u8) {
        (PoolKind::Torch, _) => TORCH_TYPES.get(code as usize)?.to_string(),
        (_, b'b') => "bool".into(),
        (_, b'i') => format!("int{bits}"),
        (_, b'u') => format!("uint{bits}"),
        (_, b'f') => format!("float{bits}"),
        (_, b'c') => format!("complex{bits}"),
        _ => return None,
    };
    Some(ArrayShape {
        lengths: shape.lengths().collect(),
        element_type,
        element_size: Bytes(size),
    })
}

impl Observer<'_> {
    pub(crate) fn piece(&self, record: &PieceRecord) -> Option<Block> {
        let pool = record.pool()?;
        let (owner, allocator) = match pool {
            PoolKind::Torch => (PoolOwner::Torch, "torch"),
            PoolKind::Cupy => (PoolOwner::Cupy, "cupy"),
            PoolKind::Announced => (PoolOwner::Program, "nvtxMemRegionsRegister"),
        };
        let stack = |id: &Word| self.recorded_stack(id.get() as u16);
        let around = self.block_at(record.start.get());
        Some(Block {
            memory: around.map_or(Memory::Device, |block| block.memory),
            start: record.start(),
            size: Bytes(record.size.get()),
            allocator: allocator.into(),
            allocated: stack(&record.allocated),
            freed: record.is_released.is_set().then(|| stack(&record.released)),
            freed_by: None,
            replaced: None,
            piece: Some(Piece {
                owner,
                shape: shape_of(pool, &record.shape),
            }),
        })
    }

    /// The thread's current call uses that tensor too soon.
    pub(crate) fn early_use(&self, record: &PieceRecord) -> Option<StreamRace> {
        let block = self.piece(record)?;
        let access = |writes, stack| StreamAccess {
            actor: StreamActor::Operation,
            writes,
            releases: false,
            stack,
            in_kernel: Default::default(),
            stream: None,
        };
        Some(StreamRace {
            earlier: access(true, block.allocated.clone()),
            later: access(false, self.current_stack(0)),
            place: Place::Block {
                block,
                offset: Bytes::ZERO,
            },
            is_within_a_graph: false,
        })
    }
}
