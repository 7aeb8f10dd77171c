//! Turns a PTX function, once, into operations on rows.
//!
//! An instruction that is unknown or malformed becomes [`WarpAction::Unsupported`], which stops the
//! run only if a thread reaches it.

mod builder;
mod clusters;
mod compute;
mod control;
mod locals;
mod manner;
mod mbarrier;
mod memory;
mod registers;
mod special;
mod temporaries;
mod tensor_cores;
mod textures;
mod together;

use cuwhy_ptx::ir::{Instruction, Modifiers, Opcode, Synchronisation, Topic};
use cuwhy_ptx::origin::PointerOrigins;

use crate::link::{FunctionId, ModuleLinker};
use crate::operation::{WarpAction, WarpOperation};
use crate::routine::Routine;
use builder::RoutineBuilder;

pub(crate) fn lower(linker: &ModuleLinker, id: FunctionId) -> Routine {
    let function = linker.function(id);
    let origins = PointerOrigins::new(function);
    // A function may run off its end, or branch there.
    let ending = Instruction::new(Opcode::Ret, Modifiers::default(), Vec::new());
    let mut builder = RoutineBuilder::new(linker, id, &ending);
    if !locals::lay_out(&mut builder.routine, function, &origins) {
        let what = "a function with over 1 MiB of local variables, or over 8,000 of them".into();
        builder.emit(WarpAction::Unsupported { what });
    }
    let folded = registers::assign(&mut builder, &origins);

    let mut first_operations = Vec::new();
    for (index, instruction) in function.instructions.iter().chain([&ending]).enumerate() {
        first_operations.push(builder.routine.operations.len() as u32);
        builder.begin(index, instruction);
        if !folded.contains(&index) && lower_instruction(&mut builder, instruction).is_none() {
            builder.emit(unsupported(instruction));
        }
    }
    resolve_branches(&mut builder.routine.operations, &first_operations);
    builder.routine
}

/// `None` if the instruction is not emulated.
fn lower_instruction(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let action = match instruction.opcode {
        Opcode::Ld | Opcode::Ldu | Opcode::St => memory::load_or_store(builder, instruction)?,
        Opcode::Atom | Opcode::Red => return memory::atomic(builder, instruction),
        Opcode::CpAsync => return memory::asynchronous_copy(builder, instruction),

        Opcode::Alloca | Opcode::Stacksave | Opcode::Stackrestore => {
            control::stack_change(builder, instruction)?
        }

        Opcode::Mma
        | Opcode::WmmaMma
        | Opcode::WmmaLoad
        | Opcode::WmmaStore
        | Opcode::Ldmatrix
        | Opcode::Stmatrix
        | Opcode::Movmatrix => return tensor_cores::lower(builder, instruction),
        _ if instruction.synchronisation() == Some(Synchronisation::BarrierObject) => {
            return mbarrier::lower(builder, instruction);
        }

        Opcode::Tex | Opcode::Tld4 | Opcode::Suld | Opcode::Sust => {
            textures::lower(builder, instruction)?
        }

        Opcode::BarrierCluster | Opcode::Mapa | Opcode::Getctarank => {
            return clusters::lower(builder, instruction);
        }

        Opcode::Bra => control::branch(instruction)?,
        Opcode::BrxIdx => control::branch_by_table(builder, instruction)?,
        Opcode::Call => control::call(builder, instruction)?,
        Opcode::Ret => WarpAction::Return,
        Opcode::Exit => WarpAction::Exit,
        Opcode::Trap | Opcode::Brkpt => WarpAction::Trap,

        Opcode::Bar | Opcode::Barrier => together::barrier(builder, instruction)?,
        Opcode::BarWarpSync
        | Opcode::Shfl
        | Opcode::Vote
        | Opcode::Match
        | Opcode::Redux
        | Opcode::Elect => together::collective(builder, instruction)?,
        Opcode::Activemask => WarpAction::ActiveMask {
            result: builder.result(instruction.operands.first()?)?,
        },

        Opcode::Membar
        | Opcode::Fence
        | Opcode::CpAsyncCommitGroup
        | Opcode::CpAsyncWaitGroup
        | Opcode::CpAsyncWaitAll => WarpAction::Order(manner::order_step(instruction)),
        // Here there are no caches, and kernels never overlap.
        Opcode::Prefetch
        | Opcode::Prefetchu
        | Opcode::Applypriority
        | Opcode::Discard
        | Opcode::Griddepcontrol
        | Opcode::Nanosleep
        | Opcode::Pmevent => return Some(()),
        Opcode::Createpolicy => return compute::cache_policy(builder, instruction),

        Opcode::Mov if instruction.reads_timer() => WarpAction::Clock {
            result: builder.result(instruction.operands.first()?)?,
        },
        _ => return compute::computation(builder, instruction),
    };
    builder.emit(action);
    Some(())
}

fn unsupported(instruction: &Instruction) -> WarpAction {
    let topic = match instruction.topic() {
        Some(Topic::Textures) => " (textures and surfaces)",
        Some(Topic::TensorCores) => " (tensor cores)",
        Some(Topic::Asynchronous) => " (bulk copies)",
        Some(Topic::Clusters) => " (thread block clusters)",
        None => "",
    };
    let what = format!("the PTX instruction `{}`{topic}", instruction.mnemonic()).into();
    WarpAction::Unsupported { what }
}

/// Until now, a target was the index of an instruction.
fn resolve_branches(operations: &mut [WarpOperation], first_operations: &[u32]) {
    for operation in operations {
        let targets = match &mut operation.action {
            WarpAction::Branch { target } => std::slice::from_mut(target),
            WarpAction::Table { targets, .. } => targets,
            _ => continue,
        };
        for target in targets {
            *target = first_operations[*target as usize];
        }
    }
}
