//! What is known of each byte of memory besides its value, and where unset values come from.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cuwhy_evidence::{KernelFault, UnsetSource};

/// Any other value is the number of an [`UnsetOrigin`], from which the byte was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByteState(pub u8);

impl ByteState {
    /// Nothing has been stored there.
    pub(crate) const UNSET: Self = Self(0);
    /// A preview does not have its value.
    pub(crate) const UNKNOWN: Self = Self(254);
    pub(crate) const SET: Self = Self(255);

    /// For eight bytes that all have it.
    pub(crate) const fn repeated(self) -> u64 {
        u64::from_le_bytes([self.0; 8])
    }
}

#[derive(Clone)]
pub(crate) enum UnsetOrigin {
    Memory(UnsetSource),
    /// It is the fault to report if the value is used.
    Shuffle(KernelFault),
}

/// One for each line that has read something unset, and each place that allocated that.
#[derive(Default)]
pub(crate) struct UnsetOrigins(Mutex<Vec<(u64, UnsetOrigin)>>);

impl UnsetOrigins {
    fn all(&self) -> MutexGuard<'_, Vec<(u64, UnsetOrigin)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// When there is no room for another, the value counts as set.
    pub(crate) fn state_for(&self, key: u64, describe: impl FnOnce() -> UnsetOrigin) -> ByteState {
        let mut all = self.all();
        let index = all.iter().position(|(known, _)| *known == key);
        let number = index.unwrap_or(all.len()) + 1;
        if number >= ByteState::UNKNOWN.0.into() {
            return ByteState::SET;
        }
        if index.is_none() {
            all.push((key, describe()));
        }
        ByteState(number as u8)
    }

    pub(crate) fn get(&self, state: ByteState) -> Option<UnsetOrigin> {
        let all = self.all();
        let (_, origin) = all.get(usize::from(state.0).checked_sub(1)?)?;
        Some(origin.clone())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.all().len() + 1 >= ByteState::UNKNOWN.0.into()
    }
}
