//! Takes the snapshot of a thread at a fatal signal.

use std::mem::offset_of;

use cuwhy_abi::ledger::Ledger;
use cuwhy_debuginfo::{DebugVariable, MachineFrame};
use cuwhy_evidence::{Access, Crash, Signal, Trigger};

use super::observer::Observer;
use crate::os::signals::SignalInfo;

const RECENT_CALLS: usize = 16;
const STACK_FRAMES: usize = 96;
const NUMBERED_FRAMES: usize = 4;
const NUMBERS: usize = 48;

pub(crate) fn fatal_signal(number: i32) -> Option<Signal> {
    match number {
        libc::SIGSEGV => Some(Signal::Segv),
        libc::SIGBUS => Some(Signal::Bus),
        libc::SIGABRT => Some(Signal::Abort),
        libc::SIGFPE => Some(Signal::Arithmetic),
        libc::SIGILL => Some(Signal::IllegalInstruction),
        _ => None,
    }
}

impl Observer<'_> {
    pub(super) fn state(&self, signal: Signal) -> Crash {
        self.note_missing_lines();
        let history = self
            .ledger
            .map(|ledger| ledger.history())
            .unwrap_or_default();
        let totals = self.ledger.map(|ledger| ledger.totals());
        let sees_all_calls = !self.image.has_stripped_runtime;
        let current = self.current_call();
        let mut crash = Crash {
            signal,
            trigger: Trigger::Other,
            was_handled: false,
            on_main_thread: self.thread == self.process,
            stack: self.current_stack(0),
            call: current
                .as_ref()
                .map(|current| self.call_in_progress(current)),
            pointer: None,
            overflow: None,
            abort_message: (signal == Signal::Abort)
                .then(|| self.abort_message())
                .flatten(),
            buffered_stdout: self.buffered_stdout(),
            recent_calls: history[history.len().saturating_sub(RECENT_CALLS)..]
                .iter()
                .map(|it| self.past_call(it))
                .collect(),
            calls: totals.map(|totals| totals.calls).filter(|_| sees_all_calls),
            launches: totals.map_or(0, |totals| totals.launches),
            failed_heap_size: self
                .ledger
                .map(|it| it.field(offset_of!(Ledger, failed_heap_size)))
                .filter(|&size| size > 0),
            failed_heap_call: self.recorded_stack(
                self.ledger
                    .map_or(0, |it| it.field(offset_of!(Ledger, failed_heap_call)))
                    as u16,
            ),
            numbers: self.numbers(),
            block_before: None,
            overrun_block: None,
            exception: None,
            is_virtual_call: false,
            launch_argument: None,
        };
        crash.stack.0.truncate(STACK_FRAMES);
        crash
    }

    fn numbers(&self) -> Vec<(String, i64)> {
        let frames = self
            .frames()
            .iter()
            .filter(|frame| self.is_users_code(frame.code_address()))
            .take(NUMBERED_FRAMES);
        let of_frame = |frame: &MachineFrame| -> Vec<_> {
            let number = |variable: DebugVariable| {
                let size = variable.size.filter(|size| {
                    [4, 8].contains(size) && variable.is_in_scope && variable.of_type.is_integer()
                })?;
                let bits = variable.home?.bits(frame, self.memory, Some(size))?;
                Some((
                    variable.name,
                    if size == 4 {
                        (bits as i32).into()
                    } else {
                        bits as i64
                    },
                ))
            };
            self.space
                .variables(frame, frame.code_address())
                .into_iter()
                .filter_map(number)
                .collect()
        };
        frames.flat_map(of_frame).take(NUMBERS).collect()
    }

    pub(crate) fn crash(&self, info: SignalInfo) -> Option<Crash> {
        let mut crash = self.state(fatal_signal(info.signal)?);
        crash.exception = (crash.signal == Signal::Abort)
            .then(|| self.exception(&crash.stack))
            .flatten();
        match (info.sender, crash.signal) {
            (Some(sender), _) => {
                crash.trigger = if sender == self.process {
                    Trigger::Raised
                } else {
                    Trigger::Sent
                }
            }
            (None, Signal::Segv | Signal::Bus) => self.describe_access(&mut crash, info),
            (None, Signal::Arithmetic) => {
                if let Some(divisor) = self.tracer().divisor() {
                    crash.trigger = Trigger::Division {
                        divisor: divisor.value,
                        name: divisor.name.map(|name| name.text),
                    };
                }
            }
            _ => {}
        }
        if crash.overflow.is_none() && self.is_in_allocator() {
            crash.pointer = None;
            match self.bad_free() {
                Some(call) => crash.call = Some(call),
                None => crash.overrun_block = self.overrun_block(),
            }
        }
        Some(crash)
    }

    fn describe_access(&self, crash: &mut Crash, info: SignalInfo) {
        let reported = Some(info.address).filter(|_| info.code != libc::SI_KERNEL);
        let innermost = self.innermost();
        let fault = self.space.fault(&innermost, reported);
        let (access, address) = match (fault, reported) {
            (_, Some(address)) if address == innermost.pc() => (Access::Execute, address),
            (Some(fault), _) if fault.is_write => (Access::Write, fault.address),
            (Some(fault), _) => (Access::Read, fault.address),
            (None, Some(address)) => (Access::Unknown, address),
            (None, None) => {
                // The kernel found no room on the stack for a signal handler's frame.
                crash.overflow = self.overflow(None);
                return;
            }
        };
        crash.trigger = Trigger::Memory {
            access,
            address,
            place: self.place(address),
        };
        crash.overflow = self.overflow(Some(address));
        if crash.overflow.is_some() {
            return;
        }
        crash.is_virtual_call = self.space.fetches_callee(&innermost);
        crash.block_before = self.block_before(address);
        crash.launch_argument = crash
            .call
            .as_ref()
            .and_then(|call| self.launch_argument(call, address));
        crash.pointer = match (
            self.current_call().zip(crash.call.as_ref()),
            self.library_caller(),
        ) {
            _ if access == Access::Execute => self.called_pointer(address),
            (Some((current, call)), _)
                if !self.is_users_code(innermost.code_address()) || call.is_driver() =>
            {
                self.cuda_argument(&current, call, address)
            }
            (_, Some(depth)) => {
                crash.call = self.library_copy(depth);
                self.library_argument(depth, address)
            }
            _ => fault.and_then(|fault| self.faulting_pointer(fault)),
        };
    }
}
