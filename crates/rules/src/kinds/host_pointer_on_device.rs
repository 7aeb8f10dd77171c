use cuwhy_evidence::{Holder, Memory, Place, Storage};

use crate::kernel::Scene;
use crate::words::{self, quoted};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
A kernel used a pointer to the CPU's memory.

A kernel can reach memory from cudaMalloc, cudaMallocManaged and cudaMallocHost. It can't reach what malloc, new
or std::vector gave, nor local and global variables of the host.

    std::vector<float> x(n);
    scale<<<blocks, threads>>>(x.data());      // should be a copy on the GPU

cudaMemcpy copies bytes and follows no pointers. A struct that is copied to the GPU still holds the host addresses
that were in it, so each array needs its own copy. An object with virtual functions holds a hidden host address
too: construct it in a kernel instead.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access().filter(|access| access.object.is_none())?;
    let sources = scene.context.sources;
    let (what, made) = match &access.place {
        Place::Block { block, .. } if block.memory == Memory::Heap => (
            words::block(block),
            sources.label(
                block.allocated.user_location(),
                &[&block.allocator],
                "this is the CPU's memory",
            ),
        ),
        Place::Variable { variable, .. }
            if let Some(class) = variable
                .name
                .strip_prefix("{vtable(")
                .and_then(|it| it.strip_suffix(")}")) =>
        {
            return Some(virtual_call(scene, class));
        }
        Place::Variable { variable, .. } => {
            let storage = if variable.storage == Storage::Stack {
                "local"
            } else {
                "global"
            };
            let label = sources.label(
                variable.declared.as_ref(),
                &[&variable.name],
                "this is the CPU's memory",
            );
            (
                format!("`{}`, a {storage} variable of the host", variable.name),
                label,
            )
        }
        Place::Frame { function, .. } => (
            format!(
                "a local variable of {}",
                quoted(function.as_deref(), "a host function")
            ),
            None,
        ),
        Place::Mapping { .. } => ("memory that the program has mapped".into(), None),
        _ => return None,
    };
    let mut finding = scene.finding(
        Kind::HostPointerOnDevice,
        format!(
            "{} {}, which points to the CPU's memory",
            scene.does(),
            scene.pointer()
        ),
    );
    finding.note(format!("it points to {what}"));
    finding.blame(scene.supplier_label("a host address").or(made.clone()));
    finding.mark(scene.site_label("a kernel can't reach that"));
    finding.mark(made);
    if let Holder::Memory { .. } = access.holder {
        finding.note("copying a struct or a table to the GPU copies the addresses in it, not what they point to");
    }
    Some(finding.helped(
        "copy the data into memory from `cudaMalloc` and use that address, or allocate it with `cudaMallocManaged`",
    ))
}

fn virtual_call(scene: &Scene, class: &str) -> Finding {
    let mut finding = scene.finding(
        Kind::HostPointerOnDevice,
        format!(
            "{} calls a virtual function of a `{class}` that was constructed on the CPU",
            scene.kernel()
        ),
    );
    finding.note("the object holds the address of the host's table of virtual functions, which a kernel can't reach");
    finding.blame(scene.supplier_label("a host address"));
    finding.mark(scene.site_label("called here"));
    finding.helped("construct the object in a kernel, or do without virtual functions")
}
