use cuwhy_evidence::mistakes::{Buffer, Handover, HostPointerOnDevice, PointerName};
use cuwhy_evidence::{Memory, OriginMaking, Place};

use crate::kernel::Scene;
use crate::source::Sources;
use crate::{Finding, Kind, Picture, usage, words};

pub(super) const EXPLANATION: &str = "\
A kernel used a pointer to the CPU's memory.

A kernel can reach memory from cudaMalloc, cudaMallocManaged and cudaMallocHost. It can't reach what malloc, new
or std::vector gave, nor local and global variables of the host.

    std::vector<float> x(n);
    scale<<<blocks, threads>>>(x.data());      // should be a copy on the GPU

cudaMemcpy copies bytes and follows no pointers. A struct that is copied to the GPU still holds the host addresses
that were in it, so each array needs its own copy. An object with virtual functions holds a hidden host address
too: construct it in a kernel instead.";

pub(super) fn word(sources: &Sources, facts: &HostPointerOnDevice) -> Finding {
    let HostPointerOnDevice { usage, buffer } = facts;
    let message = text!("{}, which points to the CPU's memory", usage::deed(usage));
    let mut finding = Finding::unplaced(Kind::HostPointerOnDevice, message);
    finding.note(text!("it points to {}", words::buffer(buffer)));
    let origin = sources.buffer_label(buffer, "this is the CPU's memory");
    finding.blame(
        sources
            .handover_label(usage, "a host address")
            .or(origin.clone()),
    );
    finding.mark(sources.usage_label(usage, "a kernel can't reach that"));
    finding.mark(origin);
    if usage.pointer == PointerName::ReadFromMemory
        || matches!(usage.handover, Some(Handover::Copy(_)))
    {
        finding.note("copying a struct or a table to the GPU copies the addresses in it, not what they point to");
    }
    finding.pictures.push(Picture::Sides {
        name: buffer.name.clone().unwrap_or_default(),
        points_to_gpu: false,
        size: buffer.whole_size().map(|size| size.0),
    });
    finding.helped("copy the data into memory from `cudaMalloc` and use that address, or allocate it with `cudaMallocManaged`")
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let place = &scene.outside_access()?.place;
    match place {
        Place::Block { block, .. } if block.memory != Memory::Heap => return None,
        Place::Variable { variable, .. } if let Some(class) = class_of_vtable(&variable.name) => {
            return Some(virtual_call(scene, class));
        }
        _ => {}
    }
    let facts = HostPointerOnDevice {
        usage: scene.usage(),
        buffer: Buffer::of_place(place, scene.pointer_name().as_deref())?,
    };
    let mut finding = word(scene.context.sources, &facts).seen_at(&scene.stack);
    // A wrapper copies whatever it is given.
    if let Some(upload) = scene.fault.trail.origin_by(OriginMaking::Uploaded)
        && finding.cause.as_ref() != Some(&upload.at)
    {
        finding.blame(scene.context.sources.label(
            Some(&upload.at),
            &[],
            "what is sent to the GPU here has a host address in it",
        ));
    }
    Some(finding)
}

/// From the demangled name of its table of virtual functions.
fn class_of_vtable(name: &str) -> Option<&str> {
    name.strip_prefix("{vtable(")?.strip_suffix(")}")
}

fn virtual_call(scene: &Scene, class: &str) -> Finding {
    let class = words::type_name(class);
    let message = text!(
        "{} calls a virtual function of a `{class}` that was constructed on the CPU",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::HostPointerOnDevice, message);
    finding.note("the object holds the address of the host's table of virtual functions, which a kernel can't reach");
    finding.blame(
        scene
            .context
            .sources
            .handover_label(&scene.usage(), "a host address"),
    );
    finding.mark(scene.site_label("called here"));
    finding.helped("construct the object in a kernel, or do without virtual functions")
}
