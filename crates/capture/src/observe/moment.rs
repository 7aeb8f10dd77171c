//! The variables and the last calls of a stopped thread, for a person to look through.

use cuwhy_debuginfo::{DebugVariable, MachineFrame, TypeShape};
use cuwhy_evidence::{Local, Memory, Moment, Place, StuckThreads};

use super::observer::Observer;

const FRAMES: usize = 8;
const VARIABLES: usize = 40;
const CALLS: usize = 32;
const STUCK_FRAMES: usize = 48;

impl Observer<'_> {
    pub(crate) fn moment(&self) -> Moment {
        let frames = self
            .frames()
            .iter()
            .filter(|frame| self.is_users_code(frame.code_address()))
            .take(FRAMES);
        let with_variables = |frame: &MachineFrame| {
            let (here, variables) = (
                self.frame_at(frame.code_address()),
                self.space.variables(frame, frame.code_address()),
            );
            // One that is declared further down holds only what was left on the stack.
            let is_declared = |it: &DebugVariable| {
                it.declared
                    .as_ref()
                    .zip(here.location.as_ref())
                    .is_none_or(|(declared, at)| declared.number <= at.line)
            };
            let own = variables
                .into_iter()
                .filter(|it| it.is_in_scope && !it.name.starts_with("__") && is_declared(it))
                .take(VARIABLES);
            let local = |it: DebugVariable| Local {
                value: self.value(frame, &it),
                type_name: it.of_type.name(),
                size: it.size,
                name: it.name,
            };
            let locals = own.map(local).collect();
            (here, locals)
        };
        let history = self
            .ledger
            .map(|ledger| ledger.history())
            .unwrap_or_default();
        Moment {
            frames: frames.map(with_variables).collect(),
            calls: history[history.len().saturating_sub(CALLS)..]
                .iter()
                .map(|it| self.past_call(it))
                .collect(),
        }
    }

    fn value(&self, frame: &MachineFrame, variable: &DebugVariable) -> Option<String> {
        let (of_type, size) = (
            variable.of_type,
            variable.size.filter(|size| (1..=8).contains(size))?,
        );
        let unused = 64 - 8 * size as u32;
        let bits = variable.home?.bits(frame, self.memory, Some(size))? << unused;
        Some(match (of_type.shape(), size) {
            (TypeShape::Pointer(_), _) if bits == 0 => "NULL".into(),
            (TypeShape::Pointer(_), _) => {
                format!("{bits:#x}{}", self.target(bits).unwrap_or_default())
            }
            (TypeShape::Number, 4) if of_type.is_float() => {
                format!("{:?}", f32::from_bits((bits >> 32) as u32))
            }
            (TypeShape::Number, _) if of_type.is_float() => format!("{:?}", f64::from_bits(bits)),
            (TypeShape::Number, _) if of_type.is_signed() => (bits as i64 >> unused).to_string(),
            (TypeShape::Number, _) => (bits >> unused).to_string(),
            _ => return None,
        })
    }

    fn target(&self, address: u64) -> Option<String> {
        let Place::Block { block, .. } = self.place_of_range(address) else {
            return None;
        };
        let memory = match block.memory {
            Memory::Heap => "host",
            Memory::Device => "GPU",
            Memory::Pinned => "pinned",
            Memory::Managed => "managed",
        };
        Some(format!(
            ", in {} bytes of {}{memory} memory",
            block.size,
            if block.freed.is_some() {
                "released "
            } else {
                ""
            }
        ))
    }

    pub(crate) fn stuck(&self) -> StuckThreads {
        self.note_missing_lines();
        let mut stack = self.current_stack(0);
        stack.0.truncate(STUCK_FRAMES);
        StuckThreads {
            count: 1,
            stack,
            call: self
                .current_call()
                .map(|it| self.past_call(&it.call).function),
        }
    }
}
