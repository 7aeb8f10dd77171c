//! Notices the line that the driver prints for a kernel's failed assert. Nothing else tells of one in a library's kernel.
//!
//! The driver prints it in several pieces, each with `vfprintf`.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};

use cuwhy_abi::request::Request;
use cuwhy_cuda::Address;

use crate::x86_64::entry::VariadicArguments;
use crate::x86_64::supervisor::request;

const ROOM: usize = 8192;
/// In the format of the piece that has the condition.
const LAST_PIECE: &[u8] = b"Assertion `%s";

static LINE: [AtomicU8; ROOM] = [const { AtomicU8::new(0) }; _];
static LENGTH: AtomicUsize = AtomicUsize::new(0);
/// There is a line for each thread, and the first will do.
static IS_TOLD: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static stderr: u64;
    fn vfprintf(file: u64, format: *const c_char, arguments: *mut VariadicArguments) -> c_int;
    fn vsnprintf(
        buffer: *mut u8,
        room: usize,
        format: *const c_char,
        arguments: *mut VariadicArguments,
    ) -> c_int;
}

/// # Safety
/// As for `vfprintf`.
#[cfg_attr(agent_image, unsafe(no_mangle))]
pub unsafe extern "C" fn cuwhy_drivers_vfprintf(
    file: u64,
    format: *const c_char,
    arguments: *mut VariadicArguments,
) -> c_int {
    // SAFETY: the caller's promise. Reading arguments uses their list up, so it is copied first.
    unsafe {
        if file == stderr && !IS_TOLD.load(Relaxed) {
            overhear(CStr::from_ptr(format), *arguments);
        }
        vfprintf(file, format, arguments)
    }
}

/// # Safety
/// The arguments must be those that the format takes.
unsafe fn overhear(format: &CStr, mut arguments: VariadicArguments) {
    let start = LENGTH.load(Relaxed).min(ROOM - 1);
    let buffer = LINE.as_ptr().cast::<u8>().cast_mut();
    // SAFETY: the caller's promise. It writes no more than the rest of the line, which is made of atomics.
    let added = unsafe {
        vsnprintf(
            buffer.add(start),
            ROOM - start,
            format.as_ptr(),
            &mut arguments,
        )
    };
    let end = start + added.max(0) as usize;
    let has_ended = LINE
        .get(end.wrapping_sub(1))
        .is_none_or(|last| last.load(Relaxed) == b'\n');
    LENGTH.store(if has_ended { 0 } else { end }, Relaxed);

    if format
        .to_bytes()
        .windows(LAST_PIECE.len())
        .any(|part| part == LAST_PIECE)
    {
        IS_TOLD.store(true, Relaxed);
        request(Request::DriversAssert, Address::of(&LINE).0, 0);
    }
}
