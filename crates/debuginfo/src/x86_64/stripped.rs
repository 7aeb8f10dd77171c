//! Finds the CUDA runtime's functions in a program from which their names have been stripped.
//!
//! Each public one tells profilers its own name, so its code refers to that text. Those that register kernels don't,
//! but lie in a row round one that does.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{Decoder, Mnemonic};

use crate::address::FileAddress;
use crate::module::{ElfModule, ElfSymbol};

/// As they lie in CUDA 12 and 13.
const ROW: [&str; 13] = [
    "__cudaRegisterFatBinary",
    "__cudaRegisterFatBinaryEnd",
    "__cudaUnregisterFatBinary",
    "__cudaRegisterVar",
    "__cudaRegisterManagedVar",
    "__cudaRegisterHostVar",
    "__cudaRegisterFunction",
    "__cudaInitModule",
    "__cudaPushCallConfiguration",
    "__cudaPopCallConfiguration",
    "__cudaGetKernel",
    "__cudaLaunchKernel",
    "__cudaLaunchKernel_ptsz",
];
const NAMED_IN_ROW: usize = 7;
const LAUNCH_IN_ROW: usize = 11;
/// All of the runtime's code lies within this distance after the row.
const RUNTIME_BYTES: u64 = 512 << 10;
const LONGEST_NAME: usize = 80;

/// What one function's code refers to.
struct References {
    code: Range<FileAddress>,
    names: Vec<&'static [u8]>,
    /// Those that it calls or jumps to.
    callees: Vec<FileAddress>,
    uses_a_fatbin: bool,
}

impl References {
    fn symbol(&self, name: &'static [u8]) -> ElfSymbol {
        ElfSymbol {
            name,
            address: self.code.start,
            size: self.code.end.0 - self.code.start.0,
            is_function: true,
        }
    }
}

impl ElfModule {
    /// Empty unless everything fits, since a function that is taken for another would break the program.
    pub fn recognise_runtime(&self) -> Vec<ElfSymbol> {
        let pointers = self.relocated_pointers();
        let ranges = self.function_ranges().into_iter();
        let functions: Vec<_> = ranges
            .map(|code| self.references_of(code, &pointers))
            .collect();
        runtime_among(&functions).unwrap_or_default()
    }

    fn references_of(
        &self,
        code: Range<FileAddress>,
        pointers: &HashMap<FileAddress, FileAddress>,
    ) -> References {
        let bytes = self.bytes_at(code.start).unwrap_or_default();
        let bytes = bytes
            .get(..(code.end.0 - code.start.0) as usize)
            .unwrap_or_default();
        let decoder = Decoder::with_ip(64, bytes, code.start.0, 0);
        let mut found = References {
            code,
            names: Vec::new(),
            callees: Vec::new(),
            uses_a_fatbin: false,
        };
        for instruction in decoder {
            let target = FileAddress(instruction.near_branch_target());
            if target.0 != 0 && !found.code.contains(&target) {
                found.callees.push(target);
            }
            if !instruction.is_ip_rel_memory_operand() {
                continue;
            }
            let operand = FileAddress(instruction.ip_rel_memory_address());
            let pointer = if instruction.mnemonic() == Mnemonic::Lea {
                Some(operand)
            } else {
                pointers
                    .get(&operand)
                    .copied()
                    .or_else(|| self.pointer_at(operand))
            };
            let Some(pointer) = pointer else {
                continue;
            };
            found.uses_a_fatbin = found.uses_a_fatbin
                || instruction.mnemonic() == Mnemonic::Lea
                    && self.section_holds(".nvFatBinSegment", pointer);
            let name = self
                .function_name_at(pointer)
                .filter(|name| !found.names.contains(name));
            found.names.extend(name);
        }
        found
    }

    fn pointer_at(&self, address: FileAddress) -> Option<FileAddress> {
        Some(FileAddress(u64::from_le_bytes(
            *self.bytes_at(address)?.first_chunk()?,
        )))
    }

    fn function_name_at(&self, address: FileAddress) -> Option<&'static [u8]> {
        let bytes = self.bytes_at(address)?;
        let rest = bytes
            .strip_prefix(b"__")
            .unwrap_or(bytes)
            .strip_prefix(b"cuda")?;
        let is_in_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let length = bytes
            .iter()
            .take(LONGEST_NAME)
            .position(|byte| !is_in_a_name(byte))?;
        (rest.first()?.is_ascii_uppercase() && bytes[length] == 0).then(|| &bytes[..length])
    }
}

fn runtime_among(functions: &[References]) -> Option<Vec<ElfSymbol>> {
    let named = functions
        .iter()
        .position(|function| function.names == [ROW[NAMED_IN_ROW].as_bytes()])?;
    let (row, later) = functions[named.checked_sub(NAMED_IN_ROW)?..].split_at_checked(ROW.len())?;
    let mut symbols: Vec<_> = row
        .iter()
        .zip(ROW)
        .map(|(function, name)| function.symbol(name.as_bytes()))
        .collect();
    let end = row[0].code.start.plus(RUNTIME_BYTES);
    for function in later
        .iter()
        .take_while(|function| function.code.start < end)
    {
        let [name] = function.names[..] else {
            continue;
        };
        // The program's own code may be near, and may mention one too.
        if symbols.iter().any(|symbol| symbol.name == name) {
            return None;
        }
        symbols.push(function.symbol(name));
    }
    // The row's two ends show that it is the one that is known.
    let launch = symbols
        .iter()
        .find(|symbol| symbol.name == b"cudaLaunchKernel")?;
    let registers = |function: &References| {
        function.uses_a_fatbin && function.callees.contains(&row[0].code.start)
    };
    let fits = row[LAUNCH_IN_ROW].callees == [launch.address] && functions.iter().any(registers);
    fits.then_some(symbols)
}
