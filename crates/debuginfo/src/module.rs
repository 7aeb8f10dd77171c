//! One ELF file: its segments and symbols.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, ElfFile64, ProgramHeader, Sym};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    elf,
};

use crate::lines::Dwarf;

pub struct Module {
    pub(crate) file: ElfFile64<'static, LE>,
    by_address: OnceCell<Vec<Symbol>>,
    pub(crate) dwarf: OnceCell<Dwarf>,
    /// Its own path and a way to read files, for debug info that is kept apart from it.
    pub beside: Option<(PathBuf, ReadFile)>,
}

pub type ReadFile = fn(&Path) -> Option<&'static [u8]>;

/// Addresses are the file's own.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub name: &'static [u8],
    pub address: u64,
    pub size: u64,
    pub is_function: bool,
}

impl Module {
    pub fn parse(bytes: &'static [u8]) -> Option<Self> {
        let file = ElfFile64::parse(bytes)
            .ok()
            .or_else(|| ElfFile64::parse(without_sections(bytes)?).ok())?;
        Some(Self {
            file,
            by_address: OnceCell::new(),
            dwarf: OnceCell::new(),
            beside: None,
        })
    }

    fn headers(
        &self,
        kind: elf::ProgramType,
    ) -> impl Iterator<Item = &'static elf::ProgramHeader64<LE>> {
        self.file
            .elf_program_headers()
            .iter()
            .filter(move |header| header.p_type(LE) == kind)
    }

    /// The address at which the page at this offset in the file's code is meant to lie.
    pub fn code_address_of(&self, offset: u64) -> Option<u64> {
        self.headers(elf::PT_LOAD)
            .filter(|it| it.p_flags(LE).contains(elf::PF_X))
            .find_map(|header| {
                let start = header.p_offset(LE);
                let holds =
                    (start & !0xfff..start.saturating_add(header.p_filesz(LE))).contains(&offset);
                holds.then(|| header.p_vaddr(LE).wrapping_add(offset).wrapping_sub(start))
            })
    }

    pub fn extent(&self) -> Range<u64> {
        let start = self
            .headers(elf::PT_LOAD)
            .map(|it| it.p_vaddr(LE))
            .min()
            .unwrap_or(0);
        start
            ..self
                .headers(elf::PT_LOAD)
                .map(|it| it.p_vaddr(LE).saturating_add(it.p_memsz(LE)))
                .max()
                .unwrap_or(0)
    }

    /// From this address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&'static [u8]> {
        self.headers(elf::PT_LOAD).find_map(|header| {
            let skip = usize::try_from(address.checked_sub(header.p_vaddr(LE))?).ok()?;
            header
                .data(LE, self.file.data())
                .ok()?
                .get(skip..)
                .filter(|rest| !rest.is_empty())
        })
    }

    pub fn is_writable(&self, address: u64) -> bool {
        self.headers(elf::PT_LOAD).any(|it| {
            it.p_flags(LE).contains(elf::PF_W)
                && address.wrapping_sub(it.p_vaddr(LE)) < it.p_memsz(LE)
        })
    }

    /// Linked, and for this processor.
    pub fn is_native(&self) -> bool {
        self.file.architecture() == object::Architecture::X86_64
            && self.headers(elf::PT_LOAD).next().is_some()
    }

    pub fn entry(&self) -> u64 {
        self.file.entry()
    }

    /// The address and bytes of its build id, or else of its program headers, which differ between most builds.
    pub fn identity(&self) -> Option<(u64, &'static [u8])> {
        let id = self
            .file
            .section_by_name(".note.gnu.build-id")
            .and_then(|it| Some((it.address(), it.data().ok()?)));
        id.or_else(|| {
            self.headers(elf::PT_PHDR)
                .find_map(|it| Some((it.p_vaddr(LE), it.data(LE, self.file.data()).ok()?)))
        })
    }

    pub fn eh_frame_hdr(&self) -> Option<u64> {
        self.headers(elf::PT_GNU_EH_FRAME)
            .next()
            .map(|header| header.p_vaddr(LE))
    }

    pub fn interpreter(&self) -> Option<&'static [u8]> {
        self.headers(elf::PT_INTERP)
            .find_map(|header| header.interpreter(LE, self.file.data()).ok()?)
    }

    pub fn needed_libraries(&self) -> Vec<&'static [u8]> {
        let (sections, data) = (self.file.elf_section_table(), self.file.data());
        let Ok(Some((entries, link))) = sections.dynamic(LE, data) else {
            return Vec::new();
        };
        let strings = sections.strings(LE, data, link).unwrap_or_default();
        entries
            .iter()
            .filter(|it| it.d_tag(LE) == elf::DT_NEEDED)
            .filter_map(|it| it.string(LE, strings).ok())
            .collect()
    }

    /// Whether it asks for a library whose name starts like this.
    pub fn needs_library(&self, start: &str) -> bool {
        let needed = self.needed_libraries();
        needed.iter().any(|name| name.starts_with(start.as_bytes()))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file.section_by_name(name).is_some()
    }

    pub fn section(&self, name: &str) -> Option<&'static [u8]> {
        self.file.section_by_name(name)?.data().ok()
    }

    pub(crate) fn section_holds(&self, name: &str, address: u64) -> bool {
        self.file
            .section_by_name(name)
            .is_some_and(|it| address.wrapping_sub(it.address()) < it.size())
    }

    /// The functions and variables that the file defines. One that is exported comes twice.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        [
            self.file.elf_dynamic_symbol_table(),
            self.file.elf_symbol_table(),
        ]
        .into_iter()
        .flat_map(|table| {
            table.iter().filter_map(|symbol| {
                let is_function = symbol.st_type() == elf::STT_FUNC;
                if symbol.is_undefined(LE) || !(is_function || symbol.st_type() == elf::STT_OBJECT)
                {
                    return None;
                }
                let name = symbol.name(LE, table.strings()).ok()?;
                Some(Symbol {
                    name,
                    address: symbol.st_value(LE),
                    size: symbol.st_size(LE),
                    is_function,
                })
            })
        })
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        self.symbols().find(|symbol| symbol.name == name.as_bytes())
    }

    /// Of several names for one address, the one with the fewest leading underscores.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let sorted = self.by_address.get_or_init(|| {
            let mut symbols: Vec<_> = self.symbols().filter(|symbol| symbol.size > 0).collect();
            symbols.sort_by_key(|it| {
                (
                    it.address,
                    it.name.iter().take_while(|&&byte| byte == b'_').count(),
                )
            });
            symbols.dedup_by_key(|symbol| symbol.address);
            symbols
        });
        let symbol = sorted.get(
            sorted
                .partition_point(|it| it.address <= address)
                .checked_sub(1)?,
        )?;
        (address - symbol.address < symbol.size).then_some(*symbol)
    }

    /// The name of the function whose address the loader puts in this slot.
    pub(crate) fn import_at(&self, slot: u64) -> Option<&'static [u8]> {
        let (_, relocation) = self
            .file
            .dynamic_relocations()?
            .find(|(address, _)| *address == slot)?;
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return None;
        };
        self.file
            .dynamic_symbol_table()?
            .symbol_by_index(index)
            .ok()?
            .name_bytes()
            .ok()
    }
}

/// A file that was cut short loses its section table first, and still runs. This copy says that it has none.
fn without_sections(bytes: &[u8]) -> Option<&'static [u8]> {
    const E_SHOFF: Range<usize> = 0x28..0x30;
    let mut copy = bytes.starts_with(b"\x7fELF\x02").then(|| bytes.to_vec())?;
    copy.get_mut(E_SHOFF)?.fill(0);
    Some(copy.leak())
}

/// A name as its author wrote it, without parameters, ABI tags or the suffix of a compiler's clone.
pub fn demangle(name: &[u8]) -> String {
    let name = name
        .split(|&byte| byte == b'.' || byte == b'@')
        .next()
        .unwrap_or(name);
    let options = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    let mangled = name
        .starts_with(b"_Z")
        .then(|| cpp_demangle::Symbol::new(name).ok())
        .flatten();
    mangled
        .and_then(|symbol| symbol.demangle_with_options(&options).ok())
        .map(|text| {
            text.split("[abi:")
                .enumerate()
                .map(|(index, part)| {
                    part.split_once(']')
                        .filter(|_| index > 0)
                        .map_or(part, |it| it.1)
                })
                .collect()
        })
        .unwrap_or_else(|| String::from_utf8_lossy(name).into_owned())
}
