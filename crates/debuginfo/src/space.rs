//! An address space: the modules in it, and a way to read it.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use crate::module::{Module, Symbol};
use crate::ownership::{KnownCode, is_users};

pub trait Memory {
    /// False unless every byte could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;

    /// An unsigned integer of up to eight bytes.
    fn integer(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, bytes.get_mut(..size)?)
            .then(|| u64::from_le_bytes(bytes))
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.integer(address, 8)
    }
}

#[derive(Clone)]
pub struct Loaded {
    pub module: Rc<Module>,
    pub path: PathBuf,
    /// Added to the file's addresses to get the process's.
    pub bias: u64,
}

impl Loaded {
    pub fn extent(&self) -> Range<u64> {
        let extent = self.module.extent();
        self.address(extent.start)..self.address(extent.end)
    }

    pub fn address(&self, in_file: u64) -> u64 {
        in_file.wrapping_add(self.bias)
    }

    pub fn in_file(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        self.module
            .symbol(symbol)
            .map(|symbol| self.address(symbol.address))
    }

    pub fn is_users(&self) -> bool {
        is_users(KnownCode::in_module(&self.path))
    }

    pub fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }
}

#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub modules: &'a [Loaded],
    pub memory: &'a dyn Memory,
}

impl<'a> Space<'a> {
    pub fn module_at(&self, address: u64) -> Option<&'a Loaded> {
        self.modules
            .iter()
            .find(|loaded| loaded.extent().contains(&address))
    }

    /// With its address in the process.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let loaded = self.module_at(address)?;
        let symbol = loaded.module.symbol_at(loaded.in_file(address))?;
        Some(Symbol {
            address: loaded.address(symbol.address),
            ..symbol
        })
    }
}
