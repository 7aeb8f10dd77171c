use cuwhy_cuda::Address;
use cuwhy_evidence::{Crash, Memory, Origin, OriginMaking, Place, TrailTopic, Trigger};

use crate::context::RunContext;
use crate::{Finding, Kind, words};

pub(super) const EXPLANATION: &str = "\
The CPU called a virtual function of an object that a kernel constructed.

A constructor stores in the object the address of a table of its virtual functions. The CPU and the GPU each have
their own table, and neither can use the other's, even if the object itself is in managed memory.

    __global__ void make(void *place) { new (place) Circle(); }
    shape->area();                             // on the CPU: dies here

Construct one object on each side, or use a plain function and a tag in place of virtual functions.";

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let pointer = crash.pointer.as_ref()?;
    let (Trigger::Memory { place, .. }, Origin::Element(object)) =
        (&crash.trigger, &pointer.origin)
    else {
        return None;
    };
    if !crash.is_virtual_call || object.block.freed.is_some() {
        return None;
    }
    let is_on_the_gpu = *place == Place::Reserved
        || place
            .live_block()
            .is_some_and(|block| block.memory == Memory::Device);
    // On some GPUs the address of the table is one that means nothing to the CPU.
    let is_shared = matches!(object.block.memory, Memory::Managed | Memory::Pinned);
    let may_be_a_kernels = is_shared && crash.launches > 0 && pointer.value != Some(Address::NULL);
    if !is_on_the_gpu && !may_be_a_kernels {
        return None;
    }

    let probably = if is_on_the_gpu { "" } else { "probably " };
    let message = text!(
        "the CPU calls a virtual function of an object that was {probably}constructed on the GPU"
    );
    let mut finding = Finding::new(Kind::WrongSideVtable, message, &crash.stack);
    let sources = context.sources;
    let text = "this gives the object the GPU's table of virtual functions";
    if let Some(origin) = crash.trail.origin(TrailTopic::Pointer)
        && origin.making == OriginMaking::StoredByKernel
    {
        // The store is the constructor's, which is not what is wrong.
        let at = origin.caller.as_ref().unwrap_or(&origin.at);
        finding.blame(sources.label(Some(at), &["new"], text));
    }
    finding.mark(sources.label(
        crash.stack.user_location(),
        &[],
        "the CPU can't use the GPU's table",
    ));
    finding.note(text!("the object is in {}", words::block(&object.block)));
    Some(finding.helped(
        "call its virtual functions only in kernels, and construct another object for the CPU",
    ))
}
