//! What a launch needs to know of a rewritten kernel, as it is kept in the cache with the kernel's code.

use cuwhy_ptx::assembler::AssemblerOptions;
use cuwhy_ptx::rewrite::Rewritten;
use serde::{Deserialize, Serialize};

use super::cache::Cache;

const FULL_OPTIMISATION: u8 = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Summary {
    pub roots: Vec<[u32; 2]>,
    pub variables: Vec<String>,
    pub proof: Option<Vec<[u64; 2]>>,
    /// Otherwise the code is still PTX, since no launch has needed it.
    pub is_compiled: bool,
    pub needs_table: bool,
    /// Each completes a gap about the kernel.
    pub omissions: Vec<String>,
    pub optimisation: u8,
    pub cache_mode: u8,
    pub may_wait: bool,
}

impl Summary {
    /// With the PTX, as a C string.
    pub(super) fn of(rewritten: Rewritten, options: &AssemblerOptions) -> (Self, Vec<u8>) {
        let optimisation = if rewritten.is_debug {
            0
        } else {
            options.optimisation.unwrap_or(FULL_OPTIMISATION)
        };
        let summary = Self {
            roots: rewritten.roots,
            variables: rewritten.variables,
            proof: rewritten.proof,
            is_compiled: false,
            needs_table: rewritten.needs_table,
            omissions: rewritten
                .omissions
                .iter()
                .map(ToString::to_string)
                .collect(),
            optimisation,
            cache_mode: options.load_cache as u8,
            may_wait: rewritten.may_wait,
        };
        (summary, (rewritten.text + "\0").into_bytes())
    }

    /// An entry is one line of JSON, and then the code.
    pub(super) fn keep(&self, key: &str, code: &[u8]) {
        if let (Some(cache), Ok(line)) = (Cache::open(), serde_json::to_vec(self)) {
            cache.put(key, &[&line[..], b"\n", code].concat());
        }
    }

    pub(super) fn recall(key: &str) -> Option<(Self, Vec<u8>)> {
        let entry = Cache::open()?.get(key)?;
        let line_end = entry.iter().position(|&byte| byte == b'\n')?;
        let (line, code) = entry.split_at(line_end + 1);
        Some((serde_json::from_slice(line).ok()?, code.to_vec()))
    }
}
