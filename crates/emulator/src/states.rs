//! Keeps the states of device memory's bytes through copies and fills.

use std::ops::Range;

use cuwhy_cuda::Address;
use cuwhy_evidence::UnsetSource;

use crate::memory::{DeviceMemory, MemoryBlock};
use crate::os::Pages;
use crate::watch::{ByteState, UnsetOrigin, UnsetOrigins};

/// Tells the origins that copies make from those of kernels.
const COPIED: u64 = 1 << 63;

/// One byte for each of a block's. It holds the difference from a state for the whole block, so
/// that it takes no memory while all bytes are alike.
pub(crate) struct BlockStates {
    pub pages: Pages,
    pub usual: ByteState,
}

/// Whole words that are not set, by their offsets in what was asked about.
#[derive(Clone, Debug)]
pub struct UnsetRun {
    pub offsets: Range<u64>,
    /// A kernel has stored them, and made them from what was unset.
    pub is_computed: bool,
}

impl MemoryBlock {
    /// Each is still to be combined with the usual state.
    fn differences(&mut self, address: u64, length: u64) -> Option<(&mut [u8], ByteState)> {
        let first = address.checked_sub(self.start)? as usize;
        let states = self.states.as_mut()?;
        Some((
            states
                .pages
                .bytes()
                .get_mut(first..first.checked_add(length as usize)?)?,
            states.usual,
        ))
    }

    pub(crate) fn mark(&mut self, address: u64, length: u64, state: ByteState) {
        if let Some(states) = &mut self.states
            && (address, length) == (self.start, self.size)
        {
            let mapped = states.pages.bytes().len();
            if states.pages.discard(0, mapped) {
                states.usual = state;
                return;
            }
        }
        if let Some((differences, usual)) = self.differences(address, length) {
            differences.fill(state.0 ^ usual.0);
        }
    }

    fn source_at(&self, address: u64) -> UnsetSource {
        UnsetSource {
            address: Address(address),
            stretch: Some(self.window().unset_stretch(address)),
            ..UnsetSource::default()
        }
    }
}

impl DeviceMemory {
    pub(crate) fn mark(&mut self, address: u64, length: u64, state: ByteState) {
        if let Some(block) = self.containing_mut(address) {
            block.mark(address, length, state);
        }
    }

    /// `None` if all are set. In the copy, an unset byte still names the block that it came from.
    pub(crate) fn states_to_copy(
        &mut self,
        from: u64,
        length: u64,
        origins: &UnsetOrigins,
    ) -> Option<Vec<u8>> {
        let block = self.containing_mut(from)?;
        let (differences, usual) = block.differences(from, length)?;
        let set = ByteState::SET.0 ^ usual.0;
        if differences.iter().fold(0, |all, byte| all | (byte ^ set)) == 0 {
            return None;
        }
        let mut states: Vec<u8> = differences.iter().map(|byte| byte ^ usual.0).collect();
        if let Some(first) = states.iter().position(|&state| state == ByteState::UNSET.0) {
            let describe = || UnsetOrigin::Memory(block.source_at(from + first as u64));
            let origin = origins.state_for(COPIED | u64::from(block.site), describe);
            for state in states
                .iter_mut()
                .filter(|state| **state == ByteState::UNSET.0)
            {
                *state = origin.0;
            }
        }
        Some(states)
    }

    pub(crate) fn put_states(&mut self, to: u64, states: &[u8]) -> Option<()> {
        let (differences, usual) = self
            .containing_mut(to)?
            .differences(to, states.len() as u64)?;
        for (difference, state) in differences.iter_mut().zip(states) {
            *difference = state ^ usual.0;
        }
        Some(())
    }

    /// What a kernel has computed comes before what is merely left as it was, which may be padding.
    pub(crate) fn first_unset(
        &mut self,
        from: u64,
        length: u64,
        origins: &UnsetOrigins,
    ) -> Option<(UnsetRun, UnsetSource)> {
        let block = self.containing_mut(from)?;
        let (differences, usual) = block.differences(from, length)?;
        let skipped = (from.next_multiple_of(4) - from) as usize;
        let (words, _) = differences.get(skipped..)?.as_chunks::<4>();
        let state_of = |word: &[u8; 4]| {
            let state = ByteState(word[0] ^ usual.0);
            (*word == [word[0]; 4] && state.0 < ByteState::UNKNOWN.0).then_some(state)
        };
        let first = words.iter().position(|word| state_of(word).is_some())?;
        let is_made =
            |word: &[u8; 4]| state_of(word).is_some_and(|state| state != ByteState::UNSET);
        let first = words[first..]
            .iter()
            .position(is_made)
            .map_or(first, |further| first + further);
        let state = state_of(&words[first])?;
        let count = words[first..]
            .iter()
            .take_while(|word| state_of(word).is_some())
            .count();
        let start = (skipped + 4 * first) as u64;
        let source = match origins.get(state) {
            Some(UnsetOrigin::Memory(source)) => source,
            // That has been told when it was stored.
            Some(UnsetOrigin::Shuffle(_)) => return None,
            None => block.source_at(from + start),
        };
        let run = UnsetRun {
            offsets: start..start + 4 * count as u64,
            is_computed: !source.read.0.is_empty(),
        };
        Some((run, source))
    }
}
