//! Finds the file that a command names, and says why it can't be run.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cuwhy_debuginfo::ElfModule;

use crate::error::CaptureError;
use crate::os;

fn search_path(name: &OsStr) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let is_executable = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .find(is_executable)
}

pub(crate) fn resolve(program: &OsStr) -> Result<PathBuf, CaptureError> {
    if program.as_bytes().contains(&b'/') {
        return Ok(program.into());
    }
    search_path(program).ok_or_else(|| {
        let name = program.display();
        CaptureError::NotFound(match Path::new(program).is_file() {
            true => {
                format!("`{name}` is not on PATH; to run the file in this folder, write `./{name}`")
            }
            false => format!("`{name}`: no such command"),
        })
    })
}

/// Whether a file that the kernel refuses is a script without `#!`, which shells and `env` give to `sh`.
pub(crate) fn is_plain_text(path: &Path) -> bool {
    let head = head(path);
    !head.is_empty() && !head.contains(&0) && !head.starts_with(b"#!")
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut head));
    }
    head
}

pub(crate) fn explain(path: &Path, error: &io::Error) -> CaptureError {
    let (name, head) = (path.display(), head(path));
    CaptureError::NotExecutable(match error.raw_os_error() {
        Some(libc::ENOENT) if !path.exists() => {
            return CaptureError::NotFound(format!("`{name}`: no such file"));
        }
        Some(libc::ENOENT) => {
            return CaptureError::NotFound(format!(
                "`{name}` {}",
                missing_interpreter(path, &head)
            ));
        }
        _ if path.is_dir() => format!("`{name}` is a folder, not a program"),
        Some(libc::EACCES)
            if path
                .metadata()
                .is_ok_and(|it| it.permissions().mode() & 0o111 == 0) =>
        {
            format!("`{name}` is not executable; if it is a program, run `chmod +x` on it")
        }
        Some(libc::ENOEXEC) => format!("`{name}` {}", wrong_format(&head)),
        _ => format!("cannot run `{name}`: {error}"),
    })
}

fn missing_interpreter(path: &Path, head: &[u8]) -> String {
    let first_line = head
        .strip_prefix(b"#!")
        .and_then(|rest| rest.split(|&byte| byte == b'\n').next());
    if first_line.is_some_and(|line| line.ends_with(b"\r")) {
        return "has Windows line endings, which break its `#!` line; convert it with `dos2unix`"
            .into();
    }
    let interpreter = first_line
        .or_else(|| ElfModule::parse(os::files::map(&File::open(path).ok()?).ok()?)?.interpreter());
    format!(
        "needs `{}` to run, which is missing",
        String::from_utf8_lossy(interpreter.unwrap_or(b"an interpreter")).trim()
    )
}

fn wrong_format(head: &[u8]) -> String {
    let machine = head
        .get(18..20)
        .filter(|_| head.starts_with(b"\x7fELF"))
        .map(|it| u16::from_le_bytes([it[0], it[1]]));
    let processor = match machine {
        None if head.starts_with(b"MZ") => return "is a Windows program".into(),
        None => return "is not a Linux program".into(),
        Some(libc::EM_X86_64) => {
            return "is not a complete program: it is an object file, or is damaged".into();
        }
        Some(libc::EM_AARCH64) => "64-bit Arm",
        Some(libc::EM_PPC64) => "POWER",
        Some(190) => "a GPU",
        Some(_) => "another processor",
    };
    format!("was built for {processor}, and this machine is x86-64")
}
