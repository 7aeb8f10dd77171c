//! The agent in one process: switching it on and off, and sending functions through it.

use std::io;
use std::mem::offset_of;

use cuwhy_abi::ledger::{self, Ledger, symbol};
use cuwhy_debuginfo::{ElfSymbol, Loaded};

use crate::ledger::RemoteLedger;
use crate::memory::{PAGE, Reader, Writer};
use crate::modules;
use crate::os::Pid;
use crate::procfs;
use crate::x86_64::patch::{self, Detour, PatchTarget};
use crate::x86_64::system_call::{self, SystemCall};
use crate::x86_64::{self, Registers};

/// Addresses in the process.
#[derive(Clone, Copy)]
pub(crate) struct Agent {
    pub ledger: u64,
    pub request: u64,
    pub peek: u64,
    pub end_run: u64,
    pub loader_event: u64,
    entry: u64,
    system_call: u64,
}

#[derive(Default)]
pub(crate) struct Patched {
    pub moved: Vec<(u64, u64)>,
    pub left_alone: Vec<ElfSymbol>,
}

impl Agent {
    pub(crate) fn locate(loaded: &Loaded) -> Option<Self> {
        Some(Self {
            ledger: loaded.address_of(symbol::LEDGER)?,
            request: loaded.address_of(symbol::REQUEST)?,
            peek: loaded.address_of(symbol::PEEK)?,
            end_run: loaded.address_of(symbol::END_RUN)?,
            loader_event: loaded.address_of(symbol::LOADER_EVENT)?,
            entry: loaded.address_of(symbol::ENTRY)?,
            system_call: loaded.address_of(symbol::SYSCALL)?,
        })
    }

    pub(crate) fn ledger_in<'a>(&self, memory: &'a Reader) -> RemoteLedger<'a> {
        RemoteLedger {
            memory,
            address: self.ledger,
        }
    }

    pub(crate) fn set(&self, writer: &Writer, offset: usize, words: &[u64]) -> io::Result<()> {
        writer.words(self.ledger + offset as u64, words)
    }

    /// The thread must be stopped at a breakpoint.
    pub(crate) fn system_call(
        &self,
        thread: Pid,
        number: i64,
        arguments: [u64; 6],
    ) -> io::Result<u64> {
        system_call::make(thread, self.system_call, SystemCall { number, arguments })
    }

    pub(crate) fn watch(&self, writer: &Writer, calls: bool, heap: bool) -> io::Result<()> {
        self.set(writer, offset_of!(Ledger, watch_calls), &[calls.into()])?;
        self.set(writer, offset_of!(Ledger, watch_heap), &[heap.into()])
    }

    /// Afterwards the agent never stops for a supervisor, even in a call that is under way.
    pub(crate) fn retire(&self, writer: &Writer) -> io::Result<()> {
        self.watch(writer, false, false)?;
        writer.bytes(self.request, &[x86_64::NO_OPERATION])
    }

    /// Clears what is recorded of calls' arguments, which a sanitizer would take for the program's
    /// own pointers.
    pub(crate) fn forget_arguments(&self, thread: Pid, writer: &Writer) -> io::Result<()> {
        let memory = Reader::new(thread);
        let ledger = self.ledger_in(&memory);
        let stacks =
            (ledger.field(offset_of!(Ledger, stack_count)) as usize).min(ledger::STACKS - 1) + 1;
        let clear = |address: u64, bytes: usize| writer.bytes(address, &vec![0; bytes]);
        let launches = offset_of!(Ledger, launch_ring)..offset_of!(Ledger, mailbox);
        let calls = offset_of!(Ledger, history)
            ..offset_of!(Ledger, stacks) + stacks * size_of::<ledger::LedgerStack>();
        for range in [launches, calls] {
            clear(self.ledger + range.start as u64, range.len())?;
        }
        match ledger.field(offset_of!(Ledger, thread_offset)) {
            0 => Ok(()),
            offset => clear(
                Registers::of(thread)?.thread_pointer().wrapping_add(offset),
                size_of::<ledger::LedgerThread>(),
            ),
        }
    }

    /// Tells the agent's unwinder about the modules. It knows those before `first_new` already.
    pub(crate) fn describe(
        &self,
        writer: &Writer,
        modules: &[Loaded],
        first_new: usize,
        generation: u64,
    ) -> io::Result<()> {
        let has_python = modules.iter().any(modules::is_python);
        // The agent stops at a module with no table. Python's own frames say more from there on, and cost less.
        let is_unwound = |loaded: &Loaded| !(has_python && modules::is_pythons_machinery(loaded));
        let entry = |loaded: &Loaded| match loaded.module.eh_frame_hdr() {
            Some(table) if is_unwound(loaded) => [
                loaded.extent().start,
                loaded.extent().end,
                loaded.address(table),
            ],
            _ => [0; 3],
        };
        let described = &modules[..modules.len().min(ledger::MODULES)];
        let entries: Vec<_> = described.iter().skip(first_new).map(entry).collect();
        let offset = offset_of!(Ledger, modules) + first_new * size_of::<ledger::LedgerModule>();
        self.set(writer, offset, entries.as_flattened())?;
        self.set(
            writer,
            offset_of!(Ledger, module_count),
            &[described.len() as u64],
        )?;
        self.set(writer, offset_of!(Ledger, module_generation), &[generation])
    }

    /// Each function comes with the word for its hook. The module must be new, so that no thread is
    /// running its code.
    pub(crate) fn patch(
        &self,
        thread: Pid,
        writer: &Writer,
        loaded: &Loaded,
        functions: &[(u64, ElfSymbol)],
        runs_originals: bool,
    ) -> io::Result<Patched> {
        let mut patched = Patched::default();
        let Some((_, first)) = functions.first() else {
            return Ok(patched);
        };
        let near = loaded.address(first.address);
        let Some(island) = self.map_island(thread, near, functions.len() as u64 * patch::CELL)?
        else {
            patched.left_alone = functions.iter().map(|&(_, symbol)| symbol).collect();
            return Ok(patched);
        };
        for (&(function, symbol), number) in functions.iter().zip(0..) {
            let detour = Detour {
                cell: island + number * patch::CELL,
                entry: self.entry,
                function,
                runs_original: runs_originals,
            };
            let Some(patch) =
                PatchTarget::of(loaded, symbol).and_then(|target| target.plan(detour))
            else {
                patched.left_alone.push(symbol);
                continue;
            };
            for (address, bytes) in patch.writes {
                writer.bytes(address, &bytes)?;
            }
            patched.moved.extend(patch.moved);
        }
        Ok(patched)
    }

    fn map_island(&self, thread: Pid, near: u64, bytes: u64) -> io::Result<Option<u64>> {
        const ATTEMPTS: usize = 4;
        let bytes = bytes.next_multiple_of(PAGE);
        let protection = (libc::PROT_READ | libc::PROT_EXEC) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE) as u64;
        for place in free_places(thread, near, bytes).into_iter().take(ATTEMPTS) {
            let arguments = [place, bytes, protection, flags, u64::MAX, 0];
            if self.system_call(thread, libc::SYS_mmap, arguments)? == place {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }
}

/// Where an island could lie, best first. Each place is the top of a gap, since the heap grows up
/// from the bottom of one. The gap below the stack is left for that to grow down into.
fn free_places(thread: Pid, near: u64, bytes: u64) -> Vec<u64> {
    const LOWEST_ADDRESS: u64 = 0x10000;
    let mut places = Vec::new();
    let mut gap_start = LOWEST_ADDRESS;
    for above in procfs::mappings(thread) {
        if let Some(place) = above.range.start.checked_sub(bytes)
            && place >= gap_start
            && place.abs_diff(near) < patch::REACH
            && above.path.as_os_str() != "[stack]"
        {
            places.push(place);
        }
        gap_start = above.range.end;
    }
    places.sort_by_key(|&place| (place > near, place.abs_diff(near)));
    places
}
