//! What the ledger remembers of the calls that led up to an incident.

use std::mem::offset_of;

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::{self, Ledger, STACKS};
use cuwhy_cuda::api::Role;
use cuwhy_debuginfo::{CodeAddress, ReadMemory, ReturnAddress};
use cuwhy_evidence::{AllocationSite, Call, Fork, Place, StaleHandle, Variable};

use super::frames::name_as_written;
use super::observer::Observer;

const SITE_LIMIT: usize = 64;

/// A stack that is named only if it comes to matter.
#[derive(Clone, Default)]
pub(crate) struct Trace {
    code: Vec<CodeAddress>,
    python: Vec<[u64; 2]>,
}

impl Observer<'_> {
    pub(crate) fn trace(&self) -> Trace {
        Trace {
            code: self
                .frames()
                .iter()
                .take(32)
                .map(|frame| frame.code_address())
                .collect(),
            python: self.python_places(),
        }
    }

    pub(crate) fn fork(&self, trace: &Trace) -> Fork {
        let first = self
            .ledger
            .map_or(0, |ledger| ledger.field(offset_of!(Ledger, first_call)));
        Fork {
            at: self.with_python(self.stack(trace.code.iter().copied()), &trace.python),
            first_call: self.recorded_stack(first as StackId),
        }
    }

    /// The allocations that were made by helpers of the functions now running.
    pub(crate) fn allocation_sites(&self) -> Vec<AllocationSite> {
        let Some(ledger) = self.ledger else {
            return Vec::new();
        };
        let function_of = |pc: CodeAddress| {
            self.space
                .module_at(pc)
                .filter(|it| it.is_users())?
                .function_range(pc)
        };
        let running: Vec<_> = self
            .frames()
            .iter()
            .filter_map(|frame| function_of(frame.code_address()))
            .take(16)
            .collect();
        let count = ledger
            .field(offset_of!(Ledger, stack_count))
            .min(STACKS as u64 - 1) as StackId;
        let site = |id| {
            let raw = ledger.stack(id);
            let function = raw
                .function
                .filter(|it| matches!(it.role, Role::Allocate(..)))?;
            raw.return_addresses
                .iter()
                .take(4)
                .map(|&address| ReturnAddress(address).call_site())
                .find(|pc| running.iter().any(|range| range.contains(pc)))?;
            let stack = self.recorded_stack(id);
            Some(AllocationSite {
                allocator: name_as_written(function.public_name(), &stack),
                stack,
            })
        };
        (1..=count)
            .rev()
            .filter_map(site)
            .take(SITE_LIMIT)
            .collect()
    }

    pub(super) fn stale_handle(&self, call: &Call) -> Option<StaleHandle> {
        let ledger = self.ledger?;
        let is_input = |index: &usize| call.role != cuwhy_evidence::Role::Query || *index > 0;
        (0..call.arguments.len())
            .filter(is_input)
            .find_map(|index| {
                let argument = &call.arguments[index];
                let noun = match argument.name.as_str() {
                    "stream" => "stream",
                    "event" | "start" | "end" => "event",
                    "graphExec" => "graph",
                    _ => return None,
                };
                let place = offset_of!(Ledger, handles)
                    + ledger::handle_place(argument.value) * size_of::<ledger::Handle>();
                let field = |offset: usize| ledger.field(place + offset);
                (argument.value != 0 && field(offset_of!(ledger::Handle, value)) == argument.value)
                    .then_some(())?;
                let was_reset = field(offset_of!(ledger::Handle, resets))
                    != ledger.field(offset_of!(Ledger, resets));
                let (ended, by_reset) = match field(offset_of!(ledger::Handle, destroyed)) {
                    0 if was_reset => (ledger.field(offset_of!(Ledger, last_reset)), true),
                    0 => return None,
                    stack => (stack, false),
                };
                let [created, ended] = [field(offset_of!(ledger::Handle, created)), ended]
                    .map(|it| self.recorded_stack(it as StackId));
                Some(StaleHandle {
                    noun: noun.into(),
                    created,
                    ended,
                    by_reset,
                })
            })
    }

    /// The user's global object that has this value in it.
    pub(super) fn global_holding(&self, value: u64) -> Option<Variable> {
        const OBJECT_WORDS: u64 = 64;
        let address = self
            .space
            .modules
            .iter()
            .filter(|it| it.is_users())
            .find_map(|loaded| {
                let objects = loaded
                    .module
                    .symbols()
                    .filter(|it| !it.is_function && loaded.module.is_writable(it.address));
                let mut words = objects.flat_map(|it| {
                    (0..(it.size / 8).min(OBJECT_WORDS))
                        .map(move |index| loaded.address(it.address.plus(8 * index)))
                });
                words.find(|&address| self.memory.word(address) == Some(value))
            });
        if let Place::Variable { variable, .. } = self.global_at(address?)? {
            Some(variable)
        } else {
            None
        }
    }
}
