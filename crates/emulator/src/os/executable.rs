//! Machine code that the emulator has made, and the call into it.

use std::mem::transmute;

use memmap2::{Mmap, MmapMut};

use super::Vectors;
use crate::lanes::{LaneRow, RegisterRows};
use crate::native::Workbench;

pub(crate) struct ExecutableCode(Mmap);

type EntryPoint = extern "sysv64" fn(
    *mut LaneRow<u32>,
    *mut LaneRow<u64>,
    *mut u64,
    *const [u8; 32],
    *mut Workbench,
) -> u32;

impl ExecutableCode {
    /// `None` where the system's policy forbids it. The pages are never writable and executable at once.
    pub(crate) fn new(bytes: &[u8]) -> Option<Self> {
        let mut pages = MmapMut::map_anon(bytes.len()).ok()?;
        pages.copy_from_slice(bytes);
        Some(Self(pages.make_exec().ok()?))
    }

    /// # Safety
    /// `position` must be one of the code's labels, and the rest what the code was compiled for: the
    /// rows of its routine, its constants, and a context whose sites describe only live memory.
    #[inline(always)]
    pub(crate) unsafe fn call(
        &self,
        _: Vectors,
        position: usize,
        registers: &mut RegisterRows,
        context: &mut [u64],
        constants: &[[u8; 32]],
        workbench: &mut Workbench,
    ) -> u32 {
        // SAFETY: the caller's promise. The code changes only registers that a callee may.
        let entry = unsafe { transmute::<*const u8, EntryPoint>(&self.0[position]) };
        entry(
            registers.narrow.as_mut_ptr(),
            registers.wide.as_mut_ptr(),
            context.as_mut_ptr(),
            constants.as_ptr(),
            workbench,
        )
    }
}
