//! Adds what only the host knows to races and unset values.

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_cuda::{Address, Bytes};
use cuwhy_debuginfo::demangle;
use cuwhy_evidence::{
    Block, Location, Place, Stack, StreamAccess, StreamActor, StreamRace, UnsetSource,
};

use super::observer::Observer;
use crate::ledger::{RawCall, RemoteLedger};
use crate::order::{Clash, WorkSide};

impl<'a> Observer<'a> {
    /// The call that the thread is in, and the ledger that it is from.
    pub(crate) fn raw_call(&self) -> Option<(RawCall, RemoteLedger<'a>)> {
        Some((self.current_call()?.call, self.ledger?))
    }

    /// A callback may have told another thread that its stream's work is done.
    pub(crate) fn has_untold_callback(&self) -> bool {
        self.ledger.is_some_and(|ledger| {
            ledger.field(std::mem::offset_of!(
                cuwhy_abi::ledger::Ledger,
                untold_callbacks
            )) != 0
        })
    }

    pub(crate) fn cpus_stack(&self) -> Stack {
        self.current_stack(0)
    }

    pub(crate) fn stack_of_call(&self, stack: u16) -> Stack {
        self.recorded_stack(stack)
    }

    /// The start and the stack of the live heap block that an address is in.
    pub(crate) fn heap_block_at(&self, address: u64) -> Option<(Address, u16)> {
        let block = self.ledger?.heap().live_containing(Address(address))?;
        Some((block.start, block.allocated))
    }

    fn device_stack(&self, stack: &Stack) -> Stack {
        Stack(
            stack
                .0
                .iter()
                .map(|frame| self.device_frame(frame, self.space.modules.first()))
                .collect(),
        )
    }

    pub(super) fn complete_source(&self, source: &mut UnsetSource) {
        // A fill may end in the middle of the number that is read.
        const WIDEST_NUMBER: u64 = 8;
        source.kernel = demangle(source.kernel.as_bytes());
        super::kernels::shorten_name(&mut source.object);
        if source.object.is_some() || source.place != Place::Unmapped {
            return;
        }
        source.place = self.device_place(source.address.0);
        let Place::Block { block, offset } = &source.place else {
            return;
        };
        if let Some((call, span)) = self.last_copy_to(block.start.0)
            && span.address == block.start
            && span.length < block.size
            && span.length.0 < offset.0 + WIDEST_NUMBER
        {
            source.short_fill = Some((call.into(), span.length.max(Bytes(1))));
        }
        source.allocated_for = self.own_caller(block);
    }

    /// The innermost line of a block's stack that is not also in the stack of some other block from the same helper.
    fn own_caller(&self, block: &Block) -> Option<Location> {
        let own: Vec<_> = block.allocated.user_locations().collect();
        let mut parting_depths = Vec::new();
        for holder in self.memory_holders(block.memory) {
            let mut pairs = holder.stack.user_locations().zip(&own);
            let depth = pairs.position(|(theirs, &ours)| theirs != ours);
            parting_depths.extend(depth.filter(|&depth| depth > 0));
        }
        Some(own[parting_depths.into_iter().min()?].clone())
    }

    /// For one that no kernel's fault holds.
    pub(crate) fn unset_source(&self, mut source: UnsetSource) -> UnsetSource {
        source.read = self.device_stack(&source.read);
        self.complete_source(&mut source);
        source
    }

    pub(crate) fn stream_access(&self, side: &WorkSide) -> StreamAccess {
        let work = &side.work;
        let handle = self.ledger.and_then(|ledger| ledger.handle(work.stream.0));
        StreamAccess {
            actor: match &work.actor {
                StreamActor::Kernel(name) => StreamActor::Kernel(demangle(name.as_bytes())),
                other => other.clone(),
            },
            writes: side.writes(),
            releases: work.releases,
            stack: self.recorded_stack(work.stack),
            in_kernel: self.device_stack(&side.touched().stack),
            stream: handle.map(|handle| self.recorded_stack(handle.created)),
        }
    }

    pub(crate) fn stream_race(&self, clash: &Clash) -> StreamRace {
        StreamRace {
            earlier: self.stream_access(&clash.earlier),
            later: self.stream_access(&clash.later),
            place: self.device_place(clash.address),
            is_within_a_graph: clash.is_within_a_graph,
        }
    }
}
