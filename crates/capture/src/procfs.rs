//! What `/proc` says about a thread.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::os::{Pid, signals};

pub(crate) struct Mapping {
    pub range: Range<u64>,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub offset: u64,
    pub path: PathBuf,
}

/// Empty if the thread has gone.
fn read(thread: Pid, name: &str) -> Vec<u8> {
    fs::read(format!("/proc/{thread}/{name}")).unwrap_or_default()
}

/// In order of address.
pub(crate) fn mappings(thread: Pid) -> Vec<Mapping> {
    let text = read(thread, "maps");
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter_map(parse_mapping).collect()
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next_text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = next_text()?.split_once('-')?;
    let permissions = next_text()?;
    let offset = next_text()?;
    // The device and the inode come before it.
    let path = fields.nth(2).unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        readable: permissions.contains('r'),
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        offset: hex(offset)?,
        path: OsStr::from_bytes(path).into(),
    })
}

pub(crate) struct Status(String);

impl Status {
    pub(crate) fn of(thread: Pid) -> Self {
        Self(String::from_utf8_lossy(&read(thread, "status")).into_owned())
    }

    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        Some(value.trim())
    }

    /// Whether a signal is in one of the sets, such as `SigCgt`.
    pub(crate) fn has(&self, set: &str, signal: i32) -> bool {
        let digits = self.field(set).unwrap_or_default();
        u64::from_str_radix(digits, 16).is_ok_and(|bits| bits & signals::bit(signal) != 0)
    }

    /// As cuwhy knows it.
    pub(crate) fn process_id(&self) -> Option<Pid> {
        self.field("Tgid")?.parse().ok()
    }

    /// As the process itself knows it, in its own namespace.
    pub(crate) fn own_process_id(&self) -> Option<Pid> {
        let outermost_first = self.field("NStgid").or(self.field("Tgid"))?;
        outermost_first.split_whitespace().last()?.parse().ok()
    }

    /// Whether the signal does nothing, by choice or by default.
    pub(crate) fn ignores(&self, signal: i32) -> bool {
        let is_harmless =
            [libc::SIGCHLD, libc::SIGWINCH, libc::SIGURG, libc::SIGCONT].contains(&signal);
        self.has("SigIgn", signal) || (is_harmless && !self.has("SigCgt", signal))
    }
}

pub(crate) fn command_line(thread: Pid) -> Vec<u8> {
    std::fs::read(format!("/proc/{thread}/cmdline")).unwrap_or_default()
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
    let environment = read(thread, "environ");
    let mut entries = environment.split(|&byte| byte == 0);
    let value =
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// Whether a process may open cuwhy's own descriptors by their paths in `/proc`.
pub(crate) fn shares_our_view(thread: Pid) -> bool {
    let cuwhy = std::process::id() as Pid;
    let ours = Status::of(cuwhy);
    let theirs = Status::of(thread);
    let link = |thread: Pid, name: &str| fs::read_link(format!("/proc/{thread}/{name}")).ok();
    let is_same_field = |name: &str| ours.field(name) == theirs.field(name);
    let is_same_link = |name: &str| link(cuwhy, name) == link(thread, name);
    let sees_cuwhy = link(thread, &format!("root/proc/{cuwhy}/exe")) == link(cuwhy, "exe");
    ["Uid", "Gid", "CapEff"].into_iter().all(is_same_field)
        && ["ns/user", "root"].into_iter().all(is_same_link)
        && sees_cuwhy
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
