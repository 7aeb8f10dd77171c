use cuwhy_evidence::{Block, Call, Crash, Failure, Place, Problem, Role};

use crate::diagnosis::Context;
use crate::kernel::Scene;
use crate::reading::plain_function;
use crate::words::{self, quoted};
use crate::{Finding, Kind, cuda_errors, source};

pub(super) const EXPLANATION: &str = "\
A block was released twice.

Releasing a block does not change the pointers to it, so each copy of the pointer can release it again. In C++ that
happens when an object that owns memory is copied: the copy gets the same pointer, and both destructors run.

    struct Buffer { float *data; ~Buffer() { cudaFree(data); } };
    void show(Buffer copy);                    // should be const Buffer &

Give each block one owner. Forbid copying with `Buffer(const Buffer &) = delete;`, or set a pointer to NULL once it
is released.";

fn freed_block(call: &Call) -> Option<&Block> {
    let (Role::Free(_), Place::Block { block, offset: 0 }) =
        (call.role, &call.operands.first()?.place)
    else {
        return None;
    };
    // Releasing what a reset has taken is common at exit, and harms nothing.
    Some(block).filter(|block| {
        block.freed.is_some()
            && block
                .freed_by
                .as_ref()
                .is_none_or(|it| !it.contains("Reset") && !it.contains("Destroy"))
    })
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let call = crash.call.as_ref()?;
    let mut finding = describe(context, call, freed_block(call)?)?;
    finding.notes.extend(
        crash
            .abort_message
            .as_ref()
            .map(|message| format!("the C library said: {message}")),
    );
    Some(finding)
}

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let block = freed_block(&failure.call)
        .filter(|_| failure.error() == cuda_errors::INVALID_VALUE && context.matters(failure))?;
    describe(context, &failure.call, block)
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::BadFree {
        was_freed: true, ..
    } = scene.fault.problem
    else {
        return None;
    };
    let mut finding = scene.finding(
        Kind::DoubleFree,
        format!("{} frees a block that is already free", scene.kernel()),
    );
    finding.blame(scene.site_label("freed again here"));
    Some(finding.helped("free each block once, from one thread"))
}

fn describe(context: &Context, call: &Call, block: &Block) -> Option<Finding> {
    let (sources, first) = (context.sources, block.freed.as_ref()?);
    let name = quoted(call.operands.first()?.name.as_deref(), "a block");
    let mut finding = Finding::new(
        Kind::DoubleFree,
        format!(
            "`{}` is given {name}, which has already been released",
            call.function
        ),
        &call.stack,
    );
    finding.note(format!(
        "it pointed to {}, which were released{}",
        words::block(block),
        words::at(first)
    ));
    let site = call.stack.user_location();
    let destructor = call.stack.user_frame().filter(|frame| {
        first
            .user_frame()
            .is_some_and(|it| it.function == frame.function)
    });
    let class =
        destructor.and_then(|frame| plain_function(frame.function.as_deref()?).strip_prefix('~'));
    let Some(class) = class else {
        let is_same_line = first.user_location() == site;
        finding.blame(sources.label(
            site,
            &[&call.function],
            if is_same_line {
                "this runs twice for one block"
            } else {
                "released again here"
            },
        ));
        finding.mark(sources.label(
            first.user_location().filter(|_| !is_same_line),
            &["free", "delete", "cudaFree", "cudaFreeHost"],
            "first released here",
        ));
        finding.mark(sources.label(
            block.allocated.user_location(),
            &[&block.allocator],
            "allocated here",
        ));
        return Some(finding.helped("release it once, and set the pointer to NULL afterwards"));
    };
    let declares = |code: &str| {
        ["class", "struct"]
            .iter()
            .any(|word| source::find(code, &format!("{word} {class}")).is_some())
            && (code.contains('{') || !code.contains(';'))
    };
    let release = sources.label(site, &[&call.function], "this runs for both objects");
    match sources.everywhere().find(|(_, code)| declares(code)) {
        Some((at, _)) => finding.blame(sources.label(
            Some(&at),
            &[class],
            "a copy of this gets the same pointer",
        )),
        None => finding.blame(release.clone()),
    }
    finding.mark(release);
    let caller = first
        .0
        .iter()
        .filter(|frame| frame.is_users)
        .nth(1)
        .and_then(|frame| frame.location.as_ref());
    finding.mark(sources.label(caller, &[], "the first of the two was destroyed here"));
    finding.note(format!("two `{class}` objects held the pointer, so one is probably a copy of the other, such as a parameter taken by value"));
    Some(finding.helped(format!(
        "pass it as `const {class} &`, and forbid copies with `{class}(const {class} &) = delete;`"
    )))
}
