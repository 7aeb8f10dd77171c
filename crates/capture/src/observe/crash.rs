//! Takes the snapshot of a thread at a fatal signal.

use std::mem::offset_of;

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::Ledger;
use cuwhy_cuda::{Bytes, HostAddress};
use cuwhy_debuginfo::x86_64::Fault;
use cuwhy_debuginfo::{DebugVariable, MachineFrame};
use cuwhy_evidence::{Access, Crash, Signal, Stack, Trail, Trigger};

use super::observer::Observer;
use crate::analysis::Analysis;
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

/// A crash of which only the signal is known.
fn bare_crash(signal: Signal, on_main_thread: bool) -> Crash {
    Crash {
        signal,
        trigger: Trigger::Other,
        was_handled: false,
        on_main_thread,
        stack: Stack::default(),
        call: None,
        pointer: None,
        overflow: None,
        abort_message: None,
        buffered_stdout: None,
        recent_calls: Vec::new(),
        calls: None,
        launches: 0,
        failed_heap_size: None,
        failed_heap_call: Stack::default(),
        numbers: Vec::new(),
        block_before: None,
        overrun_block: None,
        exception: None,
        is_virtual_call: false,
        launch_argument: None,
        trail: Trail::default(),
    }
}

impl Observer<'_> {
    /// `None` for a signal that is no crash.
    pub(crate) fn crash(&self, info: SignalInfo) -> Option<Crash> {
        let signal = fatal_signal(info.signal)?;
        let described = self.attempt(Analysis::Crash, || Some(self.describe_crash(signal, info)));
        Some(described.unwrap_or_else(|| bare_crash(signal, self.thread == self.process)))
    }

    fn describe_crash(&self, signal: Signal, info: SignalInfo) -> Crash {
        let mut crash = self.state(signal);
        if signal == Signal::Abort {
            crash.abort_message = self.abort_message();
            crash.exception = self.attempt(Analysis::Exception, || self.exception(&crash.stack));
        }
        match info.sender {
            Some(sender) if sender == self.process => crash.trigger = Trigger::Raised,
            Some(_) => crash.trigger = Trigger::Sent,
            None => self.attempt(Analysis::Access, || match signal {
                Signal::Segv | Signal::Bus => self.describe_access(&mut crash, info),
                Signal::Arithmetic => self.describe_division(&mut crash),
                Signal::Abort | Signal::IllegalInstruction => {}
            }),
        }
        if crash.overflow.is_none() && self.is_in_allocator() {
            crash.pointer = None;
            self.attempt(Analysis::Heap, || match self.bad_free() {
                Some(call) => crash.call = Some(call),
                None => crash.overrun_block = self.overrun_block(),
            });
        }
        crash
    }

    /// What can be said of the thread, whatever it has done.
    pub(super) fn state(&self, signal: Signal) -> Crash {
        self.note_missing_lines();
        let mut crash = bare_crash(signal, self.thread == self.process);
        crash.stack = self.current_stack(0);
        crash.stack.0.truncate(STACK_FRAMES);
        crash.call = self.attempt(Analysis::Call, || {
            Some(self.call_in_progress(&self.current_call()?))
        });
        crash.buffered_stdout = self.buffered_stdout();
        crash.recent_calls = self.recent_calls(RECENT_CALLS);
        crash.numbers = self.attempt(Analysis::Variables, || self.numbers());
        if let Some(ledger) = self.ledger {
            let totals = ledger.totals();
            let sees_all_calls = !self.image.has_stripped_runtime;
            crash.calls = sees_all_calls.then_some(totals.calls);
            crash.launches = totals.launches;
        }
        let failed_size = self.ledger_field(offset_of!(Ledger, failed_heap_size));
        let failed_call = self.ledger_field(offset_of!(Ledger, failed_heap_call));
        crash.failed_heap_size = (failed_size > 0).then_some(Bytes(failed_size));
        crash.failed_heap_call = self.recorded_stack(failed_call as StackId);
        crash
    }

    /// The integer variables of the user's innermost functions.
    fn numbers(&self) -> Vec<(String, i64)> {
        let mut numbers = Vec::new();
        for frame in self.users_frames().take(NUMBERED_FRAMES) {
            for variable in self.space.variables(frame, frame.code_address()) {
                if let Some(number) = self.integer_in(&variable, frame) {
                    numbers.push((variable.name, number));
                }
            }
        }
        numbers.truncate(NUMBERS);
        numbers
    }

    fn integer_in(&self, variable: &DebugVariable, frame: &MachineFrame) -> Option<i64> {
        if !variable.is_in_scope || !variable.of_type.is_integer() {
            return None;
        }
        let bits = variable.home?.bits(frame, self.memory, variable.size)?;
        match variable.size? {
            4 => Some((bits as i32).into()),
            8 => Some(bits as i64),
            _ => None,
        }
    }

    fn describe_division(&self, crash: &mut Crash) {
        if let Some(divisor) = self.tracer().divisor() {
            crash.trigger = Trigger::Division {
                divisor: divisor.value,
                name: divisor.name.map(|name| name.text),
            };
        }
    }

    fn describe_access(&self, crash: &mut Crash, info: SignalInfo) {
        let reported = (info.code != libc::SI_KERNEL).then_some(info.address);
        let innermost = self.innermost();
        let fault = self.space.fault(&innermost, reported);
        let address = reported.or(fault.map(|fault| fault.address));
        // With no address, the kernel may have found no room on the stack for a signal's handler.
        crash.overflow = self.attempt(Analysis::StackUse, || self.overflow(address));
        let Some(address) = address else {
            return;
        };
        let access = match fault {
            _ if reported == Some(innermost.pc()) => Access::Execute,
            Some(fault) if fault.is_write => Access::Write,
            Some(_) => Access::Read,
            None => Access::Unknown,
        };
        crash.trigger = Trigger::Memory {
            access,
            address: HostAddress(address),
            place: self.place(address),
        };
        if crash.overflow.is_some() {
            return;
        }
        crash.is_virtual_call = self.space.fetches_callee(&innermost);
        crash.block_before = self.attempt(Analysis::Heap, || self.block_before(address));
        crash.launch_argument = self.launch_argument(address);
        self.attempt(Analysis::Pointer, || match access {
            Access::Execute => crash.pointer = self.called_pointer(address),
            _ => self.find_pointer(crash, fault, address),
        });
    }

    /// It was given to CUDA or to another library, or else the faulting instruction has it.
    fn find_pointer(&self, crash: &mut Crash, fault: Option<Fault>, address: u64) {
        if let Some(current) = self.current_call()
            && let Some(call) = &crash.call
            && (call.is_driver() || !self.is_users_code(self.innermost().code_address()))
        {
            crash.pointer = self.cuda_argument(&current, call, address);
        } else if let Some(depth) = self.library_caller() {
            crash.call = self.library_copy(depth);
            crash.pointer = self.library_argument(depth, address);
        } else if let Some(fault) = fault {
            crash.pointer = self.faulting_pointer(fault);
        }
    }
}
