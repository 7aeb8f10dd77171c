use std::fs::File;
use std::io::{self, Write};
use std::os::fd::FromRawFd;

use super::checked;

/// Maps a file for the rest of the run.
pub(crate) fn map(file: &File) -> io::Result<&'static [u8]> {
    // SAFETY: only executables, libraries and their debug and core files are mapped. Linkers replace those files rather than change them, and
    // one that was changed in place would break the program that is running it just as badly.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Box::leak(Box::new(map)))
}

/// A file with no name, which leaves nothing behind.
pub(crate) fn in_memory(bytes: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let mut file =
        unsafe { File::from_raw_fd(checked(libc::memfd_create(c"cuwhy-agent".as_ptr(), libc::MFD_CLOEXEC))?) };
    file.write_all(bytes)?;
    Ok(file)
}
