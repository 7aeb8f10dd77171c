//! Accepts a launch, or refuses it as the GPU would.

use cuwhy_cuda::DeviceAttribute::{
    MaxBlockDimX, MaxBlockDimY, MaxBlockDimZ, MaxGridDimX, MaxGridDimY, MaxGridDimZ,
};
use cuwhy_cuda::effect::{
    KernelArguments, KernelLaunch, LaunchShape, NodeArgument, ShapeArguments,
};
use cuwhy_cuda::structs::LaunchAttribute;
use cuwhy_cuda::{Address, Bytes, DeviceProfile, Dim3, Error, Invocation, Release};
use cuwhy_evidence::{KernelLimits, Launch};

use super::host::LaunchIncident;
use super::kernels::{
    MOST_THREADS, WARP, blocks_per_multiprocessor, most_shared, most_warps, of_the_gpu,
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
/// There an address must hold a block's rank too.
const MOST_SHARED_VARIABLES_IN_CLUSTERS: usize = 29;
/// In blocks.
const PORTABLE_CLUSTER: u32 = 8;
const LARGE_CLUSTER: u32 = 16;

#[derive(Default)]
struct LaunchManner {
    is_cooperative: bool,
    cluster: Option<Dim3>,
}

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
pub(super) fn is_possible(shape: &LaunchShape) -> bool {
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
        let mut manner = LaunchManner {
            is_cooperative: arguments.is_cooperative,
            cluster: None,
        };
        match arguments.shape {
            ShapeArguments::Configuration(configuration) => {
                let configuration = call.get(configuration).read(self)?;
                manner = self.manner_of(configuration.attributes, configuration.attribute_count)?;
            }
            ShapeArguments::DriverConfiguration(configuration) => {
                let configuration = call.get(configuration).read(self)?;
                manner = self.manner_of(configuration.attributes, configuration.attribute_count)?;
            }
            _ => {}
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
        let prepared = self.prepare(&launch, manner, impossible_shape);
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
        self.prepare(&launch, LaunchManner::default(), Error::InvalidValue)
    }

    fn manner_of(&self, attributes: Address, count: u32) -> Result<LaunchManner> {
        let mut manner = LaunchManner::default();
        for index in 0..count {
            let offset = Bytes(size_of::<LaunchAttribute>() as u64).times(index.into());
            let attribute: LaunchAttribute = self.get(attributes + offset)?;
            let [x, y, z, ..] = attribute.value;
            match attribute.name {
                LaunchAttribute::COOPERATIVE => manner.is_cooperative = x != 0,
                LaunchAttribute::CLUSTER_SIZE => {
                    manner.cluster = Some([x, y, z]).filter(|size| *size != [0; 3])
                }
                _ => {}
            }
        }
        Ok(manner)
    }

    /// `asked` is the size that the launch gives.
    fn cluster_of(
        &self,
        kernel: &LoadedKernel,
        launch: &KernelLaunch,
        asked: Option<Dim3>,
    ) -> Result<Option<Dim3>> {
        let context = &self.emulator.context;
        let declared = context
            .gpu
            .code
            .linker()
            .function(kernel.function)
            .directive("reqnctapercluster");
        let declared = declared.map(|sizes| {
            std::array::from_fn(|axis| sizes.get(axis).map_or(1, |&size| size as u32))
        });
        if kernel.uses_clusters && kernel.shared.len() > MOST_SHARED_VARIABLES_IN_CLUSTERS {
            return Err(unsupported(
                "a kernel that uses clusters has too many shared variables",
            ));
        }
        let Some(size) = declared.or(asked) else {
            return Ok(None);
        };
        let may_be_large = context.gpu.allows_large_clusters.get(&launch.kernel) == Some(&true);
        let blocks = size.into_iter().fold(1, u32::saturating_mul);
        let is_valid = (1..=if may_be_large {
            LARGE_CLUSTER
        } else {
            PORTABLE_CLUSTER
        })
            .contains(&blocks)
            && (0..3).all(|axis| launch.shape.grid[axis].is_multiple_of(size[axis]))
            && asked.is_none_or(|asked| asked == size);
        require(is_valid, Error::InvalidClusterSize)?;
        Ok(Some(size))
    }

    fn prepare(
        &mut self,
        launch: &KernelLaunch,
        LaunchManner {
            is_cooperative,
            cluster,
        }: LaunchManner,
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
            gpu: self.current_gpu(),
            stand_in: launch.kernel,
            cluster: self.cluster_of(&kernel, launch, cluster)?,
            parameters: self.read_parameters(&kernel, launch)?,
            kernel,
            shape: launch.shape,
            is_cooperative,
            site: self.site,
            is_from_graph: false,
            parents_stack: None,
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
            .gpu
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
