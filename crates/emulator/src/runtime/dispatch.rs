//! Goes from a call's effect to the part of the runtime that has it, and from its timing to a stream or a graph.

use cuwhy_cuda::effect::{
    Callback, ContextChange, DriverService, KernelQuestion, LaunchForm, Ordering, Question,
    Service, Setting,
};
use cuwhy_cuda::{
    Address, Api, Effect, Error, Executable, HandleKind, Invocation, KernelHandle, ParameterType,
    Pool, Stream, Timing,
};

use super::allocation::DEFAULT_POOL;
use super::contexts;
use super::gpus::visible_gpus;
use super::host::Step;
use super::refusal::{Result, require, unsupported_call};
use super::serving::Serving;
use super::state::Phase;
use super::work::StreamWork;
use crate::code::Engine;
use crate::memory::GpuNumber;

const DRIVER_VERSION: u32 = 13_000;

impl Serving<'_> {
    /// Gives what the function returns.
    pub(super) fn dispatch(&mut self, call: &Invocation) -> Result<u64> {
        self.count_call(call);
        // These work whether or not there is a GPU.
        match call.effect {
            Effect::Register(registration) => return self.register(registration, call),
            Effect::Ask(Question::LastError { clears }) => return Ok(self.last_error(clears)),
            Effect::Ask(Question::DriverVersion(version)) => {
                self.put(call.get(version), DRIVER_VERSION)?
            }
            Effect::Ask(Question::Kernel(KernelQuestion::Handle { handle, stand_in })) => {
                self.put(call.get(handle), call.get(stand_in))?;
            }
            // What kernels have printed since the last wait is lost, as it is on a GPU.
            Effect::Exit => self.emulator.phase = Phase::Unusable(Error::CudartUnloading),
            Effect::Serve(Service::Driver(
                service @ (DriverService::ErrorName | DriverService::ErrorText),
            )) => self.serve_driver(service, call)?,
            Effect::Serve(service) if call.function.api == Api::CLibrary => {
                self.serve_library(service, call)?
            }
            _ => {
                self.require_driver_started(call)?;
                self.start()?;
                self.enter_context(call)?;
                self.require_no_fault(call)?;
                self.require_emulated_gpus(call)?;
                self.perform(call)?;
            }
        }
        Ok(0)
    }

    fn last_error(&mut self, clears: bool) -> u64 {
        let mut error = self.caller().last_error;
        if clears {
            self.caller().last_error = None;
        }
        if let Phase::Unusable(lasting) = self.emulator.phase {
            error = Some(lasting);
        }
        error.map_or(0, |error| error.code().into())
    }

    pub(super) fn start(&mut self) -> Result {
        if self.emulator.phase == Phase::Fresh {
            let visible = self.host.environment_variable("CUDA_VISIBLE_DEVICES");
            let count = 1 + self.emulator.more_gpus;
            self.emulator.gpu_count = visible.map_or(count, |list| visible_gpus(&list, count));
            self.emulator.phase = if self.emulator.gpu_count > 0 {
                Phase::Running
            } else {
                Phase::Unusable(Error::NoDevice)
            };
            self.emulator.engine = match self
                .host
                .environment_variable("CUWHY_TEST_ENGINE")
                .as_deref()
            {
                Some("interpreter") => Engine::Interpreter,
                Some("compiler") => Engine::Compiler,
                _ => Engine::Both,
            };
            self.emulator.gpu = self.gpu_for_the_program();
            self.then(StreamWork::Step(Step::WatchExit));
        }
        match self.emulator.phase {
            Phase::Unusable(error) => Err(error.into()),
            Phase::Fresh | Phase::Running => Ok(()),
        }
    }

    /// After a kernel has faulted, only the calls that need no context still work.
    fn require_no_fault(&mut self, call: &Invocation) -> Result {
        let Some(error) = self.context().gpu.sticky_error else {
            return Ok(());
        };
        let still_works = match call.effect {
            Effect::Ask(Question::Device(question)) => !question.needs_a_context(),
            Effect::Set(Setting::Device(_)) | Effect::Context(ContextChange::End) => true,
            _ => call.function.api == Api::Driver && !contexts::needs_a_context(call),
        };
        if still_works {
            return Ok(());
        }
        self.then(StreamWork::Flush);
        Err(error.into())
    }

    fn perform(&mut self, call: &Invocation) -> Result {
        match call.effect {
            Effect::Allocate(allocation) => self.allocate_for(allocation, call),
            Effect::Free(deallocation) => self.free_for(deallocation, call),
            Effect::Map(mapping) => self.map(mapping, call),
            Effect::Transfer(transfer) => {
                let work = self.prepare_transfer(&transfer, call)?;
                self.submit(work, call)
            }
            Effect::Launch(form) => {
                let work = match form {
                    LaunchForm::Kernel(arguments) => {
                        let work = self.prepare_launch(arguments, call)?;
                        self.consider_permit(&work, arguments, call.callee);
                        vec![work]
                    }
                    LaunchForm::Node(node) => vec![self.prepare_node(node, call)?],
                    LaunchForm::Graph(executable) => self.work_of(call.get(executable))?,
                    LaunchForm::Unseen => return Err(unsupported_call(call)),
                };
                self.submit(work, call)
            }
            Effect::Callback(callback) => {
                let step = self.callback_step(callback, call)?;
                if matches!(callback, Callback::WithStatus { .. }) {
                    // A graph has no stream whose status it could pass.
                    self.refuse_to_wait_for_capture(self.stream_of(call)?)?;
                }
                self.submit(vec![StreamWork::Flush, StreamWork::Step(step)], call)
            }
            Effect::Order(Ordering::Nothing) => self.submit(Vec::new(), call),
            Effect::Order(ordering) => self.order(ordering, call),
            Effect::Wait(awaited) => self.wait(awaited, call, false),
            Effect::Poll(awaited) => self.wait(awaited, call, true),
            Effect::Capture(capture) => self.capture(capture, call),
            Effect::Create(creation) => self.create(creation, call),
            Effect::Destroy(handle) => self.destroy(handle, call),
            Effect::Graph(change) => self.change_graph(change, call),
            Effect::Context(change) => self.change_context(change, call),
            Effect::Code(change) => self.change_code(change, call),
            Effect::Serve(Service::Driver(service)) => self.serve_driver(service, call),
            Effect::Serve(Service::Arrays(service)) => self.serve_arrays(service, call),
            Effect::Ask(question) => self.answer(question, call),
            Effect::Set(setting) => self.set(setting, call),
            _ => Err(unsupported_call(call)),
        }
    }

    fn answer(&mut self, question: Question, call: &Invocation) -> Result {
        match question {
            Question::Device(question) => self.answer_about_device(question, call),
            Question::Memory(question) => self.answer_about_memory(question, call),
            Question::Kernel(question) => self.answer_about_kernel(question, call),
            Question::Stream(stream, question) => {
                self.answer_about_stream(call.stream(stream), question, call)
            }
            Question::ElapsedTime {
                milliseconds,
                start,
                end,
            } => {
                let elapsed = self.elapsed(call.get(start), call.get(end))?;
                self.put(call.get(milliseconds), elapsed)
            }
            Question::Nodes {
                graph,
                nodes,
                count,
            } => self.list_nodes(call.get(graph), call.get(nodes), call.get(count)),
            _ => Err(unsupported_call(call)),
        }
    }

    fn set(&mut self, setting: Setting, call: &Invocation) -> Result {
        match setting {
            Setting::Device(device) => {
                if let Some(device) = device {
                    self.caller().gpu = GpuNumber(call.get(device).0 as u8);
                }
                Ok(())
            }
            Setting::DeviceFlags(flags) => {
                require(call.get(flags) <= 0xff, Error::InvalidValue)?;
                self.emulator.device_flags = call.get(flags);
                Ok(())
            }
            Setting::Limit { limit, value } => self.set_limit(call.get(limit), call.get(value)),
            Setting::KernelAttribute {
                kernel,
                attribute,
                value,
            } => self.set_kernel_attribute(call.get(kernel), call.get(attribute), call.get(value)),
            Setting::PeerAccess {
                peer: Some(peer),
                flags,
            } => self.set_peer_access(call.get(peer), flags.map(|flags| call.get(flags))),
            // The driver's contexts are all on one GPU.
            Setting::PeerAccess { peer: None, .. } => Err(Error::InvalidDevice.into()),
            Setting::Placement { start, size } => {
                self.require_handles(call)?;
                self.require_managed(call.get(start), call.get(size))
            }
            Setting::Tuning => self.require_handles(call),
            Setting::OfLoadedKernel => self.set_loaded_kernels_attribute(call),
            Setting::Other => Err(unsupported_call(call)),
        }
    }

    /// For a call that changes no result: it fails only if it is given something that does not exist.
    fn require_handles(&mut self, call: &Invocation) -> Result {
        for (parameter, value) in call.function.values(&call.arguments) {
            match parameter.of_type {
                ParameterType::Handle(HandleKind::Stream) => {
                    self.settings_of(Stream(value))?;
                }
                ParameterType::Handle(HandleKind::Kernel) => {
                    self.kernel(KernelHandle(value))?;
                }
                ParameterType::Handle(HandleKind::Executable) => {
                    self.work_of(Executable(value))?;
                }
                ParameterType::Handle(HandleKind::Pool) => {
                    require(Pool(value) == DEFAULT_POOL, Error::InvalidValue)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn callback_step(&self, callback: Callback, call: &Invocation) -> Result<Step> {
        let (function, arguments) = match callback {
            Callback::Plain { function, data } => (call.get(function), [call.get(data).0, 0, 0]),
            Callback::WithStatus {
                function,
                data,
                flags,
            } => {
                require(call.get(flags) == 0, Error::InvalidValue)?;
                let Timing::InStream(stream) = call.function.timing else {
                    return Err(unsupported_call(call));
                };
                (
                    call.get(function),
                    [call.get(stream).0, 0, call.get(data).0],
                )
            }
            Callback::Node(node) => {
                let node = call.get(node).read(self)?;
                (node.function, [node.data.0, 0, 0])
            }
        };
        require(!function.is_null(), Error::InvalidValue)?;
        Ok(Step::Call {
            function,
            arguments,
        })
    }

    /// Puts a call's work where its timing says.
    fn submit(&mut self, mut work: Vec<StreamWork>, call: &Invocation) -> Result {
        match call.function.timing {
            Timing::NewNode { node, graph, .. } => {
                let handle = self.add_node(call.get(graph), work)?;
                return self.put(call.get(node), handle);
            }
            Timing::ChangedNode { executable, node } => {
                let executable = executable.map(|executable| call.get(executable));
                return self.replace_node(executable, call.get(node), work);
            }
            _ => {}
        }
        let stream = self.stream_of(call)?;
        if matches!(call.effect, Effect::Launch(LaunchForm::Kernel(_))) {
            require(
                self.settings_of(stream)?.gpu == self.current_gpu(),
                Error::InvalidResourceHandle,
            )?;
        }
        // Only a call that names its stream can be captured.
        if matches!(
            call.function.timing,
            Timing::Blocking | Timing::InDefaultStream
        ) {
            self.refuse_to_wait_for_capture(stream)?;
        }
        if matches!(call.function.timing, Timing::Blocking) {
            work.insert(0, StreamWork::Flush);
        }
        // The program may use pageable memory again as soon as the call returns.
        let is_pageable =
            |address: Address| self.emulator.context.memory.containing(address.0).is_none();
        let waits = matches!(call.function.timing, Timing::Blocking)
            || work.iter().any(|work| matches!(work, StreamWork::Copy(copy) if is_pageable(copy.to.start()) || is_pageable(copy.from.start())));
        self.enqueue_and_wait(stream, work, waits.then_some(call.function.api))
    }

    /// With a `waiter`, the call returns only once the work is done.
    pub(super) fn enqueue_and_wait(
        &mut self,
        stream: Stream,
        work: Vec<StreamWork>,
        waiter: Option<Api>,
    ) -> Result {
        let line = self.line_of(stream);
        let waiter = waiter.filter(|_| self.emulator.backlog.holds_up(line));
        self.enqueue(stream, work)?;
        if let Some(api) = waiter
            && self.capture_of(stream)?.is_none()
        {
            self.await_line(line, api);
        }
        Ok(())
    }
}
