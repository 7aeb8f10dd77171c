//! One kind of finding a file: its `explain` text, and the rules that give it.

pub(crate) mod bad_argument;
pub(crate) mod barrier_deadlock;
pub(crate) mod copy_direction;
pub(crate) mod copy_overrun;
pub(crate) mod device_assert;
pub(crate) mod device_pointer_on_host;
pub(crate) mod device_stack_overflow;
pub(crate) mod device_symbol_on_host;
pub(crate) mod division_by_zero;
pub(crate) mod double_free;
pub(crate) mod host_assert;
pub(crate) mod host_out_of_bounds;
pub(crate) mod host_pointer_on_device;
pub(crate) mod ignored_failure;
pub(crate) mod interrupted;
pub(crate) mod invalid_launch;
pub(crate) mod kernel_out_of_bounds;
pub(crate) mod misaligned_access;
pub(crate) mod mismatched_free;
pub(crate) mod null_pointer;
pub(crate) mod pointer_comparison;
pub(crate) mod runaway_recursion;
pub(crate) mod size_overflow;
pub(crate) mod stack_overflow;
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

use serde::{Deserialize, Serialize};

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
