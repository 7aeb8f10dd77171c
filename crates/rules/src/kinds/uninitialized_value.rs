use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{BufferHome, Certainty, Filled, UnsetUpload, UnsetValue};
use cuwhy_evidence::{
    Block, Memory, ObjectKind, Place, Problem, Slip, UnsetResult, UnsetSource, UnsetUsage,
};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Label, Picture, Repair, Severity, Text, trail};

pub(super) const EXPLANATION: &str = "\
A variable or a buffer is read before anything is stored in it.

Local variables, and memory from malloc and cudaMalloc, start with whatever was there before. That is often zero, so
the program seems to work until one day it does not.

    float sum;                                 // should be float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];

Set a buffer that a kernel adds to with cudaMemset first, and fill all of a buffer that is uploaded.

Copying such a value is no mistake. A run reports it where it decides a test or an address, or where the CPU reads it.";

pub(super) fn word_use(sources: &Sources, facts: &UnsetValue) -> Finding {
    let UnsetValue { name, buffer, .. } = facts;
    let owner = quoted(buffer.name.as_deref(), "a block");
    let message = match facts.filled {
        Filled::UnsetVariable => text!("`{name}` is used before it is given a value"),
        Filled::Nothing => text!("`{name}` is read, but nothing has been stored in {owner}"),
        Filled::Part(_) => text!("`{name}` is read, but not all has been filled in {owner}"),
    };
    let mut finding = Finding::unplaced(Kind::UninitializedValue, message);
    if facts.certainty == Certainty::Probable {
        finding.severity = Severity::Warning;
    }
    if facts.filled != Filled::UnsetVariable {
        finding.blame(sources.made_here(buffer));
        finding.advise(match buffer.home {
            BufferHome::Block {
                memory: Memory::Device,
                ..
            } => "copy to it first, or clear it with `cudaMemset`",
            _ => "fill all of it first",
        });
    } else {
        finding.blame(sources.buffer_label(buffer, "it starts with whatever was in memory"));
        if buffer.home == BufferHome::OfKernel(ObjectKind::Shared) {
            finding.advise("let one thread set it, and then call `__syncthreads()`");
        } else {
            finding.advise("give it a first value");
            if buffer.name.as_ref() == Some(name) {
                finding
                    .repairs
                    .push(Repair::replace(name, &format!("{name} = 0")));
            }
        }
    }
    finding.mark(sources.label(Some(&facts.line), &[name], "used here"));
    finding
}

pub(super) fn word_upload(sources: &Sources, facts: &UnsetUpload) -> Finding {
    let state = match (facts.filled, facts.length) {
        (Filled::Part(Some(filled)), Some(length)) => {
            text!(
                "only the first {} of {} have been filled",
                words::bytes(filled),
                words::bytes(length)
            )
        }
        (Filled::Part(_), _) => "only its first part has been filled".into(),
        _ => "nothing has been stored in it".into(),
    };
    let subject = quoted(facts.buffer.name.as_deref(), "a block");
    let message = text!("{subject} is copied to the GPU, but {state}");
    let mut finding = Finding::unplaced(Kind::UninitializedValue, message);
    finding.blame(sources.made_here(&facts.buffer));
    if let Some(size) = facts.buffer.whole_size() {
        let filled = match facts.filled {
            Filled::Part(filled) => filled,
            _ => Some(Bytes::ZERO),
        };
        if let Some(filled) = filled {
            finding.pictures.push(Picture::Unset {
                name: facts.buffer.name.clone().unwrap_or_default(),
                size: size.0,
                unset: filled.0..size.0,
                read: None,
            });
        }
    }
    let pointer = facts.pointer.as_deref().unwrap_or_default();
    finding.mark(sources.label(Some(&facts.line), &[pointer], "copied here"));
    finding
        .graded(Severity::Warning)
        .helped("fill all of it first")
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Unset { usage, source } = &scene.fault.problem else {
        return None;
    };
    let purpose = match usage {
        UnsetUsage::Test => "a test",
        UnsetUsage::Address => "an address",
    };
    let message = text!(
        "{} uses a value in {purpose}, and it comes from {} that was never set",
        scene.kernel(),
        memory_of(source)
    );
    let mut finding = scene.finding(Kind::UninitializedValue, message);
    finding.mark(scene.site_label_on("", text!("it decides {purpose} here")));
    point_at(&mut finding, source, None, scene.context.sources);
    Some(finding)
}

pub(crate) fn in_result(context: &RunContext, result: &UnsetResult) -> Finding {
    let how = if result.source.read.0.is_empty() {
        "is a copy of"
    } else {
        "was worked out from"
    };
    let message = text!(
        "the CPU reads a result that {how} {} that was never set",
        memory_of(&result.source)
    );
    let mut finding = Finding::new(Kind::UninitializedValue, message, &result.stack);
    let sources = context.sources;
    finding.mark(sources.label(result.stack.user_location(), &[], "the result is read here"));
    finding.mark(sources.label(
        result.download.user_location(),
        &["cudaMemcpy"],
        "it is downloaded here",
    ));
    point_at(&mut finding, &result.source, result.slip.as_ref(), sources);
    finding
}

fn memory_of(source: &UnsetSource) -> Text {
    match (&source.object, &source.place) {
        (Some(object), _) if let Some(name) = &object.name => text!("a part of `{name}`"),
        (Some(object), _) if object.kind == ObjectKind::Local => "a part of a local array".into(),
        (Some(_), _) => "shared memory".into(),
        (None, Place::Block { block, .. }) => words::memory(block.memory).into(),
        (None, _) => "memory".into(),
    }
}

/// `None` if it is not known how much round the offset is unset.
fn picture(source: &UnsetSource, name: String, size: Bytes, offset: u64) -> Option<Picture> {
    let unset = match (&source.stretch, &source.short_fill) {
        (Some(stretch), _) if stretch.contains(&offset) => stretch.clone(),
        (_, Some((_, length))) => length.0..size.0,
        _ => return None,
    };
    Some(Picture::Unset {
        name,
        size: size.0,
        unset,
        read: Some(offset),
    })
}

/// GPU memory that is set in part, or that is downloaded as a result, has a store that was meant to fill it.
/// That store is as likely to be wrong as the allocation is to lack a `cudaMemset`.
fn was_left_out_by_a_kernel(source: &UnsetSource, block: &Block) -> bool {
    let is_only_downloaded = source.kernel.is_empty();
    let is_set_in_part = source.stretch.as_ref().is_some_and(|unset| {
        // It is counted in whole words.
        let has_a_set_neighbour = unset.start > 0 || unset.end.saturating_add(4) <= block.size.0;
        let was_searched_to_its_ends =
            unset.end.saturating_sub(unset.start) < UnsetSource::STRETCH_REACH;
        has_a_set_neighbour && was_searched_to_its_ends
    });
    block.memory != Memory::Heap && (is_only_downloaded || is_set_in_part)
}

/// For a block with no fill that fell short.
fn point_at_allocation(
    finding: &mut Finding,
    (source, block): (&UnsetSource, &Block),
    allocation: Option<Label>,
    sources: &Sources,
) {
    if was_left_out_by_a_kernel(source, block) {
        finding.mark(allocation);
        finding.note(
            "whatever was meant to store there has left it out, so cuwhy names no line to change",
        );
        return finding.advise("look at the index and the tests of the code that fills it; if some elements get no value on purpose, clear them with `cudaMemset` first");
    }
    if let Some(caller) = &source.allocated_for {
        finding.mark(allocation);
        finding.blame(sources.label(Some(caller), &[], "this is the one that is not set"));
        finding.note("that allocation serves other lines too, so look for the copy or the store that this one lacks");
    } else {
        finding.blame(allocation);
    }
    finding.advise(match block.memory {
            Memory::Heap => "set all of it before it is uploaded, or get it from `calloc`",
            _ => "copy its data in with `cudaMemcpy`, clear it with `cudaMemset`, or store each element before it is read",
        });
}

fn point_at(finding: &mut Finding, source: &UnsetSource, slip: Option<&Slip>, sources: &Sources) {
    finding.mark(sources.label(
        source.read.user_location(),
        &[],
        "this reads it, and nothing has been stored there",
    ));
    let Place::Block { block, offset } = &source.place else {
        // The mistake may be a store that is missing, a test round one, or this read's index.
        if let Some(object) = &source.object {
            let offset = source.address.0.wrapping_sub(object.start.0);
            let name = object.name.clone().unwrap_or_default();
            finding
                .pictures
                .extend(picture(source, name, object.size, offset));
            let offset = words::number(offset);
            finding.note(text!(
                "it is byte {offset} of {}, which starts with whatever was there",
                words::kernel_object(object.kind)
            ));
        }
        return finding.advise(
            "store to every element that is read, also in the threads beyond the end of the data",
        );
    };
    finding.note(text!(
        "it is byte {} of {}",
        words::number(offset.0),
        words::block(block)
    ));
    finding
        .pictures
        .extend(picture(source, String::new(), block.size, offset.0));
    let allocation = sources.label(
        block.allocated.user_location(),
        &[&block.allocator],
        "this memory starts with whatever was there",
    );
    if let Some(slip) = slip {
        finding.mark(allocation);
        let text = text!(
            "with {}, the threads come to the elements that are left out",
            trail::change(&slip.change)
        );
        trail::blame_beside(finding, sources, &slip.at, text);
        return finding.advise(
            "correct the index: `blockDim` counts the threads of a block, and `gridDim` the blocks",
        );
    }
    let Some((fill, length)) = &source.short_fill else {
        return point_at_allocation(finding, (source, block), allocation, sources);
    };
    let text = text!(
        "this sets only the first {} of {}",
        words::bytes(*length),
        words::number(block.size.0)
    );
    finding.blame(sources.label(fill.stack.user_location(), &[&fill.function], text));
    finding.mark(allocation);
    finding
        .advise("set the rest too; if that size is a count of elements, multiply it by `sizeof`");
}
