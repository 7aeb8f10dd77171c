//! What following may cost. Work is counted and not timed, so a short run always gets one trail.

use std::time::Instant;

/// In nanoseconds, as measured on two virtual cores.
pub(super) mod cost {
    pub(crate) const INSTRUCTION: u64 = 120;
    pub(crate) const LIFTING: u64 = 500;
    pub(crate) const STOP: u64 = 30_000;
    pub(crate) const SCOUTING: u64 = 60;
    /// These two are for finding a pointer's owner.
    pub(crate) const LEDGER: u64 = 4_000;
    pub(crate) const VARIABLES: u64 = 100_000;
}

/// The rest of the promised 100 ms is for cuwhy's own start, and for slower machines.
const ALLOWANCE: u64 = 45_000_000;
/// Of the run's time, one part in so many is added.
const SHARE_OF_RUN: u128 = 50;
/// Once a loop has cost this, only its first turns are followed.
const LOOP_ALLOWANCE: u64 = 1_500_000;
const FIRST_TURNS: u64 = 8;
/// Scouting has its own, and half as large a share of the run.
const SCOUTING_ALLOWANCE: u64 = 16_000_000;
/// With the budget lifted, so many instructions of one loop are scouted. It may be one that never ends.
const DEEP_SCOUTING: u64 = 300_000_000;
const MEMORY: usize = 100 << 20;
const DEEP_MEMORY: usize = 4 << 30;

pub(super) struct Budget {
    pub is_lifted: bool,
    pub spent: u64,
    earned: u64,
    scouted: u64,
    /// The budget is lifted, but the nodes take so much memory that loops are skipped again.
    is_crowded: bool,
    started: Instant,
}

/// One entry into one loop.
pub(super) struct LoopAccount {
    pub turns: u64,
    spent_before: u64,
    spent_at_last_turn: u64,
    left_before: u64,
}

impl Budget {
    pub(super) fn new(is_lifted: bool) -> Self {
        Self {
            is_lifted,
            spent: 0,
            earned: 0,
            scouted: 0,
            is_crowded: false,
            started: Instant::now(),
        }
    }

    pub(super) fn pay_for_stop(&mut self) {
        self.spent += cost::STOP;
        self.earned = (self.started.elapsed().as_nanos() / SHARE_OF_RUN) as u64;
    }

    fn left(&self) -> u64 {
        (ALLOWANCE + self.earned).saturating_sub(self.spent)
    }

    /// How many instructions the next loop may be scouted for.
    pub(super) fn scouting_limit(&self) -> u64 {
        if self.is_lifted {
            return DEEP_SCOUTING;
        }
        (SCOUTING_ALLOWANCE + self.earned / 2).saturating_sub(self.scouted) / cost::SCOUTING / 2
    }

    pub(super) fn pay_for_scouting(&mut self, instructions: u64) {
        self.scouted += instructions * cost::SCOUTING;
    }

    pub(super) fn is_used_up(&mut self, memory: usize) -> bool {
        if self.is_lifted {
            self.is_crowded = memory > DEEP_MEMORY / 4;
            return memory > DEEP_MEMORY;
        }
        self.left() == 0 || memory > MEMORY
    }

    pub(super) fn open_account(&self) -> LoopAccount {
        LoopAccount {
            turns: 0,
            spent_before: self.spent,
            spent_at_last_turn: self.spent,
            left_before: self.left(),
        }
    }

    /// Charges a turn to `total`, which is what the loop has cost in all its entries. Returns
    /// whether the next turn is to be followed too.
    pub(super) fn end_turn(&self, account: &mut LoopAccount, total: &mut u64) -> bool {
        account.turns += 1;
        *total += self.spent - account.spent_at_last_turn;
        account.spent_at_last_turn = self.spent;
        let takes_too_much = self.spent - account.spent_before > account.left_before / 3;
        let is_hot = account.turns >= FIRST_TURNS && *total > LOOP_ALLOWANCE;
        if self.is_lifted {
            return !(self.is_crowded && is_hot);
        }
        !(takes_too_much || is_hot)
    }
}
