//! Gets the agent into a program that has just come out of `exec`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cuwhy_debuginfo::{KnownCode, is_users};
use cuwhy_evidence::Gap;

use super::loader::{self, Loader};
use super::state::Image;
use super::trap::TrapSettings;
use crate::analysis::Analysis;
use crate::inject::InitialStack;
use crate::memory::{Reader, Writer};
use crate::modules::Scanned;
use crate::os::{self, Pid, limits};
use crate::procfs::{self, Status};
use crate::shared::RunState;
use crate::x86_64::Registers;

/// The agent takes up to 100 MiB of addresses, which a program under a lower limit than this could
/// miss.
const SMALLEST_MEMORY: u64 = 512 << 20;

pub(crate) enum Start {
    Traced(Box<Image>),
    /// It must be let go before it runs.
    Untraced,
}

fn file_name(path: &Path) -> Option<String> {
    path.file_name()
        .map(|name| name.to_string_lossy().into_owned())
}

fn is_sanitizer(library: &[u8]) -> bool {
    const NAMES: [&[u8]; 4] = [b"libasan.", b"liblsan.", b"libtsan.", b"libclang_rt."];
    let name = library
        .rsplit(|&byte| byte == b'/')
        .next()
        .unwrap_or(library);
    NAMES.iter().any(|start| name.starts_with(start))
}

/// The libraries to preload, and whether one is a sanitizer. That has to come first, and then the
/// agent.
fn preloads(program: &Scanned, agent: &str, own: &[u8]) -> (Vec<u8>, bool) {
    let mut libraries: Vec<_> = own
        .split(|byte| b": ".contains(byte))
        .filter(|name| !name.is_empty())
        .collect();
    if !libraries.iter().any(|name| is_sanitizer(name))
        && let Some(needed) = program
            .module
            .needed_libraries()
            .into_iter()
            .find(|name| is_sanitizer(name))
    {
        libraries.insert(0, needed);
    }
    let sanitizer = libraries.iter().position(|name| is_sanitizer(name));
    libraries.insert(sanitizer.map_or(0, |index| index + 1), agent.as_bytes());
    (libraries.join(&b':'), sanitizer.is_some())
}

/// The kernel withholds the rights that a file gives its program while that is traced.
fn lost_privileges(thread: Pid, stack: &InitialStack) -> bool {
    let path = procfs::executable(thread);
    let Ok(file) = path.metadata() else {
        return false;
    };
    let runs_as = |kind, id: u32| stack.auxiliary(kind) == Some(id.into());
    let lost_user = file.mode() & libc::S_ISUID != 0 && !runs_as(libc::AT_UID, file.uid());
    let lost_group = file.mode() & libc::S_ISGID != 0 && !runs_as(libc::AT_GID, file.gid());
    let lost_capabilities = os::files::grants_capabilities(&path)
        && Status::of(thread).field("CapPrm") == Some("0000000000000000");
    lost_user || lost_group || lost_capabilities
}

fn kernels_name_of(thread: Pid) -> String {
    Status::of(thread).field("Name").unwrap_or_default().into()
}

/// A thread that is at its program's first instruction.
struct Newborn {
    thread: Pid,
    registers: Registers,
    memory: Reader,
    writer: Writer,
    stack: InitialStack,
}

impl Newborn {
    /// `None` if it is not a 64-bit program, or its memory is closed to cuwhy.
    fn reach(thread: Pid, registers: Registers) -> Option<Self> {
        if !registers.is_64_bit() {
            return None;
        }
        let memory = Reader::new(thread);
        Some(Self {
            thread,
            registers,
            stack: InitialStack::read(&memory, registers.stack_pointer())?,
            memory,
            writer: Writer::new(thread).ok()?,
        })
    }

    fn variable(&self, name: &str) -> Option<Vec<u8>> {
        self.stack.variable(&self.memory, name)
    }

    /// Has it call `exec` once more, which it will do untraced.
    fn start_again(&self, path: &Path) -> io::Result<()> {
        let stack = self
            .stack
            .rewrite(&self.writer, &[], path.as_os_str().as_bytes())?;
        self.registers.exec_again(self.thread, &self.writer, &stack)
    }
}

impl Image {
    pub(crate) fn start(thread: Pid, shared: &mut RunState) -> io::Result<Start> {
        // The files are read before the process is changed, so after a panic it is as it was.
        let start = shared.attempt(Analysis::Program, |shared| Self::prepare(thread, shared));
        start.unwrap_or_else(|| {
            let image = Self {
                name: kernels_name_of(thread),
                may_be_unpatched: true,
                ..Self::default()
            };
            Ok(Start::Traced(image.into()))
        })
    }

    fn prepare(thread: Pid, shared: &mut RunState) -> io::Result<Start> {
        let mut file = procfs::executable(thread);
        let mut path = file.read_link().unwrap_or_default();
        let mut image = Self {
            name: file_name(&path).unwrap_or_else(|| kernels_name_of(thread)),
            ..Self::default()
        };
        let Some(newborn) = Newborn::reach(thread, Registers::of(thread)?) else {
            return Ok(image.with_gap(Gap::OutOfReach, shared));
        };
        if lost_privileges(thread, &newborn.stack) {
            newborn.start_again(&path)?;
            shared.gaps.insert(Gap::PrivilegedProgram(image.name));
            return Ok(Start::Untraced);
        }

        let pc = newborn.registers.pc();
        let loader = Loader::find(thread, &newborn.memory, pc, &mut shared.modules);
        // As for `ldd`: the loader lists the libraries, where the agent must not show, and runs
        // nothing.
        if loader.is_some() && newborn.variable("LD_TRACE_LOADED_OBJECTS").is_some() {
            return Ok(Start::Traced(image.into()));
        }
        let is_loader_the_command =
            loader.is_some() && newborn.stack.auxiliary(libc::AT_BASE) == Some(0);
        if is_loader_the_command {
            let arguments = newborn.stack.arguments(&newborn.memory);
            let Some(program) = loader::program_among(&arguments) else {
                return Ok(Start::Traced(image.into()));
            };
            path = PathBuf::from(OsStr::from_bytes(program));
            file = procfs::as_seen_by(thread, &path);
            image.name = file_name(&path).unwrap_or(image.name);
        }
        match shared.modules.open(&file) {
            Some(program) => image.admit_agent(&newborn, loader, &program, &path, shared),
            None => Ok(image.with_gap(Gap::OutOfReach, shared)),
        }
    }

    /// Has the loader preload the agent, if it can.
    fn admit_agent(
        mut self,
        newborn: &Newborn,
        loader: Option<Loader>,
        program: &Scanned,
        path: &Path,
        shared: &mut RunState,
    ) -> io::Result<Start> {
        let Newborn {
            thread,
            registers,
            writer,
            stack,
            ..
        } = newborn;
        let own_preloads = newborn.variable("LD_PRELOAD").unwrap_or_default();
        let (mut libraries, loads_sanitizer) = preloads(program, &shared.agent_path, &own_preloads);
        self.has_sanitizer = loads_sanitizer || program.defines_sanitizer;
        self.has_gpu_code = program.module.has_section(".nvFatBinSegment");
        // One of the user's programs may also open the driver by its name, or through a library.
        let may_use_the_driver =
            program.module.needs_library("libcuda.so") || is_users(KnownCode::in_module(path));
        if shared.options.emulates && may_use_the_driver {
            libraries.extend(format!(":{}", shared.emulated_drivers_path()?).bytes());
        }

        let is_dynamic = program.module.interpreter().is_some();
        let loader = match loader {
            Some(loader) if is_dynamic => loader,
            // Such as `ldconfig`, which scripts run.
            _ if !is_users(KnownCode::in_module(path)) && !self.has_gpu_code => {
                return Ok(Start::Traced(self.into()));
            }
            _ if is_dynamic => return Ok(self.with_gap(Gap::OtherCLibrary, shared)),
            _ => return Ok(self.with_gap(Gap::StaticProgram, shared)),
        };
        if limits::memory_limit(*thread).is_some_and(|bytes| bytes < SMALLEST_MEMORY) {
            return Ok(self.with_gap(Gap::LittleMemory, shared));
        }
        if !procfs::shares_our_view(*thread) {
            return Ok(self.with_gap(Gap::OutOfReach, shared));
        }

        self.has_own_allocator = self.has_sanitizer || program.defines_malloc;
        if self.has_sanitizer {
            shared.gaps.insert(Gap::Sanitizer(self.name.clone()));
        } else if self.has_own_allocator {
            shared.gaps.insert(Gap::OwnAllocator(self.name.clone()));
        }
        let preload = stack.preload(writer, &libraries)?;
        registers.move_stack(*thread, preload.stack_pointer)?;
        loader.set_breakpoint(writer)?;
        self.inherited_trap = Some(TrapSettings::of(*thread));
        self.loader = Some(loader);
        self.preload = Some(preload);
        Ok(Start::Traced(self.into()))
    }

    /// It runs without the agent.
    fn with_gap(self, gap: fn(String) -> Gap, shared: &mut RunState) -> Start {
        shared.gaps.insert(gap(self.name.clone()));
        // Its leak check could not be seen coming. It reports its own crashes.
        if self.has_sanitizer {
            Start::Untraced
        } else {
            Start::Traced(self.into())
        }
    }
}
