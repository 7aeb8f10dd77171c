//! Runs a kernel, and decides what follows from a fault in it.

use cuwhy_cuda::{Address, Bytes, Error, Memory};
use cuwhy_evidence::{Gap, KernelAccess, KernelFault, KernelLimits, Limit, Problem, SamplerFault};

use super::host::{FinishedLaunch, LaunchIncident, Step};
use super::launch::evidence_of;
use super::serving::Serving;
use super::state::Emulator;
use super::work::{PendingLaunch, StreamWork};
use crate::children::Children;
use crate::code::Engine;
use crate::execute::{
    EmulatedLaunch, LaunchOutcome, LaunchStop, NonFiniteStore, Patience, PausedLaunch, RaceLimits,
};
use crate::memory::BlockKind;

/// A GPU maps memory in pages of this size, so it does not notice an access that is this near to a block.
const GPU_PAGE: u64 = 2 << 20;
/// More of what kernels have printed is shown without waiting for the program.
const HELD_OUTPUT: usize = 1 << 20;
/// Its first words are its size, and the counter of the grid's barrier.
const WORKSPACE: Bytes = Bytes(64);

const NON_FINITE_STORES: usize = 256;

pub(super) struct PausedKernel {
    launch: Box<PendingLaunch>,
    workspace: Option<Address>,
    /// `None` before it has begun.
    blocks: Option<PausedLaunch>,
    children: Children,
}

pub(super) enum KernelEnd {
    /// With the work that it has queued.
    Finished(Vec<StreamWork>),
    /// It seems to wait for something outside it.
    Paused(PausedKernel),
}

impl Serving<'_> {
    /// For bytes that are being downloaded.
    pub(super) fn tell_of_non_finite(&mut self, from: Address, bytes: &[u8]) {
        let context = self.context();
        let is_among_them = |store: &NonFiniteStore| {
            let size = store.size as usize;
            let downloaded = bytes
                .get(store.address.wrapping_sub(from.0) as usize..)
                .and_then(|rest| rest.get(..size));
            downloaded == Some(&store.bits.to_le_bytes()[..size])
        };
        if context.non_finite_stores.iter().any(is_among_them)
            && let Some((launch, fault)) = &mut context.non_finite
            && let Some(fault) = fault.take()
        {
            let launch = launch.clone();
            let current = self.current_gpu();
            self.select(launch.gpu);
            let incident = self.incident(&launch, fault);
            self.select(current);
            self.host.report(incident);
        }
    }

    pub(super) fn run_kernel(
        &mut self,
        launch: Box<PendingLaunch>,
        patience: Patience,
    ) -> KernelEnd {
        self.select(launch.gpu);
        let mut workspace = None;
        if launch.is_cooperative {
            workspace = self
                .allocate(WORKSPACE, BlockKind::Allocated(Memory::Device))
                .ok();
        }
        self.resume_kernel(
            PausedKernel {
                launch,
                workspace,
                blocks: None,
                children: Children::default(),
            },
            patience,
        )
    }

    pub(super) fn resume_kernel(
        &mut self,
        mut kernel: PausedKernel,
        patience: Patience,
    ) -> KernelEnd {
        self.select(kernel.launch.gpu);
        let registered = self.borrow_registered();
        let mut outcome = self.execute(&mut kernel, patience);
        self.tell_of_hazards(&kernel.launch, &mut outcome);
        self.return_registered(registered);
        kernel.blocks = self.conclude(&kernel.launch, outcome);
        if kernel.blocks.is_some() {
            return KernelEnd::Paused(kernel);
        }
        if let Some(start) = kernel.workspace {
            self.release(start);
        }
        KernelEnd::Finished(self.work_of_children(&kernel.launch, &kernel.children))
    }

    fn conclude(&mut self, launch: &PendingLaunch, outcome: LaunchOutcome) -> Option<PausedLaunch> {
        self.context().stdout.extend(outcome.stdout);
        self.context().stderr.extend(outcome.stderr);

        for fault in outcome.tolerated {
            let incident = self.incident(launch, fault.clone());
            if !self.host.allows(incident) {
                self.after_fault(launch, fault);
                return None;
            }
        }
        match outcome.stop {
            Some(LaunchStop::Fault(fault)) => self.after_fault(launch, *fault),
            Some(LaunchStop::Unsupported { what, place }) => self.abandon(&what, &place),
            Some(LaunchStop::Paused(blocks)) => return Some(*blocks),
            _ if self.context().stdout.len() > HELD_OUTPUT => self.first([StreamWork::Flush]),
            Some(LaunchStop::Undecided) | None => {}
        }
        None
    }

    fn tell_of_hazards(&mut self, launch: &PendingLaunch, outcome: &mut LaunchOutcome) {
        let Emulator {
            context,
            aftermath,
            keeps_footprints,
            ..
        } = &mut *self.emulator;
        context
            .gpu
            .sampling
            .pay(outcome.spent_on_races, outcome.was_watched_whole);
        let hazards = context.hazards.take_new(outcome);
        if let Some(fault) = outcome.first_non_finite.take() {
            context.non_finite = Some((launch.clone(), Some(fault)));
        }
        context
            .non_finite_stores
            .extend(outcome.non_finite_stores.drain(..));
        let excess = context
            .non_finite_stores
            .len()
            .saturating_sub(NON_FINITE_STORES);
        context.non_finite_stores.drain(..excess);
        let is_never_watched =
            launch.kernel.uses_clusters || matches!(outcome.stop, Some(LaunchStop::Paused(_)));
        if is_never_watched || launch.parents_stack.is_some() {
            aftermath.gaps.push(Gap::UnwatchedRaces);
        }
        if !is_never_watched && !outcome.was_watched_whole {
            aftermath.gaps.push(Gap::SampledRaces);
        }
        if !hazards.is_empty() && context.hazards.is_full() {
            aftermath.gaps.push(Gap::LimitReached(Limit::Hazards));
        }
        // The order of streams is followed only for the CPU's calls.
        if *keeps_footprints && launch.parents_stack.is_none() {
            let name = context
                .gpu
                .code
                .linker()
                .function(launch.kernel.function)
                .name
                .clone();
            let mut footprint = std::mem::take(&mut outcome.footprint);
            footprint.signals = launch.kernel.may_signal;
            aftermath.footprints.push(FinishedLaunch {
                site: launch.site,
                kernel: name,
                parameters: launch.parameters.clone(),
                footprint,
            });
        }
        for fault in hazards {
            let incident = self.incident(launch, fault);
            self.host.report(incident);
        }
    }

    fn execute(&mut self, kernel: &mut PausedKernel, patience: Patience) -> LaunchOutcome {
        let (pending, workspace, paused) = (&kernel.launch, kernel.workspace, kernel.blocks.take());
        let sampling = &mut self.emulator.context.gpu.sampling;
        let budget = match self.emulator.engine {
            // The watch knows nothing of the order within a cluster.
            _ if paused.is_some() || pending.kernel.uses_clusters => 0,
            Engine::Both => sampling.budget_for(
                pending.kernel.function,
                (pending.shape.grid, pending.shape.block),
                &pending.parameters,
                self.emulator.is_deep,
            ),
            Engine::Interpreter | Engine::Compiler => 0,
        };
        let context = &self.emulator.context;
        let name = &context
            .gpu
            .code
            .linker()
            .function(pending.kernel.function)
            .name;
        let launch = EmulatedLaunch {
            code: &context.gpu.code,
            memory: &context.memory,
            reach: &context.gpu.reach,
            arenas: &self.emulator.arenas,
            heap: &context.gpu.limits.heap,
            children: &kernel.children,
            kernel: &pending.kernel,
            grid: pending.shape.grid,
            block: pending.shape.block,
            cluster: pending.cluster.filter(|_| pending.kernel.uses_clusters),
            dynamic_shared: pending.shape.dynamic_shared.0,
            parameters: &pending.parameters,
            stack_limit: context.gpu.limits.stack,
            workspace: workspace.unwrap_or_default().0,
            is_tolerant: self.host.may_allow(),
            origins: &context.hazards.origins,
            follows_non_finite: context.non_finite.is_some(),
            races: RaceLimits {
                budget,
                keeps_footprint: self.emulator.keeps_footprints,
            },
            engine: self.emulator.engine,
            preview: None,
        };
        let mut estimate = None;
        let mut outcome = launch.run(paused, patience, &mut |progress| {
            estimate = progress.whole_seconds();
            self.host.keep_going(name, progress)
        });
        if let Some(LaunchStop::Fault(fault)) = &mut outcome.stop
            && let Problem::Interrupted { whole_seconds } = &mut fault.problem
        {
            *whole_seconds = estimate;
        }
        outcome
    }

    fn abandon(&mut self, what: &str, place: &KernelFault) {
        let mut sentence = format!("a kernel uses {what}");
        if let Some(at) = place
            .stack
            .0
            .iter()
            .rev()
            .find_map(|frame| frame.location.as_ref())
        {
            sentence += &format!(" at {}:{}", at.file, at.line);
        }
        sentence += ", which is not emulated";
        self.first([StreamWork::Flush, StreamWork::Step(Step::Abandon(sentence))]);
    }

    /// A fault that a GPU reports becomes its error. One that a GPU hides ends the run, since the kernel is now half
    /// done and a program that has always got away with it may not look for errors.
    fn after_fault(&mut self, launch: &PendingLaunch, mut fault: KernelFault) {
        let error = match &fault.problem {
            Problem::Assert { .. } => Some(Error::Assert),
            Problem::Trap | Problem::Interrupted { .. } => Some(Error::LaunchFailure),
            Problem::StackOverflow { .. } => Some(Error::IllegalAddress),
            Problem::Sampler(SamplerFault::Unknown | SamplerFault::Freed) => None,
            Problem::Sampler(SamplerFault::Misaligned { .. }) => Some(Error::MisalignedAddress),
            Problem::Sampler(_) | Problem::OtherGpu { .. } => Some(Error::IllegalAddress),
            Problem::Access(access) => self.error_of(access),
            _ => None,
        };
        fault.ended_the_run = error.is_none();
        self.context().gpu.sticky_error = Some(error.unwrap_or(Error::IllegalAddress));
        if fault.ended_the_run {
            self.first([StreamWork::Flush, StreamWork::Step(Step::EndRun)]);
        }
        let incident = self.incident(launch, fault);
        self.host.report(incident);
    }

    /// `None` for a bad access that a GPU would not notice.
    fn error_of(&self, access: &KernelAccess) -> Option<Error> {
        let memory = &self.emulator.context.memory;
        let is_mapped_on_a_gpu =
            access.object.is_some() || memory.nearest(access.address.0, GPU_PAGE).is_some();
        if !is_mapped_on_a_gpu {
            Some(Error::IllegalAddress)
        } else if access.address.misalignment(access.size) != Bytes::ZERO {
            Some(Error::MisalignedAddress)
        } else {
            None
        }
    }

    fn incident(&mut self, pending: &PendingLaunch, fault: KernelFault) -> LaunchIncident {
        let function = self
            .context()
            .gpu
            .code
            .linker()
            .function(pending.kernel.function);
        let mut launch = evidence_of(function.name.clone(), pending.shape);
        launch.parameters = function.describe_parameters(&pending.parameters);
        launch.is_from_graph = pending.is_from_graph;
        launch.is_from_kernel = pending.parents_stack.is_some();
        launch.stack = pending.parents_stack.clone().unwrap_or_default();
        LaunchIncident {
            site: pending.site,
            stand_in: pending.stand_in,
            launch,
            limits: KernelLimits::default(),
            fault: Some(fault),
        }
    }
}
