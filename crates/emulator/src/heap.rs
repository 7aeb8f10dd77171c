//! `malloc` and `free` inside kernels.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cuwhy_evidence::{Object, ObjectKind};

use crate::memory::{HEAP, Window};
use crate::os::Pages;

const GAP: u64 = (1 << 24) + 48;
const REMEMBERED_FREES: usize = 1 << 16;
/// Storage is kept in lists by size, rounded up to a power of two; this many times the limit always suffices.
const STORAGE_FACTOR: u64 = 64;

pub(crate) struct Heap {
    pub limit: u64,
    pages: OnceLock<Option<Pages>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By address: the size, and the place in the pages, or `None` once it is freed.
    chunks: BTreeMap<u64, (u64, Option<u64>)>,
    freed: VecDeque<u64>,
    spare: HashMap<u64, Vec<u64>>,
    next_address: u64,
    next_place: u64,
    used: u64,
}

fn capacity(size: u64) -> u64 {
    size.max(16).next_power_of_two()
}

impl Heap {
    pub(crate) fn new(limit: u64) -> Self {
        Self {
            limit,
            pages: OnceLock::new(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.pages.get().is_some()
    }

    pub(crate) fn allocate(&self, size: u64) -> Option<u64> {
        let pages = self
            .pages
            .get_or_init(|| Pages::private(self.limit.checked_mul(STORAGE_FACTOR)?))
            .as_ref()?;
        let state = &mut *self.state();
        let used = state
            .used
            .checked_add(size.checked_next_multiple_of(16)?)
            .filter(|&used| used <= self.limit)?;
        let place = state
            .spare
            .get_mut(&capacity(size))
            .and_then(Vec::pop)
            .or_else(|| {
                let end = Some(state.next_place + capacity(size))
                    .filter(|&end| end <= 4 * pages.words().len() as u64)?;
                Some(std::mem::replace(&mut state.next_place, end))
            })?;
        let address = HEAP + (state.next_address + GAP) % (1 << 55);
        (state.used, state.next_address) = (used, address - HEAP + size.next_multiple_of(16));
        state.chunks.insert(address, (size, Some(place)));
        Some(address)
    }

    /// The error says whether the address had been freed before.
    pub(crate) fn free(&self, address: u64) -> Result<(), bool> {
        let state = &mut *self.state();
        let (size, place) = state.chunks.get_mut(&address).ok_or(false)?;
        state
            .spare
            .entry(capacity(*size))
            .or_default()
            .push(place.take().ok_or(true)?);
        state.used -= size.next_multiple_of(16);
        state.freed.push_back(address);
        if state.freed.len() > REMEMBERED_FREES {
            state
                .freed
                .pop_front()
                .map(|oldest| state.chunks.remove(&oldest));
        }
        Ok(())
    }

    pub(crate) fn window(&self, address: u64) -> Option<Window<'_>> {
        let (&start, &(size, place)) = self.state().chunks.range(..=address).next_back()?;
        Some(Window {
            start,
            size,
            words: self.pages.get()?.as_ref()?.words(),
            first: place?,
            is_variable: false,
        })
    }

    pub(crate) fn nearest(&self, address: u64) -> Option<Object> {
        let (&start, &(size, place)) = self
            .state()
            .chunks
            .range(..=address.saturating_add(GAP / 2))
            .next_back()?;
        Some(Object {
            kind: if place.is_some() {
                ObjectKind::Heap
            } else {
                ObjectKind::FreedHeap
            },
            name: None,
            start,
            size,
        })
    }
}
