//! What the ledger remembers of the calls that led up to an incident.

use std::mem::offset_of;

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::Ledger;
use cuwhy_cuda::{HandleKind, Invocation, ParameterType};
use cuwhy_debuginfo::{CodeAddress, Loaded, ReadMemory};
use cuwhy_evidence::{Fork, Place, StaleHandle, Variable};

use super::observer::Observer;
use crate::ledger::HandleEnd;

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

    /// The first of a call's streams, events and graphs that no longer exists.
    pub(super) fn stale_handle(&self, call: &Invocation) -> Option<StaleHandle> {
        let ledger = self.ledger?;
        for (parameter, value) in call.function.values(&call.arguments) {
            let noun = match parameter.of_type {
                ParameterType::Handle(HandleKind::Stream) => "stream",
                ParameterType::Handle(HandleKind::Event) => "event",
                ParameterType::Handle(HandleKind::Executable) => "graph",
                _ => continue,
            };
            let Some(handle) = ledger.handle(value) else {
                continue;
            };
            let (ended, by_reset) = match handle.end {
                Some(HandleEnd::Destroyed(stack)) => (stack, false),
                Some(HandleEnd::Reset(stack)) => (stack, true),
                None => continue,
            };
            return Some(StaleHandle {
                noun: noun.into(),
                created: self.recorded_stack(handle.created),
                ended: self.recorded_stack(ended),
                by_reset,
            });
        }
        None
    }

    /// The user's global object that has this value in it.
    pub(super) fn global_holding(&self, value: u64) -> Option<Variable> {
        let mut modules = self.space.modules.iter().filter(|loaded| loaded.is_users());
        let address = modules.find_map(|loaded| self.global_word_with(loaded, value))?;
        match self.global_at(address)? {
            Place::Variable { variable, .. } => Some(variable),
            _ => None,
        }
    }

    fn global_word_with(&self, loaded: &Loaded, value: u64) -> Option<u64> {
        const OBJECT_WORDS: u64 = 64;
        for symbol in loaded.module.symbols() {
            if symbol.is_function || !loaded.module.is_writable(symbol.address) {
                continue;
            }
            for index in 0..(symbol.size / 8).min(OBJECT_WORDS) {
                let address = loaded.address(symbol.address.plus(8 * index));
                if self.memory.word(address) == Some(value) {
                    return Some(address);
                }
            }
        }
        None
    }
}
