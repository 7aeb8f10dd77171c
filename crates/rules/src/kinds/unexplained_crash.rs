use cuwhy_evidence::{Access, Crash, Place, Trigger};

use crate::diagnosis::Context;
use crate::words::{self, plural, quoted};
use crate::{Finding, Kind, circumstances, cuda_errors};

pub(super) const EXPLANATION: &str = "\
The program crashed, and the evidence does not show why.

cuwhy gives the facts that it has, rather than a guess. The line that it shows is where the program died, which
may be far from the mistake.

If the report has no lines, build with `-g -lineinfo`. Building without optimisation keeps more variables in sight.
For memory that was damaged earlier, try `-Xcompiler -fsanitize=address`.";

pub(crate) fn describe(context: &Context, crash: &Crash) -> Finding {
    let signal = circumstances::signal(crash.signal);
    let message = match crash.trigger {
        Trigger::Sent => format!("another process ended the program with {signal}"),
        _ => format!("the program died of {signal}, and cuwhy can't tell why"),
    };
    let mut finding = Finding::new(Kind::UnexplainedCrash, message, &crash.stack);
    finding.mark(
        context
            .sources
            .label(crash.stack.user_location(), &[], "it was here"),
    );
    if let Trigger::Memory {
        access,
        address,
        place,
    } = &crash.trigger
    {
        let verb = match access {
            Access::Read => "read",
            Access::Write => "write",
            Access::Execute => "run code at",
            Access::Unknown => "use",
        };
        finding.note(format!(
            "the CPU tried to {verb} address {address:#x}, which {}",
            whereabouts(place)
        ));
    }
    if let Some((name, value)) = crash
        .pointer
        .as_ref()
        .and_then(|pointer| pointer.name.as_ref().zip(pointer.value))
    {
        finding.note(format!(
            "it got there through `{name}`, which holds {value:#x}"
        ));
    }
    finding.notes.extend(
        crash
            .abort_message
            .as_ref()
            .map(|message| format!("the C library said: {message}")),
    );
    if let Some(call) = crash.call.as_ref().filter(|_| {
        crash
            .pointer
            .as_ref()
            .is_none_or(|it| it.passed_to.is_none())
    }) {
        finding.note(format!("the program was inside {}", words::call(call)));
    }
    if let Some(failure) = context.process.failures.first() {
        let (call, reason) = (
            &failure.call,
            cuda_errors::reason(failure, &context.process.driver),
        );
        finding.note(format!(
            "earlier, {}{} had failed: {reason}",
            words::call(call),
            words::at(&call.stack)
        ));
    }
    finding
}

fn whereabouts(place: &Place) -> String {
    match place {
        Place::Block { block, offset } => {
            let freed = block
                .freed
                .as_ref()
                .map(|stack| format!(", freed{}", words::at(stack)));
            format!(
                "is {} into {}{}",
                plural(*offset, "byte"),
                words::block(block),
                freed.unwrap_or_default()
            )
        }
        Place::Variable { variable, offset } => {
            format!("is {} into `{}`", plural(*offset, "byte"), variable.name)
        }
        Place::Frame { function, .. } => {
            format!(
                "is in the stack frame of {}",
                quoted(function.as_deref(), "a function")
            )
        }
        Place::Mapping {
            writable: false, ..
        } => "is in read-only memory".into(),
        Place::Mapping { .. } => "is in a mapping of the program's".into(),
        Place::Reserved => "is set aside and can't be used".into(),
        Place::Unmapped => "is not part of the program's memory".into(),
    }
}
