use cuwhy_cuda::Error;
use cuwhy_evidence::mistakes::KernelsWithoutPtx;
use cuwhy_evidence::{Block, Evidence, Gap, Launch, Memory, Place, PrintedAssert, Problem};

use crate::functions::plain_function;
use crate::kernel::Scene;
use crate::words::{self, plural};
use crate::{Finding, Kind, Severity, Text, cuda_errors, functions, gaps};

pub(super) const EXPLANATION: &str = "\
One of your own kernels ran without checks, with --require-checked; or `cuwhy check` found that it would.

cuwhy checks a kernel by rewriting its PTX. nvcc includes that by default and with -arch=sm_XX, and leaves it out
with a lone -gencode arch=compute_XX,code=sm_XX, unless -lineinfo is given. Recursive kernels, and those that call through plain function
pointers, also run as they are. --emulate checks all of these but the first.

Libraries' kernels are never checked, and do not count.";

pub(super) fn word_missing_ptx(facts: &KernelsWithoutPtx) -> Finding {
    const SHOWN: usize = 8;
    let count = plural(facts.kernels.len() as u64, "kernel");
    let message = text!("`{}` has no PTX for {count}", words::module(&facts.binary));
    let mut finding = Finding::unplaced(Kind::UncheckedKernel, message);
    let names: Vec<_> = facts
        .kernels
        .iter()
        .take(SHOWN)
        .map(|name| text!("`{}`", words::function(name)))
        .collect();
    finding.note(text!(
        "{} can't be checked or emulated, and will not run on newer GPUs",
        Text::joined(names, ", ")
    ));
    finding
        .graded(Severity::Warning)
        .helped("build with `-arch=native`, or add `code=compute_NN` to a `-gencode`")
}

/// For `--require-checked`.
pub fn unchecked_kernels(evidence: &Evidence) -> Option<Finding> {
    let hides_a_kernel = |gap: &&Gap| match gap {
        Gap::UncheckedKernel { .. }
        | Gap::UnplannedLaunches
        | Gap::StaticProgram(_)
        | Gap::PrivilegedProgram(_)
        | Gap::LittleMemory(_)
        | Gap::OutOfReach(_) => true,
        Gap::OldDriver => evidence.totals.launches > 0,
        _ => false,
    };
    let message = "not all of the program's kernels were checked";
    let mut finding = Finding::unplaced(Kind::UncheckedKernel, message.into());
    finding.notes = evidence
        .gaps
        .iter()
        .filter(hides_a_kernel)
        .map(gaps::sentence)
        .collect();
    (!finding.notes.is_empty()).then_some(finding)
}

/// Only the GPU's error is known, and what the launch was given.
pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Unlocated {
        error,
        arguments,
        others,
        assert,
    } = &scene.fault.problem
    else {
        return None;
    };
    let error = Error::of_status(*error);
    let mut finding = match assert {
        Some(assert) => of_assert(scene, assert, others.is_empty()),
        None if others.is_empty() => of_one_launch(scene, error, arguments),
        None => of_error(scene, "one of several kernels".into(), error),
    };
    if !others.is_empty() {
        finding.advise("run again with `--deep` to find out which");
    }
    if let Some(function) = library_entry(&scene.fault.launch) {
        let function = words::function(function);
        finding.note(text!(
            "the kernel belongs to `{function}`, so the mistake is probably in that call's sizes, strides or pointers"
        ));
    }
    finding.mark(scene.launch_label("launched here"));
    for other in others {
        let kernel = words::function(plain_function(&other.kernel));
        finding.note(text!(
            "it may also have been `{kernel}`, launched{}",
            words::at(&other.stack)
        ));
        finding.mark(
            scene
                .context
                .sources
                .label(other.stack.user_location(), &[], "or here"),
        );
    }
    if assert.is_none() {
        finding
            .note("cuwhy could not see inside the kernel, so the thread and the line are unknown");
    }
    Some(finding)
}

fn of_assert(scene: &Scene, assert: &PrintedAssert, is_one_launch: bool) -> Finding {
    let launch = &scene.fault.launch;
    let subject = if is_one_launch {
        scene.kernel()
    } else {
        "one of several launches".into()
    };
    let mut finding = scene.finding(
        Kind::DeviceAssert,
        text!("`assert({})` failed in {subject}", assert.condition),
    );
    if is_one_launch && (library_entry(launch).is_some() || is_from_python(launch)) {
        finding.blame(scene.launch_label("a value that is given here fails that test"));
    }
    let file = words::file(assert.at.file.rsplit('/').next().unwrap_or_default());
    finding.note(text!(
        "the test is at {file}:{}, and failed in thread {} of block {}",
        assert.at.line,
        words::position(assert.thread, launch.block),
        words::position(assert.block, launch.grid),
    ));
    finding.note("the GPU runs behind the program, so the error came up at a later line; the value was lost with the GPU's memory");
    finding.helped("print the smallest and the largest of the indices or labels that are given there; they count from 0")
}

fn of_one_launch(scene: &Scene, error: Option<Error>, arguments: &[(usize, Place)]) -> Finding {
    const SHOWN: usize = 6;
    let look_here = scene.launch_label("look at what is given here");
    if matches!(error, None | Some(Error::IllegalAddress)) {
        for (index, place) in arguments {
            if let Place::Block { block, .. } = place
                && (block.freed.is_some() || block.memory == Memory::Heap)
            {
                let mut finding = of_suspect(scene, error, *index, block);
                finding.blame(look_here);
                return finding;
            }
        }
    }
    let mut finding = of_error(scene, scene.kernel(), error);
    let launch = &scene.fault.launch;
    if library_entry(launch).is_some() || is_from_python(launch) {
        finding.blame(look_here);
    }
    let blocks = arguments
        .iter()
        .filter_map(|(index, place)| Some((index, place.live_block()?)));
    for (index, block) in blocks.take(SHOWN) {
        finding.note(text!(
            "{} points into {}",
            scene.argument(*index),
            words::block(block)
        ));
    }
    finding
}

/// The kernel is given memory that it must not use. Whether it does use it is not seen.
fn of_suspect(scene: &Scene, error: Option<Error>, argument: usize, block: &Block) -> Finding {
    let mut note = text!("it points to {}", words::block(block));
    let (kind, what) = match &block.freed {
        Some(freed) => {
            note += text!(", freed{}", words::at(freed));
            (Kind::UseAfterFree, "freed memory")
        }
        None => (Kind::HostPointerOnDevice, "the CPU's memory"),
    };
    let message = text!(
        "{} is given {what} as {}",
        scene.kernel(),
        scene.argument(argument)
    );
    let mut finding = scene.finding(kind, message);
    finding.note(note);
    match error {
        Some(_) => finding.message += ", which is probably why it used a bad address",
        None => finding.severity = Severity::Warning,
    }
    finding
}

fn of_error(scene: &Scene, subject: Text, error: Option<Error>) -> Finding {
    let kind = match error {
        Some(Error::IllegalAddress | Error::InvalidAddressSpace) => Kind::KernelOutOfBounds,
        Some(Error::Assert) => Kind::DeviceAssert,
        Some(Error::MisalignedAddress) => Kind::MisalignedAccess,
        _ => Kind::UnexplainedCrash,
    };
    let deed = error
        .and_then(cuda_errors::kernels_deed)
        .unwrap_or("went wrong");
    scene.finding(kind, text!("{subject} {deed}"))
}

fn is_from_python(launch: &Launch) -> bool {
    launch
        .stack
        .user_frame()
        .is_some_and(|frame| frame.module == "Python")
}

/// The function of a library such as cuBLAS that the user called, and that made the launch.
fn library_entry(launch: &Launch) -> Option<&str> {
    let entry = launch
        .stack
        .0
        .iter()
        .take_while(|frame| !frame.is_users)
        .last()?;
    let function = entry.function.as_deref()?;
    let is_another_library =
        entry.module != launch.stack.user_frame()?.module && !functions::is_cudas(function);
    (is_another_library && !is_from_python(launch)).then_some(function)
}
