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
        self.objects.push(TrackedObject { guard, ..object });
        self.state
            .contents
            .insert(self.objects.len() - 1, contents.into());
        self.objects.len() - 1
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
        let object = &self.objects[id];
        state
            .contents
            .get(&id)
            .cloned()
            .unwrap_or_else(|| match (&object.initial, state.globals) {
                (Some(initial), _) if object.is_constant || initial.has_escaped => initial.clone(),
                (Some(initial), Globals::AsAtTheStart) => initial.clone(),
                (Some(_), Globals::Changed) => Contents::unknown().into(),
                _ => Contents::escaped().into(),
            })
    }

    pub(crate) fn contents(&self, id: Id) -> Rc<Contents> {
        self.contents_in(&self.state, id)
    }

    pub(crate) fn contents_mut(&mut self, id: Id) -> &mut Contents {
        if !self.state.contents.contains_key(&id) {
            self.state.contents.insert(id, self.contents(id));
        }
        Rc::make_mut(
            self.state
                .contents
                .entry(id)
                .or_insert_with(|| Contents::escaped().into()),
        )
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
        let is_global =
            |id: &Id| self.objects[*id].initial.is_some() && !self.objects[*id].is_constant;
        let globals: Vec<_> = self
            .state
            .contents
            .keys()
            .copied()
            .filter(is_global)
            .collect();
        for id in globals {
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
        let (id, size) = (pointer.object, of_type.size());
        let (contents, offset, is_shared) = (
            self.contents(id),
            pointer.fixed_offset(),
            self.is_shared_by_threads(id),
        );
        let is_settled = !is_shared
            || self.objects[id].is_constant
            || self.thread.as_ref().is_some_and(|it| it.pass != Pass::Any);
        if is_shared && contents.copy_of.is_some() {
            self.confirm_upload(id);
        }
        let touched = offset.map(|start| overlapping(&contents.cells, start, size));
        let is_record = matches!(of_type, Type::Record(_));
        match offset.zip(touched.as_deref()) {
            Some((start, touched)) if is_record => {
                let is_inside = |(offset, (length, _)): (&u64, &(u64, Value))| {
                    *offset >= start && offset - start + length <= size
                };
                let inside = touched
                    .iter()
                    .filter_map(|it| contents.cells.get_key_value(it))
                    .filter(|it| is_inside(*it));
                let known =
                    inside.filter(|(_, (_, value))| is_settled || value.pointer().is_some());
                return Value::Record(Rc::new(
                    known
                        .map(|(offset, cell)| (offset - start, cell.clone()))
                        .collect(),
                ));
            }
            Some((start, &[only])) if only == start && contents.cells[&only].0 == size => {
                match &contents.cells[&only].1 {
                    Value::Unknown => {}
                    Value::Float(_) if !matches!(of_type, Type::Float(_)) => {
                        return self.unknown(of_type);
                    }
                    Value::Number(..) if matches!(of_type, Type::Float(_)) => {
                        return Value::Unknown;
                    }
                    value if is_settled || value.pointer().is_some() => {
                        return self.convert(value.clone(), of_type);
                    }
                    _ => return self.unknown(of_type),
                }
            }
            Some((_, [])) if contents.is_exact => return Value::Unset(id),
            _ => {}
        }
        if !is_record
            && (self.is_beyond_what_is_set(pointer, &contents, of_type)
                || of_type == Type::Pointer && contents.holds == Holds::Numbers)
        {
            return Value::Unset(id);
        }
        if offset.is_none() && (is_record || size == 8 && !matches!(of_type, Type::Float(_))) {
            self.escape(state::targets(&contents.cells));
        }
        let value = match contents.holds {
            Holds::Rows(like) if of_type == Type::Pointer => Value::start_of(self.stand_in(like)),
            _ => self.unknown(of_type),
        };
        // The next read is to give the same symbol.
        let is_free = touched.is_some_and(|it| {
            it.iter()
                .all(|at| contents.cells[at] == (size, Value::Unknown))
        });
        if let Some(offset) = offset
            && is_free
            && value.number().is_some()
            && !is_shared
            && !contents.has_escaped
            && contents.cells.len() < CELL_LIMIT
        {
            self.contents_mut(id)
                .cells
                .insert(offset, (size, value.clone()));
        }
        value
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
        let last = pointer
            .offset
            .as_ref()
            .and_then(|offset| self.extreme(offset, true));
        extent.is_zero()
            || of_type != Type::Pointer
                && self.is_sure(pointer.object)
                && last.is_some_and(|last| (&last + 1).exceeds(extent))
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
                    || self.objects[*id].is_block() && *id == pointer.object =>
            {
                [(0, (size, Value::Unknown))].into()
            }
            _ => [(0, (size, value.clone()))].into(),
        };
        self.write_cells(
            pointer,
            Some(&size.into()),
            cells,
            holds,
            !matches!(of_type, Type::Record(_)),
        );
    }

    /// With no length, any part from there on may be written. `is_whole` says that the cells cover the length.
    pub(crate) fn write_cells(
        &mut self,
        to: &TrackedPointer,
        length: Option<&Number>,
        cells: Cells,
        holds: Holds,
        is_whole: bool,
    ) {
        let (id, is_shared) = (to.object, self.is_shared_by_threads(to.object));
        self.retract_upload(id);
        self.objects[id].was_written = true;
        self.objects[id].filled_by = None;
        let end = match (&to.offset, length) {
            (Some(start), Some(length)) if !is_shared => self.extreme(&(start + length), true),
            _ => None,
        };
        let (holds, size) = (
            self.mix(self.contents(id).holds, holds),
            length.and_then(Number::unsigned),
        );
        let contents = self.contents_mut(id);
        if contents.has_escaped {
            return self.escape(state::targets(&cells));
        }
        contents.extent = contents
            .extent
            .as_ref()
            .zip(end)
            .and_then(|(extent, end)| extent.larger(&end));
        contents.holds = holds;
        let has_room = contents.cells.len() + cells.len() <= CELL_LIMIT;
        let start = if has_room { to.fixed_offset() } else { None };
        let old = overlapping(
            &contents.cells,
            start.unwrap_or(0),
            start.and(size).unwrap_or(u64::MAX),
        );
        let old: Cells = old
            .iter()
            .filter_map(|offset| contents.cells.remove_entry(offset))
            .collect();
        match (start, size) {
            (Some(start), Some(size)) if !is_shared => {
                contents.is_exact &= is_whole
                    && old
                        .iter()
                        .all(|(&offset, cell)| (offset, cell.0) == (start, size));
                let is_exact = contents.is_exact;
                let kept = cells
                    .into_iter()
                    .filter(|(_, cell)| is_exact || cell.1 != Value::Unknown);
                contents
                    .cells
                    .extend(kept.map(|(offset, cell)| (start.saturating_add(offset), cell)));
            }
            _ => {
                contents.is_exact = false;
                self.escape([old, cells].iter().flat_map(state::targets).collect());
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

fn overlapping(cells: &Cells, start: u64, size: u64) -> Vec<u64> {
    let near = cells.range(start.saturating_sub(16)..start.saturating_add(size));
    near.filter(|(offset, (length, _))| offset.saturating_add(*length) > start)
        .map(|(&offset, _)| offset)
        .collect()
}
