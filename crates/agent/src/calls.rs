//! Runs around each patched CUDA function, and records the call.

use cuwhy_abi::blocks::StackId;
use cuwhy_abi::ledger::{
    HISTORY, Hook, LedgerCall, REGISTERED_KERNELS, STACK_DEPTH, STACKS, SYMBOLS,
};
use cuwhy_abi::libraries::LibraryCall;
use cuwhy_cuda::effect::{
    Awaited, CodeChange, ContextChange, DeviceQuestion, LaunchForm, Ordering, Question,
    Registration, Setting, StreamCapture,
};
use cuwhy_cuda::{Api, Arguments, Bytes, Callee, Effect, Error, Invocation, REGISTER_WORDS};

use crate::ledger::LEDGER;
use crate::outcome::Outcome;
use crate::program::ThisProgram;
use crate::x86_64::entry::{self, CallHandler, Caller, patched_entry};
use crate::x86_64::thread::{this_thread, thread_offset};
use crate::{effects, errands, failures, gpu, libraries, order, python, repeats, stacks};

/// The frames that are kept of a call whose stack matters only if it fails.
const SHORT_STACK: usize = 3;

patched_entry!(cuwhy_entry => choose_handler);

/// A launch is four or five patched calls inside each other, and a framework adds ten questions. So each gets no more
/// than it needs.
extern "C" fn choose_handler(hook: &Hook, stack_pointer: u64) -> Option<CallHandler> {
    if let Some(call) = LibraryCall::from_word(hook.function) {
        return Some(libraries::handler_of(call));
    }
    let thread = this_thread();
    let is_watched = LEDGER.watch_calls.is_set() && !thread.is_in_own_call.is_set();
    let callee = Callee::from_word(hook.function).filter(|_| is_watched);
    if LEDGER.emulates.is_set() {
        return Some(if callee.is_some() { watch } else { delegate });
    }
    let function = callee?.function();
    let is_nested = is_nested(stack_pointer);
    let is_in_framework =
        python::is_present() && LEDGER.calls.is_set() && !LEDGER.is_forked.is_set();
    match function.effect {
        Effect::Register(Registration::KernelHandle { .. }) => None,
        // The driver's launch is seen next.
        Effect::Launch(LaunchForm::Kernel(_)) if is_nested && function.api != Api::Driver => None,
        // It does not fail because of a kernel.
        Effect::Ask(Question::Device(DeviceQuestion::Current(_))) if is_in_framework => None,
        Effect::Ask(Question::Device(_) | Question::LastError { .. } | Question::Stream(..)) => {
            match (is_nested, is_in_framework) {
                (true, _) => None,
                (false, true) => Some(pass_on_question),
                (false, false) => Some(watch),
            }
        }
        _ => Some(watch),
    }
}

/// Comparing stack pointers, rather than counting, recovers when an exception or a longjmp leaves a call.
#[inline(always)]
fn is_nested(stack_pointer: u64) -> bool {
    stack_pointer < this_thread().outer_stack_pointer.get()
}

extern "C" fn delegate(hook: &Hook, registers: &[u64; REGISTER_WORDS], caller: Caller) -> Outcome {
    errands::delegate(hook.function, &caller.arguments(registers))
}

/// It is only counted, unless it fails or a kernel has news.
extern "C" fn pass_on_question(
    hook: &Hook,
    registers: &[u64; REGISTER_WORDS],
    caller: Caller,
) -> Outcome {
    let thread = this_thread();
    let arguments = caller.arguments(registers);
    thread.call.sequence.set(0);
    thread.outer_stack_pointer.set(caller.stack_pointer());
    let outcome = call_original(hook, &arguments);
    thread.outer_stack_pointer.set(0);
    if outcome.is_success() && !LEDGER.mailbox.has_news.is_set() {
        LEDGER.calls.bump();
        return outcome;
    }
    record_answered(hook, &arguments, caller, outcome)
}

#[cold]
fn record_answered(
    hook: &Hook,
    arguments: &Arguments,
    caller: Caller,
    outcome: Outcome,
) -> Outcome {
    let Some(callee) = Callee::from_word(hook.function) else {
        return outcome;
    };
    record(
        &Invocation::new(callee, *arguments, &ThisProgram),
        caller,
        |_| outcome,
    )
}

extern "C" fn watch(hook: &Hook, registers: &[u64; REGISTER_WORDS], caller: Caller) -> Outcome {
    let Some(callee) = Callee::from_word(hook.function) else {
        return call_original(hook, &caller.arguments(registers));
    };
    let mut call = Invocation::new(callee, caller.arguments(registers), &ThisProgram);
    if let Effect::Register(registration) = call.effect {
        note_registration(registration, &call);
        return call_original(hook, &call.arguments);
    }
    let is_nested = is_nested(caller.stack_pointer());
    if is_nested || !is_recorded(&call) {
        if !is_nested {
            order::pass_over(&call);
        }
        let outcome = perform(hook, &call);
        note_driver_version(&call, outcome);
        return outcome;
    }
    let mut size = Bytes::ZERO;
    effects::ask_for_the_size(&mut call, &mut size);
    record(&call, caller, |call| perform(hook, call))
}

#[inline(always)]
fn call_original(hook: &Hook, arguments: &Arguments) -> Outcome {
    if LEDGER.emulates.is_set() {
        return errands::delegate(hook.function, arguments);
    }
    // SAFETY: the trampoline continues a described function, whose signature is known to fit.
    Outcome(unsafe { entry::call_with(hook.original, arguments) })
}

/// After the driver's deep calls the processor foresees no return, so frames around them are kept few.
#[inline(always)]
fn perform(hook: &Hook, call: &Invocation) -> Outcome {
    let outcome = if call.function.api == Api::Driver && LEDGER.checks_kernels.is_set() {
        gpu::around(call, &|arguments| call_original(hook, arguments))
    } else if LEDGER.repeats.permit_count.is_set() && repeats::enqueue(call).is_some() {
        Outcome::SUCCESS
    } else {
        call_original(hook, &call.arguments)
    };
    if outcome.is_success() {
        gpu::follow_tensors(call);
        if let Effect::Set(setting) = call.effect
            && !matches!(setting, Setting::Device(_))
        {
            gpu::settings_have_changed();
        }
    }
    outcome
}

#[inline(always)]
fn record(
    call: &Invocation,
    caller: Caller,
    perform: impl FnOnce(&Invocation) -> Outcome,
) -> Outcome {
    let thread = this_thread();
    let sequence = LEDGER.calls.bump() + 1;
    let is_first = sequence == 1;
    let stack = if !is_first && !needs_whole_stack(call) {
        stacks::capture(call.callee, caller, SHORT_STACK, STACKS)
    } else if matches!(call.effect, Effect::Launch(_)) && LEDGER.checks_kernels.is_set() {
        // The launch's own record has Python's frames.
        stacks::capture(call.callee, caller, STACK_DEPTH, STACKS)
    } else {
        stacks::capture_with_python(call.callee, caller, STACK_DEPTH)
    };
    LEDGER.thread_offset.set(thread_offset());
    if stack == 0 {
        LEDGER.lost_stacks.bump();
    }
    if is_first {
        LEDGER.first_call.set(stack.into());
    }
    stacks::check_depth(caller);
    write_down(&thread.call, sequence, call, stack, Outcome::SUCCESS);
    thread.kernel_limits[0].set(0);
    thread.outer_stack_pointer.set(caller.stack_pointer());

    order::begin(call);
    effects::before(call, stack);
    let outcome = perform(call);
    // A library's status is no error of CUDA's.
    let status = if call.function.returns_status() {
        outcome
    } else {
        Outcome::SUCCESS
    };
    write_down(
        &LEDGER.history[sequence as usize % HISTORY],
        sequence,
        call,
        stack,
        status,
    );
    gpu::look_for_faults(call, status);
    match status.error() {
        None => {
            effects::after_success(call, stack);
            order::after_success(call);
            if matches!(call.effect, Effect::Allocate(_)) {
                gpu::load_copies();
            }
        }
        Some(error) if is_worth_reporting(error, call) => {
            failures::report(
                error,
                stacks::capture(call.callee, caller, STACK_DEPTH, STACKS),
            );
        }
        Some(_) => {}
    }
    order::end(call);
    thread.outer_stack_pointer.set(0);
    outcome
}

fn write_down(
    entry: &LedgerCall,
    sequence: u64,
    call: &Invocation,
    stack: StackId,
    outcome: Outcome,
) {
    entry.sequence.set(sequence);
    entry.function.set(call.callee.to_word());
    entry.stack.set(stack.into());
    entry.result.set(outcome.status().into());
    for (slot, word) in entry.arguments.iter().zip(call.arguments.0) {
        slot.set(word);
    }
}

/// Some of the driver's calls are seen only so that checking kernels stays unnoticed.
fn is_recorded(call: &Invocation) -> bool {
    let is_only_for_checks = matches!(
        call.effect,
        Effect::Capture(StreamCapture::End { .. })
            | Effect::Callback(_)
            | Effect::Order(Ordering::WaitForOutside)
            | Effect::Ask(Question::Pointer(_))
            | Effect::Set(Setting::OfLoadedKernel)
    );
    !is_only_for_checks || call.function.api != Api::Driver || call.function.timing.is_in_a_graph()
}

/// A framework asks many questions, from deep down.
fn needs_whole_stack(call: &Invocation) -> bool {
    match call.effect {
        Effect::Ask(_) | Effect::Set(_) | Effect::Poll(_) | Effect::Order(_) => false,
        // The runtime's are called from the program's own code. The driver's are not, if the runtime is stripped.
        Effect::Wait(Awaited::Stream(_) | Awaited::Event(_)) => call.function.api == Api::Driver,
        _ => true,
    }
}

fn is_worth_reporting(error: Error, call: &Invocation) -> bool {
    // The runtime does these at exit, when the driver may have shut down.
    let is_tidying = matches!(
        call.effect,
        Effect::Code(CodeChange::Unload(_)) | Effect::Context(ContextChange::Release(_))
    );
    error.is_failure() && !(is_tidying && call.function.api == Api::Driver)
}

fn note_registration(registration: Registration, call: &Invocation) {
    match registration {
        Registration::Variable(variable) => {
            let place = LEDGER.symbol_count.bump() as usize % SYMBOLS;
            LEDGER.symbols[place].set(call.get(variable.stand_in).0);
        }
        Registration::Kernel(kernel) if !LEDGER.emulates.is_set() => {
            let place = LEDGER.registered_kernel_count.bump() as usize % REGISTERED_KERNELS;
            let entry = &LEDGER.registered_kernels[place];
            entry.stand_in.set(call.get(kernel.stand_in).0);
            entry.binary.set(call.get(kernel.binary).0);
        }
        _ => {}
    }
}

/// The runtime asks for it as it starts.
fn note_driver_version(call: &Invocation, outcome: Outcome) {
    if let Effect::Ask(Question::DriverVersion(answer)) = call.effect
        && outcome.is_success()
        && let Ok(version) = call.get(answer).read(&ThisProgram)
    {
        LEDGER.driver_version.set(version.into());
    }
}
