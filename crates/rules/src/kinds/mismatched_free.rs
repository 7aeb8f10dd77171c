use cuwhy_cuda::{Api, Bytes, Error};
use cuwhy_evidence::mistakes::{Buffer, BufferHome, CallSite, NotABlock, WrongRelease};
use cuwhy_evidence::{Block, Call, Crash, Failure, Memory, Place, Problem, ResultUse, Role};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, LifeStep, Picture, Repair, Severity, cuda_errors, functions};

pub(super) const EXPLANATION: &str = "\
Memory was released by a function that does not belong to its allocator.

Each allocator keeps its own records, and only its own partner can read them:

    malloc, calloc, realloc          free
    new, new[]                       delete, delete[]
    cudaMalloc, cudaMallocManaged    cudaFree
    cudaMallocHost, cudaHostAlloc    cudaFreeHost

free and delete crash on CUDA's memory. cudaFree and cudaFreeHost return an error for any other, and the memory
stays allocated.";

pub(super) fn word_wrong_release(sources: &Sources, facts: &WrongRelease) -> Finding {
    let WrongRelease {
        call,
        buffer,
        memory,
        ..
    } = facts;
    let partner = partner(buffer, *memory);
    let message = format!(
        "`{}` is given {}, which points to {} and needs `{partner}`",
        call.function,
        quoted(facts.pointer.as_deref(), "a pointer"),
        words::memory(*memory)
    );
    let mut finding = Finding::unplaced(Kind::MismatchedFree, message);
    // `new` and `malloc` usually share one heap, so mixing them up usually passes.
    if *memory == Memory::Heap && facts.takes == Memory::Heap {
        finding.severity = Severity::Warning;
    }
    finding.blame(sources.call_label(
        call,
        format!(
            "this can't release memory from {}",
            words::allocator(buffer)
        ),
    ));
    finding.mark(sources.made_here(buffer));
    finding.note(format!("it points to {}", words::buffer(buffer)));
    finding.pictures.push(Picture::life(
        buffer,
        &[(LifeStep::ReleasedWrongly, &call.line)],
    ));

    if partner == "delete" {
        return finding.helped("release it with `delete`, or with `delete[]` if it is an array");
    }
    if call.function != "realloc" {
        finding.repairs.push(Repair::Release {
            old: call.function.clone(),
            new: partner.into(),
            pointer: facts.pointer.clone().unwrap_or_default(),
        });
    }
    finding.helped(format!("release it with `{partner}`"))
}

fn partner(buffer: &Buffer, memory: Memory) -> &'static str {
    let allocator = buffer.allocator().unwrap_or_default();
    if allocator == "new" {
        return "delete";
    }
    // In a stripped program only the driver's names are seen, and the user probably wrote the runtime's.
    let api = match Api::of(allocator.as_bytes()) {
        Api::Driver if buffer.made.is_known() => Api::Driver,
        _ => Api::Runtime,
    };
    functions::releaser(memory, api)
}

pub(super) fn word_not_a_block(sources: &Sources, facts: &NotABlock) -> Finding {
    let NotABlock { call, buffer, .. } = facts;
    let is_in_a_block =
        matches!(buffer.home, BufferHome::Block { .. }) && facts.offset != Some(Bytes::ZERO);
    let position = match facts.offset {
        Some(offset) if is_in_a_block => format!("{} into", words::bytes(offset)),
        None if is_in_a_block => "before".into(),
        _ => "to".into(),
    };
    let message = format!(
        "`{}` is given {}, which points {position} {}",
        call.function,
        quoted(facts.pointer.as_deref(), "a pointer"),
        words::buffer(buffer)
    );
    let mut finding = Finding::unplaced(Kind::MismatchedFree, message);
    finding.blame(sources.call_label(call, "no allocation returned this address"));
    finding.mark(sources.buffer_label(buffer, "it points here"));
    if !is_in_a_block {
        return finding.helped("don't release it: only what an allocator gave needs that");
    }
    finding.pictures.push(Picture::life(
        buffer,
        &[(LifeStep::ReleasedWrongly, &call.line)],
    ));
    finding
        .helped("release the address that the allocator gave, unchanged; `new[]` needs `delete[]`")
}

fn wrong_release(context: &RunContext, call: &Call, takes: Memory, block: &Block) -> Finding {
    let pointer = call
        .operands
        .first()
        .and_then(|operand| operand.name.as_deref());
    let facts = WrongRelease {
        call: CallSite::of_call(call),
        takes,
        pointer: pointer.map(String::from),
        buffer: Buffer::of_block(block, pointer),
        memory: block.memory,
    };
    word_wrong_release(context.sources, &facts).seen_at(&call.stack)
}

/// `free`, `delete` or `realloc` of CUDA's memory.
pub(crate) fn before_call(context: &RunContext, call: &Call) -> Option<Finding> {
    let block = call.operands.first()?.place.live_block()?;
    if call.role != Role::Free(Memory::Heap) || block.memory == Memory::Heap {
        return None;
    }
    Some(wrong_release(context, call, Memory::Heap, block))
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    let (
        Role::Free(takes),
        Place::Block {
            block,
            offset: Bytes::ZERO,
        },
    ) = (call.role, &call.operands.first()?.place)
    else {
        return None;
    };
    let is_mismatched = block.freed.is_none() && !functions::can_release(takes, block.memory);
    // Trying one function and then another is a way to free memory of unknown origin.
    let was_a_test = failure.result_use != ResultUse::Discarded && !context.ended_badly;
    if failure.error() != Error::InvalidValue || !is_mismatched || was_a_test {
        return None;
    }
    let mut finding = wrong_release(context, call, takes, block);
    finding.note(cuda_errors::refusal(
        failure,
        "the memory is still allocated",
    ));
    Some(finding)
}

/// The C library did not survive an address that it never gave out.
pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let call = crash.call.as_ref()?;
    if call.role != Role::Free(Memory::Heap) {
        return None;
    }
    let operand = call.operands.first()?;
    let offset = match &operand.place {
        Place::Block {
            block,
            offset: offset @ Bytes(1..),
        } if block.freed.is_none() => *offset,
        Place::Variable { offset, .. } => *offset,
        Place::Frame { .. } => Bytes::ZERO,
        _ => return None,
    };
    let facts = NotABlock {
        call: CallSite::of_call(call),
        pointer: operand.name.clone(),
        buffer: Buffer::of_place(&operand.place, operand.name.as_deref())?,
        offset: Some(offset),
    };
    Some(word_not_a_block(context.sources, &facts).seen_at(&call.stack))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::BadFree {
        address,
        was_freed: false,
    } = scene.fault.problem
    else {
        return None;
    };
    let message = format!(
        "{} frees {address:#x}, which no kernel's `malloc` or `new` gave",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::MismatchedFree, message);
    finding.blame(scene.site_label("freed here"));
    Some(finding.helped("release memory from `cudaMalloc` on the host, with `cudaFree`"))
}
