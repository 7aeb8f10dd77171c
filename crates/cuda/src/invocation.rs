//! One call that a program makes: the function, the form in which it was called, and the arguments.

use core::mem::offset_of;

use crate::arguments::{Arg, ArgumentType, Arguments, In};
use crate::calls::Callee;
use crate::effect::{
    Callback, Creation, Effect, LaunchForm, MemoryMapping, NodeArgument, Timing, Transfer,
};
use crate::function::{Api, CudaFunction};
use crate::handles::Stream;
use crate::memory::{CallingProgram, Memory};
use crate::structs::TaggedNode;

#[derive(Clone, Copy, Debug)]
pub struct Invocation {
    pub callee: Callee,
    pub function: &'static CudaFunction,
    /// The function's, unless that depends on the arguments.
    pub effect: Effect,
    pub arguments: Arguments,
}

impl Invocation {
    #[inline(always)]
    pub fn new(callee: Callee, arguments: Arguments, program: &impl CallingProgram) -> Self {
        let function = callee.function();
        let mut effect = function.effect;
        if let Effect::AnyNode(argument) = effect
            && let Ok(node_type) = arguments.get(argument.member::<u32>(0)).read(program)
        {
            effect = effect_of_node(node_type, argument, function.api).unwrap_or(effect);
        }
        Self {
            callee,
            function,
            effect,
            arguments,
        }
    }

    #[inline(always)]
    pub fn get<T: ArgumentType>(&self, argument: Arg<T>) -> T {
        self.arguments.get(argument)
    }

    /// With 0 replaced by the default stream that this form of the function means.
    pub fn stream(&self, argument: Arg<Stream>) -> Stream {
        self.get(argument).resolved(self.callee.default_stream)
    }

    /// Until such a call there is one stream, and no memory that both the CPU and kernels reach, so
    /// nothing can race.
    pub fn makes_order_matter(&self) -> bool {
        match self.effect {
            Effect::Create(Creation::Stream { .. } | Creation::Graph { .. })
            | Effect::Map(MemoryMapping::Register { .. }) => true,
            Effect::Allocate(allocation) => allocation.memory != Memory::Device,
            _ => false,
        }
    }

    /// The one stream in which the effect takes place, if there is one.
    pub fn stream_of_effect(&self, program: &impl CallingProgram) -> Option<Stream> {
        let given = match self.function.timing {
            Timing::Blocking | Timing::InDefaultStream => Stream::DEFAULT,
            Timing::InStream(stream) => self.get(stream),
            Timing::InConfiguredStream(argument) => self.get(argument).read(program).ok()?.stream,
            Timing::InDriverConfiguredStream(argument) => {
                self.get(argument).read(program).ok()?.stream
            }
            _ => return None,
        };
        Some(given.resolved(self.callee.default_stream))
    }
}

/// `None` for a node that touches no memory, or only memory that the driver knows.
fn effect_of_node(node_type: u32, node: Arg<In<TaggedNode>>, api: Api) -> Option<Effect> {
    const KERNEL: u32 = 0;
    const COPY: u32 = 1;
    const FILL: u32 = 2;
    const CALLBACK: u32 = 3;
    /// Child graphs, events, semaphores, allocations, waits for memory and conditions come before this one.
    const FIRST_UNKNOWN: u32 = 14;
    const FIELDS: usize = offset_of!(TaggedNode, kernel);
    /// A copy's own struct follows its flags and its context.
    const COPY_FIELDS: usize = FIELDS + 16;
    let effect = match (node_type, api) {
        (KERNEL, Api::Driver) => Effect::Launch(LaunchForm::Node(NodeArgument::Tagged(node))),
        (KERNEL, _) => Effect::Launch(LaunchForm::Node(NodeArgument::Short(node.member(FIELDS)))),
        (COPY, Api::Driver) => Effect::Transfer(Transfer::DriverVolume(node.member(COPY_FIELDS))),
        (COPY, _) => Effect::Transfer(Transfer::Volume(node.member(COPY_FIELDS))),
        (FILL, _) => Effect::Transfer(Transfer::FillNode(node.member(FIELDS))),
        (CALLBACK, _) => Effect::Callback(Callback::Node(node.member(FIELDS))),
        (FIRST_UNKNOWN.., _) => Effect::Unfollowed,
        _ => return None,
    };
    Some(effect)
}
