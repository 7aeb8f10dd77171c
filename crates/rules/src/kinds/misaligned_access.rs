use cuwhy_cuda::{Address, Bytes};
use cuwhy_evidence::{ObjectKind, Place, TrailTopic};

use crate::kernel::Scene;
use crate::words::{self, plural};
use crate::{Finding, Kind, usage};

pub(super) const EXPLANATION: &str = "\
A kernel accessed a value at an address that is not a multiple of its size.

A GPU loads 2, 4, 8 or 16 bytes at once, and only from such an address. Every allocation starts at one, but a
pointer into the middle may not:

    float4 *quads = (float4 *)(floats + 3);    // 12 bytes in; a float4 needs a multiple of 16

Pad what comes before, put the largest types first when one buffer holds several, or use the smaller type.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access()?;
    let Bytes(width) = access.size;
    if access.address.misalignment(access.size) == Bytes::ZERO {
        return None;
    }
    let (start, size, what) = match (&access.object, &access.place) {
        (Some(object), _) => (object.start.into(), object.size, "its array".into()),
        (_, Place::Block { block, .. }) => (block.start, block.size, words::block(block)),
        _ => return None,
    };
    let offset = Address::from(access.address).distance_from(start)?;
    if offset >= size {
        return None;
    }
    let usage = scene.usage();
    let message = text!(
        "{} {} {width} bytes at once through {}, at an address that is not a multiple of {width}",
        scene.kernel(),
        usage::verb(&usage),
        usage::pointer(&usage)
    );
    let mut finding = scene.finding(Kind::MisalignedAccess, message);
    finding.note(text!("the access is {} into {what}", words::offset(offset)));
    // A pointer that was misaligned already is the fault of whoever gave it.
    if let Some(pointer) = access.pointer
        && let Bytes(excess @ 1..) = pointer.misalignment(access.size)
    {
        let given = text!(
            "an address {} past a multiple of {width}",
            plural(excess, "byte")
        );
        finding.mark(scene.context.sources.handover_label(&usage, given));
    }
    finding.mark(scene.site_label(text!("this needs a multiple of {width}")));
    // In a `__shared__` array, the length of the rows is as likely to be wrong as the index.
    let is_in_shared_array = access
        .object
        .as_ref()
        .is_some_and(|object| object.kind == ObjectKind::Shared);
    if !is_in_shared_array && let Some(origin) = scene.fault.trail.origin(TrailTopic::Pointer) {
        let text = text!("this makes an offset that is not a multiple of {width}");
        finding.blame(scene.context.sources.label(Some(&origin.at), &[], text));
    }
    Some(finding.helped(text!(
        "pad the offset to a multiple of {width} bytes, or access the data as a smaller type"
    )))
}
