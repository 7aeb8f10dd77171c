//! Finds a tensor that is used in one stream while another may still be making it.
//!
//! PyTorch's kernels can't be read, so only what is certain counts. An operation that allocates a tensor, takes its
//! address and then launches, writes it. One that takes its address and passes that to a kernel, uses it.

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_abi::pieces::PoolKind;
use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::{Awaited, LaunchForm, Ordering, Question, Transfer};
use cuwhy_cuda::{Address, Effect, HandleKind, Invocation, Stream, Timing};

use super::clocks::{Clocks, StreamNumber};
use super::lock::Locked;
use super::parameters::Parameters;
use super::{driver, quiet};
use crate::blocks::CUDA_BLOCKS;
use crate::ledger::LEDGER;
use crate::pools::table::{self, PieceSlot};
use crate::program::ThisProgram;
use crate::x86_64::supervisor::request;
use crate::x86_64::thread::this_thread;
use crate::{python, stacks};

// SAFETY: it is made of integers.
static CLOCKS: Locked<Clocks> = unsafe { core::mem::zeroed() };

#[inline(always)]
fn is_followed() -> bool {
    table::is_in_use() && LEDGER.checks_kernels.is_set() && !LEDGER.launches_block.is_set()
}

/// With too many streams, all work so far counts as finished.
fn number_of(clocks: &mut Clocks, stream: Stream) -> Option<StreamNumber> {
    let number = clocks.number_of(stream, || driver::is_non_blocking(stream));
    if number.is_none() {
        clocks.forget_streams();
    }
    number
}

fn in_stream(stream: Option<Stream>, work: impl FnOnce(&mut Clocks, StreamNumber)) {
    CLOCKS.with(
        |clocks| match stream.and_then(|stream| number_of(clocks, stream)) {
            Some(number) => work(clocks, number),
            None => clocks.finish_all(),
        },
    );
}

/// For each call that has succeeded, also inside another: a library may wait by itself.
#[inline(always)]
pub(crate) fn after_call(call: &Invocation) {
    let is_idle_talk = matches!(call.effect, Effect::Ask(question) if !matches!(question, Question::ElapsedTime { .. }));
    if !is_idle_talk && is_followed() {
        follow(call);
    }
}

fn follow(call: &Invocation) {
    let timing = call.function.timing;
    let own_stream = || call.stream_of_effect(&ThisProgram);
    match call.effect {
        _ if timing.is_in_a_graph() => {}
        _ if matches!(timing, Timing::AfterDevice | Timing::InAllStreams) => {
            CLOCKS.with(Clocks::finish_all)
        }
        Effect::Order(Ordering::RecordEvent { event, .. }) => {
            in_stream(own_stream(), |clocks, stream| {
                clocks.record(call.get(event), stream)
            });
        }
        Effect::Order(Ordering::WaitForEvent { event, .. }) => {
            in_stream(own_stream(), |clocks, stream| {
                clocks.stream_awaits(stream, call.get(event))
            });
        }
        Effect::Wait(Awaited::Event(event)) | Effect::Poll(Awaited::Event(event)) => {
            CLOCKS.with(|clocks| clocks.cpu_awaits_event(call.get(event)));
        }
        Effect::Wait(Awaited::Stream(stream)) | Effect::Poll(Awaited::Stream(stream)) => {
            in_stream(Some(call.stream(stream)), Clocks::cpu_awaits_stream);
        }
        Effect::Transfer(transfer) => transferred(call, &transfer),
        Effect::Destroy(handle) if handle.kind == HandleKind::Stream => {
            CLOCKS.with(Clocks::forget_streams)
        }
        Effect::Context(_) => CLOCKS.with(Clocks::forget_streams),
        Effect::Launch(LaunchForm::Kernel(_))
        | Effect::Allocate(_)
        | Effect::Free(_)
        | Effect::Map(_)
        | Effect::Create(_)
        | Effect::Destroy(_)
        | Effect::Code(_)
        | Effect::Set(_) => {}
        // A graph, a callback or a signal may order anything.
        _ => CLOCKS.with(Clocks::finish_all),
    }
}

fn transferred(call: &Invocation, transfer: &Transfer) {
    let Some(stream) = call.stream_of_effect(&ThisProgram) else {
        return CLOCKS.with(Clocks::finish_all);
    };
    if quiet::is_any_capturing() {
        return;
    }
    let mut cpu_waits = matches!(call.function.timing, Timing::Blocking);
    for span in transfer.spans(&call.arguments, &ThisProgram) {
        match tensor_at(span.address) {
            Some(tensor) => touched(tensor, stream, span.is_written, || true),
            // A download to pageable memory has ended when its call returns.
            None => {
                cpu_waits |= span.is_written && CUDA_BLOCKS.live_containing(span.address).is_none()
            }
        }
    }
    if cpu_waits {
        in_stream(Some(stream), Clocks::cpu_awaits_stream);
    }
}

/// For a kernel that the driver has taken, outside a capture.
#[inline(always)]
pub(super) fn launched(stream: Stream, parameters: &Parameters) {
    if is_followed() {
        follow_launch(stream, parameters);
    }
}

fn follow_launch(stream: Stream, parameters: &Parameters) {
    let thread = this_thread();
    let count = thread.operand_count.get() as usize;
    thread.operand_count.set(0);
    let answer = &parameters.plan.answer;
    if answer.may_wait != 0 {
        return CLOCKS.with(Clocks::finish_all);
    }
    for operand in thread.operands.iter().take(count) {
        let address = Address(operand.get());
        if let Some(tensor) = tensor_at(address) {
            touched(tensor, stream, true, || parameters.include(address));
        }
    }
    for &root in answer.roots() {
        if let Some(tensor) = tensor_at(parameters.pointer(root)) {
            touched(tensor, stream, false, || true);
        }
    }
}

fn tensor_at(start: Address) -> Option<&'static PieceSlot> {
    table::live_at(start).filter(|slot| slot.record.pool() == Some(PoolKind::Torch))
}

fn touched(
    tensor: &PieceSlot,
    stream: Stream,
    may_make_it: bool,
    is_certain: impl FnOnce() -> bool,
) {
    let making = &tensor.making;
    let asked_at = making.python_place.get();
    making.python_place.set(0);
    if asked_at != 0 && may_make_it && asked_at == python::innermost_place() {
        return in_stream(Some(stream), |clocks, StreamNumber(number)| {
            making.stream.set(number as u64);
            making.time.set(clocks.tick());
        });
    }
    if !making.time.is_set() {
        return;
    }
    let maker = StreamNumber(making.stream.get() as usize);
    let mut is_early = false;
    in_stream(Some(stream), |clocks, user| {
        is_early = !clocks.is_ordered(maker, making.time.get(), user)
    });
    let made_at = stacks::by_id(tensor.record.allocated.get() as u16);
    if is_early && is_certain() && made_at.suspicions.bump() == 0 {
        request(Request::EarlyUse, Address::of(&tensor.record).0, 0);
    }
}
