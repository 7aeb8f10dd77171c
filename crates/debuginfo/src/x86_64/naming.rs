//! Gives values the names that they have in the user's source.

use super::function::{Function, Holder};
use super::number_of;
use crate::{Home, KnownCode, Memory, Shape, Space, Type, Variable, is_users};

#[derive(Clone)]
pub struct Named {
    /// An expression, such as `grid->rows[2]`.
    pub text: String,
    pub of_type: Type,
}

impl Named {
    pub fn part_of(variable: &Variable, offset: u64) -> Option<Self> {
        let (path, of_type) = variable.of_type.path_to(offset)?;
        Some(Self {
            text: format!("{}{path}", variable.name),
            of_type,
        })
    }

    /// What lies this many bytes after where this pointer points.
    pub fn target(&self, offset: Option<u64>) -> Option<Self> {
        let (pointer, pointee) = (&self.text, self.of_type.pointee()?);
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

/// For questions about where variables lie, which need no values.
struct NoMemory;

impl Memory for NoMemory {
    fn read(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }
}

impl Function<'_> {
    pub(super) fn variables(&self, index: usize) -> impl Iterator<Item = Variable> {
        let space = Space {
            modules: std::slice::from_ref(self.loaded),
            memory: &NoMemory,
        };
        space
            .variables(self.frame, self.instructions[index].ip())
            .into_iter()
            .filter(|it| it.is_in_scope)
    }

    pub(super) fn scalar_at(&self, index: usize, slot: u64) -> Option<Variable> {
        let is_scalar =
            |it: &Variable| matches!(it.of_type.shape(), Shape::Number | Shape::Pointer(_));
        self.variables(index)
            .find(|it| it.home == Some(Home::Memory(slot)) && is_scalar(it))
    }

    pub(super) fn name(&self, space: &Space, index: usize, holder: Holder) -> Option<Named> {
        let is_users_variable = |it: &Variable| {
            it.declared
                .as_ref()
                .is_none_or(|line| is_users(KnownCode::in_source(&line.path)))
        };
        match holder {
            Holder::Register(register) => {
                let home = number_of(register).map(Home::Register);
                Named::part_of(
                    &self
                        .variables(index)
                        .filter(|it| it.home == home && is_users_variable(it))
                        .last()?,
                    0,
                )
            }
            Holder::Slot(slot) => {
                let variable = self
                    .variables(index)
                    .find(|it| it.offset_of(slot).is_some());
                let variable = variable
                    .or_else(|| space.global(slot, self.instructions[index].ip()))
                    .filter(is_users_variable)?;
                Named::part_of(&variable, variable.offset_of(slot)?)
            }
        }
    }
}
