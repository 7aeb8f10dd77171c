use cuwhy_evidence::mistakes::{BytesAsLength, CountAsBytes};

use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Repair, Severity};

pub(super) const EXPLANATION: &str = "\
A size in bytes is used as a count of elements, or the reverse.

malloc, cudaMalloc, cudaMemcpy and cudaMemset count bytes. Arrays, `new` and std::vector count elements.

    cudaMemcpy(d_x, x, n, cudaMemcpyHostToDevice);     // should be n * sizeof(float)
    float *y = new float[n * sizeof(float)];           // should be n";

pub(super) fn word_bytes_as_length(sources: &Sources, facts: &BytesAsLength) -> Finding {
    let element = &facts.element;
    let message = text!(
        "a size in bytes is used as a length, which takes {} times the memory",
        element.size.0
    );
    let mut finding = Finding::unplaced(Kind::WrongUnit, message);
    let text = text!(
        "this counts elements of {}",
        quoted(element.name.as_deref(), "its type")
    );
    finding.blame(sources.label(Some(&facts.line), &[], text));
    // A vector is what an array of that length becomes when it is moved to the heap.
    finding.severity = if facts.is_for_a_vector {
        Severity::Advice
    } else {
        Severity::Warning
    };
    finding.helped("give the number of elements here, and keep the size in bytes for the calls that take bytes")
}

pub(super) fn word_count_as_bytes(sources: &Sources, facts: &CountAsBytes) -> Finding {
    let CountAsBytes { call, element } = facts;
    let message = text!(
        "`{}` counts bytes, and is given the number of elements",
        call.function
    );
    let mut finding = Finding::unplaced(Kind::WrongUnit, message);
    finding.blame(sources.call_label(
        call,
        text!("this covers 1/{} of the buffer", element.size.0),
    ));
    if let Some(element) = element.name.clone() {
        finding.repairs.push(Repair::ToBytes {
            function: call.function.clone(),
            element,
        });
    }
    finding
        .graded(Severity::Warning)
        .helped(words::TIMES_ELEMENT)
}
