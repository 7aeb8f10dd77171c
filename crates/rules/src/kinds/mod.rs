//! One kind of finding a file: its `explain` text, its wording, and the rules that find it in a run.
//!
//! This file lists them: the kinds, the order in which the rules are asked, and which function words
//! each mistake that `cuwhy check` hands in.

pub(crate) mod bad_argument;
pub(crate) mod barrier_deadlock;
pub(crate) mod barrier_misuse;
pub(crate) mod copy_direction;
pub(crate) mod copy_overrun;
pub(crate) mod data_race;
pub(crate) mod device_assert;
pub(crate) mod device_pointer_on_host;
pub(crate) mod device_stack_overflow;
pub(crate) mod device_symbol_on_host;
pub(crate) mod division_by_zero;
pub(crate) mod double_free;
pub(crate) mod failed_call;
pub(crate) mod host_assert;
pub(crate) mod host_out_of_bounds;
pub(crate) mod host_pointer_on_device;
pub(crate) mod ignored_failure;
pub(crate) mod interrupted;
pub(crate) mod invalid_launch;
pub(crate) mod kernel_out_of_bounds;
pub(crate) mod misaligned_access;
pub(crate) mod mismatched_free;
pub(crate) mod not_a_number;
pub(crate) mod null_pointer;
pub(crate) mod out_of_memory;
pub(crate) mod pointer_comparison;
pub(crate) mod runaway_recursion;
pub(crate) mod size_overflow;
pub(crate) mod stack_overflow;
pub(crate) mod stream_race;
pub(crate) mod syntax_error;
pub(crate) mod teardown_order;
pub(crate) mod timeout;
pub(crate) mod uncaught_exception;
pub(crate) mod unchecked_call;
pub(crate) mod unchecked_kernel;
pub(crate) mod unexplained_crash;
pub(crate) mod uninitialized_pointer;
pub(crate) mod uninitialized_value;
pub(crate) mod use_after_fork;
pub(crate) mod use_after_free;
pub(crate) mod wrong_side_vtable;
pub(crate) mod wrong_unit;

use std::fmt;

use cuwhy_evidence::mistakes::Mistake;
use cuwhy_evidence::{Call, Crash, Failure, StrayAccess};
use serde::{Deserialize, Serialize};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::source::Sources;
use crate::{Finding, library_calls, lost_allocation, overrun, samplers};

/// Defines [`Kind`] from each kind's variant, its name for users, and the file that explains it.
macro_rules! kinds {
    ($($variant:ident = $name:literal in $file:ident,)*) => {
        /// What sort of mistake a finding is about. It is saved as its name.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum Kind {
            $($variant,)*
            /// From a report that a later cuwhy saved.
            Unknown(String),
        }

        impl Kind {
            /// In the order in which `cuwhy explain` lists them.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Unknown(name) => name,
                }
            }

            /// One line of summary, then paragraphs.
            pub fn explanation(&self) -> &'static str {
                match self {
                    $(Self::$variant => $file::EXPLANATION,)*
                    Self::Unknown(_) => "A kind of finding that this cuwhy does not know.",
                }
            }
        }
    };
}

kinds! {
    StackOverflow = "stack-overflow" in stack_overflow,
    RunawayRecursion = "runaway-recursion" in runaway_recursion,
    IgnoredFailure = "ignored-failure" in ignored_failure,
    FailedCall = "failed-call" in failed_call,
    OutOfMemory = "out-of-memory" in out_of_memory,
    DevicePointerOnHost = "device-pointer-on-host" in device_pointer_on_host,
    UninitializedPointer = "uninitialized-pointer" in uninitialized_pointer,
    NullPointer = "null-pointer" in null_pointer,
    MismatchedFree = "mismatched-free" in mismatched_free,
    CopyOverrun = "copy-overrun" in copy_overrun,
    DivisionByZero = "division-by-zero" in division_by_zero,
    UseAfterFree = "use-after-free" in use_after_free,
    BadArgument = "bad-argument" in bad_argument,
    CopyDirection = "copy-direction" in copy_direction,
    DoubleFree = "double-free" in double_free,
    HostAssert = "host-assert" in host_assert,
    HostOutOfBounds = "host-out-of-bounds" in host_out_of_bounds,
    SizeOverflow = "size-overflow" in size_overflow,
    TeardownOrder = "teardown-order" in teardown_order,
    UncaughtException = "uncaught-exception" in uncaught_exception,
    UseAfterFork = "use-after-fork" in use_after_fork,
    WrongSideVtable = "wrong-side-vtable" in wrong_side_vtable,
    InvalidLaunch = "invalid-launch" in invalid_launch,
    KernelOutOfBounds = "kernel-out-of-bounds" in kernel_out_of_bounds,
    HostPointerOnDevice = "host-pointer-on-device" in host_pointer_on_device,
    DeviceSymbolOnHost = "device-symbol-on-host" in device_symbol_on_host,
    MisalignedAccess = "misaligned-access" in misaligned_access,
    DeviceStackOverflow = "device-stack-overflow" in device_stack_overflow,
    DeviceAssert = "device-assert" in device_assert,
    BarrierDeadlock = "barrier-deadlock" in barrier_deadlock,
    BarrierMisuse = "barrier-misuse" in barrier_misuse,
    DataRace = "data-race" in data_race,
    StreamRace = "stream-race" in stream_race,
    NotANumber = "not-a-number" in not_a_number,
    Interrupted = "interrupted" in interrupted,
    Timeout = "timeout" in timeout,
    UncheckedKernel = "unchecked-kernel" in unchecked_kernel,
    UninitializedValue = "uninitialized-value" in uninitialized_value,
    WrongUnit = "wrong-unit" in wrong_unit,
    PointerComparison = "pointer-comparison" in pointer_comparison,
    UncheckedCall = "unchecked-call" in unchecked_call,
    SyntaxError = "syntax-error" in syntax_error,
    UnexplainedCrash = "unexplained-crash" in unexplained_crash,
}

/// What `--allow` can let a kernel get past.
pub(crate) const KERNEL_ACCESS_KINDS: [Kind; 6] = [
    Kind::KernelOutOfBounds,
    Kind::UseAfterFree,
    Kind::NullPointer,
    Kind::HostPointerOnDevice,
    Kind::DeviceSymbolOnHost,
    Kind::MisalignedAccess,
];

type RunRule<Subject> = fn(&RunContext, &Subject) -> Option<Finding>;

/// In each list, the first rule that has something to say explains the incident.
pub(crate) struct Rules {
    pub crash: &'static [RunRule<Crash>],
    /// For a call that was seen to be wrong before it ran.
    pub misuse: &'static [RunRule<Call>],
    pub stray: &'static [RunRule<StrayAccess>],
    pub failure: &'static [RunRule<Failure>],
    pub kernel: &'static [fn(&Scene) -> Option<Finding>],
}

pub(crate) const RULES: Rules = Rules {
    crash: &[
        runaway_recursion::explain,
        stack_overflow::explain,
        teardown_order::explain,
        use_after_fork::explain,
        size_overflow::explain,
        ignored_failure::explain,
        double_free::explain,
        mismatched_free::explain,
        host_out_of_bounds::after_damage,
        bad_argument::explain,
        use_after_free::explain,
        copy_direction::explain,
        wrong_side_vtable::explain,
        device_symbol_on_host::explain,
        host_out_of_bounds::explain,
        device_pointer_on_host::explain,
        copy_overrun::explain,
        lost_allocation::explain,
        uninitialized_pointer::explain,
        null_pointer::explain,
        division_by_zero::explain,
        uncaught_exception::explain,
        host_assert::explain,
    ],
    misuse: &[
        library_calls::before_call,
        mismatched_free::before_call,
        use_after_free::before_call,
        copy_overrun::before_call,
    ],
    stray: &[
        use_after_free::stray,
        copy_overrun::stray,
        host_out_of_bounds::stray,
    ],
    failure: &[
        use_after_fork::rejected,
        teardown_order::rejected,
        size_overflow::rejected,
        bad_argument::rejected,
        uninitialized_pointer::rejected,
        mismatched_free::rejected,
        double_free::rejected,
        use_after_free::rejected,
        device_symbol_on_host::rejected,
        copy_direction::rejected,
        copy_overrun::rejected,
        invalid_launch::rejected,
        lost_allocation::rejected,
        null_pointer::rejected,
        out_of_memory::rejected,
        bad_argument::refused,
        failed_call::rejected,
    ],
    kernel: &[
        unchecked_kernel::in_kernel,
        device_assert::in_kernel,
        device_stack_overflow::in_kernel,
        barrier_deadlock::in_kernel,
        barrier_misuse::in_kernel,
        data_race::in_kernel,
        not_a_number::in_kernel,
        uninitialized_value::in_kernel,
        interrupted::in_kernel,
        samplers::in_kernel,
        bad_argument::on_another_gpu,
        mismatched_free::in_kernel,
        double_free::in_kernel,
        ignored_failure::in_kernel,
        lost_allocation::in_kernel,
        null_pointer::in_kernel,
        use_after_free::in_kernel,
        device_symbol_on_host::in_kernel,
        host_pointer_on_device::in_kernel,
        misaligned_access::in_kernel,
        kernel_out_of_bounds::in_kernel,
    ],
};

/// Words a mistake that `cuwhy check` has found, with the function that a run's rule uses for it.
pub(crate) fn word_prediction(sources: &Sources, mistake: &Mistake) -> Finding {
    match mistake {
        Mistake::BytesAsLength(facts) => wrong_unit::word_bytes_as_length(sources, facts),
        Mistake::CopyOverrun(facts) => copy_overrun::word(sources, facts),
        Mistake::CountAsBytes(facts) => wrong_unit::word_count_as_bytes(sources, facts),
        Mistake::DevicePointerOnHost(facts) => device_pointer_on_host::word(sources, facts),
        Mistake::DoubleFree(facts) => double_free::word(sources, facts),
        Mistake::FlatBlockAsRows(facts) => uninitialized_pointer::word_flat_block(sources, facts),
        Mistake::FullStack(facts) => stack_overflow::word(sources, facts),
        Mistake::GrowingArray(facts) => stack_overflow::word_growing_array(sources, facts),
        Mistake::HostPointerOnDevice(facts) => host_pointer_on_device::word(sources, facts),
        Mistake::KernelsWithoutPtx(facts) => unchecked_kernel::word_missing_ptx(facts),
        Mistake::LostAllocation(facts) => lost_allocation::word(sources, facts),
        Mistake::MissingAmpersand(facts) => bad_argument::word_missing_ampersand(sources, facts),
        Mistake::NoSharedMemory(facts) => invalid_launch::word_no_shared_memory(sources, facts),
        Mistake::NotABlock(facts) => mismatched_free::word_not_a_block(sources, facts),
        Mistake::NullPointer(facts) => null_pointer::word(sources, facts),
        Mistake::OutOfBounds(facts) => overrun::word(sources, facts),
        Mistake::OverwrittenHostPointer(facts) => {
            device_pointer_on_host::word_overwritten(sources, facts)
        }
        Mistake::PointerComparison(facts) => pointer_comparison::word(sources, facts),
        Mistake::PointerCopied(facts) => copy_overrun::word_pointer_copied(sources, facts),
        Mistake::RefusedLaunch(facts) => invalid_launch::word(sources, facts),
        Mistake::SymbolOnHost(facts) => device_symbol_on_host::word(sources, facts),
        Mistake::UncheckedCall(facts) => unchecked_call::word_one(sources, facts),
        Mistake::UncheckedCalls(facts) => unchecked_call::word_all(sources, facts),
        Mistake::Unparsed(facts) => syntax_error::word(sources, facts),
        Mistake::UnsetPointer(facts) => uninitialized_pointer::word_unset(sources, facts),
        Mistake::UnsetUpload(facts) => uninitialized_value::word_upload(sources, facts),
        Mistake::UnsetValue(facts) => uninitialized_value::word_use(sources, facts),
        Mistake::UseAfterFree(facts) => use_after_free::word(sources, facts),
        Mistake::WideFill(facts) => bad_argument::word_wide_fill(sources, facts),
        Mistake::WrongDirection(facts) => copy_direction::word(sources, facts),
        Mistake::WrongRelease(facts) => mismatched_free::word_wrong_release(sources, facts),
    }
}

impl Kind {
    pub fn summary(&self) -> &'static str {
        self.explanation().lines().next().unwrap_or_default()
    }

    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown(_))
    }

    /// For a name that the user has typed, which must be a known one.
    pub fn named(name: &str) -> Result<Self, String> {
        let kind = Self::from(name.to_owned());
        if kind.is_known() {
            return Ok(kind);
        }
        let names: Vec<_> = Self::ALL.iter().map(Self::as_str).collect();
        let names = names.join(", ");
        Err(format!("no kind is named `{name}`; there are {names}"))
    }
}

impl Default for Kind {
    fn default() -> Self {
        Self::Unknown(String::new())
    }
}

impl From<String> for Kind {
    fn from(name: String) -> Self {
        match Self::ALL.iter().find(|kind| kind.as_str() == name) {
            Some(kind) => kind.clone(),
            None => Self::Unknown(name),
        }
    }
}

impl From<Kind> for String {
    fn from(kind: Kind) -> Self {
        kind.as_str().into()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}
