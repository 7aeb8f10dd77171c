use cuwhy_evidence::{Crash, Failure, Origin, Place, Side, Storage};

use crate::diagnosis::Context;
use crate::kernel::Scene;
use crate::{Finding, Kind, circumstances, cuda_errors};

pub(super) const EXPLANATION: &str = "\
Host code used a __device__ or __constant__ variable by its name.

In host code the name is only a stand-in, in the CPU's memory, by which the runtime finds the real variable. It
does not hold the variable's value, and its address means nothing to a kernel.

    __device__ float table[256];
    lookup<<<blocks, threads>>>(table);        // passes the stand-in

Use the name directly in the kernel. From the host, use cudaMemcpyToSymbol, cudaMemcpyFromSymbol, or
cudaGetSymbolAddress for a pointer that kernels and cudaMemcpy accept.";

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let pointer = crash.pointer.as_ref()?;
    let Origin::Stored(Some(variable)) = &pointer.origin else {
        return None;
    };
    let name = Some(&variable.name)
        .filter(|_| variable.storage == Storage::Device && pointer.value == Some(0))?;
    let mut finding = Finding::new(
        Kind::DeviceSymbolOnHost,
        format!("the CPU reads `{name}`, which is a variable on the GPU, and gets NULL"),
        &crash.stack,
    );
    let sources = context.sources;
    let names_it = |at: &&cuwhy_evidence::Location| {
        sources
            .code(at)
            .is_none_or(|code| crate::source::find(code, name).is_some())
    };
    let lines = pointer
        .read_at
        .iter()
        .chain(&crash.stack.0)
        .filter(|it| it.is_users)
        .filter_map(|it| it.location.as_ref());
    finding.blame(sources.label(
        lines.into_iter().find(names_it),
        &[name],
        "on the CPU this name is only a stand-in",
    ));
    finding.mark(sources.label(
        crash.stack.user_location(),
        &[],
        format!(
            "the CPU {} through that NULL here",
            circumstances::verb(crash)
        ),
    ));
    finding.mark(sources.label(variable.declared.as_ref(), &[name], "this lives on the GPU"));
    Some(
        finding.helped(
            "keep the pointer in a host variable too, or fetch it with `cudaMemcpyFromSymbol`",
        ),
    )
}

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let call = Some(&failure.call).filter(|it| {
        !it.function.contains("Symbol")
            && failure.error() == cuda_errors::INVALID_VALUE
            && context.matters(failure)
    })?;
    let (name, is_written) = call
        .operands
        .iter()
        .find_map(|operand| match &operand.place {
            Place::Variable { variable, .. }
                if variable.storage == Storage::Device && operand.side == Side::Device =>
            {
                Some((&variable.name, operand.written))
            }
            _ => None,
        })?;
    let message = format!(
        "`{}` is given the host's stand-in for `{name}`, not the variable on the GPU",
        call.function
    );
    let mut finding = Finding::new(Kind::DeviceSymbolOnHost, message, &call.stack);
    finding.blame(context.sources.label(
        call.stack.user_location(),
        &[name],
        "so this failed, and moved no bytes",
    ));
    Some(finding.helped(format!(
        "use `cudaMemcpy{}Symbol`, or get its address with `cudaGetSymbolAddress`",
        if is_written { "To" } else { "From" }
    )))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Place::Variable { variable, .. } = &scene
        .access()
        .filter(|access| access.object.is_none())?
        .place
    else {
        return None;
    };
    let name = Some(&variable.name).filter(|_| variable.storage == Storage::Device)?;
    let message = format!(
        "{} is given the host's stand-in for `{name}`, not the variable on the GPU",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::DeviceSymbolOnHost, message);
    finding.blame(scene.supplier_label(&format!("the stand-in for `{name}`")));
    finding.mark(scene.site_label("a kernel can't reach that"));
    finding.mark(scene.context.sources.label(
        variable.declared.as_ref(),
        &[name],
        "only kernels can use this name as an address",
    ));
    Some(finding.helped(format!(
        "use `{name}` directly in the kernel, or get its address with `cudaGetSymbolAddress`"
    )))
}
