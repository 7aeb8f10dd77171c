//! Sorts a module's CUDA functions into those that are described, those that need no description, and the rest.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use cuwhy_cuda::{Api, Callee, Release, calls};
use cuwhy_debuginfo::{ElfModule, ElfSymbol, FileAddress, Loaded, library_stem};

#[derive(Default)]
pub(crate) struct CudaSymbols {
    /// In the order of their addresses.
    pub described: Vec<(Callee, ElfSymbol)>,
    pub inert: Vec<ElfSymbol>,
    pub undescribed: Vec<ElfSymbol>,
    /// The version of the module's runtime, if that is of a later release than is described.
    pub newer_version: Option<u32>,
}

impl CudaSymbols {
    /// `candidates` are the module's functions whose names start as CUDA's do.
    pub(crate) fn sort(module: &Rc<ElfModule>, path: &Path, candidates: Vec<ElfSymbol>) -> Self {
        let mut sorted = Self::default();
        let release = sorted.find_release(module, &candidates);
        let mut others = Vec::new();
        for symbol in candidates {
            match Callee::find(symbol.name, release) {
                Some(callee) => sorted.described.push((callee, symbol)),
                None => others.push(symbol),
            }
        }
        sorted.described.sort_by_key(|(_, symbol)| symbol.address);
        sorted.described.dedup_by_key(|(_, symbol)| symbol.address);
        if sorted.described.is_empty() {
            return sorted;
        }

        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let is_shared_runtime = library_stem(&file) == "libcudart";
        let runtime = sorted.runtime_code(module);
        for symbol in others {
            if is_inert(symbol.name) {
                sorted.inert.push(symbol);
                continue;
            }
            let is_cudas = match Api::of(symbol.name) {
                Api::Driver => true,
                _ => {
                    symbol.name.starts_with(b"cuda")
                        && (is_shared_runtime || runtime.contains(&symbol.address))
                }
            };
            if is_cudas && !sorted.has_description_at(symbol.address) {
                sorted.undescribed.push(symbol);
            }
        }
        sorted.undescribed.sort_by_key(|symbol| symbol.address);
        sorted.undescribed.dedup_by_key(|symbol| symbol.address);
        sorted
    }

    fn find_release(&mut self, module: &Rc<ElfModule>, candidates: &[ElfSymbol]) -> Release {
        if !candidates
            .iter()
            .any(|symbol| symbol.name == b"cudaRuntimeGetVersion")
        {
            return Release::LATEST;
        }
        let in_place = Loaded {
            module: module.clone(),
            path: PathBuf::new(),
            bias: 0,
        };
        let Some(version) = in_place.cuda_runtime_version() else {
            return Release::LATEST;
        };
        let release = Release::of_version(version);
        if release.is_none() {
            self.newer_version = Some(version);
        }
        release.unwrap_or(Release::LATEST)
    }

    fn has_description_at(&self, address: FileAddress) -> bool {
        let found = self
            .described
            .binary_search_by_key(&address, |(_, symbol)| symbol.address);
        found.is_ok()
    }

    /// The runtime's code is in one piece, which tells its functions from the user's own `cudaCheck`.
    fn runtime_code(&self, module: &ElfModule) -> RangeInclusive<FileAddress> {
        let mut addresses = self.described.iter().map(|(_, symbol)| symbol.address);
        let first = addresses.next().unwrap_or_default();
        let mut last = addresses.next_back().unwrap_or(first);
        for symbol in module.symbols().filter(|symbol| symbol.is_function) {
            if symbol.name.starts_with(b"libcudart_static_") || symbol.name.starts_with(b"__cudart")
            {
                last = last.max(symbol.address);
            }
        }
        first..=last
    }
}

fn is_inert(symbol: &[u8]) -> bool {
    static INERT: LazyLock<HashSet<&[u8]>> =
        LazyLock::new(|| calls::inert().map(str::as_bytes).collect());
    let (stem, _) = calls::split_form(symbol);
    INERT.contains(stem)
}
