//! What the functions of CUDA, C and C++ do to memory. One that is not named here may do anything to what it is given.

use cuwhy_rules::Severity;

use super::*;
use crate::ir::*;
use crate::lints::Access;

/// These only read.
const READERS: &str = "printf fprintf puts fputs strlen strcmp strncmp memcmp atoi atol atof fwrite min max abs operator<< \
    __ldg __assert_fail cudaMemPrefetchAsync cudaMemAdvise";
/// These keep no pointer once they have returned.
const WRITERS: &str = "scanf fscanf sscanf fread fgets read sprintf snprintf strcpy strncpy strtol strtoul operator>> \
    gettimeofday clock_gettime time fill fill_n iota sort copy copy_n generate accumulate";
/// These run on the CPU, and start with the memory of their first argument.
const ON_THE_CPU: &str = "fread fwrite memcmp strlen strcpy strncpy qsort sort stable_sort fill fill_n iota sequence copy \
    copy_n generate accumulate reduce transform for_each count count_if min_element max_element inclusive_scan exclusive_scan";
const START_THREADS: &str =
    "pthread_create thread jthread async signal sigaction cudaLaunchHostFunc cudaStreamAddCallback";
const ATOMICS: &str =
    "atomicAdd atomicSub atomicMin atomicMax atomicAnd atomicOr atomicXor atomicInc atomicDec";

fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|it| it == name)
}

impl<'a> Evaluator<'a> {
    /// CUDA's calls and allocations are taken to succeed.
    pub(super) fn library(&mut self, given: &Given<'a>) -> Value {
        let name = given
            .call
            .name
            .strip_prefix("std::")
            .unwrap_or(&given.call.name);
        let value = match (name, &given.values[..]) {
            ("move" | "forward", [value]) => Some(value.clone()),
            ("__builtin_expect", [value, _]) => Some(value.clone()),
            ("ceil" | "ceilf", [Value::Float(value)]) => Some(Value::Float(value.ceil())),
            ("floor" | "floorf", [Value::Float(value)]) => Some(Value::Float(value.floor())),
            ("min" | "max", [a, b]) if a.constant().and(b.constant()).is_some() => Some(
                if (a.constant() < b.constant()) == (name == "min") {
                    a
                } else {
                    b
                }
                .clone(),
            ),
            ("swap", [a, b]) => self.swap(a, b),
            _ if self.thread.is_some() => is_among(ATOMICS, name)
                .then(|| self.atomic(given))
                .flatten(),
            _ => self.on_the_host(name, given),
        };
        value.unwrap_or_else(|| {
            self.other_function(name, given);
            if name.starts_with("cuda") && given.call.gives_status && !name.ends_with("Query") {
                Value::integer(0)
            } else {
                Value::Unknown
            }
        })
    }

    fn on_the_host(&mut self, name: &str, given: &Given<'a>) -> Option<Value> {
        self.has_captured |= name.starts_with("cudaStreamBeginCapture");
        let is_symbol = |value: Value| {
            value
                .pointer()
                .is_some_and(|it| self.objects[it.object].storage == Storage::Symbol)
        };
        match name {
            "malloc" | "calloc" | "alloca" | "__builtin_alloca" => {
                return Some(self.allocate_on_host(name, given));
            }
            "cudaMalloc" | "cudaMallocAsync" | "cudaMallocPitch" => {
                self.allocate(given, Storage::Device)
            }
            "cudaMallocHost" | "cudaHostAlloc" => self.allocate(given, Storage::Pinned),
            "cudaMallocManaged" => self.allocate(given, Storage::Managed),
            "cudaGetSymbolAddress" if is_symbol(given.value(1)) => self.address_of_symbol(given),
            "free" | "delete" | "cudaFree" | "cudaFreeHost" => self.release(name, given),
            "cudaDeviceReset" => self.reset(given.at),
            "cudaMemcpy" | "cudaMemcpyAsync" => self.copy(given, given.value(3).constant()),
            "cudaMemcpyToSymbol" | "cudaMemcpyFromSymbol" => {
                self.copy_symbol(given, usize::from(name.contains("From")))
            }
            "cudaMemset" | "cudaMemsetAsync" => self.set(given),
            "memcpy" | "memmove" | "memset" => {
                if name == "memset" {
                    self.set(given)
                } else {
                    self.copy(given, None)
                }
                return Some(given.value(0));
            }
            "cudaGetDeviceCount" | "MPI_Comm_size" => {
                let count = Value::Number(self.symbol(Meaning::Small), None);
                self.write(
                    given.values.last()?,
                    &count,
                    Type::Integer {
                        bytes: 4,
                        is_signed: true,
                    },
                );
            }
            "omp_get_max_threads" | "omp_get_num_threads" => {
                return Some(Value::Number(self.symbol(Meaning::Small), None));
            }
            _ => return self.vector(name.strip_prefix("vector::")?, given),
        }
        Some(Value::integer(0))
    }

    fn other_function(&mut self, name: &str, given: &Given<'a>) {
        let (scope, short) = name.rsplit_once("::").unwrap_or(("", name));
        let is_plain = scope.is_empty() || short.starts_with("operator");
        if let Some(first) = given.call.arguments.first().filter(|_| {
            self.thread.is_none() && is_among(ON_THE_CPU, short) && ["", "thrust"].contains(&scope)
        }) && given.pointee(0).is_some()
        {
            self.access(
                given.value(0),
                &Access {
                    by: Some(given),
                    length: None,
                    ..Access::of(first, Type::Truth, false)
                },
            );
        }
        if is_among(START_THREADS, short) {
            self.change_globals(Globals::Shared);
        }
        for (index, value) in given.values.iter().enumerate() {
            match value {
                Value::Unset(_) if short.ends_with("printf") => given
                    .call
                    .arguments
                    .get(index)
                    .into_iter()
                    .for_each(|it| self.use_value(value, it)),
                Value::Pointer(pointer) if is_plain && is_among(READERS, short) => {
                    // `std::min` gives back a reference, through which a pointer may be copied.
                    let held = state::targets(&self.contents(pointer.object).cells);
                    self.escape(
                        held.into_iter()
                            .filter(|_| ["min", "max"].contains(&short))
                            .collect(),
                    );
                }
                Value::Pointer(pointer)
                    if index == 0
                        && name.starts_with("cu")
                        && name.contains("Create")
                        && given.pointee(index).is_some_and(Element::is_pointer) =>
                {
                    self.scribble(pointer, Some(&8u64.into()));
                }
                Value::Pointer(pointer) if is_plain && is_among(WRITERS, short) => {
                    self.scribble(pointer, None)
                }
                _ => self.escape(value.targets()),
            }
        }
    }

    fn swap(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let pointer_at = |address: &Value| {
            let pointer = address
                .pointer()
                .filter(|it| self.objects[it.object].size == Some(8u64.into()))?;
            Some(self.contents(pointer.object).cells.get(&0)?.1.clone())
                .filter(|it| it.pointer().is_some())
        };
        let (first, second) = (pointer_at(a)?, pointer_at(b)?);
        self.write(a, &second, Type::Pointer);
        self.write(b, &first, Type::Pointer);
        Some(Value::Unknown)
    }

    fn atomic(&mut self, given: &Given<'a>) -> Option<Value> {
        let (argument, of_type) = (given.call.arguments.first()?, given.call.result);
        let pointer = self.access(given.value(0), &Access::of(argument, of_type, true));
        match self.read(&pointer, of_type) {
            unset @ Value::Unset(_) => self.use_value(&unset, argument),
            _ => self.write(&pointer, &Value::Unknown, of_type),
        }
        Some(Value::Unknown)
    }

    /// A `std::vector` is known by the pointer to its elements, in its first word.
    fn vector(&mut self, method: &str, given: &Given<'a>) -> Option<Value> {
        let (element, this) = (given.pointee(0)?, given.value(0));
        if method == "vector" {
            // Only advice, since this is what an array of that length becomes when it is moved to the heap.
            self.check_length(&given.value(1), element, given.at, Severity::Advice);
            let id = self.new_block(&given.value(1), element, given.at);
            self.objects[id].allocator = "std::vector".into();
            self.objects[id].size_origins = given.origins();
            self.objects[id].name = this
                .pointer()
                .map(|it| self.objects[it.object].name.clone())?;
            *self.contents_mut(id) = Contents::unknown();
            self.escape(
                given
                    .values
                    .iter()
                    .skip(2)
                    .flat_map(Value::targets)
                    .collect(),
            );
            self.write(&this, &Value::start_of(id), Type::Pointer);
            return Some(Value::Unknown);
        }
        let elements = ["data", "operator[]", "size"]
            .contains(&method)
            .then(|| self.read(&this, Type::Pointer))?;
        let known = elements
            .pointer()
            .filter(|it| &*self.objects[it.object].allocator == "std::vector")
            .map(|it| it.object);
        let id = known.unwrap_or_else(|| {
            self.escape(elements.targets());
            let object = Object::new(&given.name(0), given.at, Storage::Heap, None);
            self.create(
                Object {
                    allocator: "std::vector".into(),
                    is_stand_in: true,
                    ..object
                },
                Contents::escaped(),
            )
        });
        let offset = given
            .value(1)
            .number()
            .map(|it| it * i128::from(element.size));
        Some(match method {
            "size" => self.objects[id]
                .size
                .as_ref()
                .and_then(|it| it.divided_exactly(element.size.into()))
                .map_or(Value::Unknown, |it| Value::Number(it, None)),
            "data" => Value::start_of(id),
            _ => Value::start_of(id).moved_by(offset.as_ref().filter(|_| known.is_some())),
        })
    }
}
