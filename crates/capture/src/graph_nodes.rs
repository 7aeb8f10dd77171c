//! Holds back the report of a node that would overrun memory until a graph with that node is launched. A correct
//! program may add a node with any pointer, and give it the real one later.

use cuwhy_cuda::effect::{Creation, GraphChange, LaunchForm};
use cuwhy_cuda::{CallingProgram, Effect, Invocation, Node, Timing};
use cuwhy_evidence::Call;

/// Each graph call stops the program while there is a suspect, and goes through all of them.
const SUSPECT_LIMIT: usize = 64;

#[derive(Default)]
pub(crate) struct SuspectNodes(Vec<SuspectNode>);

struct SuspectNode {
    call: Call,
    /// `None` until the call has succeeded.
    node: Option<Node>,
    /// The handles of the graphs and executable graphs that have it.
    holders: Vec<u64>,
}

impl SuspectNodes {
    /// Returns whether it can be followed: there is room, and the call says which graph the node is in.
    pub(crate) fn add(&mut self, call: Call, timing: Timing) -> bool {
        if matches!(
            timing,
            Timing::ChangedNode {
                executable: None,
                ..
            }
        ) {
            return false;
        }
        // Both of a copy's ends may be too short.
        if self
            .0
            .iter()
            .any(|suspect| suspect.call.sequence == call.sequence)
        {
            return true;
        }
        let has_room = self.0.len() < SUSPECT_LIMIT;
        if has_room {
            self.0.push(SuspectNode {
                call,
                node: None,
                holders: Vec::new(),
            });
        }
        has_room
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a call that has succeeded, or a launch that is about to be made. Returns the copies that will now overrun.
    pub(crate) fn follow(
        &mut self,
        sequence: u64,
        call: &Invocation,
        program: &impl CallingProgram,
    ) -> Vec<Call> {
        if let Effect::Launch(LaunchForm::Graph(executable)) = call.effect {
            let launched = call.get(executable).0;
            let due = self
                .0
                .extract_if(.., |suspect| suspect.holders.contains(&launched));
            return due.map(|suspect| suspect.call).collect();
        }
        for suspect in &mut self.0 {
            if suspect.call.sequence == sequence {
                suspect.place(call, program);
            } else {
                suspect.follow(call, program);
            }
        }
        self.0
            .retain(|suspect| suspect.node.is_none() || !suspect.holders.is_empty());
        Vec::new()
    }
}

impl SuspectNode {
    /// `call` is the suspect one.
    fn place(&mut self, call: &Invocation, program: &impl CallingProgram) {
        match call.function.timing {
            Timing::NewNode { node, graph, .. } => {
                self.node = call.get(node).read(program).ok();
                self.holders.push(call.get(graph).0);
            }
            Timing::ChangedNode { executable, node } => {
                self.node = Some(call.get(node));
                if let Some(executable) = executable {
                    self.holders.push(call.get(executable).0);
                }
            }
            _ => {}
        }
    }

    fn follow(&mut self, call: &Invocation, program: &impl CallingProgram) {
        if let Timing::ChangedNode { node, .. } = call.function.timing {
            self.forget_if_changed(call.get(node));
        }
        match call.effect {
            Effect::Create(creation) => {
                let Ok(made) = call.get(creation.handle().argument).read(program) else {
                    return;
                };
                let source = match creation {
                    Creation::Executable { graph, .. } => Some(call.get(graph).0),
                    // A clone's nodes have other handles, so changes to them would go unseen.
                    _ => None,
                };
                self.copy_to(made, source);
            }
            Effect::Graph(GraphChange::Update {
                executable, graph, ..
            }) => {
                self.copy_to(call.get(executable).0, Some(call.get(graph).0));
            }
            Effect::Graph(GraphChange::Node(node)) => self.forget_if_changed(call.get(node)),
            _ => {}
        }
    }

    fn forget_if_changed(&mut self, changed: Node) {
        if self.node == Some(changed) {
            self.holders.clear();
        }
    }

    /// Whatever had that handle before is gone.
    fn copy_to(&mut self, handle: u64, source: Option<u64>) {
        self.holders.retain(|&holder| holder != handle);
        if source.is_some_and(|source| self.holders.contains(&source)) {
            self.holders.push(handle);
        }
    }
}
