//! Expressions and variables.

use std::rc::Rc;

use super::*;
use crate::ir::*;
use crate::lints::SourceAccess;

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
            Form::Load(address, of_type) => self.built_in(address).unwrap_or_else(|| {
                let pointer = self.value(address);
                let pointer = self.access(pointer, &SourceAccess::of(address, *of_type, false));
                self.read(&pointer, *of_type)
            }),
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
                let (a, b) = (self.used(a), self.used(b));
                self.binary(*operator, &a, &b, *of_type)
            }
            Form::Convert(inner, to) => {
                let value = self.value(inner);
                self.convert(value, *to)
            }
            Form::Choice(test, yes, no) => {
                let truth = self.test(test);
                self.branch(truth, |it, is_true| {
                    it.state.result = it.value(if is_true { yes } else { no })
                });
                std::mem::take(&mut self.state.result)
            }
            Form::Sequence(first, second) => {
                self.effects(first);
                self.value(second)
            }
            Form::Braces(members) => {
                let mut cells = Cells::new();
                for (offset, of_type, member) in members {
                    match (self.value(member), of_type) {
                        (Value::Record(inner), _) => cells.extend(
                            inner
                                .iter()
                                .map(|(at, cell)| (offset.saturating_add(*at), cell.clone())),
                        ),
                        (value, Type::Record(_)) => self.escape(value.targets()),
                        (value, _) => {
                            cells.insert(*offset, (of_type.size(), value));
                        }
                    }
                }
                Value::Record(cells.into())
            }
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
                let length = count.as_ref().map_or(Value::integer(1), |it| self.used(it));
                self.check_length(&length, element, at, false);
                let id = self.new_block(&length, element, at);
                self.objects[id].size_origins = origins.clone();
                match value {
                    Some((value, of_type)) if count.is_none() => {
                        self.initialise(id, value, *of_type)
                    }
                    Some(_) => *self.contents_mut(id) = Contents::unknown(),
                    None => {}
                }
                if self.program.mentions.own_operator_new {
                    self.escape(vec![id]);
                    return Value::Unknown;
                }
                Value::start_of(id)
            }
            Form::Opaque(parts) => {
                let values: Vec<_> = parts.iter().map(|it| self.value(it)).collect();
                if !parts.is_empty() {
                    self.unknown_code(&values);
                }
                Value::Unknown
            }
        }
    }

    /// An unsigned index that has wrapped round is easier to recognise as the negative one that was meant.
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
        if !matches!(*expression.form, Form::Member { .. } | Form::Index { .. })
            && !matches!(*expression.form, Form::Load(_, Type::Pointer))
        {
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
                let coordinates = &self.thread.as_ref()?.coordinates
                    [BUILT_IN.iter().position(|it| *it == &**key)?];
                Some(Value::Number(
                    coordinates.get(*offset as usize / 4)?.clone(),
                    None,
                ))
            }
            _ => None,
        }
    }

    fn temporary(&mut self, at: &At) -> Id {
        let id = self.create(
            TrackedObject::new("a temporary", at, StorageClass::Stack, None),
            Contents::unknown(),
        );
        self.frame.locals.push(id);
        id
    }

    pub(super) fn initialise(&mut self, id: Id, value: &'a Expression, of_type: Type) {
        if let Form::Construct(call, _) = &*value.form {
            *self.contents_mut(id) = Contents::unknown();
            self.call(call, &value.at, Some(Value::start_of(id)));
        } else {
            let value = self.value(value);
            self.name_block(&value, Some(self.objects[id].name.to_string()));
            self.write(&Value::start_of(id), &value, of_type);
        }
    }

    /// A block goes by the name of the first pointer to it.
    fn name_block(&mut self, value: &Value, name: Option<String>) {
        if let Some((pointer, name)) = value.pointer().zip(name)
            && self.objects[pointer.object].name.is_empty()
        {
            self.objects[pointer.object].name = name.into();
        }
    }

    pub(super) fn object_of(declaration: &Declaration, size: Option<Number>) -> TrackedObject {
        let is_size_fixed = declaration.length.is_none() && declaration.of_type.size() > 0;
        let size = size.or_else(|| is_size_fixed.then(|| declaration.of_type.size().into()));
        TrackedObject {
            element: declaration.element.clone(),
            size_origins: declaration.length_origins.clone(),
            has_destructor: declaration.has_destructor,
            destructor: declaration.destructor.clone(),
            ..TrackedObject::new(
                &declaration.name,
                &declaration.at,
                declaration.storage,
                size,
            )
        }
    }

    pub(super) fn declare(&mut self, declaration: &'a Declaration) {
        if let StorageClass::Shared | StorageClass::DynamicShared = declaration.storage {
            let id = self.shared_memory(declaration);
            self.frame
                .variables
                .extend(id.map(|id| (declaration.key.clone(), id)));
            return;
        }
        let length = declaration.length.as_ref().map(|it| self.used(it));
        let size = length.as_ref().map(|it| {
            it.number().map_or_else(
                || self.symbol(Meaning::Unknown),
                |it| it * i128::from(declaration.of_type.size()),
            )
        });
        let contents = if declaration.is_volatile {
            Contents::escaped()
        } else {
            Contents::unset()
        };
        let id = self.create(Self::object_of(declaration, size), contents);
        self.frame.variables.insert(declaration.key.clone(), id);
        self.frame.locals.push(id);
        self.check_stack(id, length.as_ref());
        if let Some(value) = &declaration.value {
            self.initialise(id, value, declaration.of_type);
            if !self.contents(id).has_escaped && declaration.element.is_some() {
                // What braces leave out is zero.
                self.contents_mut(id).extent = None;
            }
        }
    }

    /// The threads of a launch have one object for each `__shared__` variable.
    fn shared_memory(&mut self, declaration: &Declaration) -> Option<Id> {
        let thread = self.thread.as_ref()?;
        if let Some(&id) = thread.shared.get(&declaration.key) {
            return Some(id);
        }
        let id = match declaration.storage {
            StorageClass::DynamicShared => self.create(
                Self::object_of(declaration, thread.dynamic_shared.clone()),
                Contents::escaped(),
            ),
            _ if thread.pass == Pass::Any => {
                self.create(Self::object_of(declaration, None), Contents::unset())
            }
            _ => self.create(Self::object_of(declaration, None), Contents::escaped()),
        };
        self.thread
            .as_mut()?
            .shared
            .insert(declaration.key.clone(), id);
        Some(id)
    }

    fn variable(&mut self, key: &Name) -> Option<Id> {
        if let Some(&id) = self.frame.variables.get(key) {
            return Some(id);
        }
        let (unit, declaration) = self.program.global(self.frame.unit, key)?;
        if let StorageClass::Shared | StorageClass::DynamicShared = declaration.storage {
            let id = self.shared_memory(declaration)?;
            self.escape(vec![id]);
            return Some(id);
        }
        // A `__device__` variable is one object to kernels, and its stand-in on the host another.
        let is_kernels = declaration.storage == StorageClass::Symbol && self.thread.is_some();
        if let Some(&id) = self.globals.get(&(key.clone(), is_kernels)) {
            return Some(id);
        }
        let (id, mut object) = (self.objects.len(), Self::object_of(declaration, None));
        object.is_constant =
            declaration.is_constant && !declaration.is_volatile && declaration.value.is_some();
        object.storage = match declaration.storage {
            StorageClass::Symbol if is_kernels => StorageClass::Device,
            StorageClass::Symbol if object.is_constant => StorageClass::Managed,
            storage => storage,
        };
        object.initial = Some(Contents::escaped().into());
        let is_followed = !declaration.is_volatile
            && (object.is_constant || object.storage == StorageClass::Global);
        self.objects.push(object);
        self.globals.insert((key.clone(), is_kernels), id);
        if is_followed {
            self.objects[id].initial = Some(Rc::new(Contents {
                cells: self.initial_cells(unit, declaration),
                ..Contents::unknown()
            }));
        }
        Some(id)
    }

    fn initial_cells(&mut self, unit: usize, declaration: &'a Declaration) -> Cells {
        const NESTING_LIMIT: usize = 200;
        let outer = (
            std::mem::take(&mut self.state),
            self.thread.take(),
            self.found.len(),
        );
        self.callers.push(std::mem::replace(
            &mut self.frame,
            Activation {
                unit,
                ..Activation::default()
            },
        ));
        let value = match &declaration.value {
            Some(value) if self.callers.len() < NESTING_LIMIT => self.value(value),
            None if !matches!(declaration.of_type, Type::Record(_)) => {
                self.convert(Value::integer(0), declaration.of_type)
            }
            _ => Value::Unknown,
        };
        self.frame = self.callers.pop().unwrap_or_default();
        (self.state, self.thread) = (outer.0, outer.1);
        self.discard_findings(outer.2);
        let mut cells = match value {
            Value::Record(cells) => Rc::unwrap_or_clone(cells),
            value => [(0, (declaration.of_type.size(), value))].into(),
        };
        // Whatever a global points to from the start can be changed through it.
        self.escape(state::targets(&cells));
        cells.retain(|_, (_, value)| matches!(value, Value::Number(..) | Value::Float(_)));
        cells
    }
}
