//! Values, pointers and buffers that are used before anything is stored in them.

use cuwhy_evidence::Location;
use cuwhy_evidence::mistakes::{
    Certainty, Filled, FlatBlockAsRows, UnsetPointer, UnsetUpload, UnsetValue,
};

use super::{SourceAccess, facts};
use crate::evaluate::{
    Evaluator, Given, Id, Number, Pass, Reliance, TrackedPointer, Value, unconverted,
};
use crate::ir::{Element, Expression, Form, StorageClass};

impl Evaluator<'_> {
    fn counts_as_unset(&self, id: Id) -> bool {
        // A graph may fill a block before it reads it, whatever the order of the program's lines.
        if self.has_captured && self.objects[id].is_block() {
            return false;
        }
        let Some(thread) = &self.thread else {
            return true;
        };
        if self.is_shared_by_threads(id) {
            // What any thread may write is known only once the pass for any thread has ended.
            thread.pass != Pass::Any
        } else {
            // Threads may leave unset what only others use, so a thread's own variable must be unset for all.
            thread.pass == Pass::Any
        }
    }

    pub(crate) fn use_value(&mut self, value: &Value, expression: &Expression) {
        let &Value::Unset(id) = value else { return };
        let Some(name) = expression.name() else {
            return;
        };
        let contents = self.contents(id);
        let origin = contents.copy_of.unwrap_or(id);
        let object = &self.objects[origin];
        if !self.counts_as_unset(id) || object.is_blamed {
            return;
        }
        let filled = if object.element.is_none() && !object.is_block() {
            Filled::UnsetVariable
        } else if contents.is_all_unset() {
            Filled::Nothing
        } else {
            Filled::Part(facts::bytes(contents.extent.as_ref()))
        };
        let is_threads_own = self.thread.is_some() && !self.is_shared_by_threads(id);
        let is_unguarded_variable = self.state.guard == 0 && !object.is_block();
        let is_partly_set_array =
            contents.extent.is_some() && !contents.is_all_unset() && object.element.is_some();
        let mistake = UnsetValue {
            name,
            line: Location::clone(&expression.at),
            buffer: self.buffer(origin),
            filled,
            certainty: Certainty::certain_if(is_threads_own || is_unguarded_variable),
        };
        let relies_on = if is_partly_set_array {
            Reliance::Numbers
        } else {
            Reliance::Nothing
        };
        self.report_relying(mistake, &expression.at, relies_on);
    }

    /// The pointer was read from `holder`, where nothing was stored.
    pub(super) fn unset_pointer(&mut self, holder: Id, access: &SourceAccess) {
        let object = &self.objects[holder];
        let is_from_the_launch = object.storage == StorageClass::Stack
            && self
                .thread
                .as_ref()
                .is_some_and(|thread| holder < thread.first_object);
        if !is_from_the_launch && !self.counts_as_unset(holder) {
            return;
        }
        let (usage, buffer) = (self.usage(access), self.buffer(holder));
        let certainty = Certainty::Certain;
        let is_table = object.element.as_ref().is_some_and(Element::is_pointer)
            || is_indexed_twice(access.address);
        if object.is_block() && is_table {
            self.report(
                FlatBlockAsRows {
                    usage,
                    table: buffer,
                    value: None,
                    certainty,
                },
                access.at(),
            );
        } else {
            let mistake = UnsetPointer {
                name: access.name(),
                usage,
                holder: Some(buffer),
                value: None,
                certainty,
            };
            self.report(mistake, access.at());
        }
        self.objects[holder].is_blamed = true;
    }

    /// Of a copy to the GPU, whose source is the argument at `position`.
    pub(super) fn check_upload(
        &mut self,
        given: &Given,
        position: usize,
        to: Id,
        from: &TrackedPointer,
        length: &Number,
    ) {
        let id = from.object;
        let contents = self.contents(id);
        let Some(extent) = &contents.extent else {
            return;
        };
        if self.has_captured || self.objects[id].is_blamed || from.fixed_offset() != Some(0) {
            return;
        }
        // A buffer with room to spare is common, so one that is partly filled counts only if a loop has stopped far short.
        let element = i128::from(given.pointee(position).map_or(1, |element| element.size));
        let is_filled_by_a_loop =
            element > 1 && extent.constant().is_none_or(|bytes| bytes > 2 * element);
        let is_at_most_half = (length + 1).exceeds(&(extent * 2));
        let filled = if extent.is_zero() {
            Filled::Nothing
        } else if is_filled_by_a_loop
            && is_at_most_half
            && self.objects[id].element.is_some()
            && self.is_sure(id)
        {
            Filled::Part(facts::bytes(Some(extent)))
        } else {
            return;
        };
        let mistake = UnsetUpload {
            line: Location::clone(given.at),
            pointer: facts::name(&given.name(position)),
            buffer: self.buffer(contents.copy_of.unwrap_or(id)),
            filled,
            length: facts::bytes(Some(length)),
        };
        self.report_relying(mistake, given.at, Reliance::UploadBeingRead(to));
    }

    /// A kernel has read it, so a later write is too late.
    pub(crate) fn confirm_upload(&mut self, id: Id) {
        for found in &mut self.found {
            if found.relies_on == Reliance::UploadBeingRead(id) {
                found.relies_on = Reliance::Nothing;
            }
        }
    }

    pub(crate) fn retract_upload(&mut self, id: Id) {
        for found in &mut self.found {
            if found.relies_on == Reliance::UploadBeingRead(id) {
                found.is_retracted = true;
            }
        }
    }
}

fn is_indexed_twice(address: &Expression) -> bool {
    let Form::Index { pointer, .. } = &*address.form else {
        return false;
    };
    matches!(&*unconverted(pointer).form, Form::Load(row, _) if matches!(*row.form, Form::Index { .. }))
}
