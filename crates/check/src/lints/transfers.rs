//! Follows a copy or a fill: works out its ends, has them judged, and moves what is known.

use cuwhy_cuda::{Direction, Side};

use super::copies::End;
use super::{SourceAccess, facts};
use crate::evaluate::{
    Cells, Contents, Evaluator, Given, Holds, Number, TrackedPointer, Value, state,
};
use crate::ir::{Element, StorageClass};
use crate::transfer::{EndForm, EndKind, SourceForm, TransferForm};

impl<'a> Evaluator<'a> {
    pub(crate) fn transfer(&mut self, given: &Given<'a>, form: &TransferForm) {
        let direction = form
            .direction
            .and_then(|position| given.value(position).constant());
        let direction = direction.map_or(Direction::Default, |number| {
            Direction::from_number(number as u32)
        });

        let mut ends = vec![self.end(given, form, form.destination, direction.destination())];
        match form.source {
            SourceForm::Copy(source) => {
                ends.push(self.end(given, form, source, direction.source()))
            }
            SourceForm::Value(position) if form.unit.0 == 1 => self.check_fill(given, position),
            SourceForm::Value(_) => {}
        }
        let is_right = self.check_direction(given, form, &ends)
            && self.check_overruns(given, &ends)
            && self.check_unit(given, form, &ends);
        if !is_right {
            let pointers = ends.iter().filter_map(|end| end.pointer.as_ref());
            return self.escape(pointers.map(|pointer| pointer.object).collect());
        }
        if let [destination, source] = &ends[..] {
            self.copy(given, form, destination, source);
        } else if let Some(to) = &ends[0].pointer {
            self.write_cells(
                to,
                ends[0].length.as_ref(),
                Cells::new(),
                Holds::Anything,
                false,
            );
        }
    }

    /// `by_direction` is the side that the call's direction gives this end.
    fn end(
        &mut self,
        given: &Given,
        form: &TransferForm,
        end_form: EndForm,
        by_direction: Side,
    ) -> End {
        let mut end = End {
            form: end_form,
            writes: end_form.position == form.destination.position,
            side: if end_form.side == Side::Either {
                by_direction
            } else {
                end_form.side
            },
            length: self.length(given, form, end_form),
            pointer: None,
        };
        end.pointer = match end_form.names {
            EndKind::Pointer => self.pointer_of(given, &end),
            EndKind::Symbol { offset } => self.symbol_of(given, end_form.position, offset),
            EndKind::Array => None,
        };
        end
    }

    /// From the first byte that is touched to the last. The last row has no padding.
    fn length(&mut self, given: &Given, form: &TransferForm, end: EndForm) -> Option<Number> {
        let width = &self.number_argument(given, form.count)? * i128::from(form.unit.0);
        let Some(rows) = form.rows else {
            return Some(width);
        };
        let rows = self.number_argument(given, rows)?;
        if width.is_zero() || rows.is_zero() {
            return Some(Number::default());
        }
        let pitch = self.number_argument(given, end.pitch?)?;
        let length = &(&pitch * &(&rows + -1)) + &width;
        length.is_tame().then_some(length)
    }

    fn number_argument(&mut self, given: &Given, position: usize) -> Option<Number> {
        let value = given.value(position);
        self.use_value(&value, given.call.arguments.get(position)?);
        value.number().cloned()
    }

    /// `None` if it is not known, or is no good.
    fn pointer_of(&mut self, given: &Given, end: &End) -> Option<TrackedPointer> {
        let position = end.form.position;
        let address = given.call.arguments.get(position)?;
        let value = self
            .without_address_of(given, end)
            .unwrap_or_else(|| given.value(position));
        let access = SourceAccess::of_transfer(given, address, end.length.clone(), end.writes);
        self.access(value, &access).pointer().cloned()
    }

    fn symbol_of(&self, given: &Given, position: usize, offset: usize) -> Option<TrackedPointer> {
        // An offset that is left out is 0.
        let offset = given.value(offset).number().cloned().unwrap_or_default();
        let pointer = given
            .value(position)
            .moved_by(Some(&offset))
            .pointer()?
            .clone();
        (self.objects[pointer.object].storage == StorageClass::Symbol).then_some(pointer)
    }

    fn copy(&mut self, given: &Given, form: &TransferForm, destination: &End, source: &End) {
        // Rows land elsewhere than they lay, so only a copy in one piece keeps known values.
        let is_one_piece = form.rows.is_none();
        let before = source
            .pointer
            .as_ref()
            .map(|from| self.contents(from.object));
        let cells = match &before {
            Some(before) if is_one_piece => copied_cells(before, source),
            _ => None,
        };
        // Pointers that go where they are not followed may be used from there.
        if let Some(before) = &before
            && (cells.is_none() || destination.pointer.is_none())
        {
            self.escape(state::targets(&before.cells));
        }
        let Some(to) = &destination.pointer else {
            return;
        };
        let is_numbers_as_pointers = given
            .pointee(destination.form.position)
            .is_some_and(Element::is_pointer)
            && given
                .pointee(source.form.position)
                .is_some_and(Element::is_number);
        let holds = match &before {
            _ if is_numbers_as_pointers => Holds::Numbers,
            Some(before) => before.holds,
            None => Holds::Anything,
        };
        let was_unset = self.contents(to.object).is_all_unset();
        self.write_cells(
            to,
            destination.length.as_ref(),
            cells.unwrap_or_default(),
            holds,
            false,
        );
        self.objects[to.object].filled_by = Some(facts::call(given));

        let (Some(from), Some(before), Some(length), true) =
            (&source.pointer, &before, &source.length, is_one_piece)
        else {
            return;
        };
        // What was unset in the source is now unset in the copy.
        let is_from_start_to_start = to.fixed_offset() == Some(0) && from.fixed_offset() == Some(0);
        if let Some(filled) = &before.extent
            && filled != length
            && (length - filled).is_never_negative()
            && is_from_start_to_start
            && was_unset
            && !self.contents(to.object).has_escaped
        {
            let contents = self.contents_mut(to.object);
            contents.extent = Some(filled.clone());
            contents.copy_of = before.copy_of.or(Some(from.object));
        }
        let is_on_gpu =
            |pointer: &TrackedPointer| self.objects[pointer.object].storage == StorageClass::Device;
        if is_on_gpu(to) && !is_on_gpu(from) {
            self.check_upload(given, source.form.position, to.object, from, length);
        }
    }
}

/// The known values that lie wholly inside what is copied, by their offsets from its start.
fn copied_cells(contents: &Contents, source: &End) -> Option<Cells> {
    let start = source.pointer.as_ref()?.fixed_offset()?;
    let length = source.length.as_ref()?.unsigned()?;
    let mut cells = Cells::new();
    for (offset, (size, value)) in contents.cells.range(start..) {
        let distance = offset - start;
        if distance.saturating_add(*size) <= length && !matches!(value, Value::Unset(_)) {
            cells.insert(distance, (*size, value.clone()));
        }
    }
    Some(cells)
}
