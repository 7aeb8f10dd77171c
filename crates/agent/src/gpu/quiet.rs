//! Finds moments at which the GPU has nothing to do.
//!
//! The driver waits for all running work before it loads a module, frees a block or enlarges the threads' stacks. That
//! work may itself be waiting for the program's next step, so the agent makes such a call only when there is none.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use cuwhy_cuda::{Event, Stream};

use super::driver::{self, ContextHandle};
use super::lock::{Locked, sched_yield};
use crate::ledger::LEDGER;
use crate::outcome::Outcome;

const CONTEXTS: usize = 32;

/// While it is closed, no thread gives the GPU work or begins a capture.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// The low bits say how many threads are doing one of those things. The rest counts the work that the GPU has been
/// given, but for what ends by itself, such as copies. One step changes both.
static TRAFFIC: AtomicU64 = AtomicU64::new(0);
const ONE_SUBMISSION: u64 = 1 << 20;
static CAPTURES: AtomicU64 = AtomicU64::new(0);
/// The number of the latest launch that may wait for something.
static LAST_WAITER: AtomicU64 = AtomicU64::new(0);

/// An event that stands for all that a context had been given when it was recorded.
#[derive(Clone, Copy)]
struct Marker {
    context: ContextHandle,
    event: Event,
    /// [`submissions`] at that time.
    submissions: u64,
}

// SAFETY: zeros are free places.
static MARKERS: Locked<[Marker; CONTEXTS]> = unsafe { core::mem::zeroed() };

/// How long the agent goes on looking. The program can't tell that from a slow compiler.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    until_milliseconds: u64,
}

fn milliseconds() -> u64 {
    const MONOTONIC: i32 = 1;
    unsafe extern "C" {
        safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
    }
    let mut time = [0; 2];
    clock_gettime(MONOTONIC, &mut time);
    let [seconds, nanoseconds] = time;
    seconds * 1000 + nanoseconds / 1_000_000
}

impl Patience {
    pub(super) const NONE: Self = Self {
        until_milliseconds: 0,
    };

    /// Ordinary kernels are given time to end. One that may be waiting for the program is hardly given any.
    pub(super) fn usual() -> Self {
        let allowed = if may_have_a_waiter() { 10 } else { 500 };
        Self {
            until_milliseconds: milliseconds() + allowed,
        }
    }

    /// Asks at least once.
    pub(super) fn until(self, is_done: impl Fn() -> bool) -> bool {
        while !is_done() {
            if milliseconds() >= self.until_milliseconds {
                return false;
            }
            sched_yield();
        }
        true
    }
}

pub(super) fn note_waiter(launch: u64) {
    LAST_WAITER.fetch_max(launch, SeqCst);
}

pub(super) fn may_have_a_waiter() -> bool {
    LAST_WAITER.load(SeqCst) > LEDGER.finished_launches.get()
}

pub(crate) fn is_any_capturing() -> bool {
    CAPTURES.load(SeqCst) > 0
}

pub(super) fn is_capturing(stream: Stream) -> bool {
    // The legacy stream can't be captured.
    is_any_capturing() && stream != Stream::LEGACY && driver::is_capturing(stream)
}

fn submissions() -> u64 {
    TRAFFIC.load(SeqCst) / ONE_SUBMISSION
}

/// Makes a call that gives the GPU work.
#[inline(always)]
pub(super) fn submit(call: impl FnOnce() -> Outcome) -> Outcome {
    loop {
        TRAFFIC.fetch_add(1, SeqCst);
        if !IS_CLOSED.load(SeqCst) {
            break;
        }
        TRAFFIC.fetch_sub(1, SeqCst);
        sched_yield();
    }
    let outcome = call();
    TRAFFIC.fetch_add(ONE_SUBMISSION - 1, SeqCst);
    outcome
}

fn while_closed<T>(work: impl FnOnce() -> T) -> T {
    while IS_CLOSED.swap(true, SeqCst) {
        sched_yield();
    }
    let result = work();
    IS_CLOSED.store(false, SeqCst);
    result
}

/// The event that ends when all of the context's work has. The gate must be closed.
fn marker(context: ContextHandle) -> Option<Event> {
    MARKERS.with(|markers| {
        let place_of = |context| markers.iter().position(|marker| marker.context == context);
        let known = place_of(context);
        let place = known.or(place_of(ContextHandle::NONE))?;
        let marker = markers.get_mut(place)?;
        if known.is_none() {
            *marker = Marker {
                context,
                event: driver::new_event()?,
                submissions: u64::MAX,
            };
        }
        // Recording would spoil a capture. Then the event from before it has to do, if nothing has been added since.
        if !is_any_capturing() {
            let before = submissions();
            driver::record_all_work(context, marker.event)?;
            marker.submissions = before;
        }
        (marker.submissions == submissions()).then_some(marker.event)
    })
}

/// A reset has destroyed the events.
pub(super) fn forget_contexts() {
    MARKERS.with(|markers| {
        for marker in markers {
            marker.context = ContextHandle::NONE;
        }
    });
}

pub(super) fn begin_capture(call: impl FnOnce() -> Outcome) -> Outcome {
    while_closed(|| {
        if let Some(context) = driver::current_context() {
            driver::despite_capture(|| marker(context));
        }
        CAPTURES.fetch_add(1, SeqCst);
    });
    let outcome = call();
    if !outcome.is_success() {
        CAPTURES.fetch_sub(1, SeqCst);
    }
    outcome
}

/// Some failures end the capture and others don't, so the driver is asked.
pub(super) fn end_capture(stream: Stream, call: impl FnOnce() -> Outcome) -> Outcome {
    let was_capturing = is_capturing(stream);
    let outcome = call();
    if was_capturing && !is_capturing(stream) {
        CAPTURES.fetch_sub(1, SeqCst);
    }
    outcome
}

/// Does the work if the current context is found idle in time, and keeps it idle meanwhile.
pub(super) fn when_idle<T>(patience: Patience, work: impl FnOnce() -> T) -> Option<T> {
    let context = driver::current_context()?;
    while_closed(|| {
        driver::despite_capture(|| {
            if !patience.until(|| TRAFFIC.load(SeqCst).is_multiple_of(ONE_SUBMISSION)) {
                return None;
            }
            let event = marker(context)?;
            patience.until(|| driver::has_happened(event)).then(work)
        })
    })
}
