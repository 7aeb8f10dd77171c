//! Local arrays that do not fit the stack, or may not.

use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{ByteLength, FullStack, GrowingArray, StackLimit, USUAL_STACK};
use cuwhy_evidence::{Elements, Frame, Location, StackUser, Storage, Variable};

use super::facts;
use crate::evaluate::{Activation, Evaluator, Id, Meaning, Number, Value};

/// What the environment and the C library take of the stack in any case.
pub(crate) const STACK_SLACK: Bytes = Bytes(4 << 10);
/// The stack is added up only when a variable of at least this size is declared.
const LARGE: Bytes = Bytes(256 << 10);

impl Evaluator<'_> {
    /// `length` is set for an array whose length is not a constant.
    pub(crate) fn check_stack(&mut self, id: Id, length: Option<&Value>) {
        if self.frame.function.is_none() || self.thread.is_some() {
            return;
        }
        let object = self.objects[id].clone();
        let byte_length = match (&object.element, length.and_then(Value::unit)) {
            (Some(element), Some(unit)) if unit > 1 && unit == element.size => Some(ByteLength {
                length: None,
                element: Bytes(unit),
                also_given_to: None,
            }),
            _ => None,
        };
        let size = facts::bytes(object.size.as_ref());
        if size >= Some(LARGE)
            && let Some(mistake) = self.full_stack(&byte_length)
        {
            self.report(mistake, &object.at);
        } else if size.is_none()
            && length.is_some()
            && !object
                .size
                .as_ref()
                .is_some_and(|size| self.stays_small(size))
        {
            let mistake = GrowingArray {
                name: object.name.to_string(),
                declared: Location::clone(&object.at),
                byte_length,
                is_from_binary: false,
            };
            self.report(mistake, &object.at);
        } else if let (Some(length), Some(element)) = (length, &object.element) {
            self.check_length(length, element, &object.at, false);
        }
    }

    fn stays_small(&self, size: &Number) -> bool {
        size.symbols().all(|symbol| {
            matches!(
                self.symbols[symbol],
                Meaning::Small | Meaning::Counter { .. }
            )
        })
    }

    /// `None` while the running functions take at most half of the stack.
    fn full_stack(&self, byte_length: &Option<ByteLength>) -> Option<FullStack> {
        let mut frames: Vec<_> = self
            .frames()
            .filter_map(|frame| self.stack_user(frame))
            .collect();
        frames.reverse();
        let needed = frames
            .iter()
            .fold(Bytes::ZERO, |sum, frame| sum + frame.bytes);
        let limit = if needed > USUAL_STACK - STACK_SLACK {
            StackLimit::Usual
        } else if needed.times(2) > USUAL_STACK {
            StackLimit::HalfOfUsual
        } else {
            return None;
        };
        Some(FullStack {
            limit,
            needed,
            frames,
            byte_lengths: byte_length.iter().cloned().collect(),
        })
    }

    fn stack_user(&self, frame: &Activation) -> Option<StackUser> {
        let variables: Vec<_> = frame
            .locals
            .iter()
            .filter_map(|&id| self.sized_variable(id))
            .collect();
        let sizes = variables.iter().filter_map(|variable| variable.size);
        Some(StackUser {
            frame: Frame {
                function: Some(frame.function?.name.to_string()),
                ..Frame::default()
            },
            count: 1,
            bytes: sizes.fold(Bytes::ZERO, |sum, size| sum + size),
            variables,
            grown_at: None,
        })
    }

    fn sized_variable(&self, id: Id) -> Option<Variable> {
        let object = &self.objects[id];
        Some(Variable {
            name: object.name.to_string(),
            storage: Storage::Stack,
            size: Some(Bytes(object.size.as_ref()?.unsigned()?)),
            declared: facts::line(&object.at),
            type_name: None,
            is_pointer: false,
            elements: object.element.as_ref().map(|element| Elements {
                type_name: element.name.to_string(),
                size: Bytes(element.size),
                is_number: element.is_number(),
            }),
            is_sized_at_run_time: false,
        })
    }
}
