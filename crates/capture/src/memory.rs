//! A traced thread's memory, or a core file's.

use std::cell::RefCell;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use cuwhy_cuda::Address;
use cuwhy_debuginfo::ReadMemory;
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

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
    pages: RefCell<FxHashMap<u64, Option<Box<[u8]>>>>,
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

    pub(crate) fn value<T: FromBytes>(&self, address: Address) -> Option<T> {
        let mut bytes = vec![0; size_of::<T>()];
        if !self.read(address.0, &mut bytes) {
            return None;
        }
        T::read_from_bytes(&bytes).ok()
    }

    /// Up to the first zero byte, or the limit.
    pub(crate) fn c_string(&self, address: u64, limit: usize) -> Vec<u8> {
        let addresses = (address..=u64::MAX).take(limit);
        let bytes = addresses.map_while(|at| Some(self.integer(at, 1)? as u8));
        bytes.take_while(|&byte| byte != 0).collect()
    }

    fn fetch_page(&self, start: u64) -> Option<Box<[u8]>> {
        let mut page = vec![0; PAGE as usize].into_boxed_slice();
        let is_there = match &self.owner {
            Owner::Thread(thread) => ptrace::read_memory(*thread, start, &mut page) == page.len(),
            Owner::Dead(remains) => remains.read_page(start, &mut page),
        };
        is_there.then_some(page)
    }
}

impl ReadMemory for Reader {
    fn read(&self, mut address: u64, mut buffer: &mut [u8]) -> bool {
        let mut pages = self.pages.borrow_mut();
        if pages.len() > CACHED_PAGES {
            pages.clear();
        }
        while !buffer.is_empty() {
            let start = address / PAGE * PAGE;
            let Some(page) = pages.entry(start).or_insert_with(|| self.fetch_page(start)) else {
                return false;
            };
            let available = &page[(address - start) as usize..];
            let length = available.len().min(buffer.len());
            buffer[..length].copy_from_slice(&available[..length]);
            buffer = &mut buffer[length..];
            address = address.wrapping_add(length as u64);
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
        self.bytes(address, words.as_bytes())
    }
}
