//! Mapped memory, the processor's vector instructions, and the C library's number formatting.

mod x86_64;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU32;

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};

pub(crate) use x86_64::{Vectors, prefetch_after, read_row, vectorized, write_row};

pub(crate) const PAGE: u64 = 4096;

/// Zeroed memory that costs nothing until it is touched.
pub(crate) struct Pages {
    map: MmapMut,
    /// Taken from the mapping while it was held exclusively, so that it may be written through.
    start: usize,
    is_shared: bool,
}

impl Pages {
    fn new(map: io::Result<MmapMut>, is_shared: bool) -> Option<Self> {
        map.ok().map(|mut map| Self {
            start: map.as_mut_ptr().expose_provenance(),
            map,
            is_shared,
        })
    }

    fn options(bytes: u64) -> MmapOptions {
        let mut options = MmapOptions::new();
        options
            .len(bytes.max(1).next_multiple_of(PAGE) as usize)
            .no_reserve_swap();
        options
    }

    pub(crate) fn private(bytes: u64) -> Option<Self> {
        Self::new(Self::options(bytes).map_anon(), false)
    }

    pub(crate) fn shared(file: &File, offset: u64, bytes: u64) -> Option<Self> {
        // SAFETY: the file is our own and never shrinks. The program may write to it at any time, which can change
        // the bytes that we copy but nothing else: no value read from here is trusted.
        Self::new(
            unsafe { Self::options(bytes).offset(offset).map_mut(file) },
            true,
        )
    }

    /// Kernels race with each other, so they see memory only as atomics.
    pub(crate) fn words(&self) -> &[AtomicU32] {
        // SAFETY: the mapping is page-aligned, any bits are a valid word, and `bytes` can't be borrowed meanwhile.
        unsafe {
            std::slice::from_raw_parts(
                std::ptr::with_exposed_provenance(self.start),
                self.map.len() / 4,
            )
        }
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        &mut self.map
    }

    /// Gives whole pages back to the system, after which they read as zeros.
    pub(crate) fn discard(&mut self, offset: usize, length: usize) -> bool {
        let advice = if self.is_shared {
            UncheckedAdvice::Remove
        } else {
            UncheckedAdvice::DontNeed
        };
        // SAFETY: nothing borrows the pages.
        unsafe { self.map.unchecked_advise_range(advice, offset, length) }.is_ok()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.is_shared {
            self.discard(0, self.map.len());
        }
    }
}

/// A file of holes, and the path by which a child can open it.
pub(crate) fn sparse_file(bytes: u64) -> Option<(File, String)> {
    // SAFETY: the name is a C string.
    let descriptor =
        Some(unsafe { libc::memfd_create(c"cuwhy-pinned".as_ptr(), libc::MFD_CLOEXEC) })
            .filter(|&it| it >= 0)?;
    // SAFETY: the new descriptor has no other owner.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(bytes).ok()?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Some((file, path))
}

pub(crate) enum Number {
    Integer(u64),
    Float(f64),
}

/// One `printf` conversion. The format is put together here, so that it always matches the arguments.
pub(crate) fn format_number(
    flags: &[u8],
    width: i32,
    precision: i32,
    conversion: u8,
    number: Number,
) -> Vec<u8> {
    let (length, conversions): (&[u8], &[u8]) = match number {
        Number::Integer(_) => (b"ll", b"diouxX"),
        Number::Float(_) => (b"", b"aAeEfFgG"),
    };
    let flags: Vec<_> = flags
        .iter()
        .copied()
        .filter(|flag| b"#0- +".contains(flag))
        .collect();
    let format = CString::new([b"%", &flags[..], b"*.*", length, &[conversion]].concat());
    let Some(format) = format.ok().filter(|_| conversions.contains(&conversion)) else {
        return Vec::new();
    };
    let (width, precision) = (width.clamp(-4096, 4096), precision.min(4096));
    let mut text = vec![0u8; width.unsigned_abs() as usize + precision.max(0) as usize + 400];
    let (buffer, room) = (text.as_mut_ptr().cast(), text.len());
    // SAFETY: the format takes two ints and one number of this type, and the size of the buffer is given.
    let written = unsafe {
        match number {
            Number::Integer(value) => {
                libc::snprintf(buffer, room, format.as_ptr(), width, precision, value)
            }
            Number::Float(value) => {
                libc::snprintf(buffer, room, format.as_ptr(), width, precision, value)
            }
        }
    };
    text.truncate(written.max(0) as usize);
    text
}
