//! Whatever is wrong with a fatbin or its PTX, the emulator answers and does not panic.
#![cfg(test)]

mod common;

use common::{fatbin, run_main};
use cuwhy_emulator::Step;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const SAMPLE: &str = include_str!("sample.ptx");

#[test]
fn the_undamaged_sample_runs() {
    let (step, incidents) = run_main(&fatbin(SAMPLE.as_bytes()));
    assert!(
        matches!(step, Step::Return(0)) && incidents.is_empty(),
        "{step:?}"
    );
}

#[test]
fn deep_nesting_is_refused() {
    for opening in ["{", "mov.b32 a, {", "mov.b32 a, -"] {
        let text = format!(
            ".entry main() {{ {opening}{}",
            opening[opening.len() - 1..].repeat(100_000)
        );
        assert!(
            matches!(run_main(&fatbin(text.as_bytes())).0, Step::Abandon(reason) if reason.contains("64 deep"))
        );
    }
}

/// A launch succeeds, is refused with one of CUDA's errors, or stops the run with a reason.
fn is_an_answer(step: &Step) -> bool {
    match step {
        Step::Return(error) => *error < 1000,
        Step::Abandon(reason) => !reason.is_empty(),
        step => matches!(step, Step::EndRun),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, cases: 4000, ..Default::default() })]

    #[test]
    fn words_of_the_ptx_are_replaced(
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), prop::option::weighted(0.3, select(vec![
            "0", "3", "-1", "64", "4294967296", "9223372036854775807", "_", "b128", "u8", "f64", "pred", "v4", "",
        ]))), 1..4),
    ) {
        let mut pieces: Vec<_> = SAMPLE.split_inclusive([' ', ',', ';', '.', '[', ']', '+', '\n']).map(|it| it.split_at(it.len() - 1)).collect();
        let words: Vec<_> = (0..pieces.len()).filter(|&index| !pieces[index].0.is_empty()).collect();
        for (target, source, odd) in edits {
            // A word is likeliest to still parse in the place of one that starts alike.
            let target = *target.get(&words);
            let alike: Vec<_> = words.iter().map(|&it| pieces[it].0).filter(|it| it.get(..1) == pieces[target].0.get(..1)).collect();
            pieces[target].0 = odd.unwrap_or(alike[source.index(alike.len())]);
        }
        let text: String = pieces.into_iter().flat_map(|(word, mark)| [word, mark]).collect();
        prop_assert!(is_an_answer(&run_main(&fatbin(text.as_bytes())).0));
    }

    #[test]
    fn bytes_of_the_container_are_replaced(edits in prop::collection::vec((0..80usize, any::<u8>()), 1..4), kept in any::<Index>()) {
        let mut bytes = fatbin(SAMPLE.as_bytes());
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes.truncate(kept.index(2 * bytes.len()));
        prop_assert!(is_an_answer(&run_main(&bytes).0));
    }
}
