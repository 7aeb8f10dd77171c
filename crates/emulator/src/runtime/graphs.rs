//! Graphs and their nodes.

use cuwhy_cuda::effect::GraphChange;
use cuwhy_cuda::{Error, Executable, Graph, Invocation, Node, Out};
use zerocopy::IntoBytes;

use super::refusal::{Result, unsupported_call};
use super::serving::Serving;
use super::state::GraphNode;
use super::work::StreamWork;

impl Serving<'_> {
    pub(super) fn nodes_of(&mut self, graph: Graph) -> Result<&mut Vec<GraphNode>> {
        let nodes = self.context().graphs.get_mut(&graph);
        Ok(nodes.ok_or(Error::InvalidValue)?)
    }

    fn executable_nodes(&mut self, executable: Executable) -> Result<&mut Vec<GraphNode>> {
        let nodes = self.context().executables.get_mut(&executable);
        Ok(nodes.ok_or(Error::InvalidValue)?)
    }

    /// What one launch of it does.
    pub(super) fn work_of(&mut self, executable: Executable) -> Result<Vec<StreamWork>> {
        let nodes = self.executable_nodes(executable)?;
        let mut all: Vec<_> = nodes.iter().flat_map(|node| node.work.clone()).collect();
        for work in &mut all {
            if let StreamWork::Launch(launch) = work {
                launch.is_from_graph = true;
            }
        }
        Ok(all)
    }

    pub(super) fn add_node(&mut self, graph: Graph, work: Vec<StreamWork>) -> Result<Node> {
        let handle = Node(self.new_handle());
        self.nodes_of(graph)?.push(GraphNode { handle, work });
        Ok(handle)
    }

    /// With no executable graph, in the node's own graph.
    pub(super) fn replace_node(
        &mut self,
        executable: Option<Executable>,
        handle: Node,
        work: Vec<StreamWork>,
    ) -> Result {
        let is_it = |node: &&mut GraphNode| node.handle == handle;
        let node = match executable {
            Some(executable) => self.executable_nodes(executable)?.iter_mut().find(is_it),
            None => self.context().graphs.values_mut().flatten().find(is_it),
        };
        node.ok_or(Error::InvalidValue)?.work = work;
        Ok(())
    }

    pub(super) fn change_graph(&mut self, change: GraphChange, call: &Invocation) -> Result {
        match change {
            GraphChange::Update {
                executable,
                graph,
                result,
            } => self.update(call.get(executable), call.get(graph), call.get(result)),
            _ => Err(unsupported_call(call)),
        }
    }

    fn update(&mut self, executable: Executable, graph: Graph, result: Out<u32>) -> Result {
        const UPDATED: u32 = 0;
        const TOPOLOGY_CHANGED: u32 = 2;
        const NODE_TYPE_CHANGED: u32 = 3;
        let new_nodes = self.nodes_of(graph)?.clone();
        let old_nodes = self.executable_nodes(executable)?;
        if old_nodes.len() != new_nodes.len() {
            self.put(result, TOPOLOGY_CHANGED)?;
            return Err(Error::GraphExecUpdateFailure.into());
        }
        let kind_of = |node: &GraphNode| node.work.last().map(std::mem::discriminant);
        if !old_nodes
            .iter()
            .map(kind_of)
            .eq(new_nodes.iter().map(kind_of))
        {
            self.put(result, NODE_TYPE_CHANGED)?;
            return Err(Error::GraphExecUpdateFailure.into());
        }
        for (old, new) in old_nodes.iter_mut().zip(new_nodes) {
            old.work = new.work;
        }
        self.put(result, UPDATED)
    }

    /// With no array, it only counts them.
    pub(super) fn list_nodes(&mut self, graph: Graph, array: Out<Node>, count: Out<u64>) -> Result {
        let mut handles: Vec<_> = self
            .nodes_of(graph)?
            .iter()
            .map(|node| node.handle)
            .collect();
        if !array.address.is_null() {
            handles.truncate(count.read(self)? as usize);
            self.put_bytes(array.address, handles.as_bytes())?;
        }
        self.put(count, handles.len() as u64)
    }
}
