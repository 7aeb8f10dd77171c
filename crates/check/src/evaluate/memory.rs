//! Reads and writes of objects. Nothing here judges an access.

use std::rc::Rc;

use super::*;
use crate::ir::{StorageClass, Type};

/// An object with more known values than this forgets them.
const CELL_LIMIT: usize = 128;

impl Evaluator<'_> {
    pub(crate) fn create(&mut self, object: TrackedObject, contents: Contents) -> Id {
        let guard = if self.loops.is_empty() && self.thread.is_none() {
            self.state.guard
        } else {
            0
        };
        let id = self.objects.len();
        self.objects.push(TrackedObject { guard, ..object });
        self.state.contents.insert(id, contents.into());
        id
    }

    pub(crate) fn stand_in(&mut self, like: Id) -> Id {
        self.objects.push(TrackedObject {
            size: None,
            is_stand_in: true,
            replaced: None,
            ..self.objects[like].clone()
        });
        self.objects.len() - 1
    }

    pub(super) fn contents_in(&self, state: &State, id: Id) -> Rc<Contents> {
        if let Some(contents) = state.contents.get(&id) {
            return contents.clone();
        }
        let object = &self.objects[id];
        let Some(initial) = &object.initial else {
            return Contents::escaped().into();
        };
        if object.is_constant || initial.has_escaped {
            return initial.clone();
        }
        match state.globals {
            Globals::AsAtTheStart => initial.clone(),
            Globals::Changed => Contents::unknown().into(),
            Globals::Shared => Contents::escaped().into(),
        }
    }

    pub(crate) fn contents(&self, id: Id) -> Rc<Contents> {
        self.contents_in(&self.state, id)
    }

    pub(crate) fn contents_mut(&mut self, id: Id) -> &mut Contents {
        let current = self.contents(id);
        let shared = self.state.contents.entry(id).or_insert(current);
        Rc::make_mut(shared)
    }

    pub(super) fn mix(&self, a: Holds, b: Holds) -> Holds {
        match (a, b) {
            (Holds::Nothing, only) | (only, Holds::Nothing) => only,
            (Holds::Rows(x), Holds::Rows(y))
                if self.objects[x].allocator == self.objects[y].allocator =>
            {
                a
            }
            (Holds::Numbers, Holds::Numbers) => a,
            _ => Holds::Anything,
        }
    }

    /// From now on, code that is not followed can reach these, and all that they point to.
    pub(crate) fn escape(&mut self, mut ids: Vec<Id>) {
        while let Some(id) = ids.pop() {
            let contents = self.contents(id);
            if !contents.has_escaped && !self.objects[id].is_constant {
                self.retract_upload(id);
                self.objects[id].was_used = true;
                ids.extend(state::targets(&contents.cells));
                *self.contents_mut(id) = Contents {
                    freed: contents.freed.clone(),
                    ..Contents::escaped()
                };
            }
        }
    }

    pub(crate) fn escape_all(&mut self, values: &[Value]) {
        self.escape(values.iter().flat_map(Value::targets).collect());
    }

    /// Code that is not followed has run.
    pub(crate) fn change_globals(&mut self, how: Globals) {
        self.state.globals = self.state.globals.max(how);
        let known: Vec<Id> = self.state.contents.keys().copied().collect();
        for id in known {
            let is_global = self.objects[id].initial.is_some();
            if !is_global || self.objects[id].is_constant {
                continue;
            }
            let contents = self.contents(id);
            self.escape(state::targets(&contents.cells));
            if !contents.has_escaped {
                self.state.contents.remove(&id);
            }
        }
    }

    /// Whether anything but this object holds a pointer to a block.
    pub(crate) fn is_held_elsewhere(&mut self, block: Id, holders: &[Id]) -> bool {
        self.steps += self.state.contents.len() as u64;
        let holds = |(id, contents): (&Id, &Rc<Contents>)| {
            !holders.contains(id) && state::targets(&contents.cells).contains(&block)
        };
        self.contents(block).has_escaped
            || self.state.contents.iter().any(holds)
            || self.state.result.targets().contains(&block)
    }

    /// In a kernel, whether other threads can write it.
    pub(crate) fn is_shared_by_threads(&self, id: Id) -> bool {
        self.thread.as_ref().is_some_and(|thread| {
            id < thread.first_object || self.objects[id].storage != StorageClass::Stack
        })
    }

    pub(crate) fn read(&mut self, address: &Value, of_type: Type) -> Value {
        let Some(pointer) = address.pointer() else {
            return self.unknown(of_type);
        };
        let id = pointer.object;
        let size = of_type.size();
        let offset = pointer.fixed_offset();
        let contents = self.contents(id);
        if self.is_shared_by_threads(id) && contents.copy_of.is_some() {
            self.confirm_upload(id);
        }
        if let Some(start) = offset
            && let Some(value) = self.read_cells(id, &contents, start, of_type)
        {
            return value;
        }

        let is_record = matches!(of_type, Type::Record(_));
        let is_missing_pointer = of_type == Type::Pointer && contents.holds == Holds::Numbers;
        if !is_record
            && (is_missing_pointer || self.is_beyond_what_is_set(pointer, &contents, of_type))
        {
            return Value::Unset(id);
        }
        // From a place that is not known, it may be a copy of any pointer in the object.
        let may_hold_pointer = is_record || (size == 8 && !matches!(of_type, Type::Float(_)));
        if offset.is_none() && may_hold_pointer {
            self.escape(state::targets(&contents.cells));
        }
        let value = match contents.holds {
            Holds::Rows(like) if of_type == Type::Pointer => Value::start_of(self.stand_in(like)),
            _ => self.unknown(of_type),
        };
        // The next read is to give the same symbol.
        if let Some(start) = offset
            && value.number().is_some()
            && !self.is_shared_by_threads(id)
            && has_free_cell(&contents, start, size)
        {
            let cell = (size, value.clone());
            self.contents_mut(id).cells.insert(start, cell);
        }
        value
    }

    /// `None` if the cells don't settle what is at that offset.
    fn read_cells(
        &mut self,
        id: Id,
        contents: &Contents,
        start: u64,
        of_type: Type,
    ) -> Option<Value> {
        let size = of_type.size();
        // A thread that stands for all can't rely on a number that another thread may change.
        let is_one_thread = self
            .thread
            .as_ref()
            .is_some_and(|thread| thread.pass != Pass::Any);
        let is_settled =
            is_one_thread || !self.is_shared_by_threads(id) || self.objects[id].is_constant;
        let is_reliable = |value: &Value| is_settled || value.pointer().is_some();
        let touched = overlapping(&contents.cells, start, size);

        if matches!(of_type, Type::Record(_)) {
            let mut members = Cells::new();
            for offset in touched {
                let (length, value) = contents.cells.get(&offset)?;
                let is_inside = offset >= start && offset - start + length <= size;
                if is_inside && is_reliable(value) {
                    members.insert(offset - start, (*length, value.clone()));
                }
            }
            return Some(Value::Record(members.into()));
        }
        if touched.is_empty() && contents.is_exact {
            return Some(Value::Unset(id));
        }
        let (length, value) = contents.cells.get(&start)?;
        if touched != [start] || *length != size {
            return None;
        }
        let wants_float = matches!(of_type, Type::Float(_));
        match value {
            Value::Unknown => None,
            Value::Float(_) if !wants_float => Some(self.unknown(of_type)),
            Value::Number(..) if wants_float => Some(Value::Unknown),
            _ if is_reliable(value) => Some(self.convert(value.clone(), of_type)),
            _ => Some(self.unknown(of_type)),
        }
    }

    fn is_beyond_what_is_set(
        &self,
        pointer: &TrackedPointer,
        contents: &Contents,
        of_type: Type,
    ) -> bool {
        let Some(extent) = &contents.extent else {
            return false;
        };
        if extent.is_zero() {
            return true;
        }
        if of_type == Type::Pointer || !self.is_sure(pointer.object) {
            return false;
        }
        let Some(offset) = &pointer.offset else {
            return false;
        };
        let last = self.extreme(offset, true);
        last.is_some_and(|last| (&last + 1).exceeds(extent))
    }

    pub(crate) fn write(&mut self, address: &Value, value: &Value, of_type: Type) {
        let Some(pointer) = address.pointer() else {
            return self.escape(value.targets());
        };
        // Adding to what is unset does not set it.
        let is_empty = self.contents(pointer.object).is_all_unset();
        if *value == Value::Unset(pointer.object) && is_empty {
            return;
        }
        let (size, holds) = match (value, of_type) {
            (Value::Pointer(target), _)
                if self.objects[target.object].is_block()
                    && target.fixed_offset() == Some(0)
                    && !target.may_be_null =>
            {
                (8, Holds::Rows(target.object))
            }
            (_, Type::Float(_) | Type::Integer { bytes: 2 | 4, .. }) => {
                (of_type.size(), Holds::Numbers)
            }
            _ => (of_type.size(), Holds::Anything),
        };
        let cells = match (value, of_type) {
            (Value::Record(cells), _) => Rc::unwrap_or_clone(cells.clone()),
            (_, Type::Record(_)) => Cells::new(),
            (Value::Unset(id), _)
                if self.objects[*id].element.is_some()
                    || (self.objects[*id].is_block() && *id == pointer.object) =>
            {
                [(0, (size, Value::Unknown))].into()
            }
            _ => [(0, (size, value.clone()))].into(),
        };
        let is_whole = !matches!(of_type, Type::Record(_));
        self.write_cells(pointer, Some(&size.into()), cells, holds, is_whole);
    }

    /// With no length, any part from there on may be written. `is_whole` says that the cells cover
    /// the length.
    pub(crate) fn write_cells(
        &mut self,
        to: &TrackedPointer,
        length: Option<&Number>,
        cells: Cells,
        holds: Holds,
        is_whole: bool,
    ) {
        let id = to.object;
        let is_shared = self.is_shared_by_threads(id);
        self.retract_upload(id);
        self.objects[id].was_written = true;
        self.objects[id].filled_by = None;
        let end = match (&to.offset, length) {
            (Some(start), Some(length)) if !is_shared => self.extreme(&(start + length), true),
            _ => None,
        };
        let holds = self.mix(self.contents(id).holds, holds);
        let size = length.and_then(Number::unsigned);
        let contents = self.contents_mut(id);
        if contents.has_escaped {
            return self.escape(state::targets(&cells));
        }
        contents.extent = match (&contents.extent, &end) {
            (Some(extent), Some(end)) => extent.larger(end),
            _ => None,
        };
        contents.holds = holds;
        let has_room = contents.cells.len() + cells.len() <= CELL_LIMIT;
        let start = if has_room { to.fixed_offset() } else { None };
        let touched = match start {
            Some(start) => overlapping(&contents.cells, start, size.unwrap_or(u64::MAX)),
            None => overlapping(&contents.cells, 0, u64::MAX),
        };
        let mut old = Cells::new();
        for offset in touched {
            if let Some(cell) = contents.cells.remove(&offset) {
                old.insert(offset, cell);
            }
        }
        match (start, size) {
            (Some(start), Some(size)) if !is_shared => {
                // What is left of a cell that is partly overwritten is set, but is in no cell.
                let replaces_whole_cells = old
                    .iter()
                    .all(|(&offset, &(length, _))| offset == start && length == size);
                contents.is_exact &= is_whole && replaces_whole_cells;
                for (offset, (length, value)) in cells {
                    if contents.is_exact || value != Value::Unknown {
                        contents
                            .cells
                            .insert(start.saturating_add(offset), (length, value));
                    }
                }
            }
            _ => {
                contents.is_exact = false;
                let mut lost = state::targets(&old);
                lost.extend(state::targets(&cells));
                self.escape(lost);
            }
        }
    }

    /// A library has read and written it, and keeps no pointer to it.
    pub(crate) fn scribble(&mut self, to: &TrackedPointer, length: Option<&Number>) {
        if !self.objects[to.object].is_constant {
            self.objects[to.object].was_used = true;
            self.write_cells(to, length, Cells::new(), Holds::Anything, false);
        }
    }
}

/// The offsets of the cells that have a byte in the range.
fn overlapping(cells: &Cells, start: u64, size: u64) -> Vec<u64> {
    const LARGEST_CELL: u64 = 16;
    let near = start.saturating_sub(LARGEST_CELL)..start.saturating_add(size);
    let mut offsets = Vec::new();
    for (&offset, (length, _)) in cells.range(near) {
        if offset.saturating_add(*length) > start {
            offsets.push(offset);
        }
    }
    offsets
}

/// Whether a value can be noted there without the loss of any other.
fn has_free_cell(contents: &Contents, start: u64, size: u64) -> bool {
    if contents.has_escaped || contents.cells.len() >= CELL_LIMIT {
        return false;
    }
    let blank = (size, Value::Unknown);
    let touched = overlapping(&contents.cells, start, size);
    touched
        .iter()
        .all(|offset| contents.cells.get(offset) == Some(&blank))
}
