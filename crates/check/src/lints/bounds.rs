//! Accesses that leave their object, and which line is to blame.

use cuwhy_cuda::Bytes;
use cuwhy_evidence::Location;
use cuwhy_evidence::mistakes::{BoundsCause, NoSharedMemory, OutOfBounds, Overrun, SampledThread};

use super::{SourceAccess, facts};
use crate::evaluate::{Evaluator, FollowedThread, Id, Number, Pass, Reliance, TrackedPointer};
use crate::ir::{Element, Expression, Form, StorageClass};

/// In bytes from the start of the object.
pub(super) enum Miss {
    StartsAt(Number),
    EndsAt(Number),
}

impl Evaluator<'_> {
    /// How `length` bytes at the pointer leave its object, if they surely do.
    pub(super) fn miss(&self, pointer: &TrackedPointer, length: &Number) -> Option<Miss> {
        let offset = pointer.offset.as_ref()?;
        if !self.is_sure(pointer.object) || length.is_zero() {
            return None;
        }
        if let Some(start) = self.extreme(offset, false)
            && let Some(..0) = start.constant().or_else(|| self.presumed_sign(&start))
        {
            return Some(Miss::StartsAt(start));
        }
        // That the sizes are large has only been presumed.
        if self
            .thread
            .as_ref()
            .is_some_and(|thread| thread.pass == Pass::First && !thread.sizes.is_empty())
        {
            return None;
        }
        let size = self.extreme(self.objects[pointer.object].size.as_ref()?, true)?;
        let end = self.extreme(&(offset + length), true)?;
        end.exceeds(&size).then_some(Miss::EndsAt(end))
    }

    pub(super) fn overrun(
        &self,
        id: Id,
        miss: &Miss,
        length: &Number,
        element: Option<&Element>,
    ) -> Overrun {
        let start = match miss {
            Miss::StartsAt(start) => start.clone(),
            Miss::EndsAt(end) => end - length,
        };
        Overrun {
            buffer: self.buffer(id),
            is_before_start: matches!(miss, Miss::StartsAt(_)),
            offset: start.constant(),
            length: length.unsigned().map(Bytes),
            element: element.map(facts::element),
        }
    }

    /// Whether a block's size seems to be the number of its elements, given that it is used up to `end`.
    pub(super) fn is_counted_in_elements(&self, id: Id, element: &Element, end: &Number) -> bool {
        let object = &self.objects[id];
        let Some(size) = &object.size else {
            return false;
        };
        if !object.is_block() || object.is_sized_in_bytes || element.size <= 1 {
            return false;
        }
        let meant = size * i128::from(element.size);
        let is_far = end.exceeds(&(size + i128::from(element.size)));
        *end == meant || is_far && (&meant - end).is_never_negative()
    }

    /// Returns whether it is in bounds, as far as is known. A library's access is judged as a whole elsewhere.
    pub(super) fn check_bounds(&mut self, pointer: &TrackedPointer, access: &SourceAccess) -> bool {
        let (Some(length), None) = (&access.length, access.by) else {
            return true;
        };
        let Some(miss) = self.miss(pointer, length) else {
            return true;
        };
        let element = match indexed_element(access.address) {
            Some(element) => element.clone(),
            None => Element {
                name: "".into(),
                size: length.unsigned().unwrap_or(1).max(1),
            },
        };
        let mistake = OutOfBounds {
            usage: self.usage(access),
            overrun: self.overrun(pointer.object, &miss, length, Some(&element)),
            cause: self.cause(pointer, &miss, &element),
            thread: self.thread.as_ref().map(sampled_thread),
        };
        if matches!(mistake.cause, BoundsCause::SharedSize(_))
            && mistake.overrun.buffer.size == Some(Bytes::ZERO)
        {
            self.report_relying(
                NoSharedMemory { access: mistake },
                access.at(),
                Reliance::Numbers,
            );
        } else {
            self.report_relying(mistake, access.at(), Reliance::Numbers);
        }
        false
    }

    fn cause(&self, pointer: &TrackedPointer, miss: &Miss, element: &Element) -> BoundsCause {
        let id = pointer.object;
        let object = &self.objects[id];
        let launch = self.thread.as_ref().and_then(|thread| thread.launched_at);
        let (Miss::EndsAt(end), Some(size)) = (miss, &object.size) else {
            let is_unlaunched = self.thread.is_some() && launch.is_none();
            return if is_unlaunched {
                BoundsCause::NoLaunchSeen
            } else {
                BoundsCause::Index
            };
        };
        let excess_bytes = self
            .extreme(&(end - size), true)
            .and_then(|excess| excess.constant());
        let excess = excess_bytes.map(|bytes| (bytes - 1) / i128::from(element.size.max(1)) + 1);

        if excess == Some(1)
            && let Some(running) = self.loops.last()
            && pointer
                .offset
                .as_ref()
                .is_some_and(|offset| self.is_at_a_turn_too_many(offset))
        {
            return BoundsCause::InclusiveLoop(Location::clone(&running.syntax.at));
        }
        if object.storage == StorageClass::DynamicShared
            && let Some(launch) = launch
        {
            return BoundsCause::SharedSize(facts::line(launch));
        }
        // This comes before the grid's size, since all its threads may be too many even for the block that was meant.
        if self.is_counted_in_elements(id, element, end) {
            return BoundsCause::CountedInElements;
        }
        let Some(thread) = &self.thread else {
            return BoundsCause::Index;
        };
        let is_kernels_own =
            !object.is_block() && !object.is_plain() || !self.is_shared_by_threads(id);
        let mut counts = thread
            .arguments
            .iter()
            .filter_map(|argument| argument.value.number());
        let is_asked_for = counts.any(|count| count * i128::from(element.size) == *end);
        if is_kernels_own || is_asked_for && excess != Some(1) {
            return BoundsCause::TooSmall;
        }
        last_threads(thread, size, excess).unwrap_or(BoundsCause::Index)
    }
}

/// The cause, if it is only the grid's last block that goes too far. `excess` is in elements.
fn last_threads(
    thread: &FollowedThread,
    size: &Number,
    excess: Option<i128>,
) -> Option<BoundsCause> {
    let [_, block_index, block, grid] = &thread.coordinates;
    let is_rounded = !thread.rounded.is_empty();
    let is_within_a_block = match excess {
        Some(excess) => block[0].constant().is_some_and(|width| excess < width),
        None => is_rounded,
    };
    if &block_index[0] + 1 != grid[0] || !is_within_a_block {
        return None;
    }
    let depends_on_the_length = is_rounded || size.constant().is_none() && excess != Some(1);
    Some(match block[0].unsigned() {
        Some(block_width) if depends_on_the_length => BoundsCause::RoundedGrid { block_width },
        _ => BoundsCause::LastThreads {
            threads: None,
            bound: None,
        },
    })
}

fn sampled_thread(thread: &FollowedThread) -> SampledThread {
    let known = |index: &[Number; 3]| {
        let [x, y, z] = index
            .each_ref()
            .map(|number| u32::try_from(number.constant()?).ok());
        Some([x?, y?, z?])
    };
    let [thread_index, block_index, ..] = &thread.coordinates;
    match (known(thread_index), known(block_index)) {
        (Some(thread), Some(block)) => SampledThread::At { thread, block },
        _ => SampledThread::InLastBlock,
    }
}

fn indexed_element(mut address: &Expression) -> Option<&Element> {
    loop {
        match &*address.form {
            Form::Index { element, .. } => return Some(element),
            Form::Member { of, .. } => address = of,
            _ => return None,
        }
    }
}
