use cuwhy_evidence::{Evidence, Gap, Memory, Place, Problem, Stack};

use crate::kernel::Scene;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Severity, cuda_errors, gaps};

pub(super) const EXPLANATION: &str = "\
One of your own kernels ran without checks, with --require-checked; or `cuwhy check` found that it would.

cuwhy checks a kernel by rewriting its PTX. nvcc includes that by default and with -arch=sm_XX, and leaves it out
with a lone -gencode arch=compute_XX,code=sm_XX. Recursive kernels, and those that call through plain function
pointers, also run as they are. --emulate checks all of these but the first.

Libraries' kernels are never checked, and do not count.";

pub fn unchecked_kernels(evidence: &Evidence) -> Option<Finding> {
    let counts = |gap: &&Gap| match gap {
        Gap::UncheckedKernel { .. }
        | Gap::UnplannedLaunches
        | Gap::StaticProgram(_)
        | Gap::PrivilegedProgram(_)
        | Gap::LittleMemory(_)
        | Gap::OutOfReach(_) => true,
        Gap::OldDriver => evidence.totals.launches > 0,
        _ => false,
    };
    let notes: Vec<_> = evidence
        .gaps
        .iter()
        .filter(counts)
        .map(gaps::sentence)
        .collect();
    let finding = Finding::new(
        Kind::UncheckedKernel,
        "not all of the program's kernels were checked".into(),
        &Stack::default(),
    );
    (!notes.is_empty()).then_some(Finding { notes, ..finding })
}

/// Only the GPU's error is known, and what the launch was given.
pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Unlocated {
        error,
        arguments,
        others,
    } = &scene.fault.problem
    else {
        return None;
    };
    let argument = |index: usize| quoted(scene.name_of(index), &format!("argument {}", index + 1));
    let suspect = arguments
        .iter()
        .filter(|_| others.is_empty() && matches!(error, 0 | 700))
        .find_map(|(index, place)| match place {
            Place::Block { block, .. } if block.freed.is_some() || block.memory == Memory::Heap => {
                Some((argument(*index), block))
            }
            _ => None,
        });
    let subject = if others.is_empty() {
        scene.kernel()
    } else {
        "one of several kernels".into()
    };
    let mut finding = match (&suspect, error) {
        (Some((name, block)), _) => {
            let (kind, what) = if block.freed.is_some() {
                (Kind::UseAfterFree, "freed memory")
            } else {
                (Kind::HostPointerOnDevice, "the CPU's memory")
            };
            let outcome = if *error == 0 {
                ""
            } else {
                ", which is probably why it used a bad address"
            };
            let mut finding = scene.finding(
                kind,
                format!("{subject} is given {what} as {name}{outcome}"),
            );
            finding.note(format!(
                "it points to {}{}",
                words::block(block),
                block
                    .freed
                    .as_ref()
                    .map(|it| format!(", freed{}", words::at(it)))
                    .unwrap_or_default()
            ));
            Finding {
                severity: if *error == 0 {
                    Severity::Warning
                } else {
                    Severity::Error
                },
                ..finding
            }
        }
        (None, 700 | 717) => scene.finding(
            Kind::KernelOutOfBounds,
            format!("{subject} {}", cuda_errors::deed(*error)),
        ),
        (None, 710) => scene.finding(
            Kind::DeviceAssert,
            format!("{subject} {}", cuda_errors::deed(*error)),
        ),
        (None, 716) => scene.finding(
            Kind::MisalignedAccess,
            format!("{subject} {}", cuda_errors::deed(*error)),
        ),
        (None, _) => scene.finding(
            Kind::UnexplainedCrash,
            format!("{subject} {}", cuda_errors::deed(*error)),
        ),
    };
    let launch = &scene.fault.launch;
    let library = launch
        .stack
        .0
        .iter()
        .take_while(|it| !it.is_users)
        .last()
        .filter(|it| {
            launch
                .stack
                .user_frame()
                .is_some_and(|user| user.module != it.module)
        });
    let is_from_python = launch
        .stack
        .user_frame()
        .is_some_and(|it| it.module == "Python");
    let entry = library
        .and_then(|frame| frame.function.as_deref())
        .filter(|name| {
            !name.starts_with("cuda") && !name.starts_with("cuLaunch") && !is_from_python
        });
    if others.is_empty() && (entry.is_some() || suspect.is_some() || is_from_python) {
        finding.blame(scene.launch_label("look at what is given here"));
    }
    finding.notes.extend(entry.map(|name| {
        format!("the kernel belongs to `{name}`, so the mistake is probably in that call's sizes, strides or pointers")
    }));
    for (index, block) in arguments
        .iter()
        .filter(|_| suspect.is_none() && others.is_empty())
        .filter_map(|(index, place)| Some((index, place.live_block()?)))
        .take(6)
    {
        finding.note(format!(
            "{} points into {}",
            argument(*index),
            words::block(block)
        ));
    }
    finding.mark(scene.launch_label("launched here"));
    for other in others {
        finding.note(format!(
            "it may also have been `{}`, launched{}",
            crate::reading::plain_function(&other.kernel),
            words::at(&other.stack)
        ));
        finding.mark(
            scene
                .context
                .sources
                .label(other.stack.user_location(), &[], "or here"),
        );
    }
    finding.note("cuwhy could not see inside the kernel, so the thread and the line are unknown");
    Some(if others.is_empty() {
        finding
    } else {
        finding.helped("run again with CUDA_LAUNCH_BLOCKING=1 to find out which")
    })
}
