//! Hands a call to the supervisor, and does for it what can only be done inside the program.

use core::mem::{MaybeUninit, transmute};

use super::x86_64;
use cuwhy_abi::ledger::{Errand, Exchange, Request};
use cuwhy_cuda::api::{ARGUMENT_WORDS, Arguments, EXIT};

/// What a call returns once the supervisor has gone.
const DEVICES_UNAVAILABLE: u64 = 46;

unsafe extern "C" {
    static environ: u64;
    static stdout: u64;
    static stderr: u64;
    fn fwrite(text: *const u8, size: usize, count: usize, file: u64) -> usize;
    fn fcloseall() -> i32;
    fn _exit(status: i32) -> !;
    fn __cxa_atexit(handler: extern "C" fn(), argument: u64, library: u64) -> i32;
}

#[inline(never)]
pub(super) fn delegate(function: usize, arguments: &Arguments) -> u64 {
    // SAFETY: the C library's own variable.
    let environment = unsafe { environ };
    let mut exchange = Exchange {
        function: function as u64,
        arguments: *arguments,
        environment,
        errand: [0; 5],
        text: MaybeUninit::uninit(),
    };
    let mut request = Request::Emulate;
    loop {
        exchange.errand = [Errand::Return as u64, DEVICES_UNAVAILABLE, 0, 0, 0];
        x86_64::request(request, (&raw mut exchange).expose_provenance() as u64, 0);
        request = Request::Resume;
        let [errand, a, b, c, d] = exchange.errand;
        // SAFETY: the supervisor vouches for the operands. A touch is meant to fault, as the real runtime would.
        unsafe {
            match errand {
                _ if errand == Errand::Call as u64 => {
                    transmute::<u64, extern "C" fn(u64, u64, u64)>(a)(b, c, d)
                }
                _ if errand == Errand::Print as u64 => {
                    fwrite(
                        exchange.text.as_ptr().cast(),
                        1,
                        b as usize,
                        if a == 0 { stdout } else { stderr },
                    );
                }
                _ if errand == Errand::Read as u64 => _ = (a as *const u8).read_volatile(),
                _ if errand == Errand::Write as u64 => x86_64::rewrite_byte(a),
                _ if errand == Errand::WatchExit as u64 => _ = __cxa_atexit(on_exit, 0, 0),
                _ if errand == Errand::EndRun as u64 => cuwhy_end_run(a as i32),
                _ => return a,
            }
        }
    }
}

extern "C" fn on_exit() {
    delegate(EXIT, &[0; ARGUMENT_WORDS]);
}

/// Runs none of the program's exit handlers, which might save results, but lets out what it has written so far.
#[cfg_attr(agent_image, unsafe(no_mangle))]
pub extern "C" fn cuwhy_end_run(status: i32) -> ! {
    // SAFETY: it does to the streams what `exit` does, and nothing uses them afterwards.
    unsafe {
        fcloseall();
        _exit(status)
    }
}
