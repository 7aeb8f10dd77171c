//! The latest results, which registers still hold. They are in their rows too, but a value takes several times as
//! long to come back from there as an operation does.

use iced_x86::Code::VEX_Vmovdqu_ymm_ymmm256;
use iced_x86::Register::{self, R11, YMM8};

use super::arithmetic::write_flushing;
use super::assembler::{Assembler, emit, in_row};
use crate::lanes::{LANES, Slot};

/// It holds [`Held::first_lane`].
pub(super) const FIRST_LANE: Register = R11;

/// Four vector registers, which can hold a narrow row.
#[derive(Clone, Copy)]
pub(super) struct Bank(usize);

impl Bank {
    pub(super) fn register(self, lane: usize) -> Register {
        YMM8 + (4 * self.0 + lane / 8) as u32
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    /// By bank.
    rows: [Option<Slot>; 2],
    newest: usize,
    pub first_lane: Option<Slot>,
    /// Whether the processor is flushing subnormal floats, if that is known.
    pub flushes: Option<bool>,
}

impl Held {
    pub(super) fn bank_of(&self, slot: Slot) -> Option<Bank> {
        self.rows
            .iter()
            .position(|row| *row == Some(slot))
            .map(Bank)
    }

    pub(super) fn forget(&mut self, slot: Slot) {
        for row in self.rows.iter_mut().chain([&mut self.first_lane]) {
            row.take_if(|row| *row == slot);
        }
    }

    /// Empties a bank for other uses.
    pub(super) fn lend(&mut self) -> Bank {
        let older = 1 - self.newest;
        self.rows[older] = None;
        Bank(older)
    }

    /// The caller fills the bank. It must be done with a borrowed one by then.
    pub(super) fn claim(&mut self, slot: Slot) -> Option<Bank> {
        self.forget(slot);
        if slot.is_wide {
            return None;
        }
        self.newest = 1 - self.newest;
        self.rows[self.newest] = Some(slot);
        Some(Bank(self.newest))
    }

    /// For code that is entered again, with the registers lost.
    pub(super) fn write_reloads(&self, out: &mut Assembler) {
        if let Some(flushes) = self.flushes {
            write_flushing(out, flushes);
        }
        for (bank, row) in self.rows.into_iter().enumerate() {
            for (slot, lane) in row
                .into_iter()
                .flat_map(|slot| (0..LANES).step_by(8).map(move |lane| (slot, lane)))
            {
                emit!(
                    out,
                    VEX_Vmovdqu_ymm_ymmm256,
                    Bank(bank).register(lane),
                    in_row(slot, lane)
                );
            }
        }
    }
}
