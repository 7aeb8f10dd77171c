//! Explains a kernel's wrong use of a texture or a surface.

use cuwhy_evidence::{Problem, SamplerFault};

use crate::kernel::Scene;
use crate::words::{index, number, plural};
use crate::{Finding, Kind};

const X_COUNTS_BYTES: &str =
    "a surface's x counts bytes, so it is the column times the element's size";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Sampler(fault) = scene.fault.problem else {
        return None;
    };
    let verb = |writes| if writes { "writes" } else { "reads" };
    let (kind, deed, help) = match fault {
        SamplerFault::Unknown => (
            Kind::BadArgument,
            "uses a texture or a surface that was never created, or has been destroyed".into(),
            "create it before the launch, and test that call's result",
        ),
        SamplerFault::Freed => (
            Kind::UseAfterFree,
            "uses a texture or a surface whose memory has been freed".into(),
            "keep its array or its block until the last kernel has used it",
        ),
        SamplerFault::OutsideRow {
            writes,
            first,
            size,
            row,
        } => (
            Kind::KernelOutOfBounds,
            text!(
                "{} a surface at bytes {} to {} of a row of {}",
                verb(writes),
                index(first),
                index(first + size as i64 - 1),
                number(row)
            ),
            X_COUNTS_BYTES,
        ),
        SamplerFault::OutsideRows {
            writes,
            is_layer,
            index: wanted,
            count,
        } => {
            let part = if is_layer { "layer" } else { "row" };
            (
                Kind::KernelOutOfBounds,
                text!(
                    "{} {part} {} of a surface that has {}",
                    verb(writes),
                    index(wanted),
                    plural(count, part)
                ),
                "compare the coordinates with the array's size first",
            )
        }
        SamplerFault::Misaligned { first, size } => (
            Kind::MisalignedAccess,
            text!(
                "uses a surface at byte {} of a row, which is no multiple of {}",
                index(first),
                number(size)
            ),
            X_COUNTS_BYTES,
        ),
    };
    let mut finding = scene.finding(kind, text!("{} {deed}", scene.kernel()));
    finding.mark(scene.site_label("it is used here"));
    Some(finding.helped(help))
}
