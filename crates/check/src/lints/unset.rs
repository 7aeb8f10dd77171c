//! Values, pointers and buffers that are used before anything is stored in them.

use cuwhy_rules::{Draft, Repair, Severity};

use super::{Access, bytes, quoted};
use crate::evaluate::{Evaluator, Given, Id, Number, Pass, Pointer, Value, unconverted};
use crate::ir::*;

impl Evaluator<'_> {
    /// Threads may leave unset what only others use, so a thread's own variable counts only if it is unset for all.
    fn counts_as_unset(&self, id: Id) -> bool {
        let is_any = self.thread.as_ref().map(|it| it.pass == Pass::Any);
        is_any.is_none_or(|is_any| is_any != self.is_shared_by_threads(id))
            && !(self.has_captured && self.objects[id].is_block())
    }

    pub(crate) fn use_value(&mut self, value: &Value, expression: &Expression) {
        let &Value::Unset(id) = value else { return };
        let Some(name) = expression.name().filter(|_| self.counts_as_unset(id)) else {
            return;
        };
        let (contents, at) = (self.contents(id), &expression.at);
        let origin = contents.copy_of.unwrap_or(id);
        let object = &self.objects[origin];
        if object.is_blamed {
            return;
        }
        let draft = if object.element.is_none() && !object.is_block() {
            let draft = Draft::new(
                "uninitialized-value",
                format!("`{name}` is used before it is given a value"),
            );
            let draft = draft.mark(
                &object.at,
                &object.name,
                "it starts with whatever was in memory",
            );
            match object.storage {
                Storage::Shared => {
                    draft.help("let one thread set it, and then call `__syncthreads()`")
                }
                _ if *object.name == name => draft
                    .help("give it a first value")
                    .repair(Repair::replace(&name, &format!("{name} = 0"))),
                _ => draft.help("give it a first value"),
            }
        } else {
            let part = if contents.extent.as_ref().is_some_and(Number::is_zero) {
                "nothing has been stored"
            } else {
                "not all has been filled"
            };
            let draft = Draft::new(
                "uninitialized-value",
                format!("`{name}` is read, but {part} in {}", self.title(origin)),
            );
            let help = if object.storage == Storage::Device {
                "copy to it first, or clear it with `cudaMemset`"
            } else {
                "fill all of it first"
            };
            self.mark_origin(draft, origin).help(help)
        };
        let severity = if self.state.guard == 0 && !object.is_block()
            || self.thread.is_some() && !self.is_shared_by_threads(id)
        {
            Severity::Error
        } else {
            Severity::Warning
        };
        let is_partly_set =
            contents.extent.as_ref().is_some_and(|it| !it.is_zero()) && object.element.is_some();
        let draft = self
            .mark_path(draft.mark(at, &name, "used here"))
            .graded(severity);
        self.report_as(draft, at, is_partly_set, None);
    }

    pub(super) fn unset_pointer(&mut self, id: Id, access: &Access) {
        let (at, name, object) = (access.at(), access.name(), &self.objects[id]);
        let is_table = object.element.as_ref().is_some_and(Element::is_pointer)
            || is_indexed_twice(access.address);
        let is_argument = self
            .thread
            .as_ref()
            .is_some_and(|it| id < it.first_object && object.storage == Storage::Stack);
        if !is_argument && !self.counts_as_unset(id) {
            return;
        }
        let draft = if object.is_block() && is_table {
            let draft = Draft::new(
                "uninitialized-pointer",
                format!("`{name}` is used as a table of pointers to rows, but none was ever stored in it"),
            )
            .mark(&object.at, &object.allocator, "this is one flat block")
            .mark(at, &name, "the first index reads a pointer from that block")
            .help(format!("index it as `{name}[row * width + column]`, or declare it as a pointer to rows"));
            draft.repair(Repair::ToRows {
                name: object.name.to_string(),
                used_at: (**at).clone(),
            })
        } else {
            let draft = Draft::new(
                "uninitialized-pointer",
                format!(
                    "{} is used before it is made to point anywhere",
                    quoted(&name, "a pointer")
                ),
            );
            let word = if object.is_block() {
                &object.allocator
            } else {
                &object.name
            };
            draft
                .mark(&object.at, word, "nothing sets it")
                .mark(at, &name, "used here")
                .help("allocate it first")
        };
        self.report(self.mark_path(draft), at);
        self.objects[id].is_blamed = true;
    }

    /// A buffer with room to spare is common, so one that is partly filled counts only if a loop has stopped far short.
    pub(super) fn check_upload(&mut self, given: &Given, to: Id, from: &Pointer, length: &Number) {
        let (id, contents) = (from.object, self.contents(from.object));
        let Some(extent) = contents.extent.as_ref().filter(|_| {
            !self.has_captured && !self.objects[id].is_blamed && from.fixed_offset() == Some(0)
        }) else {
            return;
        };
        let element = given.pointee(1).map_or(1, |it| it.size);
        let is_short = element > 1
            && extent
                .constant()
                .is_none_or(|it| it > 2 * i128::from(element))
            && (length + 1).exceeds(&(extent * 2));
        let part = match bytes(Some(extent)).zip(bytes(Some(length))) {
            _ if extent.is_zero() => "nothing has been stored in it".into(),
            _ if !is_short || self.objects[id].element.is_none() || !self.is_sure(id) => return,
            Some((filled, length)) => {
                format!("only the first {filled} of {length} have been filled")
            }
            None => "only its first part has been filled".into(),
        };
        let draft = Draft::new(
            "uninitialized-value",
            format!("{} is copied to the GPU, but {part}", self.title(id)),
        );
        let draft = self
            .mark_origin(draft, contents.copy_of.unwrap_or(id))
            .mark(given.at, &given.name(1), "copied here");
        self.report_as(
            draft.help("fill all of it first").graded(Severity::Warning),
            given.at,
            false,
            Some(to),
        );
    }

    /// A kernel has read it, so a later write is too late.
    pub(crate) fn confirm_upload(&mut self, id: Id) {
        self.found
            .iter_mut()
            .filter(|it| it.upload_into == Some(id))
            .for_each(|it| it.upload_into = None);
    }

    pub(crate) fn retract_upload(&mut self, id: Id) {
        self.found
            .iter_mut()
            .filter(|it| it.upload_into == Some(id))
            .for_each(|it| it.is_retracted = true);
    }
}

fn is_indexed_twice(address: &Expression) -> bool {
    let Form::Index { pointer, .. } = &*address.form else {
        return false;
    };
    matches!(&*unconverted(pointer).form, Form::Load(row, _) if matches!(*row.form, Form::Index { .. }))
}
