//! Expressions.

use super::*;
use crate::ir::*;
use crate::lints::SourceAccess;

/// In the order of a thread's `coordinates`.
const BUILT_IN: [&str; 4] = ["threadIdx", "blockIdx", "blockDim", "gridDim"];

impl<'a> Evaluator<'a> {
    pub(crate) fn value(&mut self, expression: &'a Expression) -> Value {
        self.steps += 1;
        let at = &expression.at;
        match &*expression.form {
            Form::Integer(value) => Value::integer(*value),
            Form::Size(size) => Value::Number((*size).into(), Some(*size)),
            Form::Float(value) => Value::Float(*value),
            Form::Variable { key, .. } => {
                self.variable(key).map_or(Value::Unknown, Value::start_of)
            }
            Form::Member { of, offset, .. } => self.used(of).moved_by(Some(&(*offset).into())),
            Form::Index {
                pointer,
                index,
                element,
            } => {
                let pointer = self.value(pointer);
                let index = self.used(index);
                let offset = index
                    .number()
                    .map(|index| &self.as_meant(index) * i128::from(element.size));
                pointer.moved_by(offset.as_ref())
            }
            Form::Load(address, of_type) => self.load(address, *of_type),
            Form::Store {
                to,
                value,
                of_type,
                operator,
                gives_old,
            } => {
                let value = if operator.is_some() {
                    self.used(value)
                } else {
                    self.value(value)
                };
                let pointer = self.value(to);
                let pointer = self.access(pointer, &SourceAccess::of(to, *of_type, true));
                let Some(operator) = operator else {
                    self.name_block(&value, to.name());
                    self.write(&pointer, &value, *of_type);
                    return value;
                };
                let old = self.read(&pointer, *of_type);
                self.use_value(&old, to);
                let new = self.binary(*operator, &old, &value, *of_type);
                self.write(&pointer, &new, *of_type);
                if *gives_old { old } else { new }
            }
            Form::Binary(operator, a, b, of_type) => {
                let a = self.used(a);
                let b = self.used(b);
                self.binary(*operator, &a, &b, *of_type)
            }
            Form::Convert(inner, to) => {
                let value = self.value(inner);
                self.convert(value, *to)
            }
            Form::Choice(test, yes, no) => {
                let truth = self.test(test);
                self.branch(truth, |evaluator, is_true| {
                    let arm = if is_true { yes } else { no };
                    evaluator.state.result = evaluator.value(arm);
                });
                std::mem::take(&mut self.state.result)
            }
            Form::Sequence(first, second) => {
                self.effects(first);
                self.value(second)
            }
            Form::Braces(members) => self.braces(members),
            Form::Temporary(value, of_type) => {
                let id = self.temporary(at);
                self.initialise(id, value, *of_type);
                Value::start_of(id)
            }
            Form::Construct(_, of_type) => {
                let id = self.temporary(at);
                self.initialise(id, expression, *of_type);
                // A copy of an object that points into itself would point into this one.
                if self.is_held_elsewhere(id, &[]) {
                    self.escape(vec![id]);
                }
                self.read(&Value::start_of(id), *of_type)
            }
            Form::Call(call) => self.call(call, at, None),
            Form::New {
                count,
                origins,
                element,
                value,
            } => {
                let length = match count {
                    Some(count) => self.used(count),
                    None => Value::integer(1),
                };
                self.check_length(&length, element, at, false);
                let id = self.new_block(&length, element, at);
                self.objects[id].size_origins = origins.clone();
                match value {
                    Some((value, of_type)) if count.is_none() => {
                        self.initialise(id, value, *of_type)
                    }
                    Some((constructors, _)) => {
                        self.value(constructors);
                        *self.contents_mut(id) = Contents::unknown();
                    }
                    None => {}
                }
                if self.program.mentions.own_operator_new {
                    self.escape(vec![id]);
                    return Value::Unknown;
                }
                Value::start_of(id)
            }
            Form::Opaque(parts) => {
                let values: Vec<_> = parts.iter().map(|part| self.value(part)).collect();
                if !parts.is_empty() {
                    self.unknown_code(&values);
                }
                Value::Unknown
            }
        }
    }

    fn load(&mut self, address: &'a Expression, of_type: Type) -> Value {
        if let Some(value) = self.built_in(address) {
            return value;
        }
        let pointer = self.value(address);
        let pointer = self.access(pointer, &SourceAccess::of(address, of_type, false));
        self.read(&pointer, of_type)
    }

    fn braces(&mut self, members: &'a [(u64, Type, Expression)]) -> Value {
        let mut cells = Cells::new();
        for (offset, of_type, member) in members {
            match (self.value(member), of_type) {
                (Value::Record(inner), _) => {
                    for (inner_offset, cell) in inner.iter() {
                        cells.insert(offset.saturating_add(*inner_offset), cell.clone());
                    }
                }
                (value, Type::Record(_)) => self.escape(value.targets()),
                (value, _) => {
                    cells.insert(*offset, (of_type.size(), value));
                }
            }
        }
        Value::Record(cells.into())
    }

    /// An unsigned index that has wrapped round is easier to recognise as the negative one that was
    /// meant.
    fn as_meant(&self, index: &Number) -> Number {
        match index.unsigned() {
            Some(wrapped @ 0xffff_0000..=0xffff_ffff) if self.thread.is_some() => {
                i128::from(wrapped as i32).into()
            }
            Some(index) => i128::from(index as i64).into(),
            None => index.clone(),
        }
    }

    /// A value that is dropped is not read.
    pub(super) fn effects(&mut self, expression: &'a Expression) {
        match &*expression.form {
            Form::Sequence(first, second) => {
                self.effects(first);
                self.effects(second);
            }
            Form::Convert(inner, _) => self.effects(inner),
            Form::Load(address, _) => {
                self.value(address);
            }
            _ => {
                self.value(expression);
            }
        }
    }

    /// The value of something that is computed with, and not only copied.
    pub(crate) fn used(&mut self, expression: &'a Expression) -> Value {
        let value = self.value(expression);
        // A pointer is judged where it is followed.
        let is_address = matches!(
            *expression.form,
            Form::Member { .. } | Form::Index { .. } | Form::Load(_, Type::Pointer)
        );
        if !is_address {
            self.use_value(&value, expression);
        }
        value
    }

    pub(super) fn test(&mut self, expression: &'a Expression) -> Option<bool> {
        let value = self.used(expression);
        self.truth(&value)
    }

    pub(crate) fn unknown_code(&mut self, given: &[Value]) {
        self.escape_all(given);
        if self.thread.is_none() {
            self.change_globals(Globals::Changed);
        }
    }

    fn built_in(&mut self, address: &Expression) -> Option<Value> {
        match &*address.form {
            Form::Variable { key, .. } if &**key == "warpSize" => Some(Value::integer(32)),
            Form::Member { of, offset, .. } => {
                let Form::Variable { key, .. } = &*of.form else {
                    return None;
                };
                let which = BUILT_IN.iter().position(|name| *name == &**key)?;
                let axes = &self.thread.as_ref()?.coordinates[which];
                let axis = *offset as usize / size_of::<u32>();
                Some(Value::Number(axes.get(axis)?.clone(), None))
            }
            _ => None,
        }
    }
}
