//! What one core keeps while it runs blocks, and what the warps of one block have in common.

use std::collections::HashSet;
use std::sync::atomic::AtomicU32;

use cuwhy_evidence::{KernelFault, Launch, Problem, Stack};

use super::frame::LanePath;
use super::launch::EmulatedLaunch;
use super::shared::SharedLayout;
use crate::link::FunctionId;
use crate::os::Vectors;
use crate::regions::AddressRegion;
use crate::window::ObjectWindow;

pub(super) const BARRIERS: usize = 16;
const RECENT_OBJECTS: usize = 32;
const MOST_STACK_FRAMES: usize = 64;

pub(super) struct BlockState {
    pub number: u64,
    pub index: [u32; 3],
    pub shared: Vec<AtomicU32>,
    /// How many warps have arrived at each barrier without waiting there.
    pub arrivals: [u32; BARRIERS],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct OperationPlace {
    pub function: FunctionId,
    pub pc: u32,
}

/// A bad access after which the kernel went on.
pub(super) struct ToleratedFault {
    pub block: u64,
    pub place: OperationPlace,
    pub fault: KernelFault,
}

#[derive(Default)]
pub(super) struct WorkerOutput {
    pub tolerated: Vec<ToleratedFault>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub(super) struct Worker<'a> {
    pub launch: &'a EmulatedLaunch<'a>,
    pub shared: &'a SharedLayout<'a>,
    pub parameters: ObjectWindow<'a>,
    pub vectors: Option<Vectors>,
    pub output: WorkerOutput,
    pub tolerated_at: HashSet<OperationPlace>,
    /// Whether the blocks have changed any memory lately, and whether they have been watching some.
    pub has_written: bool,
    pub has_polled: bool,
    /// By `pc`, since an instruction tends to use one object.
    recent: [ObjectWindow<'a>; RECENT_OBJECTS],
}

impl<'a> Worker<'a> {
    pub(super) fn new(
        launch: &'a EmulatedLaunch<'a>,
        shared: &'a SharedLayout<'a>,
        parameters: ObjectWindow<'a>,
    ) -> Self {
        Self {
            launch,
            shared,
            parameters,
            vectors: Vectors::detect(),
            output: WorkerOutput::default(),
            tolerated_at: HashSet::new(),
            has_written: false,
            has_polled: false,
            recent: Default::default(),
        }
    }

    /// The object that an address is in or near, among those that all blocks can reach.
    #[inline(always)]
    pub(super) fn global_window(&mut self, address: u64, pc: u32) -> Option<ObjectWindow<'a>> {
        let entry = pc as usize % RECENT_OBJECTS;
        let recent = &self.recent[entry];
        if address.wrapping_sub(recent.start) >= recent.size {
            self.look_up(address, entry)?;
        }
        Some(self.recent[entry])
    }

    #[cold]
    fn look_up(&mut self, address: u64, entry: usize) -> Option<()> {
        self.recent[entry] = match AddressRegion::of(address) {
            AddressRegion::Process => self.launch.memory.containing(address)?.window(),
            AddressRegion::Heap => self.launch.heap.window(address)?,
            AddressRegion::Parameters => self.parameters,
            _ => return None,
        };
        Some(())
    }

    /// For when one of them may have been freed.
    pub(super) fn forget_recent_objects(&mut self) {
        self.recent = Default::default();
    }

    /// Where a path is in the source, innermost first.
    pub(super) fn stack(&self, path: &LanePath) -> Stack {
        let linker = self.launch.code.linker();
        let mut frames = Vec::new();
        let mut pc = path.pc;
        for frame in path.frame.chain().take(MOST_STACK_FRAMES) {
            let id = frame.routine.function;
            let instruction = frame.routine.operations[pc as usize].instruction as usize;
            let module = linker.module_of(id);
            frames.extend(module.source_frames(linker.function(id), instruction));
            if let Some(caller) = &frame.caller {
                pc = caller.pc;
            }
        }
        frames.truncate(MOST_STACK_FRAMES);
        Stack(frames)
    }

    /// The runtime fills in the launch, and whether the fault ends the run.
    pub(super) fn fault(
        &self,
        block: &BlockState,
        thread: [u32; 3],
        stack: Stack,
        problem: Problem,
    ) -> Box<KernelFault> {
        Box::new(KernelFault {
            trail: Default::default(),
            launch: Launch::default(),
            block: block.index,
            thread,
            stack,
            problem,
            ended_the_run: false,
        })
    }
}
