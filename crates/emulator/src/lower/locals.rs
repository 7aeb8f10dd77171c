//! Lays out a function's local arrays, parameters and results.
//!
//! nvcc merges a function's arrays into one variable, the depot. But it takes each one's address in
//! a way that shows its start, so they can be split again, and an overrun into the next seen.

use cuwhy_ptx::ir::{Instruction, Opcode, PtxFunction, PtxOperand, StateSpace};
use cuwhy_ptx::origin::PointerOrigins;

use crate::regions::LocalPlace;
use crate::routine::{LocalObject, Routine, RowConstant};

/// Twice what a GPU allows a thread, since ptxas may do without some of it.
const MOST_LOCAL_BYTES: u64 = 1 << 20;
/// The largest that an access needs.
const FRAME_ALIGNMENT: u64 = 32;
/// The registers in which nvcc keeps the depot's generic and local address.
const GENERIC_DEPOT: &str = "%SP";
const LOCAL_DEPOT: &str = "%SPL";

pub(super) fn points_to_depot(function: &PtxFunction, register: u32) -> bool {
    let name = &function.registers[register as usize].name;
    name == GENERIC_DEPOT || name == LOCAL_DEPOT
}

/// Whether the depot's address is used only to make those of its arrays.
fn shows_array_starts(function: &PtxFunction) -> bool {
    let uses_depot = |instruction: &&Instruction| {
        let mut registers = instruction.read_registers().into_iter();
        registers.any(|register| points_to_depot(function, register))
    };
    let mut users = function.instructions.iter().filter(uses_depot);
    users.all(|user| match (user.opcode, &user.operands[..]) {
        (Opcode::Add, [_, _, PtxOperand::Integer(_)]) => true,
        (Opcode::Cvta, [PtxOperand::Register(result), _]) => {
            function.registers[*result as usize].name == GENERIC_DEPOT
        }
        _ => false,
    })
}

/// Returns whether they fit.
pub(super) fn lay_out(
    routine: &mut Routine,
    function: &PtxFunction,
    origins: &PointerOrigins,
) -> bool {
    let can_split = shows_array_starts(function);
    let mut end = 0u64;
    for (index, variable) in function.variables.iter().enumerate() {
        let is_launch_parameter = function.is_kernel && function.parameters.contains(&index);
        let mut starts = match variable.space {
            StateSpace::Local if can_split => origins.local_arrays(index as u32),
            StateSpace::Local => Vec::new(),
            StateSpace::Parameter if !is_launch_parameter => Vec::new(),
            _ => continue,
        };
        starts.retain(|&start| start < variable.size);
        starts.push(0);
        starts.sort_unstable();
        starts.dedup();

        let base = end.next_multiple_of(variable.alignment.clamp(4, FRAME_ALIGNMENT));
        for (position, &start) in starts.iter().enumerate() {
            let next_start = starts.get(position + 1).unwrap_or(&variable.size);
            routine.locals.push(LocalObject {
                offset_in_frame: base + start,
                size: next_start - start,
                variable: index as u32,
                offset_in_variable: start,
            });
        }
        end = base + variable.size;
    }
    let fits = end <= MOST_LOCAL_BYTES && routine.locals.len() < LocalPlace::OBJECT_LIMIT;
    if fits {
        routine.local_bytes = end.next_multiple_of(FRAME_ALIGNMENT);
    }
    fits
}

/// The object that holds a byte of a variable, if the variable is local.
pub(super) fn object_holding(locals: &[LocalObject], variable: u32, offset: i64) -> Option<usize> {
    let wanted = (variable, offset.max(0) as u64);
    let after =
        locals.partition_point(|local| (local.variable, local.offset_in_variable) <= wanted);
    let object = after.checked_sub(1)?;
    (locals[object].variable == variable).then_some(object)
}

/// The address of a byte of a variable, if the variable is local.
pub(super) fn address(locals: &[LocalObject], variable: u32, offset: i64) -> Option<RowConstant> {
    let object = object_holding(locals, variable, offset)?;
    let offset = offset.wrapping_sub_unsigned(locals[object].offset_in_variable);
    Some(RowConstant::Local { object, offset })
}
