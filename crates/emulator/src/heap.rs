//! `malloc` and `free` inside kernels.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cuwhy_cuda::{Bytes, DeviceAddress};
use cuwhy_evidence::{Object, ObjectKind};

use crate::os::Pages;
use crate::regions::HEAP;
use crate::window::ObjectWindow;

const ALIGNMENT: u64 = 16;
/// Between the addresses of two chunks.
const GAP: u64 = (1 << 24) + 48;
/// After this many addresses, they are used again.
const ADDRESSES: u64 = 1 << 55;
const REMEMBERED_FREES: usize = 1 << 16;
/// Storage is kept in lists by capacity, and this many times the limit always suffices.
const STORAGE_FACTOR: u64 = 64;

pub(crate) struct Heap {
    pub limit: u64,
    /// Mapped by the first `malloc`, or `None` if that failed.
    storage: OnceLock<Option<Pages>>,
    chunks: Mutex<HeapChunks>,
}

#[derive(Clone, Copy)]
struct HeapChunk {
    size: u64,
    /// Where its bytes are in the storage, or `None` once it is freed.
    place: Option<u64>,
}

#[derive(Default)]
struct HeapChunks {
    by_address: BTreeMap<u64, HeapChunk>,
    /// Addresses, oldest first.
    freed: VecDeque<u64>,
    /// Places in the storage, by capacity.
    spare_places: HashMap<u64, Vec<u64>>,
    /// Where the last chunk ends, from the start of the heap's region.
    next_offset: u64,
    next_place: u64,
    used_bytes: u64,
}

pub(crate) enum FreeError {
    NotAChunk,
    AlreadyFreed,
}

/// The storage that a chunk takes.
fn capacity(size: u64) -> u64 {
    size.max(ALIGNMENT).next_power_of_two()
}

impl HeapChunks {
    fn take_place(&mut self, capacity: u64, storage_bytes: u64) -> Option<u64> {
        if let Some(spare) = self.spare_places.get_mut(&capacity)
            && let Some(place) = spare.pop()
        {
            return Some(place);
        }
        let place = self.next_place;
        if place + capacity > storage_bytes {
            return None;
        }
        self.next_place += capacity;
        Some(place)
    }
}

impl Heap {
    pub(crate) fn new(limit: u64) -> Self {
        Self {
            limit,
            storage: OnceLock::new(),
            chunks: Mutex::default(),
        }
    }

    fn chunks(&self) -> MutexGuard<'_, HeapChunks> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.storage.get().is_some()
    }

    pub(crate) fn allocate(&self, size: u64) -> Option<u64> {
        let map_storage = || Pages::private(self.limit.checked_mul(STORAGE_FACTOR)?);
        let storage = self.storage.get_or_init(map_storage).as_ref()?;
        let mut chunks = self.chunks();
        let padded_size = size.checked_next_multiple_of(ALIGNMENT)?;
        if chunks.used_bytes.checked_add(padded_size)? > self.limit {
            return None;
        }
        let storage_bytes = size_of_val(storage.words()) as u64;
        let place = Some(chunks.take_place(capacity(size), storage_bytes)?);
        let offset = (chunks.next_offset + GAP) % ADDRESSES;
        chunks.next_offset = offset + padded_size;
        chunks.used_bytes += padded_size;
        let address = HEAP + offset;
        chunks.by_address.insert(address, HeapChunk { size, place });
        Some(address)
    }

    pub(crate) fn free(&self, address: u64) -> Result<(), FreeError> {
        let chunks = &mut *self.chunks();
        let Some(chunk) = chunks.by_address.get_mut(&address) else {
            return Err(FreeError::NotAChunk);
        };
        let place = chunk.place.take().ok_or(FreeError::AlreadyFreed)?;
        let spare = chunks.spare_places.entry(capacity(chunk.size));
        spare.or_default().push(place);
        chunks.used_bytes -= chunk.size.next_multiple_of(ALIGNMENT);
        chunks.freed.push_back(address);
        if chunks.freed.len() > REMEMBERED_FREES
            && let Some(oldest) = chunks.freed.pop_front()
        {
            chunks.by_address.remove(&oldest);
        }
        Ok(())
    }

    /// The last chunk that starts at or below an address, and its start.
    fn chunk_below(&self, address: u64) -> Option<(u64, HeapChunk)> {
        let chunks = self.chunks();
        let (&start, &chunk) = chunks.by_address.range(..=address).next_back()?;
        Some((start, chunk))
    }

    /// The live chunk that an address is in or after.
    pub(crate) fn window(&self, address: u64) -> Option<ObjectWindow<'_>> {
        let (start, chunk) = self.chunk_below(address)?;
        Some(ObjectWindow {
            start,
            size: chunk.size,
            words: self.storage.get()?.as_ref()?.words(),
            first_byte: chunk.place?,
            ..ObjectWindow::default()
        })
    }

    /// The live or freed chunk that an address is about.
    pub(crate) fn nearest(&self, address: u64) -> Option<Object> {
        let (start, chunk) = self.chunk_below(address.saturating_add(GAP / 2))?;
        let kind = match chunk.place {
            Some(_) => ObjectKind::Heap,
            None => ObjectKind::FreedHeap,
        };
        Some(Object {
            kind,
            name: None,
            start: DeviceAddress(start),
            size: Bytes(chunk.size),
        })
    }
}
