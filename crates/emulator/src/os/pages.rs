//! Mapped memory.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::slice;
use std::sync::atomic::AtomicU32;

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use nix::sys::memfd::{MFdFlags, memfd_create};

pub(crate) const PAGE: u64 = 4096;

/// Zeroed memory that costs nothing until it is touched.
pub(crate) struct Pages {
    /// Readable and writable, and reached only through borrows of `self`.
    map: MmapRaw,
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
        Some(Self {
            map: whole_pages(bytes)?.map_anon().ok()?.into(),
            is_shared: false,
        })
    }

    /// Maps part of a [`sparse_file`]. The program may write to that at any time, which can change
    /// the bytes that we copy but nothing else: no value read from here is trusted.
    pub(crate) fn shared(file: &File, offset: u64, bytes: u64) -> Option<Self> {
        Some(Self {
            map: whole_pages(bytes)?.offset(offset).map_raw(file).ok()?,
            is_shared: true,
        })
    }

    pub(crate) fn words(&self) -> &[AtomicU32] {
        let start = self.map.as_mut_ptr().cast::<AtomicU32>();
        // SAFETY: the mapping is that long and page-aligned, any bits are a valid word, and `bytes`
        // can't be borrowed meanwhile.
        unsafe { slice::from_raw_parts(start, self.map.len() / 4) }
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is that long, and nothing else borrows it.
        unsafe { slice::from_raw_parts_mut(self.map.as_mut_ptr(), self.map.len()) }
    }

    /// Gives whole pages back to the system, so that they read as zeros. Returns whether it did.
    pub(crate) fn discard(&mut self, offset: usize, length: usize) -> bool {
        if offset > self.map.len() || length > self.map.len() - offset {
            return false;
        }
        let advice = if self.is_shared {
            UncheckedAdvice::Remove
        } else {
            UncheckedAdvice::DontNeed
        };
        // SAFETY: the range is within the mapping, and nothing borrows that.
        unsafe { self.map.unchecked_advise_range(advice, offset, length) }.is_ok()
    }
}

impl Drop for Pages {
    /// The file outlives the mapping, and would keep its pages.
    fn drop(&mut self) {
        if self.is_shared {
            self.discard(0, self.map.len());
        }
    }
}

/// A file of holes, and the path by which a child can open it.
pub(crate) fn sparse_file(bytes: u64) -> Option<(File, String)> {
    let file = File::from(memfd_create(c"cuwhy-pinned", MFdFlags::MFD_CLOEXEC).ok()?);
    file.set_len(bytes).ok()?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Some((file, path))
}
