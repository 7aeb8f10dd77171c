//! Finds what the emulator can't stand in for, so that a call of it stops the run instead of failing quietly.

use cuwhy_cuda::api;
use cuwhy_debuginfo::{FileAddress, Loaded, library_stem};

use crate::modules::{self, Scanned};

/// Each library's file name and function names start with the first word.
const LIBRARIES: [(&str, &str); 12] = [
    ("cublas", "cuBLAS"),
    ("cufft", "cuFFT"),
    ("curand", "cuRAND's host API"),
    ("cusolver", "cuSOLVER"),
    ("cusparse", "cuSPARSE"),
    ("cudnn", "cuDNN"),
    ("cutensor", "cuTENSOR"),
    ("cufile", "cuFile"),
    ("nccl", "NCCL"),
    ("npp", "NPP"),
    ("nvjpeg", "nvJPEG"),
    ("nvml", "NVML"),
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

fn library_of(file: &str) -> Option<&'static (&'static str, &'static str)> {
    let name = library_stem(file).strip_prefix("lib")?;
    let is_part = |prefix: &str, rest: &str| match prefix {
        "npp" => NPP_PARTS.contains(&rest),
        _ => ["", "Lt", "Mg", "Mp", "w"].contains(&rest),
    };
    LIBRARIES.iter().find(|(prefix, _)| {
        name.strip_prefix(prefix)
            .is_some_and(|rest| is_part(prefix, rest))
    })
}

/// "cuBLAS" for `libcublas.so.13`, if it is one of NVIDIA's libraries that are not emulated.
pub fn library_title(file: &str) -> Option<&'static str> {
    library_of(file).map(|it| it.1)
}

/// The address of each such function in a module, and a sentence about it.
pub(crate) fn functions(loaded: &Loaded, scanned: &Scanned) -> Vec<(u64, String)> {
    let file = loaded.name();
    let library = library_of(&file);
    // The runtime's code is in one piece, which tells its functions from the user's own `cudaCheck`.
    let known = scanned
        .cuda_functions
        .iter()
        .map(|(_, symbol)| symbol.address);
    let (first, last) = (
        known.clone().min().unwrap_or(FileAddress(u64::MAX)),
        known.max().unwrap_or_default(),
    );
    let is_internal =
        |name: &[u8]| name.starts_with(b"libcudart_static_") || name.starts_with(b"__cudart");
    let last = loaded
        .module
        .symbols()
        .filter(|it| it.is_function && is_internal(it.name))
        .map(|it| it.address)
        .fold(last, FileAddress::max);

    let describe = |symbol: cuwhy_debuginfo::ElfSymbol| {
        let name = String::from_utf8_lossy(symbol.name);
        let is_runtime = name.starts_with("cuda")
            && (library_stem(&file) == "libcudart"
                || (first..=last).contains(&symbol.address)
                || name == "cudaGetExportTable");
        let sentence = match library {
            Some((prefix, title)) if name.starts_with(prefix) => {
                format!("{title} is not emulated, and the program calls `{name}`")
            }
            _ if modules::is_driver(loaded) && name == "cuInit" => {
                "the driver API is not emulated, and the program calls `cuInit`".into()
            }
            _ if is_runtime
                && api::find(symbol.name).is_none()
                && !HARMLESS.contains(&symbol.name) =>
            {
                let is_about_textures = ["Array", "Texture", "Surface"]
                    .iter()
                    .any(|it| name.contains(it));
                format!(
                    "`{name}` is not emulated{}",
                    if is_about_textures {
                        ", nor are textures"
                    } else {
                        ""
                    }
                )
            }
            _ => return None,
        };
        Some((loaded.address(symbol.address), sentence))
    };
    let is_relevant = library.is_some() || !scanned.cuda_functions.is_empty();
    loaded
        .module
        .symbols()
        .take_while(|_| is_relevant)
        .filter(|it| it.is_function)
        .filter_map(describe)
        .collect()
}
