use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::checked;

/// Maps a file for the rest of the run.
pub(crate) fn map(file: &File) -> io::Result<&'static [u8]> {
    // SAFETY: only executables, libraries and their debug and core files are mapped. Linkers replace those files rather than change them, and
    // one that was changed in place would break the program that is running it just as badly.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Box::leak(Box::new(map)))
}

/// As `setcap` makes it do.
pub(crate) fn grants_capabilities(program: &Path) -> bool {
    let Ok(path) = CString::new(program.as_os_str().as_bytes()) else { return false };
    // SAFETY: two C strings. With no buffer, it only gives the value's length.
    unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

/// A file with no name, which leaves nothing behind.
pub(crate) fn in_memory(bytes: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let mut file =
        unsafe { File::from_raw_fd(checked(libc::memfd_create(c"cuwhy-agent".as_ptr(), libc::MFD_CLOEXEC))?) };
    file.write_all(bytes)?;
    Ok(file)
}
