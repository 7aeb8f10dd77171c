//! The CUDA runtime, for one process.
//!
//! Work is done in the call that asks for it. That is one of the orders that streams allow, so a correct program
//! can't tell; a missing synchronisation goes unnoticed.

mod allocation;
mod copy;
mod device;
mod graphs;
mod launch;
mod modules;
mod streams;

use std::collections::{HashMap, VecDeque};

use cuwhy_evidence::{KernelFault, KernelLimits, Launch};

use crate::code::LoadedCode;
use crate::execute::Progress;
use crate::heap::Heap;
use crate::memory::{Arena, DeviceMemory};

/// The program, and whoever watches it.
pub trait Host {
    /// Each returns how many bytes it could move.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;
    fn write(&self, address: u64, bytes: &[u8]) -> usize;
    /// Sets addresses aside that the program can't touch. With a path, they are a shared mapping of that file.
    fn reserve(&mut self, bytes: u64, path: Option<&str>) -> Option<u64>;
    fn protect(&mut self, address: u64, bytes: u64, is_accessible: bool) -> bool;
    fn environment_variable(&self, name: &str) -> Option<String>;
    /// Asked now and then while a kernel runs.
    fn keep_going(&mut self, kernel: &str, progress: Progress) -> bool;
    /// Whether the user has allowed any bad accesses.
    fn may_allow(&self) -> bool;
    fn report(&mut self, incident: Incident);
    /// Whether the user has allowed this one.
    fn allows(&mut self, incident: Incident) -> bool;
}

/// Names a call to the host: the call's number, and its stack's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub sequence: u64,
    pub stack: u16,
}

pub struct Request<'a> {
    pub thread: i32,
    pub function: &'a str,
    pub arguments: [u64; 14],
    pub site: Site,
}

/// A launch that was refused or that went wrong. Its evidence still lacks what only the host knows.
pub struct Incident {
    pub site: Site,
    /// The host function that stands for the kernel.
    pub stand_in: u64,
    pub launch: Launch,
    pub limits: KernelLimits,
    pub fault: Option<KernelFault>,
}

/// What the calling thread is to do next. After any step but the last three, ask [`Emulator::resume`].
#[derive(Clone, Debug)]
pub enum Step {
    Call {
        function: u64,
        arguments: [u64; 3],
    },
    Print {
        to_stderr: bool,
        text: Vec<u8>,
    },
    /// Fault where the real runtime would.
    Touch {
        address: u64,
        writes: bool,
    },
    /// Request `exit` when the program's exit handlers get this far.
    WatchExit,
    Return(u64),
    /// A kernel's results are incomplete, and the program has no reason to expect that.
    EndRun,
    /// With a sentence that says what is not emulated.
    Abandon(String),
}

enum Refusal {
    Error(u32),
    BadPointer { address: u64, writes: bool },
    Unsupported(String),
}

type Result<T = ()> = std::result::Result<T, Refusal>;

const INVALID_VALUE: Refusal = Refusal::Error(1);
const OUT_OF_MEMORY: Refusal = Refusal::Error(2);
const INVALID_DEVICE: Refusal = Refusal::Error(101);
const INVALID_HANDLE: Refusal = Refusal::Error(400);

fn require(condition: bool, refusal: Refusal) -> Result {
    if condition { Ok(()) } else { Err(refusal) }
}

/// What a stream or a graph holds.
#[derive(Clone)]
enum Work {
    Copy(copy::Copy),
    Fill(copy::Fill),
    Launch(Box<launch::Prepared>),
    /// Shows what kernels have printed.
    Flush,
    Step(Step),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Fresh,
    Running,
    /// Every call fails with this error.
    Unusable(u32),
}

#[derive(Default)]
struct Thread {
    last_error: u32,
    work: VecDeque<Work>,
}

/// All that `cudaDeviceReset` destroys.
struct Context {
    code: LoadedCode,
    memory: DeviceMemory,
    heap: Heap,
    programs: HashMap<u64, modules::Program>,
    handles: HashMap<u64, streams::Handle>,
    captures: Vec<streams::Capture>,
    /// The starts of the registered blocks, and of some that were.
    registered: Vec<u64>,
    /// What `cudaFuncSetAttribute` has allowed each kernel.
    dynamic_shared: HashMap<u64, u64>,
    limits: [u64; 7],
    used_bytes: u64,
    sticky_error: Option<u32>,
    output: [Vec<u8>; 2],
}

#[derive(Default)]
pub struct Emulator {
    phase: Phase,
    registry: modules::Registry,
    context: Context,
    /// For device memory, and for what the program can touch too.
    arenas: [Option<Arena>; 2],
    shared_file: Option<std::fs::File>,
    threads: HashMap<i32, Thread>,
    last_handle: u64,
    device_flags: u32,
}

impl Default for Context {
    fn default() -> Self {
        let (code, memory, programs, handles, captures, registered, dynamic_shared, output) =
            Default::default();
        let (limits, heap) = (device::DEFAULT_LIMITS, Heap::new(device::DEFAULT_LIMITS[2]));
        Self {
            code,
            memory,
            heap,
            programs,
            handles,
            captures,
            registered,
            dynamic_shared,
            limits,
            used_bytes: 0,
            sticky_error: None,
            output,
        }
    }
}

/// One call in progress.
struct Call<'a> {
    emulator: &'a mut Emulator,
    host: &'a mut dyn Host,
    thread: i32,
    site: Site,
}

impl Emulator {
    /// CUDA can't be used in the child of a process that has started it.
    pub fn fork(&self) -> Self {
        let phase = if self.phase == Phase::Fresh {
            Phase::Fresh
        } else {
            Phase::Unusable(3)
        };
        Self {
            phase,
            registry: self.registry.clone(),
            ..Self::default()
        }
    }

    pub fn begin(&mut self, request: &Request, host: &mut dyn Host) -> Step {
        let mut call = Call {
            emulator: self,
            host,
            thread: request.thread,
            site: request.site,
        };
        // A host callback may call in while its caller's work is waiting.
        let outer = std::mem::take(&mut call.own().work);
        let result = call.dispatch(request.function, request.arguments);
        call.finish(result);
        call.own().work.extend(outer);
        call.advance()
    }

    pub fn resume(&mut self, thread: i32, host: &mut dyn Host) -> Step {
        Call {
            emulator: self,
            host,
            thread,
            site: Site::default(),
        }
        .advance()
    }

    pub fn forget_thread(&mut self, thread: i32) {
        self.threads.remove(&thread);
    }
}

impl Call<'_> {
    fn own(&mut self) -> &mut Thread {
        self.emulator.threads.entry(self.thread).or_default()
    }

    fn context(&mut self) -> &mut Context {
        &mut self.emulator.context
    }

    fn then(&mut self, work: Work) {
        self.own().work.push_back(work);
    }

    /// Puts work ahead of what is waiting.
    fn next(&mut self, work: impl IntoIterator<Item = Work, IntoIter: DoubleEndedIterator>) {
        work.into_iter()
            .rev()
            .for_each(|work| self.own().work.push_front(work));
    }

    fn finish(&mut self, result: Result<u64>) {
        let step = match result {
            Ok(value) => Step::Return(value),
            Err(Refusal::Unsupported(what)) => Step::Abandon(what),
            Err(Refusal::Error(error)) => {
                self.own().last_error = error;
                Step::Return(error.into())
            }
            Err(Refusal::BadPointer { address, writes }) => {
                self.then(Work::Step(Step::Touch { address, writes }));
                return self.finish(Err(INVALID_VALUE));
            }
        };
        self.then(Work::Step(step));
    }

    fn advance(&mut self) -> Step {
        loop {
            match self.own().work.pop_front() {
                None => return Step::Return(0),
                Some(Work::Step(step)) => return step,
                Some(Work::Flush) => self.flush(),
                Some(_) if self.context().sticky_error.is_some() => {}
                Some(Work::Launch(launch)) => self.run_kernel(&launch),
                Some(Work::Fill(fill)) => self.run_fill(&fill),
                Some(Work::Copy(copy)) => {
                    // If the program's handler resolves the fault, the copy is tried again.
                    if let Err(Refusal::BadPointer { address, writes }) = self.run_copy(&copy) {
                        self.next([
                            Work::Step(Step::Touch { address, writes }),
                            Work::Copy(copy),
                        ]);
                    }
                }
            }
        }
    }

    fn flush(&mut self) {
        const CHUNK: usize = 2048;
        for (text, to_stderr) in std::mem::take(&mut self.context().output)
            .into_iter()
            .zip([false, true])
            .rev()
        {
            self.next(text.chunks(CHUNK).map(|text| {
                Work::Step(Step::Print {
                    to_stderr,
                    text: text.into(),
                })
            }));
        }
    }

    fn start(&mut self) -> Result {
        if self.emulator.phase == Phase::Fresh {
            let first = self
                .host
                .environment_variable("CUDA_VISIBLE_DEVICES")
                .map(|list| list.split(',').next().unwrap_or_default().trim().to_owned());
            let is_visible =
                first.is_none_or(|first| first.parse() == Ok(0) || first.starts_with("GPU-"));
            self.emulator.phase = if is_visible {
                Phase::Running
            } else {
                Phase::Unusable(100)
            };
            self.then(Work::Step(Step::WatchExit));
        }
        if let Phase::Unusable(error) = self.emulator.phase {
            Err(Refusal::Error(error))
        } else {
            Ok(())
        }
    }

    fn dispatch(&mut self, function: &str, arguments: [u64; 14]) -> Result<u64> {
        if let Some(result) = self.registration(function, arguments) {
            return result;
        }
        match function {
            "cudaGetLastError" | "cudaPeekAtLastError" => {
                let lasting = if let Phase::Unusable(error) = self.emulator.phase {
                    Some(error)
                } else {
                    None
                };
                let last = self.own().last_error;
                self.own().last_error = if function == "cudaGetLastError" {
                    0
                } else {
                    last
                };
                return Ok(lasting.unwrap_or(last).into());
            }
            "cudaDriverGetVersion" => {
                return self
                    .put_int(arguments[0], device::DRIVER_VERSION)
                    .map(|()| 0);
            }
            "exit" => {
                // What kernels have printed since the last wait is lost, as it is on a GPU.
                self.emulator.phase = Phase::Unusable(4);
                return Ok(0);
            }
            _ => self.start()?,
        }
        if let Some(result) = self.device_query(function, arguments) {
            return result.map(|()| 0);
        }
        let groups = [
            Self::device_control,
            Self::allocation,
            Self::transfer,
            Self::launch,
            Self::stream,
            Self::graph,
        ];
        let result = match self.context().sticky_error {
            Some(error) if function != "cudaDeviceReset" => {
                self.then(Work::Flush);
                Some(Err(Refusal::Error(error)))
            }
            _ => groups
                .into_iter()
                .find_map(|group| group(self, function, arguments)),
        };
        result
            .unwrap_or_else(|| {
                Err(Refusal::Unsupported(format!(
                    "`{function}` is not emulated"
                )))
            })
            .map(|()| 0)
    }

    fn get_bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        require(address != 0, INVALID_VALUE)?;
        let mut bytes = vec![0; length];
        let done = self.host.read(address, &mut bytes);
        require(
            done == length,
            Refusal::BadPointer {
                address: address.wrapping_add(done as u64),
                writes: false,
            },
        )
        .map(|()| bytes)
    }

    fn get_words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let bytes = self.get_bytes(address, 8 * N)?;
        Ok(std::array::from_fn(|index| {
            u64::from_le_bytes(bytes.as_chunks().0[index])
        }))
    }

    fn put(&self, address: u64, bytes: &[u8]) -> Result {
        require(address != 0, INVALID_VALUE)?;
        let done = self.host.write(address, bytes);
        require(
            done == bytes.len(),
            Refusal::BadPointer {
                address: address.wrapping_add(done as u64),
                writes: true,
            },
        )
    }

    fn put_word(&self, address: u64, value: u64) -> Result {
        self.put(address, &value.to_le_bytes())
    }

    fn put_int(&self, address: u64, value: u32) -> Result {
        self.put(address, &value.to_le_bytes())
    }

    /// For a result that the caller need not want.
    fn put_optional(&self, address: u64, bytes: &[u8]) -> Result {
        if address == 0 {
            Ok(())
        } else {
            self.put(address, bytes)
        }
    }
}
