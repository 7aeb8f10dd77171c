//! Spreads work over threads that can use libclang.

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::{CheckError, clang};

/// For clang's recursion, and the evaluator's. Only what is used of it costs memory.
const STACK: usize = 512 << 20;

/// The results are in the order of the items. The threads have ended when it returns.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, CheckError> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let library = clang::library();
    ThreadPoolBuilder::new()
        .num_threads(cores.min(items.len()))
        .stack_size(STACK)
        .build_scoped(
            |thread| {
                clang::use_library(library.clone());
                thread.run();
            },
            // One item may take a thousand times as long as the next, so each is a task of its own.
            |pool| pool.install(|| items.par_iter().with_max_len(1).map(&work).collect()),
        )
        .map_err(CheckError::NoThread)
}
