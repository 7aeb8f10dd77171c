//! The numbers from which a bug can be drawn.

use std::ops::Range;

use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{Buffer, Overrun};
use cuwhy_evidence::{Location, StackUser};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Text;

/// A `name` is empty where none is known. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "shows", rename_all = "kebab-case")]
pub enum Picture {
    /// What takes the stack, outermost first.
    Stack {
        limit: u64,
        needed: u64,
        parts: Vec<(String, u64)>,
    },
    /// An access of `length` bytes, at `start` in a buffer.
    Buffer {
        name: String,
        size: u64,
        start: i64,
        length: u64,
        element: u64,
    },
    /// A pointer to one side's memory that the other side uses.
    Sides {
        name: String,
        points_to_gpu: bool,
        size: Option<u64>,
    },
    /// What happened to a block, in order.
    Life {
        name: String,
        size: Option<u64>,
        steps: Vec<(LifeStep, Option<Location>)>,
    },
    /// The launch's sizes, and the block and the thread that went wrong.
    Grid {
        grid: [u32; 3],
        block: [u32; 3],
        block_index: [u32; 3],
        thread_index: [u32; 3],
        /// In a grid of one row: the threads from this one on have no element, and go wrong as well.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first_spare: Option<u64>,
    },
    /// Two threads or streams, whose events nothing orders.
    Timeline {
        earlier: Box<TimelineTrack>,
        later: Box<TimelineTrack>,
        /// What belongs between the two, such as a barrier.
        missing: Text,
    },
    /// A warp's 32 lanes against a mask. Each number has a bit for each lane.
    Lanes {
        mask: u32,
        /// Those that are known to make the call.
        calling: u32,
        /// Those that are known not to.
        absent: u32,
    },
    /// How many of a block's threads reach a barrier.
    Barrier { arrived: u32, threads: u64 },
    /// A buffer that was not all set.
    Unset {
        name: String,
        size: u64,
        /// The bytes that are known to be unset. Others may be as well.
        unset: Range<u64>,
        read: Option<u64>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineTrack {
    /// A thread, a stream or the CPU.
    pub title: Text,
    /// What happens in it.
    pub deed: Text,
    pub at: Option<Location>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Step")]
pub enum LifeStep {
    Allocated,
    Released,
    Used,
    ReleasedAgain,
    ReleasedWrongly,
}

impl Picture {
    pub(crate) fn texts_mut(&mut self) -> Vec<&mut Text> {
        let Self::Timeline {
            earlier,
            later,
            missing,
        } = self
        else {
            return Vec::new();
        };
        vec![
            &mut earlier.title,
            &mut earlier.deed,
            &mut later.title,
            &mut later.deed,
            missing,
        ]
    }

    /// `later` is what follows the allocation.
    pub(crate) fn life(buffer: &Buffer, later: &[(LifeStep, &Option<Location>)]) -> Self {
        let mut steps = vec![(LifeStep::Allocated, buffer.made.line.clone())];
        steps.extend(later.iter().map(|&(step, line)| (step, line.clone())));
        Self::Life {
            name: buffer.name.clone().unwrap_or_default(),
            size: buffer.size.map(|size| size.0),
            steps,
        }
    }

    /// `None` unless all of its numbers are known.
    pub(crate) fn of_overrun(overrun: &Overrun) -> Option<Self> {
        let element = overrun.element.as_ref();
        Some(Self::Buffer {
            name: overrun.buffer.name.clone().unwrap_or_default(),
            size: overrun.buffer.whole_size()?.0,
            start: overrun.offset?.try_into().ok()?,
            length: overrun.length?.0,
            element: element.map_or(1, |element| element.size.0.max(1)),
        })
    }

    /// Takes the outermost frame first.
    pub(crate) fn stack<'a>(
        limit: Bytes,
        needed: Bytes,
        frames: impl Iterator<Item = &'a StackUser>,
    ) -> Self {
        let least_drawn = limit.divided_by(64);
        let mut parts = Vec::new();
        for user in frames {
            let mut rest = user.bytes;
            for variable in &user.variables {
                // The frames of a recursion are drawn as one part.
                if user.count == 1
                    && let Some(size) = variable.size
                    && size >= least_drawn
                {
                    parts.push((variable.name.clone(), size.0));
                    rest = rest - size;
                }
            }
            if rest >= least_drawn {
                parts.push((user.frame.function.clone().unwrap_or_default(), rest.0));
            }
        }
        Self::Stack {
            limit: limit.0,
            needed: needed.0,
            parts,
        }
    }
}
