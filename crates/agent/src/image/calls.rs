//! Runs around each patched CUDA function.

use core::mem::transmute;

use super::stacks::{self, Frame};
use super::x86_64::{self, Caller, cuwhy_peek};
use super::{CUWHY_LEDGER as LEDGER, Shared, errands, gpu, handles};
use cuwhy_abi::blocks::{StackId, Table};
use cuwhy_abi::ledger::{HISTORY, Hook, Request, STACK_DEPTH, STACKS, SYMBOLS, Stack, Thread};
use cuwhy_cuda::api::{ARGUMENT_WORDS, Arguments, FUNCTIONS, Function, Role, Side, Size, Span};

const OUT_OF_MEMORY: u32 = 2;
/// An answer ("not finished yet"), not a failure.
const NOT_READY: u32 = 600;
/// A stop costs as much as a hundred small copies, so one call site gets only so many.
const QUESTIONS: u64 = 64;
const SUSPICIONS: u64 = 4;
const SHORT_STACK: usize = 3;

#[rustfmt::skip]
type Original = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;

fn call_original(hook: &Hook, a: &Arguments) -> u64 {
    if LEDGER.emulates.get() != 0 {
        return errands::delegate(hook.function as usize, a);
    }
    // SAFETY: the trampoline continues a function that takes no more than these words. Extra ones are harmless,
    // since the caller removes stack arguments.
    let original = unsafe { transmute::<u64, Original>(hook.original) };
    original(
        a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13],
    )
}

pub(super) extern "C" fn intercept(hook: &Hook, registers: &[u64; 6], caller: Caller) -> u64 {
    let mut arguments = [0; ARGUMENT_WORDS];
    let (in_registers, on_stack) = arguments.split_at_mut(registers.len());
    in_registers.copy_from_slice(registers);
    for (word, place) in on_stack.iter_mut().zip(1..) {
        // SAFETY: these words are the stack arguments, or else part of the callers' frames.
        *word = unsafe { *(caller.stack_pointer as *const u64).add(place) };
    }

    let (thread, thread_offset) = x86_64::thread();
    let index = hook.function as usize;
    let Some(function) = FUNCTIONS
        .get(index)
        .filter(|_| LEDGER.watch_calls.get() != 0 && thread.is_in_own_call.get() == 0)
    else {
        return call_original(hook, &arguments);
    };
    if let Role::Internal | Role::RegisterVariable = function.role {
        if matches!(function.role, Role::RegisterVariable) {
            LEDGER.symbols[LEDGER.symbol_count.bump() as usize % SYMBOLS].set(arguments[1]);
        }
        return call_original(hook, &arguments);
    }
    // Comparing stack pointers, rather than counting, recovers when an exception or a longjmp leaves a call.
    let nested = caller.stack_pointer < thread.outer_stack_pointer.get();
    let perform = || match LEDGER.checks_kernels.get() != 0 && function.is_driver() {
        true => gpu::around(function, &arguments, &|arguments| {
            call_original(hook, arguments)
        }),
        false => call_original(hook, &arguments),
    };
    if nested || !function.role.is_recorded() {
        let result = perform();
        if matches!(function.role, Role::DriverVersion) && result as u32 == 0 {
            LEDGER
                .driver_version
                .set(cuwhy_peek(arguments[0]) & 0xffff_ffff);
        }
        return result;
    }

    let sequence = LEDGER.calls.bump() + 1;
    // A framework asks many questions, from deep down. Their stacks matter only if they fail.
    let is_question =
        matches!(function.role, Role::Query | Role::LastError | Role::Other) && sequence > 1;
    let stack = stacks::capture_part(
        index,
        Frame::of(caller),
        if is_question {
            SHORT_STACK
        } else {
            STACK_DEPTH
        },
        STACKS,
    );
    LEDGER.thread_offset.set(thread_offset);
    if stack == 0 {
        LEDGER.lost_stacks.bump();
    }
    if sequence == 1 {
        LEDGER.first_call.set(stack.into());
    }
    stacks::check_depth(caller);
    thread
        .call
        .fill(sequence, hook.function, stack, &arguments, 0);
    thread.kernel_limits[0].set(0);
    thread.outer_stack_pointer.set(caller.stack_pointer);

    before(function.role, &arguments, stack);
    let result = perform();
    let status = result as u32;
    LEDGER.history[sequence as usize % HISTORY].fill(
        sequence,
        hook.function,
        stack,
        &arguments,
        status,
    );
    gpu::look_for_faults(function, status);
    match status {
        0 => succeeded(function, &arguments, stack),
        NOT_READY => {}
        // The runtime unloads its code at exit, when the driver may have shut down.
        _ if matches!(function.role, Role::UnloadCode) => {}
        error => failed(
            thread,
            error,
            stacks::capture(index, Frame::of(caller), STACKS),
        ),
    }
    thread.outer_stack_pointer.set(0);
    result
}

fn before(role: Role, arguments: &Arguments, stack: StackId) {
    match role {
        // Afterwards is too late: a copy to the stack destroys what would explain it. CUDA's own blocks need no
        // check here, since the driver refuses to overrun them.
        Role::Transfer(transfer) => transfer
            .spans(arguments)
            .filter(|span| {
                matches!(span.side, Side::Host | Side::Either)
                    && span.length > 1
                    && span.address != 0
            })
            .for_each(|span| check_host_span(span, stacks::by_id(stack))),
        Role::Allocate(..) if arguments[0] != 0 => {
            let replaced =
                crate::image::table::HEAP_BLOCKS.live_starting_at(cuwhy_peek(arguments[0]));
            stacks::by_id(stack)
                .replaced_heap_block
                .set(replaced.map_or(0, |block| block.allocated.into()));
        }
        _ => {}
    }
}

fn check_host_span(span: Span, site: &Stack) {
    let Span {
        address, length, ..
    } = span;
    let suspect = match crate::image::table::HEAP_BLOCKS.live_containing(address) {
        Some(block) if length <= block.end() - address => return,
        Some(_) => true,
        None if crate::image::table::CUDA_BLOCKS
            .live_containing(address)
            .is_some() =>
        {
            return;
        }
        None => crate::image::table::HEAP_BLOCKS
            .live_ending_at(address)
            .is_some(),
    };
    let asked = if suspect {
        Some(site.suspicions.bump()).filter(|&asked| asked < SUSPICIONS)
    } else if site
        .approved
        .iter()
        .any(|range| range.covers(address, length))
    {
        return;
    } else {
        Some(site.questions.bump()).filter(|&asked| asked < QUESTIONS)
    };
    match asked {
        Some(asked) => {
            let answer = &site.approved[asked as usize % site.approved.len()];
            x86_64::request(
                Request::CheckCopy,
                span.argument as u64,
                &raw const *answer as u64,
            );
        }
        None if suspect => _ = LEDGER.unchecked_suspects.bump(),
        None => _ = LEDGER.unchecked_copies.bump(),
    }
}

fn succeeded(function: &Function, arguments: &Arguments, stack: StackId) {
    let word = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let output = |index: usize| {
        if word(index) == 0 {
            0
        } else {
            cuwhy_peek(word(index))
        }
    };
    match function.role {
        Role::Allocate(_, size) if output(0) != 0 => {
            let size = match size {
                Size::Argument(index) => word(index),
                Size::Output(index) => output(index),
                Size::Pitched => output(1).saturating_mul(word(3)),
            };
            // A graph releases blocks without naming them.
            if let Some(stale) = crate::image::table::CUDA_BLOCKS.live_containing(output(0)) {
                crate::image::table::CUDA_BLOCKS.release(stale.start, 0);
                gpu::freed(stale);
            }
            crate::image::table::CUDA_BLOCKS.record(output(0), size, stack);
            gpu::allocated(function, output(0), size);
        }
        Role::Free(_) => {
            crate::image::table::CUDA_BLOCKS
                .live_starting_at(word(0))
                .inspect(|&block| gpu::freed(block));
            crate::image::table::CUDA_BLOCKS.release(word(0), stack);
        }
        Role::Launch => _ = LEDGER.launches.bump(),
        Role::Create => handles::created(output(0), stack),
        Role::Destroy => handles::destroyed(word(0), stack),
        Role::Reset => {
            gpu::was_reset(stack);
            handles::were_reset(stack);
        }
        _ => {}
    }
}

/// A failure that repeats is reported again only after a new one, which it may be the program's way of noticing.
fn failed(thread: &Thread, error: u32, stack: StackId) {
    LEDGER.failures.bump();
    let site = stacks::by_id(stack);
    if site.reported_error.get() != u64::from(error) {
        site.reported_error.set(error.into());
        LEDGER.failure_generation.bump();
    } else if site.reported_generation.get() == LEDGER.failure_generation.get() {
        return;
    }
    site.reported_generation
        .set(LEDGER.failure_generation.get());

    thread.call.result.set(error.into());
    thread.total_bytes.set(0);
    if let (OUT_OF_MEMORY, address @ 1..) = (error, LEDGER.memory_info.get()) {
        // SAFETY: the supervisor found `cuMemGetInfo_v2` there. It leaves the runtime's last error alone.
        let memory_info =
            unsafe { transmute::<u64, extern "C" fn(*mut u64, *mut u64) -> u32>(address) };
        memory_info(thread.free_bytes.as_ptr(), thread.total_bytes.as_ptr());
    }
    x86_64::request(Request::Failed, 0, 0);
}
