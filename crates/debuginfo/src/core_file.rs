//! A core file, as the kernel or gdb writes it. Only its headers are copied, so its size costs
//! nothing.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};
use zerocopy::FromBytes;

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

#[derive(FromBytes)]
#[repr(C)]
struct NoteHeader {
    name_size: u32,
    size: u32,
    kind: u32,
}

/// The start of the kernel's `elf_prstatus`.
#[derive(FromBytes)]
#[repr(C)]
struct ThreadNote {
    _signal_info: [i32; 3],
    signal: u16,
    _signal_sets: [u64; 2],
    thread: i32,
    _relatives: [i32; 3],
    _times: [u64; 8],
    registers: [u64; 27],
}

/// The start of its `elf_prpsinfo`.
#[derive(FromBytes)]
#[repr(C)]
struct ProcessNote {
    _state_and_owner: [u32; 6],
    process: i32,
}

/// The start of its `siginfo_t`.
#[derive(FromBytes)]
#[repr(C)]
struct SignalNote {
    _number_and_errno: [i32; 2],
    code: i32,
    address_or_sender: u64,
}

/// The value at the start of the bytes, and the rest of them.
fn take<T: FromBytes>(bytes: &[u8]) -> Option<(T, &[u8])> {
    T::read_from_prefix(bytes).ok()
}

/// The first note's kind and contents, and the notes after it. Only the kernel's own have a kind.
fn split_note(notes: &[u8]) -> Option<(Option<u32>, &[u8], &[u8])> {
    let (header, rest) = take::<NoteHeader>(notes)?;
    let (name, rest) = rest.split_at_checked((header.name_size as usize).next_multiple_of(4))?;
    let size = header.size as usize;
    let kind = name.starts_with(b"CORE").then_some(header.kind);
    let later = rest.get(size.next_multiple_of(4)..).unwrap_or_default();
    Some((kind, rest.get(..size)?, later))
}

/// The note has a count and the page size; each file's start, end and offset; and then their paths.
fn mapped_files(note: &[u8]) -> Option<Vec<MappedFile<'_>>> {
    const ENTRY: usize = size_of::<[u64; 3]>();
    let ([count, _page_size], rest) = take::<[u64; 2]>(note)?;
    let (entries, paths) = rest.split_at_checked((count as usize).checked_mul(ENTRY)?)?;
    let mut files = Vec::new();
    for (entry, path) in entries.chunks(ENTRY).zip(paths.split(|&byte| byte == 0)) {
        let ([start, end, offset], _) = take::<[u64; 3]>(entry)?;
        files.push(MappedFile {
            range: start..end,
            is_its_start: offset == 0,
            path,
        });
    }
    Some(files)
}

impl<'a> CoreFile<'a> {
    /// An error completes "the file ...".
    pub fn parse(bytes: &'a [u8]) -> Result<Self, &'static str> {
        const NO_CORE: &str =
            "is not a core file; if it is compressed, unpack it, or use `coredumpctl dump -o FILE`";
        let header = elf::FileHeader64::<LE>::parse(bytes).map_err(|_| NO_CORE)?;
        if header.e_type(LE) != elf::ET_CORE {
            return Err(NO_CORE);
        }
        if header.e_machine(LE) != elf::EM_X86_64 {
            return Err("is from another processor than x86-64");
        }
        let Ok(segments) = header.program_headers(LE, bytes) else {
            return Err("is cut off before its list of memory");
        };
        if segments.len() > SEGMENT_LIMIT {
            return Err("has more than two million segments");
        }

        let mut core = Self::default();
        let mut notes = None;
        for segment in segments {
            let size = segment.p_filesz(LE) as usize;
            let rest = bytes.get(segment.p_offset(LE) as usize..).unwrap_or(&[]);
            let saved = rest.get(..size).unwrap_or(rest);
            core.is_cut_off |= saved.len() < size;
            let start = segment.p_vaddr(LE);
            match segment.p_type(LE) {
                elf::PT_LOAD => core.segments.push(Segment {
                    range: start..start.saturating_add(segment.p_memsz(LE)),
                    is_readable: segment.p_flags(LE).contains(elf::PF_R),
                    is_writable: segment.p_flags(LE).contains(elf::PF_W),
                    bytes: saved,
                }),
                elf::PT_NOTE if notes.is_none() => notes = Some(saved),
                _ => {}
            }
        }
        core.segments.sort_by_key(|segment| segment.range.start);

        let mut notes = notes.unwrap_or_default();
        while let Some((kind, note, later)) = split_note(notes) {
            if let Some(kind) = kind
                && core.read_note(kind, note).is_none()
            {
                break;
            }
            notes = later;
        }
        if core.signal == 0 && core.thread == 0 {
            return Err("is cut off or damaged before the registers of any thread");
        }
        Ok(core)
    }

    /// `None` if it is damaged. The thread that got the signal comes first.
    fn read_note(&mut self, kind: u32, note: &'a [u8]) -> Option<()> {
        const THREAD: u32 = 1;
        const PROCESS: u32 = 3;
        const AUXILIARY: u32 = 6;
        const FILES: u32 = u32::from_be_bytes(*b"FILE");
        const SIGNAL: u32 = u32::from_be_bytes(*b"SIGI");
        match kind {
            THREAD if self.thread == 0 => {
                let (status, _) = take::<ThreadNote>(note)?;
                self.registers = status.registers;
                self.signal = status.signal.into();
                self.thread = status.thread;
            }
            PROCESS => {
                let (info, _) = take::<ProcessNote>(note)?;
                self.process = info.process;
            }
            SIGNAL if self.signal_details.is_none() => {
                let (info, _) = take::<SignalNote>(note)?;
                self.signal_details = Some((info.code, info.address_or_sender));
            }
            AUXILIARY => self.auxiliary = note,
            FILES => self.files = mapped_files(note)?,
            _ => {}
        }
        Some(())
    }

    /// A value that the kernel gave the program at its start.
    pub fn auxiliary(&self, wanted: u64) -> Option<u64> {
        let mut rest = self.auxiliary;
        while let Some(([kind, value], later)) = take::<[u64; 2]>(rest) {
            if kind == wanted {
                return Some(value);
            }
            rest = later;
        }
        None
    }

    /// From this address to the end of what was saved of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        let starts_before = |segment: &Segment| segment.range.start <= address;
        let after = self.segments.partition_point(starts_before);
        let segment = self.segments[..after].last()?;
        let offset = (address - segment.range.start) as usize;
        segment.bytes.get(offset..).filter(|rest| !rest.is_empty())
    }
}
