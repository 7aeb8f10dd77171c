//! From an address to functions and source lines.

use std::path::PathBuf;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use gimli::AttributeValue;

use crate::address::FileAddress;
use crate::demangle::demangle;
use crate::dwarf::{DebugInfo, DwarfEntry, DwarfReader, DwarfUnit, inherited, text_of};
use crate::module::ElfModule;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub path: String,
    pub number: u32,
}

#[derive(Clone, Debug, Default)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub line: Option<Line>,
}

impl Line {
    fn at(location: addr2line::Location) -> Option<Self> {
        Some(Self {
            path: location.file?.into(),
            number: location.line?,
        })
    }

    pub(crate) fn of_declaration(unit: DwarfUnit, entry: &DwarfEntry) -> Option<Self> {
        let file = match inherited(unit, entry, gimli::DW_AT_decl_file)? {
            AttributeValue::FileIndex(index) | AttributeValue::Udata(index) => index,
            _ => return None,
        };
        let number = inherited(unit, entry, gimli::DW_AT_decl_line)?.udata_value()?;
        Some(Self {
            path: file_path(unit, file)?,
            number: number.try_into().ok()?,
        })
    }
}

fn file_path(unit: DwarfUnit, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let mut path = PathBuf::new();
    if let Some(compiled_in) = unit.comp_dir {
        path.push(&*compiled_in.to_string_lossy());
    }
    // Folder 0 is the one that it was compiled in.
    if file.directory_index() != 0
        && let Some(folder) = file.directory(header)
    {
        path.extend(text_of(unit, folder));
    }
    path.push(text_of(unit, file.path_name())?);
    Some(path.to_string_lossy().into_owned())
}

impl ElfModule {
    /// Gives a lookup the split units that it asks for.
    fn finish<L>(&self, mut lookup: LookupResult<L>) -> L::Output
    where
        L: LookupContinuation<Buf = DwarfReader>,
    {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new))
                }
            }
        }
    }

    /// Whether the code at this address has lines.
    pub fn debug_info(&self, FileAddress(address): FileAddress) -> DebugInfo {
        let dwarf = match self.dwarf() {
            Ok(dwarf) => dwarf,
            Err(state) => return state,
        };
        match dwarf.index.find_location(address) {
            Ok(Some(_)) => DebugInfo::Present,
            Ok(None) => DebugInfo::Absent,
            Err(_) => DebugInfo::Damaged,
        }
    }

    /// Innermost first: the inlined functions, then the one that they lie in. Never empty.
    pub fn source_frames(&self, address: FileAddress) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        for frame in self.dwarf_frames(address) {
            frames.push(SourceFrame {
                function: frame
                    .function
                    .map(|function| demangle(function.name.slice())),
                line: frame.location.and_then(Line::at),
            });
        }
        let mut outermost = frames.pop().unwrap_or_default();
        if outermost.function.is_none() {
            outermost.function = self.symbol_at(address).map(|symbol| demangle(symbol.name));
        }
        frames.push(outermost);
        frames
    }

    fn dwarf_frames(
        &self,
        FileAddress(address): FileAddress,
    ) -> Vec<addr2line::Frame<'static, DwarfReader>> {
        let mut frames = Vec::new();
        if let Ok(dwarf) = self.dwarf()
            && let Ok(mut found) = self.finish(dwarf.index.find_frames(address))
        {
            while let Ok(Some(frame)) = found.next() {
                frames.push(frame);
            }
        }
        frames
    }

    /// The compiler's name, and with GCC its options.
    fn producer(&self, address: FileAddress) -> String {
        let producer = || {
            let unit = self.finish(self.dwarf().ok()?.index.find_dwarf_and_unit(address.0))?;
            let mut entries = unit.entries();
            text_of(
                unit,
                entries
                    .next_dfs()
                    .ok()??
                    .attr_value(gimli::DW_AT_producer)?,
            )
        };
        producer().unwrap_or_default()
    }

    /// Only GCC says so.
    pub fn is_surely_unoptimised(&self, address: FileAddress) -> bool {
        let producer = self.producer(address);
        producer.starts_with("GNU") && producer.contains(" -g") && !self.is_optimised(address)
    }

    /// Whether the compiler says that it optimised the code at this address.
    pub fn is_optimised(&self, address: FileAddress) -> bool {
        let producer = self.producer(address);
        let level = producer.split(' ').rfind(|flag| flag.starts_with("-O"));
        level.is_some_and(|level| level != "-O0")
    }

    /// The entry of the function, not an inlined one, that holds this address.
    pub(crate) fn function_entry(
        &self,
        address: FileAddress,
    ) -> Option<(DwarfUnit, gimli::UnitOffset)> {
        let unit = self.finish(self.dwarf().ok()?.index.find_dwarf_and_unit(address.0))?;
        let outermost = self.dwarf_frames(address).pop()?;
        Some((unit, outermost.dw_die_offset?))
    }
}
