//! Makes a checked copy behave as its original would in one launch, or finds that it can't.

use super::driver;
use super::quiet::{self, Patience};
use cuwhy_abi::kernels::Import::*;
use cuwhy_abi::kernels::Obstacle;

/// `CUfunction_attribute`
#[derive(Clone, Copy)]
pub(super) enum Attribute {
    MostThreads = 0,
    StaticShared = 1,
    LocalBytes = 3,
    Registers = 4,
    PtxArchitecture = 5,
    DynamicShared = 8,
    SharedCarveout = 9,
    ClusterWidth = 11,
    ClusterHeight = 12,
    ClusterDepth = 13,
    LargeClusters = 14,
    ClusterScheduling = 15,
}

/// Those that a program can set, at any time.
const SETTABLE: [Attribute; 7] = [
    Attribute::DynamicShared,
    Attribute::SharedCarveout,
    Attribute::LargeClusters,
    Attribute::ClusterWidth,
    Attribute::ClusterHeight,
    Attribute::ClusterDepth,
    Attribute::ClusterScheduling,
];

impl Attribute {
    pub(super) fn of(self, function: u64) -> Option<u64> {
        driver::get(FuncGetAttribute, &[self as u64, function])
    }
}

/// Two `CUfunction`s.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub original: u64,
    pub copy: u64,
}

impl Pair {
    pub(super) fn match_attributes(self) -> Result<(), Obstacle> {
        for attribute in SETTABLE {
            if let Some(wanted) = attribute.of(self.original)
                && attribute.of(self.copy) != Some(wanted)
            {
                driver::call(FuncSetAttribute, &[self.copy, attribute as u64, wanted])
                    .ok_or(Obstacle::Attributes)?;
            }
        }
        Ok(())
    }

    /// Blocks that wait for each other hang unless as many of them run at once as the program counted on.
    pub(super) fn match_residency(self, threads: u64, dynamic_shared: u64) -> Result<(), Obstacle> {
        let resident = |function| {
            driver::get(
                OccupancyMaxActiveBlocksPerMultiprocessor,
                &[function, threads, dynamic_shared],
            )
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
        const STACK_SIZE: u64 = 0;
        let limit = driver::get(CtxGetLimit, &[STACK_SIZE]).ok_or(Obstacle::Resources)?;
        let needed = Attribute::LocalBytes
            .of(self.copy)
            .ok_or(Obstacle::Resources)?;
        // In the second case the original's launch would wait too.
        if needed <= limit || Attribute::LocalBytes.of(self.original) > Some(limit) {
            return Ok(());
        }
        if quiet::is_any_capturing() {
            return Err(Obstacle::BusyDevice);
        }
        let enlarged = quiet::when_idle(patience(), || {
            driver::call(CtxSetLimit, &[STACK_SIZE, needed])
        });
        enlarged
            .ok_or(Obstacle::BusyDevice)?
            .ok_or(Obstacle::Resources)
    }
}
