//! What the emulated GPU says about itself, its limits, and resetting it.
//!
//! Features that are not emulated, such as IPC, keep the real card's answer: a program that uses one then
//! stops with a message instead of quietly taking another path.

use cuwhy_cuda::DeviceAttribute::MaxThreadsPerMultiProcessor;
use cuwhy_cuda::effect::DeviceQuestion;
use cuwhy_cuda::{
    Bytes, DeviceProfile, Error, H100, Invocation, PropertiesHeader, Release, properties,
};
use zerocopy::IntoBytes;

use super::gpus::names_two_gpus;
use super::refusal::{Result, require};
use super::serving::Serving;
use super::state::{DeviceContext, Phase};
use super::streams::HIGHEST_PRIORITY;
use super::work::StreamWork;
use crate::hardware::MULTIPROCESSORS;
use crate::heap::Heap;

/// `cudaLimit`
const STACK: u32 = 0;
const PRINTF_BUFFER: u32 = 1;
const HEAP: u32 = 2;
const SYNC_DEPTH: u32 = 3;
const PENDING_LAUNCHES: u32 = 4;
const FETCH_GRANULARITY: u32 = 5;
const PERSISTING_CACHE: u32 = 6;

/// A `cudaDeviceProp`, up to the fields that are only reserved.
fn properties_in(gpu: &DeviceProfile, release: Release) -> Vec<u8> {
    let name = format!("{} (emulated by cuwhy)", gpu.name);
    let mut header = PropertiesHeader {
        name: [0; _],
        identity: [0; _],
        total_memory: H100.total_memory.0,
    };
    header.name[..name.len()].copy_from_slice(name.as_bytes());
    let mut bytes = header.as_bytes().to_vec();
    for (offset, property) in properties(release) {
        bytes.resize(offset, 0);
        for &attribute in property.attributes {
            let value = i64::from(gpu.attribute(attribute));
            bytes.extend(&value.to_le_bytes()[..property.width]);
        }
    }
    bytes
}

impl Serving<'_> {
    pub(super) fn answer_about_device(
        &mut self,
        question: DeviceQuestion,
        call: &Invocation,
    ) -> Result {
        const MAPS_HOST_MEMORY: u32 = 8;
        match question {
            DeviceQuestion::Count(count) => {
                self.put(call.get(count), self.emulator.gpu_count.into())
            }
            DeviceQuestion::Current(device) => {
                self.put(call.get(device), self.current_gpu().0.into())
            }
            DeviceQuestion::Closest(device) => self.put(call.get(device), 0),
            DeviceQuestion::Properties { properties, layout } => self.put_bytes(
                call.get(properties).address,
                &properties_in(&self.emulator.gpu, layout),
            ),
            DeviceQuestion::Attribute { value, attribute } => {
                let answer = self.emulator.gpu.attribute_by_number(call.get(attribute));
                self.put(call.get(value), answer.ok_or(Error::InvalidValue)?)
            }
            DeviceQuestion::CanAccessPeer(answer) => {
                self.put(call.get(answer), names_two_gpus(call).into())
            }
            DeviceQuestion::Flags(flags) => self.put(
                call.get(flags),
                self.emulator.device_flags | MAPS_HOST_MEMORY,
            ),
            DeviceQuestion::Limit { value, limit } => {
                let answer = *self.limit(call.get(limit))?;
                self.put(call.get(value), answer)
            }
            DeviceQuestion::PriorityRange { least, greatest } => {
                self.put_optional(call.get(least), 0)?;
                self.put_optional(call.get(greatest), HIGHEST_PRIORITY)
            }
            DeviceQuestion::CacheConfiguration(configuration) => {
                self.put(call.get(configuration), 0)
            }
        }
    }

    pub(super) fn limit(&mut self, number: u32) -> Result<&mut u64> {
        let limits = &mut self.context().gpu.limits;
        match number {
            STACK => Ok(&mut limits.stack),
            PRINTF_BUFFER => Ok(&mut limits.printf_buffer),
            HEAP => Ok(&mut limits.heap.limit),
            SYNC_DEPTH => Err(Error::UnsupportedLimit.into()),
            PENDING_LAUNCHES => Ok(&mut limits.pending_launches),
            FETCH_GRANULARITY => Ok(&mut limits.fetch_granularity),
            PERSISTING_CACHE => Ok(&mut limits.persisting_cache),
            _ => Err(Error::InvalidValue.into()),
        }
    }

    pub(super) fn set_limit(&mut self, number: u32, value: u64) -> Result {
        const LARGEST_STACK: u64 = 512 << 10;
        const SMALLEST_HEAP: u64 = 4 << 20;
        let per_multiprocessor = self.emulator.gpu.attribute(MaxThreadsPerMultiProcessor);
        let context = self.context();
        match number {
            STACK => {
                require(value <= LARGEST_STACK, Error::InvalidValue)?;
                // Every thread that can be resident gets one.
                let threads = MULTIPROCESSORS * per_multiprocessor as u64;
                let fits =
                    Bytes(value).times(threads) < H100.total_memory - context.gpu.used_memory;
                require(fits, Error::MemoryAllocation)?;
                context.gpu.limits.stack = value.next_multiple_of(16);
            }
            HEAP => {
                require(!context.gpu.limits.heap.is_in_use(), Error::InvalidValue)?;
                let size = value.clamp(SMALLEST_HEAP, H100.total_memory.0);
                context.gpu.limits.heap = Heap::new(size.next_multiple_of(64 << 10));
            }
            _ => *self.limit(number)? = value,
        }
        Ok(())
    }

    pub(super) fn reset(&mut self) {
        if !self.context().other_gpus.is_empty() {
            self.reset_one_gpu();
            return self.then(StreamWork::Flush);
        }
        self.release_everything();
        self.context().memory.samplers.clear();
        let old = std::mem::take(self.context());
        // A kernel's fault ends the use of CUDA for the whole process.
        if old.gpu.sticky_error.is_some() {
            self.emulator.phase = Phase::Unusable(Error::DevicesUnavailable);
        }
        *self.context() = DeviceContext {
            // It remembers the blocks that were freed.
            memory: old.memory,
            stdout: old.stdout,
            stderr: old.stderr,
            ..DeviceContext::default()
        };
        self.then(StreamWork::Flush);
    }
}
