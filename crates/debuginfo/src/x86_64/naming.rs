//! Gives values the names that they have in the user's source.

use super::function::{MachineFunction, ValueHolder};
use super::registers::number_of;
use crate::expression::Home;
use crate::ownership::{KnownCode, is_users};
use crate::space::{NoMemory, Space};
use crate::types::{DebugType, TypeShape};
use crate::variables::DebugVariable;

#[derive(Clone)]
pub struct ValueName {
    /// An expression, such as `grid->rows[2]`.
    pub text: String,
    pub of_type: DebugType,
}

impl ValueName {
    pub fn part_of(variable: &DebugVariable, offset: u64) -> Option<Self> {
        let (path, of_type) = variable.of_type.path_to(offset)?;
        Some(Self {
            text: format!("{}{path}", variable.name),
            of_type,
        })
    }

    /// What lies this many bytes after where this pointer points.
    pub fn target(&self, offset: Option<u64>) -> Option<Self> {
        let pointer = &self.text;
        let pointee = self.of_type.pointee()?;
        let size = pointee.size().filter(|&size| size > 0)?;
        let Some(offset) = offset else {
            return pointee.is_pointer().then(|| Self {
                text: format!("{pointer}[...]"),
                of_type: pointee,
            });
        };
        let (path, of_type) = pointee.path_to(offset % size)?;
        let text = match (offset / size, path.strip_prefix('.')) {
            (0, _) if self.of_type.is_reference() => format!("{pointer}{path}"),
            (0, Some(member)) if pointer == "this" => member.into(),
            (0, Some(member)) => format!("{pointer}->{member}"),
            (index, _) => format!("{pointer}[{index}]{path}"),
        };
        Some(Self { text, of_type })
    }
}

fn is_users_variable(variable: &DebugVariable) -> bool {
    let declared = variable.declared.as_ref();
    is_users(KnownCode {
        source: declared.map(|line| line.path.as_str()),
        ..KnownCode::default()
    })
}

impl MachineFunction<'_> {
    /// Those that are in scope at an instruction.
    pub(super) fn variables(&self, index: usize) -> impl Iterator<Item = DebugVariable> {
        let space = Space {
            modules: std::slice::from_ref(self.loaded),
            memory: &NoMemory,
        };
        let all = space.variables(self.frame, self.address(index));
        all.into_iter().filter(|variable| variable.is_in_scope)
    }

    pub(super) fn has_scalar_at(&self, index: usize, slot: u64) -> bool {
        self.variables(index).any(|variable| {
            variable.home == Some(Home::Memory(slot))
                && matches!(
                    variable.of_type.shape(),
                    TypeShape::Number | TypeShape::Pointer(_)
                )
        })
    }

    /// The user's name for what a register or a slot holds at an instruction.
    pub(super) fn name(
        &self,
        space: &Space,
        index: usize,
        holder: ValueHolder,
    ) -> Option<ValueName> {
        let mut variables = self.variables(index);
        match holder {
            ValueHolder::Register(register) => {
                let home = number_of(register).map(Home::Register);
                let there = variables.filter(|variable| variable.home == home);
                ValueName::part_of(&there.filter(is_users_variable).last()?, 0)
            }
            ValueHolder::Slot(slot) => {
                let variable = variables
                    .find(|local| local.offset_of(slot).is_some())
                    .or_else(|| space.global(slot, Some(self.address(index))))
                    .filter(is_users_variable)?;
                ValueName::part_of(&variable, variable.offset_of(slot)?)
            }
        }
    }
}
