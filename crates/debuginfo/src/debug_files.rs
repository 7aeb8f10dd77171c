//! Finds a module's DWARF, in the module itself or in files beside it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, SplitDwarfLoad};
use gimli::{DwarfPackage, EndianSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};

use crate::dwarf::{DebugInfo, DwarfReader, ParsedDwarf};
use crate::module::{ElfFile, ElfModule};

type DwarfSections = gimli::Dwarf<DwarfReader>;
type WantedUnit = SplitDwarfLoad<DwarfReader>;

/// One that is missing is empty.
fn section(file: &ElfFile, name: Option<&str>) -> Result<DwarfReader, gimli::Error> {
    let Some(section) = name.and_then(|name| file.section_by_name(name)) else {
        return Ok(EndianSlice::new(&[], LittleEndian));
    };
    let bytes = match section.uncompressed_data().map_err(|_| gimli::Error::Io)? {
        Cow::Borrowed(bytes) => bytes,
        Cow::Owned(bytes) => bytes.leak(),
    };
    Ok(EndianSlice::new(bytes, LittleEndian))
}

fn parse(file: &ElfFile) -> Option<ParsedDwarf> {
    let sections = Arc::new(DwarfSections::load(|id| section(file, Some(id.name()))).ok()?);
    let index = Context::from_arc_dwarf(sections.clone()).ok()?;
    Some(ParsedDwarf {
        sections: Box::leak(Box::new(sections)),
        index: Box::leak(Box::new(index)),
    })
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl ElfModule {
    pub(crate) fn dwarf(&self) -> Result<ParsedDwarf, DebugInfo> {
        *self.dwarf.get_or_init(|| self.load_dwarf())
    }

    fn load_dwarf(&self) -> Result<ParsedDwarf, DebugInfo> {
        if self.has_section(".debug_info") {
            parse(&self.file).ok_or(DebugInfo::Damaged)
        } else if let Some(separate) = self.debug_file() {
            parse(&separate).ok_or(DebugInfo::Damaged)
        } else if self.file.elf_section_table().is_empty() {
            // It was cut short.
            Err(DebugInfo::Damaged)
        } else {
            Err(DebugInfo::Absent)
        }
    }

    fn open_beside(&self, path: &Path) -> Option<ElfFile> {
        let (_, read) = self.beside.as_ref()?;
        ElfFile::parse(read(path)?).ok()
    }

    /// What `objcopy --only-keep-debug` made, in the places where debuggers look.
    fn debug_file(&self) -> Option<ElfFile> {
        let (own_path, _) = self.beside.as_ref()?;
        let id = self.file.build_id().ok()?;
        let mut places: Vec<PathBuf> = Vec::new();
        if let Some((name, _)) = self.file.gnu_debuglink().ok()? {
            places.push(own_path.with_file_name(path_of(name)));
            places.push(own_path.with_file_name(".debug").join(path_of(name)));
        }
        if let Some([first, rest @ ..]) = id {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            places.push(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").into());
        }
        let mut files = places.iter().filter_map(|path| self.open_beside(path));
        files.find(|file| {
            file.build_id().ok() == Some(id) && file.section_by_name(".debug_info").is_some()
        })
    }

    /// What `-gsplit-dwarf` left in a `.dwo` file, or `dwp` in a package.
    pub(crate) fn split_unit(&self, wanted: &WantedUnit) -> Option<DwarfSections> {
        let (own_path, _) = self.beside.as_ref()?;
        let package = own_path.with_added_extension("dwp");
        if let Some(packaged) = self.unit_in_package(&package, wanted) {
            return Some(packaged);
        }
        let folder = path_of(wanted.comp_dir.map_or(&[], |folder| folder.slice()));
        let name = path_of(wanted.path?.slice());
        let places = [
            folder.join(name),
            own_path.with_file_name(name.file_name()?),
        ];
        places
            .iter()
            .find_map(|path| self.unit_in_file(path, wanted))
    }

    fn unit_in_package(&self, path: &Path, wanted: &WantedUnit) -> Option<DwarfSections> {
        let file = self.open_beside(path)?;
        let empty = EndianSlice::new(&[], LittleEndian);
        let package = DwarfPackage::load(|id| section(&file, id.dwo_name()), empty).ok()?;
        package.find_cu(wanted.dwo_id, &wanted.parent).ok()?
    }

    fn unit_in_file(&self, path: &Path, wanted: &WantedUnit) -> Option<DwarfSections> {
        let file = self.open_beside(path)?;
        let mut sections =
            DwarfSections::load(|id: SectionId| section(&file, id.dwo_name())).ok()?;
        sections.make_dwo(&wanted.parent);
        let header = sections.units().next().ok()??;
        let id = sections.unit(header).ok()?.dwo_id;
        (id == Some(wanted.dwo_id)).then_some(sections)
    }
}
