//! Connects a process to its emulator.

use std::io::{self, IsTerminal, Write};
use std::mem::offset_of;
use std::time::{Duration, Instant};

use cuwhy_abi::ledger::{Errand, Exchange};
use cuwhy_cuda::api::FUNCTIONS;
use cuwhy_debuginfo::{ReadMemory, demangle};
use cuwhy_emulator::{Emulator, Host, Incident, Progress, Request, Site, Step};
use cuwhy_evidence::{KernelFault, KernelLimits, Launch};

use crate::agent::Agent;
use crate::events::Allowances;
use crate::memory::{Reader, Writer};
use crate::observe::Observer;
use crate::os::{Pid, ptrace, signals};
use crate::procfs::Status;

const PROGRESS_AFTER: Duration = Duration::from_secs(2);
pub(crate) const ERROR_FOUND: u64 = 1;
pub(crate) const OWN_FAILURE: u64 = 125;

/// One stop of one thread, and what came of it.
pub(crate) struct Session<'a> {
    pub thread: Pid,
    pub agent: Agent,
    /// The address of the agent's [`Exchange`].
    pub exchange: u64,
    pub observer: &'a Observer<'a>,
    pub allowances: &'a Allowances,
    pub deadline: Option<Instant>,
    pub seen: Seen,
}

#[derive(Default)]
pub(crate) struct Seen {
    pub faults: Vec<KernelFault>,
    pub refused_launch: Option<(Launch, KernelLimits)>,
    pub abandoned: Option<String>,
    shows_progress: bool,
}

impl Session<'_> {
    pub(crate) fn serve(&mut self, emulator: &mut Emulator, is_new_call: bool) -> io::Result<()> {
        let step = match is_new_call {
            true => {
                let memory = Reader::new(self.thread);
                let word = |offset: usize| memory.word(self.exchange + offset as u64).unwrap_or(0);
                let function = FUNCTIONS
                    .get(word(offset_of!(Exchange, function)) as usize)
                    .ok_or(io::ErrorKind::InvalidData)?;
                let arguments =
                    std::array::from_fn(|index| word(offset_of!(Exchange, arguments) + 8 * index));
                let site = self
                    .observer
                    .current_site()
                    .map(|(sequence, stack)| Site { sequence, stack })
                    .unwrap_or_default();
                emulator.begin(
                    &Request {
                        thread: self.thread,
                        function: function.name,
                        arguments,
                        site,
                    },
                    self,
                )
            }
            false => emulator.resume(self.thread, self),
        };
        if self.seen.shows_progress {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
        let errand = match step {
            Step::Return(value) => [Errand::Return as u64, value, 0, 0, 0],
            Step::Call {
                function,
                arguments: [a, b, c],
            } => [Errand::Call as u64, function, a, b, c],
            Step::Print { to_stderr, text } => {
                self.write(self.exchange + offset_of!(Exchange, text) as u64, &text);
                [
                    Errand::Print as u64,
                    to_stderr.into(),
                    text.len() as u64,
                    0,
                    0,
                ]
            }
            Step::Touch { address, writes } => [
                if writes { Errand::Write } else { Errand::Read } as u64,
                address,
                0,
                0,
                0,
            ],
            Step::WatchExit => [Errand::WatchExit as u64, 0, 0, 0, 0],
            Step::EndRun => [Errand::EndRun as u64, ERROR_FOUND, 0, 0, 0],
            Step::Abandon(reason) => {
                self.seen.abandoned = Some(
                    reason
                        + &self
                            .observer
                            .users_line()
                            .map(|at| format!(" ({at})"))
                            .unwrap_or_default(),
                );
                [Errand::EndRun as u64, OWN_FAILURE, 0, 0, 0]
            }
        };
        self.write(
            self.exchange + offset_of!(Exchange, errand) as u64,
            errand.map(u64::to_le_bytes).as_flattened(),
        );
        Ok(())
    }

    fn system_call(&self, number: i64, arguments: [u64; 6]) -> Option<u64> {
        self.agent
            .system_call(self.thread, number, arguments)
            .ok()
            .filter(|&result| result as i64 >= 0)
    }
}

impl Host for Session<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        ptrace::read_memory(self.thread, address, buffer)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> usize {
        ptrace::write_memory(self.thread, address, bytes)
    }

    fn reserve(&mut self, bytes: u64, path: Option<&str>) -> Option<u64> {
        let map = |flags: i32, file| {
            self.system_call(
                libc::SYS_mmap,
                [
                    0,
                    bytes,
                    libc::PROT_NONE as u64,
                    (flags | libc::MAP_NORESERVE) as u64,
                    file,
                    0,
                ],
            )
        };
        let address = match path {
            None => map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, u64::MAX),
            Some(path) => {
                let text = self.exchange + offset_of!(Exchange, text) as u64;
                Writer::new(self.thread)
                    .ok()?
                    .bytes(text, &[path.as_bytes(), &[0]].concat())
                    .ok()?;
                let file = self.system_call(
                    libc::SYS_openat,
                    [0, text, (libc::O_RDWR | libc::O_CLOEXEC) as u64, 0, 0, 0],
                )?;
                let address = map(libc::MAP_SHARED, file);
                self.system_call(libc::SYS_close, [file, 0, 0, 0, 0, 0])
                    .and(address)
            }
        }?;
        self.system_call(
            libc::SYS_madvise,
            [address, bytes, libc::MADV_DONTDUMP as u64, 0, 0, 0],
        );
        Some(address)
    }

    fn protect(&mut self, address: u64, bytes: u64, is_accessible: bool) -> bool {
        let protection = if is_accessible {
            libc::PROT_READ | libc::PROT_WRITE
        } else {
            libc::PROT_NONE
        };
        self.system_call(
            libc::SYS_mprotect,
            [address, bytes, protection as u64, 0, 0, 0],
        )
        .is_some()
    }

    fn environment_variable(&self, name: &str) -> Option<String> {
        let memory = Reader::new(self.thread);
        let table = memory.word(self.exchange + offset_of!(Exchange, environment) as u64)?;
        let mut entries = (table..u64::MAX)
            .step_by(8)
            .map_while(|at| memory.word(at).filter(|&entry| entry != 0));
        entries.find_map(|entry| {
            let text = memory.c_string(entry, name.len() + 256);
            Some(
                String::from_utf8_lossy(text.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?)
                    .into_owned(),
            )
        })
    }

    /// The event loop does not run while a kernel does, so this looks at the signals that are waiting for it.
    fn keep_going(&mut self, kernel: &str, progress: Progress) -> bool {
        if progress.elapsed > PROGRESS_AFTER && io::stderr().is_terminal() {
            let name: String = demangle(kernel.as_bytes())
                .chars()
                .filter(|it| !it.is_control())
                .take(28)
                .collect();
            let Progress {
                blocks_started,
                blocks,
                elapsed,
            } = progress;
            _ = write!(
                io::stderr(),
                "\rcuwhy: emulating `{name}`, block {blocks_started} of {blocks}, {} s\x1b[K",
                elapsed.as_secs()
            );
            self.seen.shows_progress = true;
        }
        let (ours, theirs) = (
            Status::of(std::process::id() as Pid),
            Status::of(self.thread),
        );
        let is_waiting = |signal| {
            (ours.has("ShdPnd", signal) || theirs.has("ShdPnd", signal))
                && !theirs.has("SigIgn", signal)
        };
        if ours.has("ShdPnd", libc::SIGTSTP) && is_waiting(libc::SIGTSTP) {
            signals::suffer(libc::SIGTSTP);
        }
        // A thread that has been killed is no longer at the agent's breakpoint.
        let is_alive = ptrace::signal_info(self.thread).is_ok_and(|info| info.code < 0x100);
        // But for Ctrl-C, a signal that the program handles waits for the kernel, whose results may still be wanted.
        let ends_it = |signal| {
            let only_stops =
                [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal);
            let is_seen_to = theirs.has("SigCgt", signal)
                || theirs.has("SigBlk", signal)
                || theirs.ignores(signal);
            is_waiting(signal) && (signal == libc::SIGINT || !is_seen_to && !only_stops)
        };
        let ending = (1..=libc::SIGRTMAX()).find(|&signal| ends_it(signal));
        // Sent now, it ends the program before that can go on with half a kernel's results.
        if let Some(signal) =
            ending.filter(|&signal| !theirs.has("ShdPnd", signal) && !theirs.has("SigCgt", signal))
        {
            signals::send(self.thread, signal);
        }
        is_alive && ending.is_none() && self.deadline.is_none_or(|it| Instant::now() < it)
    }

    fn may_allow(&self) -> bool {
        self.allowances.has_kernel_kinds()
    }

    fn report(&mut self, incident: Incident) {
        let launch = self.observer.launch(
            incident.launch,
            (incident.site.sequence, incident.site.stack),
            Some(incident.stand_in),
        );
        match incident.fault {
            Some(fault) => self
                .seen
                .faults
                .push(self.observer.kernel_fault(KernelFault { launch, ..fault })),
            None => self.seen.refused_launch = Some((launch, incident.limits)),
        }
    }

    fn allows(&mut self, incident: Incident) -> bool {
        self.report(incident);
        self.seen
            .faults
            .pop_if(|fault| !self.allowances.covers(fault))
            .is_none()
    }
}
