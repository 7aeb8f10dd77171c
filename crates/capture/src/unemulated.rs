//! Finds what the emulator can't stand in for, so that a call of it stops the run instead of failing quietly.

use cuwhy_cuda::Effect;
use cuwhy_cuda::effect::ContextChange;
use cuwhy_debuginfo::{Loaded, library_stem};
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
/// These need no GPU, so the real ones run.
const HARMLESS: [&[u8]; 4] = [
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

/// "cuBLAS" for `libcublas.so.13`, if it is one of NVIDIA's libraries that are not emulated.
pub fn library_title(file: &str) -> Option<&'static str> {
    library_of(file).map(|library| library.title)
}

/// The address of each such function in a module, and a sentence about it.
pub(crate) fn functions(loaded: &Loaded, scanned: &Scanned) -> Vec<(u64, String)> {
    let mut stops = Vec::new();
    if let Some(Library { prefix, title }) = library_of(&loaded.name()) {
        for symbol in loaded.module.symbols() {
            if symbol.is_function && symbol.name.starts_with(prefix.as_bytes()) {
                let name = String::from_utf8_lossy(symbol.name);
                let sentence = format!("{title} is not emulated, and the program calls `{name}`");
                stops.push((loaded.address(symbol.address), sentence));
            }
        }
    }
    if modules::is_driver(loaded) {
        for (callee, symbol) in &scanned.cuda.described {
            if let Effect::Context(ContextChange::Start) = callee.function().effect {
                let name = callee.function().name;
                let sentence =
                    format!("the driver API is not emulated, and the program calls `{name}`");
                stops.push((loaded.address(symbol.address), sentence));
            }
        }
    }
    for symbol in scanned.cuda.inert.iter().chain(&scanned.cuda.undescribed) {
        if symbol.name.starts_with(b"cuda") && !is_harmless(symbol.name) {
            let sentence = not_emulated(&String::from_utf8_lossy(symbol.name));
            stops.push((loaded.address(symbol.address), sentence));
        }
    }
    stops
}
