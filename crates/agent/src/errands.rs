//! Hands a call to the supervisor, and does for it what can only be done inside the program.

use core::mem::{MaybeUninit, transmute};

use cuwhy_abi::errand::{DelegatedCall, Errand, Exchange};
use cuwhy_abi::request::Request;
use cuwhy_cuda::{Address, Arguments, Callee, Error};

use crate::outcome::Outcome;
use crate::repeats;
use crate::x86_64::{supervisor, system};

unsafe extern "C" {
    static environ: Address;
    static stdout: u64;
    static stderr: u64;
    fn fwrite(text: *const u8, size: usize, count: usize, file: u64) -> usize;
    fn fcloseall() -> i32;
    fn usleep(microseconds: u32) -> i32;
    fn _exit(status: i32) -> !;
    fn __cxa_atexit(handler: extern "C" fn(), argument: u64, library: u64) -> i32;
}

pub(crate) fn delegate(callee: u64, arguments: &Arguments) -> Outcome {
    let outcome = run_errands(Request::Emulate, callee, arguments);
    repeats::note_answer();
    outcome
}

/// It stands for CUDA's own thread.
extern "C" fn help_the_emulator(_: u64) -> u64 {
    run_errands(Request::Resume, 0, &Arguments::default()).0
}

#[inline(never)]
fn run_errands(mut request: Request, callee: u64, arguments: &Arguments) -> Outcome {
    /// What a call returns once the supervisor has gone.
    const UNANSWERED: Outcome = Outcome::failure(Error::DevicesUnavailable);
    let mut exchange = Exchange {
        call: DelegatedCall {
            callee,
            arguments: arguments.0,
            // SAFETY: the C library's own variable.
            environment: unsafe { environ },
        },
        errand: [0; 5],
        text: MaybeUninit::uninit(),
    };
    loop {
        exchange.errand = Errand::Return(UNANSWERED.0).to_words();
        supervisor::request(request, Address::of_mut(&mut exchange).0, 0);
        // SAFETY: only the supervisor has written the errand.
        if let Some(outcome) = unsafe { run_errand(&exchange) } {
            return outcome;
        }
        request = Request::Resume;
    }
}

/// Returns the call's outcome, once it is over.
///
/// # Safety
/// The supervisor must vouch for the errand's operands. A touch is meant to fault, as the real runtime would.
#[inline(always)]
unsafe fn run_errand(exchange: &Exchange) -> Option<Outcome> {
    // SAFETY: the caller's promise.
    unsafe {
        match Errand::from_words(exchange.errand) {
            Errand::Return(result) => return Some(Outcome(result)),
            Errand::Call {
                function,
                arguments: [first, second, third],
            } => {
                let function = transmute::<Address, extern "C" fn(u64, u64, u64)>(function);
                function(first, second, third);
            }
            Errand::Print { to_stderr, length } => {
                let file = if to_stderr { stderr } else { stdout };
                fwrite(exchange.text.as_ptr().cast(), 1, length, file);
            }
            Errand::Read(address) => {
                (address.0 as *const u8).read_volatile();
            }
            Errand::Write(address) => system::rewrite_byte(address),
            Errand::WatchExit => {
                __cxa_atexit(on_exit, 0, 0);
            }
            Errand::StartThread { create, detach } => {
                type Create = extern "C" fn(&mut u64, u64, extern "C" fn(u64) -> u64, u64) -> i32;
                let mut thread = 0;
                if transmute::<Address, Create>(create)(&mut thread, 0, help_the_emulator, 0) == 0 {
                    transmute::<Address, extern "C" fn(u64) -> i32>(detach)(thread);
                }
            }
            Errand::Sleep => {
                usleep(100);
            }
            Errand::EndRun { status } => cuwhy_end_run(status.into()),
        }
    }
    None
}

extern "C" fn on_exit() {
    delegate(Callee::EXIT.to_word(), &Arguments::default());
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
