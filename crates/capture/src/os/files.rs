//! Files and descriptors.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::memfd::{MFdFlags, memfd_create};

/// Maps a file for the rest of the run.
pub(crate) fn map(path: &Path) -> io::Result<&'static [u8]> {
    let file = &File::open(path)?;
    // SAFETY: only executables, libraries and their debug and core files are mapped. Linkers
    // replace those files rather than change them, and one that was changed in place would break
    // the program that is running it just as badly.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Box::leak(Box::new(map)))
}

/// The same for all paths that lead to one file.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let file = path.metadata().ok()?;
    Some((file.dev(), file.ino()))
}

/// Points the descriptors that cuwhy has inherited at `/dev/null`, but for stderr and those that
/// lead to these files. Otherwise a pipe would stay open, or a lock held, after the program has
/// closed it.
pub(crate) fn give_up_inherited(kept: &[PathBuf]) -> io::Result<()> {
    let kept: Vec<_> = kept.iter().filter_map(|path| identity(path)).collect();
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    for entry in fs::read_dir("/proc/self/fd")?.flatten() {
        let Ok(descriptor) = entry.file_name().to_string_lossy().parse::<RawFd>() else {
            continue;
        };
        let is_kept = identity(&entry.path()).is_some_and(|file| kept.contains(&file));
        if is_kept || descriptor == libc::STDERR_FILENO {
            continue;
        }
        // SAFETY: all of cuwhy's own descriptors close on `exec`, so nothing owns one that does
        // not.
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
    let name = c"security.capability";
    // SAFETY: two C strings. With no buffer, it only gives the value's length.
    let length = unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) };
    length > 0
}

/// A file in memory, which leaves nothing behind.
pub(crate) fn in_memory(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
}
