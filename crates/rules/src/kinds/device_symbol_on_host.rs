use cuwhy_evidence::{Place, Storage};

use crate::kernel::Scene;
use crate::{Finding, Kind};

pub(crate) const KIND: Kind = Kind {
    name: "device-symbol-on-host",
    explanation: "\
Host code used a __device__ or __constant__ variable by its name.

In host code the name is only a stand-in, in the CPU's memory, by which the runtime finds the real variable. It
does not hold the variable's value, and its address means nothing to a kernel.

    __device__ float table[256];
    lookup<<<blocks, threads>>>(table);        // passes the stand-in

Use the name directly in the kernel. From the host, use cudaMemcpyToSymbol, cudaMemcpyFromSymbol, or
cudaGetSymbolAddress for a pointer that kernels and cudaMemcpy accept.",
};

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Place::Variable { variable, .. } = &scene.access().filter(|access| access.object.is_none())?.place else {
        return None;
    };
    let name = Some(&variable.name).filter(|_| variable.storage == Storage::Device)?;
    let message = format!("{} is given the host's stand-in for `{name}`, not the variable on the GPU", scene.kernel());
    let mut finding = scene.finding(&KIND, message);
    finding.blame(scene.supplier_label(&format!("the stand-in for `{name}`")));
    finding.mark(scene.site_label("a kernel can't reach that"));
    finding.mark(scene.context.sources.label(
        variable.declared.as_ref(),
        &[name],
        "only kernels can use this name as an address",
    ));
    Some(finding.helped(format!("use `{name}` directly in the kernel, or get its address with `cudaGetSymbolAddress`")))
}
