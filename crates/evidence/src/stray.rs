//! An access of the CPU's that was wrong, and that the program survived for the time being.

use serde::{Deserialize, Serialize};

use crate::{Access, Bytes, Elements, Place, Stack, Trail};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StrayAccess {
    /// That of the last CUDA call before it.
    pub sequence: u64,
    pub stack: Stack,
    pub access: Access,
    /// The library's function that is about to make it.
    pub function: Option<String>,
    /// The start of the block or the variable that its pointer came from.
    pub home: Place,
    /// From there.
    pub offset: i64,
    pub length: Bytes,
    /// Where the block has room for it, but is that of a vector whose elements take only this much.
    pub used_by_vector: Option<Bytes>,
    /// Or the container.
    pub pointer: Option<String>,
    pub pointee: Option<Elements>,
    pub trail: Trail,
}
