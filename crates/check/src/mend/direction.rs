//! Mends a copy whose two pointers are both on the wrong side. Either they or the direction must be
//! turned round.

use clang_sys::*;
use cuwhy_cuda::{Direction, Side};

use super::node::Node;
use super::pointer::{self, AllocatedAs, PointerRole, PointerUses};
use super::written_call::WrittenCall;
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

/// The variable in `&x`, `&p[i]`, `p + i` or `v.data()`, and whether it is the variable's own
/// memory that is meant.
fn root<'b, 'u>(operand: Node<'b, 'u>) -> Option<(Node<'b, 'u>, bool)> {
    let mut place = operand.bare();
    let mut is_address = false;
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
            // With an allocator of its own, its elements may be anywhere.
            if !class.starts_with("std::vector<") || class.contains(',') {
                return None;
            }
            return Some((owner, true));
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
        let mut uses = Vec::new();
        for usage in &pointer.uses {
            if usage.role == PointerRole::Passing && !usage.node.is_only_measured() {
                uses.push(usage.node);
            }
        }
        // Kernels reach a `__device__` variable by its own name.
        let has_other_names = pointer.count(PointerRole::Kept) > 0 || memory == AllocatedAs::Symbol;
        Some(Self {
            side,
            is_filled: !matches!(memory, AllocatedAs::Device | AllocatedAs::Heap),
            uses: if has_other_names { None } else { Some(uses) },
        })
    }

    fn of(operand: Node<'b, 'u>) -> Option<Self> {
        let (place, is_own_memory) = root(operand)?;
        let body = place.body;
        let variable = place.variable()?;
        // A macro may name another variable in another build.
        place.written_name()?;
        match variable.of_type().kind() {
            CXType_LValueReference | CXType_RValueReference => return None,
            CXType_Pointer if !is_own_memory => {
                return Self::of_pointer(PointerUses::named_by(place)?);
            }
            _ => {}
        }
        let is_local = variable.kind() == CXCursor_VarDecl && !variable.has_global_storage();
        if !is_local || !body.declaration_of(variable)?.is_in_every_build() {
            return None;
        }
        let mut uses = body.uses_of(variable);
        uses.retain(|mention| !mention.is_only_measured());
        let has_other_names = uses.iter().any(|&mention| pointer::gives_away(mention))
            || !body.accounts_for(&variable.name());
        Some(Self {
            side: Side::Host,
            is_filled: variable.initialiser().is_some(),
            uses: if has_other_names { None } else { Some(uses) },
        })
    }

    /// Then it can't be the source.
    fn is_empty_at(&self, call: &WrittenCall) -> bool {
        let Some(uses) = &self.uses else { return false };
        let is_later = |mention: &Node| mention.span().start >= call.callee.start;
        !self.is_filled && uses.iter().all(is_later)
    }

    /// Then it can't be the destination.
    fn is_done_with_at(&self, call: &WrittenCall) -> bool {
        let Some(uses) = &self.uses else { return false };
        uses.iter().all(|mention| mention.span().start < call.end)
    }

    /// Whether something shows that the copy is meant to go from the other buffer to this one.
    fn looks_like_destination(&self, other: &CopiedBuffer, call: &WrittenCall) -> bool {
        self.is_empty_at(call) || other.is_done_with_at(call)
    }
}

/// The copy fails in every run, so no correct one changes. Where the code does not show what was
/// meant, there is no edit.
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
    let to = call.argument(to_form.position)?;
    let from = call.argument(from_form.position)?;
    let direction = call.argument(form.direction?)?;
    let to_buffer = CopiedBuffer::of(to)?;
    let from_buffer = CopiedBuffer::of(from)?;
    let backwards = Direction::between(to_buffer.side, from_buffer.side).name()?;
    if to_buffer.side == from_buffer.side || direction.words() != [backwards] {
        return None;
    }
    // In a loop, a use that is written before the copy may come after it.
    if call.node.may_repeat_within(None) {
        return None;
    }

    let is_order_right = to_buffer.looks_like_destination(&from_buffer, call);
    let is_direction_right = from_buffer.looks_like_destination(&to_buffer, call);
    if is_order_right == is_direction_right {
        return None;
    }
    let replacements = if is_order_right {
        let forwards = Direction::between(from_buffer.side, to_buffer.side).name()?;
        vec![Replacement::of(direction.span(), forwards)]
    } else {
        vec![
            Replacement::of(to.span(), file.one_line(from.span())),
            Replacement::of(from.span(), file.one_line(to.span())),
        ]
    };
    Some(Patch {
        replacements,
        is_safe: call.node.is_in_every_build(),
    })
}
