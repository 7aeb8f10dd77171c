//! The diff of the fixes, in the form in which `patch -R` undoes them.

use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cuwhy_check::Change;
use cuwhy_report::terminal;

pub(crate) struct Diff {
    bytes: Vec<u8>,
    /// The one that its names start from, unless that is the current one. `patch` takes no name that leads out of it.
    folder: Option<PathBuf>,
}

/// As C writes a string, if `patch` would otherwise misread it.
fn quoted(name: &Path) -> Vec<u8> {
    let bytes = name.as_os_str().as_bytes();
    if !bytes
        .iter()
        .any(|byte| byte.is_ascii_control() || b" \"\\".contains(byte))
    {
        return bytes.to_vec();
    }
    let mut text = b"\"".to_vec();
    for &byte in bytes {
        match byte {
            b'"' | b'\\' | ..b' ' => text.extend(format!("\\{byte:03o}").bytes()),
            _ => text.push(byte),
        }
    }
    text.push(b'"');
    text
}

/// To `patch`, only a line feed ends a line.
fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

fn write_hunks(change: &Change, out: &mut Vec<u8>) -> io::Result<()> {
    let (old, new) = (lines(&change.old), lines(&change.new));
    let diff = similar::TextDiff::from_slices(&old, &new);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            write!(out, "{}", line.tag())?;
            out.extend(line.value());
            if !line.value().ends_with(b"\n") {
                out.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    Ok(())
}

impl Diff {
    pub(crate) fn of(changes: &[Change]) -> io::Result<Self> {
        // `patch` follows no link.
        let paths = changes
            .iter()
            .map(|change| change.path.canonicalize())
            .collect::<io::Result<Vec<_>>>()?;
        let here = std::env::current_dir()?;
        let top = here
            .ancestors()
            .find(|folder| paths.iter().all(|path| path.starts_with(folder)))
            .unwrap_or(&here);
        let mut diff = Self {
            bytes: Vec::new(),
            folder: (top != here).then(|| top.into()),
        };
        if diff.folder.is_some() {
            let command = terminal::printable(&diff.undo_command());
            writeln!(diff.bytes, "To undo: {command}")?;
        }
        for (change, path) in changes.iter().zip(&paths) {
            let name = quoted(path.strip_prefix(top).unwrap_or(path));
            for mark in [b"--- ", b"+++ "] {
                diff.bytes.extend([&mark[..], &name, b"\n"].concat());
            }
            write_hunks(change, &mut diff.bytes)?;
        }
        Ok(diff)
    }

    pub(crate) fn undo_command(&self) -> String {
        let folder = self.folder.as_ref().map(|folder| folder.to_string_lossy());
        match folder
            .as_deref()
            .and_then(|folder| shlex::try_quote(folder).ok())
        {
            Some(folder) => format!("patch -R -p0 -d {folder}"),
            None => "patch -R -p0".into(),
        }
    }

    /// Byte for byte, except on a terminal.
    pub(crate) fn print(&self) -> io::Result<()> {
        let mut output = io::stdout();
        if output.is_terminal() {
            for line in String::from_utf8_lossy(&self.bytes).lines() {
                writeln!(output, "{}", terminal::printable(line))?;
            }
        } else {
            output.write_all(&self.bytes)?;
        }
        output.flush()
    }
}
