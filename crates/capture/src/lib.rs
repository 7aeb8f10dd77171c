//! Starts a program, follows its process tree with ptrace, and gathers [`Evidence`]; or reads that from a core file.

mod agent;
mod core_file;
mod emulation;
mod gpu;
mod image;
mod incidents;
mod inject;
mod installed;
mod interrupted;
mod ledger;
mod memory;
mod modules;
mod observe;
#[allow(unsafe_code)]
mod os;
mod process;
mod procfs;
mod program;
mod rank;
mod relay;
mod requests;
mod sources;
mod supervisor;
mod unemulated;
mod x86_64;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use cuwhy_evidence::{Evidence, KernelFault};

pub use core_file::examine;
pub use modules::open_module;
pub use os::driver::{Gpu, Installed, installed_driver};
pub use os::ptrace::stack_limit;
pub use os::signals::die_of_interrupt;
pub use rank::rank;
pub use unemulated::library_title;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NotExecutable(String),
    #[error("{0}")]
    BadCore(String),
    #[error(
        "cannot trace the program ({0}): leave any debugger, check that kernel.yama.ptrace_scope is 0 or 1, \
         and in a container allow ptrace (docker run --cap-add=SYS_PTRACE)"
    )]
    TraceRefused(io::Error),
    #[error("cannot run the program: {0}")]
    System(#[from] io::Error),
}

impl Error {
    /// As `env` has them.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable(_) => 126,
            Self::BadCore(_) | Self::TraceRefused(_) | Self::System(_) => 125,
        }
    }
}

/// The bad accesses in kernels that the user has chosen to let pass.
pub trait Allowances {
    fn has_kernel_kinds(&self) -> bool;
    fn covers(&self, fault: &KernelFault) -> bool;
}

pub struct Options {
    pub emulates: bool,
    /// On a GPU.
    pub checks_kernels: bool,
    pub allowances: Rc<dyn Allowances>,
    /// Folders in which sources were compiled, each with the one that they are in now.
    pub source_map: Vec<(PathBuf, PathBuf)>,
    /// Is given what has been seen so far, for when cuwhy itself may be killed before the end.
    pub on_incident: Option<Listener>,
    pub timeout: Option<Duration>,
    /// The pipes and descriptors that reports go to afterwards.
    pub report_streams: Vec<PathBuf>,
}

pub type Listener = Rc<dyn Fn(Evidence)>;

pub struct Run {
    pub evidence: Evidence,
    /// Ctrl-C reached cuwhy too.
    pub was_interrupted: bool,
}

/// Runs a command to its end. The calling process must have one thread. A signal that comes afterwards gives it a
/// second to save its report.
pub fn run(program: &OsString, arguments: &[OsString], options: Options) -> Result<Run, Error> {
    let path = program::resolve(program)?;
    let command: Vec<_> = std::iter::once(program).chain(arguments).collect();
    let agent = os::files::in_memory(cuwhy_agent::IMAGE)?;
    let signals = os::signals::Signals::take_over();
    let child = os::spawn::traced(&path, &command, &signals)?;
    _ = os::files::give_up_inherited(&options.report_streams);
    let run = supervisor::Supervisor::new(child.pid, &agent, &signals, options).follow()?;
    signals.obey_after(Duration::from_secs(1));
    if let Some(error) = child.exec_error() {
        return Err(program::explain(&path, &error));
    }
    Ok(run)
}
