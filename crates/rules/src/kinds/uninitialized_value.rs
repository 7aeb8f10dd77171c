use cuwhy_evidence::mistakes::{BufferHome, Certainty, Filled, UnsetUpload, UnsetValue};
use cuwhy_evidence::{Memory, ObjectKind};

use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Repair, Severity};

pub(super) const EXPLANATION: &str = "\
A variable or a buffer is read before anything is stored in it.

Local variables, and memory from malloc and cudaMalloc, start with whatever was there before. That is often zero, so
the program seems to work until one day it does not.

    float sum;                                 // should be float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];

Set a buffer that a kernel adds to with cudaMemset first, and fill all of a buffer that is uploaded.";

pub(super) fn word_use(sources: &Sources, facts: &UnsetValue) -> Finding {
    let UnsetValue { name, buffer, .. } = facts;
    let owner = quoted(buffer.name.as_deref(), "a block");
    let message = match facts.filled {
        Filled::UnsetVariable => format!("`{name}` is used before it is given a value"),
        Filled::Nothing => format!("`{name}` is read, but nothing has been stored in {owner}"),
        Filled::Part(_) => format!("`{name}` is read, but not all has been filled in {owner}"),
    };
    let mut finding = Finding::unplaced(Kind::UninitializedValue, message);
    if facts.certainty == Certainty::Probable {
        finding.severity = Severity::Warning;
    }
    if facts.filled != Filled::UnsetVariable {
        finding.blame(sources.made_here(buffer));
        finding.advise(match buffer.home {
            BufferHome::Block {
                memory: Memory::Device,
                ..
            } => "copy to it first, or clear it with `cudaMemset`",
            _ => "fill all of it first",
        });
    } else {
        finding.blame(sources.buffer_label(buffer, "it starts with whatever was in memory"));
        if buffer.home == BufferHome::OfKernel(ObjectKind::Shared) {
            finding.advise("let one thread set it, and then call `__syncthreads()`");
        } else {
            finding.advise("give it a first value");
            if buffer.name.as_ref() == Some(name) {
                finding
                    .repairs
                    .push(Repair::replace(name, &format!("{name} = 0")));
            }
        }
    }
    finding.mark(sources.label(Some(&facts.line), &[name], "used here"));
    finding
}

pub(super) fn word_upload(sources: &Sources, facts: &UnsetUpload) -> Finding {
    let state = match (facts.filled, facts.length) {
        (Filled::Part(Some(filled)), Some(length)) => {
            format!(
                "only the first {} of {} have been filled",
                words::bytes(filled),
                words::bytes(length)
            )
        }
        (Filled::Part(_), _) => "only its first part has been filled".into(),
        _ => "nothing has been stored in it".into(),
    };
    let subject = quoted(facts.buffer.name.as_deref(), "a block");
    let message = format!("{subject} is copied to the GPU, but {state}");
    let mut finding = Finding::unplaced(Kind::UninitializedValue, message);
    finding.blame(sources.made_here(&facts.buffer));
    let pointer = facts.pointer.as_deref().unwrap_or_default();
    finding.mark(sources.label(Some(&facts.line), &[pointer], "copied here"));
    finding
        .graded(Severity::Warning)
        .helped("fill all of it first")
}
