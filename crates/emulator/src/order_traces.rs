//! What a kernel leaves behind that shows in which order its blocks ran: printed text, and the results of
//! reductions. If those can be put off and done in order, the blocks may run on several cores.

use cuwhy_ptx::ir::StateSpace;
use cuwhy_ptx::origin::{PointerOrigins, PointerRoot};

use crate::link::{LinkedSymbol, ModuleLinker};
use crate::memory::DeviceMemory;
use crate::operation::{Builtin, CallTarget, WarpAction};
use crate::routine::Routine;

pub(crate) enum OrderTraces {
    None,
    /// They can be put off if no block of memory is both reduced and used otherwise.
    CanWait {
        reduced: Vec<PointerSource>,
        used: Vec<PointerSource>,
        /// All reductions are sums of 32-bit integers, which come out the same in any order.
        only_sums: bool,
    },
    Immediate,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PointerSource {
    Parameters { offset: u64 },
    Variable { address: u64 },
}

impl OrderTraces {
    pub(crate) fn of(linker: &ModuleLinker, routines: &[&Routine]) -> Self {
        let (mut prints, mut reduces, mut polls) = (false, false, false);
        let mut only_sums = true;
        for operation in routines.iter().flat_map(|routine| &routine.operations) {
            match &operation.action {
                WarpAction::Call(call) => {
                    prints |= call.callee == CallTarget::Builtin(Builtin::Printf)
                }
                WarpAction::Access(access) => {
                    reduces |= access.is_a_reduction;
                    only_sums &= !access.is_a_reduction || access.terms_of_sum().is_some();
                    polls |= access.may_poll;
                }
                _ => {}
            }
        }
        let (mut reduced, mut used) = (Vec::new(), Vec::new());
        if !prints && !reduces {
            return Self::None;
        }
        // A core takes several blocks at once if they may be waiting.
        if polls {
            return Self::Immediate;
        }
        for routine in routines.iter().filter(|_| reduces) {
            if find_sources(linker, routine, &mut reduced, &mut used).is_none() {
                return Self::Immediate;
            }
        }
        Self::CanWait {
            reduced,
            used,
            only_sums,
        }
    }

    pub(crate) fn can_wait(&self, memory: &DeviceMemory, parameters: &[u8]) -> bool {
        let Self::CanWait { reduced, used, .. } = self else {
            return false;
        };
        let blocks_of = |sources: &[PointerSource]| -> Option<Vec<u64>> {
            let block_of = |source: &PointerSource| {
                Some(memory.containing(source.pointer(parameters)?)?.start)
            };
            sources.iter().map(block_of).collect()
        };
        match (blocks_of(reduced), blocks_of(used)) {
            (Some(reduced), Some(used)) => !reduced.iter().any(|block| used.contains(block)),
            _ => false,
        }
    }
}

impl PointerSource {
    fn pointer(self, parameters: &[u8]) -> Option<u64> {
        match self {
            Self::Parameters { offset } => Some(u64::from_le_bytes(
                *parameters.get(offset as usize..)?.first_chunk()?,
            )),
            Self::Variable { address } => Some(address),
        }
    }
}

/// `None` if an access to global memory may go anywhere.
fn find_sources(
    linker: &ModuleLinker,
    routine: &Routine,
    reduced: &mut Vec<PointerSource>,
    used: &mut Vec<PointerSource>,
) -> Option<()> {
    let function = linker.function(routine.function);
    let origins = PointerOrigins::new(function);
    let layout = function.parameter_layout();
    for operation in &routine.operations {
        let sources = match &operation.action {
            WarpAction::Access(access) if access.is_a_reduction => &mut *reduced,
            WarpAction::Access(_) => &mut *used,
            _ => continue,
        };
        let index = operation.instruction as usize;
        for access in function.instructions.get(index)?.accesses() {
            if !matches!(access.space, StateSpace::Global | StateSpace::Generic) {
                continue;
            }
            let origin = origins.of(access.base, index);
            if origin.roots.is_empty() || origin.is_doubtful || origin.has_distance {
                return None;
            }
            for root in origin.roots {
                let source = match root {
                    PointerRoot::Parameter { index, offset } if function.is_kernel => {
                        PointerSource::Parameters {
                            offset: layout.get(index)?.0.checked_add(offset)?,
                        }
                    }
                    PointerRoot::Symbol(name) => match linker.resolve(routine.function, &name)? {
                        LinkedSymbol::Memory(address) => PointerSource::Variable { address },
                        LinkedSymbol::Shared(_) | LinkedSymbol::Function(_) => continue,
                    },
                    PointerRoot::Variable { index, .. }
                        if function.variables[index as usize].space != StateSpace::Global =>
                    {
                        continue;
                    }
                    _ => return None,
                };
                if !sources.contains(&source) {
                    sources.push(source);
                }
            }
        }
    }
    Some(())
}
