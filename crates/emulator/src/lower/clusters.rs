//! What reaches the other blocks of a cluster.

use cuwhy_ptx::ir::{Flag, Instruction, Opcode, PtxOperand, ScalarType, SpecialRegister};

use super::builder::RoutineBuilder;
use crate::formula::Formula;
use crate::operation::{BlockBarrier, WarpAction};

pub(super) fn lower(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    if instruction.modifiers.has_unknown() {
        return None;
    }
    builder.routine.uses_clusters = true;
    let own_rank = PtxOperand::Special(SpecialRegister::RankInCluster);
    let (formula, result, address, rank) = match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::Mapa, [result, address, rank]) => (Formula::InBlockOfRank, result, address, rank),
        (Opcode::Getctarank, [result, address]) => (Formula::RankOf, result, address, &own_rank),
        // A wait counts as the arrival too, which is one of the timings that a GPU may have.
        (Opcode::BarrierCluster, []) if instruction.modifiers.has(Flag::Arrive) => return Some(()),
        (Opcode::BarrierCluster, []) => {
            let barrier = BlockBarrier {
                number: builder.number_row(0, false),
                is_for_cluster: true,
                threads: None,
                is_for_all_at_once: false,
                waits: true,
                vote: None,
            };
            builder.emit(WarpAction::Barrier(barrier.into()));
            return Some(());
        }
        _ => return None,
    };
    let sources = vec![
        builder.source(address, instruction.modifiers.last_type()?)?,
        builder.source(rank, ScalarType::U32)?,
    ];
    builder.compute(formula, sources, vec![builder.result(result)?]);
    Some(())
}
