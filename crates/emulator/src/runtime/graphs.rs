//! Graphs. A node can depend only on earlier ones, so running them in the order in which they were added is right.

use super::copy::Rows;
use super::streams::Handle;
use super::{Call, INVALID_VALUE, Result, Step, Work, require};

type Nodes = Vec<(u64, Option<Work>)>;

impl Call<'_> {
    pub(super) fn graph(
        &mut self,
        function: &str,
        [a, b, c, d, e, f, g, h, ..]: [u64; 14],
    ) -> Option<Result> {
        let node = match function {
            "cudaGraphAddEmptyNode" => Ok(None),
            "cudaGraphAddKernelNode" => self.kernel_node(e),
            "cudaGraphAddMemcpyNode" => self.copy_volume(e),
            "cudaGraphAddMemcpyNode1D" => self.copy(Rows::new(e, 0), Rows::new(f, 0), [g, 1, 1], h),
            "cudaGraphAddMemsetNode" => self.fill_node(e),
            "cudaGraphAddHostNode" => self.get_words(e).map(|[function, data]| {
                Some(Work::Step(Step::Call {
                    function,
                    arguments: [data, 0, 0],
                }))
            }),
            _ => return self.whole_graph(function, [a, b, c, d]),
        };
        Some(
            node.and_then(|work| self.add_node(b, work))
                .and_then(|node| self.put_word(a, node)),
        )
    }

    fn whole_graph(&mut self, function: &str, [a, b, c, _]: [u64; 4]) -> Option<Result> {
        Some(match function {
            "cudaGraphCreate" => self.create(a, Handle::Graph(Vec::new())),
            "cudaGraphInstantiate" | "cudaGraphInstantiateWithFlags" | "cudaGraphClone" => self
                .nodes(b)
                .map(|nodes| nodes.clone())
                .and_then(|nodes| self.create(a, Handle::Graph(nodes))),
            "cudaGraphDestroy" | "cudaGraphExecDestroy" => {
                self.nodes(a).map(drop).and_then(|()| self.destroy(a))
            }
            "cudaGraphUpload" => self.nodes(a).map(drop),
            "cudaGraphLaunch" => self.nodes(a).map(|nodes| nodes.clone()).and_then(|nodes| {
                let replayed = |work| {
                    if let Work::Launch(launch) = work {
                        Work::Launch(launch.replayed().into())
                    } else {
                        work
                    }
                };
                self.enqueue(
                    b,
                    nodes.into_iter().filter_map(|(_, work)| work).map(replayed),
                )
            }),
            "cudaGraphGetNodes" => self.list_nodes(a, b, c),
            "cudaGraphExecUpdate" => self.update(a, b, c),
            "cudaGraphKernelNodeSetParams" | "cudaGraphExecKernelNodeSetParams" => {
                let (graph, node, parameters) = if function.contains("Exec") {
                    (Some(a), b, c)
                } else {
                    (None, a, b)
                };
                self.kernel_node(parameters)
                    .and_then(|work| self.replace_node(graph, node, work))
            }
            _ => return None,
        })
    }

    fn nodes(&mut self, graph: u64) -> Result<&mut Nodes> {
        if let Some(Handle::Graph(nodes)) = self.context().handles.get_mut(&graph) {
            Ok(nodes)
        } else {
            Err(INVALID_VALUE)
        }
    }

    pub(super) fn add_node(&mut self, graph: u64, work: Option<Work>) -> Result<u64> {
        let node = self.new_handle();
        self.nodes(graph)
            .map(|nodes| nodes.push((node, work)))
            .map(|()| node)
    }

    /// Copies share their nodes' handles, and a node's own graph is the oldest that has it.
    fn replace_node(&mut self, graph: Option<u64>, node: u64, work: Option<Work>) -> Result {
        let holds = |handle: &Handle| matches!(handle, Handle::Graph(nodes) if nodes.iter().any(|(it, _)| *it == node));
        let oldest = || {
            self.emulator
                .context
                .handles
                .iter()
                .filter(|(_, handle)| holds(handle))
                .map(|(&graph, _)| graph)
                .min()
        };
        let nodes = self.nodes(graph.or_else(oldest).ok_or(INVALID_VALUE)?)?;
        nodes
            .iter_mut()
            .find(|(it, _)| *it == node)
            .map(|(_, own)| *own = work)
            .ok_or(INVALID_VALUE)
    }

    fn kernel_node(&mut self, parameters: u64) -> Result<Option<Work>> {
        let [function, first, second, third, last, arguments] = self.get_words(parameters)?;
        let sizes = [
            first as u32,
            (first >> 32) as u32,
            second as u32,
            (second >> 32) as u32,
            third as u32,
            (third >> 32) as u32,
        ];
        let shape = super::launch::Shape::new(sizes, last & 0xffff_ffff);
        self.prepare(function, shape, arguments)
            .map(|launch| Some(Work::Launch(launch.into())))
    }

    fn fill_node(&mut self, parameters: u64) -> Result<Option<Work>> {
        let [address, pitch, value_and_size, width, height] = self.get_words(parameters)?;
        let size = value_and_size >> 32;
        require(matches!(size, 1 | 2 | 4), INVALID_VALUE)?;
        self.fill(
            Rows::new(address, pitch),
            value_and_size.to_le_bytes()[..size as usize].into(),
            [width.saturating_mul(size), height, 1],
        )
    }

    fn list_nodes(&mut self, graph: u64, output: u64, count: u64) -> Result {
        let room = if output == 0 {
            u64::MAX
        } else {
            self.get_words::<1>(count)?[0]
        };
        let handles: Vec<_> = self
            .nodes(graph)?
            .iter()
            .take(room as usize)
            .map(|(node, _)| node.to_le_bytes())
            .collect();
        self.put_optional(output, handles.as_flattened())
            .and_then(|()| self.put_word(count, handles.len() as u64))
    }

    fn update(&mut self, executable: u64, graph: u64, result: u64) -> Result {
        const TOPOLOGY_CHANGED: u32 = 2;
        let new = self.nodes(graph)?.clone();
        let old = self.nodes(executable)?;
        let fits = old.len() == new.len();
        old.iter_mut()
            .zip(new)
            .filter(|_| fits)
            .for_each(|(old, new)| old.1 = new.1);
        self.put_int(result, if fits { 0 } else { TOPOLOGY_CHANGED })
            .and(require(fits, super::Refusal::Error(910)))
    }
}
