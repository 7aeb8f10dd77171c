//! Whole graphs, and the nodes that do no work of their own. The others are listed with their kind of work.

use super::shorthand::*;

const fn new_graph(graph: Arg<Out<Graph>>, copy_of: Option<Arg<Graph>>) -> Effect {
    Effect::Create(Creation::Graph { graph, copy_of })
}

const fn instantiate(executable: Arg<Out<Executable>>, graph: Arg<Graph>) -> Effect {
    Effect::Create(Creation::Executable { executable, graph })
}

/// The result may be the first field of a struct.
const fn update<T>(executable: Arg<Executable>, graph: Arg<Graph>, result: Arg<Out<T>>) -> Effect {
    let result = result.cast();
    Effect::Graph(GraphChange::Update {
        executable,
        graph,
        result,
    })
}

const fn child_of(child: Arg<Graph>) -> Effect {
    Effect::Graph(GraphChange::Child(child))
}

const fn remove(node: Arg<Node>) -> Effect {
    Effect::Graph(GraphChange::Node(node))
}

const EDGES: Effect = Effect::Graph(GraphChange::Edges);

pub(super) const FUNCTIONS: &[CudaFunction] = functions! {
    cudaGraphCreate(graph: Out<Graph>, flags: u32) => new_graph(graph, None);
    cuGraphCreate(graph: Out<Graph>, flags: u32) => new_graph(graph, None);
    cudaGraphClone(copy: Out<Graph>, graph: Graph) => new_graph(copy, Some(graph));
    cuGraphClone(copy: Out<Graph>, graph: Graph) => new_graph(copy, Some(graph));
    cudaGraphDestroy(graph: Graph) => destroy(graph);
    cuGraphDestroy(graph: Graph) => destroy(graph);

    #[until(Cuda11)]
    cudaGraphInstantiate(executable: Out<Executable>, graph: Graph, culprit: Out<Node>, log: Address, log_size: Bytes)
        => instantiate(executable, graph);
    #[since(Cuda12)]
    cudaGraphInstantiate(executable: Out<Executable>, graph: Graph, flags: u64) => instantiate(executable, graph);
    cuGraphInstantiate(executable: Out<Executable>, graph: Graph, culprit: Out<Node>, log: Address, log_size: Bytes)
        => instantiate(executable, graph);
    cuGraphInstantiate_v2(executable: Out<Executable>, graph: Graph, culprit: Out<Node>, log: Address, log_size: Bytes)
        => instantiate(executable, graph);
    cudaGraphInstantiateWithFlags(executable: Out<Executable>, graph: Graph, flags: u64)
        => instantiate(executable, graph);
    cuGraphInstantiateWithFlags(executable: Out<Executable>, graph: Graph, flags: u64)
        => instantiate(executable, graph);
    cudaGraphInstantiateWithParams(executable: Out<Executable>, graph: Graph, options: Address) => create(executable);
    cuGraphInstantiateWithParams(executable: Out<Executable>, graph: Graph, options: Address) => create(executable);
    cudaGraphExecDestroy(executable: Executable) => destroy(executable);
    cuGraphExecDestroy(executable: Executable) => destroy(executable);
    #[until(Cuda11)]
    cudaGraphExecUpdate(executable: Executable, graph: Graph, culprit: Out<Node>, result: Out<u32>)
        => update(executable, graph, result);
    #[since(Cuda12)]
    cudaGraphExecUpdate(executable: Executable, graph: Graph, result: Out<Opaque>) => update(executable, graph, result);
    cuGraphExecUpdate(executable: Executable, graph: Graph, culprit: Out<Node>, result: Out<u32>)
        => update(executable, graph, result);
    cuGraphExecUpdate_v2(executable: Executable, graph: Graph, result: Out<Opaque>)
        => update(executable, graph, result);
    cudaGraphUpload(executable: Executable, stream: Stream) => TUNING, InStream(stream);
    cuGraphUpload(executable: Executable, stream: Stream) => TUNING, InStream(stream);
    cudaGraphGetNodes(graph: Graph, nodes: Out<Node>, node_count: Out<u64>)
        => Effect::Ask(Question::Nodes { graph, nodes, count: node_count });

    cudaGraphAddEmptyNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64)
        => Effect::Order(Ordering::Nothing), added(node, graph, after, after_count);
    cuGraphAddEmptyNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64)
        => Effect::Order(Ordering::Nothing), added(node, graph, after, after_count);
    cudaGraphAddChildGraphNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, child: Graph)
        => child_of(child), added(node, graph, after, after_count);
    cuGraphAddChildGraphNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, child: Graph)
        => child_of(child), added(node, graph, after, after_count);
    cudaGraphExecChildGraphNodeSetParams(executable: Executable, node: Node, child: Graph)
        => child_of(child), changed_in(executable, node);
    cuGraphExecChildGraphNodeSetParams(executable: Executable, node: Node, child: Graph)
        => child_of(child), changed_in(executable, node);
    cudaGraphDestroyNode(node: Node) => remove(node);
    cuGraphDestroyNode(node: Node) => remove(node);
    cudaGraphNodeSetEnabled(executable: Executable, node: Node, is_enabled: u32) => remove(node);
    cuGraphNodeSetEnabled(executable: Executable, node: Node, is_enabled: u32) => remove(node);

    #[until(Cuda12)]
    cudaGraphAddNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, work: In<TaggedNode>)
        => Effect::AnyNode(work), added(node, graph, after, after_count);
    #[since(Cuda13)]
    cudaGraphAddNode(
        node: Out<Node>, graph: Graph, after: In<Node>, edges: In<Opaque>, after_count: u64, work: In<TaggedNode>,
    ) => Effect::AnyNode(work), added(node, graph, after, after_count);
    cudaGraphAddNode_v2(
        node: Out<Node>, graph: Graph, after: In<Node>, edges: In<Opaque>, after_count: u64, work: In<TaggedNode>,
    ) => Effect::AnyNode(work), added(node, graph, after, after_count);
    cuGraphAddNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, work: In<TaggedNode>)
        => Effect::AnyNode(work), added(node, graph, after, after_count);
    cuGraphAddNode_v2(
        node: Out<Node>, graph: Graph, after: In<Node>, edges: In<Opaque>, after_count: u64, work: In<TaggedNode>,
    ) => Effect::AnyNode(work), added(node, graph, after, after_count);
    cuGraphAddNode_v3(
        node: Out<Node>, graph: Graph, after: In<Node>, edges: In<Opaque>, after_count: u64, work: In<TaggedNode>,
    ) => Effect::AnyNode(work), added(node, graph, after, after_count);
    cudaGraphNodeSetParams(node: Node, work: In<TaggedNode>) => Effect::AnyNode(work), changed(node);
    cuGraphNodeSetParams(node: Node, work: In<TaggedNode>) => Effect::AnyNode(work), changed(node);
    cuGraphNodeSetParams_v2(node: Node, work: In<TaggedNode>) => Effect::AnyNode(work), changed(node);
    cudaGraphExecNodeSetParams(executable: Executable, node: Node, work: In<TaggedNode>)
        => Effect::AnyNode(work), changed_in(executable, node);
    cuGraphExecNodeSetParams(executable: Executable, node: Node, work: In<TaggedNode>)
        => Effect::AnyNode(work), changed_in(executable, node);

    #[until(Cuda12)]
    cudaGraphAddDependencies(graph: Graph, from: In<Node>, to: In<Node>, edge_count: u64) => EDGES;
    #[since(Cuda13)]
    cudaGraphAddDependencies(graph: Graph, from: In<Node>, to: In<Node>, edges: In<Opaque>, edge_count: u64) => EDGES;
    cudaGraphAddDependencies_v2(graph: Graph, from: In<Node>, to: In<Node>, edges: In<Opaque>, edge_count: u64)
        => EDGES;
    cuGraphAddDependencies(graph: Graph, from: In<Node>, to: In<Node>, edge_count: u64) => EDGES;
    cuGraphAddDependencies_v2(graph: Graph, from: In<Node>, to: In<Node>, edges: In<Opaque>, edge_count: u64) => EDGES;
    #[until(Cuda12)]
    cudaGraphRemoveDependencies(graph: Graph, from: In<Node>, to: In<Node>, edge_count: u64) => EDGES;
    #[since(Cuda13)]
    cudaGraphRemoveDependencies(graph: Graph, from: In<Node>, to: In<Node>, edges: In<Opaque>, edge_count: u64)
        => EDGES;
    cudaGraphRemoveDependencies_v2(graph: Graph, from: In<Node>, to: In<Node>, edges: In<Opaque>, edge_count: u64)
        => EDGES;
    cuGraphRemoveDependencies(graph: Graph, from: In<Node>, to: In<Node>, edge_count: u64) => EDGES;
    cuGraphRemoveDependencies_v2(graph: Graph, from: In<Node>, to: In<Node>, edges: In<Opaque>, edge_count: u64)
        => EDGES;
    #[until(Cuda12)]
    cudaStreamUpdateCaptureDependencies(stream: Stream, after: In<Node>, after_count: u64, flags: u32) => EDGES;
    #[since(Cuda13)]
    cudaStreamUpdateCaptureDependencies(
        stream: Stream, after: In<Node>, edges: In<Opaque>, after_count: u64, flags: u32,
    ) => EDGES;
    cudaStreamUpdateCaptureDependencies_v2(
        stream: Stream, after: In<Node>, edges: In<Opaque>, after_count: u64, flags: u32,
    ) => EDGES;
    cuStreamUpdateCaptureDependencies(stream: Stream, after: In<Node>, after_count: u64, flags: u32) => EDGES;
    cuStreamUpdateCaptureDependencies_v2(
        stream: Stream, after: In<Node>, edges: In<Opaque>, after_count: u64, flags: u32,
    ) => EDGES;
};
