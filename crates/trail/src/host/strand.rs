//! What is known of one followed thread between two stops.

use std::rc::Rc;

use cuwhy_debuginfo::CodeAddress;
use rustc_hash::FxHashMap;

use super::bounds::{SlotProvenances, Watch};
use super::budget::LoopAccount;
use super::code::LiftedFunction;
use super::library::RuntimeState;
use super::processor::{MachineState, Touch};
use crate::flow::OpenBranches;
use crate::graph::{ActivationId, NodeId};

pub(super) struct OpenLoop {
    /// Among its function's.
    pub index: usize,
    pub began: NodeId,
    /// The same, counted in instructions.
    pub began_after: u64,
    pub account: LoopAccount,
}

/// A call that has yet to return.
pub(super) struct OpenCall {
    pub function: Rc<LiftedFunction>,
    pub activation: ActivationId,
    /// The stack pointer after its return. It is unknown for a call that was joined midway.
    pub base: Option<u64>,
    pub return_address: Option<CodeAddress>,
    pub loops: Vec<OpenLoop>,
    pub branches: OpenBranches,
    /// The vector whose element it gives.
    pub vector: Option<u64>,
}

/// An instruction at which the look-ahead goes on.
#[derive(Clone, Copy)]
pub(super) struct Rendezvous {
    pub address: CodeAddress,
    /// How often the thread will run it on its way there.
    pub passes: u32,
    /// With a lower stack pointer, it is a deeper call that runs it.
    pub stack_floor: u64,
}

/// What the thread does on its own until it gets there.
#[derive(Clone, Copy)]
pub(super) enum Absence {
    /// It starts a function from a library's code.
    Entering,
    /// By its index in the history.
    Calling(usize),
    Running(Option<Touch>),
    /// The followed turns began at this node.
    Looping(NodeId),
    /// Nothing is known of the way.
    Astray,
}

#[derive(Clone)]
pub(super) struct Appointment {
    /// One or two.
    pub places: Vec<Rendezvous>,
    pub absence: Absence,
}

impl Appointment {
    pub(super) fn at(address: CodeAddress, stack_floor: u64, absence: Absence) -> Self {
        let places = vec![Rendezvous {
            address,
            passes: 0,
            stack_floor,
        }];
        Self { places, absence }
    }
}

#[derive(Default)]
pub(super) struct Strand {
    pub state: MachineState,
    pub provenances: SlotProvenances,
    /// These last until the appointment. The most urgent comes first.
    pub watches: Vec<Watch>,
    /// Until then, it runs nothing that could change what signals do.
    pub is_quiet: bool,
    /// Outermost first.
    pub calls: Vec<OpenCall>,
    pub appointment: Option<Appointment>,
    /// What to wait for once the followed code has returned to a library's. The last comes first.
    pub later: Vec<Appointment>,
    pub runtime: RuntimeState,
    /// Where `longjmp` leads, by the address of its buffer.
    pub jumps: FxHashMap<u64, CodeAddress>,
    /// The function that the thread which it is about to make will run.
    pub next_thread: Option<CodeAddress>,
}
