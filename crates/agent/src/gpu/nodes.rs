//! Puts checked kernels in the nodes of a graph that a program builds by hand.

use cuwhy_abi::kernels::Obstacle;
use cuwhy_abi::proof::ProofParts;
use cuwhy_cuda::effect::NodeArgument;
use cuwhy_cuda::structs::{KernelNode, LongKernelNode, TaggedNode};
use cuwhy_cuda::{Address, Invocation, KernelHandle};

use super::journal::Entry;
use super::original::Original;
use super::parameters::Parameters;
use super::reach::Reach;
use super::variants;
use crate::outcome::Outcome;
use crate::program::ThisProgram;

pub(super) fn set(call: &Invocation, argument: NodeArgument, original: Original) -> Outcome {
    let Ok(mut node) = argument.read(&call.arguments, &ThisProgram) else {
        return original(&call.arguments);
    };
    let launch = node.kernel.launch();
    let Some((variant, plan)) = variants::for_launch(&launch, true) else {
        return original(&call.arguments);
    };
    let mut parameters = Parameters::new(plan);
    if parameters.find(&launch).is_none() {
        return original(&call.arguments);
    }
    let checked = variant.stand_in(&launch.shape, ProofParts::ALL);
    let entry = Entry {
        parameters: Some(&parameters),
        shape: launch.shape,
        is_checked: checked.is_some(),
        is_for_graph: true,
    };
    entry.record();
    // Looking the pointers up enters memory that only the driver knows in the table.
    for &root in plan.answer.roots() {
        Reach::in_a_block(parameters.pointer(root));
    }
    if let Some(checked) = checked {
        node.kernel.start.kernel = checked.function;
        node.kernel.library_kernel = KernelHandle(0);
        let replacement = match argument {
            NodeArgument::Short(_) | NodeArgument::Long(_) => Address::of(&node.kernel),
            NodeArgument::Tagged(_) => Address::of(&node),
        };
        if original(&call.arguments.with(argument.pointer(), replacement.0)).is_success() {
            return Outcome::SUCCESS;
        }
        variant.report(Obstacle::Resources);
    }
    original(&call.arguments)
}

/// A program that reads a node back must find its own kernel there.
pub(super) fn restore(call: &Invocation, argument: NodeArgument) {
    let Ok(mut node) = argument.read(&call.arguments, &ThisProgram) else {
        return;
    };
    let is_kernel = node.node_type == 0;
    let (true, Some(variant)) = (
        is_kernel,
        variants::with_checked_copy(node.kernel.start.kernel),
    ) else {
        return;
    };
    let was_given_as_function = variant.key.handle == variant.original;
    node.kernel.start.kernel = variant.original;
    node.kernel.library_kernel = if was_given_as_function {
        KernelHandle(0)
    } else {
        variant.key.handle
    };
    let place = call.get(argument.pointer()).0;
    // SAFETY: the driver has just filled in the whole struct.
    unsafe {
        match argument {
            NodeArgument::Short(_) => (place as *mut KernelNode).write_unaligned(node.kernel.start),
            NodeArgument::Long(_) => (place as *mut LongKernelNode).write_unaligned(node.kernel),
            NodeArgument::Tagged(_) => (place as *mut TaggedNode).write_unaligned(node),
        }
    }
}
