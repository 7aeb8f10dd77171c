//! The driver's contexts. They all share the one emulated device's memory, streams and code.

use cuwhy_cuda::effect::{ContextChange, Creation, DriverService, Question, Service};
use cuwhy_cuda::{Api, Effect, Error, HandleKind, Invocation, OtherHandle, Out, ParameterType};

use super::refusal::{Result, require, unsupported};
use super::serving::Serving;

pub(super) const PRIMARY: OtherHandle = OtherHandle(0xc0_0000);

#[derive(Default)]
pub(super) struct Contexts {
    /// By `cuInit`, or by the runtime.
    is_driver_started: bool,
    created: Vec<OtherHandle>,
    retained: u64,
    is_primary_the_runtimes: bool,
}

impl Contexts {
    pub(super) fn is_primary_active(&self) -> bool {
        self.retained > 0 || self.is_primary_the_runtimes
    }

    fn is_live(&self, context: OtherHandle) -> bool {
        self.created.contains(&context) || context == PRIMARY && self.is_primary_active()
    }
}

/// For one of the driver's calls.
pub(super) fn needs_a_context(call: &Invocation) -> bool {
    use DriverService::*;
    match call.effect {
        Effect::Context(_) | Effect::Create(Creation::Context { .. }) => false,
        Effect::Ask(Question::Device(question)) => question.needs_a_context(),
        Effect::Serve(Service::Driver(service)) => matches!(
            service,
            ContextDevice | Limit | HostPointer | ElapsedTime | KernelAttribute | Occupancy
        ),
        // A library belongs to no context.
        _ => !call.function.name.starts_with("cuLibrary"),
    }
}

impl Serving<'_> {
    pub(super) fn require_driver_started(&mut self, call: &Invocation) -> Result {
        let starts_it = call.function.api == Api::Runtime
            || matches!(call.effect, Effect::Context(ContextChange::Start));
        let contexts = &mut self.emulator.contexts;
        contexts.is_driver_started |= starts_it;
        require(contexts.is_driver_started, Error::InitializationError)
    }

    /// The runtime takes the primary context if its thread has no other.
    pub(super) fn enter_context(&mut self, call: &Invocation) -> Result {
        let current = self.caller().contexts.last().copied();
        if call.function.api == Api::Runtime {
            let is_about_the_device = matches!(call.effect, Effect::Ask(Question::Device(question)) if !question.needs_a_context());
            if !is_about_the_device && current.is_none_or(|current| current == PRIMARY) {
                self.emulator.contexts.is_primary_the_runtimes = true;
                self.set_current_context(PRIMARY)?;
            }
            return Ok(());
        }
        if !needs_a_context(call) {
            return Ok(());
        }
        let current = current.ok_or(Error::DeviceUninitialized)?;
        require(
            self.emulator.contexts.is_live(current),
            Error::ContextIsDestroyed,
        )
    }

    pub(super) fn new_context(&mut self, answer: Out<OtherHandle>, is_primary: bool) -> Result {
        if is_primary {
            self.emulator.contexts.retained += 1;
            return self.put(answer, PRIMARY);
        }
        let context = OtherHandle(self.new_handle());
        self.emulator.contexts.created.push(context);
        self.caller().contexts.push(context);
        self.put(answer, context)
    }

    pub(super) fn set_current_context(&mut self, context: OtherHandle) -> Result {
        self.caller().contexts.pop();
        if context == OtherHandle(0) {
            return Ok(());
        }
        self.push_context(context)
    }

    pub(super) fn push_context(&mut self, context: OtherHandle) -> Result {
        let is_known = context == PRIMARY || self.emulator.contexts.is_live(context);
        require(is_known, Error::DeviceUninitialized)?;
        self.caller().contexts.push(context);
        Ok(())
    }

    pub(super) fn change_context(&mut self, change: ContextChange, call: &Invocation) -> Result {
        let named = call.function.values(&call.arguments).next();
        let named = named
            .filter(|(parameter, _)| parameter.of_type == ParameterType::Handle(HandleKind::Other));
        let contexts = &mut self.emulator.contexts;
        let others_remain = match (change, named) {
            (ContextChange::Start, _) => {
                return require(call.arguments.0[0] as u32 == 0, Error::InvalidValue);
            }
            (ContextChange::Release(_), _) => {
                contexts.retained = contexts
                    .retained
                    .checked_sub(1)
                    .ok_or(Error::DeviceUninitialized)?;
                if contexts.is_primary_active() || !contexts.created.is_empty() {
                    return Ok(());
                }
                false
            }
            (ContextChange::End, Some((_, handle))) => {
                let context = OtherHandle(handle);
                require(
                    contexts.created.contains(&context),
                    Error::DeviceUninitialized,
                )?;
                contexts.created.retain(|&other| other != context);
                let others_remain = contexts.is_primary_active() || !contexts.created.is_empty();
                self.caller().contexts.pop_if(|current| *current == context);
                others_remain
            }
            (ContextChange::End, None) => !contexts.created.is_empty(),
        };
        if others_remain && !self.context().memory.blocks.is_empty() {
            return Err(unsupported(
                "ending one of several contexts is not emulated, while memory is allocated",
            ));
        }
        if !others_remain {
            self.reset();
        }
        Ok(())
    }
}
