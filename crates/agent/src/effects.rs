//! Keeps the ledger in step with what a recorded call does.

use cuwhy_abi::blocks::{BlockIndex, StackId};
use cuwhy_abi::pieces::PoolKind;
use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::{Allocation, AllocationForm, ContextChange, Creation, LaunchForm};
use cuwhy_cuda::{Address, Bytes, Effect, Invocation};

use crate::blocks::{CUDA_BLOCKS, HEAP_BLOCKS, record_cuda_block, release_cuda_block};
use crate::ledger::LEDGER;
use crate::pools::table;
use crate::program::ThisProgram;
use crate::x86_64::supervisor::request;
use crate::{copies, gpu, handles, stacks};

/// Where the program does not want to know a variable's size, the agent still does. `size` must outlive the call.
pub(crate) fn ask_for_the_size(call: &mut Invocation, size: &mut Bytes) {
    if let Effect::Allocate(allocation) = call.effect
        && let AllocationForm::Variable { address, size: answer } = allocation.form
        && call.get(answer).address.is_null()
        // With neither, the call must fail.
        && !call.get(address).address.is_null()
    {
        call.arguments = call.arguments.with(answer, Address::of_mut(size).0);
    }
}

pub(crate) fn before(call: &Invocation, stack: StackId) {
    match &call.effect {
        Effect::Transfer(transfer) => {
            copies::check(transfer, &call.arguments, stacks::by_id(stack))
        }
        Effect::Allocate(allocation) => note_replaced_block(allocation, call, stack),
        Effect::Launch(LaunchForm::Graph(_)) => {
            table::forget_released();
            tell_of_graph_call()
        }
        _ => {}
    }
}

pub(crate) fn after_success(call: &Invocation, stack: StackId) {
    let is_node = call.function.timing.is_in_a_graph();
    match call.effect {
        Effect::Allocate(allocation) => allocated(&allocation, call, stack),
        // A graph's own blocks come and go at each of its launches.
        Effect::Free(deallocation) if !is_node => freed(call.get(deallocation.pointer), stack),
        Effect::Launch(_) if !is_node => {
            LEDGER.launches.bump();
        }
        Effect::Create(creation) => created(creation, call, stack),
        Effect::Destroy(handle) if handles::are_followed(handle.kind) => {
            handles::destroyed(call.get(handle.argument), stack);
        }
        Effect::Context(ContextChange::End) => was_reset(stack),
        Effect::Context(ContextChange::Release(device)) if gpu::has_ended(call.get(device)) => {
            was_reset(stack)
        }
        Effect::Map(_) => table::forget_released(),
        Effect::Unfollowed => note_unfollowed(call),
        _ => {}
    }
    if is_node || matches!(call.effect, Effect::Create(_) | Effect::Graph(_)) {
        tell_of_graph_call();
    }
}

/// The pointer that an allocation is about to fill in may hold a heap block, which is then lost.
fn note_replaced_block(allocation: &Allocation, call: &Invocation, stack: StackId) {
    let Some(output) = allocation.output() else {
        return;
    };
    let old_value = call.get(output).read(&ThisProgram).unwrap_or_default();
    let replaced = HEAP_BLOCKS.live_starting_at(old_value);
    let replaced_stack = replaced.map_or(0, |block| block.allocated);
    stacks::by_id(stack)
        .replaced_heap_block
        .set(replaced_stack.into());
}

fn allocated(allocation: &Allocation, call: &Invocation, stack: StackId) {
    let Some(block) = allocation.block(&call.arguments, &ThisProgram) else {
        return;
    };
    // A graph releases blocks without naming them.
    if let Some(stale) = CUDA_BLOCKS.live_containing(block.start) {
        release_cuda_block(stale.start, 0);
        gpu::freed(stale);
    }
    record_cuda_block(block.start, block.size, stack);
    // A stream-ordered block may be given out again while earlier kernels, which read the same table, still run.
    // Variables lie too close together for the table.
    let is_variable = matches!(allocation.form, AllocationForm::Variable { .. });
    let is_followed = !call.function.timing.is_deferred() && !is_variable;
    gpu::allocated(block, is_followed);
}

fn freed(start: Address, stack: StackId) {
    table::forget_released();
    if let Some(block) = CUDA_BLOCKS.live_starting_at(start) {
        if stacks::by_id(block.allocated).holds_pieces.is_set() {
            table::forget_within(block);
        }
        gpu::freed(block);
        release_cuda_block(start, stack);
    }
}

fn created(creation: Creation, call: &Invocation, stack: StackId) {
    let handle = creation.handle();
    if !handles::are_followed(handle.kind) {
        return;
    }
    let Ok(value) = call.get(handle.argument).read(&ThisProgram) else {
        return;
    };
    let mut element_size = None;
    if let Creation::Array { format, .. } = creation
        && let Ok(format) = call.get(format).read(&ThisProgram)
    {
        element_size = format.element_size();
    }
    handles::created(value, element_size, stack);
}

fn was_reset(stack: StackId) {
    for pool in PoolKind::ALL {
        table::forget_all(pool);
    }
    gpu::release_lost_blocks(stack);
    handles::were_reset(stack);
}

fn note_unfollowed(call: &Invocation) {
    for place in &LEDGER.unfollowed_calls {
        if place.claim(call.callee.to_word()) {
            return;
        }
    }
}

fn tell_of_graph_call() {
    if LEDGER.watches_graphs.is_set() {
        request(Request::GraphCall, 0, 0);
    }
}
