//! Launches that no GPU takes.

use cuwhy_cuda::Bytes;
use cuwhy_evidence::Access;
use cuwhy_evidence::mistakes::{
    Actor, Dimensions, Handover, HostPointerOnDevice, LaunchSizes, MOST_SHARED, MOST_THREADS,
    PointerName, RefusedLaunch, Usage,
};

use super::facts;
use crate::evaluate::{Evaluator, Given, Number, Reliance};

fn dimensions(sizes: &[Number; 3]) -> Dimensions {
    sizes
        .each_ref()
        .map(|size| u32::try_from(size.constant()?).ok())
}

impl Evaluator<'_> {
    /// Returns whether a GPU may take it.
    pub(crate) fn check_launch(
        &mut self,
        given: &Given,
        grid: &[Number; 3],
        block: &[Number; 3],
        shared: Option<&Number>,
    ) -> bool {
        let sizes = LaunchSizes {
            grid: dimensions(grid),
            block: dimensions(block),
            dynamic_shared: facts::bytes(shared),
        };
        let Some(broken) = sizes.broken_limit(MOST_THREADS, MOST_SHARED, Bytes::ZERO) else {
            return true;
        };
        // Under a test that could not be decided, these sizes may never get here.
        if self.state.guard == 0 {
            let mistake = RefusedLaunch {
                kernel: given.call.name.to_string(),
                line: facts::line(given.at),
                sizes,
                broken,
            };
            self.report_relying(mistake, given.at, Reliance::Numbers);
        }
        false
    }

    /// For a kernel that is not followed, and is taken to use all its pointers.
    pub(crate) fn check_arguments(&mut self, given: &Given) {
        if self.thread.is_some() {
            return;
        }
        for (index, value) in given.values.iter().enumerate() {
            let Some(pointer) = value.pointer() else {
                continue;
            };
            if !self.is_out_of_the_gpus_reach(pointer.object) || given.pointee(index).is_none() {
                continue;
            }
            let argument = facts::name(&given.name(index));
            let usage = Usage {
                actor: Actor::Kernel(given.call.name.to_string()),
                access: Access::Unknown,
                pointer: argument
                    .clone()
                    .map_or(PointerName::Argument(index), PointerName::Written),
                line: None,
                handover: Some(Handover::Launch {
                    line: facts::line(given.at),
                    argument,
                }),
            };
            self.report(
                HostPointerOnDevice {
                    usage,
                    buffer: self.buffer(pointer.object),
                },
                given.at,
            );
        }
    }
}
