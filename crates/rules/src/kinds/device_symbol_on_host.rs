use cuwhy_cuda::{Address, Error};
use cuwhy_evidence::mistakes::{Actor, SymbolOnHost, Usage};
use cuwhy_evidence::{Access, Crash, Failure, Origin, Place, Side, Storage, Variable};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::source::Sources;
use crate::{Finding, Kind, cuda_errors, functions, usage};

pub(super) const EXPLANATION: &str = "\
Host code used a __device__ or __constant__ variable by its name.

In host code the name is only a stand-in, in the CPU's memory, by which the runtime finds the real variable. It
does not hold the variable's value, and its address means nothing to a kernel.

    __device__ float table[256];
    lookup<<<blocks, threads>>>(table);        // passes the stand-in

Use the name directly in the kernel. From the host, use cudaMemcpyToSymbol, cudaMemcpyFromSymbol, or
cudaGetSymbolAddress for a pointer that kernels and cudaMemcpy accept.";

pub(super) fn word(sources: &Sources, facts: &SymbolOnHost) -> Finding {
    let SymbolOnHost {
        usage,
        variable: name,
        ..
    } = facts;
    let message = match usage.actor {
        Actor::Cpu => text!(
            "the CPU {} `{name}`, which is a variable on the GPU",
            usage::verb(usage)
        ),
        _ => text!(
            "{} is given the host's stand-in for `{name}`, not the variable on the GPU",
            usage::actor(usage)
        ),
    };
    let mut finding = Finding::unplaced(Kind::DeviceSymbolOnHost, message);
    if let Actor::Kernel(_) = usage.actor {
        finding.blame(sources.handover_label(usage, text!("the stand-in for `{name}`")));
        finding.mark(sources.usage_label(usage, "a kernel can't reach that"));
        finding.advise(text!(
            "use `{name}` directly in the kernel, or get its address with `cudaGetSymbolAddress`"
        ));
    } else {
        finding.blame(sources.label(
            usage.line.as_ref(),
            &[name],
            "on the CPU this name is only a stand-in",
        ));
        let way = if usage.access == Access::Write {
            "To"
        } else {
            "From"
        };
        finding.advise(text!(
            "use `cudaMemcpy{way}Symbol`, or get its address with `cudaGetSymbolAddress`"
        ));
    }
    finding.mark(sources.label(facts.declared.as_ref(), &[name], "this lives on the GPU"));
    finding
}

fn of_variable(sources: &Sources, variable: &Variable, usage: Usage) -> Finding {
    let facts = SymbolOnHost {
        usage,
        variable: variable.name.clone(),
        declared: variable.declared.clone(),
    };
    word(sources, &facts)
}

fn symbol_at(place: &Place) -> Option<&Variable> {
    match place {
        Place::Variable { variable, .. } if variable.storage == Storage::Device => Some(variable),
        _ => None,
    }
}

/// The CPU has read a pointer out of the stand-in, which holds 0.
pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let pointer = crash.pointer.as_ref()?;
    let Origin::Stored(Some(variable)) = &pointer.origin else {
        return None;
    };
    if variable.storage != Storage::Device || pointer.value != Some(Address::NULL) {
        return None;
    }
    let sources = context.sources;
    let read_at = pointer
        .read_at
        .as_ref()
        .and_then(|frame| frame.location.as_ref());

    let fatal = usage::of_crash(crash);
    let reading = Usage {
        access: Access::Read,
        line: read_at.cloned(),
        ..fatal.clone()
    };
    let mut finding = of_variable(sources, variable, reading).seen_at(&crash.stack);
    finding.message += ", and gets NULL";
    finding.mark(sources.label(
        fatal.line.as_ref(),
        &[],
        text!("{} that NULL here", usage::action(&fatal)),
    ));
    Some(
        finding.helped(
            "keep the pointer in a host variable too, or fetch it with `cudaMemcpyFromSymbol`",
        ),
    )
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    if failure.error() != Error::InvalidValue
        || !context.matters(failure)
        || functions::copies_a_symbol(&call.function)
    {
        return None;
    }
    let mut on_device = call
        .operands
        .iter()
        .filter(|operand| operand.side == Side::Device);
    let (operand, variable) =
        on_device.find_map(|operand| Some((operand, symbol_at(&operand.place)?)))?;
    let mut finding = of_variable(context.sources, variable, usage::of_operand(call, operand));
    finding.note(cuda_errors::refusal(failure, "moved no bytes"));
    Some(finding.seen_at(&call.stack))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let variable = symbol_at(&scene.outside_access()?.place)?;
    Some(of_variable(scene.context.sources, variable, scene.usage()).seen_at(&scene.stack))
}
