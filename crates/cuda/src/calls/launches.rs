//! Launching kernels and the program's own callbacks, also as the nodes of a graph, and questions about kernels.

use super::shorthand::*;
use crate::arguments::Dim3;
use ShapeArguments::{Configuration, DriverConfiguration, Numbers, Structs};

const fn arguments(
    kernel: Arg<KernelHandle>,
    shape: ShapeArguments,
    parameters: Arg<Address>,
) -> KernelArguments {
    KernelArguments {
        kernel,
        shape,
        parameters,
        extra: None,
        is_cooperative: false,
    }
}

const fn launch(
    kernel: Arg<KernelHandle>,
    shape: ShapeArguments,
    parameters: Arg<Address>,
) -> Effect {
    Effect::Launch(LaunchForm::Kernel(arguments(kernel, shape, parameters)))
}

const fn cooperative(
    kernel: Arg<KernelHandle>,
    shape: ShapeArguments,
    parameters: Arg<Address>,
) -> Effect {
    let mut arguments = arguments(kernel, shape, parameters);
    arguments.is_cooperative = true;
    Effect::Launch(LaunchForm::Kernel(arguments))
}

const fn with_extra(
    kernel: Arg<KernelHandle>,
    shape: ShapeArguments,
    parameters: Arg<Address>,
    extra: Arg<Address>,
) -> Effect {
    let mut arguments = arguments(kernel, shape, parameters);
    arguments.extra = Some(extra);
    Effect::Launch(LaunchForm::Kernel(arguments))
}

const fn short_node(launch: Arg<In<KernelNode>>) -> Effect {
    Effect::Launch(LaunchForm::Node(NodeArgument::Short(launch)))
}

const fn long_node(launch: Arg<In<LongKernelNode>>) -> Effect {
    Effect::Launch(LaunchForm::Node(NodeArgument::Long(launch)))
}

const fn callback(function: Arg<Address>, data: Arg<Address>) -> Effect {
    Effect::Callback(Callback::Plain { function, data })
}

const fn callback_node(callback: Arg<In<CallbackNode>>) -> Effect {
    Effect::Callback(Callback::Node(callback))
}

const fn ask(question: KernelQuestion) -> Effect {
    Effect::Ask(Question::Kernel(question))
}

const UNSEEN: Effect = Effect::Launch(LaunchForm::Unseen);

pub(super) const FUNCTIONS: &[CudaFunction] = functions! {
    cudaLaunchKernel(
        kernel: KernelHandle, grid: Dim3, block: Dim3, parameters: Address, dynamic_shared: Bytes, stream: Stream,
    ) => launch(kernel, Structs { grid, block, dynamic_shared }, parameters), InStream(stream);
    __cudaLaunchKernel(
        kernel: KernelHandle, grid: Dim3, block: Dim3, parameters: Address, dynamic_shared: Bytes, stream: Stream,
    ) => launch(kernel, Structs { grid, block, dynamic_shared }, parameters), InStream(stream);
    cudaLaunchCooperativeKernel(
        kernel: KernelHandle, grid: Dim3, block: Dim3, parameters: Address, dynamic_shared: Bytes, stream: Stream,
    ) => cooperative(kernel, Structs { grid, block, dynamic_shared }, parameters), InStream(stream);
    cudaLaunchKernelExC(configuration: In<LaunchConfiguration>, kernel: KernelHandle, parameters: Address)
        => launch(kernel, Configuration(configuration), parameters), InConfiguredStream(configuration);
    cuLaunchKernel(
        kernel: KernelHandle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        dynamic_shared: u32, stream: Stream, parameters: Address, extra: Address,
    ) => with_extra(
        kernel,
        Numbers { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], dynamic_shared },
        parameters,
        extra,
    ), InStream(stream);
    cuLaunchCooperativeKernel(
        kernel: KernelHandle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        dynamic_shared: u32, stream: Stream, parameters: Address,
    ) => cooperative(
        kernel,
        Numbers { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], dynamic_shared },
        parameters,
    ), InStream(stream);
    cuLaunchKernelEx(
        configuration: In<DriverLaunchConfiguration>, kernel: KernelHandle, parameters: Address, extra: Address,
    ) => with_extra(kernel, DriverConfiguration(configuration), parameters, extra),
        InDriverConfiguredStream(configuration);

    cudaLaunchCooperativeKernelMultiDevice(launches: In<Opaque>, devices: u32, flags: u32) => UNSEEN, InAllStreams;
    cuLaunchCooperativeKernelMultiDevice(launches: In<Opaque>, devices: u32, flags: u32) => UNSEEN, InAllStreams;
    cuLaunch(kernel: KernelHandle) => UNSEEN, InDefaultStream;
    cuLaunchGrid(kernel: KernelHandle, width: i32, height: i32) => UNSEEN, InDefaultStream;
    cuLaunchGridAsync(kernel: KernelHandle, width: i32, height: i32, stream: Stream) => UNSEEN, InStream(stream);

    cudaGraphLaunch(executable: Executable, stream: Stream)
        => Effect::Launch(LaunchForm::Graph(executable)), InStream(stream);
    cuGraphLaunch(executable: Executable, stream: Stream)
        => Effect::Launch(LaunchForm::Graph(executable)), InStream(stream);
    cudaGraphAddKernelNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, launch: In<KernelNode>)
        => short_node(launch), added(node, graph, after, after_count);
    cudaGraphKernelNodeSetParams(node: Node, launch: In<KernelNode>) => short_node(launch), changed(node);
    cudaGraphExecKernelNodeSetParams(executable: Executable, node: Node, launch: In<KernelNode>)
        => short_node(launch), changed_in(executable, node);
    cuGraphAddKernelNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, launch: In<KernelNode>)
        => short_node(launch), added(node, graph, after, after_count);
    cuGraphKernelNodeSetParams(node: Node, launch: In<KernelNode>) => short_node(launch), changed(node);
    cuGraphExecKernelNodeSetParams(executable: Executable, node: Node, launch: In<KernelNode>)
        => short_node(launch), changed_in(executable, node);
    cuGraphAddKernelNode_v2(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, launch: In<LongKernelNode>,
    ) => long_node(launch), added(node, graph, after, after_count);
    cuGraphKernelNodeSetParams_v2(node: Node, launch: In<LongKernelNode>) => long_node(launch), changed(node);
    cuGraphExecKernelNodeSetParams_v2(executable: Executable, node: Node, launch: In<LongKernelNode>)
        => long_node(launch), changed_in(executable, node);

    cudaLaunchHostFunc(stream: Stream, function: Address, data: Address) => callback(function, data), InStream(stream);
    cudaLaunchHostFunc_v2(stream: Stream, function: Address, data: Address, mode: u32)
        => callback(function, data), InStream(stream);
    cudaStreamAddCallback(stream: Stream, function: Address, data: Address, flags: u32)
        => Effect::Callback(Callback::WithStatus { function, data, flags }), InStream(stream);
    cuLaunchHostFunc(stream: Stream, function: Address, data: Address) => callback(function, data), InStream(stream);
    cuLaunchHostFunc_v2(stream: Stream, function: Address, data: Address, mode: u32)
        => callback(function, data), InStream(stream);
    cuStreamAddCallback(stream: Stream, function: Address, data: Address, flags: u32)
        => Effect::Callback(Callback::WithStatus { function, data, flags }), InStream(stream);
    cudaGraphAddHostNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, callback: In<CallbackNode>)
        => callback_node(callback), added(node, graph, after, after_count);
    cudaGraphHostNodeSetParams(node: Node, callback: In<CallbackNode>) => callback_node(callback), changed(node);
    cudaGraphExecHostNodeSetParams(executable: Executable, node: Node, callback: In<CallbackNode>)
        => callback_node(callback), changed_in(executable, node);
    cuGraphAddHostNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, callback: In<CallbackNode>)
        => callback_node(callback), added(node, graph, after, after_count);
    cuGraphHostNodeSetParams(node: Node, callback: In<CallbackNode>) => callback_node(callback), changed(node);
    cuGraphExecHostNodeSetParams(executable: Executable, node: Node, callback: In<CallbackNode>)
        => callback_node(callback), changed_in(executable, node);

    cudaFuncGetAttributes(attributes: Out<Opaque>, kernel: KernelHandle)
        => ask(KernelQuestion::Attributes { attributes, kernel });
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<i32>, kernel: KernelHandle, threads: i32, dynamic_shared: Bytes,
    ) => ask(KernelQuestion::Occupancy { blocks, kernel, threads, dynamic_shared });
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<i32>, kernel: KernelHandle, threads: i32, dynamic_shared: Bytes, flags: u32,
    ) => ask(KernelQuestion::Occupancy { blocks, kernel, threads, dynamic_shared });
    cudaGetKernel(handle: Out<KernelHandle>, stand_in: KernelHandle) => ask(KernelQuestion::Handle { handle, stand_in });
    cudaFuncSetAttribute(kernel: KernelHandle, attribute: u32, value: i32)
        => Effect::Set(Setting::KernelAttribute { kernel, attribute, value });
    cudaFuncSetCacheConfig(kernel: KernelHandle, configuration: u32) => TUNING;
    cuFuncSetAttribute(function: KernelHandle, attribute: u32, value: i32) => Effect::Set(Setting::OfLoadedKernel);
    cuKernelSetAttribute(attribute: u32, value: i32, kernel: KernelHandle, device: DeviceNumber)
        => Effect::Set(Setting::OfLoadedKernel);
    cudaFuncSetSharedMemConfig(kernel: KernelHandle, configuration: u32) => TUNING;
};
