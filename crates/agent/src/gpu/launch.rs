//! Puts the checked kernel in the original's place, with the bounds of its pointers, unless a proof shows no need.

use cuwhy_abi::kernels::{Extra, Obstacle, ROOTS};
use cuwhy_abi::proof;
use cuwhy_cuda::effect::{KernelArguments, LaunchShape};
use cuwhy_cuda::{Address, Arguments, Invocation, KernelHandle, Stream};

use super::driver::{self, KernelAttribute};
use super::journal::{self, Entry};
use super::lock::Locked;
use super::original::Original;
use super::parameters::{Parameters, shape_words};
use super::reach::Reach;
use super::{loading, quiet, table, tensors, variants};
use crate::ledger::LEDGER;
use crate::order;
use crate::outcome::Outcome;
use crate::pools::table::PieceSlot;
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
    let Some(mut parameters) = Parameters::of(&launch, plan) else {
        return count_as_unplanned(start(&call.arguments));
    };

    let mut pieces = [None; ROOTS];
    let (mut added, is_proven) = bound_pointers(&launch.shape, &parameters, &mut pieces);
    let mut checked = if is_proven {
        None
    } else {
        variant.stand_in(&launch.shape)
    };
    // A graph's table is brought up to date when the graph is launched.
    let needs_table = !is_captured && (plan.answer.needs_table != 0 || added.doubts != 0);
    if checked.is_some() && needs_table && !loading::update_table(variant.key.context) {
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
    added.launch = number;
    if plan.answer.may_wait != 0 && !is_captured {
        quiet::note_waiter(added.launch);
    }

    if checked.is_some() && !is_captured {
        for piece in pieces.into_iter().flatten() {
            piece.note_for_launch(number);
        }
    }

    let tell = |parameters: &Parameters| {
        if !is_captured {
            tensors::launched(stream, parameters);
        }
        if plan.answer.wants_previews != 0 {
            order::launched(
                journal::record_of(number, is_captured),
                Address::of(&parameters.addresses),
            );
        }
        if LEDGER.awaits_launches.is_set() && !is_captured {
            journal::await_launch(number, stream);
        }
    };
    if let Some(checked) = checked {
        parameters.addresses[plan.question.parameter_count as usize] = Address::of(&added);
        let mut replaced = call.arguments.with(arguments.kernel, checked.0);
        replaced = replaced.with(arguments.parameters, Address::of(&parameters.addresses).0);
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

/// The bounds to pass to the checked copy, and whether a proof shows that it is not needed.
fn bound_pointers(
    shape: &LaunchShape,
    parameters: &Parameters,
    pieces: &mut [Option<&'static PieceSlot>; ROOTS],
) -> (Extra, bool) {
    let answer = &parameters.plan.answer;
    let mut added = Extra {
        launch: 0,
        doubts: 0,
        bounds: [[0; 2]; ROOTS],
    };
    let mut with_blocks_before = added.bounds;
    for (index, &root) in answer.roots().iter().enumerate() {
        let reach = Reach::of(parameters.pointer(root), answer.takes_arrays != 0);
        pieces[index] = reach.piece;
        let [start, end] = reach.bounds;
        added.bounds[index] = reach.bounds;
        added.doubts |= u64::from(reach.is_in_doubt) << index;
        with_blocks_before[index] = [reach.block_before.map_or(start, |before| before.0), end];
    }
    if is_proven(shape, parameters, &added.bounds) {
        return (added, true);
    }

    let is_between_blocks = with_blocks_before != added.bounds;
    let may_look_up_touching_blocks = answer.needs_table != 0 && table::have_blocks_touched();
    if !answer.image.is_null() && (is_between_blocks || may_look_up_touching_blocks) {
        LEDGER.launches_between_blocks.bump();
    }
    added.bounds = with_blocks_before;
    let is_proven = is_between_blocks && is_proven(shape, parameters, &added.bounds);
    (added, is_proven)
}

/// What a proof may ask about a launch.
struct ProofInputs<'a> {
    shape: [u64; 7],
    parameters: &'a Parameters,
    bounds: &'a [[u64; 2]; ROOTS],
}

impl proof::ProofLaunch for ProofInputs<'_> {
    fn size(&self, index: u8) -> u64 {
        self.shape[usize::from(index) % self.shape.len()]
    }

    fn parameter(&self, index: u8, offset: u16, bytes: u8) -> u64 {
        self.parameters
            .value(index.into(), offset.into(), bytes.into())
    }

    fn bounds(&self, root: u8) -> [u64; 2] {
        self.bounds[usize::from(root) % ROOTS]
    }
}

fn is_proven(shape: &LaunchShape, parameters: &Parameters, bounds: &[[u64; 2]; ROOTS]) -> bool {
    // SAFETY: zeros are valid ranges.
    static RANGES: Locked<[proof::ValueRange; proof::STEPS]> = unsafe { core::mem::zeroed() };
    let answer = &parameters.plan.answer;
    if answer.proof.is_null() {
        return false;
    }
    let first_step = answer.proof.0 as *const [u64; 2];
    // SAFETY: the supervisor put that many steps there, in a mapping that stays.
    let steps = unsafe { core::slice::from_raw_parts(first_step, answer.proof_steps as usize) };
    let inputs = ProofInputs {
        shape: shape_words(shape),
        parameters,
        bounds,
    };
    RANGES.with(|ranges| proof::holds(steps, &inputs, ranges))
}
