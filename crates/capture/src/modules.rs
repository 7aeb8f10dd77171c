//! Opens each executable and library once for the whole process tree.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cuwhy_abi::python::Layout;
use cuwhy_cuda::Api;
use cuwhy_debuginfo::{ElfModule, ElfSymbol, FileAddress, KnownCode, Loaded, ReadMemory, is_users};

use crate::cuda_symbols::CudaSymbols;
use crate::library_symbols::LibrarySymbols;
use crate::memory::Reader;
use crate::os::{self, Pid};
use crate::procfs::{self, Mapping};

const AGENT_PATH: &str = "/memfd:cuwhy-agent (deleted)";
const EMULATED_DRIVER_PATH: &str = "/memfd:cuwhy-driver (deleted)";

/// A file, and those of its symbols that matter when it is loaded.
pub(crate) struct Scanned {
    pub module: Rc<ElfModule>,
    pub cuda: CudaSymbols,
    pub libraries: LibrarySymbols,
    pub allocator_wrappers: Vec<ElfSymbol>,
    pub defines_malloc: bool,
    pub defines_sanitizer: bool,
}

/// A module that a process has just loaded.
pub(crate) struct NewModule {
    pub loaded: Loaded,
    pub scanned: Rc<Scanned>,
}

fn read(path: &Path) -> Option<&'static [u8]> {
    if !path.is_file() {
        return None;
    }
    os::files::map(path).ok()
}

/// `None` unless it is a 64-bit ELF file.
pub fn open_module(path: &Path) -> Option<ElfModule> {
    let mut module = ElfModule::parse(read(path)?)?;
    module.beside = Some((path.canonicalize().ok()?, read));
    Some(module)
}

/// It has kernels, and so a CUDA runtime, which must be inside it if it needs none from outside.
pub(crate) fn holds_a_runtime(module: &ElfModule) -> bool {
    module.has_section(".nvFatBinSegment") && !module.needs_library("libcudart.")
}

impl Scanned {
    fn new(bytes: &'static [u8], path: Option<PathBuf>, emulates: bool) -> Option<Rc<Self>> {
        let mut module = ElfModule::parse(bytes)?;
        // The system's libraries are folded in a report, so their debug files would only cost time.
        if let Some(path) = &path
            && is_users(KnownCode::in_module(path))
        {
            module.beside = Some((path.clone(), read));
        }
        // On a GPU such a runtime's calls are seen when they reach the driver.
        let is_users_own = module.beside.is_some();
        if emulates
            && is_users_own
            && holds_a_runtime(&module)
            && module.symbol("__cudaRegisterFatBinary").is_none()
        {
            module.recognised = module.recognise_runtime();
        }
        let module = Rc::new(module);
        let mut cuda_functions = Vec::new();
        let mut allocator_wrappers = Vec::new();
        let mut defines_malloc = false;
        let mut defines_sanitizer = false;
        let mut libraries = LibrarySymbols::default();
        for symbol in module.symbols() {
            libraries.consider(symbol);
            match symbol.name {
                _ if !symbol.is_function => {}
                b"malloc" => defines_malloc = true,
                b"__asan_init" | b"__lsan_init" => defines_sanitizer = true,
                // The forms of `operator new` and `operator new[]`.
                name if name.starts_with(b"_Znwm") || name.starts_with(b"_Znam") => {
                    allocator_wrappers.push(symbol)
                }
                name if Api::of(name) != Api::CLibrary => cuda_functions.push(symbol),
                _ => {}
            }
        }
        Some(Rc::new(Self {
            cuda: CudaSymbols::sort(&module, &path.unwrap_or_default(), cuda_functions),
            module,
            libraries,
            allocator_wrappers,
            defines_malloc,
            defines_sanitizer,
        }))
    }
}

#[derive(Default)]
pub(crate) struct Modules {
    /// By device, inode and time of change.
    files: HashMap<(u64, u64, i64, i64), Option<Rc<Scanned>>>,
    agent: Option<Rc<Scanned>>,
    emulates: bool,
}

impl Modules {
    pub(crate) fn new(emulates: bool) -> Self {
        Self {
            emulates,
            ..Self::default()
        }
    }

    pub(crate) fn open(&mut self, path: &Path) -> Option<Rc<Scanned>> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        let scan = || Scanned::new(read(path)?, path.canonicalize().ok(), self.emulates);
        self.files
            .entry((file.dev(), file.ino(), file.ctime(), file.ctime_nsec()))
            .or_insert_with(scan)
            .clone()
    }

    /// The library that the loader has just opened by this path. `None` if only the mappings can
    /// tell which that is.
    pub(crate) fn load_named(&mut self, thread: Pid, path: &Path, bias: u64) -> Option<NewModule> {
        // These mean other files here than there.
        if path.starts_with("/proc") || path.starts_with("/dev") {
            return None;
        }
        let file = procfs::as_seen_by(thread, path);
        let scanned = self.open(&file)?;
        let loaded = Loaded {
            module: scanned.module.clone(),
            path: file.canonicalize().ok()?,
            bias,
        };
        let (address, expected) = loaded.module.identity()?;
        let mut found = vec![0; expected.len()];
        let is_that_file =
            Reader::new(thread).read(loaded.address(address), &mut found) && found == expected;
        is_that_file.then_some(NewModule { loaded, scanned })
    }

    /// The module whose code lies in a mapping.
    pub(crate) fn load(&mut self, thread: Pid, mapping: &Mapping) -> Option<NewModule> {
        let executable = procfs::executable(thread);
        let scanned = if mapping.path == Path::new(AGENT_PATH) {
            if self.agent.is_none() {
                self.agent = Scanned::new(cuwhy_agent::IMAGE, None, self.emulates);
            }
            self.agent.clone()?
        } else if mapping.path == Path::new(EMULATED_DRIVER_PATH) {
            Scanned::new(cuwhy_agent::DRIVER_IMAGE, None, self.emulates)?
        } else if executable
            .read_link()
            .is_ok_and(|path| path == mapping.path)
        {
            // This way leads to it even if it has been deleted.
            self.open(&executable)?
        } else if mapping.path.is_absolute() {
            self.open(&procfs::as_seen_by(thread, &mapping.path))?
        } else {
            return None;
        };
        let FileAddress(in_file) = scanned.module.code_address_of(mapping.offset)?;
        let bias = mapping.range.start.wrapping_sub(in_file);
        let loaded = Loaded {
            module: scanned.module.clone(),
            path: mapping.path.clone(),
            bias,
        };
        Some(NewModule { loaded, scanned })
    }
}

pub(crate) fn is_agent(loaded: &Loaded) -> bool {
    loaded.path == Path::new(AGENT_PATH)
}

pub(crate) fn is_driver(loaded: &Loaded) -> bool {
    loaded.name().starts_with("libcuda.so") || is_emulated_driver(loaded)
}

pub(crate) fn is_emulated_driver(loaded: &Loaded) -> bool {
    loaded.path == Path::new(EMULATED_DRIVER_PATH)
}

pub(crate) fn is_c_library(loaded: &Loaded) -> bool {
    loaded.name().starts_with("libc.so") || loaded.name().starts_with("libc-2.")
}

pub(crate) fn is_loader(loaded: &Loaded) -> bool {
    loaded.name().starts_with("ld-")
}

/// Whether it holds the interpreter.
pub(crate) fn is_python(loaded: &Loaded) -> bool {
    loaded.name().contains("python") && loaded.module.symbol("Py_IsInitialized").is_some()
}

/// The interpreter, and PyTorch's many layers between that and a launch.
pub(crate) fn is_pythons_machinery(loaded: &Loaded) -> bool {
    let name = loaded.name();
    !loaded.is_users()
        && ["python3", "libpython3", "libtorch", "libc10"]
            .iter()
            .any(|start| name.starts_with(start))
}

/// `None` for a Python whose structs cuwhy does not know.
pub(crate) fn python_layout(python: &Loaded) -> Option<&'static Layout> {
    let module = &python.module;
    // A build without the global lock has other structs.
    if module.symbol("_Py_DecRefShared").is_some() {
        return None;
    }
    let minor = match module.symbol("Py_Version") {
        // Its bytes are the release level, and then the micro, minor and major numbers.
        Some(version) => *module.bytes_at(version.address)?.get(2)?,
        None if module.symbol("Py_NewRef").is_some() => 10,
        None => return None,
    };
    Layout::of(minor.into())
}

/// Such a library may launch and wait through the driver's private tables, or let another device write.
pub(crate) fn may_use_the_gpu_unseen(module: &Loaded) -> bool {
    const STARTS: [&str; 13] = [
        "libcublas",
        "libcudnn",
        "libcufft",
        "libcufile",
        "libcurand",
        "libcusolver",
        "libcusparse",
        "libcutensor",
        "libGL",
        "libmpi",
        "libnccl",
        "libnpp",
        "libnvjpeg",
    ];
    let name = module.name();
    STARTS.iter().any(|start| name.starts_with(start))
}
