//! From an address to functions and source lines.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{EndianSlice, LittleEndian, SectionId};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection};

use crate::{Module, Reader, Unit, demangle};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebugInfo {
    Present,
    Absent,
    Damaged,
}

pub(crate) type Dwarf =
    Result<(&'static Context<Reader>, &'static gimli::Dwarf<Reader>), DebugInfo>;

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

fn load(
    file: &ElfFile64<'static, object::LittleEndian>,
    name: fn(SectionId) -> Option<&'static str>,
) -> Option<gimli::Dwarf<Reader>> {
    gimli::Dwarf::load(|id| section(file, name(id))).ok()
}

fn section(
    file: &ElfFile64<'static, object::LittleEndian>,
    name: Option<&str>,
) -> Result<Reader, gimli::Error> {
    let data = name
        .and_then(|name| file.section_by_name(name))
        .map(|it| it.uncompressed_data())
        .transpose();
    let bytes = match data.map_err(|_| gimli::Error::Io)? {
        Some(Cow::Borrowed(bytes)) => bytes,
        Some(Cow::Owned(bytes)) => bytes.leak(),
        None => &[],
    };
    Ok(EndianSlice::new(bytes, LittleEndian))
}

impl Module {
    pub(crate) fn dwarf(&self) -> Dwarf {
        *self.dwarf.get_or_init(|| {
            let separate = if self.has_section(".debug_info") {
                None
            } else {
                self.debug_file()
            };
            if separate.is_none() && !self.has_section(".debug_info") {
                let was_cut = self.file.elf_section_table().is_empty();
                return Err(if was_cut {
                    DebugInfo::Damaged
                } else {
                    DebugInfo::Absent
                });
            }
            let dwarf = Arc::new(
                load(separate.as_ref().unwrap_or(&self.file), |id| {
                    Some(id.name())
                })
                .ok_or(DebugInfo::Damaged)?,
            );
            let context = Context::from_arc_dwarf(dwarf.clone()).map_err(|_| DebugInfo::Damaged)?;
            Ok((
                &*Box::leak(Box::new(context)),
                &**Box::leak(Box::new(dwarf)),
            ))
        })
    }

    /// What `objcopy --only-keep-debug` made, in the places where debuggers look.
    fn debug_file(&self) -> Option<ElfFile64<'static, object::LittleEndian>> {
        let ((path, read), id) = (self.beside.as_ref()?, self.file.build_id().ok()?);
        let link = self
            .file
            .gnu_debuglink()
            .ok()?
            .map(|(name, _)| Path::new(OsStr::from_bytes(name)));
        let linked = link.into_iter().flat_map(|name| {
            [
                path.with_file_name(name),
                path.with_file_name(".debug").join(name),
            ]
        });
        let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").into()
        });
        let mut files = linked
            .chain(by_id)
            .filter_map(|path| ElfFile64::parse(read(&path)?).ok());
        files.find(|file| {
            file.build_id().ok() == Some(id) && file.section_by_name(".debug_info").is_some()
        })
    }

    /// What `-gsplit-dwarf` left in a `.dwo` file, or `dwp` in a package.
    fn split_unit(&self, wanted: SplitDwarfLoad<Reader>) -> Option<gimli::Dwarf<Reader>> {
        let (own, read) = self.beside.as_ref()?;
        let open = |path: &Path| ElfFile64::parse(read(path)?).ok();
        let packaged = open(&own.with_added_extension("dwp")).and_then(|file| {
            let package = gimli::DwarfPackage::load(
                |id| section(&file, id.dwo_name()),
                EndianSlice::new(&[], LittleEndian),
            )
            .ok()?;
            package.find_cu(wanted.dwo_id, &wanted.parent).ok()?
        });
        packaged.or_else(|| {
            let [folder, name] = [wanted.comp_dir, wanted.path]
                .map(|it| Path::new(OsStr::from_bytes(it.map_or(&[], |it| it.slice()))));
            [folder.join(name), own.with_file_name(name.file_name()?)]
                .iter()
                .find_map(|path| {
                    let mut dwarf = load(&open(path)?, SectionId::dwo_name)?;
                    dwarf.make_dwo(&wanted.parent);
                    (dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id == Some(wanted.dwo_id))
                        .then_some(dwarf)
                })
        })
    }

    fn finish<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(load).map(Arc::new))
                }
            }
        }
    }

    /// Whether the code at this address has lines.
    pub fn debug_info(&self, address: u64) -> DebugInfo {
        match self
            .dwarf()
            .map(|(context, _)| context.find_location(address))
        {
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
            && let Ok(mut found) = self.finish(context.find_frames(address))
        {
            while let Ok(Some(frame)) = found.next() {
                let line = frame.location.and_then(|at| {
                    Some(Line {
                        path: at.file?.into(),
                        number: at.line?,
                    })
                });
                frames.push(SourceFrame {
                    function: frame.function.map(|it| demangle(it.name.slice())),
                    line,
                });
            }
        }
        if frames.is_empty() {
            frames.push(SourceFrame {
                function: None,
                line: None,
            });
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_none()) {
            outermost.function = self.symbol_at(address).map(|symbol| demangle(symbol.name));
        }
        frames
    }

    /// The entry of the function, not an inlined one, that holds this address.
    pub(crate) fn function_entry(&self, address: u64) -> Option<(Unit, gimli::UnitOffset)> {
        let (context, _) = self.dwarf().ok()?;
        let unit = self.finish(context.find_dwarf_and_unit(address))?;
        let mut frames = self.finish(context.find_frames(address)).ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok().flatten()).last()?;
        Some((unit, outermost.dw_die_offset?))
    }
}

pub(crate) fn file_path(unit: Unit, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |value| {
        unit.attr_string(value)
            .ok()
            .map(|it| it.to_string_lossy().into_owned())
    };
    let mut path = std::path::PathBuf::from(
        unit.comp_dir
            .map(|it| it.to_string_lossy().into_owned())
            .unwrap_or_default(),
    );
    path.extend(
        file.directory(header)
            .filter(|_| file.directory_index() != 0)
            .and_then(text),
    );
    path.push(text(file.path_name())?);
    Some(path.to_string_lossy().into_owned())
}
