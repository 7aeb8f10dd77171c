//! The container in which nvcc keeps a source file's PTX and machine code.

use std::collections::HashMap;
use std::io::Read;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolIndex};

use crate::{PtxError, cubin};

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
pub struct FatbinEntry<'a> {
    pub is_ptx: bool,
    /// 90 for `sm_90`.
    pub architecture: u32,
    flags: u64,
    header: &'a [u8],
    payload: &'a [u8],
    raw_size: u64,
}

/// Where a little-endian number lies in a header, and how many bytes it has.
#[derive(Clone, Copy)]
struct HeaderField(usize, usize);

const CONTAINER_MAGIC: HeaderField = HeaderField(0, 4);
const CONTAINER_HEADER_SIZE: HeaderField = HeaderField(6, 2);
const CONTAINER_SIZE: HeaderField = HeaderField(8, 8);

const KIND: HeaderField = HeaderField(0, 2);
const HEADER_SIZE: HeaderField = HeaderField(4, 4);
const PAYLOAD_SIZE: HeaderField = HeaderField(8, 8);
const PACKED_SIZE: HeaderField = HeaderField(16, 4);
/// Where the header has the offset and the length of the options for ptxas.
const OPTIONS_TABLE: HeaderField = HeaderField(20, 4);
const ARCHITECTURE: HeaderField = HeaderField(28, 4);
const FLAGS: HeaderField = HeaderField(40, 8);
const RAW_SIZE: HeaderField = HeaderField(56, 8);

const PTX: u64 = 1;
const ELF: u64 = 2;

const CUT_OFF: PtxError = PtxError::Fatbin("an entry is cut off");

fn field(bytes: &[u8], HeaderField(offset, size): HeaderField) -> Result<u64, PtxError> {
    let Some(bytes) = bytes.get(offset..offset + size) else {
        return Err(PtxError::Fatbin("a header is cut off"));
    };
    let mut number = [0; 8];
    number[..size].copy_from_slice(bytes);
    Ok(u64::from_le_bytes(number))
}

/// Takes that many bytes off the front.
fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Result<&'a [u8], PtxError> {
    bytes.split_off(..count as usize).ok_or(CUT_OFF)
}

/// The size of the whole container, from its first [`HEADER`] bytes.
pub fn size(header: &[u8]) -> Result<usize, PtxError> {
    if field(header, CONTAINER_MAGIC)? != u64::from(MAGIC) {
        return Err(PtxError::Fatbin("it does not start as one does"));
    }
    let size = field(header, CONTAINER_HEADER_SIZE)?.saturating_add(field(header, CONTAINER_SIZE)?);
    if size > SIZE_LIMIT {
        Err(PtxError::Fatbin("it claims to be larger than 1 GiB"))
    } else {
        Ok(size as usize)
    }
}

pub fn entries(bytes: &[u8]) -> Result<Vec<FatbinEntry<'_>>, PtxError> {
    let start = field(bytes, CONTAINER_HEADER_SIZE)? as usize;
    let mut rest = bytes.get(start..size(bytes)?).ok_or(CUT_OFF)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header_size = field(rest, HEADER_SIZE)?;
        let header = take(&mut rest, header_size)?;
        let mut payload = take(&mut rest, field(header, PAYLOAD_SIZE)?)?;
        let flags = field(header, FLAGS)?;
        let is_packed = flags & (LZ4 | ZSTD) != 0;
        if is_packed {
            payload = take(&mut payload, field(header, PACKED_SIZE)?)?;
        }
        if let kind @ (PTX | ELF) = field(header, KIND)? {
            entries.push(FatbinEntry {
                is_ptx: kind == PTX,
                architecture: field(header, ARCHITECTURE)? as u32,
                flags,
                header,
                payload,
                raw_size: if is_packed {
                    field(header, RAW_SIZE)?
                } else {
                    0
                },
            });
        }
    }
    Ok(entries)
}

/// The entries of each of the containers that lie one after another in an ELF section, with zeros
/// between them.
pub fn in_section(mut bytes: &[u8]) -> Vec<Vec<FatbinEntry<'_>>> {
    let mut containers = Vec::new();
    while let Some(start) = bytes.iter().position(|&byte| byte != 0)
        && let Ok(size @ HEADER..) = size(&bytes[start..])
        && let Some((container, rest)) = bytes[start..].split_at_checked(size)
        && let Ok(entries) = entries(container)
    {
        containers.push(entries);
        bytes = rest;
    }
    containers
}

/// The newest PTX, whichever GPU it is for.
pub fn newest_ptx<'a>(entries: &[FatbinEntry<'a>]) -> Option<FatbinEntry<'a>> {
    entries
        .iter()
        .filter(|entry| entry.is_ptx)
        .max_by_key(|entry| entry.architecture)
        .copied()
}

fn best_for<'a>(
    entries: &[FatbinEntry<'a>],
    is_ptx: bool,
    architecture: u32,
) -> Option<FatbinEntry<'a>> {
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

pub fn machine_code_for<'a>(
    entries: &[FatbinEntry<'a>],
    architecture: u32,
) -> Option<FatbinEntry<'a>> {
    best_for(entries, false, architecture)
}

/// What a fatbin has of the code that a GPU would run, in a form that can be read.
#[derive(Clone, Debug)]
pub enum Readable<'a> {
    /// PTX, or machine code that holds its own.
    Ptx(FatbinEntry<'a>),
    /// The GPU would run machine code made from this target's PTX, and that is not there. Other PTX is, but
    /// `__CUDA_ARCH__` may make that another program.
    OnlyOtherPtx {
        missing: String,
    },
    Nothing,
}

/// The driver takes machine code where it can, and compiles the newest PTX otherwise.
pub fn as_run_on<'a>(entries: &[FatbinEntry<'a>], architecture: u32) -> Readable<'a> {
    let readable = ptx_as_run_on(entries, architecture);
    if !matches!(readable, Readable::Ptx(_))
        && let Some(machine_code) = machine_code_for(entries, architecture)
        && machine_code.holds_its_ptx()
    {
        return Readable::Ptx(machine_code);
    }
    readable
}

fn ptx_as_run_on<'a>(entries: &[FatbinEntry<'a>], architecture: u32) -> Readable<'a> {
    let Some(compiled) = best_for(entries, true, architecture) else {
        return Readable::Nothing;
    };
    let Some(machine_code) = machine_code_for(entries, architecture) else {
        return Readable::Ptx(compiled);
    };
    let source = machine_code
        .source_architecture()
        .unwrap_or(machine_code.architecture);
    let suffix = machine_code.suffix();
    let is_source = |entry: &&FatbinEntry| {
        entry.is_ptx && entry.architecture == source && entry.suffix() == suffix
    };
    match entries.iter().find(is_source) {
        Some(&entry) => Readable::Ptx(entry),
        None => Readable::OnlyOtherPtx {
            missing: format!("compute_{source}{suffix}"),
        },
    }
}

impl FatbinEntry<'_> {
    /// Its PTX.
    pub fn text(&self) -> Result<String, PtxError> {
        let bytes = self.bytes()?;
        if self.is_ptx {
            return Ok(without_final_zeros(&bytes));
        }
        cubin::embedded_ptx(&bytes).ok_or(PtxError::Fatbin("its machine code holds no PTX"))
    }

    /// Machine code does, if it was built with `-lineinfo`.
    pub fn holds_its_ptx(&self) -> bool {
        self.is_ptx || self.text().is_ok()
    }

    /// The `compute_` number of its PTX.
    pub fn ptx_architecture(&self) -> u32 {
        let of_source = if self.is_ptx {
            None
        } else {
            self.source_architecture()
        };
        of_source.unwrap_or(self.architecture)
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
        const IN_NOTE: HeaderField = HeaderField(26, 2);
        // Before CUDA 12.8 it is a byte of the ELF header's flags.
        const IN_HEADER: HeaderField = HeaderField(50, 1);
        let bytes = self.bytes().ok()?;
        let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).ok()?;
        let note = file.section_by_name(".note.nv.cuinfo");
        let number = match note.or_else(|| file.section_by_name(".note.nv.cuver")) {
            Some(note) => field(note.data().ok()?, IN_NOTE),
            None => field(&bytes, IN_HEADER),
        };
        let number = number.ok()? as u32;
        (20..=self.architecture).contains(&number).then_some(number)
    }

    /// What nvcc told ptxas.
    pub fn assembler_options(&self) -> String {
        if !self.is_ptx {
            return self
                .bytes()
                .ok()
                .and_then(|bytes| cubin::assembler_options(&bytes))
                .unwrap_or_default();
        }
        without_final_zeros(self.option_bytes().unwrap_or_default())
    }

    fn option_bytes(&self) -> Option<&[u8]> {
        let table = field(self.header, OPTIONS_TABLE).ok()? as usize;
        if table == 0 {
            return None;
        }
        let start = field(self.header, HeaderField(table, 4)).ok()? as usize;
        let length = field(self.header, HeaderField(table + 4, 4)).ok()? as usize;
        self.header.get(start..start + length)
    }

    /// Whether this is machine code with that C string among its data.
    pub fn has_string(&self, text: &str) -> Option<bool> {
        let bytes = self.bytes().ok()?;
        let mut strings = bytes.split(|&byte| byte == 0);
        Some(strings.any(|string| string.ends_with(text.as_bytes())))
    }

    /// How many registers a thread of each kernel uses, if this is machine code.
    pub fn register_counts(&self) -> Option<HashMap<String, u32>> {
        // Each record of `.nv.info` starts with these, and in one format has `LENGTH` more bytes.
        const FORMAT: HeaderField = HeaderField(0, 1);
        const ATTRIBUTE: HeaderField = HeaderField(1, 1);
        const LENGTH: HeaderField = HeaderField(2, 2);
        const WITH_LENGTH: u64 = 4;
        // The attribute that is wanted, and its fields.
        const REGISTER_COUNT: u64 = 0x2f;
        const SYMBOL: HeaderField = HeaderField(4, 4);
        const COUNT: HeaderField = HeaderField(8, 4);

        let bytes = self.bytes().ok()?;
        let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).ok()?;
        let mut rest = file.section_by_name(".nv.info")?.data().ok()?;
        let mut counts = HashMap::new();
        while !rest.is_empty() {
            let number = |place| field(rest, place).ok();
            let mut length = 4;
            if number(FORMAT)? == WITH_LENGTH {
                length += number(LENGTH)? as usize;
                if number(ATTRIBUTE)? == REGISTER_COUNT {
                    let symbol = file.symbol_by_index(SymbolIndex(number(SYMBOL)? as usize));
                    let name = symbol.ok()?.name().ok()?;
                    counts.insert(name.to_owned(), number(COUNT)? as u32);
                }
            }
            rest = rest.get(length..)?;
        }
        Some(counts)
    }

    fn bytes(&self) -> Result<Vec<u8>, PtxError> {
        if self.raw_size > SIZE_LIMIT {
            return Err(PtxError::Fatbin("an entry claims to be larger than 1 GiB"));
        }
        self.unpacked()
            .ok_or(PtxError::Fatbin("its compressed data can't be unpacked"))
    }

    fn unpacked(&self) -> Option<Vec<u8>> {
        if self.flags & ZSTD != 0 {
            let decoder = ruzstd::decoding::StreamingDecoder::new(self.payload).ok()?;
            let mut bytes = Vec::new();
            decoder.take(self.raw_size).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        } else if self.flags & LZ4 != 0 {
            // LZ4 expands at most 255 times, which keeps a wrong size from costing memory.
            let size = (self.raw_size as usize).min(self.payload.len() * 255);
            lz4_flex::block::decompress(self.payload, size).ok()
        } else {
            Some(self.payload.to_vec())
        }
    }
}

fn without_final_zeros(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}
