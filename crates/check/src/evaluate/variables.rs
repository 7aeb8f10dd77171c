//! Variables and temporaries: the objects that stand for them, and their first values.

use std::mem::{replace, take};
use std::rc::Rc;

use super::*;
use crate::ir::*;

impl<'a> Evaluator<'a> {
    pub(super) fn temporary(&mut self, at: &At) -> Id {
        let object = TrackedObject::new("a temporary", at, StorageClass::Stack, None);
        let id = self.create(object, Contents::unknown());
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
    pub(super) fn name_block(&mut self, value: &Value, name: Option<String>) {
        if let Some(pointer) = value.pointer()
            && let Some(name) = name
            && self.objects[pointer.object].name.is_empty()
        {
            self.objects[pointer.object].name = name.into();
        }
    }

    /// `size` is given where it is known only at run time.
    pub(super) fn object_of(declaration: &Declaration, mut size: Option<Number>) -> TrackedObject {
        let is_size_fixed = declaration.length.is_none() && declaration.of_type.size() > 0;
        if size.is_none() && is_size_fixed {
            size = Some(declaration.of_type.size().into());
        }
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
            if let Some(id) = self.shared_memory(declaration) {
                self.frame.variables.insert(declaration.key.clone(), id);
            }
            return;
        }
        let length = declaration.length.as_ref().map(|length| self.used(length));
        let size = match &length {
            Some(Value::Number(count, _)) => Some(count * i128::from(declaration.of_type.size())),
            Some(_) => Some(self.symbol(Meaning::Unknown)),
            None => None,
        };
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
        // A single thread can't tell what the others have written.
        let (size, contents) = match declaration.storage {
            StorageClass::DynamicShared => (thread.dynamic_shared.clone(), Contents::escaped()),
            _ if thread.pass == Pass::Any => (None, Contents::unset()),
            _ => (None, Contents::escaped()),
        };
        let id = self.create(Self::object_of(declaration, size), contents);
        let thread = self.thread.as_mut()?;
        thread.shared.insert(declaration.key.clone(), id);
        Some(id)
    }

    pub(super) fn variable(&mut self, key: &Name) -> Option<Id> {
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
        let id = self.objects.len();
        let mut object = Self::object_of(declaration, None);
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
            let cells = self.initial_cells(unit, declaration);
            let contents = Contents {
                cells,
                ..Contents::unknown()
            };
            self.objects[id].initial = Some(Rc::new(contents));
        }
        Some(id)
    }

    /// A global's first value is worked out apart from the code that happens to mention it first.
    fn first_value(&mut self, unit: usize, declaration: &'a Declaration) -> Value {
        const NESTING_LIMIT: usize = 200;
        let outer_state = take(&mut self.state);
        let outer_thread = self.thread.take();
        let earlier_findings = self.found.len();
        let frame = Activation {
            unit,
            ..Activation::default()
        };
        self.callers.push(replace(&mut self.frame, frame));

        let value = match &declaration.value {
            Some(value) if self.callers.len() < NESTING_LIMIT => self.value(value),
            None if !matches!(declaration.of_type, Type::Record(_)) => {
                self.convert(Value::integer(0), declaration.of_type)
            }
            _ => Value::Unknown,
        };

        self.frame = self.callers.pop().unwrap_or_default();
        self.state = outer_state;
        self.thread = outer_thread;
        self.discard_findings(earlier_findings);
        value
    }

    fn initial_cells(&mut self, unit: usize, declaration: &'a Declaration) -> Cells {
        let mut cells = match self.first_value(unit, declaration) {
            Value::Record(cells) => Rc::unwrap_or_clone(cells),
            value => [(0, (declaration.of_type.size(), value))].into(),
        };
        // Whatever a global points to from the start can be changed through it.
        self.escape(state::targets(&cells));
        cells.retain(|_, (_, value)| matches!(value, Value::Number(..) | Value::Float(_)));
        cells
    }
}
