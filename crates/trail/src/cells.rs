//! For each byte of memory, the last store to it that was followed.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::graph::{Graph, NodeId, Tracked};

const CHUNK: usize = 64;

#[derive(Default)]
pub(crate) struct Cells {
    chunks: FxHashMap<u64, Box<[Option<NodeId>; CHUNK]>>,
}

fn place_of(address: u64) -> (u64, usize) {
    (address / CHUNK as u64, address as usize % CHUNK)
}

impl Cells {
    /// Roughly.
    pub(crate) fn bytes_used(&self) -> usize {
        self.chunks.len() * (size_of::<[Option<NodeId>; CHUNK]>() + 48)
    }

    /// The stores of up to eight bytes.
    pub(crate) fn get(&self, address: u64, width: u8) -> [Option<NodeId>; 8] {
        let mut stores = [None; 8];
        let width = usize::from(width);
        let (chunk, offset) = place_of(address);
        let here = width.min(CHUNK - offset);
        if let Some(cells) = self.chunks.get(&chunk) {
            stores[..here].copy_from_slice(&cells[offset..offset + here]);
        }
        if here < width
            && let Some(cells) = self.chunks.get(&(chunk + 1))
        {
            stores[here..width].copy_from_slice(&cells[..width - here]);
        }
        stores
    }

    pub(crate) fn set(&mut self, address: u64, width: u8, store: NodeId) {
        let (mut chunk, mut offset) = place_of(address);
        let mut left = usize::from(width);
        while left > 0 {
            let here = left.min(CHUNK - offset);
            let cells = self
                .chunks
                .entry(chunk)
                .or_insert_with(|| Box::new([None; CHUNK]));
            cells[offset..offset + here].fill(Some(store));
            (chunk, offset, left) = (chunk + 1, 0, left - here);
        }
    }

    pub(crate) fn forget(&mut self, range: Range<u64>) {
        for (chunk, cells) in &mut self.chunks {
            for (address, cell) in (chunk * CHUNK as u64..=u64::MAX).zip(cells.iter_mut()) {
                if range.contains(&address) {
                    *cell = None;
                }
            }
        }
    }

    /// What memory holds once the stores from `since` on have been made. `older` gives what it
    /// holds without them, and is asked only if need be.
    pub(crate) fn value(
        &self,
        graph: &Graph,
        (address, width): (u64, u8),
        since: NodeId,
        older: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        let stores = self.get(address, width);
        let stores = &stores[..usize::from(width)];
        let is_recent = |store: &Option<NodeId>| store.is_some_and(|store| store >= since);
        let mut value = 0;
        if !stores.iter().all(is_recent) {
            value = older()?;
        }
        for (byte, store) in (0..).zip(stores) {
            if let Some(store) = *store
                && store >= since
            {
                let bits = graph[store].stored_bytes(address.wrapping_add(byte), 1)?;
                value = value & !(0xff << (8 * byte)) | bits << (8 * byte);
            }
        }
        Some(value)
    }

    /// The node of what is read at an address. A store counts only while its value is still there.
    pub(crate) fn node(
        &self,
        graph: &mut Graph,
        (address, width): (u64, u8),
        value: Option<u64>,
    ) -> Option<NodeId> {
        let stores = self.get(address, width);
        let first = stores[0];
        if stores[..usize::from(width)]
            .iter()
            .all(|&store| store == first)
        {
            let store = first?;
            if graph[store].stored_bytes(address, width) != value {
                return None;
            }
            let offset = address.wrapping_sub(graph[store].address);
            return graph.part(store, offset as u8, width);
        }
        if width != 8 {
            return None;
        }
        let halves = [0, 4].map(|offset: u8| {
            let half = value.map(|value| value >> (8 * offset) & 0xffff_ffff);
            let place = (address.wrapping_add(offset.into()), 4);
            Tracked::new(half, self.node(graph, place, half))
        });
        graph.join(halves).node
    }
}
