//! Where a trail gets kernels' code and memory: from the emulator, or from what a GPU was given.

use cuwhy_cuda::Address;
use cuwhy_emulator::Emulator;
use cuwhy_ptx::ir::PtxModule;
use cuwhy_trail::KernelSource;

use crate::gpu::Checker;
use crate::os::Pid;

pub(crate) struct LoadedKernels<'a> {
    pub emulator: Option<&'a Emulator>,
    pub checker: &'a Checker,
    pub thread: Pid,
}

impl KernelSource for LoadedKernels<'_> {
    fn modules_with(&self, kernel: &str) -> Vec<&PtxModule> {
        match self.emulator {
            Some(emulator) => emulator.modules_with(kernel),
            None => self.checker.modules_with(self.thread, kernel),
        }
    }

    /// A GPU's memory is lost with the context, which a failed check ends.
    fn peek(&self, address: Address, size: u64) -> Option<u64> {
        self.emulator?.peek(address, size)
    }
}
