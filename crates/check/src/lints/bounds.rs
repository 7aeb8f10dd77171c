//! Accesses and copies that leave their object, and which line is to blame.

use cuwhy_rules::{Draft, Picture, Repair, Severity, number, plural};

use super::{Access, TIMES_ELEMENT, bytes, triple};
use crate::evaluate::{Evaluator, Id, Number, Pass, Pointer};
use crate::ir::*;

/// In bytes from the start of the object.
pub(super) enum Overrun {
    StartsAt(Number),
    EndsAt(Number),
}

impl Evaluator<'_> {
    pub(super) fn overrun(&self, pointer: &Pointer, length: &Number) -> Option<Overrun> {
        let offset = pointer
            .offset
            .as_ref()
            .filter(|_| self.is_sure(pointer.object) && !length.is_zero())?;
        let is_negative = |it: &Number| {
            it.constant()
                .or_else(|| self.presumed_sign(it))
                .is_some_and(|it| it < 0)
        };
        if let Some(start) = self.extreme(offset, false).filter(is_negative) {
            return Some(Overrun::StartsAt(start));
        }
        // That the sizes are large has only been presumed.
        self.thread
            .as_ref()
            .is_none_or(|it| it.pass != Pass::First || it.sizes.is_empty())
            .then_some(())?;
        let size = self.extreme(self.objects[pointer.object].size.as_ref()?, true)?;
        self.extreme(&(offset + length), true)
            .filter(|end| end.exceeds(&size))
            .map(Overrun::EndsAt)
    }

    pub(super) fn overrun_picture(
        &self,
        id: Id,
        overrun: &Overrun,
        length: &Number,
        element: u64,
    ) -> Option<Picture> {
        let start = match overrun {
            Overrun::StartsAt(start) => start.constant()?,
            Overrun::EndsAt(end) => (end - length).constant()?,
        };
        let object = &self.objects[id];
        Some(Picture::Buffer {
            name: object.name.to_string(),
            size: object.size.as_ref()?.unsigned()?,
            start: start.try_into().ok()?,
            length: length.unsigned()?,
            element,
        })
    }

    /// If a block's size is the number of its elements, blames its allocation.
    pub(super) fn counted_in_elements(
        &self,
        draft: &Draft,
        id: Id,
        element: &Element,
        end: &Number,
    ) -> Option<Draft> {
        let object = &self.objects[id];
        let meant = object
            .size
            .as_ref()
            .filter(|_| !object.is_sized_in_bytes && element.size > 1)?
            * i128::from(element.size);
        let is_far = end.exceeds(&(object.size.as_ref()? + i128::from(element.size)));
        (object.is_block() && (*end == meant || is_far && (&meant - end).is_never_negative())).then(
            || {
                self.mark_origin(draft.clone(), id)
                    .note(format!(
                        "`{}` counts bytes, and each `{}` takes {}",
                        object.allocator, element.name, element.size
                    ))
                    .help(TIMES_ELEMENT)
                    .repair(Repair::ToBytes {
                        function: object.allocator.to_string(),
                        element: element.name.to_string(),
                    })
            },
        )
    }

    /// Returns whether it is in bounds, as far as is known. A copy is judged as a whole elsewhere.
    pub(super) fn check_bounds(&mut self, pointer: &Pointer, access: &Access) -> bool {
        let length = access.length.as_ref().filter(|_| access.by.is_none());
        let Some((overrun, length)) = length.and_then(|it| Some((self.overrun(pointer, it)?, it)))
        else {
            return true;
        };
        let id = pointer.object;
        let element = indexed(access.address).cloned().unwrap_or(Element {
            name: "element".into(),
            size: length.unsigned().unwrap_or(1).max(1),
        });
        let in_elements = |bytes: &Number| Some(bytes.constant()?.div_euclid(element.size.into()));
        let index = match &overrun {
            Overrun::StartsAt(start) => in_elements(start),
            Overrun::EndsAt(end) => in_elements(&(end + -1)),
        };
        let count = self.objects[id].size.as_ref().and_then(in_elements);
        let what = match (index, count, &overrun) {
            (Some(index), Some(count), _) => {
                format!(
                    "element {} of {}, which has {}",
                    number(index),
                    self.title(id),
                    number(count)
                )
            }
            (Some(index), ..) => format!("element {} of {}", number(index), self.title(id)),
            (_, _, Overrun::StartsAt(_)) => format!("before the start of {}", self.title(id)),
            _ => format!("past the end of {}", self.title(id)),
        };
        let draft = match &self.thread {
            Some(thread) => {
                let who = match (
                    triple(&thread.coordinates[0]),
                    triple(&thread.coordinates[1]),
                ) {
                    (Some(thread), Some(block)) => format!("thread {thread} of block {block}"),
                    _ => "a thread of the last block".into(),
                };
                Draft::new(
                    "kernel-out-of-bounds",
                    format!(
                        "in `{}`, {who} {} {what}",
                        thread.kernel.name,
                        access.verb()
                    ),
                )
            }
            None => Draft::new(
                "host-out-of-bounds",
                format!("the CPU {} {what}", access.verb()),
            ),
        };
        let draft = self.blame(draft, pointer, &overrun, &element, access).mark(
            access.at(),
            &access.name(),
            "the access",
        );
        let is_seen = self
            .thread
            .as_ref()
            .is_none_or(|it| it.launched_at.is_some());
        let draft = self.mark_path(if is_seen {
            self.mark_origin(draft, id)
        } else {
            draft
        });
        self.report_as(
            draft.drawn(self.overrun_picture(id, &overrun, length, element.size)),
            access.at(),
            true,
            None,
        );
        false
    }

    fn blame(
        &self,
        draft: Draft,
        pointer: &Pointer,
        overrun: &Overrun,
        element: &Element,
        access: &Access,
    ) -> Draft {
        let id = pointer.object;
        let object = &self.objects[id];
        let here = |text: &str| draft.clone().mark(access.at(), &access.name(), text);
        let (Overrun::EndsAt(end), Some(size)) = (overrun, &object.size) else {
            let draft = here("the index can be negative")
                .help("test the index before it is used; the first element has nothing before it");
            return match self.thread.as_ref().is_some_and(|it| it.launched_at.is_none()) {
                true => draft.graded(Severity::Warning).note(
                    "no launch of this kernel was seen: it is right only if the pointer is into the middle of a block",
                ),
                false => draft,
            };
        };
        let excess = self
            .extreme(&(end - size), true)
            .and_then(|it| it.constant())
            .map(|it| (it - 1) / i128::from(element.size) + 1);
        if let Some(turns) = self.loops.last().map(|running| running.syntax)
            && excess == Some(1)
            && pointer
                .offset
                .as_ref()
                .is_some_and(|offset| self.is_at_a_turn_too_many(offset))
        {
            let draft = draft
                .mark(&turns.at, "<=", "this goes one turn too far")
                .help("stop before the count");
            return draft.repair(Repair::replace("<=", "<"));
        }
        let Some(thread) = &self.thread else {
            return self
                .counted_in_elements(&draft, id, element, end)
                .unwrap_or_else(|| {
                    here("the index is too large")
                        .help("keep the index below the length, or make the array larger")
                });
        };
        if let Some(at) = thread
            .launched_at
            .filter(|_| object.storage == Storage::DynamicShared)
        {
            let given = bytes(Some(size)).unwrap_or("too little".into());
            let draft = Draft {
                kind: if size.is_zero() {
                    "invalid-launch"
                } else {
                    draft.kind
                },
                ..draft
            };
            return draft
                .mark(at, "<<<", format!("this gives {given} of shared memory"))
                .help("give the size of the `extern __shared__` array, in bytes, as the third value in `<<<...>>>`");
        }
        // All the threads of a grid may be too many even for a block of the size that was meant.
        let counts = || thread.arguments.iter().filter_map(|it| it.1.number());
        if let Some(draft) = self.counted_in_elements(&draft, id, element, end) {
            return draft;
        }
        let [_, _, block, grid] = &thread.coordinates;
        let is_last_block = (&thread.coordinates[1][0] + 1) == grid[0];
        let is_tail = is_last_block
            && excess.map_or(!thread.rounded.is_empty(), |excess| {
                Some(excess) < block[0].constant()
            });
        let is_asked_for = counts().any(|count| (count * i128::from(element.size)) == *end);
        match () {
            () if !object.is_block() && !object.is_plain() || !self.is_shared_by_threads(id) => {
                self.mark_origin(draft, id).help(
                    "make the array large enough for what the kernel is given, or test the index",
                )
            }
            () if is_asked_for && excess != Some(1) => self
                .mark_origin(draft, id)
                .help("allocate as many elements as the kernel is told that there are"),
            () if is_tail => {
                let draft = here("nothing keeps the last threads from this")
                    .help("let the threads beyond the end do nothing: `if (i >= n) return;`");
                match block[0].unsigned().filter(|_| size.constant().is_none() && excess != Some(1) || !thread.rounded.is_empty()) {
                    Some(width) => draft.graded(Severity::Warning).note(format!("the grid is rounded up to whole blocks, {} wide, so this happens unless the length fills the last one", plural(width, "thread"))),
                    None => draft,
                }
            }
            () => here("the index is too large")
                .help("test the index against the length, or allocate more"),
        }
    }
}

fn indexed(mut address: &Expression) -> Option<&Element> {
    loop {
        match &*address.form {
            Form::Index { element, .. } => return Some(element),
            Form::Member { of, .. } => address = of,
            _ => return None,
        }
    }
}
