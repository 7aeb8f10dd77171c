use cuwhy_cuda::{Direction, Error};
use cuwhy_evidence::mistakes::{Buffer, CallSite, CopyEnd, WrongDirection};
use cuwhy_evidence::{Call, Crash, Failure, Memory, Operand, OriginMaking, Place, Side, Storage};

use crate::context::RunContext;
use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Repair, Severity, circumstances, cuda_errors, functions};

pub(super) const EXPLANATION: &str = "\
A copy's direction does not match where its pointers point.

The destination comes first, as in an assignment, and the last argument names the source first:

    cudaMemcpy(d_x, h_x, bytes, cudaMemcpyHostToDevice);
    cudaMemcpy(h_x, d_x, bytes, cudaMemcpyDeviceToHost);

With the two mixed up CUDA returns an error and copies nothing, and the program goes on with old data.
cudaMemcpyDefault works the direction out from the pointers.";

pub(super) fn word(sources: &Sources, facts: &WrongDirection) -> Finding {
    let WrongDirection {
        call,
        destination,
        source,
    } = facts;
    let mut wrong = vec![("destination", destination), ("source", source)];
    wrong.retain(|(_, end)| end.is_wrong());

    let said = direction_name(source.said, destination.said);
    let found = wrong.iter().map(|(role, end)| {
        let name = end
            .pointer
            .as_ref()
            .map(|name| text!(" `{name}`"))
            .unwrap_or_default();
        text!(
            "its {role}{name} is {}",
            memory(end.found.unwrap_or(end.said))
        )
    });
    let message = text!(
        "`{}` is told `{said}`, but {}",
        call.function,
        words::list(found)
    );
    let mut finding = Finding::unplaced(Kind::CopyDirection, message);
    // The driver can tell that a pointer is its own, and may let that half of the mistake pass.
    if wrong.iter().all(|(_, end)| end.said == Side::Host) {
        finding.severity = Severity::Warning;
    }

    let real = match (source.found, destination.found) {
        (Some(source), Some(destination)) => Some(direction_name(source, destination)),
        _ => None,
    };
    let text = match real {
        Some(real) => text!("the pointers say `{real}`"),
        None => "the destination comes first, and then the source".into(),
    };
    finding.blame(sources.label(call.line.as_ref(), &[said, &call.function], text));
    for (_, end) in &wrong {
        if let Some(buffer) = &end.buffer {
            finding.mark(sources.made_here(buffer));
        }
    }

    let is_reversed = wrong.len() == 2 && destination.said != source.said;
    if is_reversed && let Some(real) = real {
        finding.repairs.push(Repair::Direction {
            function: call.function.clone(),
        });
        return finding.helped(text!(
            "the destination comes first: swap {} and {}, or if they are right, write `{real}`",
            quoted(destination.pointer.as_deref(), "the first pointer"),
            quoted(source.pointer.as_deref(), "the second"),
        ));
    }
    // With both pointers on one side, or one of them unknown, another direction may only hide a wrong pointer.
    let wanted = wrong
        .iter()
        .map(|(role, end)| text!("{} as the {role}", memory(end.said)));
    let help = text!("give {}, or else change the direction", words::list(wanted));
    finding.helped(help)
}

fn direction_name(source: Side, destination: Side) -> &'static str {
    Direction::between(source, destination)
        .name()
        .unwrap_or_default()
}

fn memory(side: Side) -> &'static str {
    words::memory(if side == Side::Device {
        Memory::Device
    } else {
        Memory::Heap
    })
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let fits = matches!(
        failure.error(),
        Error::InvalidValue | Error::InvalidMemcpyDirection
    );
    if !fits || !context.matters(failure) {
        return None;
    }
    let mut finding = in_call(context, &failure.call)?;
    finding.note(cuda_errors::refusal(failure, "moved no bytes"));
    Some(finding)
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    circumstances::passed_to(crash)?;
    in_call(context, crash.call.as_ref()?)
}

fn in_call(context: &RunContext, call: &Call) -> Option<Finding> {
    let [destination, source] = &call.operands[..] else {
        return None;
    };
    let facts = WrongDirection {
        call: CallSite::of_call(call),
        destination: end_of(destination),
        source: end_of(source),
    };
    let is_wrong = facts.destination.is_wrong() || facts.source.is_wrong();
    if !is_wrong || !functions::is_directed_copy(&call.function) {
        return None;
    }
    let mut finding = word(context.sources, &facts).seen_at(&call.stack);
    // A pointer that was never set says nothing of the direction.
    if let Some(origin) = call.trail.origin_by(OriginMaking::Unset) {
        finding.cause = None;
        finding.repairs.clear();
        finding.mark(context.sources.label(
            Some(&origin.at),
            &[],
            "one of the pointers had never been set",
        ));
        finding.advise("make sure that both pointers have been given their memory");
    }
    Some(finding)
}

fn end_of(operand: &Operand) -> CopyEnd {
    CopyEnd {
        pointer: operand.name.clone(),
        said: operand.side,
        found: side_of(operand),
        buffer: Buffer::of_place(&operand.place, operand.name.as_deref()),
    }
}

/// Where a pointer surely points.
fn side_of(operand: &Operand) -> Option<Side> {
    match &operand.place {
        Place::Block { block, .. } if block.freed.is_some() => None,
        Place::Block { block, .. } => match block.memory {
            Memory::Device => Some(Side::Device),
            Memory::Heap => Some(Side::Host),
            Memory::Pinned if operand.side == Side::Host => Some(Side::Host),
            // The GPU can reach these as well.
            Memory::Pinned | Memory::Managed => None,
        },
        Place::Variable { variable, .. }
            if variable.storage == Storage::Device || variable.is_pointer =>
        {
            None
        }
        Place::Variable { .. } | Place::Frame { .. } => Some(Side::Host),
        // No memory of the CPU's is like that, so it is one of the driver's own, such as a `__device__` variable.
        Place::Reserved => Some(Side::Device),
        Place::Mapping { .. } | Place::Unmapped => None,
    }
}
