//! What the ledger remembers of the calls that led up to an incident.

use std::mem::offset_of;

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::{Ledger, STACKS};
use cuwhy_cuda::{Effect, HandleKind, Invocation, ParameterType};
use cuwhy_debuginfo::{CodeAddress, ReadMemory, ReturnAddress};
use cuwhy_evidence::{AllocationSite, Fork, Place, StaleHandle, Variable};

use super::frames::name_as_written;
use super::observer::Observer;
use crate::ledger::HandleEnd;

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
                .filter(|it| matches!(it.effect, Effect::Allocate(_)))?;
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

    /// The first of a call's streams, events and graphs that no longer exists.
    pub(super) fn stale_handle(&self, call: &Invocation) -> Option<StaleHandle> {
        let ledger = self.ledger?;
        call.function
            .values(&call.arguments)
            .find_map(|(parameter, value)| {
                let noun = match parameter.of_type {
                    ParameterType::Handle(HandleKind::Stream) => "stream",
                    ParameterType::Handle(HandleKind::Event) => "event",
                    ParameterType::Handle(HandleKind::Executable) => "graph",
                    _ => return None,
                };
                let handle = ledger.handle(value)?;
                let (ended, by_reset) = match handle.end? {
                    HandleEnd::Destroyed(stack) => (stack, false),
                    HandleEnd::Reset(stack) => (stack, true),
                };
                Some(StaleHandle {
                    noun: noun.into(),
                    created: self.recorded_stack(handle.created),
                    ended: self.recorded_stack(ended),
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
