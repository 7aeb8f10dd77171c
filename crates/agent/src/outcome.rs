//! What a function of CUDA's returned.

use cuwhy_cuda::Error;

/// The whole register, since a few functions return something else than a status.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Outcome(pub u64);

impl Outcome {
    pub(crate) const SUCCESS: Self = Self(0);

    pub(crate) const fn failure(error: Error) -> Self {
        Self(error.code() as u64)
    }

    pub(crate) fn status(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn is_success(self) -> bool {
        self.status() == 0
    }

    pub(crate) fn error(self) -> Option<Error> {
        Error::of_status(self.status())
    }
}
