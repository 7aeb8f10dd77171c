//! Mapped memory.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::sys::memfd::{MFdFlags, memfd_create};

pub(crate) const PAGE: u64 = 4096;

/// Zeroed memory that costs nothing until it is touched.
pub(crate) struct Pages {
    /// Readable and writable.
    map: Arc<MmapRaw>,
    /// Whole pages within it, which are reached only through borrows of `self`.
    part: Range<usize>,
    is_shared: bool,
}

fn whole_pages(bytes: u64) -> Option<MmapOptions> {
    let length = bytes.max(1).checked_next_multiple_of(PAGE)?;
    let mut options = MmapOptions::new();
    options.len(length as usize).no_reserve_swap();
    Some(options)
}

impl Pages {
    pub(crate) fn private(bytes: u64) -> Option<Self> {
        let map = MmapRaw::from(whole_pages(bytes)?.map_anon().ok()?);
        Some(Self {
            part: 0..map.len(),
            map: map.into(),
            is_shared: false,
        })
    }

    fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.part.start)
    }

    pub(crate) fn words(&self) -> &[AtomicU32] {
        // SAFETY: the part is that long and page-aligned, any bits are a valid word, and `bytes`
        // can't be borrowed meanwhile.
        unsafe { slice::from_raw_parts(self.start().cast(), self.part.len() / 4) }
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the part is that long, and nothing else borrows it.
        unsafe { slice::from_raw_parts_mut(self.start(), self.part.len()) }
    }

    /// Gives whole pages back to the system, so that they read as zeros. Returns whether it did.
    pub(crate) fn discard(&mut self, offset: usize, length: usize) -> bool {
        if offset > self.part.len() || length > self.part.len() - offset {
            return false;
        }
        let advice = if self.is_shared {
            UncheckedAdvice::Remove
        } else {
            UncheckedAdvice::DontNeed
        };
        // SAFETY: the range is within the mapping, and nothing borrows that.
        unsafe {
            self.map
                .unchecked_advise_range(advice, self.part.start + offset, length)
        }
        .is_ok()
    }
}

impl Drop for Pages {
    /// The file outlives the mapping, and would keep its pages.
    fn drop(&mut self) {
        if self.is_shared {
            self.discard(0, self.part.len());
        }
    }
}

/// A file of holes, which the program maps too. It is mapped here once, for all blocks, since a
/// process may have only so many mappings.
pub(crate) struct SharedFile {
    file: File,
    map: Arc<MmapRaw>,
}

impl SharedFile {
    pub(crate) fn new(bytes: u64) -> Option<Self> {
        let file = File::from(memfd_create(c"cuwhy-pinned", MFdFlags::MFD_CLOEXEC).ok()?);
        file.set_len(bytes).ok()?;
        let map = whole_pages(bytes)?.map_raw(&file).ok()?;
        // A core file of cuwhy's own would otherwise be as large.
        map.advise(Advice::DontDump).ok()?;
        Some(Self {
            file,
            map: map.into(),
        })
    }

    /// By which a child can open it.
    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    /// The program may write to them at any time, which can change the bytes that we copy but nothing
    /// else: no value read from here is trusted.
    pub(crate) fn pages(&self, offset: u64, bytes: u64) -> Option<Pages> {
        let end = offset.checked_add(bytes.max(1).checked_next_multiple_of(PAGE)?)?;
        let fits = offset.is_multiple_of(PAGE) && end <= self.map.len() as u64;
        fits.then(|| Pages {
            map: self.map.clone(),
            part: offset as usize..end as usize,
            is_shared: true,
        })
    }
}
