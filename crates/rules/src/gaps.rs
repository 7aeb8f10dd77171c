//! Says what was not checked, and why.

use std::collections::BTreeMap;

use cuwhy_evidence::{Evidence, Gap, Limit, Source, Work};

use crate::Finding;
use crate::words::{list, plural};

const LISTED_KERNELS: u64 = 5;
const TIMINGS: &str = "timings, which are not a GPU's";
const LIBRARY_KERNELS: &str = ": a library's are run as they are";

pub(crate) fn not_checked(evidence: &Evidence, findings: &[Finding]) -> Vec<String> {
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
            sentences.push(format!("{kernels}: {reason}"));
        }
    }

    for (file, source) in &evidence.sources {
        let reason = match source {
            Source::Text(_) => continue,
            Source::Unreadable(why) => why,
            Source::Newer => "it is newer than the program, so its lines may have moved; rebuild",
        };
        let mut labels = findings.iter().flat_map(|finding| &finding.labels);
        if labels.any(|label| label.at.file == *file) {
            sentences.push(format!("the text of {file}: {reason}"));
        }
    }
    if evidence.was_emulated {
        sentences.push(TIMINGS.into());
    }
    sentences
}

fn of_libraries(libraries: &[&String]) -> String {
    format!(
        "the kernels of {}{LIBRARY_KERNELS}",
        list(libraries.iter().map(ToString::to_string))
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

pub(crate) fn sentence(gap: &Gap) -> String {
    const UNSEEN: &str = "CUDA calls and allocations in";
    match gap {
        Gap::StaticProgram(name) => format!("{UNSEEN} `{name}`: it is statically linked; link it without `-static`"),
        Gap::OtherCLibrary(name) => format!("{UNSEEN} `{name}`: it does not use glibc"),
        Gap::OutOfReach(name) => {
            format!("{UNSEEN} `{name}`: it is 32-bit, runs as another user or is in a container of its own")
        }
        Gap::LittleMemory(name) => format!("{UNSEEN} `{name}`: `ulimit -v` or `ulimit -d` leaves it under 512 MiB"),
        Gap::PrivilegedProgram(name) => {
            format!("anything in `{name}`: it is setuid or setgid, or has capabilities, so it ran untraced to keep its rights")
        }
        Gap::Sanitizer(name) => format!("heap blocks in `{name}`: they are left to its sanitizer, and so is all that follows its leak check"),
        Gap::OwnAllocator(name) => format!("heap blocks in `{name}`: it has a `malloc` of its own"),
        Gap::StrippedRuntime(name) => {
            format!(
                "CUDA runtime calls in `{name}`: it is stripped, so only those that reach the driver are seen; build it without `-s` or `strip`"
            )
        }
        Gap::NoDebugInfo(name) => {
            format!("lines and variables in `{name}`: it has no debug info; add `-g -lineinfo` to nvcc's flags")
        }
        Gap::NoLineInfo(name) => format!("lines in the kernels of `{name}`: add `-lineinfo` to nvcc's flags"),
        Gap::DamagedDebugInfo(name) => {
            format!("lines and variables in `{name}`: its debug info is cut off or damaged; build it again")
        }
        Gap::UnpatchedFunction(name) => format!("calls of `{name}`: its first instructions could not be moved"),
        Gap::UncheckedKernel { kernel, reason } => format!("kernel `{kernel}`: {reason}"),
        Gap::LibraryKernels(library) => of_libraries(&[library]),
        Gap::UnplannedLaunches => {
            "some launches: the driver would not describe their kernels, or there were over 8,000".into()
        }
        Gap::OldDriver => "what kernels do: that needs a driver for CUDA 12.5 or later".into(),
        Gap::KernelChecksOff => "what kernels do: `--no-kernel-checks` was given".into(),
        Gap::UndescribedCall(name) => {
            format!("what `{name}` did to memory: cuwhy does not follow that call")
        }
        Gap::NewerRuntime(version) => format!(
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
        Gap::PreviewedRaces => "races beyond a few blocks of each kernel or that depend on data, and unset GPU memory; `--deep` or `--emulate` finds those".into(),
        Gap::PartlyMirrored => "races that depend on data, and unset GPU memory, in and after launches that could not be run beside the GPU".into(),
        Gap::UncheckedStreams => "the order of streams after 500 calls, or where a library, a graph's event or another API may order them".into(),
        Gap::UncheckedCopies => {
            "some copies of stack or mapped memory: one call site used more buffers than cuwhy looks up".into()
        }
        Gap::CoreFile => "what came before the crash: a core file holds no CUDA calls, allocations or kernel faults, and its stack limit is taken to be this shell's; run the program under cuwhy for those".into(),
        Gap::CutOffCore => "part of the program's memory: the core file is cut off; check `ulimit -c` and the space on the disk".into(),
        Gap::ChangedLibrary(path) => format!("frames in {path}: it is missing here, or is not the build that ran"),
        Gap::UnknownPython => "Python's lines: cuwhy reads CPython 3.10 to 3.14, built with the global lock".into(),
        Gap::TorchAllocator => "the ends of single tensors: cuwhy can't follow this PyTorch's allocator, or it was reset to a checkpoint".into(),
        Gap::CupyAllocator => "the ends of single arrays: cuwhy can't follow this CuPy's memory pool".into(),
        Gap::AnnouncedPieces => "the ends of a pool's pieces: one was announced while another at its address had not been released".into(),
        Gap::StillRunning(name) => format!("the rest of `{name}`'s run: it outlived the command"),
        Gap::TouchingBlocks => "accesses just before a block that begins where another ends: a pointer to it may be meant as the other's end; try `--emulate`".into(),
        Gap::StaleBounds => "some launches of graphs: checking them meant waiting for other work on the GPU".into(),
        Gap::TracedByAnother(name) => format!("the rest of `{name}`'s run: the program traces it, and a process can have only one tracer"),
        Gap::LimitReached(limit) => beyond(*limit).into(),
        Gap::TooLongToFollow(function) => format!("the end of `{function}`, which is too long to follow"),
        Gap::BackwardGoto(function) => format!("`{function}`, which has a `goto` that goes back"),
        Gap::MissingHeaders { file, headers, functions } => without_headers(file, headers, functions),
        Gap::OwnFailure { work, failed_at } => format!("{}: a bug in cuwhy stopped that work ({failed_at}); please report it", lost(work)),
    }
}

fn lost(work: &Work) -> String {
    match work {
        Work::File(name) | Work::Function(name) => format!("`{name}`"),
        Work::Fixes(file) => format!("the fixes for `{file}`"),
        Work::Analysis(subject) => subject.clone(),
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

fn without_headers(file: &str, headers: &[String], functions: &[String]) -> String {
    let left_out = if functions.is_empty() {
        format!("whatever `{file}` takes from a header")
    } else {
        format!("{} in `{file}`", first_few(functions))
    };
    let verb = if headers.len() == 1 { "was" } else { "were" };
    let help = missing_header_help(headers.first().map_or("", String::as_str));
    format!(
        "{left_out}, since {} {verb} not found; {help}",
        first_few(headers)
    )
}

fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 20;
    let mut items: Vec<_> = names
        .iter()
        .take(SHOWN)
        .map(|name| format!("`{name}`"))
        .collect();
    if names.len() > SHOWN {
        items.push(format!("{} more", names.len() - SHOWN));
    }
    list(items)
}

fn missing_header_help(header: &str) -> String {
    const LIBRARIES: [&str; 5] = ["cublas", "cufft", "curand", "cusolver", "cusparse"];
    match LIBRARIES
        .iter()
        .find(|library| header.starts_with(*library))
    {
        Some(library) => format!(
            "install that part of the toolkit, as with `pip install nvidia-{library}`, or name its folder with `-I`"
        ),
        None => "name the header's folder with `-I`, or give `-p compile_commands.json`".into(),
    }
}
