use cuwhy_evidence::{Block, Call, Crash, Failure, Memory, Place, Problem, ResultUse, Role};

use crate::diagnosis::Context;
use crate::kernel::Scene;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Repair, cuda_errors};

pub(super) const EXPLANATION: &str = "\
Memory was released by a function that does not belong to its allocator.

Each allocator keeps its own records, and only its own partner can read them:

    malloc, calloc, realloc          free
    new, new[]                       delete, delete[]
    cudaMalloc, cudaMallocManaged    cudaFree
    cudaMallocHost, cudaHostAlloc    cudaFreeHost

free and delete crash on CUDA's memory. cudaFree and cudaFreeHost return an error for any other, and the memory
stays allocated.";

/// `free`, `delete` or `realloc` of CUDA's memory.
pub(crate) fn before_call(context: &Context, call: &Call) -> Option<Finding> {
    let block = call
        .operands
        .first()?
        .place
        .live_block()
        .filter(|block| block.memory != Memory::Heap)?;
    (call.role == Role::Free(Memory::Heap)).then(|| describe(context, call, block))
}

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let (call, Role::Free(expected)) = (&failure.call, failure.call.role) else {
        return None;
    };
    let Place::Block { block, offset: 0 } = &call.operands.first()?.place else {
        return None;
    };
    let matches =
        block.memory == expected || (block.memory, expected) == (Memory::Managed, Memory::Device);
    // Trying one function and then another is a way to free memory of unknown origin.
    let was_a_test = failure.result_use != ResultUse::Discarded && !context.ended_badly;
    if failure.error() != cuda_errors::INVALID_VALUE
        || block.freed.is_some()
        || matches
        || was_a_test
    {
        return None;
    }
    let mut finding = describe(context, call, block);
    finding.note(format!(
        "`{}` returned {}, and the memory is still allocated",
        call.function,
        cuda_errors::name(failure.error())
    ));
    Some(finding)
}

/// The C library did not survive an address that it never gave out.
pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let call = crash
        .call
        .as_ref()
        .filter(|call| call.role == Role::Free(Memory::Heap))?;
    let (operand, sources) = (call.operands.first()?, context.sources);
    let (what, made_at, help) = match &operand.place {
        Place::Block {
            block,
            offset: offset @ 1..,
        } if block.freed.is_none() => (
            format!(
                "{} into {}",
                words::plural(*offset, "byte"),
                words::block(block)
            ),
            block.allocated.user_location(),
            "release the address that the allocator gave, unchanged; `new[]` needs `delete[]`",
        ),
        Place::Variable { variable, .. } => (
            format!("to the variable `{}`", variable.name),
            variable.declared.as_ref(),
            "don't release it: only what `malloc` or `new` gave needs that",
        ),
        Place::Frame { .. } => (
            "to a local variable".into(),
            None,
            "don't release it: only what `malloc` or `new` gave needs that",
        ),
        _ => return None,
    };
    let message = format!(
        "`{}` is given {}, which points {what}",
        call.function,
        quoted(operand.name.as_deref(), "a pointer")
    );
    let mut finding = Finding::new(Kind::MismatchedFree, message, &call.stack);
    finding.blame(sources.label(
        call.stack.user_location(),
        &[&call.function],
        "this is not the start of a block on the heap",
    ));
    finding.mark(sources.label(made_at, &[], "it points here"));
    Some(finding.helped(help))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::BadFree {
        address,
        was_freed: false,
    } = scene.fault.problem
    else {
        return None;
    };
    let mut finding = scene.finding(
        Kind::MismatchedFree,
        format!(
            "{} frees {address:#x}, which no kernel's `malloc` or `new` gave",
            scene.kernel()
        ),
    );
    finding.blame(scene.site_label("freed here"));
    Some(finding.helped("release memory from `cudaMalloc` on the host, with `cudaFree`"))
}

fn describe(context: &Context, call: &Call, block: &Block) -> Finding {
    let is_driver = block.allocator.starts_with("cuMem")
        && block
            .allocated
            .user_frame()
            .is_some_and(|it| it.function.is_some());
    let partner = match (block.memory, is_driver) {
        (Memory::Heap, _) if block.allocator == "new" => "delete",
        (Memory::Heap, _) => "free",
        (Memory::Pinned, false) => "cudaFreeHost",
        (Memory::Pinned, true) => "cuMemFreeHost",
        (_, false) => "cudaFree",
        (_, true) => "cuMemFree",
    };
    let name = quoted(
        call.operands
            .first()
            .and_then(|operand| operand.name.as_deref()),
        "a pointer",
    );
    let message = format!(
        "`{}` is given {name}, which points to {} and needs `{partner}`",
        call.function,
        words::memory(block.memory)
    );
    let mut finding = Finding::new(Kind::MismatchedFree, message, &call.stack);
    let (sources, site) = (context.sources, call.stack.user_location());
    finding.blame(sources.label(
        site,
        &[&call.function],
        format!("this can't release memory from {}", words::allocator(block)),
    ));
    finding.mark(sources.label(
        block.allocated.user_location(),
        &[&block.allocator],
        "allocated here",
    ));
    finding.note(format!("it points to {}", words::block(block)));
    if let Some(pointer) = call
        .operands
        .first()
        .and_then(|it| it.name.clone())
        .filter(|_| partner != "delete" && call.function != "realloc")
    {
        finding.repair(
            sources,
            &Repair::Release {
                old: call.function.clone(),
                new: partner.into(),
                pointer,
            },
        );
    }
    let for_an_array = if partner == "delete" {
        ", or with `delete[]` if it is an array"
    } else {
        ""
    };
    finding.helped(format!("release it with `{partner}`{for_an_array}"))
}
