use cuwhy_evidence::{Object, ObjectKind, Place, Problem};

use crate::kernel::Scene;
use crate::words;
use crate::{Finding, Kind};

pub(crate) const KIND: Kind = Kind {
    name: "use-after-free",
    explanation: "\
Memory was used after it had been released.

Freeing a block does not change the pointers to it. The address is often given to the next allocation, so a stale
pointer quietly reads and writes somebody else's data.

    float *old = buffer;
    cudaFree(buffer);
    cudaMalloc(&buffer, larger);
    scale<<<blocks, threads>>>(old);           // should be buffer

A captured graph keeps the pointers that its kernels had at the time of capture. After replacing a buffer,
capture the graph again.",
};

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    if let Problem::BadFree { was_freed: true, .. } = scene.fault.problem {
        let mut finding = scene.finding(&KIND, format!("{} frees a block that is already free", scene.kernel()));
        finding.blame(scene.site_label("freed again here"));
        return Some(finding.helped("free each block once, from one thread"));
    }
    let access = scene.access()?;
    let mut finding =
        scene.finding(&KIND, format!("{} {}, whose memory has been freed", scene.does(), scene.pointer()));
    let sources = scene.context.sources;
    match (&access.object, &access.place) {
        (Some(Object { kind: ObjectKind::FreedHeap, .. }), _) => {
            finding.note("it came from a kernel's `malloc`, and a kernel has freed it")
        }
        (None, Place::Block { block, .. }) => {
            let freed = block.freed.as_ref()?;
            finding.blame(sources.label(
                freed.user_location(),
                &["cudaFree", "cudaFreeHost", "cudaFreeAsync", "cudaDeviceReset"],
                "freed here",
            ));
            finding.mark(scene.site_label("used here afterwards"));
            finding.mark(sources.label(block.allocated.user_location(), &[&block.allocator], "allocated here"));
            finding.note(format!("it pointed to {}, which were freed{}", words::block(block), words::at(freed)));
        }
        _ => return None,
    }
    finding.mark(scene.site_label("used here afterwards"));
    Some(finding.helped(match scene.fault.launch.is_from_graph {
        true => "a graph keeps the pointers that it was built with: keep the memory, or capture the graph again",
        false => "free it only after its last use, and update every copy of the pointer when you replace it",
    }))
}
