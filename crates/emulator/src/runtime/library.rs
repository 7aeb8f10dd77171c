//! What the emulated libraries share: their arguments, their handles, and refusing a call.

use std::collections::HashMap;

use cuwhy_cuda::effect::{GivenAs, Service, Span};
use cuwhy_cuda::{
    Address, Api, ArgumentType, Bytes, DefaultStream, Invocation, OtherHandle, REGISTER_WORDS,
    Side, Stream,
};
use cuwhy_evidence::{LibraryFault, OperandShape};

use super::blas::BlasHandle;
use super::host::LibraryMisuse;
use super::random::Generator;
use super::refusal::{CallRefusal, Result, unsupported, unsupported_call};
use super::serving::Serving;
use super::work::StreamWork;

#[derive(Default)]
pub(super) struct LibraryHandles {
    pub blas: HashMap<OtherHandle, BlasHandle>,
    pub generators: HashMap<OtherHandle, Generator>,
}

/// Gives a call's arguments one after another. Each is one word.
#[derive(Clone)]
pub(super) struct ArgumentReader {
    words: Vec<u64>,
    /// Of the next one.
    pub position: usize,
}

impl ArgumentReader {
    pub(super) fn next<T: ArgumentType>(&mut self) -> T {
        self.position += 1;
        self.at(self.position - 1)
    }

    pub(super) fn at<T: ArgumentType>(&self, position: usize) -> T {
        T::from_words(|_| self.words.get(position).copied().unwrap_or(0))
    }
}

/// A library's statuses for what can go wrong in any of its calls.
struct CommonStatuses {
    no_gpu: u32,
    gpu_has_failed: u32,
}

impl Serving<'_> {
    pub(super) fn arguments_of(&self, call: &Invocation) -> Result<ArgumentReader> {
        let mut words = Vec::new();
        for (position, parameter) in call.function.parameters.iter().enumerate() {
            let word = match call.arguments.0.get(position) {
                Some(&word) => word,
                None => {
                    self.get(self.return_slot + Bytes(8 * (1 + position - REGISTER_WORDS) as u64))?
                }
            };
            let is_narrow = parameter.of_type.size() == 4;
            words.push(if is_narrow { word & 0xffff_ffff } else { word });
        }
        Ok(ArgumentReader { words, position: 0 })
    }

    pub(super) fn serve_library(&mut self, service: Service, call: &Invocation) -> Result {
        if self.return_slot.is_null() {
            return Err(unsupported(
                "a library's call from inside another of CUDA's is not emulated",
            ));
        }
        let statuses = match service {
            Service::Random(_) => CommonStatuses {
                no_gpu: 203,
                gpu_has_failed: 202,
            },
            _ => CommonStatuses {
                no_gpu: 1,
                gpu_has_failed: 13,
            },
        };
        self.start()
            .map_err(|_| CallRefusal::Status(statuses.no_gpu))?;
        if service.does_work() && self.context().gpu.sticky_error.is_some() {
            return Err(CallRefusal::Status(statuses.gpu_has_failed));
        }
        let arguments = self.arguments_of(call)?;
        let result = match service {
            Service::BlasHandle(kind) => self.serve_blas_handle(kind, arguments),
            Service::Blas(routine, element) => self.serve_blas(routine, element, arguments, call),
            Service::Random(kind) => self.serve_random(kind, arguments, call),
            Service::Driver(_) | Service::Arrays(_) => Err(unsupported_call(call)),
        };
        result.map_err(|refusal| match refusal {
            CallRefusal::Error(_) => CallRefusal::Status(statuses.gpu_has_failed),
            other => other,
        })
    }

    /// To a library, 0 is always the legacy stream. The call `waits` if the work uses the CPU's memory.
    pub(super) fn enqueue_for_library(
        &mut self,
        stream: Stream,
        work: StreamWork,
        waits: bool,
    ) -> Result {
        let stream = self.identify(stream.resolved(DefaultStream::Legacy));
        self.enqueue_and_wait(stream, vec![work], waits.then_some(Api::CLibrary))
    }

    pub(super) fn tell_of_misuse(
        &mut self,
        arguments: &ArgumentReader,
        fault: LibraryFault,
        operand: Option<Span>,
    ) {
        self.host.misuse(LibraryMisuse {
            fault,
            operand,
            words: arguments.words.clone(),
        });
    }

    /// The real library tests a handle for NULL, and then reads through it.
    pub(super) fn refuse_handle(&mut self, arguments: &ArgumentReader, status: u32) -> CallRefusal {
        self.tell_of_misuse(arguments, LibraryFault::UnknownHandle, None);
        if arguments.at::<Address>(0).is_null() {
            return CallRefusal::Status(status);
        }
        CallRefusal::Fatal
    }

    pub(super) fn require_on_the_gpu(
        &mut self,
        arguments: &ArgumentReader,
        span: Span,
        shape: OperandShape,
    ) -> Result {
        let block = self.emulator.context.memory.containing(span.address.0);
        if span.length == Bytes::ZERO
            || block.is_some_and(|block| block.window().holds(span.address.0, span.length.0))
        {
            return Ok(());
        }
        self.tell_of_misuse(arguments, LibraryFault::Outside(shape), Some(span));
        Err(CallRefusal::Fatal)
    }
}

/// `position` is that of the argument that leads to it.
pub(super) fn span_of(position: usize, address: Address, length: Bytes, is_written: bool) -> Span {
    Span {
        given: GivenAs::Argument(position),
        address,
        length,
        side: Side::Either,
        is_written,
    }
}

/// Of elements that lie side by side.
pub(super) fn plain_shape(element_size: u64, count: u64) -> OperandShape {
    OperandShape {
        element_size,
        run: count,
        runs: 1,
        pitch: count,
        pitch_position: None,
        is_matrix: false,
        number: 0,
    }
}
