//! Machine code for a GPU, as an ELF file. One that was built with line info also holds its PTX.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use gimli::{DebugLine, DebugLineOffset, EndianSlice, LineInstruction, LineRow};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection};

use crate::fatbin::SIZE_LIMIT;

pub const HEADER: usize = 64;
/// NVIDIA's own instruction in a line table. It names the row from which the next rows are inlined, or 0.
const SET_CALLER: u8 = 144;
const INLINING_LIMIT: usize = 32;

type Cubin<'a> = ElfFile64<'a, LittleEndian>;

pub fn is_cubin(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

/// From its first [`HEADER`] bytes. Its two tables come last.
pub fn size(header: &[u8]) -> Option<usize> {
    let header = object::elf::FileHeader64::<LittleEndian>::parse(header).ok()?;
    let end = |start: u64, count: u64, size: u16| start.saturating_add(count * u64::from(size));
    let order = LittleEndian;
    let sections = end(
        header.e_shoff(order),
        header.e_shnum(order).into(),
        header.e_shentsize(order),
    );
    let segments = end(
        header.e_phoff(order),
        header.e_phnum(order).into(),
        header.e_phentsize(order),
    );
    let size = sections.max(segments);
    (size <= SIZE_LIMIT).then_some(size as usize)
}

fn sections<'a>(file: &Cubin<'a>, start: &str) -> BTreeMap<&'a str, &'a [u8]> {
    let mut found = BTreeMap::new();
    for section in file.sections() {
        if let (Ok(name), Ok(bytes)) = (section.name(), section.data())
            && name.starts_with(start)
        {
            found.insert(name, bytes);
        }
    }
    found
}

/// Whether two files have the same instructions and constants, whatever debug info they have.
pub fn is_same_code(first: &[u8], second: &[u8]) -> bool {
    let (Ok(first), Ok(second)) = (Cubin::parse(first), Cubin::parse(second)) else {
        return false;
    };
    let parts = [".text.", ".nv.constant"];
    parts
        .iter()
        .all(|part| sections(&first, part) == sections(&second, part))
}

/// What ptxas was told. Those before CUDA 13 do not say.
pub fn assembler_options(bytes: &[u8]) -> Option<String> {
    let file = Cubin::parse(bytes).ok()?;
    let note = file.section_by_name(".note.nv.tkinfo")?.data().ok()?;
    let options = note
        .split(|&byte| byte == 0)
        .rfind(|text| text.starts_with(b"-"))?;
    Some(String::from_utf8_lossy(options).into_owned())
}

/// The PTX that it was made from. ptxas has taken the source's lines out of that, and they are put back.
pub fn embedded_ptx(bytes: &[u8]) -> Option<String> {
    let file = Cubin::parse(bytes).ok()?;
    let texts: Vec<_> = sections(&file, ".nv_debug_ptx_txt").into_values().collect();
    // With several, it was linked, and some of its code may have none.
    let [text] = texts[..] else {
        return None;
    };
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.split('\0').collect();
    let table = |name| LineTable::read(file.section_by_name(name)?.data().ok()?);
    let source = table(".debug_line").unwrap_or_default();
    let places = source.places_of(&table(".nv_debug_line_sass").unwrap_or_default());

    let mut ptx = String::new();
    for (number, path) in (1..).zip(&source.files) {
        writeln!(
            ptx,
            ".file {number} \"{}\"",
            path.replace('\\', "\\\\").replace('"', "\\\"")
        )
        .ok()?;
    }
    let numbered: Vec<_> = (1..).zip(lines).collect();
    let mut is_between_statements = false;
    // A line that was taken out is left empty, so the lines up to the next such have one place.
    for run in numbered.split(|(_, line)| line.is_empty()) {
        if is_between_statements && !source.files.is_empty() && !run.is_empty() {
            let known = run.iter().find_map(|(number, _)| places.get(number));
            write_place(&mut ptx, known.map_or(&[NOWHERE], Vec::as_slice))?;
        }
        for (_, line) in run {
            writeln!(ptx, "{line}").ok()?;
            is_between_statements = line.trim_end().ends_with([';', ':']);
        }
    }
    Some(ptx)
}

#[derive(Clone, Copy)]
struct TablePlace {
    /// Counts from 1.
    file: u64,
    line: u64,
}

const NOWHERE: TablePlace = TablePlace { file: 1, line: 0 };

/// `chain` has the outermost call first.
fn write_place(ptx: &mut String, chain: &[TablePlace]) -> Option<()> {
    let mut caller = None;
    for &place in chain {
        write!(ptx, ".loc {} {} 0", place.file, place.line).ok()?;
        if let Some(TablePlace { file, line }) = caller.replace(place) {
            write!(ptx, ", function_name unnamed, inlined_at {file} {line} 0").ok()?;
        }
        ptx.push('\n');
    }
    Some(())
}

struct TableRow {
    address: u64,
    place: TablePlace,
    /// Counts the function's rows from 1.
    caller: usize,
}

#[derive(Default)]
struct LineTable {
    files: Vec<String>,
    /// Each function's rows, and its size.
    functions: Vec<(Vec<TableRow>, u64)>,
}

impl LineTable {
    /// `None` also if the section has more than one table.
    fn read(bytes: &[u8]) -> Option<Self> {
        let section = DebugLine::from(EndianSlice::new(bytes, gimli::LittleEndian));
        let mut program = section.program(DebugLineOffset(0), 8, None, None).ok()?;
        let header = program.header().clone();
        if header.unit_length() + 4 != bytes.len() {
            return None;
        }
        let text = |value| match value {
            gimli::AttributeValue::String(text) => {
                Some(EndianSlice::to_string_lossy(&text).into_owned())
            }
            _ => None,
        };
        let mut table = Self::default();
        for file in header.file_names() {
            let folder = file.directory(&header).and_then(text).unwrap_or_default();
            let path = std::path::Path::new(&folder).join(text(file.path_name())?);
            table.files.push(path.to_string_lossy().into_owned());
        }

        let mut instructions = header.instructions();
        let mut row = LineRow::new(&header);
        let (mut rows, mut caller) = (Vec::new(), 0);
        while let Some(instruction) = instructions.next_instruction(&header).ok()? {
            if let LineInstruction::UnknownExtended(gimli::DwLne(SET_CALLER), mut operands) =
                instruction
            {
                caller = gimli::Reader::read_uleb128(&mut operands).ok()? as usize;
            }
            if !row.execute(instruction, &mut program).ok()? {
                continue;
            }
            if row.end_sequence() {
                table
                    .functions
                    .push((std::mem::take(&mut rows), row.address()));
                caller = 0;
            } else {
                let place = TablePlace {
                    file: row.file_index(),
                    line: row.line().map_or(0, u64::from),
                };
                rows.push(TableRow {
                    address: row.address(),
                    place,
                    caller,
                });
            }
            row.reset(&header);
        }
        Some(table)
    }

    /// This table leads from machine code to the source, and the other to the lines of the PTX. For each of those,
    /// gives its calls from the outermost in.
    fn places_of(&self, ptx: &Self) -> HashMap<u64, Vec<TablePlace>> {
        let mut places = HashMap::new();
        let sizes = |table: &Self| {
            table
                .functions
                .iter()
                .map(|&(_, size)| size)
                .collect::<Vec<_>>()
        };
        if sizes(self) != sizes(ptx) {
            return places;
        }
        for ((source_rows, _), (ptx_rows, _)) in self.functions.iter().zip(&ptx.functions) {
            for ptx_row in ptx_rows {
                let mut number = source_rows.partition_point(|row| row.address <= ptx_row.address);
                let mut chain = Vec::new();
                while let Some(row) = source_rows.get(number.wrapping_sub(1))
                    && chain.len() < INLINING_LIMIT
                {
                    chain.insert(0, row.place);
                    number = row.caller;
                }
                places.entry(ptx_row.place.line).or_insert(chain);
            }
        }
        places
    }
}
