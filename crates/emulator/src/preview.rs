//! Runs launches beside a real GPU, to find the mistakes that a GPU does not notice.
//!
//! With none of the GPU's memory, a few blocks run, every global load gives "unknown",
//! and only what is known is judged. It can also be told of each allocation and copy. It then keeps a
//! mirror of that memory at the same addresses, and runs whole launches on it.

use std::collections::HashMap;

use cuwhy_cuda::effect::LaunchShape;
use cuwhy_cuda::{Address, Bytes, Memory};
use cuwhy_evidence::{KernelFault, UnsetSource};
use cuwhy_ptx::ir::PtxModule;

use crate::code::{LoadedCode, LoadedKernel};
use crate::execute::{EmulatedLaunch, Patience, PreviewLimits, RaceLimits};
use crate::hazards::ProcessHazards;
use crate::heap::Heap;
use crate::link::{FunctionId, LinkedSymbol};
use crate::memory::{BlockKind, DeviceMemory, MemoryBlock};
use crate::os::Pages;
use crate::states::UnsetRun;
use crate::watch::{ByteState, Footprint};

/// An operation is one step, and so is each lane's access. These take about 20 ms.
const SAMPLE_STEPS: u64 = 1_500_000;
const WHOLE_STEPS: u64 = 200_000_000;
const LEAST_STEPS_OF_A_THREAD: u64 = 16;
/// The modules' variables get addresses that no process has, and no contents.
const VARIABLES: u64 = 1 << 52;
const STACK_LIMIT: u64 = 1 << 16;

#[derive(Default)]
pub struct Previewer {
    code: LoadedCode,
    kernels: HashMap<FunctionId, LoadedKernel>,
    mirror: DeviceMemory,
    hazards: ProcessHazards,
    variable_bytes: u64,
}

#[derive(Clone)]
pub struct PreviewedLaunch {
    /// As [`Previewer::load`] gave it.
    pub binary: usize,
    pub kernel: String,
    pub shape: LaunchShape,
    pub parameters: Vec<u8>,
    /// With these, all of its blocks run on the mirror, for at most so many steps.
    pub whole_steps: Option<u64>,
}

#[derive(Default)]
pub struct Preview {
    /// Their launches are still to be filled in.
    pub hazards: Vec<KernelFault>,
    pub footprint: Footprint,
    /// Every block ran to its end, and no store was left out.
    pub is_exact: bool,
    pub steps: u64,
}

/// The first, its neighbours along two axes, and the last.
fn sample_of([width, ..]: [u32; 3], blocks: u64) -> Vec<u64> {
    let mut sample = vec![0, 1, width.into(), blocks - 1];
    sample.retain(|&number| number < blocks);
    sample.sort_unstable();
    sample.dedup();
    sample
}

impl Previewer {
    pub fn load(&mut self, modules: Vec<PtxModule>) -> Option<usize> {
        self.code.link(modules, |variable| {
            let start = VARIABLES + self.variable_bytes;
            self.variable_bytes += variable.size.min(1 << 40).next_multiple_of(256);
            Some(start)
        })
    }

    pub fn run(&mut self, launch: &PreviewedLaunch) -> Preview {
        let preview = self.try_run(launch).unwrap_or_default();
        if launch.whole_steps.is_some() && !preview.is_exact {
            self.forget();
        }
        preview
    }

    fn try_run(&mut self, previewed: &PreviewedLaunch) -> Option<Preview> {
        let PreviewedLaunch { shape, .. } = previewed;
        let LinkedSymbol::Function(function) = self
            .code
            .linker()
            .find(previewed.binary, &previewed.kernel)?
        else {
            return None;
        };
        let threads = shape.blocks().saturating_mul(shape.threads_per_block());
        if threads == 0 || shape.threads_per_block() > 1024 || shape.dynamic_shared > Bytes(1 << 20)
        {
            return None;
        }
        // A launch with more threads than that would not get to its end.
        let whole_steps = previewed
            .whole_steps
            .map(|steps| steps.min(WHOLE_STEPS))
            .filter(|steps| threads <= steps / LEAST_STEPS_OF_A_THREAD);
        let is_whole = whole_steps.is_some();
        // A sample leaves out blocks that might have set anything.
        let no_memory = DeviceMemory::default();
        let kernel = self
            .kernels
            .entry(function)
            .or_insert_with(|| self.code.kernel(function));
        // The size of its clusters is not known here.
        if kernel.uses_clusters {
            return None;
        }
        let step_limit = whole_steps.unwrap_or(SAMPLE_STEPS);
        let launch = EmulatedLaunch {
            code: &self.code,
            memory: if is_whole { &self.mirror } else { &no_memory },
            reach: &Default::default(),
            arenas: &[None, None],
            heap: &Heap::new(0),
            children: &Default::default(),
            kernel,
            grid: shape.grid,
            block: shape.block,
            cluster: None,
            dynamic_shared: shape.dynamic_shared.0,
            parameters: &previewed.parameters,
            stack_limit: STACK_LIMIT,
            workspace: 0,
            engine: crate::code::Engine::Interpreter,
            is_tolerant: false,
            origins: &self.hazards.origins,
            follows_non_finite: false,
            races: RaceLimits {
                budget: step_limit,
                keeps_footprint: true,
            },
            preview: Some(PreviewLimits {
                step_limit,
                blocks: (!is_whole).then(|| sample_of(shape.grid, shape.blocks())),
            }),
        };
        let mut outcome = launch.run(None, Patience::ENDLESS, &mut |_| true);
        outcome.footprint.signals = kernel.may_signal;
        let is_finished = outcome.stop.is_none();
        Some(Preview {
            hazards: self.hazards.take_new(&mut outcome),
            is_exact: is_finished && is_whole && !outcome.has_forgotten_global,
            steps: outcome.steps,
            footprint: outcome.footprint,
        })
    }

    /// `site` tells the place that allocates it from others.
    pub fn allocate(&mut self, Address(start): Address, size: Bytes, site: u16) {
        self.mirror
            .blocks
            .retain(|_, block| block.start + block.size <= start || start + size.0 <= block.start);
        if let Some(pages) = Pages::private(size.0) {
            let block = MemoryBlock::new(
                start,
                size.0,
                BlockKind::Allocated(Memory::Device),
                pages,
                site,
            );
            self.mirror.blocks.insert(start, block);
        }
    }

    pub fn free(&mut self, start: Address) {
        self.mirror.blocks.remove(&start.0);
    }

    /// Something may have changed any of the GPU's memory.
    pub fn forget(&mut self) {
        for block in self.mirror.blocks.values_mut() {
            block.mark(block.start, block.size, ByteState::UNKNOWN);
        }
    }

    /// With no bytes, they are unknown.
    pub fn write(&mut self, Address(to): Address, length: Bytes, bytes: Option<&[u8]>) {
        let Some(block) = self.mirror.containing_mut(to) else {
            return;
        };
        if let Some(bytes) = bytes
            && let Some(place) = block.bytes(to, bytes.len() as u64)
        {
            place.copy_from_slice(bytes);
            block.mark(to, length.0, ByteState::SET);
        } else {
            block.mark(to, length.0, ByteState::UNKNOWN);
        }
    }

    pub fn copy(&mut self, to: Address, from: Address, length: Bytes) {
        let source = self.mirror.containing_mut(from.0);
        let bytes = source
            .and_then(|block| block.bytes(from.0, length.0))
            .map(|bytes| bytes.to_vec());
        let states = self
            .mirror
            .states_to_copy(from.0, length.0, &self.hazards.origins);
        self.write(to, length, bytes.as_deref());
        if let Some(states) = states {
            self.mirror.put_states(to.0, &states);
        }
    }

    pub fn first_unset(&mut self, from: Address, length: Bytes) -> Option<(UnsetRun, UnsetSource)> {
        self.mirror
            .first_unset(from.0, length.0, &self.hazards.origins)
    }
}
