//! What the functions of C and C++ do to memory. One that is not named here may do anything to what
//! it is given.

use cuwhy_cuda::Memory;
use cuwhy_rules::functions;

use super::{Contents, Evaluator, Given, Globals, Id, Meaning, TrackedObject, Value, state};
use crate::ir::{Element, StorageClass, Type};
use crate::lints::SourceAccess;
use crate::transfer::TransferForm;

/// These only read.
const READERS: &[&str] = &[
    "printf",
    "fprintf",
    "puts",
    "fputs",
    "strlen",
    "strcmp",
    "strncmp",
    "memcmp",
    "atoi",
    "atol",
    "atof",
    "fwrite",
    "min",
    "max",
    "abs",
    "operator<<",
    "__ldg",
    "__assert_fail",
];
/// These keep no pointer once they have returned.
const WRITERS: &[&str] = &[
    "scanf",
    "fscanf",
    "sscanf",
    "fread",
    "fgets",
    "read",
    "sprintf",
    "snprintf",
    "strcpy",
    "strncpy",
    "strtol",
    "strtoul",
    "operator>>",
    "gettimeofday",
    "clock_gettime",
    "time",
    "fill",
    "fill_n",
    "iota",
    "sort",
    "copy",
    "copy_n",
    "generate",
    "accumulate",
];
/// These run on the CPU, and start with the memory of their first argument.
const ON_THE_CPU: &[&str] = &[
    "fread",
    "fwrite",
    "memcmp",
    "strlen",
    "strcpy",
    "strncpy",
    "qsort",
    "sort",
    "stable_sort",
    "fill",
    "fill_n",
    "iota",
    "sequence",
    "copy",
    "copy_n",
    "generate",
    "accumulate",
    "reduce",
    "transform",
    "for_each",
    "count",
    "count_if",
    "min_element",
    "max_element",
    "inclusive_scan",
    "exclusive_scan",
];
const START_THREADS: &[&str] = &[
    "pthread_create",
    "thread",
    "jthread",
    "async",
    "signal",
    "sigaction",
];
const ATOMICS: &[&str] = &[
    "atomicAdd",
    "atomicSub",
    "atomicMin",
    "atomicMax",
    "atomicAnd",
    "atomicOr",
    "atomicXor",
    "atomicInc",
    "atomicDec",
];

/// As `cublasCreate(&handle)` does, and its like in NVIDIA's other libraries.
fn creates_a_handle(name: &str, given: &Given) -> bool {
    name.starts_with("cu")
        && name.contains("Create")
        && given.pointee(0).is_some_and(Element::is_pointer)
}

impl<'a> Evaluator<'a> {
    /// Allocations are taken to succeed.
    pub(super) fn library(&mut self, given: &Given<'a>) -> Value {
        let name = &*given.call.name;
        let name = name.strip_prefix("std::").unwrap_or(name);
        let only_looks = [
            "vector::data",
            "vector::operator[]",
            "vector::size",
            "move",
            "forward",
        ]
        .contains(&name);
        if given.call.may_call_back && given.call.described.is_none() && !only_looks {
            self.unknown_code(&[]);
        }
        let modelled = if let Some(value) = self.computation(name, given) {
            Some(value)
        } else if self.thread.is_none() {
            self.on_the_host(name, given)
        } else if ATOMICS.contains(&name) {
            self.atomic(given)
        } else {
            None
        };
        if let Some(value) = modelled {
            return value;
        }
        self.other_function(name, given);
        Value::Unknown
    }

    /// The functions that work alike on the host and in a kernel.
    fn computation(&mut self, name: &str, given: &Given<'a>) -> Option<Value> {
        match (name, &given.values[..]) {
            ("move" | "forward", [value]) | ("__builtin_expect", [value, _]) => Some(value.clone()),
            ("ceil" | "ceilf", [Value::Float(value)]) => Some(Value::Float(value.ceil())),
            ("floor" | "floorf", [Value::Float(value)]) => Some(Value::Float(value.floor())),
            ("min", [a, b]) if a.constant()? < b.constant()? => Some(a.clone()),
            ("min", [_, b]) => Some(b.clone()),
            ("max", [a, b]) if a.constant()? < b.constant()? => Some(b.clone()),
            ("max", [a, _]) => Some(a.clone()),
            ("swap", [a, b]) => self.swap(a, b),
            _ => None,
        }
    }

    fn on_the_host(&mut self, name: &str, given: &Given<'a>) -> Option<Value> {
        // libcu++'s `cuda::` has the same prefix.
        if functions::is_cudas(name) && !name.contains("::") {
            return Some(self.cuda_call(given));
        }
        if let Some(form) = TransferForm::of_c_library(name) {
            self.transfer(given, &form);
            return Some(given.value(form.destination.position));
        }
        match name {
            "malloc" | "calloc" => return Some(self.allocate_on_heap(name, given)),
            "alloca" | "__builtin_alloca" => return Some(self.allocate_on_stack(given)),
            "omp_get_max_threads" | "omp_get_num_threads" => {
                return Some(Value::Number(self.symbol(Meaning::Small), None));
            }
            "free" | "delete" => self.release(given, 0, Memory::Heap),
            "MPI_Comm_size" => self.store_small_count(given.values.last()?),
            "vector::vector" => return self.construct_vector(given),
            "vector::data" | "vector::operator[]" | "vector::size" => {
                return self.vector_method(name, given);
            }
            _ if creates_a_handle(name, given) => {
                self.create_handle(given, 0);
                return Some(Value::Unknown);
            }
            _ => return None,
        }
        Some(Value::integer(0))
    }

    fn other_function(&mut self, name: &str, given: &Given<'a>) {
        let (scope, short) = name.rsplit_once("::").unwrap_or(("", name));
        let runs_on_the_cpu =
            self.thread.is_none() && ON_THE_CPU.contains(&short) && ["", "thrust"].contains(&scope);
        if runs_on_the_cpu
            && given.pointee(0).is_some()
            && let Some(address) = given.call.arguments.first()
        {
            let access = SourceAccess {
                address,
                length: None,
                writes: false,
                by: Some(given),
                takes_either_side: false,
            };
            self.access(given.value(0), &access);
        }
        if START_THREADS.contains(&short) {
            self.change_globals(Globals::Shared);
        }
        // A member of the same name may be anything.
        let is_plain = scope.is_empty() || short.starts_with("operator");
        for (index, value) in given.values.iter().enumerate() {
            match value {
                Value::Unset(_) if short.ends_with("printf") => {
                    if let Some(argument) = given.call.arguments.get(index) {
                        self.use_value(value, argument);
                    }
                }
                // `std::min` gives back a reference, through which a pointer may be copied.
                Value::Pointer(pointer) if is_plain && ["min", "max"].contains(&short) => {
                    self.escape(state::targets(&self.contents(pointer.object).cells));
                    // Where the driver's integer for an address is compared, the result is that
                    // address.
                    if given.pointee(index).is_none()
                        && self.objects[pointer.object].may_be_held_as_integer()
                    {
                        self.escape(value.targets());
                    }
                }
                Value::Pointer(_) if is_plain && READERS.contains(&short) => {}
                Value::Pointer(pointer) if is_plain && WRITERS.contains(&short) => {
                    self.scribble(pointer, None)
                }
                _ => self.escape(value.targets()),
            }
        }
    }

    /// Only two pointer variables are followed through it.
    fn swap(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let pointer_at = |address: &Value| {
            let variable = address.pointer()?.object;
            let held = self.contents(variable).value_at(0)?.clone();
            let is_lone_pointer = self.objects[variable].size == Some(Type::Pointer.size().into());
            (is_lone_pointer && held.pointer().is_some()).then_some(held)
        };
        let first = pointer_at(a)?;
        let second = pointer_at(b)?;
        self.write(a, &second, Type::Pointer);
        self.write(b, &first, Type::Pointer);
        Some(Value::Unknown)
    }

    fn atomic(&mut self, given: &Given<'a>) -> Option<Value> {
        let argument = given.call.arguments.first()?;
        let of_type = given.call.result;
        let pointer = self.access(given.value(0), &SourceAccess::of(argument, of_type, true));
        match self.read(&pointer, of_type) {
            unset @ Value::Unset(_) => self.use_value(&unset, argument),
            _ => self.write(&pointer, &Value::Unknown, of_type),
        }
        Some(Value::Unknown)
    }

    /// A `std::vector` is known by the pointer to its elements, in its first word.
    fn construct_vector(&mut self, given: &Given<'a>) -> Option<Value> {
        let element = given.pointee(0)?;
        let this = given.value(0);
        let length = given.value(1);
        self.check_length(&length, element, given.at, true);
        let name = self.objects[this.pointer()?.object].name.clone();
        let id = self.new_block(&length, element, given.at);
        self.objects[id].allocator = TrackedObject::VECTOR.into();
        self.objects[id].size_origins = given.origins();
        self.objects[id].name = name;
        *self.contents_mut(id) = Contents::unknown();
        self.escape_all(given.values.get(2..).unwrap_or_default());
        self.write(&this, &Value::start_of(id), Type::Pointer);
        Some(Value::Unknown)
    }

    fn vector_method(&mut self, name: &str, given: &Given<'a>) -> Option<Value> {
        let element = i128::from(given.pointee(0)?.size);
        let elements = self.read(&given.value(0), Type::Pointer);
        let known = elements
            .pointer()
            .map(|pointer| pointer.object)
            .filter(|&id| self.objects[id].is_of_a_vector());
        let id = known.unwrap_or_else(|| self.unknown_vector(given, &elements));
        Some(match name {
            "vector::size" => {
                let length = self.objects[id]
                    .size
                    .as_ref()
                    .and_then(|size| size.divided_exactly(element));
                length.map_or(Value::Unknown, |length| Value::Number(length, None))
            }
            "vector::data" => Value::start_of(id),
            _ => {
                let offset = match (known, given.value(1).number()) {
                    (Some(_), Some(index)) => Some(index * element),
                    _ => None,
                };
                Value::start_of(id).moved_by(offset.as_ref())
            }
        })
    }

    /// Of one whose construction was not followed, all that is known is that its elements are on
    /// the heap.
    fn unknown_vector(&mut self, given: &Given<'a>, first_word: &Value) -> Id {
        self.escape(first_word.targets());
        let object = TrackedObject {
            allocator: TrackedObject::VECTOR.into(),
            is_stand_in: true,
            ..TrackedObject::new(&given.name(0), given.at, StorageClass::Heap, None)
        };
        self.create(object, Contents::escaped())
    }
}
