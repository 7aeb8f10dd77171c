//! From an address to functions and source lines.

use std::borrow::Cow;
use std::sync::Arc;

use addr2line::Context;
use gimli::{EndianSlice, LittleEndian};
use object::{Object, ObjectSection};

use crate::{Module, Reader, Unit, demangle};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebugInfo {
    Present,
    Absent,
    Damaged,
}

pub(crate) type Dwarf = Result<(&'static Context<Reader>, &'static gimli::Dwarf<Reader>), DebugInfo>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub path: String,
    pub number: u32,
}

#[derive(Clone, Debug)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub line: Option<Line>,
}

impl Module {
    pub(crate) fn dwarf(&self) -> Dwarf {
        *self.dwarf.get_or_init(|| {
            if !self.has_section(".debug_info") {
                let was_cut = self.file.elf_section_table().is_empty();
                return Err(if was_cut { DebugInfo::Damaged } else { DebugInfo::Absent });
            }
            let section = |id: gimli::SectionId| {
                let bytes = match self.file.section_by_name(id.name()).map(|it| it.uncompressed_data()).transpose()? {
                    Some(Cow::Borrowed(bytes)) => bytes,
                    Some(Cow::Owned(bytes)) => bytes.leak(),
                    None => &[],
                };
                Ok::<_, object::Error>(EndianSlice::new(bytes, LittleEndian))
            };
            let dwarf = Arc::new(gimli::Dwarf::load(section).map_err(|_| DebugInfo::Damaged)?);
            let context = Context::from_arc_dwarf(dwarf.clone()).map_err(|_| DebugInfo::Damaged)?;
            Ok((&*Box::leak(Box::new(context)), &**Box::leak(Box::new(dwarf))))
        })
    }

    /// Whether the code at this address has lines.
    pub fn debug_info(&self, address: u64) -> DebugInfo {
        match self.dwarf().map(|(context, _)| context.find_location(address)) {
            Ok(Ok(Some(_))) => DebugInfo::Present,
            Ok(Ok(None)) => DebugInfo::Absent,
            Ok(Err(_)) => DebugInfo::Damaged,
            Err(state) => state,
        }
    }

    /// Innermost first: the inlined functions, then the one that they lie in. Never empty.
    pub fn source_frames(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        if let Ok((context, _)) = self.dwarf()
            && let Ok(mut found) = context.find_frames(address).skip_all_loads()
        {
            while let Ok(Some(frame)) = found.next() {
                let line = frame.location.and_then(|at| Some(Line { path: at.file?.into(), number: at.line? }));
                frames.push(SourceFrame { function: frame.function.map(|it| demangle(it.name.slice())), line });
            }
        }
        if frames.is_empty() {
            frames.push(SourceFrame { function: None, line: None });
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_none()) {
            outermost.function = self.symbol_at(address).map(|symbol| demangle(symbol.name));
        }
        frames
    }

    /// The entry of the function, not an inlined one, that holds this address.
    pub(crate) fn function_entry(&self, address: u64) -> Option<(Unit, gimli::UnitOffset)> {
        let (context, _) = self.dwarf().ok()?;
        let unit = context.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut frames = context.find_frames(address).skip_all_loads().ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok().flatten()).last()?;
        Some((unit, outermost.dw_die_offset?))
    }
}

pub(crate) fn file_path(unit: Unit, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |value| unit.attr_string(value).ok().map(|it| it.to_string_lossy().into_owned());
    let mut path =
        std::path::PathBuf::from(unit.comp_dir.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default());
    path.extend(file.directory(header).filter(|_| file.directory_index() != 0).and_then(text));
    path.push(text(file.path_name())?);
    Some(path.to_string_lossy().into_owned())
}

/// False for the system's and the CUDA toolkit's headers, and for the code that nvcc generates.
pub fn is_users_file(path: &str) -> bool {
    const SYSTEM: [&str; 3] = ["/usr/include/", "/usr/lib/", "/usr/lib64/"];
    const GENERATED: [&str; 3] = ["/tmpxft_", ".cudafe1.", "/crt/link.stub"];
    const HEADERS: [&str; 11] = [
        "/include/c++/",
        "/lib/gcc/",
        "/lib/clang/",
        "/sysroot/usr/include/",
        "/include/crt/",
        "/include/cccl/",
        "/include/thrust/",
        "/include/cub/",
        "/include/cuda/",
        "/include/cuda_runtime",
        "/targets/x86_64-linux/",
    ];
    !SYSTEM.iter().any(|prefix| path.starts_with(prefix))
        && !GENERATED.iter().chain(&HEADERS).any(|it| path.contains(it))
}
