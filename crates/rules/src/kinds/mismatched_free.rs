use cuwhy_cuda::{Api, Bytes, Error};
use cuwhy_evidence::mistakes::{Buffer, BufferHome, CallSite, NotABlock, WrongRelease};
use cuwhy_evidence::{
    Block, Call, Crash, Failure, Memory, OriginMaking, Place, Problem, ResultUse, Role,
};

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
    let message = text!(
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
        text!(
            "this can't release memory from {}",
            words::allocator(buffer)
        ),
    ));
    finding.mark(sources.made_here(buffer));
    finding.note(text!("it points to {}", words::buffer(buffer)));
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
    finding.helped(text!("release it with `{partner}`"))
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
        Some(offset) if is_in_a_block => text!("{} into", words::bytes(offset)),
        None if is_in_a_block => "before".into(),
        _ => "to".into(),
    };
    let message = text!(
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
    // Trying one function and then another is a way to free memory of unknown origin.
    let was_a_test = failure.result_use != ResultUse::Discarded && !context.ended_the_run(failure);
    if was_a_test
        || !matches!(
            failure.error(),
            Error::InvalidValue | Error::HostMemoryNotRegistered
        )
    {
        return None;
    }
    let operand = call.operands.first()?;
    let mut finding = match (call.role, &operand.place) {
        (
            Role::Free(takes),
            Place::Block {
                block,
                offset: Bytes::ZERO,
            },
        ) => {
            let is_known_to_cuda = block.memory != Memory::Heap && block.freed.is_some();
            if functions::can_release(takes, block.memory) || is_known_to_cuda {
                return None;
            }
            let mut finding = wrong_release(context, call, takes, block);
            word_past_of_block(context.sources, call, block, &mut finding);
            finding
        }
        (Role::Free(_), _) if context.ended_the_run(failure) => not_a_block(context, call)?,
        (_, Place::Block { block, .. })
            if block.memory == Memory::Pinned
                && functions::unregisters(&call.function)
                && context.ended_the_run(failure) =>
        {
            let mut finding = wrong_release(context, call, Memory::Pinned, block);
            finding.repairs.clear();
            finding.note(text!("`{}` only undoes `cudaHostRegister`", call.function));
            finding
        }
        _ => return None,
    };
    let is_freed = matches!(&operand.place, Place::Block { block, .. } if block.freed.is_some());
    finding.note(cuda_errors::refusal(
        failure,
        if is_freed {
            "did nothing"
        } else {
            "the memory is still allocated"
        },
    ));
    Some(finding)
}

/// Another function is not the cure for a block that is free already, or whose pointer was meant to be replaced.
fn word_past_of_block(sources: &Sources, call: &Call, block: &Block, finding: &mut Finding) {
    if let Some(freed) = &block.freed {
        let name = quoted(call.operands[0].name.as_deref(), "a pointer");
        finding.message = text!(
            "`{}` is given {name}, which points to host memory that has already been freed",
            call.function
        );
        finding.mark(sources.label(freed.user_location(), &["free", "delete"], "freed here"));
        finding.repairs.clear();
        finding.advise("give it the pointer that CUDA's allocation set");
    } else if let Some(allocation) = call.trail.origin_by(OriginMaking::AllocatedIntoCopy) {
        finding.blame(sources.label(
            Some(&allocation.at),
            &["cudaMalloc"],
            "this replaces one copy of that pointer, and the one that is released stays as it was",
        ));
        finding.repairs.clear();
        finding.advise("allocate into a plain pointer first, and give that to its owner");
    }
}

/// The C library did not survive an address that it never gave out.
pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let call = crash.call.as_ref()?;
    if call.role != Role::Free(Memory::Heap) {
        return None;
    }
    not_a_block(context, call)
}

fn not_a_block(context: &RunContext, call: &Call) -> Option<Finding> {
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
    let message = text!(
        "{} frees {address:#x}, which no kernel's `malloc` or `new` gave",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::MismatchedFree, message);
    finding.blame(scene.site_label("freed here"));
    Some(finding.helped("release memory from `cudaMalloc` on the host, with `cudaFree`"))
}
