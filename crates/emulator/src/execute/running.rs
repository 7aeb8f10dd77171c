//! A path that is running, with all that its operations may touch.

use cuwhy_evidence::{KernelFault, Object, Problem};

use super::frame::LanePath;
use super::local::LocalMemory;
use super::worker::{BlockState, OperationPlace, Worker};
use crate::lanes::RegisterRows;
use crate::regions::{AddressRegion, LocalPlace, in_own_block};
use crate::watch::WarpTaints;
use crate::window::ObjectWindow;

pub(super) struct RunningPath<'r, 'a> {
    pub worker: &'r mut Worker<'a>,
    pub block: &'r BlockState,
    /// The warp's number in the block.
    pub warp: u32,
    pub path: &'r mut LanePath<'a>,
    pub registers: RegisterRows<'r>,
    pub local: &'r LocalMemory,
    pub taints: &'r mut WarpTaints,
}

impl<'r> RunningPath<'r, '_> {
    /// The object that a generic address is in or near, as one lane sees it.
    #[inline(always)]
    pub(super) fn window(&mut self, address: u64, lane: usize) -> Option<ObjectWindow<'r>> {
        match AddressRegion::of(address) {
            AddressRegion::Shared => match self.block.rank_named_by(address) {
                None => self
                    .worker
                    .shared
                    .window(address, self.block.shared_words()),
                Some(rank) => self.neighbours_window(address, rank),
            },
            AddressRegion::Local => {
                let place = LocalPlace::of(address);
                let mut frames = self.path.frame.chain();
                let frame = frames.find(|frame| frame.depth == place.depth)?;
                frame.local_window(place.object, self.local.of(lane))
            }
            _ => self.worker.global_window(address, self.path.pc),
        }
    }

    #[cold]
    fn neighbours_window(&self, address: u64, rank: usize) -> Option<ObjectWindow<'r>> {
        let words = self.block.cluster.as_ref()?.memories.get(rank)?;
        let mut window = self.worker.shared.window(in_own_block(address), words)?;
        window.start += address - in_own_block(address);
        Some(window)
    }

    /// Describes the shared variable that an address is in or near.
    pub(super) fn shared_object(&self, address: u64) -> Option<Object> {
        let Some(rank) = self.block.rank_named_by(address) else {
            return self.worker.shared.object(address);
        };
        let mut object = self.worker.shared.object(in_own_block(address))?;
        object.start.0 = self.neighbours_window(address, rank)?.start;
        Some(object)
    }

    pub(super) fn place(&self) -> OperationPlace {
        OperationPlace::of(self.path)
    }

    /// A fault of one lane, in the operation that is running.
    pub(super) fn fault(&self, lane: usize, problem: Problem) -> Box<KernelFault> {
        let thread = self.worker.launch.thread_index(self.warp, lane);
        let stack = self.worker.launch.stack(self.path);
        self.worker.fault(self.block, thread, stack, problem)
    }
}
