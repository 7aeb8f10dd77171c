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
    for (start, opening) in [("", "{"), ("mov.b32 a, ", "{"), ("mov.b32 a, ", "-")] {
        let text = format!(".entry main() {{ {start}{}", opening.repeat(100_000));
        let (step, _) = run_main(&fatbin(text.as_bytes()));
        assert!(matches!(step, Step::Abandon(reason) if reason.contains("64 deep")));
    }
}

/// A launch succeeds, is refused with one of CUDA's errors, or stops the run with a reason.
fn is_answered(fatbin: &[u8]) -> bool {
    let (step, _) = run_main(fatbin);
    match step {
        Step::Return(error) => error < 1000,
        Step::Abandon(reason) => !reason.is_empty(),
        Step::EndRun => true,
        _ => false,
    }
}

/// Replaces one of the sample's words, with an odd one or else with another of its own.
#[derive(Clone, Debug)]
struct WordEdit {
    target: Index,
    source: Index,
    odd_word: Option<&'static str>,
}

fn word_edit() -> impl Strategy<Value = WordEdit> {
    let numbers = ["0", "3", "-1", "64", "4294967296", "9223372036854775807"];
    let others = ["_", "b128", "u8", "f64", "pred", "v4", ""];
    let odd_word = prop::option::weighted(0.3, select([&numbers[..], &others].concat()));
    (any::<Index>(), any::<Index>(), odd_word).prop_map(|(target, source, odd_word)| WordEdit {
        target,
        source,
        odd_word,
    })
}

fn edited_sample(edits: &[WordEdit]) -> String {
    let pieces = SAMPLE.split_inclusive([' ', ',', ';', '.', '[', ']', '+', '\n']);
    let (mut words, marks): (Vec<_>, Vec<_>) =
        pieces.map(|piece| piece.split_at(piece.len() - 1)).unzip();
    let mut places: Vec<_> = (0..words.len()).collect();
    places.retain(|&place| !words[place].is_empty());
    for edit in edits {
        let target = *edit.target.get(&places);
        // A word is likeliest to still parse in the place of one that starts alike.
        let mut alike: Vec<_> = places.iter().map(|&place| words[place]).collect();
        alike.retain(|word| word.get(..1) == words[target].get(..1));
        words[target] = edit.odd_word.unwrap_or(edit.source.get::<&str>(&alike));
    }
    let pairs = words.into_iter().zip(marks);
    pairs.flat_map(|(word, mark)| [word, mark]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 4000,
        ..Default::default()
    })]

    #[test]
    fn words_of_the_ptx_are_replaced(edits in prop::collection::vec(word_edit(), 1..4)) {
        prop_assert!(is_answered(&fatbin(edited_sample(&edits).as_bytes())));
    }

    #[test]
    fn bytes_of_the_container_are_replaced(
        edits in prop::collection::vec((0..80usize, any::<u8>()), 1..4),
        kept in any::<Index>(),
    ) {
        let mut bytes = fatbin(SAMPLE.as_bytes());
        for (position, byte) in edits {
            bytes[position] = byte;
        }
        bytes.truncate(kept.index(2 * bytes.len()));
        prop_assert!(is_answered(&bytes));
    }
}
