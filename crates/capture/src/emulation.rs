//! Connects a process to its emulator.

use std::io::{self, IsTerminal, Write};
use std::mem::offset_of;
use std::ops::Range;
use std::time::{Duration, Instant};

use cuwhy_abi::errand::{DelegatedCall, Errand, Exchange};
use cuwhy_abi::ledger::UNSET_WORD;
use cuwhy_cuda::{Address, Arguments, Bytes, Callee};
use cuwhy_debuginfo::{ReadMemory, demangle};
use cuwhy_emulator::{
    EmulatedCall, EmulatedSite, Emulator, Host, LaunchIncident, LaunchPermit, LibraryMisuse,
    Progress, QueuedRepeat, Step,
};
use cuwhy_evidence::{Call, KernelFault, KernelLimits, Launch, UnsetSource};

use zerocopy::{FromBytes, IntoBytes};

use crate::agent::Agent;
use crate::events::Allowances;
use crate::memory::Reader;
use crate::observe::Observer;
use crate::os::{Pid, ptrace, signals};
use crate::procfs::{self, Status};
use crate::repeats::RepeatsTold;

const PROGRESS_AFTER: Duration = Duration::from_secs(2);
pub(crate) const ERROR_FOUND: u64 = 1;
pub(crate) const OWN_FAILURE: u64 = 125;

/// One stop of one thread, and what came of it.
pub(crate) struct Session<'a, 'o> {
    pub thread: Pid,
    pub agent: Agent,
    /// The address of the agent's [`Exchange`].
    pub exchange: u64,
    pub observer: &'a Observer<'o>,
    pub allowances: &'a Allowances,
    pub deadline: Option<Instant>,
    /// Gives the PTX that a compiler has made machine code from in this run.
    pub recover_ptx: &'a dyn Fn(&[u8]) -> Option<Vec<u8>>,
    pub repeats: &'a mut RepeatsTold,
    pub seen: Seen,
}

#[derive(Default)]
pub(crate) struct Seen {
    pub faults: Vec<KernelFault>,
    pub misuses: Vec<Call>,
    pub refused_launch: Option<(Launch, KernelLimits)>,
    pub abandoned: Option<String>,
    /// The call is over, and has not failed.
    pub has_succeeded: bool,
    shows_progress: bool,
}

/// A terminal that has gone is no reason to stop.
fn show(text: &str) {
    io::stderr().write_all(text.as_bytes()).unwrap_or_default();
}

impl Session<'_, '_> {
    pub(crate) fn serve(&mut self, emulator: &mut Emulator, is_new_call: bool) -> io::Result<()> {
        let step = if is_new_call {
            let call = self.delegated_call().ok_or(io::ErrorKind::InvalidData)?;
            let (sequence, stack) = self.observer.current_site().unwrap_or_default();
            let call = EmulatedCall {
                thread: self.thread,
                callee: Callee::from_word(call.callee).ok_or(io::ErrorKind::InvalidData)?,
                arguments: Arguments(call.arguments),
                site: EmulatedSite { sequence, stack },
                return_slot: self.observer.return_slot().unwrap_or_default(),
            };
            emulator.begin(&call, self)
        } else {
            emulator.resume(self.thread, self)
        };
        let (permits, holding) = emulator.permits();
        self.repeats
            .tell((self.thread, self.agent), &permits[..holding]);
        if self.seen.shows_progress {
            show("\r\x1b[K");
        }
        self.seen.has_succeeded = matches!(step, Step::Return(0));
        let errand = self.errand_for(step);
        self.write(
            self.in_exchange(offset_of!(Exchange, errand)),
            errand.to_words().as_bytes(),
        );
        Ok(())
    }

    fn in_exchange(&self, offset: usize) -> Address {
        Address(self.exchange) + Bytes(offset as u64)
    }

    fn delegated_call(&self) -> Option<DelegatedCall> {
        let mut bytes = [0; size_of::<DelegatedCall>()];
        let length = self.read(self.in_exchange(offset_of!(Exchange, call)), &mut bytes);
        DelegatedCall::read_from_bytes(&bytes[..length]).ok()
    }

    fn errand_for(&mut self, step: Step) -> Errand {
        match step {
            Step::Return(value) => Errand::Return(value),
            Step::Call {
                function,
                arguments,
            } => Errand::Call {
                function,
                arguments,
            },
            Step::Print { to_stderr, text } => {
                let length = self.write(self.in_exchange(offset_of!(Exchange, text)), &text);
                Errand::Print { to_stderr, length }
            }
            Step::Touch {
                address,
                writes: true,
            } => Errand::Write(address),
            Step::Touch {
                address,
                writes: false,
            } => Errand::Read(address),
            Step::WatchExit => Errand::WatchExit,
            Step::Sleep => Errand::Sleep,
            Step::StartHelper => match ["pthread_create", "pthread_detach"]
                .map(|name| self.observer.c_function(name))
            {
                [Some(create), Some(detach)] => Errand::StartThread { create, detach },
                _ => self.errand_for(Step::Abandon(
                    "work that waits needs a thread; link with `-lpthread`".into(),
                )),
            },
            Step::EndRun => Errand::EndRun {
                status: ERROR_FOUND as u8,
            },
            Step::Abandon(mut reason) => {
                if let Some(line) = self.observer.users_line() {
                    reason += &format!(" ({line})");
                }
                self.seen.abandoned = Some(reason);
                Errand::EndRun {
                    status: OWN_FAILURE as u8,
                }
            }
        }
    }

    /// Addresses that can't be touched yet.
    fn map(&self, size: Bytes, flags: i32, file: u64) -> Option<u64> {
        let flags = (flags | libc::MAP_NORESERVE) as u64;
        self.system_call(
            libc::SYS_mmap,
            [0, size.0, libc::PROT_NONE as u64, flags, file, 0],
        )
    }

    fn map_file(&self, size: Bytes, path: &str) -> Option<u64> {
        let text = self.in_exchange(offset_of!(Exchange, text));
        self.write(text, format!("{path}\0").as_bytes());
        let flags = (libc::O_RDWR | libc::O_CLOEXEC) as u64;
        let file = self.system_call(libc::SYS_openat, [0, text.0, flags, 0, 0, 0])?;
        let address = self.map(size, libc::MAP_SHARED, file);
        self.system_call(libc::SYS_close, [file, 0, 0, 0, 0, 0])?;
        address
    }

    fn show_progress(&mut self, kernel: &str, progress: Progress) {
        let name = demangle(kernel.as_bytes());
        let name: String = name
            .chars()
            .filter(|letter| !letter.is_control())
            .take(28)
            .collect();
        let percent = 100.0 * progress.finished_blocks as f64 / progress.blocks as f64;
        let seconds = progress.elapsed.as_secs();
        let mut left = String::new();
        if let Some(whole) = progress.whole_seconds() {
            let rest = whole.saturating_sub(seconds);
            left = format!(", about {}:{:02} left", rest / 60, rest % 60);
        }
        show(&format!(
            "\rcuwhy: emulating `{name}`, {percent:.0}% in {seconds} s{left}\x1b[K"
        ));
        self.seen.shows_progress = true;
    }

    fn system_call(&self, number: i64, arguments: [u64; 6]) -> Option<u64> {
        self.agent
            .system_call(self.thread, number, arguments)
            .ok()
            .filter(|&result| result as i64 >= 0)
    }
}

impl Host for Session<'_, '_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> usize {
        ptrace::read_memory(self.thread, address.0, buffer)
    }

    fn write(&self, address: Address, bytes: &[u8]) -> usize {
        ptrace::write_memory(self.thread, address.0, bytes)
    }

    fn reserve(&mut self, size: Bytes, path: Option<&str>) -> Option<Address> {
        const NO_FILE: u64 = u64::MAX;
        let start = match path {
            None => self.map(size, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, NO_FILE)?,
            Some(path) => self.map_file(size, path)?,
        };
        self.system_call(
            libc::SYS_madvise,
            [start, size.0, libc::MADV_DONTDUMP as u64, 0, 0, 0],
        );
        Some(Address(start))
    }

    fn protect(&mut self, start: Address, size: Bytes, is_accessible: bool) -> bool {
        let protection = if is_accessible {
            libc::PROT_READ | libc::PROT_WRITE
        } else {
            libc::PROT_NONE
        };
        let arguments = [start.0, size.0, protection as u64, 0, 0, 0];
        self.system_call(libc::SYS_mprotect, arguments).is_some()
    }

    /// As the program has it now, which may not be as it started.
    fn environment_variable(&self, name: &str) -> Option<String> {
        const VALUE_LIMIT: usize = 256;
        let memory = Reader::new(self.thread);
        let prefix = format!("{name}=");
        let mut next = self.delegated_call()?.environment;
        while let entry @ 1.. = memory.word(next.0)? {
            let text = memory.c_string(entry, prefix.len() + VALUE_LIMIT);
            if let Some(value) = text.strip_prefix(prefix.as_bytes()) {
                return Some(String::from_utf8_lossy(value).into_owned());
            }
            next = next + Bytes(8);
        }
        None
    }

    /// The event loop does not run while a kernel does, so this looks at the signals that are waiting for it.
    fn keep_going(&mut self, kernel: &str, progress: Progress) -> bool {
        if progress.elapsed > PROGRESS_AFTER && io::stderr().is_terminal() {
            self.show_progress(kernel, progress);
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
        is_alive
            && ending.is_none()
            && self
                .deadline
                .is_none_or(|deadline| Instant::now() < deadline)
    }

    fn unset_in(&self, address: Address, bytes: &[u8]) -> Option<(Vec<Range<usize>>, UnsetSource)> {
        let (start, _) = self.observer.heap_block_at(address.0)?;
        let skipped = (start.0.wrapping_sub(address.0) % 4) as usize;
        let (words, _) = bytes.get(skipped..)?.as_chunks::<4>();
        let is_mark = |word: &[u8; 4]| *word == UNSET_WORD.to_le_bytes();
        // One such word may be the program's own data.
        if words.iter().filter(|word| is_mark(word)).count() < 2 {
            return None;
        }
        let mut runs = Vec::new();
        let mut offset = skipped;
        for run in words.chunk_by(|first, second| is_mark(first) == is_mark(second)) {
            if is_mark(&run[0]) {
                runs.push(offset..offset + 4 * run.len());
            }
            offset += 4 * run.len();
        }
        let address = address + Bytes(runs.first()?.start as u64);
        Some((
            runs,
            UnsetSource {
                address,
                place: self.observer.place(address.0),
                ..UnsetSource::default()
            },
        ))
    }

    fn read_file(&self, path: &str) -> Option<Vec<u8>> {
        let path = procfs::as_seen_by(self.thread, path.as_ref());
        path.is_file().then(|| std::fs::read(path).ok())?
    }

    fn ptx_of(&self, machine_code: &[u8]) -> Option<Vec<u8>> {
        (self.recover_ptx)(machine_code)
    }

    fn misuse(&mut self, misuse: LibraryMisuse) {
        let LibraryMisuse {
            fault,
            operand,
            words,
        } = misuse;
        self.seen
            .misuses
            .extend(self.observer.library_misuse(fault, operand, &words));
    }

    fn take_repeats(&mut self, permits: &[LaunchPermit]) -> Vec<QueuedRepeat> {
        self.repeats
            .take((self.thread, self.agent), permits)
            .unwrap_or_default()
    }

    fn thread_count(&self) -> Option<u32> {
        Status::of(self.thread).field("Threads")?.parse().ok()
    }

    fn may_allow(&self) -> bool {
        self.allowances.has_kernel_kinds()
    }

    fn report(&mut self, incident: LaunchIncident) {
        let launch = self.observer.launch(
            incident.launch,
            (incident.site.sequence, incident.site.stack),
            Some(incident.stand_in.0),
        );
        match incident.fault {
            Some(fault) => self
                .seen
                .faults
                .push(self.observer.kernel_fault(KernelFault { launch, ..fault })),
            None => self.seen.refused_launch = Some((launch, incident.limits)),
        }
    }

    fn allows(&mut self, incident: LaunchIncident) -> bool {
        self.report(incident);
        self.seen
            .faults
            .pop_if(|fault| !self.allowances.covers(fault))
            .is_none()
    }
}
