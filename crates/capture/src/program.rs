//! Finds the file that a command names, and says why it can't be run.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cuwhy_debuginfo::ElfModule;

use crate::error::CaptureError;
use crate::os;

fn has_execute_bit(file: &Metadata) -> bool {
    file.permissions().mode() & 0o111 != 0
}

pub(crate) fn search_path(name: &OsStr) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let is_program = |file: Metadata| file.is_file() && has_execute_bit(&file);
    std::env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .find(|path| path.metadata().is_ok_and(is_program))
}

pub(crate) fn resolve(program: &OsStr) -> Result<PathBuf, CaptureError> {
    if program.as_bytes().contains(&b'/') {
        return Ok(program.into());
    }
    if let Some(path) = search_path(program) {
        return Ok(path);
    }
    let name = program.display();
    Err(CaptureError::NotFound(if Path::new(program).is_file() {
        format!("`{name}` is not on PATH; to run the file in this folder, write `./{name}`")
    } else {
        format!("`{name}`: no such command")
    }))
}

/// Whether a file that the kernel refuses is a script without `#!`, which shells and `env` give to
/// `sh`.
pub(crate) fn is_plain_text(path: &Path) -> bool {
    let head = head(path);
    !head.is_empty() && !head.contains(&0) && !head.starts_with(b"#!")
}

/// A file's first bytes, if it can be read.
fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file()
        && let Ok(file) = File::open(path)
    {
        file.take(256).read_to_end(&mut head).ok();
    }
    head
}

/// Why `exec` gave this error.
pub(crate) fn explain(path: &Path, error: &io::Error) -> CaptureError {
    let name = path.display();
    let code = error.raw_os_error();
    if code == Some(libc::ENOENT) {
        return CaptureError::NotFound(if path.exists() {
            format!("`{name}` {}", missing_interpreter(path))
        } else {
            format!("`{name}`: no such file")
        });
    }
    let lacks_the_bit = path.metadata().is_ok_and(|file| !has_execute_bit(&file));
    CaptureError::NotExecutable(match code {
        _ if path.is_dir() => format!("`{name}` is a folder, not a program"),
        Some(libc::EACCES) if lacks_the_bit => {
            format!("`{name}` is not executable; if it is a program, run `chmod +x` on it")
        }
        Some(libc::ENOEXEC) => format!("`{name}` {}", wrong_format(&head(path))),
        _ => format!("cannot run `{name}`: {error}"),
    })
}

fn elf_interpreter(path: &Path) -> Option<&'static [u8]> {
    ElfModule::parse(os::files::map(path).ok()?)?.interpreter()
}

fn missing_interpreter(path: &Path) -> String {
    let head = head(path);
    let interpreter = match head.strip_prefix(b"#!") {
        Some(script) => script.split(|&byte| byte == b'\n').next(),
        None => elf_interpreter(path),
    };
    let name = String::from_utf8_lossy(interpreter.unwrap_or(b"an interpreter"));
    if name.ends_with('\r') {
        "has Windows line endings, which break its `#!` line; convert it with `dos2unix`".into()
    } else {
        format!("needs `{}` to run, which is missing", name.trim())
    }
}

fn wrong_format(head: &[u8]) -> String {
    const MACHINE_FIELD: usize = 18;
    const EM_CUDA: u16 = 190;
    let machine = match head.get(MACHINE_FIELD..) {
        Some(&[low, high, ..]) if head.starts_with(b"\x7fELF") => {
            Some(u16::from_le_bytes([low, high]))
        }
        _ => None,
    };
    let processor = match machine {
        None if head.starts_with(b"MZ") => return "is a Windows program".into(),
        None => return "is not a Linux program".into(),
        Some(libc::EM_X86_64) => {
            return "is not a complete program: it is an object file, or is damaged".into();
        }
        Some(libc::EM_AARCH64) => "64-bit Arm",
        Some(libc::EM_PPC64) => "POWER",
        Some(EM_CUDA) => "a GPU",
        Some(_) => "another processor",
    };
    format!("was built for {processor}, and this machine is x86-64")
}
