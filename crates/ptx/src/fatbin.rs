//! The container in which nvcc keeps a source file's PTX and machine code.

use std::collections::HashMap;
use std::io::Read;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolIndex};

use crate::Error;

pub const MAGIC: u32 = 0xba55_ed50;
pub const HEADER: usize = 16;
/// Of the container, and of one entry's text.
pub const SIZE_LIMIT: u64 = 1 << 30;

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub is_ptx: bool,
    /// 90 for `sm_90`.
    pub architecture: u32,
    flags: u64,
    payload: &'a [u8],
    raw_size: u64,
}

fn field(bytes: &[u8], offset: usize, size: usize) -> Result<u64, Error> {
    let bytes = bytes.get(offset..offset + size).ok_or(Error::Fatbin("a header is cut off"))?;
    Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The size of the whole container, from its first [`HEADER`] bytes.
pub fn size(header: &[u8]) -> Result<usize, Error> {
    if field(header, 0, 4)? != u64::from(MAGIC) {
        return Err(Error::Fatbin("it does not start as one does"));
    }
    let size = field(header, 6, 2)?.saturating_add(field(header, 8, 8)?);
    if size > SIZE_LIMIT { Err(Error::Fatbin("it claims to be larger than 1 GiB")) } else { Ok(size as usize) }
}

pub fn entries(bytes: &[u8]) -> Result<Vec<Entry<'_>>, Error> {
    let cut_off = || Error::Fatbin("an entry is cut off");
    let mut rest = bytes.get(field(bytes, 6, 2)? as usize..size(bytes)?).ok_or_else(cut_off)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (header, after) = rest.split_at_checked(field(rest, 4, 4)? as usize).ok_or_else(cut_off)?;
        let (payload, after) = after.split_at_checked(field(header, 8, 8)? as usize).ok_or_else(cut_off)?;
        let (kind, flags) = (field(header, 0, 2)?, field(header, 40, 8)?);
        let is_packed = flags & (LZ4 | ZSTD) != 0;
        let payload =
            if is_packed { payload.get(..field(header, 16, 4)? as usize).ok_or_else(cut_off)? } else { payload };
        if let 1 | 2 = kind {
            let raw_size = if is_packed { field(header, 56, 8)? } else { 0 };
            entries.push(Entry {
                is_ptx: kind == 1,
                architecture: field(header, 28, 4)? as u32,
                flags,
                payload,
                raw_size,
            });
        }
        rest = after;
    }
    Ok(entries)
}

/// The entries of each of the containers that lie one after another in an ELF section.
pub fn in_section(mut bytes: &[u8]) -> Vec<Vec<Entry<'_>>> {
    let next = || {
        bytes = &bytes[bytes.iter().position(|&byte| byte != 0)?..];
        let (container, rest) = bytes.split_at_checked(size(bytes).ok().filter(|&size| size >= HEADER)?)?;
        bytes = rest;
        entries(container).ok()
    };
    std::iter::from_fn(next).collect()
}

/// The newest PTX that a GPU of this architecture can compile.
pub fn ptx_for<'a>(entries: &[Entry<'a>], architecture: u32) -> Option<Entry<'a>> {
    entries.iter().filter(|it| it.is_ptx && it.architecture <= architecture).max_by_key(|it| it.architecture).copied()
}

/// Machine code runs on its own architecture and on later ones of the same major version.
pub fn machine_code_for<'a>(entries: &[Entry<'a>], architecture: u32) -> Option<Entry<'a>> {
    let runs = |it: &&Entry| !it.is_ptx && it.architecture / 10 == architecture / 10 && it.architecture <= architecture;
    entries.iter().filter(runs).max_by_key(|it| it.architecture).copied()
}

impl Entry<'_> {
    pub fn text(&self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end_matches('\0').into())
    }

    /// As nvcc's `-gencode` names it.
    pub fn target(&self) -> String {
        format!("{}_{}", if self.is_ptx { "compute" } else { "sm" }, self.architecture)
    }

    /// How many registers a thread of each kernel uses, if this is machine code.
    pub fn register_counts(&self) -> Option<HashMap<String, u32>> {
        const WITH_SIZE: u64 = 4;
        const REGISTER_COUNT: u64 = 0x2f;
        let bytes = self.bytes().ok()?;
        let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).ok()?;
        let (mut rest, mut counts) = (file.section_by_name(".nv.info")?.data().ok()?, HashMap::new());
        while let Ok(format) = field(rest, 0, 1) {
            let number = |offset, size| field(rest, offset, size).ok();
            if (format, number(1, 1)?) == (WITH_SIZE, REGISTER_COUNT) {
                let symbol = file.symbol_by_index(SymbolIndex(number(4, 4)? as usize)).ok()?;
                counts.insert(symbol.name().ok()?.to_owned(), number(8, 4)? as u32);
            }
            rest = rest.get(4 + if format == WITH_SIZE { number(2, 2)? as usize } else { 0 }..)?;
        }
        Some(counts)
    }

    fn bytes(&self) -> Result<Vec<u8>, Error> {
        let unreadable = Error::Fatbin("its compressed data can't be unpacked");
        let bytes = match self.flags {
            _ if self.raw_size > SIZE_LIMIT => return Err(Error::Fatbin("an entry claims to be larger than 1 GiB")),
            flags if flags & ZSTD != 0 => {
                let mut bytes = Vec::new();
                let decoder = ruzstd::decoding::StreamingDecoder::new(self.payload).ok();
                decoder.and_then(|it| it.take(self.raw_size).read_to_end(&mut bytes).ok()).ok_or(unreadable)?;
                bytes
            }
            // LZ4 expands at most 255 times, which keeps a wrong size from costing memory.
            flags if flags & LZ4 != 0 => {
                let size = (self.raw_size as usize).min(self.payload.len() * 255);
                lz4_flex::block::decompress(self.payload, size).map_err(|_| unreadable)?
            }
            _ => self.payload.to_vec(),
        };
        Ok(bytes)
    }
}
