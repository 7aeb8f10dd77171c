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
/// The target ends in `a`, and runs on that one architecture; or in `f`, and runs on its family.
const SPECIFIC: u64 = 0x10_0000;
const FAMILY: u64 = 0x20_0000;

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub is_ptx: bool,
    /// 90 for `sm_90`.
    pub architecture: u32,
    flags: u64,
    header: &'a [u8],
    payload: &'a [u8],
    raw_size: u64,
}

fn field(bytes: &[u8], offset: usize, size: usize) -> Result<u64, Error> {
    let bytes = bytes
        .get(offset..offset + size)
        .ok_or(Error::Fatbin("a header is cut off"))?;
    Ok(bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The size of the whole container, from its first [`HEADER`] bytes.
pub fn size(header: &[u8]) -> Result<usize, Error> {
    if field(header, 0, 4)? != u64::from(MAGIC) {
        return Err(Error::Fatbin("it does not start as one does"));
    }
    let size = field(header, 6, 2)?.saturating_add(field(header, 8, 8)?);
    if size > SIZE_LIMIT {
        Err(Error::Fatbin("it claims to be larger than 1 GiB"))
    } else {
        Ok(size as usize)
    }
}

pub fn entries(bytes: &[u8]) -> Result<Vec<Entry<'_>>, Error> {
    let cut_off = || Error::Fatbin("an entry is cut off");
    let mut rest = bytes
        .get(field(bytes, 6, 2)? as usize..size(bytes)?)
        .ok_or_else(cut_off)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (header, after) = rest
            .split_at_checked(field(rest, 4, 4)? as usize)
            .ok_or_else(cut_off)?;
        let (payload, after) = after
            .split_at_checked(field(header, 8, 8)? as usize)
            .ok_or_else(cut_off)?;
        let (kind, flags) = (field(header, 0, 2)?, field(header, 40, 8)?);
        let is_packed = flags & (LZ4 | ZSTD) != 0;
        let payload = if is_packed {
            payload
                .get(..field(header, 16, 4)? as usize)
                .ok_or_else(cut_off)?
        } else {
            payload
        };
        if let 1 | 2 = kind {
            let raw_size = if is_packed { field(header, 56, 8)? } else { 0 };
            entries.push(Entry {
                is_ptx: kind == 1,
                architecture: field(header, 28, 4)? as u32,
                flags,
                header,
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
        let (container, rest) =
            bytes.split_at_checked(size(bytes).ok().filter(|&size| size >= HEADER)?)?;
        bytes = rest;
        entries(container).ok()
    };
    std::iter::from_fn(next).collect()
}

/// The newest PTX, whichever GPU it is for.
pub fn newest_ptx<'a>(entries: &[Entry<'a>]) -> Option<Entry<'a>> {
    entries
        .iter()
        .filter(|entry| entry.is_ptx)
        .max_by_key(|entry| entry.architecture)
        .copied()
}

fn best_for<'a>(entries: &[Entry<'a>], is_ptx: bool, architecture: u32) -> Option<Entry<'a>> {
    let usable = entries
        .iter()
        .filter(|entry| entry.is_ptx == is_ptx && entry.runs_on(architecture));
    usable
        .max_by_key(|entry| {
            (
                entry.architecture,
                entry.suffix() == "a",
                entry.suffix() == "f",
            )
        })
        .copied()
}

pub fn machine_code_for<'a>(entries: &[Entry<'a>], architecture: u32) -> Option<Entry<'a>> {
    best_for(entries, false, architecture)
}

/// What a fatbin has of the code that a GPU would run, in a form that can be read.
#[derive(Clone, Debug)]
pub enum Readable<'a> {
    Ptx(Entry<'a>),
    /// The GPU would run machine code made from this target's PTX, and that is not there. Other PTX is, but
    /// `__CUDA_ARCH__` may make that another program.
    OnlyOtherPtx {
        missing: String,
    },
    Nothing,
}

/// The driver takes machine code where it can, and compiles the newest PTX otherwise.
pub fn as_run_on<'a>(entries: &[Entry<'a>], architecture: u32) -> Readable<'a> {
    let Some(compiled) = best_for(entries, true, architecture) else {
        return Readable::Nothing;
    };
    let Some(machine_code) = machine_code_for(entries, architecture) else {
        return Readable::Ptx(compiled);
    };
    let (source, suffix) = (
        machine_code
            .source_architecture()
            .unwrap_or(machine_code.architecture),
        machine_code.suffix(),
    );
    let is_source =
        |entry: &&Entry| entry.is_ptx && entry.architecture == source && entry.suffix() == suffix;
    match entries.iter().find(is_source) {
        Some(&entry) => Readable::Ptx(entry),
        None => Readable::OnlyOtherPtx {
            missing: format!("compute_{source}{suffix}"),
        },
    }
}

impl Entry<'_> {
    pub fn text(&self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.bytes()?)
            .trim_end_matches('\0')
            .into())
    }

    /// As nvcc's `-gencode` names it.
    pub fn target(&self) -> String {
        format!(
            "{}_{}{}",
            if self.is_ptx { "compute" } else { "sm" },
            self.architecture,
            self.suffix()
        )
    }

    fn suffix(&self) -> &'static str {
        if self.flags & SPECIFIC != 0 {
            "a"
        } else if self.flags & FAMILY != 0 {
            "f"
        } else {
            ""
        }
    }

    /// Plain PTX runs on every later architecture, and machine code on the later ones of its major version.
    fn runs_on(&self, architecture: u32) -> bool {
        match self.suffix() {
            "a" => self.architecture == architecture,
            "" if self.is_ptx => self.architecture <= architecture,
            _ => self.architecture <= architecture && self.architecture / 10 == architecture / 10,
        }
    }

    /// The `compute_` number of the PTX that machine code was made from.
    fn source_architecture(&self) -> Option<u32> {
        // After the note's three words, its owner's name and a version.
        const IN_NOTE: usize = 26;
        // Before CUDA 12.8 it is a byte of the ELF header's flags.
        const IN_HEADER: usize = 50;
        let bytes = self.bytes().ok()?;
        let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).ok()?;
        let number = match file
            .section_by_name(".note.nv.cuinfo")
            .or_else(|| file.section_by_name(".note.nv.cuver"))
        {
            Some(note) => field(note.data().ok()?, IN_NOTE, 2),
            None => field(&bytes, IN_HEADER, 1),
        };
        number
            .ok()
            .map(|number| number as u32)
            .filter(|number| (20..=self.architecture).contains(number))
    }

    /// What nvcc told ptxas, if this is PTX.
    pub fn assembler_options(&self) -> String {
        let find = || {
            let table = field(self.header, 20, 4)
                .ok()
                .filter(|&offset| offset != 0)? as usize;
            let (start, length) = (
                field(self.header, table, 4).ok()?,
                field(self.header, table + 4, 4).ok()?,
            );
            self.header.get(start as usize..(start + length) as usize)
        };
        String::from_utf8_lossy(find().unwrap_or_default())
            .trim_end_matches('\0')
            .into()
    }

    /// How many registers a thread of each kernel uses, if this is machine code.
    pub fn register_counts(&self) -> Option<HashMap<String, u32>> {
        const WITH_SIZE: u64 = 4;
        const REGISTER_COUNT: u64 = 0x2f;
        let bytes = self.bytes().ok()?;
        let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).ok()?;
        let (mut rest, mut counts) = (
            file.section_by_name(".nv.info")?.data().ok()?,
            HashMap::new(),
        );
        while let Ok(format) = field(rest, 0, 1) {
            let number = |offset, size| field(rest, offset, size).ok();
            if (format, number(1, 1)?) == (WITH_SIZE, REGISTER_COUNT) {
                let symbol = file
                    .symbol_by_index(SymbolIndex(number(4, 4)? as usize))
                    .ok()?;
                counts.insert(symbol.name().ok()?.to_owned(), number(8, 4)? as u32);
            }
            rest = rest.get(
                4 + if format == WITH_SIZE {
                    number(2, 2)? as usize
                } else {
                    0
                }..,
            )?;
        }
        Some(counts)
    }

    fn bytes(&self) -> Result<Vec<u8>, Error> {
        let unreadable = Error::Fatbin("its compressed data can't be unpacked");
        let bytes = match self.flags {
            _ if self.raw_size > SIZE_LIMIT => {
                return Err(Error::Fatbin("an entry claims to be larger than 1 GiB"));
            }
            flags if flags & ZSTD != 0 => {
                let mut bytes = Vec::new();
                let decoder = ruzstd::decoding::StreamingDecoder::new(self.payload).ok();
                decoder
                    .and_then(|it| it.take(self.raw_size).read_to_end(&mut bytes).ok())
                    .ok_or(unreadable)?;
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
