//! Floating-point arithmetic in any format and rounding mode, for what the processor can't do.
//!
//! Every format's values are also `f64` values, so operands are given that way. An operation gives
//! an [`Exact`] result, which a [`FloatFormat`] then rounds.

mod exact;
mod format;
mod tiny;

pub(crate) use exact::{Exact, Rounding};
pub(crate) use format::FloatFormat;
pub(crate) use tiny::TinyFormat;

#[cfg(test)]
mod tests {
    use proptest::num::f64::ANY;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::FloatFormat::{Double, Single};
    use super::Rounding::Nearest;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            cases: 20_000,
            ..Default::default()
        })]

        #[test]
        fn rounding_to_nearest_agrees_with_the_processor(a in ANY, b in ANY, c in ANY) {
            let pairs = [
                (Exact::from(a).plus(b, Nearest), a + b),
                (Exact::product(a, b).plus(c, Nearest), a.mul_add(b, c)),
                (Exact::product(a, b).plus(-(a * b), Nearest), a.mul_add(b, -(a * b))),
                (Exact::quotient(a, b), a / b),
                (Exact::root(a), a.sqrt()),
            ];
            for (exact, native) in pairs {
                let expected = if native.is_nan() { Double.nan() } else { native.to_bits() };
                prop_assert_eq!(Double.round(exact, Nearest), expected);
            }
            if !a.is_nan() {
                prop_assert_eq!(Single.round(a.into(), Nearest), u64::from((a as f32).to_bits()));
            }
        }
    }
}
