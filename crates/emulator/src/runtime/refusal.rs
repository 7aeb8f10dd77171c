//! The ways in which a call does not succeed.

use cuwhy_cuda::{Address, Error, Invocation, Unknown};

pub(super) enum CallRefusal {
    Error(Error),
    /// The real runtime would crash there.
    BadPointer {
        address: Address,
        writes: bool,
    },
    /// With a sentence that says what is not emulated.
    Unsupported(String),
    /// A library's own.
    Status(u32),
    /// It has been reported, and would have crashed the program or spoilt its results.
    Fatal,
}

pub(super) type Result<T = ()> = std::result::Result<T, CallRefusal>;

impl From<Error> for CallRefusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Unknown> for CallRefusal {
    fn from(unknown: Unknown) -> Self {
        match unknown {
            Unknown::Unreadable(address) if !address.is_null() => Self::BadPointer {
                address,
                writes: false,
            },
            // An array whose elements are unknown does not exist.
            Unknown::Unreadable(_) | Unknown::ArrayElement => Error::InvalidValue.into(),
        }
    }
}

pub(super) fn require(condition: bool, error: Error) -> Result {
    if condition { Ok(()) } else { Err(error.into()) }
}

pub(super) fn unsupported(sentence: impl Into<String>) -> CallRefusal {
    CallRefusal::Unsupported(sentence.into())
}

pub(super) fn unsupported_call(call: &Invocation) -> CallRefusal {
    unsupported(not_emulated(call.function.public_name()))
}

/// The sentence with which a call of this function ends the run.
pub fn not_emulated(function: &str) -> String {
    format!("`{function}` is not emulated")
}
