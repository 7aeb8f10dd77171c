//! Mends a copy whose two pointers are both on the wrong side. Either they or the direction must be turned round.

use clang_sys::*;
use cuwhy_cuda::{Direction, Side};

use super::body::{Node, WrittenCall};
use super::pointer::{self, AllocatedAs, PointerRole, PointerUses};
use super::{Patch, Replacement};
use crate::transfer::{EndKind, TransferForm};

/// What an operand of a copy points to, in every run.
struct CopiedBuffer<'b, 'u> {
    side: Side,
    /// It holds something from the start.
    is_filled: bool,
    /// Where else its contents may be read or written. `None` if another name may lead to them.
    uses: Option<Vec<Node<'b, 'u>>>,
}

/// The variable in `&x`, `&p[i]`, `p + i` or `v.data()`, and whether it is the variable's own memory that is meant.
fn root<'b, 'u>(operand: Node<'b, 'u>) -> Option<(Node<'b, 'u>, bool)> {
    let (mut place, mut is_address) = (operand.bare(), false);
    loop {
        if place.is_unary(CXUnaryOperator_AddrOf) && !is_address {
            is_address = true;
        } else if place.kind() == CXCursor_ArraySubscriptExpr && is_address {
            is_address = false;
        } else if place.kind() == CXCursor_CallExpr
            && place.cursor().name() == "data"
            && !is_address
        {
            let owner = place.operands().first()?.operands().first()?.bare();
            let class = owner.variable()?.of_type().name();
            return (class.starts_with("std::vector<") && !class.contains(','))
                .then_some((owner, true));
        } else if is_address || !place.is_binary(CXBinaryOperator_Add) {
            return Some((place, is_address));
        }
        place = place.operands().first()?.bare();
    }
}

impl<'b, 'u> CopiedBuffer<'b, 'u> {
    fn of_pointer(pointer: PointerUses<'b, 'u>) -> Option<Self> {
        let memory = pointer.memory()?;
        let side = match memory {
            AllocatedAs::Device | AllocatedAs::Symbol => Side::Device,
            AllocatedAs::Heap | AllocatedAs::Zeroed | AllocatedAs::New => Side::Host,
            AllocatedAs::Pinned | AllocatedAs::Managed => return None,
        };
        let touches = |(node, role): &(Node<'b, 'u>, PointerRole)| {
            (*role == PointerRole::Passing && !node.is_only_measured()).then_some(*node)
        };
        // Kernels reach a `__device__` variable by its own name.
        let has_other_names = pointer.count(PointerRole::Kept) > 0 || memory == AllocatedAs::Symbol;
        let uses = (!has_other_names).then(|| pointer.uses.iter().filter_map(touches).collect());
        Some(Self {
            side,
            is_filled: !matches!(memory, AllocatedAs::Device | AllocatedAs::Heap),
            uses,
        })
    }

    fn of(operand: Node<'b, 'u>) -> Option<Self> {
        let (place, is_own_memory) = root(operand)?;
        let (body, variable) = (
            place.body,
            place
                .variable()
                .filter(|_| place.written_name().is_some())?,
        );
        match variable.of_type().kind() {
            CXType_LValueReference | CXType_RValueReference => return None,
            CXType_Pointer if !is_own_memory => {
                return Self::of_pointer(PointerUses::named_by(place)?);
            }
            _ => {}
        }
        let is_local = variable.kind() == CXCursor_VarDecl && !variable.has_global_storage();
        (is_local && body.declaration_of(variable)?.is_in_every_build()).then_some(())?;
        let uses: Vec<_> = body
            .uses_of(variable)
            .into_iter()
            .filter(|mention| !mention.is_only_measured())
            .collect();
        let has_other_names = uses.iter().any(|&mention| pointer::gives_away(mention))
            || !body.accounts_for(&variable.name());
        Some(Self {
            side: Side::Host,
            is_filled: variable.initialiser().is_some(),
            uses: (!has_other_names).then_some(uses),
        })
    }

    /// Then it can't be the source.
    fn is_empty_at(&self, call: &WrittenCall) -> bool {
        let is_later = |mention: &Node| mention.span().start >= call.callee.start;
        !self.is_filled
            && self
                .uses
                .as_ref()
                .is_some_and(|uses| uses.iter().all(is_later))
    }

    /// Then it can't be the destination.
    fn is_done_with_at(&self, call: &WrittenCall) -> bool {
        self.uses
            .as_ref()
            .is_some_and(|uses| uses.iter().all(|mention| mention.span().start < call.end))
    }
}

/// Which of the two is meant to be written, if only one of them can be.
fn destination(call: &WrittenCall, buffers: &[CopiedBuffer; 2]) -> Option<usize> {
    let is_destination =
        |index: usize| buffers[index].is_empty_at(call) || buffers[1 - index].is_done_with_at(call);
    match (is_destination(0), is_destination(1)) {
        _ if call.node.may_repeat_within(None) => None,
        (true, false) => Some(0),
        (false, true) => Some(1),
        _ => None,
    }
}

/// The copy fails in every run, so no correct one changes. Where the code does not show what was meant, there is no edit.
pub(super) fn turn_round(call: &WrittenCall) -> Option<Patch> {
    let file = &call.node.body.file;
    let form = TransferForm::of_function(&call.name)?;
    let [to_form, from_form] = form.ends()[..] else {
        return None;
    };
    // Rows have pitches, which would have to change places with their pointers.
    if form.rows.is_some()
        || to_form.names != EndKind::Pointer
        || from_form.names != EndKind::Pointer
    {
        return None;
    }
    let (to, to_span) = call.arguments.get(to_form.position)?;
    let (from, from_span) = call.arguments.get(from_form.position)?;
    let (direction, direction_span) = call.arguments.get(form.direction?)?;
    let buffers = [CopiedBuffer::of(*to)?, CopiedBuffer::of(*from)?];
    let [to_side, from_side] = buffers.each_ref().map(|buffer| buffer.side);
    let backwards = Direction::between(to_side, from_side).name()?;
    if to_side == from_side || direction.words() != [backwards] {
        return None;
    }
    let opposite = Direction::between(from_side, to_side).name()?;
    let replacements = match destination(call, &buffers)? {
        0 => vec![Replacement::of(direction_span.clone(), opposite)],
        _ => vec![
            Replacement::of(to_span.clone(), file.one_line(from_span.clone())),
            Replacement::of(from_span.clone(), file.one_line(to_span.clone())),
        ],
    };
    Some(Patch {
        replacements,
        is_safe: call.node.is_in_every_build(),
    })
}
