//! The driver's function that the program called.

use cuwhy_cuda::Arguments;

use crate::outcome::Outcome;

/// It may be called with other arguments than the program's, and more than once.
pub(crate) type Original<'a> = &'a dyn Fn(&Arguments) -> Outcome;
