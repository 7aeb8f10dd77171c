//! Tells the supervisor of calls that fail.

use core::mem::transmute;

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::request::Request;
use cuwhy_cuda::Error;

use crate::ledger::LEDGER;
use crate::stacks;
use crate::x86_64::supervisor::request;
use crate::x86_64::thread::this_thread;

/// A failure that repeats is reported again only after a new one, which it may be the program's way of noticing.
pub(crate) fn report(error: Error, stack: StackId) {
    LEDGER.failures.bump();
    let code = u64::from(error.code());
    let site = stacks::by_id(stack);
    if site.reported_error.get() != code {
        site.reported_error.set(code);
        LEDGER.failure_generation.bump();
    } else if site.reported_generation.get() == LEDGER.failure_generation.get() {
        return;
    }
    site.reported_generation
        .set(LEDGER.failure_generation.get());

    let thread = this_thread();
    thread.call.result.set(code);
    let (mut free, mut total) = (0, 0);
    if error == Error::MemoryAllocation && LEDGER.memory_info.is_set() {
        type MemoryInfo = extern "C" fn(&mut u64, &mut u64) -> u32;
        // SAFETY: the supervisor found `cuMemGetInfo_v2` there. It leaves the runtime's last error alone.
        let memory_info = unsafe { transmute::<u64, MemoryInfo>(LEDGER.memory_info.get()) };
        memory_info(&mut free, &mut total);
    }
    thread.free_bytes.set(free);
    thread.total_bytes.set(total);
    request(Request::Failed, 0, 0);
}
