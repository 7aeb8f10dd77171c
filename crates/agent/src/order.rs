//! Tells the supervisor of the calls from which it checks the order of streams, and of launches to preview.
//!
//! A stop costs as much as ten launches. So a program with one stream, and no memory that both sides reach, stops only
//! at its first few calls, and then at each kernel's first launch with a shape.

use cuwhy_abi::Word;
use cuwhy_abi::kernels::{LaunchHeader, LaunchNotice};
use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::Ordering;
use cuwhy_cuda::{Address, Effect, Invocation};

use crate::hash;
use crate::ledger::LEDGER;
use crate::x86_64::supervisor::request;
use crate::x86_64::thread::this_thread;

const SHAPE_BITS: u32 = 10;
/// A hash of each kernel and shape that has been told. One that finds its place taken is not told.
static SHAPES: [Word; 1 << SHAPE_BITS] = [const { Word::zero() }; 1 << SHAPE_BITS];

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
    if !LEDGER.ordered_calls_left.is_set() {
        return;
    }
    if call.makes_order_matter() {
        LEDGER.tells_of_order.set(1);
    }
    let thread = this_thread();
    let is_told = thread.told_call.get() == thread.call.sequence.get();
    if is_wanted()
        && !is_told
        && !matches!(
            call.effect,
            Effect::Ask(_) | Effect::Set(_) | Effect::Code(_) | Effect::Destroy(_)
        )
    {
        tell(Address::NULL);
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

/// For a launch of the user's own kernel that the driver has taken. `parameters` has the address of each.
#[inline(always)]
pub(crate) fn launched(record: &LaunchHeader, parameters: Address) {
    let mut identity = record.plan.get();
    for size in &record.shape {
        identity = identity.wrapping_mul(0x100_0000_01b3) ^ size.get();
    }
    let place = &SHAPES[hash::place(identity, SHAPE_BITS)];
    let is_new = !place.is_set() && place.claim(identity | 1);
    if is_new || is_wanted() {
        let thread = this_thread();
        thread.told_call.set(thread.call.sequence.get());
        tell(Address::of(&LaunchNotice {
            record: Address::of(record),
            parameters,
        }));
    }
}
