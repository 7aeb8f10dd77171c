use cuwhy_evidence::{Crash, Memory, Origin, Place, Trigger};

use crate::diagnosis::Context;
use crate::{Finding, Kind, source, words};

pub(super) const EXPLANATION: &str = "\
The CPU called a virtual function of an object that a kernel constructed.

A constructor stores in the object the address of a table of its virtual functions. The CPU and the GPU each have
their own table, and neither can use the other's, even if the object itself is in managed memory.

    __global__ void make(void *place) { new (place) Circle(); }
    shape->area();                             // on the CPU: dies here

Construct one object on each side, or use a plain function and a tag in place of virtual functions.";

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let (pointer, Trigger::Memory { place, .. }) = (crash.pointer.as_ref()?, &crash.trigger) else {
        return None;
    };
    let is_on_the_gpu = *place == Place::Reserved
        || place
            .live_block()
            .is_some_and(|block| block.memory == Memory::Device);
    let Origin::Element(object) = &pointer.origin else {
        return None;
    };
    // On some GPUs the address of the table is one that means nothing to the CPU.
    let is_shared = matches!(object.block.memory, Memory::Managed | Memory::Pinned)
        && crash.launches > 0
        && pointer.value != Some(0);
    if !crash.is_virtual_call || object.block.freed.is_some() || !is_on_the_gpu && !is_shared {
        return None;
    }
    let probably = if is_on_the_gpu { "" } else { "probably " };
    let mut finding = Finding::new(
        Kind::WrongSideVtable,
        format!(
            "the CPU calls a virtual function of an object that was {probably}constructed on the GPU"
        ),
        &crash.stack,
    );
    let sources = context.sources;
    let constructs = |(at, code): &(_, &str)| {
        let opening = sources
            .above(at)
            .find(|(_, code)| code.starts_with(source::is_word_character));
        let is_on_device = opening
            .is_some_and(|(_, code)| code.contains("__global__") || code.contains("__device__"));
        source::find(code, "new").is_some_and(|span| code[span.end..].trim_start().starts_with('('))
            && is_on_device
    };
    let candidates: Vec<_> = sources
        .everywhere()
        .filter(|(_, code)| code.contains("new"))
        .filter(constructs)
        .take(2)
        .collect();
    let call = sources.label(
        crash.stack.user_location(),
        &[],
        "the CPU can't use the GPU's table",
    );
    match &candidates[..] {
        [(at, _)] => finding.blame(sources.label(
            Some(at),
            &["new"],
            "this gives the object the GPU's table of virtual functions",
        )),
        _ => finding.blame(call.clone()),
    }
    finding.mark(call);
    finding.note(format!("the object is in {}", words::block(&object.block)));
    Some(finding.helped(
        "call its virtual functions only in kernels, and construct another object for the CPU",
    ))
}
