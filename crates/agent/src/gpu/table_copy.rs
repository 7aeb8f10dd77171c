//! One context's copy of the table of bounds.

use cuwhy_abi::bounds::{Bounds, CHUNK, Shared};
use cuwhy_cuda::{Address, Bytes, Stream};

use super::driver;
use super::quiet::Patience;
use super::table::BOUNDS;
use crate::ledger::LEDGER;

#[derive(Clone, Copy)]
pub(super) struct TableCopy {
    pub address: Address,
    pub stream: Stream,
    /// Of the table as it was last sent.
    version: u64,
    /// What was sent has not been seen to arrive.
    is_late: bool,
}

impl TableCopy {
    pub(super) fn new() -> Option<Self> {
        let size = Bytes(size_of::<Shared>() as u64);
        let stream = driver::new_stream()?;
        let address = driver::allocate(size)?;
        driver::clear(address, size, stream)?;
        Some(Self {
            address,
            stream,
            version: 0,
            is_late: false,
        })
    }

    /// Returns whether it is up to date. Streams share the GPU's few queues, so this one may be stuck behind another.
    pub(super) fn update(&mut self) -> bool {
        if !self.is_late && BOUNDS.with(|bounds| bounds.version == self.version) {
            return true;
        }
        self.is_late = !driver::despite_capture(|| self.send_and_wait());
        LEDGER.mailbox.is_table_stale.set(self.is_late.into());
        !self.is_late
    }

    /// Returns whether all of it has arrived.
    fn send_and_wait(&mut self) -> bool {
        let stream = self.stream;
        let has_arrived = || driver::is_idle(stream);
        // More copies behind a stuck one could fill the queue.
        if self.is_late && !has_arrived() {
            return false;
        }
        let is_sent = BOUNDS.with(|bounds| self.send(bounds)).is_some();
        is_sent && Patience::usual().until(has_arrived)
    }

    fn send(&mut self, bounds: &Bounds) -> Option<()> {
        let table = core::ptr::from_ref(&bounds.shared).cast::<u8>();
        // SAFETY: the table is made of integers, with no padding between them.
        let table = unsafe { core::slice::from_raw_parts(table, size_of::<Shared>()) };
        // Last to first, so that a running kernel never finds a page before its leaf.
        for (index, (chunk, &version)) in
            table.chunks(CHUNK).zip(&bounds.versions).enumerate().rev()
        {
            if version > self.version {
                let offset = Bytes((index * CHUNK) as u64);
                driver::upload(self.address + offset, chunk, self.stream)?;
            }
        }
        self.version = bounds.version;
        if bounds.has_overflowed {
            LEDGER.launches_with_full_table.bump();
        }
        Some(())
    }
}
