//! Reads a variable as its user thinks of it: a number, a vector's elements, a struct's members.

use cuwhy_debuginfo::{DebugType, ReadMemory, TypeShape};
use cuwhy_evidence::{Local, Memory, Place};

use super::observer::Observer;

const ELEMENTS: u64 = 8;
const MEMBERS: usize = 24;
/// Of one variable, at all depths.
const PARTS: usize = 96;
const DEPTH: u32 = 3;
const CHARACTERS: usize = 60;

/// Bytes that are no longer in the program's memory, such as a kernel's argument. They start at 0.
pub(super) struct Detached<'a>(pub &'a [u8]);

impl ReadMemory for Detached<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let rest = self.0.get(address as usize..).unwrap_or_default();
        let Some(bytes) = rest.get(..buffer.len()) else {
            return false;
        };
        buffer.copy_from_slice(bytes);
        true
    }
}

pub(super) struct VariableReader<'a, 'process> {
    observer: &'a Observer<'process>,
    memory: &'a dyn ReadMemory,
    parts_left: usize,
}

fn count_of_elements(count: u64) -> String {
    match count {
        0 => "empty".into(),
        1 => "1 element".into(),
        _ => format!("{count} elements"),
    }
}

impl<'a, 'process> VariableReader<'a, 'process> {
    pub(super) fn new(observer: &'a Observer<'process>, memory: &'a dyn ReadMemory) -> Self {
        Self {
            observer,
            memory,
            parts_left: PARTS,
        }
    }

    /// `size` is given apart, since an array's may be known only at run time.
    pub(super) fn read(
        mut self,
        name: String,
        of_type: DebugType,
        address: u64,
        size: Option<u64>,
    ) -> Local {
        self.part(name, of_type, (address, size), DEPTH)
    }

    fn part(
        &mut self,
        name: String,
        of_type: DebugType,
        (address, size): (u64, Option<u64>),
        depth: u32,
    ) -> Local {
        self.parts_left = self.parts_left.saturating_sub(1);
        let mut local = Local {
            name,
            type_name: of_type.name(),
            size,
            ..Local::default()
        };
        match of_type.shape() {
            TypeShape::Pointer(Some(target))
                if depth == DEPTH && matches!(target.shape(), TypeShape::Record) =>
            {
                self.fill_pointer_to_record(&mut local, of_type, target, address);
            }
            TypeShape::Array(_) => {
                if let (Some(element), Some(size)) = (of_type.element(), size) {
                    self.fill_elements(&mut local, element, address, size, depth);
                }
            }
            TypeShape::Record => self.fill_record(&mut local, of_type, address, depth),
            _ => {
                let bits = size.and_then(|size| self.memory.integer(address, size as usize));
                local.value = bits.and_then(|bits| self.observer.scalar(of_type, bits));
            }
        }
        local
    }

    /// Such as `this`, or a reference to a vector.
    fn fill_pointer_to_record(
        &mut self,
        local: &mut Local,
        pointer: DebugType,
        target: DebugType,
        address: u64,
    ) {
        let Some(value) = self.memory.word(address) else {
            return;
        };
        let is_freed = matches!(self.observer.place_of_range(value), Place::Block { block, .. } if block.freed.is_some());
        if !is_freed && self.memory.integer(value, 1).is_some() {
            self.fill_record(local, target, value, DEPTH - 1);
        }
        if !pointer.is_reference() || local.value.is_none() && local.parts.is_empty() {
            local.value = self.observer.scalar(pointer, value);
        }
    }

    fn fill_elements(
        &mut self,
        local: &mut Local,
        element: DebugType,
        start: u64,
        bytes: u64,
        depth: u32,
    ) {
        let Some(size) = element.size().filter(|&size| size > 0) else {
            return;
        };
        let count = bytes / size;
        local.value = Some(count_of_elements(count));
        for index in 0..count.min(ELEMENTS) {
            let address = start.wrapping_add(index * size);
            if depth == 0 || self.parts_left == 0 || self.memory.integer(address, 1).is_none() {
                break;
            }
            local.parts.push(self.part(
                format!("[{index}]"),
                element,
                (address, Some(size)),
                depth - 1,
            ));
        }
    }

    fn fill_record(&mut self, local: &mut Local, record: DebugType, address: u64, depth: u32) {
        let name = record.bare_name().unwrap_or_default();
        // The GNU library's vector is three pointers, and its string starts with a pointer and a length.
        if name.starts_with("vector<")
            && let Some((path, first)) = record.path_to(0)
            && path.ends_with("._M_start")
            && let Some(element) = first.pointee()
        {
            let word = |offset| self.memory.word(address.wrapping_add(offset));
            if let (Some(start), Some(end), Some(limit)) = (word(0), word(8), word(16))
                && (start..=limit).contains(&end)
            {
                self.fill_elements(local, element, start, end - start, depth);
            }
            return;
        }
        if name.starts_with("basic_string<char,") {
            local.value = self.string(address);
            return;
        }
        for member in record.members().into_iter().take(MEMBERS) {
            if depth == 0 || self.parts_left == 0 {
                break;
            }
            let place = (address.wrapping_add(member.offset), member.of_type.size());
            match member.name {
                // Such names are the compiler's and the library's own.
                Some(name) if name.starts_with("_M_") || name.starts_with("_vptr") => {}
                Some(name) => local
                    .parts
                    .push(self.part(name, member.of_type, place, depth - 1)),
                None => local.parts.extend(
                    self.part(String::new(), member.of_type, place, depth - 1)
                        .parts,
                ),
            }
        }
    }

    fn string(&self, address: u64) -> Option<String> {
        let start = self.memory.word(address)?;
        let length = self.memory.word(address.wrapping_add(8))? as usize;
        let mut bytes = vec![0; length.min(CHARACTERS)];
        let more = if length > CHARACTERS { "..." } else { "" };
        let is_read = self.memory.read(start, &mut bytes);
        is_read.then(|| format!("{:?}{more}", String::from_utf8_lossy(&bytes)))
    }
}

impl Observer<'_> {
    /// A number or a pointer, as text.
    pub(super) fn scalar(&self, of_type: DebugType, bits: u64) -> Option<String> {
        let size = of_type.size().filter(|size| (1..=8).contains(size))?;
        // A register's upper bits may hold anything, and are shifted out.
        let unused = 64 - 8 * size as u32;
        let at_the_top = bits << unused;
        let bits = at_the_top >> unused;
        Some(match of_type.shape() {
            TypeShape::Pointer(_) => self.pointer_value(bits),
            TypeShape::Number if of_type.is_float() && size == 4 => {
                format!("{:?}", f32::from_bits(bits as u32))
            }
            TypeShape::Number if of_type.is_float() => format!("{:?}", f64::from_bits(at_the_top)),
            TypeShape::Number if of_type.is_signed() => (at_the_top as i64 >> unused).to_string(),
            TypeShape::Number => bits.to_string(),
            _ => return None,
        })
    }

    fn pointer_value(&self, address: u64) -> String {
        if address == 0 {
            return "NULL".into();
        }
        let Place::Block { block, .. } = self.place_of_range(address) else {
            return format!("{address:#x}");
        };
        let memory = match block.memory {
            Memory::Heap => "host",
            Memory::Device => "GPU",
            Memory::Pinned => "pinned",
            Memory::Managed => "managed",
        };
        let state = if block.freed.is_some() {
            "released "
        } else {
            ""
        };
        format!(
            "{address:#x}, in {} bytes of {state}{memory} memory",
            block.size.0
        )
    }
}
