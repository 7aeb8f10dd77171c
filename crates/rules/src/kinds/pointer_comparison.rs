pub(super) const EXPLANATION: &str = "\
A pointer is tested for being less than zero, which it never is.

The test was probably meant for the index, or for the value that the pointer points to:

    if (cells + i < 0) return;                 // should be i < 0

An allocation that fails gives NULL: compare with that.";
