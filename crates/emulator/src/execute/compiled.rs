//! Runs a path in a kernel's compiled code, and does for that code what it can't.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use cuwhy_ptx::ir::StateSpace;

use super::access::address_of;
use super::constants::shapes_of_constants;
use super::interpret::{PathPause, PathTurn, compute_by_lane};
use super::launch::LaunchStop;
use super::postponed::OWN_SUMS_BYTES;
use super::running::RunningPath;
use super::worker::Worker;
use crate::code::{Engine, Specialisation};
use crate::lanes::LaneMask;
use crate::native::{
    AccessSite, ExitReason, Label, NativeEntry, NativeExit, NativeKernel, Workbench, compile,
    context,
};
use crate::operation::{WarpAccess, WarpAction, WarpOperation};
use crate::os::Vectors;
use crate::regions::{AddressRegion, generic_to_shared};

/// Compiling an operation takes about as long as interpreting it this many times.
const COST_OF_COMPILING: u64 = 2000;
/// About how many operations a path runs for each unit of fuel.
const OPERATIONS_PER_LOOP: u64 = 16;

/// One core's use of the compiled code.
#[derive(Default)]
pub(super) struct CompiledState {
    /// About how many operations it has run.
    warmth: u64,
    /// The warmth at which it next looks for the code.
    next_look: u64,
    context: Vec<u64>,
    workbench: Workbench,
    /// The address of the shared memory that the sites in the context may describe.
    shared: usize,
}

impl<'a> Worker<'a> {
    /// For when an access is to go elsewhere.
    pub(super) fn forget_sites(&mut self) {
        self.compiled.context.fill(0);
    }

    #[inline(always)]
    pub(super) fn count_loops(&mut self, fuel_used: u32) {
        self.compiled.warmth += OPERATIONS_PER_LOOP * (u64::from(fuel_used) + 1);
    }

    /// Compiles the kernel once that has paid for itself.
    #[inline(always)]
    pub(super) fn warm_up(&mut self) {
        if self.compiled.warmth >= self.compiled.next_look {
            self.look_for_code();
        }
    }

    /// It first looks for code from an earlier launch, and again when the kernel is hot.
    #[inline(never)]
    fn look_for_code(&mut self) {
        let launch = self.launch;
        let routine = launch.code.routine(launch.kernel.function);
        self.compiled.next_look = COST_OF_COMPILING * routine.operations.len() as u64;
        let is_hot = self.compiled.warmth >= self.compiled.next_look;
        let key = Specialisation {
            grid: launch.grid,
            block: launch.block,
            dynamic_shared: launch.dynamic_shared,
            workspace: launch.workspace,
            parameters: launch.parameters.into(),
        };
        let kept = &launch.kernel.compiled;
        let kernel = match launch.engine {
            Engine::Interpreter => None,
            Engine::Both if !is_hot && !kept.has(&key) => return,
            _ => kept.get_or_make(key, || {
                compile(routine, |attendance| shapes_of_constants(self, attendance)).map(Arc::new)
            }),
        };
        // Were a test to go on in the interpreter, it would hold that against itself.
        let is_excused = launch.engine != Engine::Compiler || routine.operations.len() > 2000;
        debug_assert!(kernel.is_some() || is_excused);
        self.compiled.next_look = u64::MAX;
        self.native = self.native_cell.get_or_init(|| kernel).as_deref();
        let sites = self.native.map_or(0, |kernel| kernel.sites.len());
        self.compiled.context = vec![0; context::first_word_of(sites)];
    }
}

impl RunningPath<'_, '_> {
    /// `None` if the interpreter is to go on, from wherever the path is now.
    #[inline(always)]
    pub(super) fn run_compiled(
        &mut self,
        kernel: &NativeKernel,
        turn: &mut PathTurn,
        vectors: Vectors,
    ) -> Result<Option<PathPause>, LaunchStop> {
        let label = if self.path.lanes == LaneMask::ALL
            && let Some(label) = self.entry_among(&kernel.for_whole_warps)
        {
            label
        } else if let Some(label) = self.entry_among(&kernel.for_any_lanes) {
            self.worker.compiled.workbench.set_running(self.path.lanes);
            label
        } else {
            return Ok(None);
        };
        self.enter(kernel, label, turn, vectors)
    }

    /// The rows must be as the label's entry expects.
    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        kernel: &NativeKernel,
        mut label: Label,
        turn: &mut PathTurn,
        vectors: Vectors,
    ) -> Result<Option<PathPause>, LaunchStop> {
        let shared = self.block.shared_words().as_ptr().addr();
        if self.worker.compiled.shared != shared {
            self.worker.compiled.shared = shared;
            self.worker.forget_sites();
        }
        let state = &mut self.worker.compiled;
        state.context[context::FUEL] = turn.fuel.into();
        state.context[context::LANES] = self.path.lanes.bits.into();
        state.context[context::MEETING] = turn.meeting.into();

        let exit = loop {
            let CompiledState {
                context, workbench, ..
            } = &mut self.worker.compiled;
            let position = kernel.positions[label.0];
            // SAFETY: the code was compiled for this launch's kernel, and the path is in that
            // kernel's own frame. The sites describe the launch's blocks, which outlive this core's
            // work, that core's own sums, and the shared memory of this very block.
            #[allow(unsafe_code)]
            let number = unsafe {
                kernel.code.call(
                    vectors,
                    position,
                    &mut self.registers,
                    context,
                    &kernel.constants,
                    workbench,
                )
            };
            let exit = &kernel.exits[number as usize];
            self.path.pc = exit.pc;
            label = match exit.reason {
                ExitReason::Help { resume, .. }
                    if let WarpAction::Collective(collective) = &self.path.operation().action =>
                {
                    if !self.exchange_at_once(vectors, collective, self.path.lanes) {
                        return Ok(self.take_over(exit, turn, false));
                    }
                    resume
                }
                ExitReason::Help { resume, site } => {
                    if let Some(site) = site {
                        self.locate_scattered(site, kernel.sites[site]);
                    }
                    if !self.help(self.path.operation(), turn.alive, vectors)? {
                        break exit;
                    }
                    resume
                }
                ExitReason::Locate { site, retry }
                    if self.locate(site, kernel.sites[site]).is_some() =>
                {
                    retry
                }
                _ => break exit,
            };
        };
        let has_been_run = matches!(exit.reason, ExitReason::Help { .. });
        Ok(self.take_over(exit, turn, has_been_run))
    }

    #[inline(always)]
    fn entry_among(&self, entries: &[Option<NativeEntry>]) -> Option<Label> {
        let entry = entries.get(self.path.pc as usize)?.as_ref()?;
        // Lanes that have been apart may have come back with other values.
        for (slot, stepped) in &entry.expected {
            if !stepped.is_true_of(&self.registers, *slot) {
                return None;
            }
        }
        Some(entry.label)
    }

    #[inline(always)]
    fn take_over(
        &mut self,
        exit: &NativeExit,
        turn: &mut PathTurn,
        has_been_run: bool,
    ) -> Option<PathPause> {
        let context = &mut self.worker.compiled.context;
        turn.fuel = context[context::FUEL] as u32;
        self.worker.lately.has_written |= std::mem::take(&mut context[context::HAS_WRITTEN]) != 0;
        if let ExitReason::Finished = exit.reason {
            return Some(PathPause::Finished);
        }
        for (slot, stepped) in &exit.unfilled {
            stepped.fill(&mut self.registers, *slot);
        }
        self.path.pc += u32::from(has_been_run);
        (has_been_run || turn.fuel == 0).then_some(PathPause::Resting)
    }

    /// Runs one operation. Returns whether the path can go on unobserved.
    #[inline(always)]
    fn help(
        &mut self,
        operation: &WarpOperation,
        alive: LaneMask,
        vectors: Vectors,
    ) -> Result<bool, LaunchStop> {
        let lanes = match operation.guard {
            Some(guard) => self.path.lanes & self.lanes_passing(guard, Some(vectors)),
            None => self.path.lanes,
        };
        let kept = operation.kept_of(alive.without(lanes));
        match &operation.action {
            _ if lanes.is_empty() => {}
            WarpAction::Compute {
                shortcut: Some(vector_loop),
                ..
            } => vector_loop.run(&mut self.registers, kept, Some(vectors)),
            WarpAction::Compute { computation, .. } => {
                compute_by_lane(computation, &mut self.registers, lanes)
            }
            WarpAction::Matrix(step) => self.matrix_step(step, lanes)?,
            WarpAction::Sampler(step) => self.sampler_step(step, lanes)?,
            WarpAction::Access(access) => {
                self.access(access, lanes, kept, Some(vectors))?;
                if !self.worker.unset_loads.is_empty() {
                    self.take_unset_loads(access);
                    return Ok(false);
                }
            }
            _ => {}
        }
        Ok(true)
    }

    /// Such a site's offsets have 32 bits, and only they are checked for alignment.
    #[inline(never)]
    fn locate_scattered(&mut self, site: usize, touched: AccessSite) {
        self.locate(site, touched);
        let record = &mut self.worker.compiled.context[context::first_word_of(site)..];
        record[context::ROOM] = if record[context::START].is_multiple_of(touched.span) {
            record[context::ROOM].min(u32::MAX.into())
        } else {
            0
        };
    }

    /// Tells a site of the object that holds all of its access. `None` if there is none, or only
    /// one that may come and go while the kernel runs.
    #[inline(never)]
    fn locate(&mut self, site: usize, touched: AccessSite) -> Option<()> {
        let WarpAction::Access(access) = &self.path.operation().action else {
            return None;
        };
        let lowest = address_of(&self.registers, access, self.path.lanes.first())
            .wrapping_add_signed(touched.lowest);
        let lasts = matches!(
            AddressRegion::of(lowest),
            AddressRegion::Process | AddressRegion::Shared | AddressRegion::Parameters
        );
        // A site may be kept for the next block, which has other neighbours.
        let is_a_neighbours = AddressRegion::of(lowest) == AddressRegion::Shared
            && self.block.rank_named_by(lowest).is_some();
        let mut window = self
            .window(lowest, 0)
            .filter(|_| lasts && !is_a_neighbours)?;
        let postponed_to = self.postponing_window(access, lowest);
        if postponed_to.is_some() {
            window.size = window.size.min(OWN_SUMS_BYTES);
        }
        if !window.holds(lowest, touched.span) || !lowest.is_multiple_of(access.size()) {
            return None;
        }
        // Each is checked against the memory that is really there, since the code will trust it.
        let start_in = |words: &[AtomicU32]| {
            let fits = window.first_byte + window.size <= size_of_val(words) as u64;
            fits.then(|| words.as_ptr().expose_provenance() as u64 + window.first_byte)
        };
        let bytes = match postponed_to {
            Some(target) => self.own_sums_for(target)?.as_ptr().expose_provenance() as u64,
            None => start_in(window.words)?,
        };
        let states = if window.states.is_empty() {
            0
        } else {
            start_in(window.states)?
        };
        let record = &mut self.worker.compiled.context[context::first_word_of(site)..];
        record[context::START] = as_addressed_by(access, window.start);
        record[context::ROOM] = window.size - touched.span + 1;
        record[context::BYTES] = bytes;
        record[context::STATES] = states;
        record[context::SET] = !window.usual_state.repeated();
        Some(())
    }
}

fn as_addressed_by(access: &WarpAccess, generic: u64) -> u64 {
    if access.space == StateSpace::Shared {
        generic_to_shared(generic)
    } else {
        generic
    }
}
