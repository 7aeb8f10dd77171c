use cuwhy_evidence::{Crash, Holder, Origin, Place, Pointer, Storage, Trigger};

use crate::diagnosis::Context;
use crate::kernel::Scene;
use crate::source::{self, root_of};
use crate::words::{self, quoted, size};
use crate::{Finding, Kind, circumstances, reading};

pub(super) const EXPLANATION: &str = "\
A pointer that is NULL was read, written or called through.

NULL means \"points at nothing\". malloc, fopen and getenv return it when they fail, and a global pointer holds it
until something is assigned.

    FILE *file = fopen(path, \"rb\");
    fread(data, 1, bytes, file);               // dies here if there is no such file

Test the pointer where it is made, and stop with a message if it is NULL.";

/// Linux never maps this much at the bottom of the address space.
pub(crate) const FIRST_PAGE: u64 = 4096;

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory {
        address,
        place: Place::Unmapped,
        ..
    } = crash.trigger
    else {
        return None;
    };
    let pointer = crash.pointer.as_ref();
    let is_null = match pointer.and_then(|pointer| pointer.value) {
        Some(value) => value == 0,
        // A jump to 0 that no call explains is more likely a return through a damaged stack.
        None => address < FIRST_PAGE && crash.stack.user_frame().is_some(),
    };
    if !is_null {
        return None;
    }
    let (name, verb) = (
        pointer.and_then(|pointer| pointer.name.as_deref()),
        circumstances::verb(crash),
    );
    let message = match name {
        Some(name) => format!("the CPU {verb} through `{name}`, which is NULL"),
        None if address == 0 || pointer.is_some_and(|it| it.value.is_some()) => {
            format!("the CPU {verb} through a NULL pointer")
        }
        None => format!("the CPU {verb} at address {address:#x}, probably through a NULL pointer"),
    };
    let mut finding = Finding::new(Kind::NullPointer, message, &crash.stack)
        .helped("make sure that it points to something before it is used");
    if let Some(pointer) = pointer {
        describe_origin(context, crash, pointer, &mut finding);
    }
    let words = [name.unwrap_or_default(), root_of(name.unwrap_or_default())];
    finding.mark(
        context
            .sources
            .label(crash.stack.user_location(), &words, "used here"),
    );
    Some(finding)
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access().filter(|it| {
        it.object.is_none()
            && it
                .pointer
                .map_or(it.address < FIRST_PAGE, |pointer| pointer == 0)
    })?;
    let mut finding = scene.finding(
        Kind::NullPointer,
        format!("{} {}, which is NULL", scene.does(), scene.pointer()),
    );
    let mut help = "allocate it with `cudaMalloc` before the launch, and test that call's result";
    match &access.holder {
        Holder::Returned { function, at } => {
            finding.blame(scene.context.sources.label(
                at.location.as_ref(),
                &[function, "new"],
                "this returned NULL",
            ));
            help = "test the result for NULL before using it";
            if function == "malloc" {
                finding.note("`malloc` and `new` in a kernel draw on a heap that all threads share, which has 8 MiB unless it is enlarged");
                help = "enlarge the heap with `cudaDeviceSetLimit(cudaLimitMallocHeapSize, bytes)` before the first launch, and test for NULL";
            }
        }
        _ => finding.blame(scene.supplier_label("NULL")),
    }
    finding.mark(scene.site_label("used here"));
    Some(finding.helped(help))
}

fn describe_origin(context: &Context, crash: &Crash, pointer: &Pointer, finding: &mut Finding) {
    let sources = context.sources;
    match &pointer.origin {
        Origin::Constant(at) if at.is_users => {
            // An optimiser gives 0 to a pointer that was never set, and to a line of its own choice.
            let null_words = ["NULL", "nullptr", "0"];
            let says_null = |code: &str| {
                null_words
                    .iter()
                    .any(|word| source::find(code, word).is_some())
            };
            let at = at.location.as_ref().filter(|at| {
                finding.site.as_ref() != Some(at) && sources.code(at).is_some_and(says_null)
            });
            finding.blame(sources.label(at, &null_words, "the NULL comes from here"));
        }
        Origin::Returned { function, at } if at.is_users => {
            let callee = function.as_deref();
            let word = callee
                .unwrap_or_default()
                .rsplit("::")
                .next()
                .unwrap_or_default();
            finding.blame(sources.label(at.location.as_ref(), &[word], "this returned NULL"));
            let asked = crash.failed_heap_size.filter(|_| {
                matches!(
                    callee,
                    Some("malloc" | "calloc" | "realloc" | "aligned_alloc")
                )
            });
            let why = asked.map(|bytes| {
                format!(
                    ": it was asked for {}, which is more than it could get",
                    size(bytes)
                )
            });
            finding.note(format!(
                "{} returned NULL{}",
                quoted(callee, "a function"),
                why.unwrap_or_default()
            ));
            finding.help = Some("test the result for NULL before using it".into());
        }
        Origin::Stored(Some(variable))
            if variable.storage == Storage::Global && variable.is_pointer =>
        {
            finding.mark(sources.label(
                crash.stack.user_location(),
                &[&variable.name],
                "used here",
            ));
            finding.mark(sources.label(
                variable.declared.as_ref(),
                &[&variable.name],
                "a global pointer is NULL until it is set",
            ));
        }
        Origin::PastArguments => {
            let at = pointer
                .read_at
                .as_ref()
                .and_then(|frame| frame.location.as_ref())
                .or(crash.stack.user_location());
            finding.blame(sources.label(
                at,
                &["argv"],
                "this reads past the last word of the command line",
            ));
            finding
                .note("`argv[argc]` is NULL: the program was given fewer arguments than it reads");
            finding.help = Some(
                "compare the index with `argc` first, and say how the program is to be called"
                    .into(),
            );
        }
        Origin::Element(table) => {
            finding.note(format!("it was read from {}", words::block(&table.block)))
        }
        _ => {}
    }
    if finding.cause.is_none() && matches!(pointer.origin, Origin::Stored(_) | Origin::Element(_)) {
        blame_only_assignment(context, crash, pointer, finding);
    }
}

/// Machine code does not show who wrote a member or a global, but the source may have just one line that could.
fn blame_only_assignment(
    context: &Context,
    crash: &Crash,
    pointer: &Pointer,
    finding: &mut Finding,
) {
    let Some(name) = pointer
        .names
        .first()
        .or(pointer.name.as_ref())
        .map(|it| reading::last_name(it))
    else {
        return;
    };
    let sources = context.sources;
    let lines: Vec<_> = sources
        .everywhere()
        .filter_map(|(at, code)| {
            Some((
                at,
                reading::assigned(code, name).filter(|it| !reading::is_null(it))?,
            ))
        })
        .collect();
    let has_failed =
        |at: &&cuwhy_evidence::Location| crash.failed_heap_call.user_location() == Some(*at);
    if let Some((at, bytes)) = lines
        .iter()
        .map(|(at, _)| at)
        .find(has_failed)
        .zip(crash.failed_heap_size)
    {
        finding.blame(sources.label(Some(at), &[], "this returned NULL"));
        finding.note(format!(
            "it was asked for {}, which is more than it could get",
            size(bytes)
        ));
    } else if let [(at, value)] = &lines[..]
        && let Some(function) = [
            "fopen", "getenv", "fdopen", "popen", "opendir", "dlopen", "dlsym", "strtok", "strchr",
            "strstr",
        ]
        .iter()
        .find(|it| source::find(value, it).is_some())
    {
        finding.blame(sources.label(Some(at), &[function], "this probably returned NULL"));
    } else {
        return;
    }
    finding.help = Some("test the result for NULL before using it".into());
}
