//! Runs around the functions of frameworks and compilers. An exception may pass through.

use cuwhy_abi::ledger::Hook;
use cuwhy_abi::libraries::LibraryCall;
use cuwhy_abi::pieces::PoolKind;
use cuwhy_abi::request::Request;
use cuwhy_cuda::{Address, Arguments, Bytes, REGISTER_WORDS};

use crate::ledger::LEDGER;
use crate::outcome::Outcome;
use crate::pools::{self, cupy, table, torch};
use crate::x86_64::entry::{self, CallHandler, Caller};
use crate::x86_64::supervisor::request;

pub(crate) fn handler_of(call: LibraryCall) -> CallHandler {
    if call == LibraryCall::TorchData {
        take_address
    } else {
        around
    }
}

/// It is by far the commonest.
extern "C" fn take_address(
    hook: &Hook,
    registers: &[u64; REGISTER_WORDS],
    caller: Caller,
) -> Outcome {
    // SAFETY: as in `around`.
    let data = unsafe { entry::call_with(hook.original, &caller.arguments(registers)) };
    torch::took_address(Address(data));
    Outcome(data)
}

extern "C" fn around(hook: &Hook, registers: &[u64; REGISTER_WORDS], caller: Caller) -> Outcome {
    let arguments = &caller.arguments(registers);
    let watched = LibraryCall::from_word(hook.function).filter(|_| LEDGER.watch_calls.is_set());
    if let Some(call) = watched {
        before(call, arguments, caller);
    }
    // SAFETY: the supervisor has matched the function's whole name, which holds its signature or stands for one.
    let outcome = Outcome(unsafe { entry::call_with(hook.original, arguments) });
    if let Some(call) = watched {
        after(call, arguments, outcome, caller);
    }
    outcome
}

/// A release comes first, since afterwards another thread may be given the address.
fn before(call: LibraryCall, Arguments(words): &Arguments, caller: Caller) {
    let [first, second] = [words[0], words[1]].map(Address);
    match call {
        LibraryCall::TorchRelease => torch::releasing(second, caller),
        LibraryCall::TorchDelete => torch::releasing(first, caller),
        LibraryCall::TorchRestore => table::give_up(PoolKind::Torch),
        LibraryCall::TorchTensor => {
            torch::making_tensor(second, words[2], words[5] as u8);
        }
        LibraryCall::TorchStridedTensor => {
            torch::making_tensor(second, words[2], words[7] as u8);
        }
        LibraryCall::CupyRelease => cupy::releasing(first, caller),

        _ => {}
    }
}

fn after(call: LibraryCall, arguments: &Arguments, outcome: Outcome, caller: Caller) {
    let Arguments(words) = arguments;
    match call {
        LibraryCall::TorchAllocate => {
            torch::allocated(Address(words[1]), Bytes(words[3]), caller);
        }
        LibraryCall::CupyAllocate => {
            cupy::allocated(Address(outcome.0), Bytes(words[1]), caller);
        }
        LibraryCall::CupyArray => cupy::created(Address(outcome.0)),
        LibraryCall::TorchTensor | LibraryCall::TorchStridedTensor => pools::forget_shape(),
        LibraryCall::TorchRelease
        | LibraryCall::TorchDelete
        | LibraryCall::TorchRestore
        | LibraryCall::TorchData
        | LibraryCall::CupyRelease => {}
        _ if outcome.is_success() => request(
            Request::CompilerCall,
            call.to_word(),
            Address::of(arguments).0,
        ),
        _ => {}
    }
}
