//! A stopped thread, and its stack.

use std::cell::{OnceCell, RefCell};
use std::mem::offset_of;

use cuwhy_abi::ledger::Ledger;
use cuwhy_debuginfo::x86_64::{PC, Tracer};
use cuwhy_debuginfo::{Loaded, MachineFrame, ReadMemory, ReturnAddress, Space};
use cuwhy_evidence::Driver;

use crate::analysis::Analysis;
use crate::image::Image;
use crate::ledger::{CurrentCall, RemoteLedger};
use crate::memory::Reader;
use crate::os::Pid;
use crate::procfs::{self, Mapping};
use crate::shared::RunState;
use crate::x86_64::Registers;

/// How many of the innermost frames are kept.
const FRAME_LIMIT: usize = 256;

pub(crate) struct Observer<'a> {
    pub(super) process: Pid,
    pub(super) thread: Pid,
    pub(super) registers: Registers,
    pub(super) image: &'a Image,
    pub(super) memory: &'a Reader,
    pub(super) space: Space<'a>,
    pub(super) ledger: Option<RemoteLedger<'a>>,
    pub(super) shared: RefCell<&'a mut RunState>,
    mappings: OnceCell<Vec<Mapping>>,
    frames: OnceCell<Vec<MachineFrame>>,
}

impl<'a> Observer<'a> {
    pub(crate) fn new(
        process: Pid,
        thread: Pid,
        registers: Registers,
        image: &'a Image,
        memory: &'a Reader,
        shared: &'a mut RunState,
    ) -> Self {
        Self {
            process,
            thread,
            registers,
            image,
            memory,
            space: Space {
                modules: &image.modules,
                memory,
            },
            ledger: image.agent.map(|agent| agent.ledger_in(memory)),
            shared: RefCell::new(shared),
            mappings: OnceCell::new(),
            frames: OnceCell::new(),
        }
    }

    /// Gives the default, and notes a gap, if the work panics.
    pub(crate) fn attempt<T: Default>(&self, analysis: Analysis, work: impl FnOnce() -> T) -> T {
        analysis.attempt(work).unwrap_or_else(|gap| {
            self.shared.borrow_mut().gaps.insert(gap);
            T::default()
        })
    }

    pub(super) fn mappings(&self) -> &[Mapping] {
        self.mappings.get_or_init(|| self.memory.mappings())
    }

    pub(super) fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings()
            .iter()
            .find(|mapping| mapping.range.contains(&address))
    }

    /// An instruction that a patch has moved counts as being in its own place.
    pub(super) fn innermost(&self) -> MachineFrame {
        let mut frame = self.registers.frame();
        if let Some(&own_place) = self.image.moved.get(&frame.pc()) {
            frame.set_register(PC, Some(own_place));
        }
        frame
    }

    /// Innermost first.
    pub(super) fn frames(&self) -> &[MachineFrame] {
        let unwind = || self.attempt(Analysis::Stack, || self.unwind());
        self.frames.get_or_init(unwind)
    }

    fn unwind(&self) -> Vec<MachineFrame> {
        let from = |frame| self.space.unwind(frame).take(FRAME_LIMIT);
        let mut frames: Vec<_> = from(self.innermost()).collect();
        // Where the driver's code can't be unwound, the agent still knows who called it.
        if let Some(CurrentCall { return_slot, .. }) = self.current_call()
            && frames
                .iter()
                .all(|frame| frame.stack_pointer() <= return_slot)
            && let Some(address) = self.memory.word(return_slot)
        {
            let caller = MachineFrame::returning_through(return_slot, ReturnAddress(address));
            frames.extend(from(caller));
        }
        frames
    }

    pub(super) fn tracer(&self) -> Tracer<'_> {
        Tracer::new(self.space, self.frames())
    }

    pub(super) fn current_call(&self) -> Option<CurrentCall> {
        self.ledger?.current_call(
            self.registers.thread_pointer(),
            self.registers.stack_pointer(),
        )
    }

    /// The depth of the frame that made a call.
    pub(super) fn caller_of(&self, call: &CurrentCall) -> Option<usize> {
        self.frames()
            .iter()
            .position(|frame| frame.stack_pointer() == call.return_slot.wrapping_add(8))
    }

    /// Whether the thread is at those registers, or in a signal handler that interrupted it there.
    pub(crate) fn was_interrupted_at(&self, earlier: Registers) -> bool {
        let is_there = |frame: &MachineFrame| {
            (frame.pc(), frame.stack_pointer()) == (earlier.pc(), earlier.stack_pointer())
        };
        is_there(&self.registers.frame())
            || self
                .frames()
                .iter()
                .any(|frame| !frame.is_in_call && is_there(frame))
    }

    /// Where the thread was when the signal came whose handler it is in.
    pub(crate) fn interrupted_frame(&self) -> Option<MachineFrame> {
        self.frames()
            .iter()
            .skip(1)
            .find(|frame| !frame.is_in_call)
            .cloned()
    }

    pub(crate) fn rank(&self) -> Option<u32> {
        crate::rank::rank(|name| procfs::environment_variable(self.thread, name))
    }

    pub(crate) fn driver(&self) -> Driver {
        let version = self.ledger_field(offset_of!(Ledger, driver_version)) as u32;
        let may_hold_runtime =
            |loaded: &&Loaded| loaded.is_users() || loaded.name().starts_with("libcudart.");
        let mut runtimes = self.space.modules.iter().filter(may_hold_runtime);
        Driver {
            loaded: self.image.has_loaded_driver,
            version: (version > 0).then_some(version),
            runtime_version: runtimes.find_map(Loaded::cuda_runtime_version),
            visible_devices: procfs::environment_variable(self.thread, "CUDA_VISIBLE_DEVICES"),
        }
    }

    /// 0 where there is no agent.
    pub(super) fn ledger_field(&self, offset: usize) -> u64 {
        self.ledger.map_or(0, |ledger| ledger.field(offset))
    }
}
