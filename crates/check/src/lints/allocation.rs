//! Allocations whose result goes to the wrong place, or whose size is in the wrong unit.

use std::rc::Rc;

use cuwhy_cuda::effect::{Allocation, AllocationForm};
use cuwhy_cuda::structs::PitchedPointer;
use cuwhy_cuda::{Memory, Timing};
use cuwhy_evidence::Location;
use cuwhy_evidence::mistakes::{
    BytesAsLength, CallSite, LostAllocation, MissingAmpersand, OverwrittenHostPointer,
};

use super::{SourceAccess, facts};
use crate::evaluate::{Contents, Evaluator, Given, Id, Meaning, TrackedObject, Value, unconverted};
use crate::ir::{At, Declaration, Element, Expression, Form, Operator, StorageClass, Type};

const SIZE: Type = Type::Integer {
    bytes: 8,
    is_signed: false,
};

impl<'a> Evaluator<'a> {
    fn block(&mut self, allocator: &str, at: &At, storage: StorageClass, size: &Value) -> Id {
        let is_negative = size.constant().is_some_and(|size| size < 0);
        let known_size = if is_negative {
            None
        } else {
            size.number().cloned()
        };
        let element = size.unit().map(|size| Element {
            name: "".into(),
            size,
        });
        let block = TrackedObject {
            allocator: allocator.into(),
            is_sized_in_bytes: element.is_some(),
            element,
            ..TrackedObject::new("", at, storage, known_size)
        };
        self.create(block, Contents::unset())
    }

    pub(crate) fn new_block(&mut self, length: &Value, element: &Element, at: &At) -> Id {
        let size = match length.number() {
            Some(length) => Value::Number(length * i128::from(element.size), Some(element.size)),
            None => Value::Unknown,
        };
        let id = self.block("new", at, StorageClass::Heap, &size);
        self.objects[id].element = Some(element.clone());
        id
    }

    /// Of an array, a `new[]` or a vector, which count elements.
    pub(crate) fn check_length(
        &mut self,
        length: &Value,
        element: &Element,
        at: &At,
        is_for_a_vector: bool,
    ) {
        // A few `sizeof`s may well be meant, as in an array with a place for each byte of a number.
        const FEW: i128 = 64;
        let is_in_bytes = element.size > 1 && length.unit() == Some(element.size);
        if is_in_bytes && length.constant().is_none_or(|length| length > FEW) {
            let mistake = BytesAsLength {
                line: Location::clone(at),
                element: facts::element(element),
                is_for_a_vector,
            };
            self.report(mistake, at);
        }
    }

    pub(crate) fn allocate_on_stack(&mut self, given: &Given) -> Value {
        let size = given.value(0);
        let object = TrackedObject::new(
            "alloca",
            given.at,
            StorageClass::Stack,
            size.number().cloned(),
        );
        let id = self.create(object, Contents::unknown());
        self.frame.locals.push(id);
        self.check_stack(id, Some(&size));
        Value::start_of(self.stand_in(id))
    }

    /// For `malloc` and `calloc`.
    pub(crate) fn allocate_on_heap(&mut self, name: &str, given: &Given) -> Value {
        let is_cleared = name == "calloc";
        let size = if is_cleared {
            self.binary(Operator::Multiply, &given.value(0), &given.value(1), SIZE)
        } else {
            given.value(0)
        };
        let id = self.block(name, given.at, StorageClass::Heap, &size);
        self.objects[id].size_origins = given.origins();
        if is_cleared {
            *self.contents_mut(id) = Contents::unknown();
        }
        Value::start_of(id)
    }

    /// One of CUDA's allocations. Returns false for a form that is not followed.
    pub(crate) fn allocate(
        &mut self,
        given: &Given<'a>,
        allocation: Allocation,
        timing: Timing,
    ) -> bool {
        let storage = match allocation.memory {
            // What is allocated in a stream comes from a pool, which may be one that the CPU can use.
            Memory::Device if timing.is_deferred() && self.program.mentions.host_pools => {
                StorageClass::Managed
            }
            Memory::Device => StorageClass::Device,
            Memory::Pinned => StorageClass::Pinned,
            Memory::Managed => StorageClass::Managed,
            Memory::Heap => StorageClass::Heap,
        };
        let (output, size) = match allocation.form {
            AllocationForm::Plain { address, size, .. } => (
                self.output_pointer(given, address.position()),
                given.value(size.position()),
            ),
            AllocationForm::Rows {
                address,
                pitch,
                width,
                height,
            } => {
                let chosen = self.pitch_for(&given.value(width.position()));
                self.write(&given.value(pitch.position()), &chosen, SIZE);
                let size = self.binary(
                    Operator::Multiply,
                    &chosen,
                    &given.value(height.position()),
                    SIZE,
                );
                (self.output_pointer(given, address.position()), size)
            }
            AllocationForm::Volume { pointer, .. } => {
                // The address is the struct's first member.
                let output = given.value(pointer.position());
                self.write(
                    &output,
                    &Value::Unknown,
                    Type::Record(size_of::<PitchedPointer>() as u64),
                );
                (output, Value::Unknown)
            }
            AllocationForm::Variable { .. }
            | AllocationForm::Node(_)
            | AllocationForm::Returned => return false,
        };
        let old = self.read(&output, Type::Pointer);
        let id = self.block(&given.call.name, given.at, storage, &size);
        if let Some(argument) = allocation.output() {
            self.objects[id].name = given.name(argument.position()).into();
        }
        self.objects[id].size_origins = given.origins();
        self.write(&output, &Value::start_of(id), Type::Pointer);
        if storage == StorageClass::Device
            && let Some(old) = old.pointer()
        {
            self.check_overwritten(old.object, id, given.at);
        }
        true
    }

    /// The width, and padding that CUDA chooses. It is in bytes, whatever the width was meant to count.
    fn pitch_for(&mut self, width: &Value) -> Value {
        let padding = self.symbol(Meaning::Unknown);
        let pitch = &width.number().cloned().unwrap_or_default() + &padding;
        Value::Number(pitch, width.unit().or(Some(1)))
    }

    /// The address of the pointer that an allocation is to set.
    fn output_pointer(&mut self, given: &Given<'a>, position: usize) -> Value {
        if let Some(meant) = self.without_ampersand(given, position) {
            return self.value(meant);
        }
        let Some(argument) = given.call.arguments.get(position) else {
            return Value::Unknown;
        };
        let access = SourceAccess {
            by: Some(given),
            ..SourceAccess::of(argument, Type::Pointer, true)
        };
        self.access(given.value(position), &access)
    }

    /// The pointer that now points to `new` pointed to `old`.
    fn check_overwritten(&mut self, old: Id, new: Id, at: &At) {
        let is_a_heap_block =
            self.objects[old].storage == StorageClass::Heap && !self.objects[old].is_stand_in;
        if is_a_heap_block
            && self.contents(old).freed.is_none()
            && !self.is_held_elsewhere(old, &[])
        {
            self.objects[new].replaced = Some(old);
            let mistake = OverwrittenHostPointer {
                buffer: self.buffer(new),
                replaced: self.buffer(old).made,
            };
            self.report(mistake, at);
        }
    }

    /// Only its side is known: kernels reach the same memory by the variable's name.
    pub(crate) fn address_of_symbol(&mut self, given: &Given<'a>, output: usize, symbol: usize) {
        let object = TrackedObject {
            is_stand_in: true,
            ..TrackedObject::new(&given.name(symbol), given.at, StorageClass::Device, None)
        };
        let id = self.create(object, Contents::escaped());
        self.write(&given.value(output), &Value::start_of(id), Type::Pointer);
    }

    /// If the pointer itself is given in place of its address, gives that address.
    fn without_ampersand(&mut self, given: &Given<'a>, position: usize) -> Option<&'a Expression> {
        let argument = unconverted(given.call.arguments.get(position)?);
        let Form::Load(address, Type::Pointer) = &*argument.form else {
            return None;
        };
        let value = given.value(position);
        let is_no_address = match &value {
            Value::Pointer(pointer) => self.objects[pointer.object].storage == StorageClass::Device,
            Value::Unset(_) => true,
            _ => value.constant() == Some(0) && self.state.guard == 0,
        };
        if !is_no_address && !given.pointee(position).is_some_and(Element::is_number) {
            return None;
        }
        let mistake = MissingAmpersand {
            call: facts::call(given),
            pointer: facts::name(&given.name(position)),
            is_an_element: matches!(*address.form, Form::Index { .. }),
            target: value.pointer().map(|pointer| self.buffer(pointer.object)),
        };
        self.report(mistake, given.at);
        Some(address)
    }

    /// As a function ends: the blocks that only its own parameters point to. Gives what the caller's pointers now hold.
    pub(crate) fn lost_allocations(
        &mut self,
        given: Option<&Given<'a>>,
    ) -> Vec<(&'a Expression, Value)> {
        let Some(function) = self.frame.function else {
            return Vec::new();
        };
        let locals = self.frame.locals.clone();
        let mut changes = Vec::new();
        for (index, (parameter, &holder)) in function.parameters.iter().zip(&locals).enumerate() {
            let Some(id) = self.block_allocated_into(parameter, holder) else {
                continue;
            };
            if self.is_held_elsewhere(id, &locals) {
                continue;
            }
            let block = &self.objects[id];
            let passed = given.map(|given| given.value(index)).unwrap_or_default();
            let is_null = passed.constant() == Some(0);
            let was_empty = is_null || matches!(passed, Value::Unset(_));
            let mistake = LostAllocation {
                helper: CallSite {
                    function: function.name.to_string(),
                    line: given.and_then(|given| facts::line(given.at)),
                },
                parameter: parameter.name.to_string(),
                parameter_line: Location::clone(&parameter.at),
                allocation: CallSite {
                    function: block.allocator.to_string(),
                    line: facts::line(&block.at),
                },
                // Of any other pointer it can only be said that it does not change.
                argument: match given {
                    Some(given) if was_empty => facts::name(&given.name(index)),
                    _ => None,
                },
                is_null,
                usage: None,
            };
            // A function may use its parameter as a scratch variable. Then it is a mistake only once the caller uses its own.
            if !block.was_used && !block.was_written {
                self.report(mistake.clone(), &parameter.at);
            }
            if was_empty
                && let Some(argument) = given.and_then(|given| given.call.arguments.get(index))
                && let Form::Load(address, _) = &*unconverted(argument).form
            {
                changes.push((address, Value::Lost(Rc::new(mistake))));
            }
        }
        changes
    }

    /// The live block of CUDA's that a parameter points to, if it was allocated during this call.
    fn block_allocated_into(&self, parameter: &Declaration, holder: Id) -> Option<Id> {
        if parameter.of_type != Type::Pointer {
            return None;
        }
        let id = self.contents(holder).value_at(0)?.pointer()?.object;
        let is_new =
            id > holder && self.objects[id].is_cudas_block() && self.contents(id).freed.is_none();
        is_new.then_some(id)
    }
}
