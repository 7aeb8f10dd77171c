use cuwhy_evidence::Place;

use crate::kernel::Scene;
use crate::words::{self, plural};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
A kernel accessed a value at an address that is not a multiple of its size.

A GPU loads 2, 4, 8 or 16 bytes at once, and only from such an address. Every allocation starts at one, but a
pointer into the middle may not:

    float4 *quads = (float4 *)(floats + 3);    // 12 bytes in; a float4 needs a multiple of 16

Pad what comes before, put the largest types first when one buffer holds several, or use the smaller type.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access().filter(|access| {
        access
            .address
            .checked_rem(access.size)
            .is_some_and(|rest| rest > 0)
    })?;
    let (start, size, what) = match (&access.object, &access.place) {
        (Some(object), _) => (object.start, object.size, "its array".into()),
        (_, Place::Block { block, .. }) => (block.start, block.size, words::block(block)),
        _ => return None,
    };
    let (offset, bytes) = (
        access
            .address
            .checked_sub(start)
            .filter(|&offset| offset < size)?,
        access.size,
    );
    let message = format!(
        "{} {} {bytes} bytes at once through {}, at an address that is not a multiple of {bytes}",
        scene.kernel(),
        scene.verb(),
        scene.pointer()
    );
    let mut finding = scene.finding(Kind::MisalignedAccess, message);
    finding.note(format!(
        "the access is {} into {what}",
        plural(offset, "byte")
    ));
    let site = scene.site_label(format!("this needs a multiple of {bytes}"));
    let given = access.pointer.filter(|pointer| pointer % bytes != 0);
    let supplier = given.and_then(|pointer| {
        scene.supplier_label(&format!(
            "an address {} past a multiple of {bytes}",
            plural(pointer % bytes, "byte")
        ))
    });
    finding.blame(supplier.or(site.clone()));
    finding.mark(site);
    Some(finding.helped(format!(
        "pad the offset to a multiple of {bytes} bytes, or access the data as a smaller type"
    )))
}
