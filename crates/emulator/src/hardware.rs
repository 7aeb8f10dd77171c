//! The numbers of the emulated GPU that kernels can see. They are an H100's.

pub(crate) const MULTIPROCESSORS: u64 = 132;
pub(crate) const THREADS_PER_MULTIPROCESSOR: u64 = 2048;
pub(crate) const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;
