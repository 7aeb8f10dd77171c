//! The variables and the last calls of a stopped thread, for a person to look through.

use cuwhy_debuginfo::{DebugType, DebugVariable, Home, MachineFrame};
use cuwhy_evidence::{Call, Frame, Local, Moment, StuckThreads};

use super::observer::Observer;
use super::variables::VariableReader;
use crate::analysis::Analysis;

const FRAMES: usize = 8;
const VARIABLES: usize = 40;
const CALLS: usize = 32;
const STUCK_FRAMES: usize = 48;

impl Observer<'_> {
    pub(crate) fn moment(&self) -> Moment {
        let mut frames = Vec::new();
        for frame in self.users_frames().take(FRAMES) {
            let here = self.frame_at(frame.code_address());
            let locals = self.attempt(Analysis::Variables, || self.locals(frame, &here));
            frames.push((here, locals));
        }
        Moment {
            frames,
            calls: self.recent_calls(CALLS),
        }
    }

    /// Oldest first.
    pub(super) fn recent_calls(&self, count: usize) -> Vec<Call> {
        let Some(ledger) = self.ledger else {
            return Vec::new();
        };
        self.attempt(Analysis::History, || {
            let history = ledger.history();
            let recent = &history[history.len().saturating_sub(count)..];
            recent.iter().map(|call| self.past_call(call)).collect()
        })
    }

    fn locals(&self, frame: &MachineFrame, here: &Frame) -> Vec<Local> {
        // One that is declared further down holds only what was left on the stack.
        let is_declared = |variable: &DebugVariable| match (&variable.declared, &here.location) {
            (Some(declared), Some(now)) => declared.number <= now.line,
            _ => true,
        };
        let mut variables = self.space.variables(frame, frame.code_address());
        variables.retain(|variable| {
            variable.is_in_scope && !variable.name.starts_with("__") && is_declared(variable)
        });
        variables.truncate(VARIABLES);
        let locals = variables
            .into_iter()
            .map(|variable| self.local(frame, variable));
        locals.collect()
    }

    fn local(&self, frame: &MachineFrame, variable: DebugVariable) -> Local {
        let DebugVariable {
            name,
            of_type,
            size,
            home,
            ..
        } = variable;
        let value = match home {
            Some(Home::Memory(address)) if self.is_unset(frame, of_type, address) => {
                Some("not yet set".into())
            }
            Some(Home::Memory(address)) => {
                return VariableReader::new(self, self.memory).read(name, of_type, address, size);
            }
            Some(home) => home
                .bits(frame, self.memory, size)
                .and_then(|bits| self.scalar(of_type, bits)),
            None => None,
        };
        Local {
            name,
            type_name: of_type.name(),
            size,
            value,
            parts: Vec::new(),
        }
    }

    /// An array is set through an index, which the machine code alone does not show.
    fn is_unset(&self, frame: &MachineFrame, of_type: DebugType, address: u64) -> bool {
        let depth = self
            .frames()
            .iter()
            .position(|other| std::ptr::eq(other, frame));
        let (Some(depth), Some(size)) = (depth, of_type.size()) else {
            return false;
        };
        !of_type.holds_an_array()
            && self
                .tracer()
                .is_untouched(depth, address..address.saturating_add(size))
    }

    pub(crate) fn stuck(&self) -> StuckThreads {
        self.note_missing_lines();
        let mut stack = self.current_stack(0);
        stack.0.truncate(STUCK_FRAMES);
        let call = self.current_call();
        StuckThreads {
            count: 1,
            stack,
            call: call.map(|current| self.past_call(&current.call).function),
        }
    }
}
