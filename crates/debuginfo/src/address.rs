//! Addresses that must not be taken for each other.
//!
//! A plain `u64` is a word of the process, as a register or a pointer holds it.

use std::fmt;

/// An address as an ELF file gives it, before the loader has added its bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

/// An address in the process that lies inside an instruction, as a program counter does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress(pub u64);

/// An address in the process just after a call. That may be on another line, or in another
/// function, so nothing can be looked up by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnAddress(pub u64);

impl FileAddress {
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl ReturnAddress {
    /// The call's last byte.
    pub fn call_site(self) -> CodeAddress {
        CodeAddress(self.0.wrapping_sub(1))
    }
}

impl From<CodeAddress> for u64 {
    fn from(CodeAddress(address): CodeAddress) -> Self {
        address
    }
}

impl fmt::LowerHex for CodeAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
