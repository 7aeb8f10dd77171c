//! What `/proc` says about a thread.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::os::Pid;

pub(crate) struct Mapping {
    pub range: Range<u64>,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub offset: u64,
    pub path: PathBuf,
}

/// In order of address.
pub(crate) fn mappings(thread: Pid) -> Vec<Mapping> {
    let text = fs::read(format!("/proc/{thread}/maps")).unwrap_or_default();
    text.split(|&byte| byte == b'\n')
        .filter_map(parse_mapping)
        .collect()
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let ((start, end), permissions, offset) = (text()?.split_once('-')?, text()?, text()?);
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        readable: permissions.contains('r'),
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        offset: hex(offset)?,
        path: OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).into(),
    })
}

pub(crate) struct Status(String);

impl Status {
    pub(crate) fn of(thread: Pid) -> Self {
        Self(
            String::from_utf8_lossy(
                &fs::read(format!("/proc/{thread}/status")).unwrap_or_default(),
            )
            .into_owned(),
        )
    }

    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
            .map(str::trim)
    }

    /// Whether a signal is in one of the sets, such as `SigCgt`.
    pub(crate) fn has(&self, set: &str, signal: i32) -> bool {
        self.field(set)
            .and_then(|bits| u64::from_str_radix(bits, 16).ok())
            .is_some_and(|bits| bits >> (signal - 1) & 1 != 0)
    }

    /// As the process itself knows it, in its own namespace.
    pub(crate) fn own_process_id(&self) -> Option<Pid> {
        self.field("NStgid")
            .or(self.field("Tgid"))?
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    }

    /// Whether the signal does nothing, by choice or by default.
    pub(crate) fn ignores(&self, signal: i32) -> bool {
        let is_harmless =
            [libc::SIGCHLD, libc::SIGWINCH, libc::SIGURG, libc::SIGCONT].contains(&signal);
        self.has("SigIgn", signal) || is_harmless && !self.has("SigCgt", signal)
    }
}

pub(crate) fn executable(thread: Pid) -> PathBuf {
    format!("/proc/{thread}/exe").into()
}

/// A path by which cuwhy reaches the file that a thread means.
pub(crate) fn as_seen_by(thread: Pid, path: &Path) -> PathBuf {
    match path.strip_prefix("/") {
        Ok(from_root) => Path::new(&format!("/proc/{thread}/root")).join(from_root),
        Err(_) => Path::new(&format!("/proc/{thread}/cwd")).join(path),
    }
}

/// As it was when the program started.
pub(crate) fn environment_variable(thread: Pid, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{thread}/environ")).ok()?;
    let value = environment
        .split(|&byte| byte == 0)
        .find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// Whether a process may open cuwhy's own descriptors by their paths in `/proc`.
pub(crate) fn shares_our_view(thread: Pid) -> bool {
    let ours = std::process::id() as Pid;
    let (us, them) = (Status::of(ours), Status::of(thread));
    let link = |path: String| fs::read_link(path).ok();
    ["Uid", "Gid", "CapEff"]
        .iter()
        .all(|field| us.field(field) == them.field(field))
        && ["ns/user", "root"]
            .iter()
            .all(|it| link(format!("/proc/{ours}/{it}")) == link(format!("/proc/{thread}/{it}")))
        && link(format!("/proc/{thread}/root/proc/{ours}/exe")) == link(format!("/proc/{ours}/exe"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_odd_bytes() {
        let mapping =
            parse_mapping(b"1000-3000 r-xp 00002000 08:01 77      /home/a b/caf\xe9").unwrap();
        assert_eq!(
            (mapping.range, mapping.offset, mapping.writable),
            (0x1000..0x3000, 0x2000, false)
        );
        assert_eq!(mapping.path.as_os_str().as_bytes(), b"/home/a b/caf\xe9");
    }
}
