//! The prover against the emulator, on seeded random kernels: what is proved never faults.
//!
//! Each launch is given the least memory with which its proof holds, so that a range that is too
//! narrow by one byte shows.
#![cfg(test)]

#[path = "../common/mod.rs"]
mod common;
mod kernels;

use common::{Program, fatbin};
use cuwhy_abi::proof::{self, ProofLaunch, ProofParts, ValueRange};
use cuwhy_emulator::Step;
use cuwhy_evidence::Problem;
use cuwhy_ptx::rewrite::{Variant, rewrite};
use kernels::{Dice, RandomKernel};

const KERNELS: u64 = 6000;
const LAUNCHES_OF_EACH: usize = 3;
/// The most that is tried on either side of the pointer, and as dynamic shared memory.
const MOST_BYTES: u64 = 1 << 15;

#[derive(Clone, Copy, Debug)]
struct RandomLaunch {
    grid: [u64; 2],
    block: [u64; 2],
    /// Two 32-bit numbers, and one of 64 bits.
    numbers: [u64; 3],
    /// Where the block of global memory starts.
    start: u64,
    /// The bytes of that block before the pointer, and from the pointer on.
    before: u64,
    after: u64,
    dynamic_shared: u64,
}

impl ProofLaunch for RandomLaunch {
    fn size(&self, index: u8) -> u64 {
        let ([columns, rows], [width, height]) = (self.grid, self.block);
        [columns, rows, 1, width, height, 1, self.dynamic_shared][usize::from(index)]
    }

    fn parameter(&self, index: u8, _offset: u16, _bytes: u8) -> u64 {
        match index {
            0 => self.start + self.before,
            _ => self.numbers[usize::from(index) - 1],
        }
    }

    fn bounds(&self, _root: u8) -> [u64; 2] {
        [self.start, self.start + self.before + self.after]
    }
}

impl RandomLaunch {
    fn new(dice: &mut Dice) -> Self {
        let narrow = |dice: &mut Dice| u64::from(dice.number(32) as u32);
        Self {
            grid: [dice.pick(&[1, 1, 2, 3]), dice.pick(&[1, 1, 1, 2])],
            block: [dice.pick(&[1, 2, 7, 16, 32, 33]), dice.pick(&[1, 1, 1, 3])],
            numbers: [narrow(dice), narrow(dice), dice.number(64) as u64],
            start: 1 << 40,
            before: MOST_BYTES,
            after: MOST_BYTES,
            dynamic_shared: MOST_BYTES,
        }
    }

    fn is_proved(&self, steps: &[[u64; 2]]) -> bool {
        let mut ranges = vec![ValueRange::NONE; steps.len()];
        proof::failed_parts(steps, self, &mut ranges) == ProofParts::NONE
    }

    /// Lowers one of its sizes, in multiples of `unit`, for as long as the proof holds.
    fn tighten(&mut self, steps: &[[u64; 2]], unit: u64, size: fn(&mut Self) -> &mut u64) {
        let (mut too_few, mut enough) = (0, *size(self) / unit);
        while too_few < enough {
            let middle = too_few.midpoint(enough);
            *size(self) = middle * unit;
            if self.is_proved(steps) {
                enough = middle;
            } else {
                too_few = middle + 1;
            }
        }
        *size(self) = enough * unit;
    }

    /// Runs it in the emulator, which chooses `start`.
    fn faults(&mut self, text: &str) -> bool {
        let mut program = Program::default();
        program.host.is_patient = true;
        self.start = program.allocate((self.before + self.after).max(1));
        let wrapper = program.wrap(&fatbin(text.as_bytes()));
        let kernel = program.register("__cudaRegisterFunction", wrapper, "main");
        let pointers =
            [0, 1, 2, 3].map(|index| program.store_words(&[self.parameter(index, 0, 8)]));
        let pointers = program.store_words(&pointers);
        let [grid, block] = [self.grid, self.block].map(|[x, y]| y << 32 | x);
        let arguments = [kernel, grid, 1, block, 1, pointers, self.dynamic_shared];
        let step = program.call("cudaLaunchKernel", &arguments);

        // These kernels race freely, which stops nothing.
        let mut faults = program
            .host
            .incidents
            .drain(..)
            .filter_map(|incident| incident.fault);
        let fault =
            faults.find(|fault| !matches!(fault.problem, Problem::Race(_) | Problem::Unset { .. }));
        match fault.map(|fault| fault.problem) {
            Some(Problem::Access(_) | Problem::Trap) => true,
            None if matches!(step, Step::Return(0)) => false,
            other => panic!("{step:?} and {other:?} from {self:?} of\n{text}"),
        }
    }
}

#[derive(Debug, Default)]
struct LaunchCounts {
    all: usize,
    proved: usize,
    proved_with_loops: usize,
    /// Proved, and faulting with one byte less.
    tight: usize,
    faulting: usize,
}

#[test]
fn what_is_proved_never_faults() {
    let mut counts = LaunchCounts::default();
    for seed in 0..KERNELS {
        let mut dice = Dice::new(seed);
        let RandomKernel { text, has_loop } = RandomKernel::new(&mut dice);
        let module = cuwhy_ptx::parse(&text).unwrap();
        let proof = rewrite(&[module], "main", Variant::default())
            .unwrap()
            .proof;
        for _ in 0..LAUNCHES_OF_EACH {
            counts.all += 1;
            let mut launch = RandomLaunch::new(&mut dice);
            let Some(steps) = proof.as_ref().filter(|steps| launch.is_proved(steps)) else {
                counts.faulting += usize::from(launch.faults(&text));
                continue;
            };
            // The pointer keeps the alignment of the widest access.
            launch.tighten(steps, 16, |launch| &mut launch.before);
            launch.tighten(steps, 1, |launch| &mut launch.after);
            launch.tighten(steps, 1, |launch| &mut launch.dynamic_shared);
            let faults = launch.faults(&text);
            // It is asked again, now that the block's real address is known.
            if !launch.is_proved(steps) {
                continue;
            }
            assert!(
                !faults,
                "seed {seed} is proved, and faults: {launch:?}\n{text}"
            );
            counts.proved += 1;
            counts.proved_with_loops += usize::from(has_loop);

            launch.after = launch.after.saturating_sub(1);
            launch.dynamic_shared = launch.dynamic_shared.saturating_sub(1);
            counts.tight += usize::from(launch.faults(&text));
        }
    }
    println!("{counts:?}");
    assert!(counts.proved > counts.all / 4, "{counts:?}");
    assert!(counts.proved_with_loops > counts.all / 10, "{counts:?}");
    assert!(counts.tight > counts.all / 8, "{counts:?}");
    assert!(counts.faulting > counts.all / 8, "{counts:?}");
}
