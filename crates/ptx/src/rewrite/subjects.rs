//! Decides what each access of a function is held against.

use cuwhy_evidence::{Object, ObjectKind};

use super::link::{Item, Program, Symbol};
use crate::origin::{Origin, Origins, Root};
use crate::{Function, Space, Variable};

/// An address that may come from more pointers than this is looked up itself.
const ALTERNATIVES: usize = 3;

pub(super) struct Subjects<'a> {
    program: &'a Program<'a>,
    unit: usize,
    pub function: &'a Function,
    origins: Origins<'a>,
}

impl<'a> Subjects<'a> {
    pub(super) fn new(program: &'a Program<'a>, item: Item) -> Self {
        let function = program.function(item);
        Self {
            program,
            unit: item.unit,
            function,
            origins: Origins::new(function),
        }
    }

    pub(super) fn variable(&self, root: &Root) -> Option<&'a Variable> {
        match root {
            Root::Symbol(name)
                if let Symbol::Variable(item) = self.program.resolve(self.unit, name)? =>
            {
                Some(self.program.variable(item))
            }
            Root::Variable { index, .. } => self.function.variables.get(*index as usize),
            _ => None,
        }
    }

    /// `None` for an access that needs no check, or can have none. No roots means "look the address itself up".
    pub(super) fn origin(&self, index: usize) -> Option<Origin> {
        let access = self.function.instructions[index]
            .access()
            .filter(|access| access.space != Space::Parameter)?;
        let mut origin = self.origins.of(access.base, index);
        let objects: Vec<_> = origin.roots.iter().map(|root| self.object(root)).collect();
        let are_variables = !objects.is_empty() && objects.iter().all(Option::is_some);
        let fits = |object: &Object| {
            u64::try_from(access.offset)
                .is_ok_and(|offset| offset + access.element.size() <= object.size)
        };
        let needs_none = |object: &Object| {
            object.kind == ObjectKind::Parameters
                || access.base.register().is_none() && fits(object)
        };
        if objects.iter().flatten().any(needs_none) {
            return None;
        }
        let is_fetched = origin
            .roots
            .iter()
            .any(|root| matches!(root, Root::Fetched { .. }));
        let is_clear = match origin.roots.len() {
            1 => !(is_fetched && origin.is_mixed),
            2..=ALTERNATIVES => {
                origin.is_certain
                    && !is_fetched
                    && (are_variables || objects.iter().all(Option::is_none))
            }
            _ => false,
        };
        if matches!(access.space, Space::Shared | Space::Local | Space::Constant) {
            let is_remote = self.function.instructions[index].has("shared::cluster");
            return (is_clear && are_variables && !origin.is_doubtful && !is_remote)
                .then_some(origin);
        } else if !is_clear || are_variables && origin.is_doubtful {
            origin.roots.clear();
        }
        Some(origin)
    }

    pub(super) fn object(&self, root: &Root) -> Option<Object> {
        let variable = self.variable(root)?;
        let size = match *root {
            Root::Variable {
                index,
                array: Some(own),
            } => {
                let later = self
                    .origins
                    .local_arrays(index)
                    .into_iter()
                    .find(|&start| start > own);
                later.unwrap_or(variable.size).saturating_sub(own)
            }
            _ => variable.size,
        };
        let kind = match variable.space {
            Space::Shared if size == 0 => ObjectKind::DynamicShared,
            Space::Shared => ObjectKind::Shared,
            Space::Local => ObjectKind::Local,
            Space::Constant => ObjectKind::Constant,
            Space::Parameter => ObjectKind::Parameters,
            _ => ObjectKind::Global,
        };
        Some(Object {
            kind,
            name: (kind != ObjectKind::Local).then(|| variable.name.clone()),
            start: 0,
            size,
        })
    }
}
