//! A traced thread's memory, or a core file's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use cuwhy_debuginfo::ReadMemory;

use crate::os::{Pid, ptrace};
use crate::procfs::{self, Mapping};
use crate::remains::Remains;

pub(crate) const PAGE: u64 = 4096;
const CACHED_PAGES: usize = 1024;

enum Owner {
    Thread(Pid),
    Dead(Rc<Remains>),
}

/// Remembers what it has read, so it must not outlive the stop for which it was made.
pub(crate) struct Reader {
    owner: Owner,
    pages: RefCell<HashMap<u64, Option<Box<[u8]>>>>,
}

impl Reader {
    pub(crate) fn new(thread: Pid) -> Self {
        Self {
            owner: Owner::Thread(thread),
            pages: RefCell::default(),
        }
    }

    pub(crate) fn of_remains(remains: Rc<Remains>) -> Self {
        Self {
            owner: Owner::Dead(remains),
            pages: RefCell::default(),
        }
    }

    pub(crate) fn is_alive(&self) -> bool {
        matches!(self.owner, Owner::Thread(_))
    }

    pub(crate) fn mappings(&self) -> Vec<Mapping> {
        match &self.owner {
            Owner::Thread(thread) => procfs::mappings(*thread),
            Owner::Dead(remains) => remains.mappings(),
        }
    }

    /// Up to the first zero byte, or the limit.
    pub(crate) fn c_string(&self, address: u64, limit: usize) -> Vec<u8> {
        let bytes = (address..=u64::MAX)
            .take(limit)
            .map_while(|at| self.integer(at, 1));
        bytes
            .take_while(|&byte| byte != 0)
            .map(|byte| byte as u8)
            .collect()
    }
}

impl ReadMemory for Reader {
    fn read(&self, mut address: u64, mut buffer: &mut [u8]) -> bool {
        let mut pages = self.pages.borrow_mut();
        if pages.len() > CACHED_PAGES {
            pages.clear();
        }
        while !buffer.is_empty() {
            let page = pages.entry(address / PAGE).or_insert_with(|| {
                let mut page = vec![0; PAGE as usize].into_boxed_slice();
                let is_there = match &self.owner {
                    Owner::Thread(thread) => {
                        ptrace::read_memory(*thread, address / PAGE * PAGE, &mut page) == page.len()
                    }
                    Owner::Dead(remains) => remains.read_page(address / PAGE * PAGE, &mut page),
                };
                is_there.then_some(page)
            });
            let Some(rest) = page.as_ref().map(|page| &page[(address % PAGE) as usize..]) else {
                return false;
            };
            let (now, later) = buffer.split_at_mut(rest.len().min(buffer.len()));
            now.copy_from_slice(&rest[..now.len()]);
            (address, buffer) = (address.wrapping_add(now.len() as u64), later);
        }
        true
    }
}

/// Writes even to read-only pages, which is how code is patched.
pub(crate) struct Writer(File);

impl Writer {
    pub(crate) fn new(thread: Pid) -> io::Result<Self> {
        File::options()
            .write(true)
            .open(format!("/proc/{thread}/mem"))
            .map(Self)
    }

    pub(crate) fn bytes(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    pub(crate) fn words(&self, address: u64, words: &[u64]) -> io::Result<()> {
        self.bytes(
            address,
            &words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<_>>(),
        )
    }
}
