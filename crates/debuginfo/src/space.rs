//! An address space: the modules in it, and a way to read it.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use crate::address::FileAddress;
use crate::module::{ElfModule, ElfSymbol};
use crate::ownership::{KnownCode, is_users};

pub trait ReadMemory {
    /// False unless every byte could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;

    /// An unsigned integer of up to eight bytes.
    fn integer(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        let is_read = self.read(address, bytes.get_mut(..size)?);
        is_read.then_some(u64::from_le_bytes(bytes))
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.integer(address, 8)
    }
}

/// For questions about where things lie, which need no values.
pub struct NoMemory;

impl ReadMemory for NoMemory {
    fn read(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }
}

/// A module in a process.
#[derive(Clone)]
pub struct Loaded {
    pub module: Rc<ElfModule>,
    pub path: PathBuf,
    /// Added to the file's addresses to get the process's.
    pub bias: u64,
}

impl Loaded {
    pub fn extent(&self) -> Range<u64> {
        let extent = self.module.extent();
        self.address(extent.start)..self.address(extent.end)
    }

    pub fn address(&self, FileAddress(in_file): FileAddress) -> u64 {
        in_file.wrapping_add(self.bias)
    }

    pub fn in_file(&self, address: impl Into<u64>) -> FileAddress {
        FileAddress(address.into().wrapping_sub(self.bias))
    }

    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        Some(self.address(self.module.symbol(symbol)?.address))
    }

    pub fn is_users(&self) -> bool {
        is_users(KnownCode::in_module(&self.path))
    }

    pub fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }
}

#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub modules: &'a [Loaded],
    pub memory: &'a dyn ReadMemory,
}

impl<'a> Space<'a> {
    pub fn module_at(&self, address: impl Into<u64>) -> Option<&'a Loaded> {
        let address = address.into();
        let mut modules = self.modules.iter();
        modules.find(|loaded| loaded.extent().contains(&address))
    }

    /// With its address in the process.
    pub fn symbol_at(&self, address: impl Into<u64>) -> Option<ElfSymbol<u64>> {
        let address = address.into();
        let loaded = self.module_at(address)?;
        let symbol = loaded.module.symbol_at(loaded.in_file(address))?;
        Some(ElfSymbol {
            name: symbol.name,
            address: loaded.address(symbol.address),
            size: symbol.size,
            is_function: symbol.is_function,
        })
    }
}
