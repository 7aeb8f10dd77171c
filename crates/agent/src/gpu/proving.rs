//! Finds the bounds of a launch's pointers, and how much of the kernel's proof holds with them.

use core::mem::MaybeUninit;

use cuwhy_abi::Word;
use cuwhy_abi::kernels::{Extra, ROOTS};
use cuwhy_abi::proof::{self, ProofParts};
use cuwhy_cuda::Address;
use cuwhy_cuda::effect::LaunchShape;

use super::lock::Locked;
use super::parameters::{Parameters, shape_words};
use super::reach::Reach;
use super::table;
use crate::hash;
use crate::ledger::LEDGER;
use crate::pools::table::PieceSlot;

const OUTCOME_BITS: u32 = 12;

/// What proofs have given, since most launches repeat an earlier one.
static OUTCOMES: [KnownOutcome; 1 << OUTCOME_BITS] = [const {
    KnownOutcome {
        failed: Word::zero(),
        check: Word::zero(),
    }
}; _];

struct KnownOutcome {
    failed: Word,
    /// Made from that and the fingerprint, so that a pair that two threads have torn never matches.
    check: Word,
}

/// Most kernels have few pointers, so only the places that are used are ever written.
pub(super) struct PointerBounds {
    reaches: [MaybeUninit<Reach>; ROOTS],
    count: usize,
    parameter: MaybeUninit<Extra>,
}

impl PointerBounds {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            reaches: [const { MaybeUninit::uninit() }; _],
            count: 0,
            parameter: MaybeUninit::uninit(),
        }
    }

    #[inline(always)]
    fn reaches(&self) -> &[Reach] {
        let used = self.reaches.get(..self.count).unwrap_or_default();
        // SAFETY: that many have been written.
        unsafe { used.assume_init_ref() }
    }

    pub(super) fn has_doubts(&self) -> bool {
        self.reaches().iter().any(|reach| reach.is_in_doubt)
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = &'static PieceSlot> {
        self.reaches().iter().filter_map(|reach| reach.piece)
    }

    /// The address of the parameter that a checked copy adds.
    pub(super) fn as_parameter(&mut self, launch: u64) -> Address {
        let mut added = Extra {
            launch,
            doubts: 0,
            bounds: [[0; 2]; ROOTS],
        };
        for (index, (place, reach)) in added.bounds.iter_mut().zip(self.reaches()).enumerate() {
            *place = reach.with_block_before();
            added.doubts |= u64::from(reach.is_in_doubt) << index;
        }
        Address::of(self.parameter.write(added))
    }

    /// Returns the parts of the proof that fail.
    #[inline(always)]
    pub(super) fn find_and_prove(
        &mut self,
        shape: &LaunchShape,
        parameters: &Parameters,
    ) -> ProofParts {
        let answer = &parameters.plan.answer;
        let pointers = answer.roots().iter().map(|&root| parameters.pointer(root));
        self.count = Reach::of_each(pointers, answer.takes_arrays != 0, &mut self.reaches);
        let mut inputs = ProofInputs {
            shape: shape_words(shape),
            parameters,
            reaches: self.reaches(),
            includes_blocks_before: false,
        };
        let failed = inputs.failed_parts();
        if failed == ProofParts::NONE || answer.has_copies == 0 {
            return failed;
        }

        let mut reaches = self.reaches().iter();
        let is_between_blocks = reaches.any(|reach| reach.block_before.is_some());
        if is_between_blocks || answer.needs_table != 0 && table::have_blocks_touched() {
            LEDGER.launches_between_blocks.bump();
        }
        if !is_between_blocks {
            return failed;
        }
        inputs.includes_blocks_before = true;
        failed.intersection(inputs.failed_parts())
    }
}

/// What a proof may ask about a launch.
struct ProofInputs<'a> {
    shape: [u64; 7],
    parameters: &'a Parameters,
    reaches: &'a [Reach],
    includes_blocks_before: bool,
}

impl proof::ProofLaunch for ProofInputs<'_> {
    #[inline(always)]
    fn size(&self, index: u8) -> u64 {
        self.shape.get(usize::from(index)).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn parameter(&self, index: u8, offset: u16, bytes: u8) -> u64 {
        self.parameters
            .value(index.into(), offset.into(), bytes.into())
    }

    #[inline(always)]
    fn bounds(&self, root: u8) -> [u64; 2] {
        match self.reaches.get(usize::from(root)) {
            Some(reach) if self.includes_blocks_before => reach.with_block_before(),
            Some(reach) => reach.bounds,
            None => [0, 0],
        }
    }
}

impl ProofInputs<'_> {
    fn failed_parts(&self) -> ProofParts {
        let answer = &self.parameters.plan.answer;
        if answer.proof.is_null() {
            return ProofParts::ALL;
        }
        let first_step = answer.proof.0 as *const [u64; 2];
        // SAFETY: the supervisor put that many steps there, in a mapping that stays.
        let steps = unsafe { core::slice::from_raw_parts(first_step, answer.proof_steps as usize) };
        let fingerprint = proof::fingerprint(answer.proof.0, steps, self);
        let known = &OUTCOMES[hash::place(fingerprint, OUTCOME_BITS)];
        let failed = known.failed.get();
        if known.check.get() == proof::mix(fingerprint, failed) {
            return ProofParts(failed);
        }
        let failed = self.evaluate(steps);
        known.failed.set(failed.0);
        known.check.set(proof::mix(fingerprint, failed.0));
        failed
    }

    #[inline(never)]
    fn evaluate(&self, steps: &[[u64; 2]]) -> ProofParts {
        // SAFETY: zeros are valid ranges.
        static RANGES: Locked<[proof::ValueRange; proof::STEPS]> = unsafe { core::mem::zeroed() };
        RANGES.with(|ranges| proof::failed_parts(steps, self, ranges))
    }
}
