pub(super) const EXPLANATION: &str = "\
The results of some CUDA calls are never looked at.

This is advice, and does not fail a check. CUDA never stops a program: a call that fails returns an error and does
nothing, and the program goes wrong somewhere else.

`cuwhy explain ignored-failure` has a macro that tests each call.";
