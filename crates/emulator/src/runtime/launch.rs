//! Accepts a launch, or refuses it as the GPU would.

use cuwhy_cuda::DeviceAttribute::{
    MaxBlockDimX, MaxBlockDimY, MaxBlockDimZ, MaxGridDimX, MaxGridDimY, MaxGridDimZ,
};
use cuwhy_cuda::effect::{
    KernelArguments, KernelLaunch, LaunchShape, NodeArgument, ShapeArguments,
};
use cuwhy_cuda::structs::{LaunchAttribute, LaunchConfiguration};
use cuwhy_cuda::{Address, Bytes, DeviceProfile, Dim3, Error, Invocation, Release};
use cuwhy_evidence::{KernelLimits, Launch};

use super::host::LaunchIncident;
use super::kernels::{
    MOST_THREADS, WARP, blocks_per_multiprocessor, most_shared, most_warps, no_clusters, of_the_gpu,
};
use super::refusal::{CallRefusal, Result, require, unsupported};
use super::serving::Serving;
use super::work::{PendingLaunch, StreamWork};
use crate::code::LoadedKernel;
use crate::hardware::MULTIPROCESSORS;

const LARGEST_GRID: [u64; 3] = [
    of_the_gpu(MaxGridDimX),
    of_the_gpu(MaxGridDimY),
    of_the_gpu(MaxGridDimZ),
];
const LARGEST_BLOCK: [u64; 3] = [
    of_the_gpu(MaxBlockDimX),
    of_the_gpu(MaxBlockDimY),
    of_the_gpu(MaxBlockDimZ),
];
const MOST_PARAMETER_BYTES: u64 = 32_764;
/// Each has a window of its own in the emulator's addresses.
const MOST_SHARED_VARIABLES: usize = 999;

pub(super) fn evidence_of(kernel: String, shape: LaunchShape) -> Launch {
    Launch {
        kernel,
        grid: shape.grid,
        block: shape.block,
        dynamic_shared: shape.dynamic_shared,
        ..Launch::default()
    }
}

/// Whether any kernel could be launched so.
fn is_possible(shape: &LaunchShape) -> bool {
    let fits = |sizes: Dim3, limits: [u64; 3]| {
        let mut axes = sizes.into_iter().zip(limits);
        axes.all(|(size, limit)| (1..=limit).contains(&size.into()))
    };
    fits(shape.grid, LARGEST_GRID)
        && fits(shape.block, LARGEST_BLOCK)
        && shape.threads_per_block() <= MOST_THREADS
}

fn require_within_limits(
    gpu: &DeviceProfile,
    shape: &LaunchShape,
    limits: &KernelLimits,
    is_cooperative: bool,
) -> Result {
    let threads = shape.threads_per_block();
    let is_within_bounds = limits
        .bounded_threads
        .is_none_or(|bound| threads <= bound.into());
    require(is_within_bounds, Error::InvalidValue)?;
    require(
        Some(shape.dynamic_shared) <= limits.dynamic_shared,
        Error::InvalidValue,
    )?;
    require(
        threads.div_ceil(WARP) <= most_warps(gpu, limits),
        Error::LaunchOutOfResources,
    )?;
    let resident =
        MULTIPROCESSORS * blocks_per_multiprocessor(gpu, limits, threads, shape.dynamic_shared);
    require(
        !is_cooperative || shape.blocks() <= resident,
        Error::CooperativeLaunchTooLarge,
    )
}

impl Serving<'_> {
    pub(super) fn prepare_launch(
        &mut self,
        arguments: KernelArguments,
        call: &Invocation,
    ) -> Result<StreamWork> {
        let launch = arguments.read(&call.arguments, self)?;
        let mut is_cooperative = arguments.is_cooperative;
        if let ShapeArguments::Configuration(configuration) = arguments.shape {
            is_cooperative = self.asks_to_be_cooperative(call.get(configuration).read(self)?)?;
        }
        // Before CUDA 13 the runtime looked at the kernel and the shape itself.
        let is_registered = self.emulator.registry.kernels.contains_key(&launch.kernel);
        require(
            is_registered || call.callee.release == Release::Cuda13,
            Error::InvalidDeviceFunction,
        )?;
        let impossible_shape = match call.callee.release {
            Release::Cuda11 | Release::Cuda12 => Error::InvalidConfiguration,
            Release::Cuda13 => Error::InvalidValue,
        };
        let prepared = self.prepare(&launch, is_cooperative, impossible_shape);
        if let Err(CallRefusal::Error(_)) = prepared {
            self.report_refused(&launch);
        }
        prepared
    }

    pub(super) fn prepare_node(
        &mut self,
        node: NodeArgument,
        call: &Invocation,
    ) -> Result<StreamWork> {
        let launch = node.read(&call.arguments, self)?.kernel.launch();
        self.prepare(&launch, false, Error::InvalidValue)
    }

    fn asks_to_be_cooperative(&self, configuration: LaunchConfiguration) -> Result<bool> {
        let mut is_cooperative = false;
        for index in 0..configuration.attribute_count {
            let offset = Bytes(size_of::<LaunchAttribute>() as u64).times(index.into());
            let attribute: LaunchAttribute = self.get(configuration.attributes + offset)?;
            match attribute.name {
                LaunchAttribute::COOPERATIVE => is_cooperative = attribute.value[0] != 0,
                LaunchAttribute::CLUSTER_SIZE if attribute.value[..3] != [1, 1, 1] => {
                    return Err(no_clusters());
                }
                _ => {}
            }
        }
        Ok(is_cooperative)
    }

    fn prepare(
        &mut self,
        launch: &KernelLaunch,
        is_cooperative: bool,
        impossible_shape: Error,
    ) -> Result<StreamWork> {
        let kernel = self.kernel(launch.kernel)?;
        let limits = self.limits_of(launch.kernel)?;
        require(is_possible(&launch.shape), impossible_shape)?;
        require_within_limits(&self.emulator.gpu, &launch.shape, &limits, is_cooperative)?;
        if kernel.shared.len() > MOST_SHARED_VARIABLES
            || kernel.static_shared > most_shared(&self.emulator.gpu)
        {
            return Err(unsupported(
                "a kernel has too many shared variables, or too large ones",
            ));
        }
        let pending = PendingLaunch {
            stand_in: launch.kernel,
            parameters: self.read_parameters(&kernel, launch)?,
            kernel,
            shape: launch.shape,
            is_cooperative,
            site: self.site,
            is_from_graph: false,
        };
        Ok(StreamWork::Launch(pending.into()))
    }

    fn read_parameters(&self, kernel: &LoadedKernel, launch: &KernelLaunch) -> Result<Vec<u8>> {
        let addresses = launch.parameters;
        let packed = launch
            .packed_parameters(self)
            .filter(|_| addresses.is_null());
        let function = self
            .emulator
            .context
            .code
            .linker()
            .function(kernel.function);
        let mut parameters = Vec::new();
        for (index, (offset, size)) in (0..).zip(function.parameter_layout()) {
            require(
                offset + size <= MOST_PARAMETER_BYTES && (packed.is_some() || !addresses.is_null()),
                Error::InvalidValue,
            )?;
            let address: Address = match packed {
                Some(buffer) => buffer + Bytes(offset),
                None => self.get(addresses + Bytes(8 * index))?,
            };
            if address.is_null() {
                return Err(CallRefusal::BadPointer {
                    address,
                    writes: false,
                });
            }
            parameters.resize(offset as usize, 0);
            parameters.extend(self.get_bytes(address, size as usize)?);
        }
        Ok(parameters)
    }

    fn report_refused(&mut self, launch: &KernelLaunch) {
        let Some(name) = self.kernel_name(launch.kernel) else {
            return;
        };
        let mut limits = self.limits_of(launch.kernel).unwrap_or_default();
        limits.device_architecture = Some(self.emulator.gpu.architecture());
        if let Ok(binary) = self.binary_of(launch.kernel) {
            limits.architectures = binary.architectures.clone();
        }
        self.host.report(LaunchIncident {
            site: self.site,
            stand_in: launch.kernel,
            launch: evidence_of(name, launch.shape),
            limits,
            fault: None,
        });
    }
}
