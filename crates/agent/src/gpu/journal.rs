//! Writes each launch down, and keeps track of which are known to be over.

use cuwhy_abi::kernels::{LAUNCHES, LaunchHeader};
use cuwhy_abi::ledger::STALE_ARGUMENTS;
use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::LaunchShape;
use cuwhy_cuda::{Address, Error, Stream};

use super::parameters::{Parameters, shape_words};
use super::quiet::Patience;
use super::{driver, held};
use crate::ledger::LEDGER;
use crate::python;
use crate::x86_64::supervisor::request;
use crate::x86_64::system;
use crate::x86_64::thread::this_thread;

/// In `busy_stream`: unfinished work is in more than one.
const SEVERAL_STREAMS: u64 = u64::MAX;

/// What is written down of a launch.
#[derive(Default)]
pub(super) struct Entry<'a> {
    /// `None` for a graph, and for work that is no kernel.
    pub parameters: Option<&'a Parameters>,
    pub shape: LaunchShape,
    pub is_checked: bool,
    pub is_for_graph: bool,
}

impl Entry<'_> {
    /// Returns its number.
    #[inline(always)]
    pub(super) fn record(&self) -> u64 {
        let count = if self.is_for_graph {
            &LEDGER.node_count
        } else {
            &LEDGER.launch_count
        };
        let number = count.bump() + 1;
        let call = &this_thread().call;
        let launch = record_of(number, self.is_for_graph);
        launch.number.set(number);
        launch.sequence.set(call.sequence.get());
        launch.stack.set(call.stack.get());
        launch.plan.set(
            self.parameters
                .map_or(0, |parameters| parameters.plan.answer.number),
        );
        launch.is_checked.set(self.is_checked.into());
        launch.has_failed.set(0);
        for (slot, size) in launch.shape.iter().zip(shape_words(&self.shape)) {
            slot.set(size);
        }
        note_python_frames(launch);
        if let Some(parameters) = self.parameters {
            self.note_parameters(launch, parameters);
        }
        // The ring is too large to stay in the cache, and the next atomic step would wait for these stores.
        system::prefetch(record_of(number + 1, self.is_for_graph));
        number
    }

    /// One word for each: its first eight bytes.
    fn note_parameters(&self, launch: &LaunchHeader, parameters: &Parameters) {
        let places = parameters.plan.question.parameters().unwrap_or_default();
        for (index, (slot, place)) in launch.parameters.iter().zip(places).enumerate() {
            let value = parameters.value(index, 0, place.size);
            slot.set(value);
            let is_stale = !self.is_checked && place.size == 8 && held::starts_at(Address(value));
            if is_stale && LEDGER.stale_arguments.bump() < STALE_ARGUMENTS {
                request(Request::StaleArgument, Address::of(launch).0, value);
            }
        }
    }
}

pub(super) fn record_of(number: u64, is_for_graph: bool) -> &'static LaunchHeader {
    let ring = if is_for_graph {
        &LEDGER.nodes
    } else {
        &LEDGER.launch_ring
    };
    &ring[number as usize % LAUNCHES]
}

fn note_python_frames(launch: &LaunchHeader) {
    let Some(layout) = python::layout() else {
        return;
    };
    let frames = python::places(layout).chain([[0; 2]]);
    for ([code_slot, place_slot], [code, place]) in launch.python.iter().zip(frames) {
        code_slot.set(code);
        place_slot.set(place);
    }
}

/// A number that no other stream has.
fn identity(stream: Stream) -> u64 {
    if stream == Stream::PER_THREAD {
        return Address::of(this_thread()).0;
    }
    stream.0
}

/// While all work is in one stream, a wait for that stream rules its launches out of a later fault.
pub(super) fn note_stream(stream: Stream) {
    let is_idle = LEDGER.finished_launches.get() == LEDGER.launch_count.get();
    if is_idle {
        LEDGER.busy_stream.set(identity(stream));
    } else if LEDGER.busy_stream.get() != identity(stream) {
        LEDGER.busy_stream.set(SEVERAL_STREAMS);
    }
}

pub(super) fn are_several_streams_busy() -> bool {
    LEDGER.busy_stream.get() == SEVERAL_STREAMS
}

/// As it was before a call that waits, during which other threads may launch more.
#[derive(Clone, Copy)]
pub(super) struct WorkSoFar {
    launches: u64,
    busy_stream: u64,
}

impl WorkSoFar {
    pub(super) fn now() -> Self {
        Self {
            launches: LEDGER.launch_count.get(),
            busy_stream: LEDGER.busy_stream.get(),
        }
    }
}

pub(super) fn has_waited_for(stream: Stream, earlier_work: WorkSoFar) {
    if identity(stream) == earlier_work.busy_stream {
        LEDGER.finished_launches.set(earlier_work.launches);
    }
}

/// Gives a launch some time to end, so that a fault can be laid at its door. It may be waiting for the program, so it
/// is not waited for without end.
pub(super) fn await_launch(number: u64, stream: Stream) {
    let earlier_work = WorkSoFar::now();
    let is_over = || driver::state_of(stream).error() != Some(Error::NotReady);
    if !driver::despite_capture(|| Patience::usual().until(is_over)) {
        return;
    }
    let is_alone = earlier_work.launches == LEDGER.finished_launches.get() + 1;
    match driver::despite_capture(|| driver::state_of(stream)).error() {
        None => has_waited_for(stream, earlier_work),
        Some(error) if error.is_sticky() && is_alone => {
            LEDGER.faulted_launch.claim(number);
        }
        Some(_) => {}
    }
}
