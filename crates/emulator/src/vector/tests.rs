//! Holds each vector loop against the formulas that it is chosen for.

use cuwhy_ptx::ir::{Instruction, ScalarType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::loops::LoopKind;
use super::{VectorLoop, shortcut_for};
use crate::formula::Formula;
use crate::lanes::{LANES, LaneMask, LaneRow, RegisterRows, Slot, low_bits, predicate_bits};
use crate::os::Vectors;

const INTEGERS: &str = "s16 u16 s32 u32 s64 u64";
const BITS: &str = "b16 b32 b64";
const FLOATS: &str = "f16 f32 f64 ftz.f32 sat.f32 rz.f32 rz.f64 rm.f32 rm.ftz.f32 ftz.f64";
const NUMBERS: &str = "u8 s16 u16 s32 u32 s64 u64 f16 f32 f64";
const COMPARISONS: &str = "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu";

/// The choices for each word of a mnemonic, and the number of sources. Many of these forms must be
/// left without a loop.
const FORMS: &[(&[&str], usize)] = &[
    (&["mov not", BITS], 1),
    (&["and or xor shl", BITS], 2),
    (&["selp", BITS], 3),
    (&["neg abs", INTEGERS], 1),
    (
        &["add add.sat sub min max min.relu shr div rem", INTEGERS],
        2,
    ),
    (&["add min", "s16x2"], 2),
    (&["mul", "lo hi wide", INTEGERS], 2),
    (&["mad", "lo hi wide", INTEGERS], 3),
    (&["neg abs rcp sqrt rsqrt ex2 lg2 sin cos tanh", FLOATS], 1),
    (
        &[
            "add sub mul div div.approx min max max.NaN copysign",
            FLOATS,
        ],
        2,
    ),
    (&["fma", FLOATS], 3),
    (&["setp", COMPARISONS, NUMBERS], 2),
    (&["setp", COMPARISONS, "ftz.f32 f16x2"], 2),
    (
        &[
            "cvt cvt.rz cvt.rzi cvt.rmi cvt.rpi cvt.rni cvt.rzi.ftz cvt.rmi.ftz cvt.sat cvt.sat.ftz cvt.ftz",
            NUMBERS,
            NUMBERS,
        ],
        1,
    ),
    (&["cvta cvta.to", "shared global", "u64"], 1),
];

struct ShortcutCase {
    instruction: Instruction,
    formula: Formula,
    vector_loop: VectorLoop,
    sources: Vec<Slot>,
    result: Slot,
}

fn parse(mnemonic: &str, source_count: usize) -> Instruction {
    let sources = ", 0".repeat(source_count);
    let text = format!(".entry main() {{ {mnemonic} 0{sources}; }}");
    cuwhy_ptx::parse(&text).unwrap().functions[0].instructions[0].clone()
}

fn mnemonics(words: &[&str]) -> Vec<String> {
    let (first, rest) = words.split_first().unwrap();
    let mut mnemonics: Vec<String> = first.split(' ').map(String::from).collect();
    for choices in rest {
        let extend = |start: &String| -> Vec<String> {
            let words = choices.split(' ');
            words.map(|word| format!("{start}.{word}")).collect()
        };
        mnemonics = mnemonics.iter().flat_map(extend).collect();
    }
    mnemonics
}

/// Every form, on rows of every width, for which a loop is chosen.
fn cases() -> Vec<ShortcutCase> {
    let mut cases = Vec::new();
    for &(words, source_count) in FORMS {
        for mnemonic in mnemonics(words) {
            let instruction = parse(&mnemonic, source_count);
            let formula = Formula::decode(&instruction).expect(&mnemonic);
            for widths in 0..16u32 {
                let slot = |index: u32| Slot {
                    index,
                    is_wide: (widths >> index) & 1 != 0,
                };
                let sources: Vec<_> = (0..source_count as u32).map(slot).collect();
                let result = slot(3);
                if widths & 7 < 1 << source_count
                    && let Some(vector_loop) = shortcut_for(&formula, &sources, &[result])
                {
                    cases.push(ShortcutCase {
                        instruction: instruction.clone(),
                        formula,
                        vector_loop,
                        sources,
                        result,
                    });
                }
            }
        }
    }
    cases
}

/// Small numbers, the edges of integers and floats, and any bits at all.
fn lane_bits() -> impl Strategy<Value = u64> {
    let single = prop::num::f32::ANY.prop_map(|value| u64::from(value.to_bits()));
    let double = prop::num::f64::ANY.prop_map(f64::to_bits);
    let edge = (0..64u32, -1..2i64).prop_map(|(bit, step)| (1u64 << bit).wrapping_add_signed(step));
    let small = (-2..70i64).prop_map(|value| value as u64);
    // Their products and quotients lie just about the least normal float.
    let near = (
        prop::sample::select(&[1.0, 2.0, f32::MIN_POSITIVE][..]),
        -2..3,
    )
        .prop_map(|(value, step)| u64::from(value.to_bits().wrapping_add_signed(step)));
    prop_oneof![small, edge, near, single, double, any::<u64>()].boxed()
}

impl ShortcutCase {
    /// Leaves out the junk above a short result, and which NaN a 64-bit operation passes on.
    fn meaning(&self, bits: u64) -> u64 {
        let result_type = self.instruction.modifiers.first_type().unwrap();
        match self.result.is_wide {
            true if result_type == ScalarType::F64 && f64::from_bits(bits).is_nan() => u64::MAX,
            true => bits,
            false if result_type.bits == 16 => bits & low_bits(16),
            false => bits & low_bits(32),
        }
    }

    fn check(&self, values: &[[u64; LANES]; 4], kept: LaneMask, vectors: Option<Vectors>) {
        let mut registers = RegisterRows {
            narrow: &mut values.map(|row| LaneRow {
                lanes: row.map(|bits| bits as u32),
            }),
            wide: &mut values.map(|lanes| LaneRow { lanes }),
        };
        let mut expected = Vec::new();
        for lane in LaneMask::ALL.iter() {
            if self.formula == Formula::Select {
                let predicate = values[2][lane] & 1 != 0;
                registers.set(self.sources[2], lane, predicate_bits(predicate));
            }
            let mut sources = [0; 4];
            for (value, &slot) in sources.iter_mut().zip(&self.sources) {
                *value = registers.get(slot, lane);
            }
            let [computed, ..] = self.formula.evaluate(sources);
            let before = registers.get(self.result, lane);
            expected.push(if kept.contains(lane) {
                before
            } else {
                computed
            });
        }
        self.vector_loop.run(&mut registers, kept, vectors);
        for (lane, expected) in expected.into_iter().enumerate() {
            let actual = registers.get(self.result, lane);
            assert_eq!(
                self.meaning(actual),
                self.meaning(expected),
                "{} of {:x?}",
                self.instruction.mnemonic(),
                values.map(|row| row[lane]),
            );
        }
    }
}

#[test]
fn a_predicates_true_lanes_are_found_with_and_without_vectors() {
    let mask = LaneMask::new(0x8421_f00d);
    let lanes = std::array::from_fn(|lane| predicate_bits(mask.contains(lane)) as u32);
    let row = LaneRow { lanes };
    assert_eq!(row.true_lanes(), mask);
    if let Some(vectors) = Vectors::detect() {
        assert_eq!(vectors.true_lanes(&row), mask);
    }
}

#[test]
fn every_loop_is_chosen_for_some_form() {
    let chosen: Vec<_> = cases().iter().map(|case| case.vector_loop.kind).collect();
    for kind in LoopKind::ALL {
        assert!(chosen.contains(kind), "{kind:?}");
    }
}

#[test]
fn each_loop_gives_what_its_formula_does() {
    let cases = cases();
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    };
    let rows = prop::array::uniform4(prop::array::uniform32(lane_bits()));
    let kept = prop_oneof![Just(0), any::<u32>()];
    proptest!(config, |(values in rows, kept in kept)| {
        for case in &cases {
            case.check(&values, LaneMask::new(kept), None);
            case.check(&values, LaneMask::new(kept), Vectors::detect());
        }
    });
}
