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
        if other.is_unreachable || self.state.is_unreachable {
            if self.state.is_unreachable {
                self.state = other;
            }
            return;
        }
        let own = std::mem::take(&mut self.state);
        let ids: BTreeSet<_> = own
            .contents
            .keys()
            .chain(other.contents.keys())
            .copied()
            .collect();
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
                    let [a, b] = [&own, &other].map(|state| join.evaluator.contents_in(state, id));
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
        match (a, b) {
            _ if a == b => return a.clone(),
            (Value::Record(a), Value::Record(b)) => {
                return Value::Record(self.cells([a, b], [false; 2]).into());
            }
            (Value::Pointer(first), Value::Pointer(second)) => {
                let [one, other] = [first, second].map(|it| &self.evaluator.objects[it.object]);
                let offset = if first.offset == second.offset {
                    first.offset.clone()
                } else {
                    None
                };
                let may_be_null = first.may_be_null || second.may_be_null;
                if first.object == second.object {
                    return Value::Pointer(TrackedPointer {
                        object: first.object,
                        offset,
                        may_be_null,
                    });
                }
                if one.is_block() && one.allocator == other.allocator {
                    self.lost.extend([first.object, second.object]);
                    let object = if one.is_stand_in {
                        first.object
                    } else {
                        self.evaluator.stand_in(first.object)
                    };
                    return Value::Pointer(TrackedPointer {
                        object,
                        offset,
                        may_be_null,
                    });
                }
            }
            (Value::Pointer(pointer), other) | (other, Value::Pointer(pointer))
                if !self.widens
                    && (other.constant() == Some(0) || matches!(other, Value::Unset(_))) =>
            {
                return Value::Pointer(TrackedPointer {
                    may_be_null: true,
                    ..pointer.clone()
                });
            }
            _ => {}
        }
        self.lost
            .extend([a, b].into_iter().flat_map(Value::targets));
        Value::Unknown
    }

    fn cells(&mut self, sides: [&Cells; 2], are_exact: [bool; 2]) -> Cells {
        let offsets: BTreeSet<_> = sides.iter().flat_map(|it| it.keys()).copied().collect();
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
            self.lost
                .extend([a, b].into_iter().flat_map(|it| state::targets(&it.cells)));
            return Contents {
                freed,
                ..Contents::escaped()
            };
        }
        Contents {
            cells: self.cells([&a.cells, &b.cells], [a.is_exact, b.is_exact]),
            is_exact: a.is_exact && b.is_exact,
            extent: a
                .extent
                .as_ref()
                .zip(b.extent.as_ref())
                .and_then(|(a, b)| a.larger(b)),
            holds: self.evaluator.mix(a.holds, b.holds),
            copy_of: a.copy_of.or(b.copy_of),
            freed,
            has_escaped: false,
        }
    }
}
