use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::checked;

/// Maps a file for the rest of the run.
pub(crate) fn map(file: &File) -> io::Result<&'static [u8]> {
    // SAFETY: only executables, libraries and their debug and core files are mapped. Linkers replace those files rather than change them, and
    // one that was changed in place would break the program that is running it just as badly.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Box::leak(Box::new(map)))
}

/// Points the descriptors that cuwhy has inherited at `/dev/null`, but for stderr and those that lead to these files.
/// Otherwise a pipe would stay open, or a lock held, after the program has closed it.
pub(crate) fn give_up_inherited(kept: &[PathBuf]) -> io::Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let kept: Vec<_> = kept.iter().filter_map(|path| identity(path)).collect();
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    for entry in std::fs::read_dir("/proc/self/fd")?.flatten() {
        let Some(descriptor) = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok())
        else {
            continue;
        };
        if descriptor == libc::STDERR_FILENO
            || identity(&entry.path()).is_some_and(|file| kept.contains(&file))
        {
            continue;
        }
        // SAFETY: all of cuwhy's own descriptors close on `exec`, so nothing here owns one that does not.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::dup2(nothing.as_raw_fd(), descriptor);
            }
        }
    }
    Ok(())
}

/// As `setcap` makes it do.
pub(crate) fn grants_capabilities(program: &Path) -> bool {
    let Ok(path) = CString::new(program.as_os_str().as_bytes()) else {
        return false;
    };
    // SAFETY: two C strings. With no buffer, it only gives the value's length.
    unsafe {
        libc::getxattr(
            path.as_ptr(),
            c"security.capability".as_ptr(),
            std::ptr::null_mut(),
            0,
        ) > 0
    }
}

/// A file with no name, which leaves nothing behind.
pub(crate) fn in_memory(bytes: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let mut file = unsafe {
        File::from_raw_fd(checked(libc::memfd_create(
            c"cuwhy-agent".as_ptr(),
            libc::MFD_CLOEXEC,
        ))?)
    };
    file.write_all(bytes)?;
    Ok(file)
}
