use cuwhy_evidence::mistakes::PointerComparison;

use crate::source::Sources;
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
A pointer is tested for being less than zero, which it never is.

The test was probably meant for the index, or for the value that the pointer points to:

    if (cells + i < 0) return;                 // should be i < 0

An allocation that fails gives NULL: compare with that.";

pub(super) fn word(sources: &Sources, facts: &PointerComparison) -> Finding {
    let message = "a pointer is compared with 0 as if it could be negative";
    let mut finding = Finding::unplaced(Kind::PointerComparison, message.into());
    let text = "no address is below 0, so this test always gives the same answer";
    finding.blame(sources.label(Some(&facts.line), &[], text));
    finding.helped(
        "test the index, or the value that it points to; to test for no pointer, write `== NULL`",
    )
}
