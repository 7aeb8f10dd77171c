use cuwhy_cuda::{Bytes, Error};
use cuwhy_evidence::mistakes::{Buffer, CallSite, DoubleFree, PastRelease};
use cuwhy_evidence::{
    Call, Crash, Failure, Location, OriginMaking, Place, Problem, Role, Stack, Trail,
};

use crate::context::RunContext;
use crate::functions::plain_function;
use crate::kernel::Scene;
use crate::source::Sources;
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
    let message = text!(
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
    let mut finding = in_call(context, crash.call.as_ref()?, &crash.trail)?;
    circumstances::note_abort_message(&mut finding, crash);
    Some(finding)
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    if failure.error() != Error::InvalidValue || !context.matters(failure) {
        return None;
    }
    in_call(context, &failure.call, &failure.call.trail)
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::BadFree {
        was_freed: true, ..
    } = scene.fault.problem
    else {
        return None;
    };
    let message = text!("{} frees a block that is already free", scene.kernel());
    let mut finding = scene.finding(Kind::DoubleFree, message);
    finding.blame(scene.site_label("freed again here"));
    Some(finding.helped("free each block once, from one thread"))
}

fn in_call(context: &RunContext, call: &Call, trail: &Trail) -> Option<Finding> {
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
        blame_copied_owner(context.sources, class, call, trail, &mut finding);
    } else if let Some(first) = &block.freed {
        blame_second_caller(context.sources, first, &call.stack, &mut finding);
    }
    Some(finding)
}

/// Both releases went through one helper, so they part at its callers.
fn blame_second_caller(sources: &Sources, first: &Stack, second: &Stack, finding: &mut Finding) {
    let lines = |Stack(frames): &Stack| -> Vec<Location> {
        let users = frames.iter().filter(|frame| frame.is_users);
        users.filter_map(|frame| frame.location.clone()).collect()
    };
    // Nobody calls a destructor by mistake.
    if first
        .0
        .iter()
        .chain(&second.0)
        .any(functions::is_a_destructor)
    {
        return;
    }
    let (first, second) = (lines(first), lines(second));
    let shared = first
        .iter()
        .zip(&second)
        .take_while(|(first, second)| first == second)
        .count();
    if shared > 0
        && let (Some(first), Some(second)) = (first.get(shared), second.get(shared))
    {
        finding.blame(sources.label(Some(second), &[], "released again through this call"));
        finding.mark(sources.label(Some(first), &[], "first released through this call"));
    }
}

/// Both releases are in one class's destructor, so the fault lies with the class.
fn blame_copied_owner(
    sources: &Sources,
    class: &str,
    release: &Call,
    trail: &Trail,
    finding: &mut Finding,
) {
    let class = words::type_name(class);
    finding.labels.clear();
    finding.cause = None;
    if let Some(copy) = trail.origin_by(OriginMaking::Copied) {
        let text = text!("this copies the pointer into a second `{class}`");
        finding.blame(sources.label(Some(&copy.at), &[], text));
    }
    finding.mark(sources.call_label(&CallSite::of_call(release), "this runs for both objects"));
    finding.note(text!("two `{class}` objects held the pointer, so one is probably a copy of the other, such as a parameter taken by value"));
    finding.advise(text!(
        "pass it as `const {class} &`, and forbid copies with `{class}(const {class} &) = delete;`"
    ));
}
