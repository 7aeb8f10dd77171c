//! What can be wrong with a copy or a fill. Each `check_` that returns a `bool` gives false if it has found a mistake.

use cuwhy_cuda::Side;
use cuwhy_evidence::mistakes::{
    CopyCause, CopyEnd, CopyOverrun, CountAsBytes, FillValue, PointerCopied, WideFill,
    WrongDirection,
};

use super::bounds::Miss;
use super::facts;
use crate::evaluate::{Evaluator, Given, Number, Reliance, TrackedPointer, Value, unconverted};
use crate::ir::{Element, Form, StorageClass, Type};
use crate::transfer::{EndForm, EndKind, TransferForm};

/// The destination or the source, in one call.
pub(super) struct End {
    pub form: EndForm,
    pub writes: bool,
    /// Where the call takes it to be.
    pub side: Side,
    pub length: Option<Number>,
    /// `None` if it is not known, or is no good.
    pub pointer: Option<TrackedPointer>,
}

impl<'a> Evaluator<'a> {
    /// If `&p` is written for `p`, gives `p`.
    pub(super) fn without_address_of(&mut self, given: &Given, end: &End) -> Option<Value> {
        let position = end.form.position;
        let argument = unconverted(given.call.arguments.get(position)?);
        let is_address = matches!(*argument.form, Form::Variable { .. } | Form::Member { .. });
        if !is_address || !given.pointee(position)?.is_pointer() {
            return None;
        }
        let address = given.value(position).pointer()?.clone();
        let length = end.length.as_ref()?;
        let holder = &self.objects[address.object];
        let held = self
            .contents(address.object)
            .value_at(address.fixed_offset()?)
            .cloned()
            .unwrap_or_default();

        let pointer_size = i128::from(Type::Pointer.size());
        let is_lone_pointer = holder.element.is_none() && holder.size == Some(pointer_size.into());
        let fits_its_block = held
            .pointer()
            .is_some_and(|block| self.objects[block.object].size.as_ref() == Some(length));
        let is_too_long = match length.constant() {
            Some(length) => length > pointer_size && (is_lone_pointer || fits_its_block),
            // A number of pointers may always be 1.
            None => {
                fits_its_block || is_lone_pointer && length.divided_exactly(pointer_size).is_none()
            }
        };
        let is_misplaced = end.side == Side::Device
            && is_lone_pointer
            && self.is_out_of_the_gpus_reach(address.object);
        if !is_too_long && !is_misplaced {
            return None;
        }
        let mistake = PointerCopied {
            call: facts::call(given),
            writes: end.writes,
            length: facts::bytes(Some(length)),
            pointer: given.name(position),
            declared: if is_lone_pointer {
                facts::line(&holder.at)
            } else {
                None
            },
        };
        self.report(mistake, given.at);
        Some(held)
    }

    pub(super) fn check_direction(
        &mut self,
        given: &Given,
        form: &TransferForm,
        ends: &[End],
    ) -> bool {
        let [destination, source] = ends else {
            return true;
        };
        if form.direction.is_none() || ends.iter().any(|end| end.form.names != EndKind::Pointer) {
            return true;
        }
        let mistake = WrongDirection {
            call: facts::call(given),
            destination: self.copy_end(given, destination),
            source: self.copy_end(given, source),
        };
        let is_wrong = mistake.destination.is_wrong() || mistake.source.is_wrong();
        if is_wrong {
            self.report(mistake, given.at);
        }
        !is_wrong
    }

    fn copy_end(&self, given: &Given, end: &End) -> CopyEnd {
        let object = end.pointer.as_ref().map(|pointer| pointer.object);
        let found = match object {
            Some(id) if self.objects[id].storage == StorageClass::Device => Some(Side::Device),
            Some(id) if self.is_out_of_the_gpus_reach(id) => Some(Side::Host),
            _ => None,
        };
        CopyEnd {
            pointer: facts::name(&given.name(end.form.position)),
            said: end.side,
            found,
            buffer: object.map(|id| self.buffer(id)),
        }
    }

    pub(super) fn check_overruns(&mut self, given: &Given, ends: &[End]) -> bool {
        for end in ends {
            let other = ends.iter().find(|other| other.writes != end.writes);
            if let Some(mistake) = self.copy_overrun(given, end, other) {
                self.report_relying(mistake, given.at, Reliance::Numbers);
                return false;
            }
        }
        true
    }

    fn miss_of(&self, end: &End) -> Option<Miss> {
        self.miss(end.pointer.as_ref()?, end.length.as_ref()?)
    }

    fn copy_overrun(&self, given: &Given, end: &End, other: Option<&End>) -> Option<CopyOverrun> {
        let miss = self.miss_of(end)?;
        let id = end.pointer.as_ref()?.object;
        let own_element = given.pointee(end.form.position);
        let other_element = other.and_then(|other| given.pointee(other.form.position));
        let element = own_element
            .filter(|element| element.size > 1)
            .or(other_element);

        let is_table = own_element.is_some_and(Element::is_pointer)
            && other_element.is_some_and(|element| !element.is_pointer() && element.size > 1);
        let cause = if is_table {
            CopyCause::TableOfRows
        } else if let (Miss::EndsAt(reach), Some(element)) = (&miss, element)
            && self.is_counted_in_elements(id, element, reach)
        {
            CopyCause::CountedInElements
        } else if self.objects[id].is_block()
            && other.is_some_and(|other| self.covers_its_object(other))
        {
            CopyCause::TooSmall
        } else if other.is_some_and(|other| self.miss_of(other).is_some()) {
            CopyCause::TooLongForBoth
        } else {
            CopyCause::TooLong
        };
        Some(CopyOverrun {
            call: facts::call(given),
            argument: end.form.position,
            is_indirect: false,
            writes: end.writes,
            overrun: self.overrun(id, &miss, end.length.as_ref()?, element),
            cause,
        })
    }

    /// The size of the object, if the end points to its start.
    fn whole_size(&self, end: &End) -> Option<&Number> {
        let pointer = end
            .pointer
            .as_ref()
            .filter(|pointer| pointer.fixed_offset() == Some(0))?;
        self.objects[pointer.object].size.as_ref()
    }

    fn covers_its_object(&self, end: &End) -> bool {
        end.length.is_some() && self.whole_size(end) == end.length.as_ref()
    }

    /// Whether the size is the number of elements in each of the buffers.
    pub(super) fn check_unit(&mut self, given: &Given, form: &TransferForm, ends: &[End]) -> bool {
        if !form.is_counted_in_bytes() || given.value(form.count).unit().is_some() {
            return true;
        }
        let known: Vec<_> = ends.iter().filter(|end| end.pointer.is_some()).collect();
        if let Some(first) = known.first()
            && let Some(element) = given.pointee(first.form.position)
            && known
                .iter()
                .all(|end| self.is_given_its_count(given, form, end))
        {
            let mistake = CountAsBytes {
                call: facts::call(given),
                element: facts::element(element),
            };
            self.report(mistake, given.at);
            return false;
        }
        true
    }

    fn is_given_its_count(&self, given: &Given, form: &TransferForm, end: &End) -> bool {
        // A copy of so few bytes may well be of the first few elements.
        const FEW: i128 = 16;
        let (Some(pointer), Some(length), Some(element)) =
            (&end.pointer, &end.length, given.pointee(end.form.position))
        else {
            return false;
        };
        if element.size <= 1 || self.whole_size(end) != Some(&(length * i128::from(element.size))) {
            return false;
        }
        let Some(constant) = length.constant() else {
            return true;
        };
        // Two constants may be equal by chance. It is a count only if the block's size was made from the same one.
        let of_block = &self.objects[pointer.object].size_origins;
        let own = given
            .call
            .origins
            .get(form.count)
            .cloned()
            .unwrap_or_default();
        constant > FEW && !own.is_empty() && own.iter().all(|origin| of_block.contains(origin))
    }

    /// Of the value that each byte is set to.
    pub(super) fn check_fill(&mut self, given: &Given<'a>, position: usize) {
        let Some(written) = given.call.arguments.get(position).map(unconverted) else {
            return;
        };
        // The value is computed again without its conversion, which these forms allow.
        let has_no_effect = matches!(
            *written.form,
            Form::Float(_) | Form::Load(..) | Form::Binary(_, _, _, Type::Float(_))
        );
        let value = if has_no_effect && let Value::Float(value) = self.value(written) {
            FillValue::Float(value)
        } else if let Some(value) = given.value(position).constant()
            && !is_one_repeated_byte(value)
        {
            FillValue::Integer(value)
        } else {
            return;
        };
        self.report(
            WideFill {
                call: facts::call(given),
                value,
            },
            given.at,
        );
    }
}

/// A byte, signed or not, or an `int` such as `0x3f3f3f3f`.
fn is_one_repeated_byte(value: i128) -> bool {
    (-128..256).contains(&value) || (value as u32).to_le_bytes() == [value as u8; 4]
}
