//! What passes between the emulator and whoever runs the program.

use cuwhy_cuda::effect::Span;
use cuwhy_cuda::{Address, Arguments, Bytes, Callee, KernelHandle};
use cuwhy_evidence::{Gap, KernelFault, KernelLimits, Launch, LibraryFault, UnsetSource};

use super::repeats::{LaunchPermit, QueuedRepeat};
use crate::execute::Progress;
use crate::{Footprint, UnsetRun};

/// The program, and whoever watches it.
pub trait Host {
    /// Each returns how many bytes it could move.
    fn read(&self, address: Address, buffer: &mut [u8]) -> usize;
    fn write(&self, address: Address, bytes: &[u8]) -> usize;
    /// Sets addresses aside that the program can't touch. With a path, they are a shared mapping of that file.
    fn reserve(&mut self, size: Bytes, path: Option<&str>) -> Option<Address>;
    fn protect(&mut self, start: Address, size: Bytes, is_accessible: bool) -> bool;
    fn environment_variable(&self, name: &str) -> Option<String>;
    fn read_file(&self, path: &str) -> Option<Vec<u8>>;
    /// For machine code that the program has had compiled as it ran.
    fn ptx_of(&self, machine_code: &[u8]) -> Option<Vec<u8>>;
    fn misuse(&mut self, misuse: LibraryMisuse);
    /// Where these bytes, which are about to be uploaded, are in a heap block and were never set.
    fn unset_in(
        &self,
        address: Address,
        bytes: &[u8],
    ) -> Option<(Vec<std::ops::Range<usize>>, UnsetSource)>;
    /// Asked now and then while a kernel runs.
    fn keep_going(&mut self, kernel: &str, progress: Progress) -> bool;
    /// The launches that the program has queued since its last call.
    fn take_repeats(&mut self, _permits: &[LaunchPermit]) -> Vec<QueuedRepeat> {
        Vec::new()
    }
    fn thread_count(&self) -> Option<u32>;
    /// Whether the user has allowed any bad accesses.
    fn may_allow(&self) -> bool;
    fn report(&mut self, incident: LaunchIncident);
    /// Whether the user has allowed this one.
    fn allows(&mut self, incident: LaunchIncident) -> bool;
}

/// Names a call to the host: the call's number, and its stack's.
#[derive(Clone, Copy, Debug, Default)]
pub struct EmulatedSite {
    pub sequence: u64,
    pub stack: u16,
}

#[derive(Clone)]
pub struct EmulatedCall {
    pub thread: i32,
    pub callee: Callee,
    pub arguments: Arguments,
    pub site: EmulatedSite,
    /// Where its return address lies. Above are its later arguments, and just below the first two that are floats.
    pub return_slot: Address,
}

/// Of the current call.
pub struct LibraryMisuse {
    pub fault: LibraryFault,
    pub operand: Option<Span>,
    /// All of its arguments.
    pub words: Vec<u64>,
}

/// A launch that was refused or that went wrong. Its evidence still lacks what only the host knows.
pub struct LaunchIncident {
    pub site: EmulatedSite,
    /// The host function that stands for the kernel.
    pub stand_in: KernelHandle,
    pub launch: Launch,
    pub limits: KernelLimits,
    pub fault: Option<KernelFault>,
}

/// What the work of the latest calls has left for the host to take.
#[derive(Default)]
pub struct Aftermath {
    pub footprints: Vec<FinishedLaunch>,
    pub unset_download: Option<UnsetDownload>,
    pub gaps: Vec<Gap>,
}

pub struct FinishedLaunch {
    /// Of the call that made it, or put it in a graph.
    pub site: EmulatedSite,
    pub kernel: String,
    pub parameters: Vec<u8>,
    pub footprint: Footprint,
}

/// The run's offsets count from `to`, in the program's own memory.
pub struct UnsetDownload {
    pub to: Address,
    pub run: UnsetRun,
    pub source: UnsetSource,
}

/// What the calling thread is to do next. After any step but the last three, ask
/// [`Emulator::resume`](crate::Emulator::resume).
#[derive(Clone, Debug)]
pub enum Step {
    Call {
        function: Address,
        arguments: [u64; 3],
    },
    Print {
        to_stderr: bool,
        text: Vec<u8>,
    },
    /// Fault where the real runtime would.
    Touch {
        address: Address,
        writes: bool,
    },
    /// Request `exit` when the program's exit handlers get this far.
    WatchExit,
    /// Start a thread that only asks for steps.
    StartHelper,
    Sleep,
    Return(u64),
    /// A kernel's results are incomplete, and the program has no reason to expect that.
    EndRun,
    /// With a sentence that says what is not emulated.
    Abandon(String),
}
