//! Describes an access of the CPU's that has left its memory, and has done no harm so far.

use cuwhy_cuda::Bytes;
use cuwhy_debuginfo::x86_64::ValueName;
use cuwhy_debuginfo::{DebugVariable, MachineFrame};
use cuwhy_evidence::{Access, Place, Storage, StrayAccess, Trail};
use cuwhy_trail::{PointersPast, Stray, StrayHome, StrayMaker};

use super::frames::name_as_written;
use super::observer::Observer;
use super::places::elements;

/// A vector's name is looked for in so many of the user's frames.
const NAMING_FRAMES: usize = 3;

impl Observer<'_> {
    /// `None` if its variable is not what the look-ahead took it to be.
    pub(crate) fn stray_access(&self, stray: &Stray) -> Option<StrayAccess> {
        let (home, start) = match &stray.home {
            StrayHome::Block(entry) => {
                let block = self.block(*entry)?;
                (
                    Place::Block {
                        block,
                        offset: Bytes::ZERO,
                    },
                    entry.start.0,
                )
            }
            StrayHome::Variable(range) => {
                let place = self.place(range.start);
                let Place::Variable {
                    variable,
                    offset: Bytes::ZERO,
                } = &place
                else {
                    return None;
                };
                let may_be_indexed =
                    variable.storage == Storage::Stack || variable.elements.is_some();
                if variable.size != Some(Bytes(range.end - range.start)) || !may_be_indexed {
                    return None;
                }
                (place, range.start)
            }
        };
        self.note_missing_lines();
        let is_in_a_callee =
            matches!(stray.maker, StrayMaker::Call(..)) && self.tracer().callee(1).is_some();
        let stack = self.current_stack(is_in_a_callee.into());
        Some(StrayAccess {
            sequence: self.ledger?.totals().calls,
            access: if stray.is_write {
                Access::Write
            } else {
                Access::Read
            },
            function: match &stray.maker {
                StrayMaker::Call(function, _) => Some(name_as_written(function, &stack)),
                StrayMaker::Instruction(_) => None,
            },
            stack,
            home,
            offset: stray.address.wrapping_sub(start) as i64,
            length: Bytes(stray.length),
            used_by_vector: stray.vector.map(|vector| Bytes(vector.used_bytes)),
            pointer: None,
            pointee: None,
            trail: Trail::default(),
        })
    }

    pub(crate) fn name_pointer(&self, access: &mut StrayAccess, past: PointersPast) {
        let of_container = || self.name_of_container(past.read_by_library_at?);
        if let Some(name) = past.name.or_else(of_container) {
            access.pointee = name.of_type.pointee().and_then(elements);
            access.pointer = Some(name.text);
        }
    }

    /// Of the user's object that keeps a pointer at this address, with that pointer's type.
    fn name_of_container(&self, address: u64) -> Option<ValueName> {
        let mut frames = self.users_frames().take(NAMING_FRAMES);
        let mut name = frames.find_map(|frame| {
            let variables = self.space.variables(frame, frame.code_address());
            let mut in_scope = variables
                .iter()
                .filter(|variable| variable.is_in_scope && !variable.name.starts_with("__"));
            in_scope.find_map(|variable| self.name_within(variable, frame, address))
        })?;
        // What follows is the library's own.
        name.text.truncate(name.text.find("_M_")?);
        name.text
            .truncate(name.text.trim_end_matches(['.', '-', '>']).len());
        (!name.text.is_empty()).then_some(name)
    }

    /// In the variable, or in the one object that it points to.
    fn name_within(
        &self,
        variable: &DebugVariable,
        frame: &MachineFrame,
        address: u64,
    ) -> Option<ValueName> {
        if let Some(offset) = variable.offset_of(address) {
            return ValueName::part_of(variable, offset);
        }
        let size = variable.of_type.pointee()?.size()?;
        let object = variable.home?.bits(frame, self.memory, Some(8))?;
        let offset = address
            .checked_sub(object)
            .filter(|&offset| offset < size)?;
        ValueName::part_of(variable, 0)?.target(Some(offset))
    }
}
