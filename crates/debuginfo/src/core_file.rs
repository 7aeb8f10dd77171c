//! A core file, as the kernel or gdb writes it. Only its headers are copied, so its size costs nothing.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

/// Linux allows a process 65,530 mappings unless it is told otherwise.
const SEGMENT_LIMIT: usize = 1 << 21;

pub struct Segment<'a> {
    pub range: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    /// Shorter than the range where the rest was not saved.
    pub bytes: &'a [u8],
}

pub struct MappedFile<'a> {
    pub range: Range<u64>,
    pub is_its_start: bool,
    pub path: &'a [u8],
}

#[derive(Default)]
pub struct CoreFile<'a> {
    /// In order of address.
    pub segments: Vec<Segment<'a>>,
    pub files: Vec<MappedFile<'a>>,
    pub process: i32,
    /// The one that got the signal.
    pub thread: i32,
    /// In the order of `user_regs_struct`.
    pub registers: [u64; 27],
    pub signal: i32,
    /// `si_code`, and the first word of what follows it.
    pub signal_details: Option<(i32, u64)>,
    auxiliary: &'a [u8],
    pub is_cut_off: bool,
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl<'a> CoreFile<'a> {
    /// An error completes "the file ...".
    pub fn parse(bytes: &'a [u8]) -> Result<Self, &'static str> {
        let header = elf::FileHeader64::<LE>::parse(bytes)
            .ok()
            .filter(|it| it.e_type(LE) == elf::ET_CORE);
        let header = header.ok_or(
            "is not a core file; if it is compressed, unpack it, or use `coredumpctl dump -o FILE`",
        )?;
        if header.e_machine(LE) != elf::EM_X86_64 {
            return Err("is from another processor than x86-64");
        }
        let headers = header
            .program_headers(LE, bytes)
            .map_err(|_| "is cut off before its list of memory")?;
        if headers.len() > SEGMENT_LIMIT {
            return Err("has more than two million segments");
        }
        let (mut core, mut has_notes) = (Self::default(), false);
        for segment in headers {
            let rest = bytes
                .get(segment.p_offset(LE) as usize..)
                .unwrap_or_default();
            let saved = rest.get(..segment.p_filesz(LE) as usize).unwrap_or(rest);
            core.is_cut_off |= (saved.len() as u64) < segment.p_filesz(LE);
            let (start, flags) = (segment.p_vaddr(LE), segment.p_flags(LE));
            match segment.p_type(LE) {
                elf::PT_LOAD => core.segments.push(Segment {
                    range: start..start.saturating_add(segment.p_memsz(LE)),
                    is_readable: flags.contains(elf::PF_R),
                    is_writable: flags.contains(elf::PF_W),
                    bytes: saved,
                }),
                elf::PT_NOTE if !std::mem::replace(&mut has_notes, true) => {
                    _ = core.read_notes(saved)
                }
                _ => {}
            }
        }
        core.segments.sort_by_key(|segment| segment.range.start);
        if core.signal == 0 && core.thread == 0 {
            Err("is cut off or damaged before the registers of any thread")
        } else {
            Ok(core)
        }
    }

    fn read_notes(&mut self, mut notes: &'a [u8]) -> Option<()> {
        const STATUS: u32 = 1;
        const PROCESS: u32 = 3;
        const AUXILIARY: u32 = 6;
        const FILES: u32 = 0x4649_4c45;
        const SIGNAL: u32 = 0x5349_4749;
        loop {
            let (sizes, kind) = (word(notes, 0)?, word(notes, 8)? as u32);
            let (start, size) = (
                12 + (sizes as u32 as usize).next_multiple_of(4),
                (sizes >> 32) as usize,
            );
            let note = notes.get(start..start + size)?;
            match kind {
                _ if !notes[12..].starts_with(b"CORE") => {}
                STATUS if self.thread == 0 => {
                    let registers = note.get(112..112 + size_of_val(&self.registers))?;
                    self.registers =
                        std::array::from_fn(|index| word(registers, 8 * index).unwrap_or(0));
                    (self.signal, self.thread) =
                        ((word(note, 12)? as u16).into(), word(note, 32)? as i32);
                }
                PROCESS => self.process = word(note, 24)? as i32,
                AUXILIARY => self.auxiliary = note,
                SIGNAL if self.signal_details.is_none() => {
                    self.signal_details = Some((word(note, 8)? as i32, word(note, 16)?))
                }
                FILES => {
                    let (entries, names) = note
                        .get(16..)?
                        .split_at_checked((word(note, 0)? as usize).checked_mul(24)?)?;
                    let file = |(entry, path)| {
                        Some(MappedFile {
                            range: word(entry, 0)?..word(entry, 8)?,
                            is_its_start: word(entry, 16)? == 0,
                            path,
                        })
                    };
                    self.files = entries
                        .chunks(24)
                        .zip(names.split(|&byte| byte == 0))
                        .filter_map(file)
                        .collect();
                }
                _ => {}
            }
            notes = notes.get(start + size.next_multiple_of(4)..)?;
        }
    }

    pub fn auxiliary(&self, kind: u64) -> Option<u64> {
        self.auxiliary
            .chunks(16)
            .find(|pair| word(pair, 0) == Some(kind))
            .and_then(|pair| word(pair, 8))
    }

    /// From this address to the end of what was saved of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        let segment = &self.segments[self
            .segments
            .partition_point(|it| it.range.start <= address)
            .checked_sub(1)?];
        segment
            .bytes
            .get((address - segment.range.start) as usize..)
            .filter(|rest| !rest.is_empty())
    }
}
