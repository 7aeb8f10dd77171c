//! The GPU code that a program has loaded, as it was given to the driver.

use std::cell::OnceCell;

use cuwhy_debuginfo::Memory;
use cuwhy_ptx::{Module, fatbin};

use super::cache;
use crate::memory::Reader;
use crate::os::{Pid, ptrace};

const WRAPPER_MAGIC: u64 = 0x4662_43b1;
const TEXT_LIMIT: usize = 256 << 20;

pub(super) struct Code {
    /// The file that holds it, if it is a library's and not the user's.
    pub library: Option<String>,
    pub is_made_at_run_time: bool,
    /// In the program, while it has not been read.
    address: u64,
    /// Fatbins, or PTX as text.
    parts: OnceCell<Vec<Vec<u8>>>,
    hash: OnceCell<String>,
    units: OnceCell<Result<Vec<(Module, String)>, String>>,
}

impl Code {
    pub(super) fn at(address: u64, library: Option<String>, is_made_at_run_time: bool) -> Self {
        Self {
            library,
            is_made_at_run_time,
            address,
            parts: OnceCell::new(),
            hash: OnceCell::new(),
            units: OnceCell::new(),
        }
    }

    pub(super) fn of_file(bytes: Vec<u8>) -> Self {
        Self { parts: vec![bytes].into(), ..Self::at(0, None, false) }
    }

    pub(super) fn parts(&self, thread: Pid) -> &[Vec<u8>] {
        self.parts.get_or_init(|| {
            let memory = Reader::new(thread);
            let mut addresses = vec![self.address];
            if memory.integer(self.address, 4) == Some(WRAPPER_MAGIC) {
                // With `-rdc=true` the linked code has no PTX, but the wrapper lists the parts that it was linked from.
                let list = memory.word(self.address + 16).filter(|_| memory.integer(self.address + 4, 4) == Some(2));
                let parts = (0..).map_while(|index| memory.word(list? + 8 * index).filter(|&part| part != 0));
                addresses = memory.word(self.address + 8).into_iter().chain(parts).collect();
            }
            let read = |address| {
                let mut header = [0; fatbin::HEADER];
                memory.read(address, &mut header);
                let Ok(size) = fatbin::size(&header) else { return memory.c_string(address, TEXT_LIMIT) };
                let mut bytes = vec![0; size];
                ptrace::read_memory(thread, address, &mut bytes);
                bytes
            };
            addresses.into_iter().map(read).collect()
        })
    }

    pub(super) fn hash(&self, thread: Pid) -> &str {
        self.hash.get_or_init(|| cache::hash(&self.parts(thread).iter().map(Vec::as_slice).collect::<Vec<_>>()))
    }

    pub(super) fn units(&self, thread: Pid, architecture: u32) -> Result<&[(Module, String)], String> {
        let text_of = |part: &Vec<u8>| match fatbin::size(part) {
            Ok(_) => fatbin::entries(part)
                .and_then(|it| fatbin::ptx_for(&it, architecture).map(|it| it.text()).transpose())
                .transpose(),
            Err(_) => {
                (!part.starts_with(b"\x7fELF")).then(|| Ok(String::from_utf8_lossy(part).trim_end_matches('\0').into()))
            }
        };
        let parse = |text: Result<String, _>| {
            text.and_then(|text| Ok((cuwhy_ptx::parse(&text)?, text)))
                .map_err(|error: cuwhy_ptx::Error| error.to_string())
        };
        self.units
            .get_or_init(|| self.parts(thread).iter().filter_map(text_of).map(parse).collect())
            .as_deref()
            .map_err(Clone::clone)
    }
}
