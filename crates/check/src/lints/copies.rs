//! Copies and `memset`s.

use cuwhy_rules::{Draft, Repair, Severity};

use super::bounds::Overrun;
use super::{Access, TIMES_ELEMENT, bytes, quoted};
use crate::evaluate::{Cells, Evaluator, Given, Holds, Number, Pointer, Value, state, unconverted};
use crate::ir::*;

/// By the value of `cudaMemcpyKind`, whose low bit is set for a copy to the GPU and whose high bit for one from it.
const DIRECTIONS: [&str; 4] = [
    "cudaMemcpyHostToHost",
    "cudaMemcpyHostToDevice",
    "cudaMemcpyDeviceToHost",
    "cudaMemcpyDeviceToDevice",
];

impl<'a> Evaluator<'a> {
    fn length(&mut self, given: &Given) -> Option<Number> {
        given
            .call
            .arguments
            .get(2)
            .into_iter()
            .for_each(|it| self.use_value(&given.value(2), it));
        given.value(2).number().cloned()
    }

    /// `None` if it is not known, or is no good.
    fn operand(
        &mut self,
        given: &Given,
        index: usize,
        length: Option<&Number>,
        is_on_device: bool,
    ) -> Option<Pointer> {
        let address = given.call.arguments.get(index)?;
        let value = self
            .without_address_of(given, index, length, is_on_device)
            .unwrap_or_else(|| given.value(index));
        let access = Access {
            address,
            length: length.cloned(),
            writes: index == 0,
            by: Some(given),
            is_cudas: given.call.name.starts_with("cuda"),
        };
        self.access(value, &access).pointer().cloned()
    }

    /// If `&p` is written for `p`, gives `p`.
    fn without_address_of(
        &mut self,
        given: &Given,
        index: usize,
        length: Option<&Number>,
        is_on_device: bool,
    ) -> Option<Value> {
        let (value, name, function) = (given.value(index), given.name(index), &given.call.name);
        let is_address = matches!(
            *unconverted(given.call.arguments.get(index)?).form,
            Form::Variable { .. } | Form::Member { .. }
        );
        let pointer = value
            .pointer()
            .filter(|_| is_address && given.pointee(index).is_some_and(Element::is_pointer))?;
        let object = &self.objects[pointer.object];
        let is_variable = object.element.is_none() && object.size == Some(8u64.into());
        let held = self
            .contents(pointer.object)
            .cells
            .get(&pointer.fixed_offset()?)
            .map(|it| it.1.clone())
            .unwrap_or_default();
        let fits_its_block = held
            .pointer()
            .is_some_and(|it| self.objects[it.object].size.as_ref() == length);
        let is_too_long = length?.constant().map_or(
            fits_its_block || is_variable && length?.divided_exactly(8).is_none(),
            |it| it > 8 && (is_variable || fits_its_block),
        );
        let is_misplaced =
            is_on_device && is_variable && self.is_out_of_the_gpus_reach(pointer.object);
        (is_too_long || is_misplaced).then(|| {
            let size = bytes(length).unwrap_or("the whole buffer".into());
            let action = if index == 0 {
                format!("writes {size} over")
            } else {
                format!("reads {size} from")
            };
            let draft = Draft::new(
                "copy-overrun",
                format!(
                    "`{function}` {action} the pointer `{name}` itself, and not what it points to"
                ),
            )
            .mark(
                given.at,
                &format!("&{name}"),
                "this is the address of the 8-byte pointer",
            )
            .help(format!("write `{name}`, without the `&`"));
            self.report(
                draft.repair(Repair::RemoveAmpersand {
                    function: function.to_string(),
                    name,
                }),
                given.at,
            );
            held
        })
    }

    /// `direction` is `None` for the C library's copies, and where it is not known.
    pub(crate) fn copy(&mut self, given: &Given, direction: Option<i128>) {
        let (length, direction) = (
            self.length(given),
            direction
                .and_then(|it| usize::try_from(it).ok())
                .filter(|&it| it < 4),
        );
        let mut operands = [0, 1].map(|index| {
            self.operand(
                given,
                index,
                length.as_ref(),
                direction.is_some_and(|it| it >> index & 1 == 1),
            )
        });
        let is_right = direction.is_none_or(|it| self.check_direction(given, it, &operands))
            && self.check_lengths(given, &operands, length.as_ref());
        if !is_right {
            return self.escape(operands.iter().flatten().map(|it| it.object).collect());
        }
        let [to, from] = std::mem::take(&mut operands);
        let source = from.as_ref().map(|it| self.contents(it.object));
        let range = from
            .as_ref()
            .and_then(Pointer::fixed_offset)
            .zip(length.as_ref().and_then(Number::unsigned));
        let cells = source.as_ref().zip(range).map(|(source, (start, length))| {
            let inside = source
                .cells
                .range(start..)
                .filter(|(offset, (size, value))| {
                    (*offset - start).saturating_add(*size) <= length
                        && !matches!(value, Value::Unset(_))
                });
            inside
                .map(|(offset, cell)| (offset - start, cell.clone()))
                .collect()
        });
        if cells.is_none() || to.is_none() {
            self.escape(
                source
                    .iter()
                    .flat_map(|it| state::targets(&it.cells))
                    .collect(),
            );
        }
        let Some(to) = to else { return };
        let is_flat = given.pointee(0).is_some_and(Element::is_pointer)
            && given.pointee(1).is_some_and(Element::is_number);
        let holds = if is_flat {
            Holds::Numbers
        } else {
            source.as_ref().map_or(Holds::Anything, |it| it.holds)
        };
        let was_unset = self
            .contents(to.object)
            .extent
            .as_ref()
            .is_some_and(Number::is_zero);
        self.write_cells(
            &to,
            length.as_ref(),
            cells.unwrap_or_default(),
            holds,
            false,
        );
        self.objects[to.object].written.1 = Some(given.at.clone());
        let Some(((from, source), length)) = from.zip(source).zip(length) else {
            return;
        };
        let is_whole = [&to, &from].iter().all(|it| it.fixed_offset() == Some(0));
        let unset_from = source
            .extent
            .as_ref()
            .filter(|it| is_whole && length.larger(it).as_ref() == Some(&length) && **it != length);
        if let Some(extent) =
            unset_from.filter(|_| was_unset && !self.contents(to.object).has_escaped)
        {
            let contents = self.contents_mut(to.object);
            (contents.extent, contents.copy_of) =
                (Some(extent.clone()), source.copy_of.or(Some(from.object)));
        }
        if self.objects[to.object].storage == Storage::Device
            && self.objects[from.object].storage != Storage::Device
        {
            self.check_upload(given, to.object, &from, &length);
        }
    }

    fn check_direction(
        &mut self,
        given: &Given,
        direction: usize,
        operands: &[Option<Pointer>; 2],
    ) -> bool {
        let side = |pointer: &Option<Pointer>| match pointer.as_ref()?.object {
            id if self.objects[id].storage == Storage::Device => Some(1),
            id => self.is_out_of_the_gpus_reach(id).then_some(0),
        };
        let right = (0..2)
            .map(|index| side(&operands[index]).unwrap_or(direction >> index & 1) << index)
            .sum::<usize>();
        if right == direction {
            return true;
        }
        let wrong = usize::from((right ^ direction) & 1 == 0);
        let Some(id) = operands[wrong].as_ref().map(|it| it.object) else {
            return true;
        };
        let (old, function) = (DIRECTIONS[direction], &given.call.name);
        let role = ["destination", "source"][wrong];
        let draft = Draft::new(
            "copy-direction",
            format!(
                "the copy says `{old}`, but its {role} {} is {}",
                quoted(&given.name(wrong), "pointer"),
                self.memory(id)
            ),
        );
        let draft = self.mark_origin(
            draft.mark(
                given.at,
                old,
                "the destination comes first, and then the source",
            ),
            id,
        );
        let is_reversed = right ^ direction == 3 && (1..=2).contains(&direction);
        let draft = if !is_reversed {
            // With both pointers on one side, or one of them unknown, another direction may only hide a wrong pointer.
            draft.help(format!(
                "give a pointer to {} here, or else change the direction",
                ["host memory", "GPU memory"][direction >> wrong & 1]
            ))
        } else {
            let help = format!(
                "swap the two pointers, or if they are right, write `{}`",
                DIRECTIONS[right]
            );
            draft.help(help).repair(Repair::Direction {
                function: function.to_string(),
            })
        };
        // The driver can tell that a pointer is its own, and may let that half of the mistake pass.
        let severity = if direction & !right == 0 {
            Severity::Warning
        } else {
            Severity::Error
        };
        self.report(self.mark_path(draft).graded(severity), given.at);
        false
    }

    fn check_lengths(
        &mut self,
        given: &Given,
        operands: &[Option<Pointer>; 2],
        length: Option<&Number>,
    ) -> bool {
        let Some(length) = length else { return true };
        let (at, function) = (given.at, &given.call.name);
        let known = || {
            operands
                .iter()
                .enumerate()
                .filter_map(|(index, it)| Some((index, it.as_ref()?)))
        };
        let size_of = |pointer: &Pointer| {
            self.objects[pointer.object]
                .size
                .as_ref()
                .filter(|_| pointer.fixed_offset() == Some(0))
        };
        if let Some((index, id, overrun)) =
            known().find_map(|(index, it)| Some((index, it.object, self.overrun(it, length)?)))
        {
            let (verb, title) = (["writes", "reads"][index], self.title(id));
            let message = match (&overrun, bytes(self.objects[id].size.as_ref())) {
                (Overrun::StartsAt(_), _) => {
                    format!("`{function}` {verb} before the start of {title}")
                }
                (Overrun::EndsAt(end), Some(size)) if end == length => format!(
                    "`{function}` {verb} {} of {title}, which has {size}",
                    bytes(Some(end)).unwrap_or("more".into())
                ),
                _ => format!("`{function}` {verb} past the end of {title}"),
            };
            let draft = Draft::new("copy-overrun", message);
            let element = given
                .pointee(index)
                .filter(|it| it.size > 1)
                .or(given.pointee(1 - index));
            let counted = if let (Overrun::EndsAt(end), Some(element)) = (&overrun, element) {
                self.counted_in_elements(&draft, id, element, end)
            } else {
                None
            };
            let is_table = given.pointee(index).is_some_and(Element::is_pointer)
                && given
                    .pointee(1 - index)
                    .is_some_and(|it| !it.is_pointer() && it.size > 1);
            let draft = match counted {
                _ if is_table => draft
                    .mark(
                        at,
                        &given.name(index),
                        "this holds pointers to rows, and not the rows",
                    )
                    .help("copy each row by itself, or keep all rows in one block"),
                Some(draft) => draft,
                None if self.objects[id].is_block()
                    && operands[1 - index].as_ref().and_then(size_of) == Some(length) =>
                {
                    self.mark_origin(draft, id)
                        .help("make it as large as the other buffer")
                }
                None => draft
                    .mark(at, function, "the size is too large")
                    .help("give no more than the smaller buffer's size, in bytes"),
            };
            let draft = self
                .mark_origin(draft.mark(at, function, "the copy"), id)
                .drawn(self.overrun_picture(id, &overrun, length, 1));
            self.report_as(self.mark_path(draft), at, true, None);
            return false;
        }
        // Two constants may be equal by chance. It is a count only if the block's size was made from the same one.
        let is_made_from_it = |pointer: &Pointer| {
            let (own, blocks) = (
                given.call.origins.get(2),
                &self.objects[pointer.object].size_origins,
            );
            length.constant().is_none()
                || own
                    .is_some_and(|own| !own.is_empty() && own.iter().all(|it| blocks.contains(it)))
        };
        let is_count = |(index, pointer): (usize, &Pointer)| {
            given.pointee(index).is_some_and(|it| {
                it.size > 1
                    && is_made_from_it(pointer)
                    && length.constant().is_none_or(|length| length > 16)
                    && size_of(pointer) == Some(&(length * i128::from(it.size)))
            })
        };
        let Some(element) = known()
            .next()
            .and_then(|(index, _)| given.pointee(index))
            .filter(|_| given.value(2).unit().is_none() && known().all(is_count))
        else {
            return true;
        };
        let draft = Draft::new(
            "wrong-unit",
            format!("`{function}` counts bytes, and is given the number of elements"),
        )
        .mark(
            at,
            function,
            format!("this covers 1/{} of the buffer", element.size),
        )
        .help(TIMES_ELEMENT)
        .repair(Repair::ToBytes {
            function: function.to_string(),
            element: element.name.to_string(),
        });
        self.report(draft.graded(Severity::Warning), at);
        false
    }

    /// `symbol` is which argument names the variable.
    pub(crate) fn copy_symbol(&mut self, given: &Given, symbol: usize) {
        let length = self.length(given);
        let mut operands = [None, None];
        operands[1 - symbol] = self.operand(given, 1 - symbol, length.as_ref(), false);
        let variable = given
            .value(symbol)
            .moved_by(given.value(3).number().or(Some(&Number::default())));
        operands[symbol] = variable
            .pointer()
            .filter(|it| self.objects[it.object].storage == Storage::Symbol)
            .cloned();
        self.check_lengths(given, &operands, length.as_ref());
        match operands[1 - symbol].take() {
            Some(to) if symbol == 1 => {
                self.write_cells(&to, length.as_ref(), Cells::new(), Holds::Anything, false)
            }
            // Kernels may reach what it points to by the variable.
            Some(from) => self.escape(state::targets(&self.contents(from.object).cells)),
            None => {}
        }
    }

    pub(crate) fn set(&mut self, given: &Given<'a>) {
        let length = self.length(given);
        let to = self.operand(
            given,
            0,
            length.as_ref(),
            given.call.name.starts_with("cuda"),
        );
        self.check_fill(given);
        let operands = [to.clone(), None];
        match to {
            Some(to) if self.check_lengths(given, &operands, length.as_ref()) => {
                self.write_cells(&to, length.as_ref(), Cells::new(), Holds::Anything, false)
            }
            to => self.escape(to.into_iter().map(|it| it.object).collect()),
        }
    }

    fn check_fill(&mut self, given: &Given<'a>) {
        let Some(written) = given.call.arguments.get(1).map(unconverted) else {
            return;
        };
        let is_pure = matches!(
            *written.form,
            Form::Float(_) | Form::Load(..) | Form::Binary(_, _, _, Type::Float(_))
        );
        let function = &given.call.name;
        let (value, severity) = match if is_pure {
            self.value(written)
        } else {
            Value::Unknown
        } {
            Value::Float(value) => (
                format!("{value:?}"),
                if value == 0.0 {
                    Severity::Advice
                } else {
                    Severity::Error
                },
            ),
            _ => match given.value(1).constant() {
                Some(value)
                    if !(-128..256).contains(&value)
                        && value as u32 != u32::from(value as u8) * 0x0101_0101 =>
                {
                    (value.to_string(), Severity::Error)
                }
                _ => return,
            },
        };
        let draft = Draft::new(
            "bad-argument",
            format!("`{function}` sets each byte, so it can't store {value} in each element"),
        );
        let draft = match severity {
            Severity::Advice => Draft::new(
                draft.kind,
                format!("`{function}` takes a byte; 0.0 works only because all of its bytes are 0"),
            )
            .help("write 0"),
            _ => draft.help("fill it with a loop, a kernel or `thrust::fill`"),
        };
        self.report(
            draft
                .mark(given.at, function, "only one byte of the value is used")
                .graded(severity),
            given.at,
        );
    }
}
