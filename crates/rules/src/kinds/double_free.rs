use cuwhy_cuda::{Bytes, Error};
use cuwhy_evidence::mistakes::{Buffer, CallSite, DoubleFree, PastRelease};
use cuwhy_evidence::{Call, Crash, Failure, Place, Problem, Role, Stack};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::reading::plain_function;
use crate::source::{self, Sources};
use crate::words::{self, quoted};
use crate::{Finding, Kind, LifeStep, Picture, circumstances, functions};

pub(super) const EXPLANATION: &str = "\
A block was released twice.

Releasing a block does not change the pointers to it, so each copy of the pointer can release it again. In C++ that
happens when an object that owns memory is copied: the copy gets the same pointer, and both destructors run.

    struct Buffer { float *data; ~Buffer() { cudaFree(data); } };
    void show(Buffer copy);                    // should be const Buffer &

Give each block one owner. Forbid copying with `Buffer(const Buffer &) = delete;`, or set a pointer to NULL once it
is released.";

pub(super) fn word(sources: &Sources, facts: &DoubleFree) -> Finding {
    let DoubleFree {
        call,
        buffer,
        first,
        ..
    } = facts;
    let pointer = quoted(facts.pointer.as_deref(), "a block");
    let message = format!(
        "`{}` is given {pointer}, which has already been released",
        call.function
    );
    let mut finding = Finding::unplaced(Kind::DoubleFree, message);
    finding.note(words::history(buffer, first));
    if first.spot.line == call.line {
        finding.blame(sources.call_label(call, "this runs twice for one block"));
    } else {
        finding.blame(sources.call_label(call, "released again here"));
        finding.mark(sources.release_label(first, "first released here"));
    }
    finding.mark(sources.made_here(buffer));
    let steps = [
        (LifeStep::Released, &first.spot.line),
        (LifeStep::ReleasedAgain, &call.line),
    ];
    finding.pictures.push(Picture::life(buffer, &steps));
    finding.helped("release it once, and set the pointer to NULL afterwards")
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let mut finding = in_call(context, crash.call.as_ref()?)?;
    circumstances::note_abort_message(&mut finding, crash);
    Some(finding)
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    if failure.error() != Error::InvalidValue || !context.matters(failure) {
        return None;
    }
    in_call(context, &failure.call)
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::BadFree {
        was_freed: true, ..
    } = scene.fault.problem
    else {
        return None;
    };
    let message = format!("{} frees a block that is already free", scene.kernel());
    let mut finding = scene.finding(Kind::DoubleFree, message);
    finding.blame(scene.site_label("freed again here"));
    Some(finding.helped("free each block once, from one thread"))
}

fn in_call(context: &RunContext, call: &Call) -> Option<Finding> {
    let operand = call.operands.first()?;
    let (
        Role::Free(_),
        Place::Block {
            block,
            offset: Bytes::ZERO,
        },
    ) = (call.role, &operand.place)
    else {
        return None;
    };
    // Releasing what a reset has taken is common at exit, and harms nothing.
    if block.freed_by.as_deref().is_some_and(functions::is_reset) {
        return None;
    }
    let facts = DoubleFree {
        call: CallSite::of_call(call),
        pointer: operand.name.clone(),
        buffer: Buffer::of_block(block, operand.name.as_deref()),
        first: PastRelease::of_block(block)?,
    };
    let mut finding = word(context.sources, &facts).seen_at(&call.stack);
    if facts.first.spot.function == finding.function
        && let Some(function) = &facts.first.spot.function
        && let Some(class) = plain_function(function).strip_prefix('~')
    {
        blame_copied_owner(
            context.sources,
            class,
            &facts.call,
            block.freed.as_ref()?,
            &mut finding,
        );
    }
    Some(finding)
}

/// Both releases are in one class's destructor, so the fault lies with the class.
fn blame_copied_owner(
    sources: &Sources,
    class: &str,
    release: &CallSite,
    first: &Stack,
    finding: &mut Finding,
) {
    let defines_it = |code: &str| {
        let has = |keyword| source::find(code, &format!("{keyword} {class}")).is_some();
        (has("class") || has("struct")) && (code.contains('{') || !code.contains(';'))
    };
    finding.labels.clear();
    if let Some((line, _)) = sources.everywhere().find(|(_, code)| defines_it(code)) {
        finding.mark(sources.label(
            Some(&line),
            &[class],
            "a copy of this gets the same pointer",
        ));
    }
    finding.mark(sources.call_label(release, "this runs for both objects"));
    finding.blame_first_label();
    if let Some(caller) = first.0.iter().filter(|frame| frame.is_users).nth(1) {
        finding.mark(sources.label(
            caller.location.as_ref(),
            &[],
            "the first of the two was destroyed here",
        ));
    }
    finding.note(format!("two `{class}` objects held the pointer, so one is probably a copy of the other, such as a parameter taken by value"));
    finding.advise(format!(
        "pass it as `const {class} &`, and forbid copies with `{class}(const {class} &) = delete;`"
    ));
}
