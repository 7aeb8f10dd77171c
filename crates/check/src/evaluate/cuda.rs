//! What a call of the CUDA runtime or driver does, by its description in `cuwhy_cuda`.
//!
//! Calls are taken to succeed. One whose effect is not modelled here makes unknown all that it may
//! change.

use cuwhy_cuda::effect::{
    ContextChange, DeviceQuestion, MemoryQuestion, Question, Setting, Transfer,
};
use cuwhy_cuda::{Api, CudaFunction, Effect, calls};

use super::{Evaluator, Given, Globals, Meaning, Value};
use crate::ir::{StorageClass, Type};
use crate::transfer::TransferForm;

impl<'a> Evaluator<'a> {
    pub(super) fn cuda_call(&mut self, given: &Given<'a>) -> Value {
        let Some(function) = given.call.described else {
            if calls::is_inert(given.call.name.as_bytes()) {
                self.escape_all(&given.values);
            } else {
                self.unknown_code(&given.values);
            }
            return status(given);
        };
        // A graph's node acts at each launch, and may be changed before one.
        let is_modelled = !function.timing.is_in_a_graph() && self.apply_effect(function, given);
        if !is_modelled {
            self.escape_all(&given.values);
        }
        match function.effect {
            // The program's own code may run on another thread from now on.
            Effect::Callback(_) | Effect::AnyNode(_) => self.change_globals(Globals::Shared),
            Effect::Capture(_) => self.has_captured = true,
            Effect::Poll(_) => return Value::Unknown,
            _ => {}
        }
        status(given)
    }

    /// Returns whether that accounts for all that the call does with its arguments.
    fn apply_effect(&mut self, function: &CudaFunction, given: &Given<'a>) -> bool {
        match function.effect {
            Effect::Allocate(allocation) => {
                return self.allocate(given, allocation, function.timing);
            }
            // A captured release does not happen until its graph is launched.
            Effect::Free(_) if self.has_captured && function.timing.is_deferred() => return false,
            Effect::Free(release) => {
                self.release(given, release.pointer.position(), release.memory)
            }
            Effect::Transfer(Transfer::Plain(transfer)) => {
                self.transfer(given, &TransferForm::of_cuda(transfer))
            }
            // The driver's calls end one context among several, and which blocks are its own is not
            // followed.
            Effect::Context(ContextChange::End) if function.api == Api::Runtime => {
                self.reset(given)
            }
            Effect::Create(creation) => {
                self.create_handle(given, creation.handle().argument.position())
            }
            Effect::Ask(Question::Device(DeviceQuestion::Count(count))) => {
                self.store_small_count(&given.value(count.position()))
            }
            Effect::Ask(Question::Memory(MemoryQuestion::SymbolAddress { address, symbol })) => {
                let variable = given.value(symbol.position());
                let storage = variable
                    .pointer()
                    .map(|pointer| self.objects[pointer.object].storage);
                if storage != Some(StorageClass::Symbol) {
                    return false;
                }
                self.address_of_symbol(given, address.position(), symbol.position());
            }
            // Where managed memory is kept changes nothing in it.
            Effect::Set(Setting::Placement { .. }) => {}
            _ => return false,
        }
        true
    }

    /// Only the handle is written, so what lies beside it in a struct is still known.
    pub(super) fn create_handle(&mut self, given: &Given<'a>, position: usize) {
        for (index, value) in given.values.iter().enumerate() {
            match value.pointer() {
                Some(handle) if index == position => {
                    self.scribble(handle, Some(&Type::Pointer.size().into()))
                }
                _ => self.escape(value.targets()),
            }
        }
    }

    /// Of devices, threads or processes.
    pub(super) fn store_small_count(&mut self, address: &Value) {
        const INT: Type = Type::Integer {
            bytes: 4,
            is_signed: true,
        };
        let count = Value::Number(self.symbol(Meaning::Small), None);
        self.write(address, &count, INT);
    }
}

fn status(given: &Given) -> Value {
    if given.call.gives_status {
        Value::integer(0)
    } else {
        Value::Unknown
    }
}
