//! Describes a fault: where the thread was, which pointer it used, and which object that pointer belongs to.

use cuwhy_evidence::{
    Frame, Holder, KernelAccess, KernelFault, Launch, Object, ObjectKind, Problem, Stack,
};
use cuwhy_ptx::origin::{Origins, Root};
use cuwhy_ptx::{Operand, Space};

use super::block::{Common, coordinates};
use super::warp::{Path, Running};
use super::{LaunchStop, Worker};
use crate::link::{FunctionId, LinkedSymbol, SharedId};
use crate::memory::{BlockKind, HEAP, LOCAL, PARAMETERS, REGION, SHARED, SHARED_WINDOW_BITS};
use crate::routine::Access;

const STACK_FRAMES: usize = 64;
/// How far from a block a stray address is still taken to be about that block. The first gaps are 16 GiB.
const REACH: u64 = 1 << 32;

impl Worker<'_> {
    pub(super) fn stack(&self, path: &Path) -> Stack {
        let places = std::iter::once((&*path.frame, path.pc)).chain(
            path.frame
                .chain()
                .filter_map(|it| it.caller.as_ref().map(|(frame, pc)| (&**frame, *pc))),
        );
        let frames = places.flat_map(|(frame, pc)| {
            let linker = self.launch.code.linker();
            let module = linker.module_of(frame.routine.function);
            let function = linker.function(frame.routine.function);
            module.source_frames(
                function,
                frame.routine.operations[pc as usize].instruction as usize,
            )
        });
        Stack(frames.take(STACK_FRAMES).collect())
    }

    pub(super) fn fault(
        &self,
        block: &Common,
        thread: u32,
        stack: Stack,
        problem: Problem,
    ) -> KernelFault {
        let thread = coordinates(thread.into(), self.launch.block);
        KernelFault {
            launch: Launch::default(),
            block: block.index,
            thread,
            stack,
            problem,
            ended_the_run: false,
        }
    }

    pub(super) fn bad_call(&self, address: u64) -> Problem {
        Problem::Access(
            KernelAccess {
                address,
                anchor: address,
                pointer: Some(address),
                ..KernelAccess::default()
            }
            .into(),
        )
    }

    pub(super) fn bad_read(&self, address: u64) -> Problem {
        let mut access = KernelAccess {
            address,
            size: 1,
            element_size: 1,
            ..KernelAccess::default()
        };
        (access.anchor, access.object) = self.global_object(address);
        Problem::Access(access.into())
    }

    /// The start of the block that an address is about, and the object, if the ledger would not know it.
    fn global_object(&self, address: u64) -> (u64, Option<Object>) {
        let launch = self.launch;
        let object = |kind, name, start, size| {
            Some(Object {
                kind,
                name,
                start,
                size,
            })
        };
        let registered = launch.memory.nearest(address, 0).filter(|start| {
            launch
                .memory
                .blocks
                .get(start)
                .is_some_and(|it| it.kind == BlockKind::Registered)
        });
        let is_ours = |start: &u64| {
            launch
                .memory
                .blocks
                .get(start)
                .is_none_or(|it| it.kind != BlockKind::Registered)
                && launch.arenas.iter().flatten().any(|it| it.holds(address))
        };
        let anchor = registered
            .or_else(|| launch.memory.nearest(address, REACH).filter(is_ours))
            .unwrap_or(address);
        let object = match (address & REGION, launch.memory.blocks.get(&anchor)) {
            (HEAP, _) => launch.heap.nearest(address),
            (region, _) if region == PARAMETERS & REGION => object(
                ObjectKind::Parameters,
                None,
                PARAMETERS,
                self.parameters.size,
            ),
            (_, Some(block)) => match &block.kind {
                BlockKind::Variable { name, kind, .. } => {
                    object(*kind, Some(name.clone()), block.start, block.size)
                }
                BlockKind::Registered => {
                    object(ObjectKind::Registered, None, block.start, block.size)
                }
                BlockKind::Allocated(_) => None,
            },
            _ => None,
        };
        (anchor, object)
    }
}

impl Running<'_, '_> {
    pub(super) fn stop(&self, lane: usize, problem: Problem) -> LaunchStop {
        LaunchStop::Fault(
            self.worker
                .fault(
                    self.block,
                    32 * self.warp + lane as u32,
                    self.worker.stack(self.path),
                    problem,
                )
                .into(),
        )
    }

    #[cold]
    pub(super) fn bad_access(
        &mut self,
        access: &Access,
        lane: usize,
        writes: bool,
    ) -> Result<(), LaunchStop> {
        let is_tolerant = self.worker.launch.is_tolerant;
        if is_tolerant
            && !self
                .worker
                .tolerated_at
                .insert((self.path.frame.routine.function, self.path.pc))
        {
            return Ok(());
        }
        let address = self.address(access, lane);
        let mut found = KernelAccess {
            address,
            size: access.size(),
            element_size: access.element,
            writes,
            ..KernelAccess::default()
        };
        self.find_pointer(&mut found, lane);
        let about = found
            .pointer
            .filter(|&pointer| {
                self.object(pointer, lane) != (pointer, None) || self.is_block(pointer)
            })
            .unwrap_or(address);
        (found.anchor, found.object) = self.object(about, lane);
        if found.object.is_none() && !self.is_block(found.anchor) {
            found.anchor = found.pointer.unwrap_or(address);
        }
        match self.stop(lane, Problem::Access(found.into())) {
            LaunchStop::Fault(fault) if is_tolerant => self.worker.outcome.tolerated.push(*fault),
            stop => return Err(stop),
        }
        Ok(())
    }

    fn is_block(&self, address: u64) -> bool {
        self.worker.launch.memory.nearest(address, 0).is_some()
    }

    fn object(&mut self, address: u64, lane: usize) -> (u64, Option<Object>) {
        let (kind, name) = match (
            address & REGION,
            ((address & !REGION) >> SHARED_WINDOW_BITS) as usize,
        ) {
            (SHARED, number) => {
                let launch = self.worker.launch;
                let mut variables = launch
                    .kernel
                    .shared
                    .iter()
                    .map(|&id| launch.code.linker().shared_variable(id));
                match number {
                    0 => return (address, None),
                    1 => (
                        ObjectKind::DynamicShared,
                        variables.find(|it| it.size == 0).map(|it| it.name.clone()),
                    ),
                    _ => (
                        ObjectKind::Shared,
                        variables.nth(number - 2).map(|it| it.name.clone()),
                    ),
                }
            }
            (LOCAL, _) => (ObjectKind::Local, None),
            _ => return self.worker.global_object(address),
        };
        (
            address,
            self.window(address, lane).map(|window| Object {
                kind,
                name,
                start: window.start,
                size: window.size,
            }),
        )
    }

    /// Of the values that the code may have taken as the pointer, picks the one nearest to the address.
    fn find_pointer(&mut self, found: &mut KernelAccess, lane: usize) {
        let unit = self.path.frame.routine.function;
        let linker = self.worker.launch.code.linker();
        let (module, function) = (linker.module_of(unit), linker.function(unit));
        let Some(access) = function
            .instructions
            .get(self.path.operation().instruction as usize)
            .and_then(|it| it.access())
        else {
            return;
        };
        let origins = Origins::new(function);
        found.narrow_product = origins
            .narrow_product(access.base)
            .map(|index| users_frame(module.source_frames(function, index)));
        let mut candidates = Vec::new();
        for root in origins
            .of(access.base, self.path.operation().instruction as usize)
            .roots
        {
            candidates.extend(
                self.value_of(&root, unit, &origins, lane)
                    .map(|value| (value, root)),
            );
        }
        let is_in_object = |(value, _): &(u64, Root)| {
            *value & REGION != 0 && *value & REGION <= HEAP || self.is_block(*value)
        };
        let best = candidates
            .iter()
            .min_by_key(|it| (!is_in_object(it), it.0.abs_diff(found.address)));
        let Some((value, root)) = best else { return };
        found.pointer = Some(*value);
        found.holder = match *root {
            Root::Parameter { index, offset } if function.is_kernel => {
                Holder::Parameter { index, offset }
            }
            Root::Fetched { instruction, .. } => match origins.call_that_returned(instruction) {
                Some((index, name)) => Holder::Returned {
                    function: name.into(),
                    at: users_frame(module.source_frames(function, index)),
                },
                None => Holder::Memory {
                    address: self.address_read_by(&origins, instruction, lane),
                    filled_by: None,
                },
            },
            _ => self.parameter_holding(*value).unwrap_or_default(),
        };
    }

    /// A device function's pointer usually came straight from one of the kernel's parameters.
    fn parameter_holding(&self, value: u64) -> Option<Holder> {
        let launch = self.worker.launch;
        let layout = launch
            .code
            .linker()
            .function(launch.kernel.function)
            .parameter_layout();
        let holds = |&(offset, size): &(u64, u64)| {
            size == 8 && self.worker.parameters.read(PARAMETERS + offset, 8) == value
        };
        let index = layout
            .iter()
            .position(holds)
            .filter(|_| self.path.frame.depth > 0)?;
        Some(Holder::Parameter { index, offset: 0 })
    }

    fn register(&self, register: u32, lane: usize) -> u64 {
        self.registers
            .get(self.path.frame.routine.slots[register as usize], lane)
    }

    fn address_read_by(&self, origins: &Origins, instruction: usize, lane: usize) -> Option<u64> {
        let access = origins.function.instructions[instruction].access()?;
        let Operand::Register(base) = access.base else {
            return None;
        };
        Some(
            self.register(*base, lane)
                .wrapping_add_signed(access.offset),
        )
        .filter(|_| access.space != Space::Shared)
    }

    fn value_of(
        &mut self,
        root: &Root,
        unit: FunctionId,
        origins: &Origins,
        lane: usize,
    ) -> Option<u64> {
        let (launch, frame, function) = (
            self.worker.launch,
            self.path.frame.clone(),
            origins.function,
        );
        let shared = |id| {
            let is_dynamic = launch.code.linker().shared_variable(id).size == 0;
            let number = if is_dynamic {
                1
            } else {
                launch.kernel.shared.iter().position(|it| *it == id)? + 2
            };
            Some(SHARED + u64::from(self.worker.shared[number].start))
        };
        match *root {
            Root::Fetched { register, .. } => Some(self.register(register, lane)),
            Root::Symbol(ref name) => match launch.code.linker().resolve(unit, name)? {
                LinkedSymbol::Memory(address) => Some(address),
                LinkedSymbol::Shared(id) => shared(id),
                LinkedSymbol::Function(_) => None,
            },
            Root::Variable { index, .. }
                if function.variables[index as usize].space == Space::Shared =>
            {
                shared(SharedId::OfFunction {
                    function: unit,
                    index: index as usize,
                })
            }
            // A local address names its own object.
            Root::Variable { .. } => None,
            Root::Parameter { index, offset } if function.is_kernel => {
                Some(self.worker.parameters.read(
                    PARAMETERS + function.parameter_layout()[index].0 + offset,
                    8,
                ))
            }
            Root::Parameter { index, offset } => {
                let address = frame.local_window(function.parameters.start + index)?.start + offset;
                Some(self.window(address, lane)?.read(address, 8))
            }
        }
    }
}

/// The line in the function itself, rather than in one that is inlined there.
fn users_frame(frames: Vec<Frame>) -> Frame {
    frames.into_iter().next_back().unwrap_or_default()
}
