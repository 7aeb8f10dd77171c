//! What threads do together: a block's barriers, and a warp's shuffles and votes.

use cuwhy_ptx::ir::{Combination, Flag, Instruction, Opcode, ScalarType, VoteMode};

use super::builder::RoutineBuilder;
use crate::formula::Combiner;
use crate::operation::{
    BarrierVote, BlockBarrier, LaneExchange, VoteQuestion, WarpAction, WarpCollective,
};

pub(super) fn barrier(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
) -> Option<WarpAction> {
    let modifiers = &instruction.modifiers;
    if modifiers.has_unknown() {
        return None;
    }
    let mut operands = &instruction.operands[..];
    let mut vote = None;
    if modifiers.has(Flag::Reduce) {
        let question = match modifiers.combination()? {
            Combination::Count => VoteQuestion::HowMany,
            Combination::And => VoteQuestion::All,
            Combination::Or => VoteQuestion::Any,
            _ => return None,
        };
        vote = Some(BarrierVote {
            question,
            result: builder.result(operands.split_off_first()?)?,
            predicate: builder.source(operands.split_off_last()?, ScalarType::PRED)?,
        });
    }
    let threads = match operands.get(1) {
        Some(threads) => Some(builder.source(threads, ScalarType::U32)?),
        None => None,
    };
    Some(WarpAction::Barrier(Box::new(BlockBarrier {
        number: builder.source(operands.first()?, ScalarType::U32)?,
        is_for_cluster: false,
        threads,
        is_for_all_at_once: threads.is_none()
            && (instruction.opcode == Opcode::Bar || modifiers.has(Flag::Aligned)),
        waits: !modifiers.has(Flag::Arrive),
        vote,
    })))
}

fn exchange_of(instruction: &Instruction) -> Option<LaneExchange> {
    let modifiers = &instruction.modifiers;
    // The forms without `.sync` have no member mask, and ended with sm_60.
    let has_members = instruction.opcode == Opcode::BarWarpSync || modifiers.has(Flag::Sync);
    if !has_members || modifiers.has_unknown() {
        return None;
    }
    Some(match (instruction.opcode, modifiers.vote_mode()) {
        (Opcode::BarWarpSync, _) => LaneExchange::Nothing,
        (Opcode::Shfl, _) => LaneExchange::Shuffle(modifiers.shuffle_mode()?),
        (Opcode::Vote, Some(VoteMode::All)) => LaneExchange::All,
        (Opcode::Vote, Some(VoteMode::Any)) => LaneExchange::Any,
        (Opcode::Vote, Some(VoteMode::Uniform)) => LaneExchange::Uniform,
        (Opcode::Vote, Some(VoteMode::Ballot)) => LaneExchange::Ballot,
        (Opcode::Match, Some(VoteMode::Any)) => LaneExchange::MatchAny,
        (Opcode::Match, Some(VoteMode::All)) => LaneExchange::MatchAll,
        (Opcode::Elect, _) => LaneExchange::Elect,
        (Opcode::Redux, _) => LaneExchange::Reduce(Combiner::decode(instruction)?),
        _ => return None,
    })
}

pub(super) fn collective(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
) -> Option<WarpAction> {
    let exchange = exchange_of(instruction)?;
    let mut operands = &instruction.operands[..];
    let members = builder.source(operands.split_off_last()?, ScalarType::B32)?;
    let results = match operands.split_off_first() {
        Some(written) => builder.results(written)?,
        None => Vec::new(),
    };
    let of_type = instruction.modifiers.last_type().unwrap_or(ScalarType::B32);
    let mut sources = [builder.number_row(0, false); 3];
    for (slot, operand) in sources.iter_mut().zip(operands) {
        *slot = builder.source(operand, of_type)?;
    }
    let [value, selector, bounds] = sources;
    let sink = builder.sink(false);
    Some(WarpAction::Collective(Box::new(WarpCollective {
        exchange,
        members,
        value,
        selector,
        bounds,
        result: results.first().copied().unwrap_or(sink),
        flag: results.get(1).copied().unwrap_or(sink),
    })))
}
