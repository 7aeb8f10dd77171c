//! One ELF file: its segments and symbols.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, ElfFile64, ProgramHeader, Sym};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    elf,
};

use crate::address::FileAddress;
use crate::dwarf::{DebugInfo, ParsedDwarf};

pub(crate) type ElfFile = ElfFile64<'static, LE>;
type SegmentHeader = &'static elf::ProgramHeader64<LE>;

pub struct ElfModule {
    pub(crate) file: ElfFile,
    by_address: OnceCell<Vec<ElfSymbol>>,
    imports: OnceCell<HashMap<FileAddress, &'static [u8]>>,
    pub(crate) dwarf: OnceCell<Result<ParsedDwarf, DebugInfo>>,
    /// Its own path and a way to read files, for debug info that is kept apart from it.
    pub beside: Option<(PathBuf, ReadFile)>,
    /// Functions that the file has no names for, and that have been told by their code.
    pub recognised: Vec<ElfSymbol>,
}

pub type ReadFile = fn(&Path) -> Option<&'static [u8]>;

/// A function or a variable. `At` is the space that its address is in.
#[derive(Clone, Copy, Debug)]
pub struct ElfSymbol<At = FileAddress> {
    pub name: &'static [u8],
    pub address: At,
    pub size: u64,
    pub is_function: bool,
}

impl ElfModule {
    pub fn parse(bytes: &'static [u8]) -> Option<Self> {
        let file = match ElfFile::parse(bytes) {
            Ok(file) => file,
            Err(_) => ElfFile::parse(without_sections(bytes)?).ok()?,
        };
        Some(Self {
            file,
            by_address: OnceCell::new(),
            imports: OnceCell::new(),
            dwarf: OnceCell::new(),
            beside: None,
            recognised: Vec::new(),
        })
    }

    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = SegmentHeader> {
        let all = self.file.elf_program_headers().iter();
        all.filter(move |segment| segment.p_type(LE) == kind)
    }

    /// The address at which the page at this offset in the file's code is meant to lie.
    pub fn code_address_of(&self, offset: u64) -> Option<FileAddress> {
        for segment in self.segments(elf::PT_LOAD) {
            let start = segment.p_offset(LE);
            let pages = start & !0xfff..start.saturating_add(segment.p_filesz(LE));
            if segment.p_flags(LE).contains(elf::PF_X) && pages.contains(&offset) {
                return Some(FileAddress(segment.p_vaddr(LE)).plus(offset.wrapping_sub(start)));
            }
        }
        None
    }

    pub fn extent(&self) -> Range<FileAddress> {
        let start_of = |segment: SegmentHeader| segment.p_vaddr(LE);
        let end_of = |segment: SegmentHeader| start_of(segment).saturating_add(segment.p_memsz(LE));
        let start = self.segments(elf::PT_LOAD).map(start_of).min();
        let end = self.segments(elf::PT_LOAD).map(end_of).max();
        FileAddress(start.unwrap_or(0))..FileAddress(end.unwrap_or(0))
    }

    /// From this address to the end of its segment.
    pub fn bytes_at(&self, FileAddress(address): FileAddress) -> Option<&'static [u8]> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let offset = usize::try_from(address.checked_sub(segment.p_vaddr(LE))?).ok()?;
            let bytes = segment.data(LE, self.file.data()).ok()?;
            bytes.get(offset..).filter(|rest| !rest.is_empty())
        })
    }

    pub fn is_writable(&self, FileAddress(address): FileAddress) -> bool {
        self.segments(elf::PT_LOAD).any(|segment| {
            let holds_it = address.wrapping_sub(segment.p_vaddr(LE)) < segment.p_memsz(LE);
            holds_it && segment.p_flags(LE).contains(elf::PF_W)
        })
    }

    /// Linked, and for this processor.
    pub fn is_native(&self) -> bool {
        self.file.architecture() == object::Architecture::X86_64
            && self.segments(elf::PT_LOAD).next().is_some()
    }

    pub fn entry(&self) -> FileAddress {
        FileAddress(self.file.entry())
    }

    /// Its build id, or else its program headers, which differ between most builds.
    pub fn identity(&self) -> Option<(FileAddress, &'static [u8])> {
        if let Some(section) = self.file.section_by_name(".note.gnu.build-id")
            && let Ok(id) = section.data()
        {
            return Some((FileAddress(section.address()), id));
        }
        let headers = self.segments(elf::PT_PHDR).next()?;
        let bytes = headers.data(LE, self.file.data()).ok()?;
        Some((FileAddress(headers.p_vaddr(LE)), bytes))
    }

    pub fn eh_frame_hdr(&self) -> Option<FileAddress> {
        let segment = self.segments(elf::PT_GNU_EH_FRAME).next()?;
        Some(FileAddress(segment.p_vaddr(LE)))
    }

    pub fn interpreter(&self) -> Option<&'static [u8]> {
        self.segments(elf::PT_INTERP)
            .find_map(|segment| segment.interpreter(LE, self.file.data()).ok()?)
    }

    pub fn needed_libraries(&self) -> Vec<&'static [u8]> {
        let sections = self.file.elf_section_table();
        let data = self.file.data();
        let Ok(Some((entries, link))) = sections.dynamic(LE, data) else {
            return Vec::new();
        };
        let strings = sections.strings(LE, data, link).unwrap_or_default();
        entries
            .iter()
            .filter(|entry| entry.d_tag(LE) == elf::DT_NEEDED)
            .filter_map(|entry| entry.string(LE, strings).ok())
            .collect()
    }

    /// Whether it asks for a library whose name starts like this.
    pub fn needs_library(&self, start: &str) -> bool {
        let needed = self.needed_libraries();
        needed.iter().any(|name| name.starts_with(start.as_bytes()))
    }

    /// Where the addresses of the functions lie that run before `main`.
    pub fn constructor_slots(&self) -> Vec<FileAddress> {
        let Some(section) = self.file.section_by_name(".init_array") else {
            return Vec::new();
        };
        let count = section.data().map_or(0, |bytes| bytes.len() as u64 / 8);
        let start = FileAddress(section.address());
        (0..count).map(|index| start.plus(8 * index)).collect()
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file.section_by_name(name).is_some()
    }

    pub fn section(&self, name: &str) -> Option<&'static [u8]> {
        self.file.section_by_name(name)?.data().ok()
    }

    pub(crate) fn section_holds(&self, name: &str, FileAddress(address): FileAddress) -> bool {
        let section = self.file.section_by_name(name);
        section.is_some_and(|section| address.wrapping_sub(section.address()) < section.size())
    }

    /// The functions and variables that the file defines. One that is exported comes twice.
    pub fn symbols(&self) -> impl Iterator<Item = ElfSymbol> {
        let exported = self.file.elf_dynamic_symbol_table();
        let tables = [exported, self.file.elf_symbol_table()];
        let named = tables.into_iter().flat_map(|table| {
            table.iter().filter_map(|symbol| {
                let is_function = symbol.st_type() == elf::STT_FUNC;
                let is_variable = symbol.st_type() == elf::STT_OBJECT;
                if symbol.is_undefined(LE) || !(is_function || is_variable) {
                    return None;
                }
                Some(ElfSymbol {
                    name: symbol.name(LE, table.strings()).ok()?,
                    address: FileAddress(symbol.st_value(LE)),
                    size: symbol.st_size(LE),
                    is_function,
                })
            })
        });
        named.chain(self.recognised.iter().copied())
    }

    pub fn symbol(&self, name: &str) -> Option<ElfSymbol> {
        self.symbols().find(|symbol| symbol.name == name.as_bytes())
    }

    pub fn symbol_at(&self, address: FileAddress) -> Option<ElfSymbol> {
        let sorted = self.by_address.get_or_init(|| self.symbols_by_address());
        let after = sorted.partition_point(|symbol| symbol.address <= address);
        let symbol = *sorted[..after].last()?;
        (address < symbol.address.plus(symbol.size)).then_some(symbol)
    }

    /// Of several names for one address, it keeps the one with the fewest leading underscores.
    fn symbols_by_address(&self) -> Vec<ElfSymbol> {
        let underscores = |name: &[u8]| name.iter().take_while(|&&byte| byte == b'_').count();
        let mut symbols: Vec<_> = self.symbols().filter(|symbol| symbol.size > 0).collect();
        symbols.sort_by_key(|symbol| (symbol.address, underscores(symbol.name)));
        symbols.dedup_by_key(|symbol| symbol.address);
        symbols
    }

    /// The name of the function whose address the loader puts in this slot.
    pub fn import_at(&self, slot: FileAddress) -> Option<&'static [u8]> {
        let imports = self
            .imports
            .get_or_init(|| self.imports_by_slot().unwrap_or_default());
        imports.get(&slot).copied()
    }

    pub fn slot_of_import(&self, name: &[u8]) -> Option<FileAddress> {
        let mut imports = self.imports_by_slot()?.into_iter();
        imports.find_map(|(slot, own)| (own == name).then_some(slot))
    }

    fn imports_by_slot(&self) -> Option<HashMap<FileAddress, &'static [u8]>> {
        let symbols = self.file.dynamic_symbol_table()?;
        let mut imports = HashMap::new();
        for (slot, relocation) in self.file.dynamic_relocations()? {
            if let RelocationTarget::Symbol(index) = relocation.target()
                && let Ok(symbol) = symbols.symbol_by_index(index)
                && let Ok(name) = symbol.name_bytes()
            {
                imports.insert(FileAddress(slot), name);
            }
        }
        Some(imports)
    }

    /// The slots in which the loader puts an address of the file's own, each with that address.
    pub(crate) fn relocated_pointers(&self) -> HashMap<FileAddress, FileAddress> {
        let mut pointers = HashMap::new();
        for (slot, relocation) in self.file.dynamic_relocations().into_iter().flatten() {
            if relocation.target() == RelocationTarget::Absolute {
                pointers.insert(FileAddress(slot), FileAddress(relocation.addend() as u64));
            }
        }
        pointers
    }

    pub fn exported_function(&self, name: &[u8]) -> Option<FileAddress> {
        let table = self.file.elf_dynamic_symbol_table();
        let symbol = table.iter().find(|symbol| {
            symbol.st_type() == elf::STT_FUNC
                && !symbol.is_undefined(LE)
                && symbol.name(LE, table.strings()) == Ok(name)
        })?;
        Some(FileAddress(symbol.st_value(LE)))
    }
}

/// A file that was cut short loses its section table first, and still runs. This copy says that it
/// has none.
fn without_sections(bytes: &[u8]) -> Option<&'static [u8]> {
    const SECTION_TABLE_OFFSET: Range<usize> = 0x28..0x30;
    if !bytes.starts_with(b"\x7fELF\x02") {
        return None;
    }
    let mut copy = bytes.to_vec();
    copy.get_mut(SECTION_TABLE_OFFSET)?.fill(0);
    Some(copy.leak())
}
