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
use crate::os::{self, Pid, ptrace};
use crate::procfs::{self, Status};
use crate::shared::RunState;
use crate::x86_64::Registers;

/// The agent takes up to 100 MiB of addresses, which a program under a lower limit than this could miss.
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

/// The libraries to preload, and whether one is a sanitizer. That has to come first, and then the agent.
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
    let differs =
        |bit, id: u32, kind| file.mode() & bit != 0 && stack.auxiliary(kind) != Some(id.into());
    let has_none = || {
        Status::of(thread)
            .field("CapPrm")
            .is_some_and(|bits| bits.bytes().all(|digit| digit == b'0'))
    };
    differs(libc::S_ISUID, file.uid(), libc::AT_UID)
        || differs(libc::S_ISGID, file.gid(), libc::AT_GID)
        || os::files::grants_capabilities(&path) && has_none()
}

impl Image {
    pub(crate) fn start(thread: Pid, shared: &mut RunState) -> io::Result<Start> {
        // The files are read before the process is changed, so after a panic it is as it was.
        let start = shared.attempt(Analysis::Program, |shared| Self::prepare(thread, shared));
        start.unwrap_or_else(|| {
            let image = Self {
                name: Status::of(thread).field("Name").unwrap_or_default().into(),
                may_be_unpatched: true,
                ..Self::default()
            };
            Ok(Start::Traced(image.into()))
        })
    }

    fn prepare(thread: Pid, shared: &mut RunState) -> io::Result<Start> {
        let mut file = procfs::executable(thread);
        let mut path = file.read_link().unwrap_or_default();
        let name = file_name(&path)
            .unwrap_or_else(|| Status::of(thread).field("Name").unwrap_or_default().into());
        let mut image = Self {
            name,
            ..Self::default()
        };
        let (registers, memory) = (Registers::of(thread)?, Reader::new(thread));
        let stack = InitialStack::read(&memory, registers.stack_pointer())
            .filter(|_| registers.is_64_bit());
        let (Some(stack), Ok(writer)) = (stack, Writer::new(thread)) else {
            return Ok(image.with_gap(Gap::OutOfReach, shared));
        };
        if lost_privileges(thread, &stack) {
            registers.exec_again(
                thread,
                &writer,
                &stack.rewrite(&writer, &[], path.as_os_str().as_bytes())?,
            )?;
            shared.gaps.insert(Gap::PrivilegedProgram(image.name));
            return Ok(Start::Untraced);
        }

        let loader = Loader::find(thread, &memory, registers.pc(), &mut shared.modules);
        // As for `ldd`: the loader lists the libraries, which must not include the agent, and runs nothing.
        if loader.is_some() && stack.variable(&memory, "LD_TRACE_LOADED_OBJECTS").is_some() {
            return Ok(Start::Traced(image.into()));
        }
        let is_loader_the_command = loader.is_some() && stack.auxiliary(libc::AT_BASE) == Some(0);
        if is_loader_the_command {
            let arguments = stack.arguments(&memory);
            let Some(program) = loader::program_among(&arguments) else {
                return Ok(Start::Traced(image.into()));
            };
            path = PathBuf::from(OsStr::from_bytes(program));
            file = procfs::as_seen_by(thread, &path);
            image.name = file_name(&path).unwrap_or(image.name);
        }
        let Some(program) = shared.modules.open(&file) else {
            return Ok(image.with_gap(Gap::OutOfReach, shared));
        };
        let is_dynamic = program.module.interpreter().is_some();
        image.has_gpu_code = program.module.has_section(".nvFatBinSegment");
        image.links_driver = program
            .module
            .needed_libraries()
            .iter()
            .any(|name| name.starts_with(b"libcuda.so"));
        let own = stack.variable(&memory, "LD_PRELOAD").unwrap_or_default();
        let (libraries, loads_sanitizer) = preloads(&program, &shared.agent_path, &own);
        image.has_sanitizer = loads_sanitizer || program.defines_sanitizer;
        let is_cramped = ptrace::memory_limit(thread).is_some_and(|bytes| bytes < SMALLEST_MEMORY);
        let loader = match loader.filter(|_| is_dynamic) {
            Some(_) if is_cramped => return Ok(image.with_gap(Gap::LittleMemory, shared)),
            Some(loader) if procfs::shares_our_view(thread) => loader,
            Some(_) => return Ok(image.with_gap(Gap::OutOfReach, shared)),
            // Such as `ldconfig`, which scripts run.
            None if !is_users(KnownCode::in_module(&path)) && !image.has_gpu_code => {
                return Ok(Start::Traced(image.into()));
            }
            None if is_dynamic => return Ok(image.with_gap(Gap::OtherCLibrary, shared)),
            None => return Ok(image.with_gap(Gap::StaticProgram, shared)),
        };
        image.has_own_allocator = image.has_sanitizer || program.defines_malloc;
        if image.has_sanitizer {
            shared.gaps.insert(Gap::Sanitizer(image.name.clone()));
        } else if image.has_own_allocator {
            shared.gaps.insert(Gap::OwnAllocator(image.name.clone()));
        }
        let preload = stack.preload(&writer, &libraries)?;
        registers.move_stack(thread, preload.stack_pointer)?;
        loader.set_breakpoint(&writer)?;
        image.inherited_trap = Some(TrapSettings::of(thread));
        (image.loader, image.preload) = (Some(loader), Some(preload));
        Ok(Start::Traced(image.into()))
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
