//! Decides at a launch, from its sizes and arguments, that a kernel can't leave its blocks and so
//! needs no checks.
//!
//! A proof is a straight line of steps, each of which gives the range of a number over all threads
//! and all turns of all loops. A range may be too wide, never too narrow.

mod range;
mod steps;

pub use range::ValueRange;
pub use steps::{Order, ProofStep, RangeOperation, Relation, StepIndex};

pub const STEPS: usize = 512;

/// What a proof may ask of a launch.
pub trait ProofLaunch {
    /// See [`ProofStep::BLOCK`].
    fn size(&self, index: u8) -> u64;
    fn parameter(&self, index: u8, offset: u16, bytes: u8) -> u64;
    fn bounds(&self, root: u8) -> [u64; 2];
}

/// `ranges` is room to work in.
pub fn holds(
    steps: &[[u64; 2]],
    launch: &impl ProofLaunch,
    ranges: &mut [ValueRange; STEPS],
) -> bool {
    for (position, &step) in steps.iter().enumerate() {
        let earlier = |index: StepIndex| ranges[usize::from(index) % STEPS];
        ranges[position % STEPS] = match ProofStep::from_words(step) {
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
            } => {
                let address = earlier(address);
                if !address.lies_between(earlier(low), earlier(high), zeros.into()) {
                    return false;
                }
                address
            }
        };
    }
    steps.len() <= STEPS
}
