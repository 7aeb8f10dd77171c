//! What a kernel allows of a launch, and the questions that a program can ask about it.

use cuwhy_cuda::DeviceAttribute::{
    self, MaxBlocksPerMultiprocessor, MaxRegistersPerMultiprocessor, MaxSharedMemoryPerBlock,
    MaxSharedMemoryPerBlockOptin, MaxSharedMemoryPerMultiprocessor, MaxThreadsPerBlock,
    MaxThreadsPerMultiProcessor, ReservedSharedMemoryPerBlock, WarpSize,
};
use cuwhy_cuda::effect::KernelQuestion;
use cuwhy_cuda::structs::KernelAttributes;
use cuwhy_cuda::{Bytes, DeviceProfile, Error, H100, Invocation, KernelHandle};
use cuwhy_evidence::KernelLimits;
use zerocopy::IntoBytes;

use super::refusal::{Result, require, unsupported};
use super::serving::Serving;

/// For what all GPUs agree on.
pub(super) const fn of_the_gpu(attribute: DeviceAttribute) -> u64 {
    H100.attribute(attribute) as u64
}

pub(super) const WARP: u64 = of_the_gpu(WarpSize);
pub(super) const MOST_THREADS: u64 = of_the_gpu(MaxThreadsPerBlock);

const DEFAULT_SHARED: u64 = of_the_gpu(MaxSharedMemoryPerBlock);
/// Taken where the binary holds no machine code to say.
const USUAL_REGISTERS: u32 = 32;

pub(super) fn most_shared(gpu: &DeviceProfile) -> u64 {
    gpu.attribute(MaxSharedMemoryPerBlockOptin) as u64
}

/// On one multiprocessor. Registers are handed out 256 at a time to a warp, in four equal quarters of it.
pub(super) fn most_warps(gpu: &DeviceProfile, limits: &KernelLimits) -> u64 {
    const QUARTER: u64 = of_the_gpu(MaxRegistersPerMultiprocessor) / 4;
    let per_thread = u64::from(limits.registers.unwrap_or(USUAL_REGISTERS).max(1));
    let per_warp = (per_thread * WARP).next_multiple_of(256);
    let by_registers = 4 * (QUARTER / per_warp);
    by_registers.min(gpu.attribute(MaxThreadsPerMultiProcessor) as u64 / WARP)
}

pub(super) fn blocks_per_multiprocessor(
    gpu: &DeviceProfile,
    limits: &KernelLimits,
    threads: u64,
    dynamic_shared: Bytes,
) -> u64 {
    if threads > MOST_THREADS || Some(dynamic_shared) > limits.dynamic_shared {
        return 0;
    }
    let shared = limits.static_shared
        + dynamic_shared
        + Bytes(gpu.attribute(ReservedSharedMemoryPerBlock) as u64);
    let by_shared = gpu.attribute(MaxSharedMemoryPerMultiprocessor) as u64
        / shared.0.max(1).next_multiple_of(128);
    let by_warps = most_warps(gpu, limits) / threads.div_ceil(WARP).max(1);
    by_warps
        .min(by_shared)
        .min(gpu.attribute(MaxBlocksPerMultiprocessor) as u64)
}

impl Serving<'_> {
    pub(super) fn limits_of(&mut self, stand_in: KernelHandle) -> Result<KernelLimits> {
        let kernel = self.kernel(stand_in)?;
        let context = self.context();
        let function = context.gpu.code.linker().function(kernel.function);
        let bound = function
            .directive("maxntid")
            .or(function.directive("reqntid"));
        let bounded_threads = bound.map(|sizes| sizes.iter().copied().fold(1, u64::saturating_mul));
        let dynamic_shared = match context.gpu.dynamic_shared.get(&stand_in) {
            Some(raised) => raised.0,
            None => DEFAULT_SHARED.saturating_sub(kernel.static_shared),
        };
        let name = function.name.clone();
        Ok(KernelLimits {
            bounded_threads: bounded_threads.map(|threads| threads.min(MOST_THREADS) as u32),
            registers: self
                .binary_of(stand_in)?
                .register_counts
                .get(&name)
                .copied(),
            static_shared: Bytes(kernel.static_shared),
            dynamic_shared: Some(Bytes(dynamic_shared)),
            ..KernelLimits::default()
        })
    }

    pub(super) fn answer_about_kernel(
        &mut self,
        question: KernelQuestion,
        call: &Invocation,
    ) -> Result {
        match question {
            KernelQuestion::Attributes { attributes, kernel } => {
                let answer = self.kernel_attributes(call.get(kernel))?;
                let size = KernelAttributes::size_in(call.callee.release);
                self.put_bytes(call.get(attributes).address, &answer.as_bytes()[..size])
            }
            KernelQuestion::Occupancy {
                blocks,
                kernel,
                threads,
                dynamic_shared,
            } => {
                require(call.get(threads) > 0, Error::InvalidValue)?;
                let limits = self.limits_of(call.get(kernel))?;
                let count = blocks_per_multiprocessor(
                    &self.emulator.gpu,
                    &limits,
                    call.get(threads) as u64,
                    call.get(dynamic_shared),
                );
                self.put(call.get(blocks), count as i32)
            }
            KernelQuestion::InModule {
                function,
                module,
                name,
            } => self.find_kernel(call.get(function), call.get(module), call.get(name)),
            KernelQuestion::Handle { handle, stand_in } => {
                self.put(call.get(handle), call.get(stand_in))
            }
        }
    }

    pub(super) fn kernel_attributes(&mut self, stand_in: KernelHandle) -> Result<KernelAttributes> {
        const NO_PREFERENCE: i32 = -1;
        let limits = self.limits_of(stand_in)?;
        let kernel = self.kernel(stand_in)?;
        let variables = &self
            .context()
            .gpu
            .code
            .linker()
            .function(kernel.function)
            .variables;
        let locals = variables
            .iter()
            .filter(|variable| variable.space == cuwhy_ptx::ir::StateSpace::Local);
        let local = Bytes(locals.map(|variable| variable.size).sum());
        let bound = limits.bounded_threads.map_or(MOST_THREADS, u64::from);
        Ok(KernelAttributes {
            static_shared: limits.static_shared,
            local,
            most_threads: bound.min(WARP * most_warps(&self.emulator.gpu, &limits)) as u32,
            registers: limits.registers.unwrap_or(USUAL_REGISTERS),
            ptx_architecture: self.binary_of(stand_in)?.ptx_architecture,
            architecture: self.emulator.gpu.architecture(),
            most_dynamic_shared: limits.dynamic_shared.unwrap_or_default().0 as u32,
            shared_carveout: NO_PREFERENCE,
            ..KernelAttributes::default()
        })
    }

    pub(super) fn set_kernel_attribute(
        &mut self,
        stand_in: KernelHandle,
        attribute: u32,
        value: i32,
    ) -> Result {
        const DYNAMIC_SHARED: u32 = 8;
        const SHARED_CARVEOUT: u32 = 9;
        const CLUSTER_SIZES: std::ops::RangeInclusive<u32> = 10..=13;
        const LARGE_CLUSTERS: u32 = 14;
        const CLUSTER_SCHEDULING: u32 = 15;
        let room =
            most_shared(&self.emulator.gpu).saturating_sub(self.kernel(stand_in)?.static_shared);
        match attribute {
            DYNAMIC_SHARED => {
                require((0..=room as i32).contains(&value), Error::InvalidValue)?;
                self.context()
                    .gpu
                    .dynamic_shared
                    .insert(stand_in, Bytes(value as u64));
                Ok(())
            }
            SHARED_CARVEOUT => require((-1..=100).contains(&value), Error::InvalidValue),
            LARGE_CLUSTERS => {
                self.context()
                    .gpu
                    .allows_large_clusters
                    .insert(stand_in, value != 0);
                Ok(())
            }
            CLUSTER_SCHEDULING => Ok(()),
            _ if CLUSTER_SIZES.contains(&attribute) => Err(unsupported(
                "a cluster's size is emulated only where the launch or `__cluster_dims__` gives it",
            )),
            _ => Err(Error::InvalidValue.into()),
        }
    }
}
