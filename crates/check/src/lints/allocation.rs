//! Allocations whose result goes to the wrong place, or whose size is in the wrong unit.

use std::rc::Rc;

use cuwhy_rules::{Draft, Repair, Severity};

use super::Access;
use crate::evaluate::{Contents, Evaluator, Given, Id, Object, Value, unconverted};
use crate::ir::*;

impl<'a> Evaluator<'a> {
    fn block(&mut self, allocator: &str, at: &At, storage: Storage, size: &Value) -> Id {
        let object = Object::new(
            "",
            at,
            storage,
            size.number()
                .filter(|it| it.constant().is_none_or(|it| it >= 0))
                .cloned(),
        );
        let element = size.unit().map(|size| Element {
            name: "element".into(),
            size,
        });
        self.create(
            Object {
                allocator: allocator.into(),
                is_sized_in_bytes: element.is_some(),
                element,
                ..object
            },
            Contents::unset(),
        )
    }

    pub(crate) fn new_block(&mut self, length: &Value, element: &Element, at: &At) -> Id {
        let size = length.number().map_or(Value::Unknown, |it| {
            Value::Number(it * i128::from(element.size), Some(element.size))
        });
        let id = self.block("new", at, Storage::Heap, &size);
        self.objects[id].element = Some(element.clone());
        id
    }

    pub(crate) fn check_length(
        &mut self,
        length: &Value,
        element: &Element,
        at: &At,
        severity: Severity,
    ) {
        if element.size > 1
            && length.unit() == Some(element.size)
            && length.constant().is_none_or(|it| it > 64)
        {
            let draft = Draft::new(
                "wrong-unit",
                format!(
                    "a size in bytes is used as a length, which takes {} times the memory",
                    element.size
                ),
            );
            let draft = draft
                .mark(at, "", format!("this counts elements of `{}`", element.name))
                .help("give the number of elements here, and keep the size in bytes for the calls that take bytes");
            self.report(draft.graded(severity), at);
        }
    }

    pub(crate) fn allocate_on_host(&mut self, name: &str, given: &Given) -> Value {
        const SIZE: Type = Type::Integer {
            bytes: 8,
            is_signed: false,
        };
        let size = if name == "calloc" {
            self.binary(Operator::Multiply, &given.value(0), &given.value(1), SIZE)
        } else {
            given.value(0)
        };
        if name.ends_with("alloca") {
            let id = self.create(
                Object::new("alloca", given.at, Storage::Stack, size.number().cloned()),
                Contents::unknown(),
            );
            self.frame.locals.push(id);
            self.check_stack(id, Some(&size));
            return Value::start_of(self.stand_in(id));
        }
        let id = self.block(name, given.at, Storage::Heap, &size);
        self.objects[id].size_origins = given.origins();
        if name == "calloc" {
            *self.contents_mut(id) = Contents::unknown();
        }
        Value::start_of(id)
    }

    pub(crate) fn allocate(&mut self, given: &Given<'a>, storage: Storage) {
        let Some(argument) = given.call.arguments.first() else {
            return;
        };
        let is_pitched = given.call.name.ends_with("Pitch");
        if is_pitched {
            self.write(&given.value(1), &Value::Unknown, Type::Record(8));
        }
        let output = match self.without_ampersand(given) {
            Some(address) => self.value(address),
            None => self.access(
                given.value(0),
                &Access {
                    by: Some(given),
                    ..Access::of(argument, Type::Pointer, true)
                },
            ),
        };
        let old = self.read(&output, Type::Pointer);
        let id = self.block(
            &given.call.name,
            given.at,
            storage,
            &if is_pitched {
                Value::Unknown
            } else {
                given.value(1)
            },
        );
        self.objects[id].name = given.name(0).into();
        self.objects[id].size_origins = given.origins();
        self.write(&output, &Value::start_of(id), Type::Pointer);
        let is_lost = |this: &mut Self, old: Id| {
            let object = &this.objects[old];
            object.storage == Storage::Heap
                && !object.is_stand_in
                && this.contents(old).freed.is_none()
                && !this.is_held_elsewhere(old, &[])
        };
        if let Some(old) = old
            .pointer()
            .map(|it| it.object)
            .filter(|&it| storage == Storage::Device && is_lost(self, it))
        {
            self.objects[id].replaced = Some(old);
            let draft = Draft::new(
                "device-pointer-on-host",
                format!(
                    "`cudaMalloc` overwrites {}, the only pointer to a block of host memory",
                    self.title(id)
                ),
            );
            let draft = self.mark_origin(
                draft.mark(
                    given.at,
                    &given.call.name,
                    "from here on it points to the GPU",
                ),
                old,
            );
            self.report(
                draft
                    .help("keep two pointers, or leave out the host block")
                    .graded(Severity::Warning),
                given.at,
            );
        }
    }

    /// Only its side is known: kernels reach the same memory by the variable's name.
    pub(crate) fn address_of_symbol(&mut self, given: &Given<'a>) {
        let object = Object::new(&given.name(1), given.at, Storage::Device, None);
        let id = self.create(
            Object {
                is_stand_in: true,
                ..object
            },
            Contents::escaped(),
        );
        self.write(&given.value(0), &Value::start_of(id), Type::Pointer);
    }

    /// If the pointer itself is given in place of its address, gives that address.
    fn without_ampersand(&mut self, given: &Given<'a>) -> Option<&'a Expression> {
        let Form::Load(address, Type::Pointer) = &*unconverted(given.call.arguments.first()?).form
        else {
            return None;
        };
        let is_no_address = match given.value(0) {
            Value::Pointer(pointer) => self.objects[pointer.object].storage == Storage::Device,
            value => {
                matches!(value, Value::Unset(_))
                    || value.constant() == Some(0) && self.state.guard == 0
            }
        };
        let points_to_numbers = given.pointee(0).is_some_and(Element::is_number);
        let (function, name) = (&given.call.name, given.name(0));
        (is_no_address || points_to_numbers).then(|| {
            let draft = Draft::new(
                "bad-argument",
                format!("`{function}` is given the value of `{name}`, and needs its address"),
            )
            .mark(
                given.at,
                &name,
                "the new address is stored wherever this points",
            )
            .help(format!("write `&{name}`"));
            let is_simple = !matches!(*address.form, Form::Index { .. });
            self.report(
                if is_simple {
                    draft.repair(Repair::AddAmpersand {
                        function: function.to_string(),
                        name,
                    })
                } else {
                    draft
                },
                given.at,
            );
            address
        })
    }

    /// As a function ends: the blocks that only its own parameters point to. Gives what the caller's pointers now hold.
    pub(crate) fn lost_allocations(
        &mut self,
        given: Option<&Given<'a>>,
    ) -> Vec<(&'a Expression, Value)> {
        let (Some(function), locals) = (self.frame.function, self.frame.locals.clone()) else {
            return Vec::new();
        };
        let mut changes = Vec::new();
        for (index, (parameter, &holder)) in function.parameters.iter().zip(&locals).enumerate() {
            let held = self
                .contents(holder)
                .cells
                .get(&0)
                .and_then(|(_, value)| Some(value.pointer()?.object));
            let is_new = |&id: &Id| {
                id > holder
                    && self.objects[id].allocator.starts_with("cuda")
                    && self.contents(id).freed.is_none()
            };
            let Some(id) = held
                .filter(is_new)
                .filter(|_| parameter.of_type == Type::Pointer)
            else {
                continue;
            };
            if self.is_held_elsewhere(id, &locals) {
                continue;
            }
            let (name, object) = (&parameter.name, &self.objects[id]);
            let passed = given.map(|it| it.value(index)).unwrap_or_default();
            let kind = if passed.constant() == Some(0) {
                "null-pointer"
            } else {
                "uninitialized-pointer"
            };
            let mut draft = Draft::new(
                kind,
                format!(
                    "`{}` allocates into its own copy of `{name}`, so the caller's pointer does not change",
                    function.name
                ),
            )
            .mark(&parameter.at, name, "this is a copy of the caller's pointer")
            .mark(&object.at, &object.allocator, "the new address is lost when the function returns")
            .help(format!("take the pointer by reference, as `*&{name}`, or return it"))
            .repair(Repair::replace(&format!("*{name}"), &format!("*&{name}")));
            draft = self.mark_path(draft);
            if !object.was_used && object.written.0 == 0 {
                self.report(draft.clone(), &parameter.at);
            }
            let address = given
                .and_then(|it| it.call.arguments.get(index))
                .map(|it| &*unconverted(it).form);
            if let (Some(Form::Load(address, _)), true) = (
                address,
                matches!(passed, Value::Unset(_)) || passed.constant() == Some(0),
            ) {
                changes.push((address, Value::Lost(Rc::new(draft))));
            }
        }
        changes
    }
}
