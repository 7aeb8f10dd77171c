//! What a launch was given, and what it wrote.

use std::rc::Rc;

use cuwhy_debuginfo::operator::low_bytes;
use cuwhy_evidence::{Address, Launch, Parameter};
use rustc_hash::FxHashMap;

use super::memory::Reading;
use super::{Inquiry, KernelSource, Reader};
use crate::graph::{Graph, Making, NodeId};
use crate::history::{Deed, MovedContent, SeenLaunch, SizedBlock};
use crate::host::Recalled;
use crate::kernel::{self, Held, KernelCode, LaunchValues, Stored};

/// So many earlier launches are searched for the one that wrote a value.
const EARLIER_LAUNCHES: usize = 12;
/// So much of each parameter is followed.
const PARAMETER_BYTES: u64 = 1024;

/// Where the CPU still has what it uploaded.
#[derive(Clone, Copy)]
struct Mirror {
    on_gpu: u64,
    on_cpu: u64,
    bytes: u64,
}

fn given_bytes(parameter: &Parameter, offset: u64, width: u8) -> Option<u64> {
    let first = parameter.value.to_le_bytes();
    let known = if parameter.bytes.is_empty() {
        &first[..]
    } else {
        &parameter.bytes
    };
    let mut bytes = [0; 8];
    bytes[..width.into()]
        .copy_from_slice(known.get(offset as usize..offset as usize + usize::from(width))?);
    Some(u64::from_le_bytes(bytes))
}

impl<'a> Inquiry<'a> {
    pub(super) fn load_kernel(&mut self, name: &str) -> Option<usize> {
        let modules = self.kernels?.modules_with(name);
        self.code
            .load(&modules, name, &mut self.follower.record.graph.formulas)
    }

    /// Those that had been allocated by then and not released, newest first.
    pub(crate) fn live_blocks(&self, time: NodeId) -> Vec<SizedBlock> {
        const BLOCK_LIMIT: usize = 512;
        let mut gone = rustc_hash::FxHashSet::default();
        let mut blocks = Vec::new();
        for (index, call) in self.history().calls_before(time) {
            if let Some(block) = self.history().block_of_call(self.graph(), index)
                && gone.insert(block.start)
            {
                blocks.push(block);
            }
            match call.deed {
                Deed::Release { pointer } => gone.extend(self.value(pointer)),
                Deed::Allocate { resized, .. } => gone.extend(resized),
                _ => {}
            }
        }
        blocks.truncate(BLOCK_LIMIT);
        blocks
    }

    /// The followed call that made a launch, or else the latest that the same code made.
    pub(super) fn call_of_launch(&mut self, launch: &Launch) -> Option<usize> {
        let is_its_call = |this: &Self, index: usize| {
            let call = &this.history().calls[index];
            matches!(call.deed, Deed::Launch(_)) && this.has_stack(call.at, &launch.stack)
        };
        if let Some(Recalled::Call(index)) = self.present(None)
            && is_its_call(self, index)
        {
            return Some(index);
        }
        let mut best = None;
        let mut fewest_differences = usize::MAX;
        for index in (0..self.followed_calls).rev() {
            if is_its_call(self, index) {
                let differences = self.differences(index, launch);
                if differences < fewest_differences {
                    (best, fewest_differences) = (Some(index), differences);
                }
            }
        }
        best
    }

    pub(super) fn present(&mut self, address: Option<u64>) -> Option<Recalled> {
        let around = self.around;
        self.follower.present(
            around.thread(),
            around.space(),
            around.machine_frames(),
            address,
        )
    }

    fn differences(&mut self, index: usize, launch: &Launch) -> usize {
        let (at, Deed::Launch(seen)) = (
            self.history().calls[index].at,
            self.history().calls[index].deed,
        ) else {
            return usize::MAX;
        };
        let sizes = seen.shape.iter().zip(shape_of(launch));
        let mut count = sizes
            .filter(|&(&node, size)| self.value(node) != Some(size))
            .count();
        for (number, parameter) in launch.parameters.iter().enumerate() {
            let width = parameter.size.min(4) as u8;
            let address = self.parameter_address(at, seen, number);
            let stored = address.and_then(|address| Some((address, self.last_store(at, address)?)));
            let value = stored
                .and_then(|(address, store)| self.graph()[store].stored_bytes(address, width));
            count += usize::from(value != Some(low_bytes(parameter.value, width)));
        }
        count
    }

    /// Where the CPU had one of a launch's parameters.
    fn parameter_address(&mut self, time: NodeId, seen: SeenLaunch, number: usize) -> Option<u64> {
        let entry = seen.parameters.wrapping_add(8 * number as u64);
        let store = self.last_store(time, entry)?;
        self.graph()[store].stored_bytes(entry, 8)
    }

    /// A node for a value that the launch really had. `followed` may be of another turn of a loop.
    fn reconciled(
        &mut self,
        followed: Option<NodeId>,
        real: Option<u64>,
        width: u8,
        at: NodeId,
    ) -> NodeId {
        let reading = Reading {
            time: at,
            address: 0,
            width,
            value: real,
        };
        match followed {
            Some(node) if real.is_none() || self.value(node) == real => node,
            Some(node) => {
                let since = self
                    .history()
                    .skip_after(node, self.graph().now())
                    .map_or(NodeId::FIRST, |turns| turns.start);
                self.resembling(node, since, reading)
            }
            None => {
                let reason = self.why_lost();
                self.graph_mut().stand_at(at);
                self.graph_mut().leaf(Making::Lost(reason), width, real)
            }
        }
    }

    /// `real` is what the fault's evidence says of the launch, which has the last word.
    pub(super) fn launch_values(
        &mut self,
        kernel: usize,
        call: Option<usize>,
        real: Option<&Launch>,
        extra_block: Option<SizedBlock>,
    ) -> LaunchValues {
        let seen = call.and_then(|index| match self.history().calls[index].deed {
            Deed::Launch(seen) => Some(seen),
            _ => None,
        });
        self.kernels_by_stand_in
            .extend(seen.map(|seen| (seen.stand_in, kernel)));
        let at = match (call, real) {
            (Some(index), _) => self.history().calls[index].at,
            (None, real) => {
                self.stand_in_stack(&real.map(|launch| launch.stack.clone()).unwrap_or_default());
                self.graph_mut().leaf(Making::Given, 0, None)
            }
        };
        let shape = std::array::from_fn(|index| {
            let width = if index == 6 { 8 } else { 4 };
            let node = self.reconciled(
                seen.map(|seen| seen.shape[index]),
                real.map(|launch| shape_of(launch)[index]),
                width,
                at,
            );
            self.graph().tracked(node)
        });
        let mut blocks = self.live_blocks(at);
        if let Some(extra) = extra_block {
            blocks.retain(|block| !block.holds(extra.start) && block.start != extra.start);
            blocks.insert(0, extra);
        }
        let mut launch = LaunchValues {
            kernel,
            shape,
            parameters: FxHashMap::default(),
            blocks,
            at,
        };
        for (number, (start, size)) in self.code.parameters(kernel).into_iter().enumerate() {
            let on_cpu = seen.and_then(|seen| self.parameter_address(at, seen, number));
            let given = real.and_then(|launch| launch.parameters.get(number));
            let mut offset = 0;
            while offset < size.min(PARAMETER_BYTES) {
                let on_cpu = on_cpu.map(|address| address.wrapping_add(offset));
                let width = self.piece_width(at, on_cpu, size - offset);
                let value = given.and_then(|parameter| given_bytes(parameter, offset, width));
                let followed = on_cpu.map(|address| {
                    self.writer(
                        Reading {
                            time: at,
                            address,
                            width,
                            value: None,
                        },
                        4,
                    )
                });
                let node = self.reconciled(followed, value, width, at);
                let value = self.graph().tracked(node);
                let owner = value
                    .value(8)
                    .filter(|_| width == 8)
                    .and_then(|pointer| launch.owner_of(pointer));
                launch.parameters.insert(
                    start + offset,
                    Stored {
                        held: Held { value, owner },
                        width,
                    },
                );
                offset += u64::from(width);
            }
        }
        launch
    }

    /// A parameter is taken in the pieces in which the CPU stored it.
    fn piece_width(&mut self, time: NodeId, address: Option<u64>, left: u64) -> u8 {
        let store = address
            .and_then(|address| self.last_store(time, address))
            .map(|store| self.graph()[store]);
        let stored = match (store, address) {
            (Some(store), Some(address)) if store.address == address => store.width.into(),
            (None, None) if left == 8 => 8,
            _ => 4,
        };
        1 << left.min(stored).max(1).ilog2()
    }

    /// By its index in the history.
    pub(crate) fn followed_launch(&mut self, index: usize) -> Option<Rc<LaunchValues>> {
        if let Some(known) = self.launches.get(&index) {
            return known.clone();
        }
        self.launches.insert(index, None);
        let Deed::Launch(seen) = self.history().calls[index].deed else {
            return None;
        };
        let kernel = match self.kernels_by_stand_in.get(&seen.stand_in) {
            Some(&kernel) => kernel,
            None => {
                let symbol = self.around.space().symbol_at(seen.stand_in)?;
                self.load_kernel(&String::from_utf8_lossy(symbol.name))?
            }
        };
        let launch = Rc::new(self.launch_values(kernel, Some(index), None, None));
        self.launches.insert(index, Some(launch.clone()));
        Some(launch)
    }

    /// `wanted` is a block's start, and the address in it if that is known.
    pub(super) fn earlier_kernels_store(
        &mut self,
        reading: Reading,
        since: NodeId,
        wanted: (u64, Option<u64>),
    ) -> Option<NodeId> {
        let calls = self
            .history()
            .calls_before(reading.time)
            .take_while(|(_, call)| call.at >= since);
        let launches = calls.filter(|(_, call)| matches!(call.deed, Deed::Launch(_)));
        let launches: Vec<_> = launches
            .map(|(index, _)| index)
            .take(EARLIER_LAUNCHES)
            .collect();
        for index in launches {
            if let Some(launch) = self.followed_launch(index)
                && launch
                    .parameters
                    .values()
                    .any(|stored| stored.held.owner == Some(wanted.0) || stored.width == 4)
                && let Some(store) = self.kernels_store(&launch, reading, wanted, None)
            {
                return Some(store);
            }
        }
        None
    }

    pub(super) fn kernels_store(
        &mut self,
        launch: &Rc<LaunchValues>,
        reading: Reading,
        wanted: (u64, Option<u64>),
        block: Option<[u32; 3]>,
    ) -> Option<NodeId> {
        /// Each kernel's input may be another's output.
        const WRITER_LIMIT: usize = 8;
        if self.writers_found >= WRITER_LIMIT {
            return None;
        }
        let since = self.graph().now();
        let (store, loads) = self.on_gpu(launch.at, |code, graph, memory| {
            kernel::find_writer(code, launch, graph, memory, wanted, block)
        })?;
        self.writers_found += 1;
        let is_exact = match (self.value(store), reading.value) {
            (None, Some(value)) => kernel::assume(self.graph_mut(), store, value),
            (stored, read) => stored == read && wanted.1.is_some(),
        };
        let reader = Reader {
            launch: launch.clone(),
            block: block.unwrap_or_default(),
            is_address_sure: wanted.1.is_some(),
        };
        self.readers
            .extend(loads.into_iter().map(|load| (load, reader.clone())));
        let node = if is_exact {
            store
        } else {
            self.resembling(store, since, reading)
        };
        if wanted.1.is_none() {
            // The numbers of a thread that only stands for another say nothing.
            self.stand_ins.push(since..self.graph().now());
        }
        Some(node)
    }

    fn mirrors(&self, time: NodeId) -> Vec<Mirror> {
        let mut mirrors = Vec::new();
        for (_, call) in self.history().calls_before(time) {
            if let Deed::Move {
                to: Some(to),
                content: MovedContent::Copy(from),
            } = call.deed
                && call.function.cuda.is_some()
                && let [Some(on_gpu), Some(on_cpu), Some(bytes)] =
                    [to.pointer, from.pointer, to.length].map(|node| self.value(node))
            {
                let source = self.history().block_at(self.graph(), call.at, on_cpu);
                let is_there = source
                    .is_none_or(|block| self.history().release_of(self.graph(), block).is_none());
                mirrors.push(Mirror {
                    on_gpu,
                    on_cpu: if is_there { on_cpu } else { 0 },
                    bytes,
                });
            }
        }
        mirrors
    }

    /// Runs threads of a launch that was made at `time`. Where the GPU's memory is gone, they read
    /// the CPU's copy of what was uploaded.
    pub(crate) fn on_gpu<T>(
        &mut self,
        time: NodeId,
        work: impl FnOnce(&KernelCode, &mut Graph, &dyn Fn(u64, u8) -> Option<u64>) -> T,
    ) -> T {
        let mirrors = self.mirrors(time);
        let (kernels, memory): (Option<&dyn KernelSource>, _) =
            (self.kernels, self.around.space().memory);
        let read = |address: u64, width: u8| {
            if let Some(value) =
                kernels.and_then(|kernels| kernels.peek(Address(address), width.into()))
            {
                return Some(value);
            }
            let mirror = mirrors
                .iter()
                .find(|mirror| address.wrapping_sub(mirror.on_gpu) < mirror.bytes)?;
            memory.integer(
                (mirror.on_cpu != 0)
                    .then_some(mirror.on_cpu)?
                    .wrapping_add(address - mirror.on_gpu),
                width.into(),
            )
        };
        work(&self.code, &mut self.follower.record.graph, &read)
    }
}

pub(super) fn shape_of(launch: &Launch) -> [u64; 7] {
    let ([x, y, z], [width, height, depth]) =
        (launch.grid.map(u64::from), launch.block.map(u64::from));
    [x, y, z, width, height, depth, launch.dynamic_shared.0]
}
