//! Says what was not checked, and why.

use std::collections::BTreeMap;

use cuwhy_evidence::{Evidence, Gap, Limit, Source, Work};

use crate::Text;
use crate::words::{self, data, function, list, module, plural};
use crate::{Finding, Sort};

const LISTED_KERNELS: u64 = 5;
const TIMINGS: &str = "timings, which are not a GPU's";
const LIBRARY_KERNELS: &str = ": a library's are run as they are";

pub(crate) fn not_checked(evidence: &Evidence, findings: &[Finding]) -> Vec<Text> {
    let mut sentences = Vec::new();
    let mut libraries = Vec::new();
    let mut kernels_by_reason = BTreeMap::<&str, u64>::new();
    for gap in &evidence.gaps {
        match gap {
            // Missing lines matter only where there is something to point at.
            Gap::NoDebugInfo(_) | Gap::DamagedDebugInfo(_) if findings.is_empty() => continue,
            // One reason often holds for dozens of kernels.
            Gap::UncheckedKernel { reason, .. } => {
                let count = kernels_by_reason.entry(reason).or_default();
                *count += 1;
                if *count > LISTED_KERNELS {
                    continue;
                }
            }
            Gap::LibraryKernels(library) => {
                libraries.push(library);
                continue;
            }
            _ => {}
        }
        sentences.push(sentence(gap));
    }
    if !libraries.is_empty() {
        sentences.push(of_libraries(&libraries));
    }
    for (reason, count) in kernels_by_reason {
        if count > LISTED_KERNELS {
            let kernels = plural(count - LISTED_KERNELS, "more kernel");
            sentences.push(text!("{kernels}: {}", data(reason)));
        }
    }

    for (file, source) in &evidence.sources {
        let reason = match source {
            Source::Text(_) => continue,
            Source::Unreadable(why) => data(why),
            Source::Newer => {
                "it is newer than the program, so its lines may have moved; rebuild".into()
            }
        };
        let mut labels = findings.iter().flat_map(|finding| &finding.labels);
        if labels.any(|label| label.at.file == *file) {
            sentences.push(text!("the text of {}: {reason}", words::file(file)));
        }
    }
    if evidence.was_emulated {
        sentences.push(TIMINGS.into());
    }
    sentences
}

fn of_libraries(libraries: &[&String]) -> Text {
    text!(
        "the kernels of {}{LIBRARY_KERNELS}",
        list(libraries.iter().map(module))
    )
}

/// A few words for one of the sentences above, if most runs have it and it asks nothing of the user.
pub fn usual_gap(said: &str) -> Option<&'static str> {
    if said.ends_with(LIBRARY_KERNELS) {
        return Some("libraries' kernels");
    }
    if said == TIMINGS {
        return Some(TIMINGS);
    }
    let races = [
        Gap::SampledRaces,
        Gap::PreviewedRaces,
        Gap::PartlyMirrored,
        Gap::UncheckedStreams,
    ];
    races
        .iter()
        .any(|gap| sentence(gap) == said)
        .then_some("some races and unset values")
}

pub(crate) fn sentence(gap: &Gap) -> Text {
    const UNSEEN: &str = "CUDA calls and allocations in";
    match gap {
        Gap::StaticProgram(name) => text!("{UNSEEN} `{}`: it is statically linked; link it without `-static`", module(name)),
        Gap::OtherCLibrary(name) => text!("{UNSEEN} `{}`: it does not use glibc", module(name)),
        Gap::OutOfReach(name) => {
            text!("{UNSEEN} `{}`: it is 32-bit, runs as another user or is in a container of its own", module(name))
        }
        Gap::LittleMemory(name) => text!("{UNSEEN} `{}`: `ulimit -v` or `ulimit -d` leaves it under 512 MiB", module(name)),
        Gap::PrivilegedProgram(name) => {
            text!("anything in `{}`: it is setuid or setgid, or has capabilities, so it ran untraced to keep its rights", module(name))
        }
        Gap::Sanitizer(name) => text!("heap blocks in `{}`: they are left to its sanitizer, and so is all that follows its leak check", module(name)),
        Gap::OwnAllocator(name) => text!("heap blocks in `{}`: it has a `malloc` of its own", module(name)),
        Gap::StrippedRuntime(name) => {
            text!(
                "CUDA runtime calls in `{}`: it is stripped, so only those that reach the driver are seen; build it without `-s` or `strip`", module(name)
            )
        }
        Gap::NoDebugInfo(name) => {
            text!("lines and variables in `{}`: it has no debug info; add `-g -lineinfo` to nvcc's flags", module(name))
        }
        Gap::NoLineInfo(name) => text!("lines in the kernels of `{}`: add `-lineinfo` to nvcc's flags", module(name)),
        Gap::DamagedDebugInfo(name) => {
            text!("lines and variables in `{}`: its debug info is cut off or damaged; build it again", module(name))
        }
        Gap::UnpatchedFunction(name) => text!("calls of `{}`: its first instructions could not be moved", function(name)),
        Gap::UncheckedKernel { kernel, reason } => text!("kernel `{}`: {}", function(kernel), data(reason)),
        Gap::LibraryKernels(library) => of_libraries(&[library]),
        Gap::UnplannedLaunches => {
            "some launches: the driver would not describe their kernels, or there were over 8,000".into()
        }
        Gap::OldDriver => "what kernels do: that needs a driver for CUDA 12.5 or later".into(),
        Gap::KernelChecksOff => "what kernels do: `--no-kernel-checks` was given".into(),
        Gap::UndescribedCall(name) => {
            text!("what `{}` did to memory: cuwhy does not follow that call", function(name))
        }
        Gap::NewerRuntime(version) => text!(
            "calls that have changed in CUDA {}: this cuwhy knows releases up to 13",
            crate::cuda_version(*version)
        ),
        Gap::UnsizedArrayCopies => {
            "3D copies to or from an array whose elements' size is not known".into()
        }
        Gap::UnfollowedNodeOverrun => {
            "a graph's node that was set to copy more than its buffer holds: whether it was launched so is not known".into()
        }
        Gap::UncheckedTurns => "some of the CPU's accesses in very long loops; only the edges of their arrays were watched".into(),
        Gap::SampledRaces => "races in the later blocks of large launches, and in later launches; `--deep` watches all".into(),
        Gap::UnwatchedRaces => "races in clusters, between kernels that a kernel launched, and in work that waited beside the program".into(),
        Gap::OwnRandomNumbers => "the program with cuRAND's own numbers; the emulator's have the same distribution, but are not a GPU's".into(),
        Gap::PreviewedRaces => "races beyond a few blocks of each kernel or that depend on data, and unset GPU memory; `--deep` or `--emulate` finds those".into(),
        Gap::PartlyMirrored => "races that depend on data, and unset GPU memory, in and after launches that could not be run beside the GPU".into(),
        Gap::UncheckedStreams => "the order of streams after 500 calls, or where a library, a graph's event or another API may order them".into(),
        Gap::UncheckedCopies => {
            "some copies of stack or mapped memory: one call site used more buffers than cuwhy looks up".into()
        }
        Gap::CoreFile => "what came before the crash: a core file holds no CUDA calls, allocations or kernel faults, and its stack limit is taken to be this shell's; run the program under cuwhy for those".into(),
        Gap::CutOffCore => "part of the program's memory: the core file is cut off; check `ulimit -c` and the space on the disk".into(),
        Gap::ChangedLibrary(path) => text!("frames in {}: it is missing here, or is not the build that ran", module(path)),
        Gap::UnknownPython => "Python's lines: cuwhy reads CPython 3.10 to 3.14, built with the global lock".into(),
        Gap::TorchAllocator => "the ends of single tensors: cuwhy can't follow this PyTorch's allocator, or it was reset to a checkpoint".into(),
        Gap::CupyAllocator => "the ends of single arrays: cuwhy can't follow this CuPy's memory pool".into(),
        Gap::AnnouncedPieces => "the ends of a pool's pieces: one was announced while another at its address had not been released".into(),
        Gap::StillRunning(name) => text!("the rest of `{}`'s run: it outlived the command", module(name)),
        Gap::TouchingBlocks => "accesses just before a block that begins where another ends: a pointer to it may be meant as the other's end; try `--emulate`".into(),
        Gap::StaleBounds => "some launches of graphs: checking them meant waiting for other work on the GPU".into(),
        Gap::TracedByAnother(name) => text!("the rest of `{}`'s run: the program traces it, and a process can have only one tracer", module(name)),
        Gap::LimitReached(limit) => beyond(*limit).into(),
        Gap::TooLongToFollow(name) => text!("the end of `{}`, which is too long to follow", function(name)),
        Gap::BackwardGoto(name) => text!("`{}`, which has a `goto` that goes back", function(name)),
        Gap::MissingHeaders { file, headers, functions } => without_headers(file, headers, functions),
        Gap::OwnFailure { work, failed_at } => text!("{}: a bug in cuwhy stopped that work ({}); please report it", lost(work), data(failed_at)),
    }
}

fn lost(work: &Work) -> Text {
    match work {
        Work::File(file) => text!("`{}`", words::file(file)),
        Work::Function(name) => text!("`{}`", function(name)),
        Work::Fixes(file) => text!("the fixes for `{}`", words::file(file)),
        Work::Analysis(subject) => data(subject),
    }
}

fn beyond(limit: Limit) -> &'static str {
    match limit {
        Limit::RepeatingProcesses => {
            "how many more processes went wrong in the same ways: repeats are counted up to 1,024"
        }
        Limit::Processes => "what went wrong in some processes: cuwhy keeps 4,096 of them",
        Limit::Calls => {
            "some CUDA calls that failed or overran a buffer: cuwhy keeps 1,024 of each in a process"
        }
        Limit::Stacks => {
            "where some CUDA calls were made, and whether they failed: cuwhy keeps 65,535 different call stacks"
        }
        Limit::Libraries => {
            "the callers of CUDA and `malloc` in some libraries: cuwhy follows 2,048 in a process"
        }
        Limit::Blocks => {
            "accesses to some blocks through pointers in memory or in graphs: the table of bounds was full"
        }
        Limit::Pieces => {
            "the ends of some tensors, or other pieces of a pool: cuwhy has room for some tens of thousands at once"
        }
        Limit::Hazards => "more races and unset values: cuwhy keeps 256 in a process",
        Limit::MappedBlocks => {
            "the CPU's accesses beside some pinned and managed blocks, or after their release: the emulator fences 16,384 at once"
        }
        Limit::StaleArguments => {
            "more launches of unchecked kernels with a freed block: cuwhy looks into the first 8"
        }
    }
}

fn without_headers(file: &str, headers: &[String], functions: &[String]) -> Text {
    let file = words::file(file);
    let left_out = if functions.is_empty() {
        text!("whatever `{file}` takes from a header")
    } else {
        text!("{} in `{file}`", first_few(functions, Sort::Function))
    };
    let verb = if headers.len() == 1 { "was" } else { "were" };
    let help = missing_header_help(headers.first().map_or("", String::as_str));
    text!(
        "{left_out}, since {} {verb} not found; {help}",
        first_few(headers, Sort::File)
    )
}

fn first_few(names: &[String], sort: Sort) -> Text {
    const SHOWN: usize = 20;
    let mut items: Vec<_> = names
        .iter()
        .take(SHOWN)
        .map(|name| text!("`{}`", Text::of_sort(sort, name)))
        .collect();
    if names.len() > SHOWN {
        items.push(text!("{} more", names.len() - SHOWN));
    }
    list(items)
}

fn missing_header_help(header: &str) -> Text {
    const LIBRARIES: [&str; 5] = ["cublas", "cufft", "curand", "cusolver", "cusparse"];
    match LIBRARIES
        .iter()
        .find(|library| header.starts_with(*library))
    {
        Some(library) => text!(
            "install that part of the toolkit, as with `pip install nvidia-{library}`, or name its folder with `-I`"
        ),
        None => "name the header's folder with `-I`, or give `-p compile_commands.json`".into(),
    }
}
