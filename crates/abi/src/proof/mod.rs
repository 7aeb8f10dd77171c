//! Decides at a launch, from its sizes and arguments, that a kernel can't leave its blocks and so
//! needs no checks.
//!
//! A proof is a straight line of steps, each of which gives the range of a number over all threads
//! and all turns of all loops. A range may be too wide, never too narrow. Its requirements are
//! sorted into parts, and only the accesses of a part that fails need checks.

mod parts;
mod range;
mod steps;

pub use parts::{ProofPart, ProofParts};
pub use range::ValueRange;
pub use steps::{Order, ProofStep, RangeOperation, Relation, StepIndex};

pub const STEPS: usize = 1 << 15;

/// What a proof may ask of a launch.
pub trait ProofLaunch {
    /// See [`ProofStep::BLOCK`].
    fn size(&self, index: u8) -> u64;
    fn parameter(&self, index: u8, offset: u16, bytes: u8) -> u64;
    fn bounds(&self, root: u8) -> [u64; 2];
}

/// A number that two launches share only if the proof gives them the same result.
#[inline(always)]
pub fn fingerprint(seed: u64, steps: &[[u64; 2]], launch: &impl ProofLaunch) -> u64 {
    let mut hash = seed;
    for &step in steps {
        let input = match ProofStep::from_words(step) {
            ProofStep::Size(index) | ProofStep::Index(index) => launch.size(index),
            ProofStep::Parameter {
                index,
                offset,
                bytes,
            } => launch.parameter(index, offset, bytes),
            ProofStep::Bound { root, side } => launch.bounds(root)[usize::from(side) % 2],
            // The inputs come first.
            _ => break,
        };
        hash = mix(hash, input);
    }
    mix(hash, seed)
}

/// Each bit of the result depends on all bits of both.
#[inline(always)]
pub fn mix(hash: u64, input: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = u128::from(hash ^ input ^ ODD.rotate_left(32)) * u128::from(ODD);
    product as u64 ^ (product >> 64) as u64
}

/// `ranges` is room to work in, with a place for each step.
pub fn failed_parts(
    steps: &[[u64; 2]],
    launch: &impl ProofLaunch,
    ranges: &mut [ValueRange],
) -> ProofParts {
    if steps.len() > ranges.len() {
        return ProofParts::ALL;
    }
    let mut failed = ProofParts::NONE;
    for (position, &step) in steps.iter().enumerate() {
        let earlier = |index: StepIndex| {
            let known = ranges.get(usize::from(index));
            known.copied().unwrap_or(ValueRange::ANY)
        };
        ranges[position] = match ProofStep::from_words(step) {
            ProofStep::Unknown => ValueRange::ANY,
            ProofStep::Constant(value) => ValueRange::point(value),
            ProofStep::Size(index) => ValueRange::point(launch.size(index) as i64),
            ProofStep::Index(index) => {
                ValueRange::up_to(launch.size(index).saturating_sub(1) as i64)
            }
            ProofStep::Parameter {
                index,
                offset,
                bytes,
            } => ValueRange::point(launch.parameter(index, offset, bytes) as i64),
            ProofStep::Bound { root, side } => {
                ValueRange::point(launch.bounds(root)[usize::from(side) % 2] as i64)
            }
            ProofStep::Apply(operation, left, right) => {
                let result = earlier(left).apply(operation, earlier(right));
                result.unwrap_or(ValueRange::ANY)
            }
            ProofStep::Signed(value, bits) => earlier(value).as_signed(bits),
            ProofStep::Unsigned(value, bits) => earlier(value).as_unsigned(bits),
            ProofStep::Where(value, relation, other) => {
                earlier(value).restrict(relation, earlier(other))
            }
            ProofStep::Turns {
                first,
                step,
                relation,
                bound,
            } => {
                let turns =
                    ValueRange::turns(earlier(first), earlier(step), relation, earlier(bound));
                turns.unwrap_or(ValueRange::up_to(i64::MAX))
            }
            ProofStep::Require {
                address,
                low,
                high,
                zeros,
                part,
            } => {
                let address = earlier(address);
                if !address.lies_between(earlier(low), earlier(high), zeros.into()) {
                    failed = failed.with(part);
                }
                address
            }
        };
    }
    failed
}
