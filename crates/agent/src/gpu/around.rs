//! Stands between any caller and one of the driver's functions.

use cuwhy_abi::Word;
use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::{
    AllocationForm, Awaited, CodeChange, ContextChange, LaunchForm, MemoryMapping, MemoryQuestion,
    Ordering, Question, StreamCapture, Transfer,
};
use cuwhy_cuda::{
    Arg, DeviceNumber, Effect, Error, Invocation, Memory, OtherHandle, Out, Side, Stream, Timing,
};

use super::journal::{self, WorkSoFar};
use super::original::Original;
use super::{
    driver, held, launch, loading, nodes, prepared, questions, quiet, spacing, table, variants,
};
use crate::hash;
use crate::outcome::Outcome;
use crate::program::ThisProgram;
use crate::x86_64::supervisor::request;

#[inline(always)]
pub(crate) fn around(call: &Invocation, original: Original) -> Outcome {
    let Effect::Launch(LaunchForm::Kernel(kernel)) = call.effect else {
        return around_other(call, original);
    };
    let outcome = launch::kernel(call, kernel, original);
    if outcome.error() == Some(Error::MemoryAllocation) && held::release_all() {
        return launch::kernel(call, kernel, original);
    }
    outcome
}

fn around_other(call: &Invocation, original: Original) -> Outcome {
    match call.effect {
        Effect::Context(ContextChange::End) if !matches!(call.function.timing, Timing::AtOnce) => {
            held::release_all();
        }
        Effect::Ask(Question::Memory(MemoryQuestion::Free { .. })) => held::release_if_idle(),
        _ => {}
    }
    let earlier_work = WorkSoFar::now();
    let mut outcome = attempt(call, original);
    if outcome.error() == Some(Error::MemoryAllocation) && held::release_all() {
        outcome = attempt(call, original);
    }
    if outcome.is_success() {
        after_success(call, earlier_work);
    }
    outcome
}

/// Whether nobody holds a device's primary context any more.
pub(crate) fn has_ended(device: DeviceNumber) -> bool {
    driver::is_primary_context_active(device) == Some(false)
}

fn attempt(call: &Invocation, original: Original) -> Outcome {
    let unchanged = || original(&call.arguments);
    let is_deferred = call.function.timing.is_deferred();
    match call.effect {
        Effect::Launch(LaunchForm::Graph(_)) => launch::graph(stream_of(call), unchanged),
        Effect::Launch(LaunchForm::Unseen) => launch::unseen(stream_of(call), unchanged),
        Effect::Launch(LaunchForm::Node(node)) => nodes::set(call, node, original),
        // Programs count on the alignment that pinned blocks happen to have, and read a pool's statistics.
        Effect::Allocate(allocation) if allocation.memory != Memory::Pinned && !is_deferred => {
            match allocation.form {
                AllocationForm::Plain { address, size, .. } => {
                    spacing::allocate(call, address, size, original)
                }
                _ => unchanged(),
            }
        }
        Effect::Free(deallocation) if deallocation.memory == Memory::Device && !is_deferred => {
            let start = call.get(deallocation.pointer);
            spacing::before_free(start);
            if held::hold_back(start) {
                Outcome::SUCCESS
            } else {
                unchanged()
            }
        }
        Effect::Transfer(transfer) if !call.function.timing.is_in_a_graph() => {
            match prepare_transfer(&transfer, call) {
                Ok(()) => unchanged(),
                Err(error) => Outcome::failure(error),
            }
        }
        Effect::Ask(Question::Pointer(question)) => questions::answer(call, question, original),
        Effect::Capture(StreamCapture::End { stream, .. }) => {
            quiet::end_capture(call.stream(stream), unchanged)
        }
        Effect::Capture(_) => quiet::begin_capture(unchanged),
        Effect::Callback(_) | Effect::Order(Ordering::WaitForOutside) => match call
            .stream_of_effect(&ThisProgram)
        {
            Some(stream) if !quiet::is_capturing(stream) => launch::waiting_work(stream, unchanged),
            _ => unchanged(),
        },
        _ => unchanged(),
    }
}

fn stream_of(call: &Invocation) -> Stream {
    call.stream_of_effect(&ThisProgram)
        .unwrap_or(Stream::LEGACY)
}

/// Sees to it that the driver refuses what it would have refused, had no block been held back and no byte added.
fn prepare_transfer(transfer: &Transfer, call: &Invocation) -> Result<(), Error> {
    for span in transfer.spans(&call.arguments, &ThisProgram) {
        held::release_if_covering(span.address);
        if spacing::ends_in_an_added_byte(span) {
            return Err(Error::InvalidValue);
        }
    }
    Ok(())
}

fn after_success(call: &Invocation, earlier_work: WorkSoFar) {
    match call.effect {
        Effect::Code(change) => code_has_changed(change, call),
        Effect::Context(ContextChange::End) => forget_contexts(),
        Effect::Context(ContextChange::Release(device)) if has_ended(call.get(device)) => {
            forget_contexts()
        }
        Effect::Wait(Awaited::Stream(stream)) => {
            journal::has_waited_for(call.stream(stream), earlier_work)
        }
        Effect::Transfer(transfer) if is_finished_download(&transfer, call) => {
            journal::has_waited_for(stream_of(call), earlier_work);
        }
        Effect::Map(
            MemoryMapping::Map { start, size } | MemoryMapping::Register { start, size },
        ) => {
            table::trust(call.get(start), call.get(size));
        }
        _ => {}
    }
}

fn is_finished_download(transfer: &Transfer, call: &Invocation) -> bool {
    let Transfer::Plain(plain) = transfer else {
        return false;
    };
    let is_download = plain.destination.side(Side::Either) == Side::Host;
    is_download && matches!(call.function.timing, Timing::Blocking) && call.get(plain.count) > 0
}

/// One of them has been destroyed. What the agent kept in it is gone, and its handles may be given out again.
fn forget_contexts() {
    UNLOADS.bump();
    held::forget_if_lost();
    variants::forget_all();
    loading::forget_contexts();
    prepared::forget_contexts();
    quiet::forget_contexts();
}

/// Counts the times after which handles of code may be given out again.
static UNLOADS: Word = Word::zero();

/// Whether the supervisor has yet to hear that two handles belong together. cuBLAS asks for its kernel's function at
/// each launch, and a stop costs as much as twenty of those.
fn is_news(first: u64, second: u64) -> bool {
    const BITS: u32 = 12;
    static TOLD: [Word; 1 << BITS] = [const { Word::zero() }; _];
    let pair = hash::scatter(
        hash::scatter(first ^ UNLOADS.get().rotate_left(48)).rotate_left(29) ^ second,
    ) | 1;
    let first_place = hash::place(pair, BITS);
    let places = [&TOLD[first_place], &TOLD[first_place ^ 1]];
    if places.iter().any(|place| place.get() == pair) {
        return false;
    }
    // Two pairs that share a place do not push each other out.
    places[1].set(places[0].get());
    places[0].set(pair);
    true
}

fn code_has_changed(change: CodeChange, call: &Invocation) {
    let answer = |output: Arg<Out<OtherHandle>>| {
        let handle = call.get(output).read(&ThisProgram);
        handle.unwrap_or_default().0
    };
    match change {
        CodeChange::Load { owner, image } => {
            request(Request::Loaded, answer(owner), call.get(image).0)
        }
        CodeChange::LoadFile { owner, path } => {
            request(Request::LoadedFile, answer(owner), call.get(path).0)
        }
        CodeChange::ModuleOfLibrary { module, library } => {
            let (module, library) = (answer(module), call.get(library).0);
            if is_news(module, library) {
                request(Request::Alias, module, library);
            }
        }
        CodeChange::FunctionOfKernel { function, kernel } => {
            if let Ok(function) = call.get(function).read(&ThisProgram)
                && is_news(function.0, call.get(kernel).0)
                && let Some(module) = driver::module_of(function)
                && let Some(library) = driver::library_of(call.get(kernel))
            {
                request(Request::Alias, module.0, library.0);
            }
        }
        CodeChange::Unload(owner) => {
            UNLOADS.bump();
            variants::forget(call.get(owner))
        }
        CodeChange::KernelOfNode(node) => nodes::restore(call, node),
    }
}
