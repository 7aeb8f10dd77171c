//! Looks for news of kernels after each of the program's calls, so that it never sees what a stopped kernel left.

use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::Awaited;
use cuwhy_cuda::{Effect, Invocation};

use crate::errands::cuwhy_end_run;
use crate::ledger::LEDGER;
use crate::outcome::Outcome;
use crate::x86_64::supervisor::request;

#[inline(always)]
pub(crate) fn look_for_faults(call: &Invocation, outcome: Outcome) {
    if outcome.is_success() {
        if LEDGER.mailbox.has_news.is_set() {
            report(0);
        } else if has_waited_for_all(call) {
            LEDGER.finished_launches.set(LEDGER.launch_count.get());
        }
        return;
    }
    let is_from_a_kernel = outcome.error().is_some_and(|error| error.is_sticky());
    if is_from_a_kernel && LEDGER.kernel_errors.bump() == 0 {
        report(outcome.status());
    } else if LEDGER.mailbox.has_news.is_set() {
        report(0);
    }
}

fn has_waited_for_all(call: &Invocation) -> bool {
    match call.effect {
        Effect::Wait(Awaited::Device) => true,
        Effect::Launch(_) => LEDGER.launches_block.is_set(),
        _ => false,
    }
}

/// `status` is the error with which a kernel has first made a call fail, or 0.
#[cold]
fn report(status: u32) {
    LEDGER.mailbox.has_news.set(0);
    request(Request::KernelFault, status.into(), 0);
    if LEDGER.must_end.is_set() {
        cuwhy_end_run(1);
    }
}
