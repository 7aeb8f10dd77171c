//! Sums up what the program wrote, so that it can be kept and compared.

use super::forms::type_names;
use super::operands::{CASES, EDGES};

/// How many of an approximate instruction's results for random operands are kept.
const RANDOM_SAMPLES: usize = 24;

/// A line for each form: `= HASH` of all its results, or for an approximate one `~` and some of
/// their values.
pub fn summary(forms: &[String], output: &[u8]) -> String {
    let (words, _) = output.as_chunks();
    let all_results: Vec<_> = words.iter().copied().map(u64::from_le_bytes).collect();
    let mut text = String::new();
    for (form, results) in forms.iter().zip(all_results.chunks(CASES)) {
        text += &if form.contains("approx") || form.contains("full") {
            format!("{form} ~ {}\n", samples(form, results))
        } else {
            format!("{form} = {:016x}\n", hash(results))
        };
    }
    text
}

fn hash(results: &[u64]) -> u64 {
    let mut hash = 0u64;
    for result in results {
        hash = (hash.rotate_left(23) ^ result).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    hash
}

fn samples(form: &str, results: &[u64]) -> String {
    let type_name = type_names(form).pop().unwrap_or_default();
    let mut samples = Vec::new();
    for (case, &bits) in results.iter().enumerate() {
        // This step comes to each edge value once.
        if case.is_multiple_of(EDGES + 1) || case >= CASES - RANDOM_SAMPLES {
            samples.push(format!("{:.7e}", float_value(type_name, bits)));
        }
    }
    samples.join(" ")
}

fn float_value(type_name: &str, bits: u64) -> f64 {
    let single = |bits: u64| f64::from(f32::from_bits(bits as u32));
    match type_name {
        "f64" => f64::from_bits(bits),
        "bf16" => single(bits << 16),
        "f16" => match bits & 0x7fff {
            0x7c00 => f64::INFINITY,
            0x7c01.. => f64::NAN,
            // Read as a 32-bit float's, its exponent is too small by the difference of the biases.
            magnitude => single((bits & 0x8000) << 16 | magnitude << 13) * 2f64.powi(127 - 15),
        },
        _ => single(bits),
    }
}
