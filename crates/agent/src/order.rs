//! Tells the supervisor of the calls from which it checks the order of streams, and of launches to preview.
//!
//! A stop costs as much as twenty launches. So a program with one stream, and no memory that both sides reach, stops only
//! at its first few calls that change memory. Its launches wait in a queue until then.

use cuwhy_abi::Word;
use cuwhy_abi::kernels::{LaunchHeader, LaunchNotice, MIRRORED_REPEATS, QUEUED_LAUNCHES};
use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::Ordering;
use cuwhy_cuda::{Address, Effect, Invocation};

use crate::gpu::Parameters;
use crate::hash;
use crate::ledger::LEDGER;
use crate::x86_64::supervisor::request;
use crate::x86_64::thread::this_thread;

const SHAPE_BITS: u32 = 10;
/// A hash of each kernel and shape that has been told. One that finds its place taken is not told.
static SHAPES: [Word; 1 << SHAPE_BITS] = [const { Word::zero() }; 1 << SHAPE_BITS];

/// There are streams, or memory that both sides reach.
static ORDER_MATTERS: Word = Word::zero();
/// Launches that were queued with a shape that their kernel had had before.
static REPEATS: Word = Word::zero();

/// Whether the supervisor may have to act before the program goes on.
#[inline(always)]
fn is_urgent() -> bool {
    ORDER_MATTERS.is_set() || LEDGER.awaits_launches.is_set()
}

#[inline(always)]
fn is_wanted() -> bool {
    LEDGER.tells_of_order.is_set() && LEDGER.ordered_calls_left.is_set()
}

fn tell(notice: Address) {
    let left = &LEDGER.ordered_calls_left;
    if is_wanted() {
        left.set(left.get().saturating_sub(1));
    }
    request(Request::Ordered, notice.0, 0);
}

#[inline(always)]
pub(crate) fn after_success(call: &Invocation) {
    if LEDGER.ordered_calls_left.is_set() && call.makes_order_matter() {
        ORDER_MATTERS.set(1);
        LEDGER.tells_of_order.set(1);
    }
    let thread = this_thread();
    let is_told = thread.told_call.get() == thread.call.sequence.get();
    if is_wanted() && !is_told && bears_on_checks(call) {
        tell(Address::NULL);
    } else if matches!(call.effect, Effect::Transfer(_) | Effect::Free(_))
        && LEDGER.queued_launch_count.get() != LEDGER.taken_launches.get()
    {
        // The previews then run beside the rest of the program.
        request(Request::TakeLaunches, 0, 0);
    }
}

fn bears_on_checks(call: &Invocation) -> bool {
    match call.effect {
        Effect::Ask(_) | Effect::Set(_) | Effect::Code(_) | Effect::Destroy(_) => false,
        Effect::Wait(_) | Effect::Poll(_) | Effect::Order(_) | Effect::Create(_) => is_urgent(),
        _ => true,
    }
}

#[inline(always)]
pub(crate) fn begin(call: &Invocation) {
    if matches!(call.effect, Effect::Callback(_)) {
        LEDGER.untold_callbacks.bump();
    }
}

#[inline(always)]
pub(crate) fn end(call: &Invocation) {
    if matches!(call.effect, Effect::Callback(_)) {
        LEDGER.untold_callbacks.add(1u64.wrapping_neg());
    }
}

/// For one of the driver's calls that is not recorded.
pub(crate) fn pass_over(call: &Invocation) {
    if matches!(
        call.effect,
        Effect::Callback(_) | Effect::Order(Ordering::WaitForOutside)
    ) {
        LEDGER.has_unseen_order.set(1);
    }
}

/// For a launch of the user's own kernel that the driver has taken.
#[inline(always)]
pub(crate) fn launched(record: &LaunchHeader, parameters: &Parameters, is_captured: bool) {
    let mut identity = record.plan.get();
    for size in &record.shape {
        identity = identity.wrapping_mul(0x100_0000_01b3) ^ size.get();
    }
    let place = &SHAPES[hash::place(identity, SHAPE_BITS)];
    let is_new = !place.is_set() && place.claim(identity | 1);
    if !is_new && !is_wanted() {
        return;
    }
    let thread = this_thread();
    thread.told_call.set(thread.call.sequence.get());
    // Once order is no longer followed, a launch is only previewed.
    let is_awaited = is_captured || is_urgent() && is_wanted();
    if !is_awaited && !is_new && REPEATS.get() > MIRRORED_REPEATS {
        LEDGER.has_untold_launch.set(1);
    } else if is_awaited || enqueue(record, parameters).is_none() {
        tell(Address::of(&LaunchNotice {
            record: Address::of(record),
            parameters: parameters.addresses(),
        }));
    } else if !is_new {
        REPEATS.bump();
    }
}

/// `None` if there is no room.
#[cold]
fn enqueue(record: &LaunchHeader, parameters: &Parameters) -> Option<()> {
    let count = LEDGER.queued_launch_count.get();
    let place = &LEDGER.queued_launches[count as usize % QUEUED_LAUNCHES];
    let mut packed = place.parameters.each_ref().map(|_| 0);
    parameters.pack(&mut packed)?;
    let is_full = count.wrapping_sub(LEDGER.taken_launches.get()) >= QUEUED_LAUNCHES as u64;
    if is_full || !LEDGER.queued_launch_count.replace(count, count + 1) {
        return None;
    }
    for (word, value) in place.parameters.iter().zip(packed) {
        word.set(value);
    }
    for (word, value) in place.record.words().zip(record.words()) {
        word.set(value.get());
    }
    place.follows_a_gap.set(LEDGER.has_untold_launch.get());
    place.position.publish(count + 1);
    Some(())
}
