//! The pieces of work that a report can do without, if a bug in cuwhy makes one panic.

use cuwhy_evidence::{Gap, Work, contain};

#[derive(Clone, Copy)]
pub(crate) enum Analysis {
    Program,
    Libraries,
    Request,
    Crash,
    Stack,
    Lines,
    Variables,
    Call,
    History,
    Access,
    Pointer,
    StackUse,
    Heap,
    Exception,
    Circumstances,
    Following,
    Trail,
}

impl Analysis {
    /// These follow "not checked:".
    fn words(self) -> &'static str {
        match self {
            Self::Program => "what a program is made of",
            Self::Libraries => "the CUDA calls of some libraries",
            Self::Request => "a CUDA call or a kernel",
            Self::Crash => "the state of the thread that crashed",
            Self::Stack => "the calls on the stack",
            Self::Lines => "functions' names and lines",
            Self::Variables => "the values of variables",
            Self::Call => "the CUDA call that was in progress",
            Self::History => "earlier CUDA calls",
            Self::Access => "the instruction that crashed",
            Self::Pointer => "where the pointer came from",
            Self::StackUse => "the use of the stack",
            Self::Heap => "the C library's heap",
            Self::Exception => "the exception that was thrown",
            Self::Following => "how the CPU worked out its values",
            Self::Trail => "where the values behind a fault came from",
            Self::Circumstances => "the state of the process",
        }
    }

    /// If `work` panics, the gap says what was lost.
    pub(crate) fn attempt<T>(self, work: impl FnOnce() -> T) -> Result<T, Gap> {
        contain(Work::Analysis(self.words().into()), || {
            // The tests make each one fail in turn. A release build does not look.
            debug_assert!(
                std::env::var_os("CUWHY_BREAK").is_none_or(|words| words != self.words())
            );
            work()
        })
    }
}
