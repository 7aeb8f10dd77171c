//! A launch is followed once for any thread, which shows what it writes, and then for a few threads at its edges.

use std::collections::HashMap;

use super::*;
use crate::ir::*;

/// A launch in a loop is looked at closely this often.
const LAUNCH_LIMIT: u32 = 4;

type Triple = [Number; 3];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    Any,
    First,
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

fn origin() -> Triple {
    Default::default()
}

impl<'a> Evaluator<'a> {
    fn dimensions(&mut self, value: &Value) -> Triple {
        let known = |offset| {
            if let Value::Record(cells) = value {
                cells.get(&offset)?.1.number().cloned()
            } else {
                None
            }
        };
        [0, 4, 8].map(|offset| known(offset).unwrap_or_else(|| self.symbol(Meaning::Unknown)))
    }

    pub(super) fn launch(&mut self, given: &Given<'a>, kernel: Option<(usize, &'a Function)>) {
        let configuration = given.call.launch.as_deref().unwrap_or_default();
        let [grid, block, shared] = [0, 1, 2].map(|index| {
            configuration
                .get(index)
                .map(|it| self.value(it))
                .unwrap_or_default()
        });
        let (grid, block) = (self.dimensions(&grid), self.dimensions(&block));
        let is_taken = self.check_launch(given, &grid, &block, shared.number());
        // A kernel that launches another gives it pointers, but none of its threads.
        let is_followed = is_taken && self.thread.is_none();
        let (Some((unit, kernel)), true) = (kernel, is_followed) else {
            self.check_arguments(given);
            return self.escape_all(&given.values);
        };
        let (before, guard) = (self.state.is_unreachable, self.state.guard);
        let mut thread = self.new_thread(kernel, grid, block);
        thread.arguments = given
            .values
            .iter()
            .enumerate()
            .map(|(index, value)| KernelArgument {
                name: given.name(index),
                value: value.clone(),
            })
            .collect();
        (thread.launched_at, thread.dynamic_shared) = (Some(given.at), shared.number().cloned());
        let count = self.launches.entry(given.at.clone()).or_default();
        *count += 1;
        let is_sampled = *count <= LAUNCH_LIMIT;
        self.run_kernel(unit, thread, is_sampled);
        self.state.guard = guard;
        if self.has_captured || self.state.is_unreachable != before {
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
        let (grid, block) = (
            self.dimensions(&Value::Unknown),
            self.dimensions(&Value::Unknown),
        );
        let argument = |parameter: &Declaration| match parameter.of_type {
            Type::Pointer if function.is_kernel => {
                let object =
                    TrackedObject::new(&parameter.name, &parameter.at, StorageClass::Device, None);
                Value::start_of(self.create(object, Contents::escaped()))
            }
            of_type => self.unknown(of_type),
        };
        let arguments = function
            .parameters
            .iter()
            .map(argument)
            .map(|value| KernelArgument {
                name: String::new(),
                value,
            })
            .collect();
        let thread = FollowedThread {
            arguments,
            ..self.new_thread(function, grid, block)
        };
        // Where there is a launch that was not followed, it may give pointers into the middle of blocks.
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
        let (kernel, values): (_, Vec<_>) = (
            thread.kernel,
            thread
                .arguments
                .iter()
                .map(|argument| argument.value.clone())
                .collect(),
        );
        let samples = if is_sampled {
            samples(&thread)
        } else {
            Vec::new()
        };
        let (rounded, host) = (self.rounded(&thread), self.state.clone());
        thread.sizes = self.sizes(&thread);
        self.thread = Some(thread);
        self.enter(unit, kernel, &values, None);
        if self.state.is_unreachable {
            self.state = host;
            self.escape_all(&values);
        }
        let after = self.state.clone();
        for (index, [inner, outer]) in samples.into_iter().enumerate() {
            if self.steps >= PATIENCE {
                break;
            }
            let Some(thread) = &mut self.thread else {
                break;
            };
            (thread.pass, thread.rounded) = if index == 0 {
                (Pass::First, Vec::new())
            } else {
                (Pass::Other, rounded.clone())
            };
            (thread.coordinates[0], thread.coordinates[1]) = (inner, outer);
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

/// Pairs of `threadIdx` and `blockIdx`: the first thread, the last ones, and those at each count that the kernel is given.
fn samples(thread: &FollowedThread) -> Vec<[Triple; 2]> {
    let [_, _, block, grid] = &thread.coordinates;
    let last = |sizes: &Triple| sizes.each_ref().map(|it| it + -1);
    let along = |x: i128| [x.into(), Number::default(), Number::default()];
    let mut samples = vec![[origin(), origin()]];
    if thread.launched_at.is_none() {
        return samples;
    }
    match (block[0].constant(), grid[0].constant()) {
        (Some(width @ 1..), Some(blocks)) => {
            let counts = thread
                .arguments
                .iter()
                .filter_map(|argument| argument.value.constant())
                .filter(|it| (2..=width.saturating_mul(blocks)).contains(it))
                .max();
            let indices = counts
                .into_iter()
                .flat_map(|count| [count - 1, count])
                .filter(|&it| it < width.saturating_mul(blocks));
            samples.extend(indices.map(|index| [along(index % width), along(index / width)]));
        }
        (Some(2..), None) => samples.extend([[origin(), last(grid)], [along(1), last(grid)]]),
        _ => {}
    }
    samples.push([last(block), last(grid)]);
    samples.dedup();
    samples
}
