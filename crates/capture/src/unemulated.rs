//! Finds what the emulator can't stand in for, so that a call of it stops the run instead of failing quietly.

use cuwhy_cuda::effect::ContextChange;
use cuwhy_cuda::{Callee, Effect, calls};
use cuwhy_debuginfo::{ElfSymbol, Loaded, library_stem};
use cuwhy_emulator::not_emulated;

use crate::modules::{self, Scanned};

struct Library {
    /// Its file's name and its functions' names start with this.
    prefix: &'static str,
    title: &'static str,
}

const fn library(prefix: &'static str, title: &'static str) -> Library {
    Library { prefix, title }
}

const LIBRARIES: [Library; 12] = [
    library("cublas", "cuBLAS"),
    library("cufft", "cuFFT"),
    library("curand", "cuRAND's host API"),
    library("cusolver", "cuSOLVER"),
    library("cusparse", "cuSPARSE"),
    library("cudnn", "cuDNN"),
    library("cutensor", "cuTENSOR"),
    library("cufile", "cuFile"),
    library("nccl", "NCCL"),
    library("npp", "NPP"),
    library("nvjpeg", "nvJPEG"),
    library("nvml", "NVML"),
];
const NPP_PARTS: [&str; 11] = [
    "c", "s", "ial", "icc", "idei", "if", "ig", "im", "ist", "isu", "itc",
];
/// These need no GPU, so they run as they are.
const HARMLESS: [&[u8]; 13] = [
    b"curandGetDirectionVectors32",
    b"curandGetDirectionVectors64",
    b"curandGetScrambleConstants32",
    b"curandGetScrambleConstants64",
    b"cublasGetStatusName",
    b"cublasGetStatusString",
    b"curandGetVersion",
    // NVIDIA's libraries try these, and do without.
    b"cuGetExportTable",
    b"cuGetProcAddress_v2",
    b"cudaGetErrorString",
    b"cudaGetErrorName",
    b"cudaCreateChannelDesc",
    b"cudaRuntimeGetVersion",
];

pub(crate) fn is_harmless(function: &[u8]) -> bool {
    HARMLESS.contains(&function)
}

fn library_of(file: &str) -> Option<&'static Library> {
    let name = library_stem(file).strip_prefix("lib")?;
    LIBRARIES.iter().find(|library| {
        let parts: &[&str] = match library.prefix {
            "npp" => &NPP_PARTS,
            _ => &["", "Lt", "Mg", "Mp", "w"],
        };
        let rest = name.strip_prefix(library.prefix);
        rest.is_some_and(|rest| parts.contains(&rest))
    })
}

/// "cuFFT" for `libcufft.so.12`, if it is one of NVIDIA's libraries of which nothing is emulated.
pub fn library_title(file: &str) -> Option<&'static str> {
    let library = library_of(file).filter(|library| !is_served_in_part(library));
    library.map(|library| library.title)
}

fn is_served_in_part(library: &Library) -> bool {
    calls::served().any(|function| function.name.starts_with(library.prefix))
}

/// A module's functions that only the emulator takes over.
pub(crate) fn served(loaded: &Loaded, scanned: &Scanned) -> Vec<(Callee, ElfSymbol)> {
    let mut candidates = scanned.cuda.inert.clone();
    candidates.retain(|symbol| is_cudas(symbol, loaded));
    if library_of(&loaded.name()).is_some_and(is_served_in_part) {
        candidates.extend(loaded.module.symbols().filter(|symbol| symbol.is_function));
    }
    candidates.sort_by_key(|symbol| symbol.address);
    candidates.dedup_by_key(|symbol| (symbol.address, symbol.name));
    let with_callee = |symbol: ElfSymbol| Some((Callee::find_served(symbol.name)?, symbol));
    candidates.into_iter().filter_map(with_callee).collect()
}

/// NVIDIA's own driver is left alone, since it is stopped at its start.
fn is_cudas(symbol: &ElfSymbol, loaded: &Loaded) -> bool {
    symbol.name.starts_with(b"cuda") || modules::is_emulated_driver(loaded)
}

fn must_stop(symbol: &ElfSymbol) -> bool {
    !is_harmless(symbol.name) && Callee::find_served(symbol.name).is_none()
}

/// The address of each such function in a module, and a sentence about it.
pub(crate) fn functions(loaded: &Loaded, scanned: &Scanned) -> Vec<(u64, String)> {
    let mut stops = Vec::new();
    if let Some(library) = library_of(&loaded.name()) {
        for symbol in loaded.module.symbols() {
            if symbol.is_function
                && symbol.name.starts_with(library.prefix.as_bytes())
                && must_stop(&symbol)
            {
                let (name, title) = (String::from_utf8_lossy(symbol.name), library.title);
                let sentence = if is_served_in_part(library) {
                    not_emulated(name.trim_end_matches("_v2"))
                } else {
                    format!("{title} is not emulated, and the program calls `{name}`")
                };
                stops.push((loaded.address(symbol.address), sentence));
            }
        }
    }
    if modules::is_driver(loaded) && !modules::is_emulated_driver(loaded) {
        for (callee, symbol) in &scanned.cuda.described {
            if let Effect::Context(ContextChange::Start) = callee.function().effect {
                let name = callee.function().name;
                let sentence = format!(
                    "the driver API is emulated only for a program that is linked with `-lcuda`, and `{name}` is called"
                );
                stops.push((loaded.address(symbol.address), sentence));
            }
        }
    }
    for symbol in scanned.cuda.inert.iter().chain(&scanned.cuda.undescribed) {
        if is_cudas(symbol, loaded) && must_stop(symbol) {
            let sentence = not_emulated(&String::from_utf8_lossy(symbol.name));
            stops.push((loaded.address(symbol.address), sentence));
        }
    }
    stops
}
