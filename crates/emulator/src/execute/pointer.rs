//! Finds the pointer from which a bad address was made, and where the thread got it.

use cuwhy_cuda::{Address, DeviceAddress};
use cuwhy_evidence::{Frame, Holder, KernelAccess};
use cuwhy_ptx::ir::{PtxFunction, StateSpace};
use cuwhy_ptx::origin::{PointerOrigins, PointerRoot};

use super::running::RunningPath;
use crate::link::{FunctionId, LinkedSymbol, ModuleLinker, SharedId};
use crate::regions::{AddressRegion, PARAMETERS};

/// Fills in the pointer and its holder, as far as they can be told.
pub(super) fn trace_pointer(running: &mut RunningPath, lane: usize, found: &mut KernelAccess) {
    let linker = running.worker.launch.code.linker();
    let id = running.path.frame.routine.function;
    let function = linker.function(id);
    let index = running.path.operation().instruction as usize;
    let Some(instruction) = function.instructions.get(index) else {
        return;
    };
    // A copy has two accesses.
    let mut accesses = instruction.accesses().into_iter();
    let Some(access) = accesses.find(|access| access.writes() == found.writes) else {
        return;
    };
    let origins = PointerOrigins::new(function);
    let mut tracer = PointerTracer {
        running,
        lane,
        linker,
        id,
        function,
    };

    // Of the values that the code may have taken as the pointer, those that point into an object
    // come first, and then the nearest.
    let mut candidates = Vec::new();
    for root in origins.of(access.base, index).roots {
        if let Some(value) = tracer.value_of(&root) {
            candidates.push((value, root));
        }
    }
    let best = candidates.into_iter().min_by_key(|&(value, _)| {
        let is_stray = !tracer.points_into_object(value);
        (is_stray, value.abs_diff(found.address.0))
    });
    if let Some((value, root)) = best {
        found.pointer = Some(Address(value));
        found.holder = tracer.holder_of(&root, value, &origins);
    }
}

/// One lane, stopped in a function.
struct PointerTracer<'t, 'r, 'a> {
    running: &'t mut RunningPath<'r, 'a>,
    lane: usize,
    linker: &'a ModuleLinker,
    id: FunctionId,
    function: &'a PtxFunction,
}

impl PointerTracer<'_, '_, '_> {
    /// An instruction's line in the function itself, rather than in one that is inlined there.
    fn source_line(&self, instruction: usize) -> Frame {
        let module = self.linker.module_of(self.id);
        let mut frames = module.source_frames(self.function, instruction);
        frames.pop().unwrap_or_default()
    }

    fn register(&self, register: u32) -> u64 {
        let slot = self.running.path.frame.routine.slots[register as usize];
        self.running.registers.get(slot, self.lane)
    }

    fn points_into_object(&self, value: u64) -> bool {
        let memory = self.running.worker.launch.memory;
        match AddressRegion::of(value) {
            AddressRegion::Process => memory.nearest(value, 0).is_some(),
            AddressRegion::Nowhere => false,
            _ => true,
        }
    }

    fn value_of(&mut self, root: &PointerRoot) -> Option<u64> {
        let worker = &self.running.worker;
        match *root {
            PointerRoot::Fetched { register, .. } => Some(self.register(register)),
            PointerRoot::Symbol(ref name) => match self.linker.resolve(self.id, name)? {
                LinkedSymbol::Memory(address) => Some(address),
                LinkedSymbol::Shared(variable) => Some(worker.shared.generic_address(variable)),
                LinkedSymbol::Function(_) => None,
            },
            PointerRoot::Variable { index, .. } => {
                let index = index as usize;
                // A local address names its own object.
                if self.function.variables[index].space != StateSpace::Shared {
                    return None;
                }
                let function = self.id;
                let variable = SharedId::OfFunction { function, index };
                Some(worker.shared.generic_address(variable))
            }
            PointerRoot::Parameter { index, offset } if self.function.is_kernel => {
                let (start, _) = *self.function.parameter_layout().get(index)?;
                let address = (PARAMETERS + start).wrapping_add(offset);
                Some(worker.parameters.read(address, 8))
            }
            PointerRoot::Parameter { index, offset } => {
                let object = self.function.parameters.start + index;
                let words = self.running.local.of(self.lane);
                let window = self.running.path.frame.local_window(object, words)?;
                Some(window.read(window.start.wrapping_add(offset), 8))
            }
        }
    }

    fn holder_of(&self, root: &PointerRoot, value: u64, origins: &PointerOrigins) -> Holder {
        match *root {
            PointerRoot::Parameter { index, offset } if self.function.is_kernel => {
                Holder::Parameter { index, offset }
            }
            PointerRoot::Fetched { instruction, .. } => {
                match origins.call_that_returned(instruction) {
                    Some((call, name)) => Holder::Returned {
                        function: name.into(),
                        at: self.source_line(call),
                    },
                    None => Holder::Memory {
                        address: self.address_read_by(instruction).map(DeviceAddress),
                        filled_by: None,
                    },
                }
            }
            _ => self.kernel_parameter_holding(value).unwrap_or_default(),
        }
    }

    /// A device function's pointer usually came straight from one of the kernel's parameters.
    fn kernel_parameter_holding(&self, value: u64) -> Option<Holder> {
        if self.function.is_kernel {
            return None;
        }
        let worker = &self.running.worker;
        let kernel = self.linker.function(worker.launch.kernel.function);
        let holds_value =
            |(start, size)| size == 8 && worker.parameters.read(PARAMETERS + start, 8) == value;
        let index = kernel
            .parameter_layout()
            .into_iter()
            .position(holds_value)?;
        Some(Holder::Parameter { index, offset: 0 })
    }

    /// The generic address that an earlier instruction read from.
    fn address_read_by(&self, instruction: usize) -> Option<u64> {
        let access = self.function.instructions[instruction].access()?;
        if access.space == StateSpace::Shared {
            return None;
        }
        let base = self.register(access.base.register()?);
        Some(base.wrapping_add_signed(access.offset))
    }
}
