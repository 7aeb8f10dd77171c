//! glibc's dynamic loader: where it announces that its list of libraries changes, and what has
//! changed.

use std::collections::HashSet;
use std::io;

use cuwhy_debuginfo::ReadMemory;

use crate::memory::{Reader, Writer};
use crate::modules::{self, Modules};
use crate::os::Pid;
use crate::procfs;
use crate::x86_64::{self, patch};

/// In `struct r_debug`.
const FIRST_ENTRY: u64 = 8;
const STATE: u64 = 24;
/// In `struct link_map`, after the bias.
const NAME: u64 = 8;
const NEXT: u64 = 24;
/// The program can overwrite the list, and make a circle of it.
const ENTRY_LIMIT: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum ListState {
    Consistent,
    Adding,
    Deleting,
}

/// One library in the loader's list.
#[derive(Clone, Copy)]
pub(super) struct LinkMapEntry {
    address: u64,
    pub bias: u64,
}

impl LinkMapEntry {
    /// As it was opened, so it may be relative.
    pub(super) fn path(self, memory: &Reader) -> Vec<u8> {
        memory.c_string(
            memory.word(self.address.wrapping_add(NAME)).unwrap_or(0),
            libc::PATH_MAX as usize,
        )
    }
}

pub(super) enum ListChange {
    Added(Vec<LinkMapEntry>),
    /// Their biases.
    Removed(HashSet<u64>),
    /// It was in another namespace, or this is the first time.
    Unknown,
}

/// The loader calls an empty function before and after each change.
#[derive(Clone)]
pub(super) struct Loader {
    function: u64,
    /// Its first bytes, as they were.
    code: [u8; patch::EMPTY_FUNCTION_ROOM],
    is_redirected: bool,
    debug: u64,
    state: ListState,
    entries: Vec<LinkMapEntry>,
}

impl Loader {
    pub(super) fn find(thread: Pid, memory: &Reader, pc: u64, files: &mut Modules) -> Option<Self> {
        let mut mappings = procfs::mappings(thread).into_iter();
        let mapping = mappings.find(|mapping| mapping.range.contains(&pc))?;
        let loaded = files.load(thread, &mapping)?.loaded;
        // Only glibc's loader has this. A static program has the other two, and can't preload.
        if !modules::is_loader(&loaded) || loaded.module.symbol("__tls_get_addr").is_none() {
            return None;
        }
        let function = loaded.address_of("_dl_debug_state")?;
        let debug = loaded.address_of("_r_debug")?;
        let mut code = [0; _];
        if !memory.read(function, &mut code) {
            return None;
        }
        Some(Self {
            function,
            code,
            is_redirected: false,
            debug,
            state: ListState::Consistent,
            entries: Vec::new(),
        })
    }

    pub(super) fn set_breakpoint(&self, writer: &Writer) -> io::Result<()> {
        writer.bytes(self.function, &[x86_64::BREAKPOINT])
    }

    pub(super) fn is_breakpoint(&self, address: u64) -> bool {
        !self.is_redirected && self.function == address
    }

    /// A breakpoint resets a SIGTRAP that is blocked or ignored. The agent's own stops take care of
    /// that.
    pub(super) fn redirect(&mut self, writer: &Writer, target: u64) -> io::Result<()> {
        if let Some(jump) = patch::jump_over_empty_function(&self.code, self.function, target) {
            writer.bytes(self.function, &jump)?;
            self.is_redirected = true;
        }
        Ok(())
    }

    /// A jump to the agent can stay, since that no longer stops.
    pub(super) fn release(&self, writer: &Writer) -> io::Result<()> {
        if self.is_redirected {
            Ok(())
        } else {
            writer.bytes(self.function, &self.code[..1])
        }
    }

    fn entries_from(memory: &Reader, link: u64) -> Vec<LinkMapEntry> {
        let entry_at = |link: u64| {
            let address = memory.word(link).filter(|&address| address != 0)?;
            Some(LinkMapEntry {
                address,
                bias: memory.word(address)?,
            })
        };
        let entries = std::iter::successors(entry_at(link), |entry| {
            entry_at(entry.address.wrapping_add(NEXT))
        });
        entries.take(ENTRY_LIMIT).collect()
    }

    /// New libraries go to the end of the list, so only that part is read.
    pub(super) fn finished_change(&mut self, memory: &Reader) -> Option<ListChange> {
        let state = match memory.integer(self.debug + STATE, 4) {
            Some(0) => ListState::Consistent,
            Some(1) => ListState::Adding,
            _ => ListState::Deleting,
        };
        let before = std::mem::replace(&mut self.state, state);
        if state != ListState::Consistent {
            return None;
        }
        if let (ListState::Adding, Some(last)) = (before, self.entries.last()) {
            let added = Self::entries_from(memory, last.address.wrapping_add(NEXT));
            self.entries.extend(&added);
            return Some(ListChange::Added(added));
        }
        let now = Self::entries_from(memory, self.debug + FIRST_ENTRY);
        let old = std::mem::replace(&mut self.entries, now);
        let kept: HashSet<_> = self.entries.iter().map(|entry| entry.bias).collect();
        let removed: HashSet<_> = old
            .iter()
            .map(|entry| entry.bias)
            .filter(|bias| !kept.contains(bias))
            .collect();
        let has_only_lost =
            before == ListState::Deleting && old.len() == self.entries.len() + removed.len();
        if has_only_lost {
            Some(ListChange::Removed(removed))
        } else {
            Some(ListChange::Unknown)
        }
    }
}

/// The program that the loader is told to run, when it is the command itself. `None` if it is to
/// run none.
pub(super) fn program_among(arguments: &[Vec<u8>]) -> Option<&[u8]> {
    const WITH_VALUE: [&[u8]; 7] = [
        b"--library-path",
        b"--inhibit-rpath",
        b"--audit",
        b"--preload",
        b"--argv0",
        b"--glibc-hwcaps-prepend",
        b"--glibc-hwcaps-mask",
    ];
    let mut words = arguments.iter().skip(1).map(Vec::as_slice);
    while let Some(word) = words.next() {
        match word {
            b"--" => return words.next(),
            b"--inhibit-cache" => {}
            _ if WITH_VALUE.contains(&word) => {
                words.next();
            }
            _ if word.starts_with(b"--") => return None,
            _ => return Some(word),
        }
    }
    None
}
