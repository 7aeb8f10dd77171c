//! cuRAND's generators. Their numbers have the right distributions, and are not cuRAND's own.

use std::f64::consts::TAU;

use cuwhy_cuda::effect::{Distribution, ElementType, RandomCall};
use cuwhy_cuda::{Address, Bytes, Invocation, OtherHandle, Stream};
use cuwhy_evidence::Gap;

use super::blas::append_element;
use super::library::{ArgumentReader, plain_shape, span_of};
use super::refusal::{CallRefusal, Result, unsupported};
use super::serving::Serving;
use super::work::StreamWork;
use crate::watch::ByteState;

/// `curandStatus_t`
const NOT_INITIALISED: u32 = 101;
const TYPE_ERROR: u32 = 103;
const LENGTH_NOT_MULTIPLE: u32 = 105;
/// Of `curandRngType_t`.
const PSEUDO_RANDOM: [u32; 6] = [100, 101, 121, 141, 142, 161];
const QUASI_RANDOM: std::ops::RangeInclusive<u32> = 200..=204;
const AT_A_TIME: u64 = 1 << 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Generator {
    seed: u64,
    /// How many numbers it has given.
    offset: u64,
    stream: Stream,
    is_for_host: bool,
}

pub(super) struct RandomDraw {
    generator: Generator,
    distribution: Distribution,
    element: ElementType,
    mean: f64,
    deviation: f64,
    to: Address,
    count: u64,
}

/// SplitMix64's last step.
fn scrambled(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Above 0, and at most 1, as cuRAND's are.
fn uniform(bits: u64) -> f64 {
    ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64
}

impl RandomDraw {
    fn value(&self, index: u64) -> f64 {
        let position = self.generator.offset.wrapping_add(index).wrapping_add(1);
        let bits = scrambled(
            scrambled(self.generator.seed)
                .wrapping_add(position.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        );
        let normal = || {
            let radius = (-2.0 * uniform(bits).ln()).sqrt();
            self.mean + self.deviation * radius * (TAU * uniform(scrambled(bits))).cos()
        };
        match self.distribution {
            Distribution::Bits => (bits as i32).into(),
            Distribution::Uniform => uniform(bits),
            Distribution::Normal => normal(),
            Distribution::LogNormal => normal().exp(),
        }
    }
}

impl Serving<'_> {
    pub(super) fn serve_random(
        &mut self,
        kind: RandomCall,
        arguments: ArgumentReader,
        call: &Invocation,
    ) -> Result {
        if let RandomCall::Create { is_for_host } = kind {
            return self.new_generator(&arguments, is_for_host, call);
        }
        let handle: OtherHandle = arguments.at(0);
        let Some(generator) = self.emulator.libraries.generators.get_mut(&handle) else {
            return Err(self.refuse_handle(&arguments, NOT_INITIALISED));
        };
        match kind {
            RandomCall::Create { .. } | RandomCall::Tuning => {}
            RandomCall::Destroy => _ = self.emulator.libraries.generators.remove(&handle),
            RandomCall::SetSeed => generator.seed = arguments.at(1),
            RandomCall::SetOffset => generator.offset = arguments.at(1),
            RandomCall::SetStream => generator.stream = arguments.at(1),
            RandomCall::Generate(distribution, element) => {
                let count: u64 = arguments.at(2);
                // Normal numbers come in pairs.
                if matches!(distribution, Distribution::Normal | Distribution::LogNormal)
                    && count % 2 == 1
                {
                    return Err(CallRefusal::Status(LENGTH_NOT_MULTIPLE));
                }
                let before = *generator;
                generator.offset = before.offset.wrapping_add(count);
                let [mean, deviation] = self.float_arguments(element)?;
                let draw = RandomDraw {
                    generator: before,
                    distribution,
                    element,
                    mean,
                    deviation,
                    to: arguments.at(1),
                    count,
                };
                return self.draw(draw, &arguments);
            }
        }
        Ok(())
    }

    fn new_generator(
        &mut self,
        arguments: &ArgumentReader,
        is_for_host: bool,
        call: &Invocation,
    ) -> Result {
        let of_type: u32 = arguments.at(1);
        if QUASI_RANDOM.contains(&of_type) {
            let name = call.function.public_name();
            return Err(unsupported(format!(
                "`{name}` is not emulated for quasi-random numbers"
            )));
        }
        if !PSEUDO_RANDOM.contains(&of_type) {
            return Err(CallRefusal::Status(TYPE_ERROR));
        }
        let handle = OtherHandle(self.new_handle());
        let generator = Generator {
            is_for_host,
            ..Generator::default()
        };
        self.emulator.libraries.generators.insert(handle, generator);
        self.put(arguments.at(0), handle)
    }

    fn float_arguments(&self, element: ElementType) -> Result<[f64; 2]> {
        let registers: [u64; 2] = self.get(self.return_slot - Bytes(16))?;
        Ok(registers.map(|bits| match element {
            ElementType::Double => f64::from_bits(bits),
            _ => f32::from_bits(bits as u32).into(),
        }))
    }

    fn draw(&mut self, draw: RandomDraw, arguments: &ArgumentReader) -> Result {
        self.emulator.aftermath.gaps.push(Gap::OwnRandomNumbers);
        if draw.generator.is_for_host {
            return self.write_numbers(&draw, |this, to, bytes| this.put_bytes(to, bytes));
        }
        let size = draw.element.size();
        let span = span_of(1, draw.to, Bytes(size).times(draw.count), true);
        self.require_on_the_gpu(arguments, span, plain_shape(size, draw.count))?;
        self.enqueue_for_library(
            draw.generator.stream,
            StreamWork::Random(draw.into()),
            false,
        )
    }

    pub(super) fn run_random(&mut self, draw: &RandomDraw) {
        let length = Bytes(draw.element.size()).times(draw.count);
        self.context()
            .memory
            .mark(draw.to.0, length.0, ByteState::SET);
        // A graph may fill memory that has been freed since it was made.
        self.write_numbers(draw, Self::store).ok();
    }

    fn write_numbers(
        &mut self,
        draw: &RandomDraw,
        write: fn(&mut Self, Address, &[u8]) -> Result,
    ) -> Result {
        for first in (0..draw.count).step_by(AT_A_TIME as usize) {
            let mut bytes = Vec::new();
            for index in first..draw.count.min(first + AT_A_TIME) {
                append_element(&mut bytes, draw.element, draw.value(index));
            }
            write(
                self,
                draw.to + Bytes(draw.element.size()).times(first),
                &bytes,
            )?;
        }
        Ok(())
    }
}
