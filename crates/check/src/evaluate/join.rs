//! Where paths meet, only what holds on both is kept.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::*;

struct Join<'e, 'a> {
    evaluator: &'e mut Evaluator<'a>,
    /// At the head of a loop, where knowledge may only shrink.
    widens: bool,
    /// The objects that a pointer which is no longer known may reach.
    lost: Vec<Id>,
}

impl Evaluator<'_> {
    pub(super) fn join(&mut self, other: State) {
        self.meet(other, false);
    }

    pub(super) fn join_all(&mut self, others: Vec<State>) {
        for other in others {
            self.join(other);
        }
    }

    pub(super) fn widen(&mut self, other: State) {
        self.meet(other, true);
    }

    fn meet(&mut self, other: State, widens: bool) {
        if self.state.is_unreachable {
            self.state = other;
            return;
        }
        if other.is_unreachable {
            return;
        }
        let own = std::mem::take(&mut self.state);
        let mut ids = BTreeSet::<Id>::new();
        ids.extend(own.contents.keys());
        ids.extend(other.contents.keys());
        self.steps += ids.len() as u64 / 4;
        let mut join = Join {
            evaluator: self,
            widens,
            lost: Vec::new(),
        };
        let mut joined = State {
            globals: own.globals.max(other.globals),
            guard: own.guard.max(other.guard),
            ..State::default()
        };
        for id in ids {
            let contents = match (own.contents.get(&id), other.contents.get(&id)) {
                (Some(a), Some(b)) if Rc::ptr_eq(a, b) => a.clone(),
                // It was made on one path only. A global is there on both.
                (Some(only), None) | (None, Some(only))
                    if join.evaluator.objects[id].initial.is_none() =>
                {
                    if widens && !own.contents.contains_key(&id) {
                        join.lost.extend(state::targets(&only.cells));
                        continue;
                    }
                    only.clone()
                }
                _ => {
                    let a = join.evaluator.contents_in(&own, id);
                    let b = join.evaluator.contents_in(&other, id);
                    join.contents(&a, &b).into()
                }
            };
            joined.contents.insert(id, contents);
        }
        joined.result = join.values(&own.result, &other.result);
        let lost = join.lost;
        self.state = joined;
        self.escape(lost);
    }
}

impl Join<'_, '_> {
    fn values(&mut self, a: &Value, b: &Value) -> Value {
        if a == b {
            return a.clone();
        }
        let is_null_or_unset =
            |value: &Value| value.constant() == Some(0) || matches!(value, Value::Unset(_));
        match (a, b) {
            (Value::Record(a), Value::Record(b)) => {
                Value::Record(self.cells([a, b], [false; 2]).into())
            }
            (Value::Pointer(a), Value::Pointer(b)) => self.pointers(a, b),
            (Value::Pointer(pointer), other) | (other, Value::Pointer(pointer))
                if !self.widens && is_null_or_unset(other) =>
            {
                Value::Pointer(TrackedPointer {
                    may_be_null: true,
                    ..pointer.clone()
                })
            }
            _ => {
                self.lost.extend(a.targets());
                self.lost.extend(b.targets());
                Value::Unknown
            }
        }
    }

    fn pointers(&mut self, a: &TrackedPointer, b: &TrackedPointer) -> Value {
        let mut object = a.object;
        if a.object != b.object {
            self.lost.extend([a.object, b.object]);
            // Of two blocks from one allocator, the kind of memory is still known.
            let first = &self.evaluator.objects[a.object];
            let second = &self.evaluator.objects[b.object];
            if !first.is_block() || first.allocator != second.allocator {
                return Value::Unknown;
            }
            if !first.is_stand_in {
                object = self.evaluator.stand_in(a.object);
            }
        }
        let offset = if a.offset == b.offset {
            a.offset.clone()
        } else {
            None
        };
        Value::Pointer(TrackedPointer {
            object,
            offset,
            may_be_null: a.may_be_null || b.may_be_null,
        })
    }

    fn cells(&mut self, sides: [&Cells; 2], are_exact: [bool; 2]) -> Cells {
        let mut offsets = BTreeSet::<u64>::new();
        for cells in sides {
            offsets.extend(cells.keys());
        }
        let mut joined = Cells::new();
        for offset in offsets {
            let (size, value) = match sides.map(|cells| cells.get(&offset)) {
                [Some((size, a)), Some((other_size, b))] if size == other_size => {
                    (*size, self.values(a, b))
                }
                [Some((size, value)), None] if are_exact[1] => {
                    (*size, self.values(value, &Value::Unset(0)))
                }
                [None, Some((size, value))] if are_exact[0] => {
                    (*size, self.values(value, &Value::Unset(0)))
                }
                unlike => {
                    let mut largest = 0;
                    for (size, value) in unlike.into_iter().flatten() {
                        largest = largest.max(*size);
                        self.lost.extend(value.targets());
                    }
                    (largest, Value::Unknown)
                }
            };
            // Only an exact object has to tell what is unknown from what is unset.
            if value != Value::Unknown || are_exact == [true; 2] {
                joined.insert(offset, (size, value));
            }
        }
        joined
    }

    fn contents(&mut self, a: &Contents, b: &Contents) -> Contents {
        let freed = if b.freed.is_some() {
            a.freed.clone()
        } else {
            None
        };
        if a.has_escaped || b.has_escaped {
            self.lost.extend(state::targets(&a.cells));
            self.lost.extend(state::targets(&b.cells));
            return Contents {
                freed,
                ..Contents::escaped()
            };
        }
        let extent = match (&a.extent, &b.extent) {
            (Some(a), Some(b)) => a.larger(b),
            _ => None,
        };
        Contents {
            cells: self.cells([&a.cells, &b.cells], [a.is_exact, b.is_exact]),
            is_exact: a.is_exact && b.is_exact,
            extent,
            holds: self.evaluator.mix(a.holds, b.holds),
            copy_of: a.copy_of.or(b.copy_of),
            freed,
            has_escaped: false,
        }
    }
}
