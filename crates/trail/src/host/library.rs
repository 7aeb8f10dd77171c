//! What the libraries' functions do with the values that they are given.

use std::rc::Rc;

use cuwhy_cuda::effect::{
    Allocation, AllocationForm, KernelArguments, LaunchForm, PlainTransfer, Registration,
    ShapeArguments, Transfer, TransferEnd, TransferSource,
};
use cuwhy_cuda::{ARGUMENT_WORDS, Effect};
use cuwhy_debuginfo::operator::Operator;
use cuwhy_debuginfo::x86_64::convention::{ARGUMENTS, FLOAT_RESULT, RESULT};
use rustc_hash::FxHashMap;

use super::processor::Processor;
use crate::graph::{Making, NodeId, Tracked};
use crate::history::{
    Deed, History, LibraryCall, LibraryFunction, MovedContent, MovedSpan, SeenLaunch,
};

pub(super) fn never_returns(name: &[u8]) -> bool {
    const NAMES: [&str; 12] = [
        "exit",
        "_exit",
        "_Exit",
        "abort",
        "__assert_fail",
        "__stack_chk_fail",
        "__cxa_throw",
        "__cxa_rethrow",
        "__cxa_throw_bad_array_new_length",
        "_Unwind_Resume",
        "_ZSt9terminatev",
        "errx",
    ];
    let name = String::from_utf8_lossy(name);
    NAMES.contains(&&*name) || (name.starts_with("_ZSt") && name.contains("__throw_"))
}

/// Whether it leaves the program's memory and signals alone.
pub(super) fn only_computes(function: &LibraryFunction) -> bool {
    const NAMES: [&str; 24] = [
        "rand", "random", "drand48", "abs", "sqrt", "cbrt", "sin", "cos", "tan", "asin", "acos",
        "atan", "atan2", "tanh", "exp", "exp2", "log", "log2", "log10", "pow", "fmod", "floor",
        "ceil", "round",
    ];
    let name = function.name.as_str();
    NAMES.contains(&name.strip_suffix('f').unwrap_or(name))
}

/// The name without what fortifying adds.
pub(super) fn plain_name(function: &LibraryFunction) -> &str {
    let name = function.name.as_str();
    let fortified = name
        .strip_suffix("_chk")
        .and_then(|name| name.strip_prefix("__"));
    fortified.unwrap_or(name)
}

/// What one thread's earlier calls have told the CUDA runtime.
#[derive(Default)]
pub(super) struct RuntimeState {
    /// What `<<<...>>>` gave: two words each for the grid and the block, and the shared size.
    configurations: Vec<[Tracked; 5]>,
    stand_ins: FxHashMap<u64, u64>,
}

type CallWords = [Tracked; ARGUMENT_WORDS];

impl Processor<'_> {
    /// Works out a call whose whole effect is known beforehand, so that it needs no stop. Returns
    /// false for any other.
    pub(super) fn foresee(
        &mut self,
        function: &LibraryFunction,
        runtime: &mut RuntimeState,
    ) -> bool {
        let words = ARGUMENTS.map(|slot| self.state.get(slot));
        match function.name.as_str() {
            "__cudaPushCallConfiguration" => {
                runtime
                    .configurations
                    .push([words[0], words[1], words[2], words[3], words[4]]);
            }
            "__cudaPopCallConfiguration" if words[..4].iter().all(|word| word.known == 8) => {
                let Some([grid, depth, block, block_depth, shared]) = runtime.configurations.pop()
                else {
                    return false;
                };
                let stream = Tracked::UNKNOWN;
                let outputs = [
                    (0, 0, grid, 8),
                    (0, 8, depth, 4),
                    (1, 0, block, 8),
                    (1, 8, block_depth, 4),
                    (2, 0, shared, 8),
                    (3, 0, stream, 8),
                ];
                for (pointer, offset, value, width) in outputs {
                    let value = self.graph.narrowed(value, width);
                    self.store(words[pointer].bits.wrapping_add(offset), width, value, None);
                }
            }
            _ => return false,
        }
        self.state.lose_to_call();
        self.state.set(RESULT, Tracked::plain(0));
        true
    }

    /// `on_stack` is the address of the seventh word.
    fn call_words(&mut self, function: &LibraryFunction, on_stack: u64) -> CallWords {
        let mut words = [Tracked::UNKNOWN; ARGUMENT_WORDS];
        for (word, slot) in words.iter_mut().zip(ARGUMENTS) {
            *word = self.state.get(slot);
        }
        let Some(described) = function.cuda.map(|callee| callee.function()) else {
            return words;
        };
        let places =
            (0..described.parameters.len()).filter_map(|position| described.word_of(position));
        let end = places.max().map_or(0, |last| last + 1).min(ARGUMENT_WORDS);
        for (word, number) in words[..end].iter_mut().skip(ARGUMENTS.len()).zip(0..) {
            *word = self.load(on_stack.wrapping_add(8 * number), 8, None);
        }
        words
    }

    /// Notes a call that is about to be made, and gives its index.
    pub(super) fn begin_call(
        &mut self,
        function: &Rc<LibraryFunction>,
        on_stack: u64,
        history: &mut History,
        runtime: &RuntimeState,
    ) -> usize {
        let words = self.call_words(function, on_stack);
        let deed = match function.cuda {
            Some(callee) => self.cuda_deed(callee.function().effect, &words, runtime),
            None => self.c_deed(plain_name(function), &words),
        };
        let index = history.calls.len();
        history.calls.push(LibraryCall {
            at: self.graph.derive(
                Making::Call(index as u32),
                0,
                None,
                self.state.get(FLOAT_RESULT).node,
            ),
            function: function.clone(),
            arguments: words.map(|word| word.node),
            deed: deed.unwrap_or(Deed::Other),
        });
        index
    }

    fn word(&mut self, word: Tracked, width: u8) -> NodeId {
        let narrowed = self.graph.narrowed(word, width);
        self.graph.node_of(narrowed, width)
    }

    fn combined(&mut self, operator: Operator, pair: [NodeId; 2]) -> NodeId {
        let operands = pair.map(|node| self.graph.tracked(node));
        let result = self.graph.compute(operator, 8, &operands);
        self.graph.node_of(result, 8)
    }

    fn c_deed(&mut self, name: &str, words: &CallWords) -> Option<Deed> {
        let allocation = |size, resized, is_zeroed| Deed::Allocate {
            size,
            pointer: None,
            resized,
            is_zeroed,
        };
        let mut word = |index: usize| self.word(words[index], 8);
        Some(match name {
            "malloc" => allocation(word(0), None, false),
            "aligned_alloc" | "memalign" => allocation(word(1), None, false),
            "posix_memalign" => allocation(word(2), None, false),
            "realloc" => allocation(word(1), words[0].value(8), false),
            "calloc" => {
                let factors = [word(0), word(1)];
                allocation(self.combined(Operator::Multiply, factors), None, true)
            }
            "memcpy" | "memmove" | "memset" => {
                let length = word(2);
                let to = Some(MovedSpan {
                    pointer: word(0),
                    length,
                });
                let content = match name {
                    "memset" => MovedContent::Fill(self.word(words[1], 1)),
                    _ => MovedContent::Copy(MovedSpan {
                        pointer: word(1),
                        length,
                    }),
                };
                Deed::Move { to, content }
            }
            _ if name.starts_with("_Znwm") || name.starts_with("_Znam") => {
                allocation(word(0), None, false)
            }
            _ if name == "free" || name.starts_with("_ZdlPv") || name.starts_with("_ZdaPv") => {
                Deed::Release { pointer: word(0) }
            }
            _ => return None,
        })
    }

    fn cuda_deed(
        &mut self,
        effect: Effect,
        words: &CallWords,
        runtime: &RuntimeState,
    ) -> Option<Deed> {
        match effect {
            Effect::Allocate(allocation) => {
                let size = match allocation.form {
                    AllocationForm::Plain { size, .. } => self.word(words[size.word()], 8),
                    // It is multiplied by the pitch, once that is known.
                    AllocationForm::Rows { height, .. } => self.word(words[height.word()], 8),
                    _ => return None,
                };
                Some(Deed::Allocate {
                    size,
                    pointer: None,
                    resized: None,
                    is_zeroed: false,
                })
            }
            Effect::Free(release) => Some(Deed::Release {
                pointer: self.word(words[release.pointer.word()], 8),
            }),
            Effect::Transfer(Transfer::Plain(transfer)) => Some(Deed::Move {
                to: self.span(transfer, transfer.destination, words),
                content: match transfer.source {
                    TransferSource::Copy(end) => self
                        .span(transfer, end, words)
                        .map_or(MovedContent::Unknown, MovedContent::Copy),
                    TransferSource::Value(value) => {
                        MovedContent::Fill(self.word(words[value.word()], transfer.unit.0 as u8))
                    }
                },
            }),
            Effect::Launch(LaunchForm::Kernel(kernel)) => {
                self.launch(kernel, words, runtime).map(Deed::Launch)
            }
            _ => None,
        }
    }

    /// From its first byte to its last.
    fn span(
        &mut self,
        transfer: PlainTransfer,
        end: TransferEnd,
        words: &CallWords,
    ) -> Option<MovedSpan> {
        let TransferEnd::Pointer { address, pitch, .. } = end else {
            return None;
        };
        let mut length = self.word(words[transfer.count.word()], 8);
        if transfer.unit.0 != 1 {
            let unit = self.word(Tracked::plain(transfer.unit.0), 8);
            length = self.combined(Operator::Multiply, [length, unit]);
        }
        if let (Some(pitch), Some(rows)) = (pitch, transfer.rows) {
            let [pitch, rows, one] = [words[pitch.word()], words[rows.word()], Tracked::plain(1)]
                .map(|word| self.word(word, 8));
            let whole_rows = self.combined(Operator::Subtract, [rows, one]);
            let last_row = self.combined(Operator::Multiply, [whole_rows, pitch]);
            length = self.combined(Operator::Add, [last_row, length]);
        }
        Some(MovedSpan {
            pointer: self.word(words[address.word()], 8),
            length,
        })
    }

    /// A `dim3` that is passed in two words.
    fn sizes(&mut self, words: &[Tracked]) -> [NodeId; 3] {
        let pair = self.word(words[0], 8);
        let height = self.graph.part(pair, 4, 4).unwrap_or(pair);
        [self.word(words[0], 4), height, self.word(words[1], 4)]
    }

    fn launch(
        &mut self,
        kernel: KernelArguments,
        words: &CallWords,
        runtime: &RuntimeState,
    ) -> Option<SeenLaunch> {
        let ([x, y, z], [width, height, depth], shared) = match kernel.shape {
            ShapeArguments::Structs {
                grid,
                block,
                dynamic_shared,
            } => (
                self.sizes(&words[grid.word()..]),
                self.sizes(&words[block.word()..]),
                self.word(words[dynamic_shared.word()], 8),
            ),
            ShapeArguments::Numbers {
                grid,
                block,
                dynamic_shared,
            } => (
                grid.map(|size| self.word(words[size.word()], 4)),
                block.map(|size| self.word(words[size.word()], 4)),
                self.word(words[dynamic_shared.word()], 4),
            ),
            _ => return None,
        };
        let handle = words[kernel.kernel.word()].bits;
        Some(SeenLaunch {
            stand_in: runtime.stand_ins.get(&handle).copied().unwrap_or(handle),
            shape: [x, y, z, width, height, depth, shared],
            parameters: words[kernel.parameters.word()].bits,
        })
    }

    /// Gives what a call has returned its node. The registers are those after the call.
    pub(super) fn end_call(
        &mut self,
        index: usize,
        history: &mut History,
        runtime: &mut RuntimeState,
    ) {
        let call = &mut history.calls[index];
        self.graph.stand_at(call.at);
        let argument = |word: usize| call.arguments[word].and_then(|node| self.graph[node].value);
        let effect = call.function.cuda.map(|callee| callee.function().effect);
        let result = self.state.get(RESULT);
        let output = match effect {
            Some(Effect::Allocate(allocation)) => allocation
                .output()
                .and_then(|output| argument(output.word())),
            Some(Effect::Register(Registration::KernelHandle { handle, stand_in })) => {
                let handle = argument(handle.word()).and_then(|place| self.memory.word(place));
                runtime
                    .stand_ins
                    .extend(handle.zip(argument(stand_in.word())));
                None
            }
            _ if call.function.name == "posix_memalign" => argument(0),
            _ => None,
        };

        let pitch = match effect {
            Some(Effect::Allocate(Allocation {
                form: AllocationForm::Rows { pitch, .. },
                ..
            })) => argument(pitch.word()),
            _ => None,
        };
        if let (Some(place), Deed::Allocate { size, .. }) = (pitch, &mut call.deed) {
            let pitch = self
                .graph
                .leaf(Making::Written(index as u32), 8, self.memory.word(place));
            self.store(place, 8, self.graph.tracked(pitch), None);
            *size = self.combined(Operator::Multiply, [pitch, *size]);
        }

        let mut making = Making::Returned(index as u32);
        if let Some(place) = output
            && result.value(4) == Some(0)
        {
            let address = self.memory.word(place);
            let node = self.graph.leaf(Making::Allocated(index as u32), 8, address);
            self.store(place, 8, Tracked::new(address, Some(node)), None);
            if let Deed::Allocate { pointer, .. } = &mut call.deed {
                *pointer = Some(node);
            }
        } else if effect.is_none()
            && output.is_none()
            && matches!(call.deed, Deed::Allocate { .. })
            && result.value(8) != Some(0)
        {
            making = Making::Allocated(index as u32);
        }
        let node = self.graph.leaf(making, 8, result.value(8));
        if let (Making::Allocated(_), Deed::Allocate { pointer, .. }) = (making, &mut call.deed) {
            *pointer = Some(node);
        }
        self.state.set(
            RESULT,
            Tracked {
                node: Some(node),
                ..result
            },
        );
        self.return_float(call, index);
    }

    /// Sizes are often rounded by way of a float, so such a result leads on to its argument.
    fn return_float(&mut self, call: &LibraryCall, index: usize) {
        let width = match call.function.name.as_str() {
            "ceil" | "floor" | "round" | "sqrt" | "pow" | "log2" | "atof" | "strtod" => 8,
            "ceilf" | "floorf" | "roundf" | "sqrtf" | "powf" | "log2f" | "strtof" => 4,
            _ => return,
        };
        let result = self.state.get(FLOAT_RESULT);
        let node = self.graph.derive(
            Making::Returned(index as u32),
            width,
            result.value(width),
            self.graph[call.at].inputs[0],
        );
        self.state.set(
            FLOAT_RESULT,
            Tracked {
                node: Some(node),
                ..result
            },
        );
    }
}
