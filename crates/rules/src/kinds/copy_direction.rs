use cuwhy_evidence::{Call, Crash, Failure, Memory, Operand, Place, Side, Storage};

use crate::diagnosis::Context;
use crate::words::quoted;
use crate::{Finding, Kind, Repair, cuda_errors};

pub(super) const EXPLANATION: &str = "\
A copy's direction does not match where its pointers point.

The destination comes first, as in an assignment, and the last argument names the source first:

    cudaMemcpy(d_x, h_x, bytes, cudaMemcpyHostToDevice);
    cudaMemcpy(h_x, d_x, bytes, cudaMemcpyDeviceToHost);

With the two mixed up CUDA returns an error and copies nothing, and the program goes on with old data.
cudaMemcpyDefault works the direction out from the pointers.";

/// Where a pointer surely points. Managed memory is on both sides.
fn side_of(operand: &Operand) -> Option<Side> {
    match &operand.place {
        Place::Block { block, .. } if block.freed.is_some() || block.memory == Memory::Managed => {
            None
        }
        Place::Block { block, .. } if block.memory == Memory::Device => Some(Side::Device),
        Place::Variable { variable, .. }
            if variable.storage == Storage::Device || variable.is_pointer =>
        {
            None
        }
        // No memory of the CPU's is like that, so it is one of the driver's own, such as a `__device__` variable.
        Place::Reserved => Some(Side::Device),
        Place::Block { .. } | Place::Variable { .. } | Place::Frame { .. } => Some(Side::Host),
        _ => None,
    }
}

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let mut finding = describe(context, &failure.call)
        .filter(|_| matches!(failure.error(), 1 | 21) && context.matters(failure))?;
    finding.note(format!(
        "`{}` returned {}, and moved no bytes",
        failure.call.function,
        cuda_errors::name(failure.error())
    ));
    Some(finding)
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    describe(
        context,
        crash.call.as_ref().filter(|_| {
            crash
                .pointer
                .as_ref()
                .is_some_and(|it| it.passed_to.is_some())
        })?,
    )
}

fn describe(context: &Context, call: &Call) -> Option<Finding> {
    let [to, from] = &call.operands[..] else {
        return None;
    };
    let is_pinned = |it: &Operand| {
        it.place
            .live_block()
            .is_some_and(|block| block.memory == Memory::Pinned)
    };
    let is_wrong = |it: &&Operand| {
        it.side != Side::Either && !is_pinned(it) && side_of(it).is_some_and(|side| side != it.side)
    };
    let wrong: Vec<_> = [to, from].into_iter().filter(is_wrong).collect();
    call.argument("kind")
        .filter(|_| !wrong.is_empty() && !call.function.contains("Symbol"))?;
    let word = |side| {
        if side == Side::Device {
            "Device"
        } else {
            "Host"
        }
    };
    let kind = |[from, to]: [Side; 2]| format!("cudaMemcpy{}To{}", word(from), word(to));
    let (said, real) = (
        kind([from.side, to.side]),
        kind([from, to].map(|it| side_of(it).unwrap_or(it.side))),
    );
    let describe = |it: &&Operand| {
        let (role, memory) = (
            if it.written { "destination" } else { "source" },
            if it.side == Side::Host { "GPU" } else { "host" },
        );
        format!(
            "its {role}{} is {memory} memory",
            it.name
                .as_ref()
                .map(|name| format!(" `{name}`"))
                .unwrap_or_default()
        )
    };
    let facts: Vec<_> = wrong.iter().map(describe).collect();
    let mut finding = Finding::new(
        Kind::CopyDirection,
        format!(
            "`{}` is told `{said}`, but {}",
            call.function,
            facts.join(" and ")
        ),
        &call.stack,
    );
    finding.blame(context.sources.label(
        call.stack.user_location(),
        &[&said, &call.function],
        format!("the pointers say `{real}`"),
    ));
    if wrong.len() == 2 && to.side != from.side {
        finding.repair(
            context.sources,
            &Repair::Direction {
                function: call.function.clone(),
            },
        );
    }
    let names = [to, from].map(|it| {
        quoted(
            it.name.as_deref(),
            if it.written {
                "the first argument"
            } else {
                "the second"
            },
        )
    });
    Some(
        finding.helped(match wrong.len() == 2 && to.side != from.side {
            true => format!(
                "the destination comes first: swap {} and {}, or if they are right, write `{real}`",
                names[0], names[1]
            ),
            false => format!(
                "if the direction is right, pass the other side's pointer; otherwise write `{real}`"
            ),
        }),
    )
}
