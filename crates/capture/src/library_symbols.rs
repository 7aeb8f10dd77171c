//! Finds the functions of frameworks and compilers that the agent stands around.

use cuwhy_abi::libraries::LibraryCall::{self, *};
use cuwhy_abi::pieces::PoolKind;
use cuwhy_debuginfo::{ElfSymbol, FileAddress};

/// What follows the namespace in the names of the caching allocator's functions. A mangled name
/// holds the parameters' types, so a changed function is not mistaken.
const TORCH_ALLOCATOR: &[u8] = b"_ZN3c104cuda20CUDACachingAllocator6Native";
const TORCH_ALLOCATOR_FUNCTIONS: [(&str, LibraryCall); 6] = [
    (
        "22NativeCachingAllocator6mallocEPPvamP11CUstream_st",
        TorchAllocate,
    ),
    // Before PyTorch 2.3 the device is an `int`.
    (
        "22NativeCachingAllocator6mallocEPPvimP11CUstream_st",
        TorchAllocate,
    ),
    ("22NativeCachingAllocator4freeEPv", TorchRelease),
    // The compiler may copy `free` into these two.
    ("22NativeCachingAllocator10raw_deleteEPv", TorchRelease),
    ("16local_raw_deleteEPv", TorchDelete),
    ("L16local_raw_deleteEPv", TorchDelete),
];

/// The end of these two's names has changed with the type of an optional argument.
const TORCH_TENSORS: [(&str, LibraryCall); 2] = [
    (
        "13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE",
        TorchTensor,
    ),
    (
        "21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE",
        TorchStridedTensor,
    ),
];

/// Each is a part of a name.
const CUPY_FUNCTIONS: [(&str, LibraryCall); 4] = [
    (
        "__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool_mallocP",
        CupyAllocate,
    ),
    (
        "__pyx_f_4cupy_4cuda_6memory_12PooledMemory_freeP",
        CupyRelease,
    ),
    (
        "__pyx_tp_dealloc_4cupy_4cuda_6memory_PooledMemoryP",
        CupyRelease,
    ),
    ("__pyx_tp_new_4cupy_5_core_4core__ndarray_baseP", CupyArray),
];

const COMPILER_FUNCTIONS: [(&str, LibraryCall); 8] = [
    ("nvrtcCreateProgram", CreateProgram),
    ("nvrtcAddNameExpression", AddName),
    ("nvrtcCompileProgram", CompileProgram),
    ("nvrtcGetCUBIN", GetProgramsCode),
    ("nvJitLinkCreate", CreateLinker),
    ("nvJitLinkAddData", AddData),
    ("nvJitLinkAddFile", AddFile),
    ("nvJitLinkGetLinkedCubin", GetLinkedCode),
];

/// The array through which a module calls version 1 of NVTX's memory extension.
const NVTX_SLOTS: &[u8] = b"nvtxExtMemSlots_v3_mem0x01";

#[derive(Default)]
pub(crate) struct LibrarySymbols {
    pub functions: Vec<(LibraryCall, ElfSymbol)>,
    pub nvtx_slots: Option<FileAddress>,
    /// The compiler has given one of those functions other parameters.
    has_altered_copy: bool,
}

fn among(table: &[(&str, LibraryCall)], is_meant: impl Fn(&[u8]) -> bool) -> Option<LibraryCall> {
    let mut entries = table.iter();
    entries
        .find(|(name, _)| is_meant(name.as_bytes()))
        .map(|&(_, call)| call)
}

fn call_named(name: &[u8]) -> Option<LibraryCall> {
    if let Some(rest) = name.strip_prefix(TORCH_ALLOCATOR) {
        if rest.starts_with(b"22NativeCachingAllocator22setCheckpointPoolStateE") {
            return Some(TorchRestore);
        }
        among(&TORCH_ALLOCATOR_FUNCTIONS, |known| rest == known)
    } else if let Some(rest) = name.strip_prefix(b"_ZN2at6detail") {
        among(&TORCH_TENSORS, |known| rest.starts_with(known))
    } else if let Some(rest) = name.strip_prefix(b"_ZNK2at") {
        let accessors = [
            "10TensorBase14const_data_ptrI",
            "10TensorBase16mutable_data_ptrI",
            "18TensorIteratorBase8data_ptrEl",
        ];
        let is_accessor = accessors
            .iter()
            .any(|known| rest.starts_with(known.as_bytes()));
        is_accessor.then_some(TorchData)
    } else if let Some(rest) = name.strip_prefix(b"_ZL") {
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        among(&CUPY_FUNCTIONS, |known| rest[digits..].starts_with(known))
    } else {
        // Each of nvJitLink's has a second name for each release, as `__nvJitLinkCreate_13_0`.
        let mut words = name
            .split(|&byte| byte == b'_')
            .filter(|word| !word.is_empty());
        let first = words.next().filter(|word| word.starts_with(b"nv"))?;
        among(&COMPILER_FUNCTIONS, |known| first == known)
    }
}

impl LibrarySymbols {
    pub(crate) fn consider(&mut self, symbol: ElfSymbol) {
        if !symbol.is_function {
            if symbol.name.starts_with(NVTX_SLOTS) {
                self.nvtx_slots = Some(symbol.address);
            }
            return;
        }
        let Some(call) = call_named(symbol.name) else {
            return;
        };
        if self
            .functions
            .iter()
            .any(|(_, known)| known.address == symbol.address)
        {
            return;
        }
        match symbol.name.split(|&byte| byte == b'.').nth(1) {
            // A copy for a constant lacks only Cython's last parameter, which is not read.
            None | Some(b"constprop") if !symbol.name.windows(5).any(|part| part == b".cold") => {
                self.functions.push((call, symbol))
            }
            Some(b"isra") => self.has_altered_copy = true,
            _ => {}
        }
    }

    /// Whether the pool's pieces are seen both coming and going.
    pub(crate) fn cover(&self, pool: PoolKind) -> bool {
        let needed: &[_] = match pool {
            PoolKind::Torch => &[TorchAllocate, TorchRelease, TorchDelete],
            PoolKind::Cupy => &[CupyAllocate, CupyRelease],
            PoolKind::Announced => &[],
        };
        let is_there = |wanted| self.functions.iter().any(|(call, _)| call == wanted);
        needed.iter().all(is_there) && !self.has_altered_copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbols(names: &[&'static str]) -> LibrarySymbols {
        let mut found = LibrarySymbols::default();
        for (address, name) in (0..).zip(names) {
            found.consider(ElfSymbol {
                name: name.as_bytes(),
                address: FileAddress(address),
                size: 1,
                is_function: true,
            });
        }
        found
    }

    #[test]
    fn an_allocator_is_followed_only_if_all_of_it_is_recognised() {
        let free = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator4freeEPv";
        let delete = "_ZN3c104cuda20CUDACachingAllocator6Native16local_raw_deleteEPv";
        let malloc = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator6mallocEPPvamP11CUstream_st";
        let changed = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator6mallocEPPvmP11CUstream_st";
        assert!(symbols(&[malloc, free, delete]).cover(PoolKind::Torch));
        assert!(!symbols(&[malloc, free]).cover(PoolKind::Torch));
        assert!(!symbols(&[changed, free, delete]).cover(PoolKind::Torch));
    }

    #[test]
    fn the_compilers_copies_of_a_function_are_told_from_its_parts() {
        let found = symbols(&[
            "_ZL47__pyx_f_4cupy_4cuda_6memory_12PooledMemory_freeP1Mi.constprop.3",
            "_ZL47__pyx_f_4cupy_4cuda_6memory_12PooledMemory_freeP1Mi.constprop.3.cold.4",
            "__nvJitLinkGetLinkedCubin_13_0",
            "nvJitLinkGetLinkedCubinSize",
        ]);
        let calls: Vec<_> = found.functions.iter().map(|&(call, _)| call).collect();
        assert_eq!(calls, [CupyRelease, GetLinkedCode]);
    }
}
