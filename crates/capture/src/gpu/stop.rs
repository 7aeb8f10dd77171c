//! One stop of one thread, at which the agent has asked about kernels.

use std::mem::offset_of;
use std::ops::Range;

use cuwhy_abi::kernels::{LAUNCHES, LaunchHeader};
use cuwhy_abi::ledger::Ledger;
use cuwhy_abi::pieces::{LAUNCHED_PIECES, LaunchedPiece, PieceRecord};
use cuwhy_cuda::{Address, Bytes};
use zerocopy::{FromBytes, IntoBytes};

use crate::agent::Agent;
use crate::events::Allowances;
use crate::image::Image;
use crate::memory::Reader;
use crate::os::{Pid, ptrace};

#[derive(Clone, Copy)]
pub(crate) struct Stop<'a> {
    pub thread: Pid,
    pub agent: Agent,
    pub image: &'a Image,
    pub memory: &'a Reader,
    pub allowances: &'a Allowances,
}

/// The agent keeps launches apart from the kernels that were put in graphs.
#[derive(Clone, Copy)]
pub(super) enum Ring {
    Launches,
    Nodes,
}

/// Memory in the program for small things that are never taken back. A mapping for each would take longer than a launch.
#[derive(Default)]
pub(super) struct LastingMemory {
    free: Range<u64>,
}

impl LastingMemory {
    pub(super) fn put(&mut self, stop: Stop, bytes: &[u8]) -> Option<Address> {
        const AT_A_TIME: u64 = 1 << 20;
        let size = (bytes.len() as u64).next_multiple_of(8);
        if self.free.end - self.free.start < size {
            let Address(start) = stop.map(size.max(AT_A_TIME))?;
            self.free = start..start + size.max(AT_A_TIME);
        }
        let place = Address(self.free.start);
        self.free.start += size;
        stop.write(place, bytes)?;
        Some(place)
    }
}

impl Stop<'_> {
    /// A part of the ledger, by its offset.
    pub(super) fn in_ledger<T: FromBytes>(&self, offset: usize) -> Option<T> {
        self.memory
            .value(Address(self.agent.ledger) + Bytes(offset as u64))
    }

    /// Newest first.
    pub(super) fn launches(&self, ring: Ring) -> impl Iterator<Item = LaunchHeader> {
        let (count, records) = match ring {
            Ring::Launches => (
                offset_of!(Ledger, launch_count),
                offset_of!(Ledger, launch_ring),
            ),
            Ring::Nodes => (offset_of!(Ledger, node_count), offset_of!(Ledger, nodes)),
        };
        let count: u64 = self.in_ledger(count).unwrap_or(0);
        let numbers = (1..=count).rev().take(LAUNCHES);
        numbers.filter_map(move |number| {
            self.in_ledger(records + number as usize % LAUNCHES * size_of::<LaunchHeader>())
        })
    }

    /// As they were at the launch with that number.
    pub(super) fn pieces_of(&self, launch: u64) -> impl Iterator<Item = PieceRecord> {
        let count: u64 = self
            .in_ledger(offset_of!(Ledger, launched_piece_count))
            .unwrap_or(0);
        (0..count)
            .rev()
            .take(LAUNCHED_PIECES)
            .filter_map(move |number| {
                let place = number as usize % LAUNCHED_PIECES * size_of::<LaunchedPiece>();
                let noted: LaunchedPiece =
                    self.in_ledger(offset_of!(Ledger, launched_pieces) + place)?;
                (noted.launch.get() == launch).then_some(noted.piece)
            })
    }

    pub(super) fn write(&self, Address(place): Address, bytes: &[u8]) -> Option<()> {
        (ptrace::write_memory(self.thread, place, bytes) == bytes.len()).then_some(())
    }

    pub(crate) fn set_in_ledger(&self, offset: usize, words: &[u64]) -> Option<()> {
        self.write(
            Address(self.agent.ledger) + Bytes(offset as u64),
            words.as_bytes(),
        )
    }

    fn map(&self, size: u64) -> Option<Address> {
        const NO_FILE: u64 = u64::MAX;
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        let arguments = [0, size, protection, flags, NO_FILE, 0];
        let mapped = self
            .agent
            .system_call(self.thread, libc::SYS_mmap, arguments);
        mapped.ok().map(Address)
    }

    /// Copies bytes into a new mapping in the program.
    pub(super) fn hand_over(&self, bytes: &[u8]) -> Option<Address> {
        let address = self.map(bytes.len().max(1) as u64)?;
        self.write(address, bytes)?;
        Some(address)
    }
}
