//! Makes a checked copy behave as its original would in one launch, or finds that it can't.

use cuwhy_abi::Word;
use cuwhy_abi::kernels::Obstacle;
use cuwhy_cuda::effect::LaunchShape;
use cuwhy_cuda::{Bytes, KernelHandle};

use super::driver::{self, KernelAttribute};
use super::quiet::{self, Patience};

/// Those that a program can set, at any time.
const SETTABLE: [KernelAttribute; 7] = [
    KernelAttribute::DynamicShared,
    KernelAttribute::SharedCarveout,
    KernelAttribute::LargeClusters,
    KernelAttribute::ClusterWidth,
    KernelAttribute::ClusterHeight,
    KernelAttribute::ClusterDepth,
    KernelAttribute::ClusterScheduling,
];

/// Counts the calls that may have changed a kernel's attributes, or the stacks' size.
static SETTINGS: Word = Word::zero();

pub(crate) fn settings_have_changed() {
    SETTINGS.bump();
}

/// While this stays the same, so do a copy's attributes and its room on the stack. Asking the driver about those
/// takes half as long as a launch.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Likeness {
    copy: KernelHandle,
    settings: u64,
    dynamic_shared: Bytes,
}

impl Likeness {
    pub(super) const UNKNOWN: Self = Self {
        copy: KernelHandle(0),
        settings: 0,
        dynamic_shared: Bytes::ZERO,
    };

    pub(super) fn now(copy: KernelHandle, shape: &LaunchShape) -> Self {
        Self {
            copy,
            settings: SETTINGS.get(),
            dynamic_shared: shape.dynamic_shared,
        }
    }
}

/// Two `CUfunction`s.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub original: KernelHandle,
    pub copy: KernelHandle,
}

impl Pair {
    pub(super) fn match_attributes(self) -> Result<(), Obstacle> {
        for attribute in SETTABLE {
            if let Some(wanted) = attribute.of(self.original)
                && attribute.of(self.copy) != Some(wanted)
            {
                attribute
                    .set(self.copy, wanted)
                    .ok_or(Obstacle::Attributes)?;
            }
        }
        Ok(())
    }

    /// Blocks that wait for each other hang unless as many of them run at once as the program counted on.
    pub(super) fn match_residency(self, shape: &LaunchShape) -> Result<(), Obstacle> {
        let resident = |function| {
            driver::resident_blocks(function, shape.threads_per_block(), shape.dynamic_shared)
        };
        match (resident(self.original), resident(self.copy)) {
            (Some(original), Some(copy)) if copy >= original => Ok(()),
            _ => Err(Obstacle::Residency),
        }
    }

    /// A launch that needs larger stacks than the context has waits until the GPU is idle.
    pub(super) fn make_room_for_the_stack(
        self,
        patience: impl FnOnce() -> Patience,
    ) -> Result<(), Obstacle> {
        let stack_of = |function| {
            KernelAttribute::LocalBytes
                .of(function)
                .map(|size| Bytes(size.into()))
        };
        let limit = driver::stack_limit().ok_or(Obstacle::Resources)?;
        let needed = stack_of(self.copy).ok_or(Obstacle::Resources)?;
        // In the second case the original's launch would wait too.
        if needed <= limit || stack_of(self.original) > Some(limit) {
            return Ok(());
        }
        if quiet::is_any_capturing() {
            return Err(Obstacle::BusyDevice);
        }
        match quiet::when_idle(patience(), || driver::set_stack_limit(needed)) {
            Some(Some(())) => Ok(()),
            Some(None) => Err(Obstacle::Resources),
            None => Err(Obstacle::BusyDevice),
        }
    }
}
