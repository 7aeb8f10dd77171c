//! Local arrays that do not fit the stack, or may not.

use cuwhy_rules::{Draft, Picture, Repair, Severity, number, size};

use crate::evaluate::{Evaluator, Id, Meaning, Value};

/// Linux's default.
pub(crate) const STACK_LIMIT: u64 = 8 << 20;
/// What the environment and the C library take of it in any case.
pub(crate) const STACK_SLACK: u64 = 4 << 10;
/// A smaller variable is not named.
const LARGE: u64 = 256 << 10;

impl Evaluator<'_> {
    /// `length` is set for an array whose length is not a constant.
    pub(crate) fn check_stack(&mut self, id: Id, length: Option<&Value>) {
        let size_of = |id: Id| self.objects[id].size.as_ref()?.unsigned();
        let Some(function) = self.frame.function.filter(|_| self.thread.is_none()) else {
            return;
        };
        let object = self.objects[id].clone();
        let to_heap = |id: Id| Repair::ToHeap {
            name: self.objects[id].name.to_string(),
            at: (*self.objects[id].at).clone(),
        };
        let unit = object
            .element
            .as_ref()
            .filter(|it| it.size > 1 && length.and_then(Value::unit) == Some(it.size));
        let mut draft = match size_of(id) {
            Some(..LARGE) => None,
            Some(_) => {
                let mut locals: Vec<_> = self
                    .frames()
                    .flat_map(|it| &it.locals)
                    .filter_map(|&id| Some((id, size_of(id)?)))
                    .collect();
                let total = locals.iter().map(|it| it.1).fold(0, u64::saturating_add);
                locals.retain(|it| it.1 >= LARGE);
                locals.sort_unstable();
                let names: Vec<_> = locals.iter().map(|&(id, _)| self.title(id)).collect();
                let (verb, severity) = if total > STACK_LIMIT - STACK_SLACK {
                    ("", Severity::Error)
                } else {
                    ("over half: ", Severity::Warning)
                };
                let message = format!(
                    "{} {} {verb}{} of stack, and a program usually has {} in all",
                    names.join(" and "),
                    if names.len() == 1 { "takes" } else { "take" },
                    size(total),
                    size(STACK_LIMIT)
                );
                let parts = locals
                    .iter()
                    .map(|&(id, bytes)| (self.objects[id].name.to_string(), bytes))
                    .collect();
                let mut draft = Draft::new("stack-overflow", message)
                    .graded(severity)
                    .drawn(Some(Picture::Stack {
                        limit: STACK_LIMIT,
                        needed: total,
                        parts,
                    }));
                for (id, bytes) in locals {
                    let object = &self.objects[id];
                    let elements = object.element.as_ref().map(|it| {
                        format!(": {} elements of `{}`", number(bytes / it.size), it.name)
                    });
                    draft = draft
                        .mark(
                            &object.at,
                            &object.name,
                            size(bytes) + &elements.unwrap_or_default(),
                        )
                        .repair(to_heap(id));
                }
                (total > STACK_LIMIT / 2).then(|| {
                    draft.note("the crash comes at the first call or access after that, on a line that is not to blame")
                })
            }
            None => {
                let is_small = object.size.as_ref().is_some_and(|size| {
                    size.symbols().all(|it| {
                        matches!(self.symbols[it], Meaning::Small | Meaning::Counter { .. })
                    })
                });
                let draft = Draft::new(
                    "stack-overflow",
                    format!(
                        "the size of {} on the stack is known only when `{}` runs",
                        self.title(id),
                        function.name
                    ),
                );
                let draft = draft.mark(
                    &object.at,
                    &object.name,
                    format!(
                        "this crashes once the input makes it about {}",
                        size(STACK_LIMIT)
                    ),
                );
                (length.is_some() && !is_small)
                    .then(|| draft.repair(to_heap(id)).graded(Severity::Warning))
            }
        };
        if let Some((draft, element)) = draft.as_mut().zip(unit) {
            draft.notes.insert(
                0,
                format!(
                    "its length is a count of bytes; as a length it asks for {} times as much",
                    element.size
                ),
            );
        }
        match (draft, length.zip(object.element.as_ref())) {
            (Some(draft), _) => {
                self.report(self.mark_path(draft).help("put it on the heap"), &object.at)
            }
            (None, Some((length, element))) => {
                self.check_length(length, element, &object.at, Severity::Warning)
            }
            _ => {}
        }
    }
}
