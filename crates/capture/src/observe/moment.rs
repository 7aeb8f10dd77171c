//! The variables and the last calls of a stopped thread, for a person to look through.

use cuwhy_debuginfo::{DebugVariable, MachineFrame, TypeShape};
use cuwhy_evidence::{Call, Frame, Local, Memory, Moment, Place, StuckThreads};

use super::observer::Observer;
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
        let local = |variable: DebugVariable| Local {
            value: self.value(frame, &variable),
            type_name: variable.of_type.name(),
            size: variable.size,
            name: variable.name,
        };
        variables.into_iter().map(local).collect()
    }

    /// Of a number or a pointer, as text.
    fn value(&self, frame: &MachineFrame, variable: &DebugVariable) -> Option<String> {
        let of_type = variable.of_type;
        let size = variable.size.filter(|size| (1..=8).contains(size))?;
        // A register's upper bits may hold anything, and are shifted out.
        let unused = 64 - 8 * size as u32;
        let at_the_top = variable.home?.bits(frame, self.memory, Some(size))? << unused;
        let bits = at_the_top >> unused;
        Some(match of_type.shape() {
            TypeShape::Pointer(_) => self.pointer_value(bits),
            TypeShape::Number if of_type.is_float() && size == 4 => {
                format!("{:?}", f32::from_bits(bits as u32))
            }
            TypeShape::Number if of_type.is_float() => format!("{:?}", f64::from_bits(at_the_top)),
            TypeShape::Number if of_type.is_signed() => (at_the_top as i64 >> unused).to_string(),
            TypeShape::Number => bits.to_string(),
            _ => return None,
        })
    }

    fn pointer_value(&self, address: u64) -> String {
        if address == 0 {
            return "NULL".into();
        }
        let Place::Block { block, .. } = self.place_of_range(address) else {
            return format!("{address:#x}");
        };
        let memory = match block.memory {
            Memory::Heap => "host",
            Memory::Device => "GPU",
            Memory::Pinned => "pinned",
            Memory::Managed => "managed",
        };
        let state = if block.freed.is_some() {
            "released "
        } else {
            ""
        };
        format!(
            "{address:#x}, in {} bytes of {state}{memory} memory",
            block.size.0
        )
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
