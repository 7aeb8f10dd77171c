//! Launching kernels: what the GPU refuses, and what follows from a fault.

use std::rc::Rc;

use cuwhy_evidence::{self as evidence, KernelFault, KernelLimits, Memory as Allocation, Problem};

use super::{Call, Host, INVALID_VALUE, Incident, Refusal, Result, Site, Step, Work, require};
use crate::code::LoadedKernel;
use crate::execute::{KernelLaunch, LaunchStop};
use crate::hardware::{ARCHITECTURE, MULTIPROCESSORS};
use crate::memory::BlockKind;

const DEFAULT_SHARED: u64 = 48 << 10;
const MOST_SHARED: u64 = 227 << 10;
const SHARED_PER_MULTIPROCESSOR: u64 = 228 << 10;
const MOST_PARAMETER_BYTES: u64 = 32_764;
/// Taken where the binary holds no machine code to say.
const USUAL_REGISTERS: u32 = 32;
/// A GPU maps memory in pages of this size, so it does not notice an access that is this near to a block.
const GPU_PAGE: u64 = 2 << 20;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u64,
    is_cooperative: bool,
}

#[derive(Clone)]
pub(super) struct Prepared {
    stand_in: u64,
    kernel: Rc<LoadedKernel>,
    shape: Shape,
    parameters: Vec<u8>,
    site: Site,
    is_from_graph: bool,
}

impl Shape {
    pub(super) fn new([a, b, c, d, e, f]: [u32; 6], dynamic_shared: u64) -> Self {
        Self {
            grid: [a, b, c],
            block: [d, e, f],
            dynamic_shared,
            is_cooperative: false,
        }
    }

    fn evidence(&self, kernel: String) -> evidence::Launch {
        evidence::Launch {
            kernel,
            grid: self.grid,
            block: self.block,
            dynamic_shared: self.dynamic_shared,
            ..Default::default()
        }
    }
}

impl Prepared {
    pub(super) fn replayed(self) -> Self {
        Self {
            is_from_graph: true,
            ..self
        }
    }
}

fn product(size: [u32; 3]) -> u64 {
    size.iter()
        .fold(1, |product, &it| u64::saturating_mul(product, it.into()))
}

/// Registers are handed out 256 at a time to a warp, in four equal quarters of a multiprocessor.
fn most_warps(limits: &KernelLimits) -> u64 {
    let per_warp =
        u64::from(limits.registers.unwrap_or(USUAL_REGISTERS).max(1)).next_multiple_of(8) * 32;
    (4 * (16_384 / per_warp)).min(64)
}

fn blocks_per_multiprocessor(limits: &KernelLimits, threads: u64, dynamic_shared: u64) -> u64 {
    let shared = (limits.static_shared + dynamic_shared.min(1 << 32) + 1024).next_multiple_of(128);
    let fits = threads <= 1024 && Some(dynamic_shared) <= limits.dynamic_shared;
    (most_warps(limits) / threads.div_ceil(32).max(1))
        .min(SHARED_PER_MULTIPROCESSOR / shared)
        .min(32)
        * u64::from(fits)
}

impl Call<'_> {
    pub(super) fn launch(
        &mut self,
        function: &str,
        [a, b, c, d, e, f, g, h, ..]: [u64; 14],
    ) -> Option<Result> {
        let shape = Shape::new([b, b >> 32, c, d, d >> 32, e].map(|it| it as u32), g);
        Some(match function {
            "cudaLaunchKernel" | "__cudaLaunchKernel" => self.submit(a, shape, f, h),
            "cudaLaunchCooperativeKernel" => self.submit(
                a,
                Shape {
                    is_cooperative: true,
                    ..shape
                },
                f,
                h,
            ),
            "cudaLaunchKernelExC" => self
                .configuration(a)
                .and_then(|(shape, stream)| self.submit(b, shape, c, stream)),
            "cudaFuncGetAttributes" => self.attributes(b).and_then(|bytes| self.put(a, &bytes)),
            "cudaFuncSetAttribute" => self.set_attribute(a, b as u32, c as i32),
            "cudaFuncSetCacheConfig" | "cudaFuncSetSharedMemConfig" => self.kernel(a).map(drop),
            "cudaOccupancyMaxActiveBlocksPerMultiprocessor"
            | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags" => {
                let limits = require(c as i32 > 0, INVALID_VALUE).and_then(|()| self.limits(b));
                limits.and_then(|limits| {
                    self.put_int(
                        a,
                        blocks_per_multiprocessor(&limits, c & 0xffff_ffff, d) as u32,
                    )
                })
            }
            "cudaGetSymbolAddress" => self
                .symbol(b)
                .and_then(|(address, _)| self.put_word(a, address)),
            "cudaGetSymbolSize" => self.symbol(b).and_then(|(_, size)| self.put_word(a, size)),
            _ => return None,
        })
    }

    fn configuration(&self, address: u64) -> Result<(Shape, u64)> {
        const ATTRIBUTE_BYTES: u64 = 72;
        let [first, second, third, shared, stream, attributes, count] = self.get_words(address)?;
        let mut shape = Shape::new(
            [first, first >> 32, second, second >> 32, third, third >> 32].map(|it| it as u32),
            shared,
        );
        for index in 0..u64::from(count as u32) {
            match self
                .get_words(attributes.wrapping_add(index * ATTRIBUTE_BYTES))
                .map(|[name, value, more]| (name as u32, value, more as u32))?
            {
                (2, value, _) => shape.is_cooperative = value as u32 != 0,
                (4, xy, z) if (xy, z) != (1 << 32 | 1, 1) => {
                    return Err(Refusal::Unsupported(
                        "thread block clusters are not emulated".into(),
                    ));
                }
                _ => {}
            }
        }
        Ok((shape, stream))
    }

    fn limits(&mut self, stand_in: u64) -> Result<KernelLimits> {
        let kernel = self.kernel(stand_in)?;
        let context = self.context();
        let (function, raised) = (
            context.code.linker().function(kernel.function),
            context.dynamic_shared.get(&stand_in).copied(),
        );
        if function.directive("reqnctapercluster").is_some() {
            return Err(Refusal::Unsupported(
                "thread block clusters are not emulated".into(),
            ));
        }
        let bound = function
            .directive("maxntid")
            .or(function.directive("reqntid"));
        let bounded_threads =
            bound.map(|sizes| sizes.iter().copied().fold(1, u64::saturating_mul).min(1024) as u32);
        let name = function.name.clone();
        Ok(KernelLimits {
            bounded_threads,
            registers: self
                .program_of(stand_in)?
                .register_counts
                .get(&name)
                .copied(),
            static_shared: kernel.static_shared,
            dynamic_shared: raised.or(Some(DEFAULT_SHARED.saturating_sub(kernel.static_shared))),
            ..KernelLimits::default()
        })
    }

    fn attributes(&mut self, stand_in: u64) -> Result<Vec<u8>> {
        let (limits, kernel) = (self.limits(stand_in)?, self.kernel(stand_in)?);
        let function = self.context().code.linker().function(kernel.function);
        let local = function
            .variables
            .iter()
            .filter(|it| it.space == cuwhy_ptx::ir::StateSpace::Local)
            .map(|it| it.size)
            .sum();
        let threads = limits
            .bounded_threads
            .unwrap_or(1024)
            .min(32 * most_warps(&limits) as u32);
        let (ptx, dynamic) = (
            self.program_of(stand_in)?.ptx_architecture,
            limits.dynamic_shared.unwrap_or(0) as u32,
        );
        let numbers = [
            threads,
            limits.registers.unwrap_or(USUAL_REGISTERS),
            ptx,
            ARCHITECTURE,
            0,
            dynamic,
            u32::MAX,
            0,
            0,
            0,
            0,
            0,
            0,
        ];
        Ok([
            [limits.static_shared, 0, local]
                .map(u64::to_le_bytes)
                .as_flattened(),
            numbers.map(u32::to_le_bytes).as_flattened(),
        ]
        .concat())
    }

    fn set_attribute(&mut self, stand_in: u64, attribute: u32, value: i32) -> Result {
        let room = MOST_SHARED.saturating_sub(self.kernel(stand_in)?.static_shared);
        match attribute {
            8 if value >= 0 && value as u64 <= room => {
                _ = self.context().dynamic_shared.insert(stand_in, value as u64)
            }
            9 if (-1..=100).contains(&value) => {}
            10..=15 => {
                return Err(Refusal::Unsupported(
                    "thread block clusters are not emulated".into(),
                ));
            }
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    fn submit(&mut self, stand_in: u64, shape: Shape, arguments: u64, stream: u64) -> Result {
        let launch = self
            .prepare(stand_in, shape, arguments)
            .inspect_err(|refusal| {
                if let (Refusal::Error(_), Some(name)) = (refusal, self.kernel_name(stand_in)) {
                    let architectures = self
                        .program_of(stand_in)
                        .map(|it| it.architectures.clone())
                        .unwrap_or_default();
                    let limits = KernelLimits {
                        architectures,
                        device_architecture: Some(ARCHITECTURE),
                        ..self.limits(stand_in).unwrap_or_default()
                    };
                    self.host.report(Incident {
                        site: self.site,
                        stand_in,
                        launch: shape.evidence(name),
                        limits,
                        fault: None,
                    });
                }
            })?;
        self.enqueue(stream, [Work::Launch(launch.into())])
    }

    pub(super) fn prepare(
        &mut self,
        stand_in: u64,
        shape: Shape,
        arguments: u64,
    ) -> Result<Prepared> {
        let (kernel, limits, threads) = (
            self.kernel(stand_in)?,
            self.limits(stand_in)?,
            product(shape.block),
        );
        let fits = |size: [u32; 3], limit: [u32; 3]| {
            size.iter()
                .zip(limit)
                .all(|(size, limit)| (1..=limit).contains(size))
        };
        require(
            fits(shape.grid, [i32::MAX as u32, 65_535, 65_535])
                && fits(shape.block, [1024, 1024, 64]),
            INVALID_VALUE,
        )?;
        require(
            threads <= limits.bounded_threads.unwrap_or(1024).into()
                && Some(shape.dynamic_shared) <= limits.dynamic_shared,
            INVALID_VALUE,
        )?;
        require(
            threads.div_ceil(32) <= most_warps(&limits),
            Refusal::Error(701),
        )?;
        require(
            kernel.shared.len() < 1000 && kernel.static_shared <= MOST_SHARED,
            Refusal::Unsupported(
                "a kernel has too many shared variables, or too large ones".into(),
            ),
        )?;
        let resident =
            MULTIPROCESSORS * blocks_per_multiprocessor(&limits, threads, shape.dynamic_shared);
        require(
            !shape.is_cooperative || product(shape.grid) <= resident,
            Refusal::Error(720),
        )?;

        let mut parameters = Vec::new();
        for (index, (offset, size)) in self
            .context()
            .code
            .linker()
            .function(kernel.function)
            .parameter_layout()
            .into_iter()
            .enumerate()
        {
            require(
                offset + size <= MOST_PARAMETER_BYTES && arguments != 0,
                INVALID_VALUE,
            )?;
            let [address] = self.get_words(arguments.wrapping_add(8 * index as u64))?;
            require(
                address != 0,
                Refusal::BadPointer {
                    address,
                    writes: false,
                },
            )?;
            parameters.resize(offset as usize, 0);
            parameters.extend(self.get_bytes(address, size as usize)?);
        }
        Ok(Prepared {
            stand_in,
            kernel,
            shape,
            parameters,
            site: self.site,
            is_from_graph: false,
        })
    }

    pub(super) fn run_kernel(&mut self, prepared: &Prepared) {
        // Its first words are the size, and the counter of the grid's barrier.
        let workspace = prepared
            .shape
            .is_cooperative
            .then(|| {
                self.allocate(64, BlockKind::Allocated(Allocation::Device))
                    .ok()
            })
            .flatten();
        let registered = self.borrow_registered();
        let (
            context,
            Shape {
                grid,
                block,
                dynamic_shared,
                ..
            },
        ) = (&self.emulator.context, prepared.shape);
        let name = &context
            .code
            .linker()
            .function(prepared.kernel.function)
            .name;
        let launch = KernelLaunch {
            code: &context.code,
            memory: &context.memory,
            arenas: &self.emulator.arenas,
            heap: &context.heap,
            kernel: &prepared.kernel,
            grid,
            block,
            dynamic_shared,
            parameters: &prepared.parameters,
            stack_limit: context.limits[0],
            workspace: workspace.unwrap_or(0),
            is_tolerant: self.host.may_allow(),
        };
        let host: &mut dyn Host = self.host;
        let outcome = launch.run(&mut |progress| host.keep_going(name, progress));
        self.return_registered(registered);
        workspace.inspect(|&start| self.release(start));

        self.context()
            .output
            .iter_mut()
            .zip([outcome.stdout, outcome.stderr])
            .for_each(|(all, more)| all.extend(more));
        let forbidden = outcome.tolerated.into_iter().find(|fault| {
            let incident = self.incident(prepared, fault.clone());
            !self.host.allows(incident)
        });
        match forbidden
            .map(|fault| LaunchStop::Fault(fault.into()))
            .or(outcome.stop)
        {
            Some(LaunchStop::Fault(fault)) => self.after_fault(prepared, *fault),
            Some(LaunchStop::Unsupported { what, place }) => {
                let line = place
                    .stack
                    .0
                    .iter()
                    .rev()
                    .find_map(|frame| frame.location.as_ref());
                let at = line
                    .map(|at| format!(" at {}:{}", at.file, at.line))
                    .unwrap_or_default();
                self.next([
                    Work::Flush,
                    Work::Step(Step::Abandon(format!(
                        "a kernel uses {what}{at}, which is not emulated"
                    ))),
                ]);
            }
            None if self.context().output[0].len() > 1 << 20 => self.next([Work::Flush]),
            None => {}
        }
    }

    /// A fault that a GPU reports becomes its error. One that a GPU hides ends the run, since the kernel is now half
    /// done and a program that has always got away with it may not look for errors.
    fn after_fault(&mut self, prepared: &Prepared, mut fault: KernelFault) {
        let error = match &fault.problem {
            Problem::Assert { .. } => Some(710),
            Problem::Trap | Problem::Interrupted => Some(719),
            Problem::StackOverflow { .. } => Some(700),
            Problem::Access(access)
                if access.size > 0
                    && access.address % access.size != 0
                    && access.object.is_some() =>
            {
                Some(716)
            }
            Problem::Access(access) if access.object.is_none() => {
                match self.context().memory.nearest(access.address, GPU_PAGE) {
                    Some(_) if access.address % access.size.max(1) != 0 => Some(716),
                    Some(_) => None,
                    None => Some(700),
                }
            }
            _ => None,
        };
        fault.ended_the_run = error.is_none();
        self.context().sticky_error = error.or(Some(700));
        if fault.ended_the_run {
            self.next([Work::Flush, Work::Step(Step::EndRun)]);
        }
        let incident = self.incident(prepared, fault);
        self.host.report(incident);
    }

    fn incident(&mut self, prepared: &Prepared, fault: KernelFault) -> Incident {
        let function = self
            .context()
            .code
            .linker()
            .function(prepared.kernel.function);
        let launch = evidence::Launch {
            parameters: function.describe_parameters(&prepared.parameters),
            is_from_graph: prepared.is_from_graph,
            ..prepared.shape.evidence(function.name.clone())
        };
        Incident {
            site: prepared.site,
            stand_in: prepared.stand_in,
            launch,
            limits: KernelLimits::default(),
            fault: Some(fault),
        }
    }
}
