//! Says what was not checked, and why.

use cuwhy_evidence::{Evidence, Gap, Source};

use crate::Finding;

pub(crate) fn not_checked(evidence: &Evidence, findings: &[Finding]) -> Vec<String> {
    // Missing lines matter only where there is something to point at.
    let matters = |gap: &&Gap| !findings.is_empty() || !matches!(gap, Gap::NoDebugInfo(_) | Gap::DamagedDebugInfo(_));
    let mut sentences: Vec<_> = evidence.gaps.iter().filter(matters).map(sentence).collect();
    let is_shown = |file: &str| findings.iter().flat_map(|finding| &finding.labels).any(|label| label.at.file == file);
    sentences.extend(evidence.sources.iter().filter(|(file, _)| is_shown(file)).filter_map(
        |(file, source)| match source {
            Source::Text(_) => None,
            Source::Unreadable(why) => Some(format!("the text of {file}: {why}")),
            Source::Newer => {
                Some(format!("the text of {file}: it is newer than the program, so its lines may have moved; rebuild"))
            }
        },
    ));
    if evidence.was_emulated {
        sentences.push("races, missing synchronisation and uninitialised reads; and timings are not a GPU's".into());
    } else if evidence.totals.launches > 0 {
        sentences.push("what kernels do on the GPU".into());
    }
    sentences
}

fn sentence(gap: &Gap) -> String {
    const UNSEEN: &str = "CUDA calls and allocations in";
    match gap {
        Gap::StaticProgram(name) => format!("{UNSEEN} `{name}`: it is statically linked; link it without `-static`"),
        Gap::OtherCLibrary(name) => format!("{UNSEEN} `{name}`: it does not use glibc"),
        Gap::OutOfReach(name) => {
            format!("{UNSEEN} `{name}`: it is 32-bit, runs as another user or is in a container of its own")
        }
        Gap::PrivilegedProgram(name) => {
            format!("anything in `{name}`: it is setuid or setgid, so it ran untraced to keep its rights")
        }
        Gap::Sanitizer(name) => format!(
            "heap blocks in `{name}`: they are left to its sanitizer, whose leak check is off while it is traced"
        ),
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
        Gap::UncheckedCopies => {
            "some copies of stack or mapped memory: one call site used more buffers than cuwhy looks up".into()
        }
        Gap::StillRunning(name) => format!("the rest of `{name}`'s run: it outlived the command"),
    }
}
