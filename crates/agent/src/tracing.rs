//! Stops for the supervisor where it must act before the loader, or before another tracer.

use core::mem::transmute;

use cuwhy_abi::request::Request;

use crate::next;
use crate::x86_64::supervisor::request;

#[cfg_attr(agent_image, unsafe(no_mangle))]
pub extern "C" fn cuwhy_loader_event() {
    request(Request::LoaderEvent, 0, 0);
}

/// A thread can have only one tracer, so the supervisor makes way for the program's own.
///
/// # Safety
/// As for the C function.
#[cfg_attr(agent_image, unsafe(no_mangle))]
pub unsafe extern "C" fn ptrace(operation: u32, thread: i32, address: u64, data: u64) -> i64 {
    const TRACE_ME: u32 = 0;
    const ATTACH: u32 = 16;
    const SEIZE: u32 = 0x4206;
    match operation {
        TRACE_ME => request(Request::Trace, 0, 0),
        ATTACH | SEIZE if thread > 0 => request(Request::Trace, thread as u64, 0),
        _ => {}
    }
    // Another thread may be looking it up.
    while next::PTRACE.address() == 0 {
        core::hint::spin_loop();
    }
    // SAFETY: the C library has that function, which takes these arguments.
    let next = unsafe { transmute::<u64, extern "C" fn(u32, ...) -> i64>(next::PTRACE.address()) };
    next(operation, thread, address, data)
}
