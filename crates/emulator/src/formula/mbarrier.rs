//! The state of an `mbarrier`, which lives in 8 bytes of shared memory. Its layout is opaque to
//! programs, so this one is our own.

use crate::lanes::{low_bits, predicate_bits};

const COUNT_BITS: u32 = 20;

#[derive(Clone, Copy)]
pub(super) struct BarrierState {
    /// How many arrivals the present phase still waits for.
    pending: u64,
    /// How many each phase waits for.
    expected: u64,
    is_odd_phase: bool,
}

impl BarrierState {
    pub(super) fn from_bits(bits: u64) -> Self {
        Self {
            pending: bits & low_bits(COUNT_BITS),
            expected: bits >> COUNT_BITS & low_bits(COUNT_BITS),
            is_odd_phase: bits >> 63 == 1,
        }
    }

    pub(super) fn bits(self) -> u64 {
        u64::from(self.is_odd_phase) << 63 | self.expected << COUNT_BITS | self.pending
    }

    /// Threads that leave are not waited for in later phases.
    pub(super) fn after_arrivals(mut self, count: u64, they_leave: bool) -> Self {
        if they_leave {
            self.expected = self.expected.saturating_sub(count);
        }
        self.pending = self.pending.saturating_sub(count);
        if self.pending == 0 {
            self.pending = self.expected;
            self.is_odd_phase = !self.is_odd_phase;
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BarrierFormula {
    /// Of a count.
    InitialState,
    /// Of the present state and an earlier one: whether that one's phase is over.
    HasPassedState,
    /// The same, of the present state and a phase's parity.
    HasPassedParity,
    /// Of a state.
    PendingCount,
}

impl BarrierFormula {
    pub(super) fn evaluate(self, a: u64, b: u64) -> u64 {
        let state = BarrierState::from_bits(a);
        match self {
            Self::InitialState => BarrierState {
                pending: state.pending,
                expected: state.pending,
                is_odd_phase: false,
            }
            .bits(),
            Self::HasPassedState => {
                predicate_bits(state.is_odd_phase != BarrierState::from_bits(b).is_odd_phase)
            }
            Self::HasPassedParity => predicate_bits(state.is_odd_phase != (b % 2 == 1)),
            Self::PendingCount => state.pending,
        }
    }
}
