//! A launch is followed once for any thread, which shows what it writes, and then for a few threads
//! at its edges.

use std::collections::HashMap;

use super::samples::samples;
use super::*;
use crate::ir::*;

/// A launch in a loop is looked at closely this often.
const LAUNCH_LIMIT: u32 = 4;

/// Along x, y and z.
pub(super) type Triple = [Number; 3];

/// Which of a launch's threads is being followed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    /// One with unknown indices, which stands for all.
    Any,
    First,
    /// One of the later samples.
    Other,
}

pub(crate) struct FollowedThread<'a> {
    pub pass: Pass,
    pub kernel: &'a Function,
    /// `None` where no launch of the kernel is seen.
    pub launched_at: Option<&'a At>,
    pub arguments: Vec<KernelArgument>,
    /// `threadIdx`, `blockIdx`, `blockDim` and `gridDim`.
    pub coordinates: [Triple; 4],
    pub dynamic_shared: Option<Number>,
    /// The quotients from which the grid is rounded up.
    pub rounded: Vec<Symbol>,
    /// What the sizes of the grid and of the buffers depend on.
    pub sizes: Vec<Symbol>,
    pub shared: HashMap<Name, Id>,
    pub first_object: Id,
    pub first_symbol: Symbol,
}

pub(crate) struct KernelArgument {
    /// At the launch. Empty if it has none.
    pub name: String,
    pub value: Value,
}

fn number_at(record: &Value, offset: u64) -> Option<Number> {
    let Value::Record(cells) = record else {
        return None;
    };
    let (_, value) = cells.get(&offset)?;
    value.number().cloned()
}

impl<'a> Evaluator<'a> {
    /// The members of a `dim3`, with a new symbol for each that is not known.
    fn dimensions(&mut self, dim3: &Value) -> Triple {
        [0, 4, 8].map(|offset| match number_at(dim3, offset) {
            Some(known) => known,
            None => self.symbol(Meaning::Unknown),
        })
    }

    pub(super) fn launch(&mut self, given: &Given<'a>, kernel: Option<(usize, &'a Function)>) {
        let configuration = given.call.launch.as_deref().unwrap_or_default();
        let [grid, block, shared] = [0, 1, 2].map(|index| match configuration.get(index) {
            Some(part) => self.value(part),
            None => Value::Unknown,
        });
        let grid = self.dimensions(&grid);
        let block = self.dimensions(&block);
        let is_taken = self.check_launch(given, &grid, &block, shared.number());
        // A kernel that launches another gives it pointers, but none of its threads.
        let (unit, kernel) = match kernel {
            Some(kernel) if is_taken && self.thread.is_none() => kernel,
            _ => {
                self.check_arguments(given);
                self.escape_all(&given.values);
                return;
            }
        };

        let mut thread = self.new_thread(kernel, grid, block);
        thread.launched_at = Some(given.at);
        thread.dynamic_shared = shared.number().cloned();
        for (index, value) in given.values.iter().enumerate() {
            thread.arguments.push(KernelArgument {
                name: given.name(index),
                value: value.clone(),
            });
        }
        let count = self.launches.entry(given.at.clone()).or_default();
        *count += 1;
        let is_sampled = *count <= LAUNCH_LIMIT;

        let was_unreachable = self.state.is_unreachable;
        let guard = self.state.guard;
        self.run_kernel(unit, thread, is_sampled);
        self.state.guard = guard;
        if self.has_captured || self.state.is_unreachable != was_unreachable {
            self.escape_all(&given.values);
        }
    }

    pub(super) fn follow_unlaunched(
        &mut self,
        unit: usize,
        function: &'a Function,
        is_called: bool,
    ) {
        if function.differs_on_the_device {
            return;
        }
        let grid = self.dimensions(&Value::Unknown);
        let block = self.dimensions(&Value::Unknown);
        let mut arguments = Vec::new();
        for parameter in &function.parameters {
            let value = if function.is_kernel && parameter.of_type == Type::Pointer {
                let object =
                    TrackedObject::new(&parameter.name, &parameter.at, StorageClass::Device, None);
                Value::start_of(self.create(object, Contents::escaped()))
            } else {
                self.unknown(parameter.of_type)
            };
            arguments.push(KernelArgument {
                name: String::new(),
                value,
            });
        }
        let thread = FollowedThread {
            arguments,
            ..self.new_thread(function, grid, block)
        };
        // Where there is a launch that was not followed, it may give pointers into the middle of
        // blocks.
        self.run_kernel(unit, thread, function.is_kernel && !is_called);
    }

    fn new_thread(
        &mut self,
        kernel: &'a Function,
        grid: Triple,
        block: Triple,
    ) -> FollowedThread<'a> {
        let first_symbol = self.symbols.len();
        FollowedThread {
            pass: Pass::Any,
            kernel,
            launched_at: None,
            arguments: Vec::new(),
            coordinates: [
                self.dimensions(&Value::Unknown),
                self.dimensions(&Value::Unknown),
                block,
                grid,
            ],
            dynamic_shared: None,
            rounded: Vec::new(),
            sizes: Vec::new(),
            shared: HashMap::new(),
            first_object: self.objects.len(),
            first_symbol,
        }
    }

    fn run_kernel(&mut self, unit: usize, mut thread: FollowedThread<'a>, is_sampled: bool) {
        let kernel = thread.kernel;
        let mut values = Vec::new();
        for argument in &thread.arguments {
            values.push(argument.value.clone());
        }
        let samples = if is_sampled {
            samples(&thread)
        } else {
            Vec::new()
        };
        let rounded = self.rounded(&thread);
        let before = self.state.clone();
        thread.sizes = self.sizes(&thread);
        self.thread = Some(thread);
        self.enter(unit, kernel, &values, None);
        if self.state.is_unreachable {
            // No path through the kernel came to its end, but the host goes on.
            self.state = before;
            self.escape_all(&values);
        }
        // The samples are followed only for what they find, so what they write is dropped.
        let after = self.state.clone();
        for (index, sample) in samples.into_iter().enumerate() {
            if self.steps >= PATIENCE {
                break;
            }
            let Some(thread) = &mut self.thread else {
                break;
            };
            if index == 0 {
                thread.pass = Pass::First;
                thread.rounded.clear();
            } else {
                thread.pass = Pass::Other;
                thread.rounded = rounded.clone();
            }
            let [thread_index, block_index, ..] = &mut thread.coordinates;
            *thread_index = sample.thread_index;
            *block_index = sample.block_index;
            self.enter(unit, kernel, &values, None);
            self.state = after.clone();
        }
        if let Some(thread) = self.thread.take() {
            for id in thread.shared.values() {
                self.state.contents.remove(id);
            }
        }
    }

    fn rounded(&self, thread: &FollowedThread) -> Vec<Symbol> {
        let is_free = |symbol: Symbol| {
            matches!(self.symbols[symbol], Meaning::Unknown | Meaning::Small)
                && !self.aligned.contains(&symbol)
        };
        let is_rounded = |&symbol: &Symbol| {
            let Meaning::Quotient { dividend, .. } = &self.symbols[symbol] else {
                return false;
            };
            dividend.factors().all(|factor| factor == 1) && dividend.symbols().all(is_free)
        };
        let [.., grid] = &thread.coordinates;
        grid.iter()
            .flat_map(Number::symbols)
            .filter(is_rounded)
            .collect()
    }

    fn sizes(&self, thread: &FollowedThread) -> Vec<Symbol> {
        let [_, _, block, grid] = &thread.coordinates;
        let mut numbers: Vec<&Number> = block.iter().chain(grid).collect();
        for argument in &thread.arguments {
            for id in argument.value.targets() {
                numbers.extend(&self.objects[id].size);
            }
            // With no launch, any count may be a size.
            if thread.launched_at.is_none() {
                numbers.extend(argument.value.number());
            }
        }
        let mut symbols = Vec::new();
        for symbol in numbers.into_iter().flat_map(Number::symbols) {
            symbols.push(symbol);
            if let Meaning::Quotient { dividend, .. } = &self.symbols[symbol] {
                symbols.extend(dividend.symbols());
            }
        }
        symbols
    }
}
