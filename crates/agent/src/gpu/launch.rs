//! Puts the checked kernel in the original's place, with the bounds of its pointers, unless a proof shows no need.

use cuwhy_abi::kernels::Obstacle;
use cuwhy_abi::proof::ProofParts;
use cuwhy_cuda::effect::KernelArguments;
use cuwhy_cuda::{Arguments, Invocation, KernelHandle, Stream};

use super::driver::{self, KernelAttribute};
use super::journal::{self, Entry};
use super::original::Original;
use super::parameters::Parameters;
use super::proving::PointerBounds;
use super::{loading, quiet, tensors, variants};
use crate::ledger::LEDGER;
use crate::order;
use crate::outcome::Outcome;
use crate::program::ThisProgram;
use crate::x86_64::thread::this_thread;

pub(super) fn kernel(call: &Invocation, arguments: KernelArguments, original: Original) -> Outcome {
    let launch = arguments.read(&call.arguments, &ThisProgram);
    let (Ok(launch), Some(stream)) = (launch, call.stream_of_effect(&ThisProgram)) else {
        return original(&call.arguments);
    };
    journal::note_stream(stream);
    let is_captured = quiet::is_capturing(stream);
    let start = |arguments: &Arguments| {
        if is_captured {
            original(arguments)
        } else {
            quiet::submit(|| original(arguments))
        }
    };
    let Some((variant, plan)) = variants::for_launch(&launch, is_captured) else {
        return count_as_unplanned(start(&call.arguments));
    };
    let mut parameters = Parameters::new(plan);
    if parameters.find(&launch).is_none() {
        return count_as_unplanned(start(&call.arguments));
    }

    let mut pointers = PointerBounds::new();
    let failed = pointers.find_and_prove(&launch.shape, &parameters);
    let is_proven = failed == ProofParts::NONE;
    let mut checked = None;
    if !is_proven {
        checked = variant.stand_in(&launch.shape, failed);
    }
    // A graph's table is brought up to date when the graph is launched.
    let needs_table = checked.is_some_and(|copy| copy.needs_table || pointers.has_doubts());
    if needs_table && !is_captured && !loading::update_table(variant.key.context) {
        variant.report(Obstacle::BusyDevice);
        checked = None;
    }
    let entry = Entry {
        parameters: Some(&parameters),
        shape: launch.shape,
        is_checked: is_proven || checked.is_some(),
        is_for_graph: is_captured,
    };
    let number = entry.record();
    if plan.answer.may_wait != 0 && !is_captured {
        quiet::note_waiter(number);
    }

    if checked.is_some() && !is_captured {
        for piece in pointers.pieces() {
            piece.note_for_launch(number);
        }
    }

    let tell = |parameters: &Parameters| {
        if !is_captured {
            tensors::launched(stream, parameters);
        }
        if plan.answer.wants_previews != 0 {
            let record = journal::record_of(number, is_captured);
            order::launched(record, parameters, is_captured);
        }
        if LEDGER.awaits_launches.is_set() && !is_captured {
            journal::await_launch(number, stream);
        }
    };
    if let Some(checked) = checked {
        parameters.append(pointers.as_parameter(number));
        let mut replaced = call.arguments.with(arguments.kernel, checked.function.0);
        replaced = replaced.with(arguments.parameters, parameters.addresses().0);
        if let Some(extra) = arguments.extra {
            replaced = replaced.with(extra, 0);
        }
        if start(&replaced).is_success() {
            tell(&parameters);
            return Outcome::SUCCESS;
        }
    }
    let outcome = start(&call.arguments);
    if !outcome.is_success() {
        journal::record_of(number, is_captured).has_failed.set(1);
        note_limits(variant.original);
        return outcome;
    }
    if checked.is_some() {
        variant.report(Obstacle::Resources);
    }
    tell(&parameters);
    outcome
}

pub(super) fn graph(stream: Stream, call: impl FnOnce() -> Outcome) -> Outcome {
    if LEDGER.node_count.is_set()
        && let Some(context) = driver::current_context()
        && !loading::update_table(context)
    {
        LEDGER.stale_graph_launches.bump();
    }
    journal::note_stream(stream);
    Entry::default().record();
    quiet::submit(call)
}

pub(super) fn unseen(stream: Stream, call: impl FnOnce() -> Outcome) -> Outcome {
    journal::note_stream(stream);
    count_as_unplanned(quiet::submit(call))
}

/// Work that may wait for the CPU, or for another process. It is numbered as a launch, so that a later wait for its
/// stream shows it to be over.
pub(super) fn waiting_work(stream: Stream, call: impl FnOnce() -> Outcome) -> Outcome {
    journal::note_stream(stream);
    let entry = Entry {
        is_checked: true,
        ..Entry::default()
    };
    quiet::note_waiter(entry.record());
    quiet::submit(call)
}

fn count_as_unplanned(outcome: Outcome) -> Outcome {
    if outcome.is_success() {
        LEDGER.unplanned_launches.bump();
    }
    outcome
}

/// They explain why a launch failed.
fn note_limits(function: KernelHandle) {
    let limits = [
        KernelAttribute::MostThreads,
        KernelAttribute::Registers,
        KernelAttribute::StaticShared,
        KernelAttribute::DynamicShared,
    ];
    for (slot, attribute) in this_thread().kernel_limits.iter().zip(limits) {
        slot.set(attribute.of(function).unwrap_or(0).into());
    }
}
