//! The numbers from which a bug can be drawn.

use cuwhy_evidence::{
    Block, Call, Crash, KernelFault, Location, Memory, Place, Problem, Role, Stack, Trigger,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Finding;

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
        steps: Vec<(Step, Option<Location>)>,
    },
    /// The launch's sizes, and the block and the thread that went wrong.
    Grid {
        grid: [u32; 3],
        block: [u32; 3],
        block_index: [u32; 3],
        thread_index: [u32; 3],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Allocated,
    Released,
    Used,
    ReleasedAgain,
    ReleasedWrongly,
}

impl Picture {
    /// The last step follows from the kind of finding.
    pub fn life(
        kind: &str,
        name: &str,
        size: Option<u64>,
        [allocated, released, last]: [Option<Location>; 3],
    ) -> Option<Self> {
        let rest = match kind {
            "use-after-free" => vec![(Step::Released, released), (Step::Used, last)],
            "double-free" => vec![(Step::Released, released), (Step::ReleasedAgain, last)],
            "mismatched-free" => vec![(Step::ReleasedWrongly, last)],
            _ => return None,
        };
        Some(Self::Life {
            name: name.into(),
            size,
            steps: [vec![(Step::Allocated, allocated)], rest].concat(),
        })
    }
}

/// A use of memory, by whatever made it.
struct Touch<'a> {
    name: Option<&'a str>,
    place: &'a Place,
    /// From the place to the access.
    distance: i64,
    length: u64,
    element: u64,
}

fn of_touch(finding: &Finding, touch: Touch) -> Option<Picture> {
    let (block, size, offset, own_name) = match touch.place {
        Place::Block { block, offset } => (Some(block), Some(block.size), *offset, None),
        Place::Variable { variable, offset } => {
            (None, variable.size, *offset, Some(variable.name.as_str()))
        }
        _ => (None, None, 0, None),
    };
    let (name, start) = (
        own_name.or(touch.name).unwrap_or_default().to_owned(),
        (offset as i64).saturating_add(touch.distance),
    );
    let is_on_gpu = block.is_some_and(|it| it.memory == Memory::Device);
    match finding.kind.as_str() {
        "copy-overrun" | "host-out-of-bounds" | "kernel-out-of-bounds" => {
            let size = size.filter(|&size| {
                u64::try_from(start)
                    .ok()
                    .is_none_or(|start| start.saturating_add(touch.length) > size)
            })?;
            Some(Picture::Buffer {
                name,
                size,
                start,
                length: touch.length,
                element: touch.element.max(1),
            })
        }
        "device-pointer-on-host" if is_on_gpu || *touch.place == Place::Reserved => {
            Some(Picture::Sides {
                name,
                points_to_gpu: true,
                size,
            })
        }
        "host-pointer-on-device" => Some(Picture::Sides {
            name,
            points_to_gpu: false,
            size,
        }),
        kind => {
            let (
                Block {
                    allocated, freed, ..
                },
                line,
            ) = (block?, |it: &Stack| it.user_location().cloned());
            (freed.is_some() || kind == "mismatched-free").then_some(())?;
            Picture::life(
                kind,
                &name,
                size,
                [
                    line(allocated),
                    freed.as_ref().and_then(line),
                    finding.site.clone(),
                ],
            )
        }
    }
}

pub(crate) fn of_call(finding: &Finding, call: &Call) -> Option<Picture> {
    call.operands.iter().find_map(|it| {
        let (length, element) = (
            if call.role == Role::Transfer || it.length > 0 {
                it.length
            } else {
                1
            },
            it.pointee.as_ref().map_or(1, |it| it.size),
        );
        let element = if matches!(it.place, Place::Variable { .. }) && it.holds_pointers {
            1
        } else {
            element
        };
        of_touch(
            finding,
            Touch {
                name: it.name.as_deref(),
                place: &it.place,
                distance: 0,
                length,
                element,
            },
        )
    })
}

pub(crate) fn of_crash(finding: &Finding, crash: &Crash) -> Option<Picture> {
    if let Some(overflow) = &crash.overflow {
        let mut parts = Vec::new();
        for user in overflow.users.iter().rev() {
            let function = user.frame.function.clone().unwrap_or_default();
            let large = user
                .variables
                .iter()
                .filter(|_| user.count == 1)
                .filter_map(|it| Some((it.name.clone(), it.size?)));
            let large: Vec<_> = large.filter(|it| it.1 >= overflow.limit / 64).collect();
            let rest = large
                .iter()
                .fold(user.bytes, |rest, it| rest.saturating_sub(it.1));
            parts.extend(
                large
                    .into_iter()
                    .chain(Some((function, rest)).filter(|it| it.1 >= overflow.limit / 64)),
            );
        }
        return Some(Picture::Stack {
            limit: overflow.limit,
            needed: overflow.needed,
            parts,
        });
    }
    crash
        .call
        .as_ref()
        .and_then(|call| of_call(finding, call))
        .or_else(|| {
            let (Trigger::Memory { address, place, .. }, pointer) =
                (&crash.trigger, crash.pointer.as_ref())
            else {
                return None;
            };
            let (name, element) = (
                pointer.and_then(|it| it.name.as_deref()),
                pointer
                    .and_then(|it| it.pointee.as_ref())
                    .map_or(1, |it| it.size),
            );
            let by_pointer =
                pointer.and_then(|it| Some((&it.target, address.wrapping_sub(it.value?) as i64)));
            by_pointer
                .into_iter()
                .chain([(place, 0)])
                .find_map(|(place, distance)| {
                    of_touch(
                        finding,
                        Touch {
                            name,
                            place,
                            distance,
                            length: element,
                            element,
                        },
                    )
                })
        })
}

pub(crate) fn of_kernel(
    finding: &Finding,
    fault: &KernelFault,
    name: Option<&str>,
    element: Option<u64>,
) -> Vec<Picture> {
    let memory = match &fault.problem {
        Problem::Unlocated { .. } | Problem::StackOverflow { calls: None, .. } => {
            return Vec::new();
        }
        Problem::Access(access) => {
            let (length, element) = (access.size, element.unwrap_or(access.size).max(1));
            match access
                .object
                .as_ref()
                .filter(|_| finding.kind == crate::Kind::KernelOutOfBounds)
            {
                Some(object) => {
                    let start = access.address.wrapping_sub(object.start) as i64;
                    Some(Picture::Buffer {
                        name: name.unwrap_or_default().into(),
                        size: object.size,
                        start,
                        length,
                        element,
                    })
                }
                None => of_touch(
                    finding,
                    Touch {
                        name,
                        place: &access.place,
                        distance: access.address.wrapping_sub(access.anchor) as i64,
                        length,
                        element,
                    },
                ),
            }
        }
        _ => None,
    };
    let grid = Picture::Grid {
        grid: fault.launch.grid,
        block: fault.launch.block,
        block_index: fault.block,
        thread_index: fault.thread,
    };
    memory.into_iter().chain([grid]).collect()
}
