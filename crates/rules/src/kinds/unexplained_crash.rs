use cuwhy_evidence::mistakes::CallSite;
use cuwhy_evidence::{Access, Crash, Place, Trigger};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::words::{self, quoted_function};
use crate::{Finding, Kind, Text, circumstances, cuda_errors, trail};

pub(super) const EXPLANATION: &str = "\
The program crashed, and the evidence does not show why.

cuwhy gives the facts that it has, rather than a guess. The line that it shows is where the program died, which
may be far from the mistake.

If the report has no lines, build with `-g -lineinfo`. Building without optimisation keeps more variables in sight.
For memory that was damaged earlier, try `-Xcompiler -fsanitize=address`.";

pub(crate) fn describe(context: &RunContext, crash: &Crash) -> Finding {
    let signal = circumstances::signal(crash.signal);
    let message = match crash.trigger {
        Trigger::Sent => text!("another process ended the program with {signal}"),
        _ => text!("the program died of {signal}, and cuwhy can't tell why"),
    };
    let mut finding = Finding::new(Kind::UnexplainedCrash, message, &crash.stack);
    let site = crash.stack.user_location();
    finding.mark(context.sources.label(site, &[], "it was here"));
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
        finding.note(text!(
            "the CPU tried to {verb} address {address:#x}, which {}",
            whereabouts(place)
        ));
    }
    if let Some(pointer) = &crash.pointer
        && let (Some(name), Some(value)) = (&pointer.name, pointer.value)
    {
        finding.note(text!(
            "it got there through `{name}`, which holds {value:#x}"
        ));
    }
    circumstances::note_abort_message(&mut finding, crash);
    // Where the call was given the bad pointer, every crash's notes say so.
    if let Some(call) = &crash.call
        && circumstances::passed_to(crash).is_none()
    {
        finding.note(text!("the program was inside {}", words::call(call)));
    }
    if let Some(failure) = context.process.failures.first() {
        let call = &failure.call;
        let reason = cuda_errors::reason(failure, &context.process.driver);
        finding.note(text!(
            "earlier, {}{} had failed: {reason}",
            words::call(call),
            words::at(&call.stack)
        ));
    }
    // A program that tests its calls gives up after the one that fails.
    if let (Trigger::Raised, Some(last)) = (&crash.trigger, context.process.failures.last()) {
        finding.mark(
            context
                .sources
                .call_label(&CallSite::of_call(&last.call), "this had failed"),
        );
        trail::attach(&mut finding, &last.call.trail, context.sources);
    }
    finding
}

pub(crate) fn in_kernel(scene: &Scene) -> Finding {
    let message = text!("{} went wrong, and cuwhy can't tell why", scene.kernel());
    let mut finding = scene.finding(Kind::UnexplainedCrash, message);
    finding.mark(scene.site_label_on("", "it was here"));
    finding
}

fn whereabouts(place: &Place) -> Text {
    match place {
        Place::Block { block, offset } => {
            let mut text = text!("is {} into {}", words::offset(*offset), words::block(block));
            if let Some(freed) = &block.freed {
                text += text!(", freed{}", words::at(freed));
            }
            text
        }
        Place::Variable { variable, offset } => {
            text!("is {} into `{}`", words::offset(*offset), variable.name)
        }
        Place::Frame { function, .. } => text!(
            "is in the stack frame of {}",
            quoted_function(function.as_deref(), "a function")
        ),
        Place::Mapping {
            writable: false, ..
        } => "is in read-only memory".into(),
        Place::Mapping { .. } => "is in a mapping of the program's".into(),
        Place::Reserved => "is set aside and can't be used".into(),
        Place::Unmapped => "is not part of the program's memory".into(),
    }
}
