//! The releases of CUDA's runtime. Signatures and struct layouts change only from one major release to the next.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// 11.8 is the oldest that is tested.
    Cuda11,
    Cuda12,
    Cuda13,
}

impl Release {
    pub const ALL: [Self; 3] = [Self::Cuda11, Self::Cuda12, Self::Cuda13];
    pub const LATEST: Self = Self::Cuda13;

    /// From a number as `cudaRuntimeGetVersion` gives it, such as 12010 for 12.1. `None` for a later release than
    /// is described here, whose functions may have changed.
    pub const fn of_version(version: u32) -> Option<Self> {
        match version / 1000 {
            ..=11 => Some(Self::Cuda11),
            12 => Some(Self::Cuda12),
            13 => Some(Self::Cuda13),
            _ => None,
        }
    }
}

/// The releases in which a function or a field is as it is described.
#[derive(Clone, Copy, Debug)]
pub struct Releases {
    first: Release,
    last: Release,
}

impl Releases {
    pub(crate) const ALL: Self = Self::since(Release::Cuda11);

    pub(crate) const fn since(first: Release) -> Self {
        Self {
            first,
            last: Release::LATEST,
        }
    }

    pub(crate) const fn until(last: Release) -> Self {
        Self {
            first: Release::Cuda11,
            last,
        }
    }

    pub fn contains(self, release: Release) -> bool {
        (self.first..=self.last).contains(&release)
    }
}
