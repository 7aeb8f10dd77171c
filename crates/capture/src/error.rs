//! Why a program could not be run, or a core file could not be read.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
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

impl CaptureError {
    /// As `env` has them.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable(_) => 126,
            Self::BadCore(_) | Self::TraceRefused(_) | Self::System(_) => 125,
        }
    }
}
