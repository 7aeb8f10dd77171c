use cuwhy_evidence::{Apart, DataRace, MemoryAction, ObjectKind, Problem, Stack};

use crate::kernel::Scene;
use crate::words::{self, position, quoted};
use crate::{Finding, Kind, Picture, Text, TimelineTrack, trail};

pub(super) const EXPLANATION: &str = "\
Two threads of a kernel use the same memory, one of them writes, and nothing says which goes first.

Threads run in any order, and not in step, even within a warp. The result may be right today and wrong on another GPU.

    tile[threadIdx.x] = in[i];
    out[i] = tile[255 - threadIdx.x];          // needs __syncthreads() before it
    counts[bin] += 1;                          // should be atomicAdd(&counts[bin], 1)

__syncthreads() orders the threads of one block, and __syncwarp() the lanes of one warp. No barrier orders two blocks:
write to another array than you read, use atomics, or launch twice. Stores of one same value are no race.";

fn verb(action: MemoryAction) -> &'static str {
    match action {
        MemoryAction::Read => "reads",
        MemoryAction::Write => "writes",
        MemoryAction::Atomic | MemoryAction::BlockAtomic => "updates",
        MemoryAction::PendingCopy => "copies to",
    }
}

fn line_of(stack: &Stack) -> Text {
    stack
        .user_location()
        .map_or_else(|| "the other access".into(), words::place)
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Race(race) = &scene.fault.problem else {
        return None;
    };
    let (fault, earlier) = (scene.fault, &race.earlier);
    let thread = |thread, block| {
        let own = text!("thread {}", position(thread, fault.launch.block));
        if race.apart == Apart::Blocks {
            text!("{own} of block {}", position(block, fault.launch.grid))
        } else {
            own
        }
    };
    let (later_thread, earlier_thread) = (
        thread(fault.thread, fault.block),
        thread(earlier.thread, earlier.block),
    );
    let name = scene.pointer_name();
    let memory = quoted(
        name.as_deref(),
        if is_shared(race) {
            "shared memory"
        } else {
            "memory"
        },
    );
    let message = if earlier.action == MemoryAction::PendingCopy {
        text!(
            "in {}, {later_thread} {} {memory} before an asynchronous copy to it has been waited for",
            scene.kernel(),
            verb(race.action)
        )
    } else {
        text!(
            "in {}, {later_thread} {} the same place in {memory} that {earlier_thread} {}, and nothing orders them",
            scene.kernel(),
            verb(race.action),
            verb(earlier.action)
        )
    };
    let mut finding = scene.finding(Kind::DataRace, message);
    let sources = scene.context.sources;
    let word = name.as_deref().unwrap_or_default();
    let later_text = text!("{later_thread} {} it here", verb(race.action));
    if earlier.stack.user_location() == fault.stack.user_location() {
        finding.blame(scene.site_label_on(
            word,
            text!(
                "{later_text}, and {earlier_thread} {} it",
                verb(earlier.action)
            ),
        ));
    } else {
        finding.blame(scene.site_label_on(word, later_text));
        finding.mark(sources.label(
            earlier.stack.user_location(),
            &[word],
            text!("{earlier_thread} {} it here", verb(earlier.action)),
        ));
    }
    if let Some(block) = race.access.place.live_block() {
        finding.note(text!("it is in {}", words::block(block)));
    }
    finding.note(match race.apart {
        Apart::Blocks => "the two are in different blocks, which `__syncthreads()` does not order",
        Apart::Warps => "the two are in different warps of one block, which run at their own pace",
        Apart::Lanes | Apart::Same => "the two are in one warp, whose lanes need not go in step",
    });
    if let Some(slip) = fault.trail.slip() {
        let text = text!(
            "with {}, each thread has a place of its own",
            trail::change(&slip.change)
        );
        trail::blame_beside(&mut finding, sources, &slip.at, text);
        let help = "`blockDim` counts the threads of a block, and `gridDim` the blocks; correct the index, and no barrier or atomic is needed";
        return Some(finding.helped(help));
    }
    let track = |title: &Text, action, stack: &Stack| TimelineTrack {
        title: title.clone(),
        deed: text!("{} {memory}", verb(action)),
        at: stack.user_location().cloned(),
    };
    let mut first = track(&earlier_thread, earlier.action, &earlier.stack);
    let mut second = track(&later_thread, race.action, &fault.stack);
    if race.is_overtaken {
        (first, second) = (second, first);
    }
    finding.pictures.push(Picture::Timeline {
        earlier: Box::new(first),
        later: Box::new(second),
        missing: missing_order(race, &fault.stack).into(),
    });
    Some(finding.helped(remedy(race, &fault.stack)))
}

fn is_shared(race: &DataRace) -> bool {
    let object = race.access.object.as_ref();
    object
        .is_some_and(|object| matches!(object.kind, ObjectKind::Shared | ObjectKind::DynamicShared))
}

/// In a few words, for the picture. It follows the cases of `remedy`.
fn missing_order(race: &DataRace, later: &Stack) -> &'static str {
    let is_one_line = race.earlier.stack.user_location() == later.user_location();
    let are_stores = [race.earlier.action, race.action] == [MemoryAction::Write; 2];
    if race.earlier.action == MemoryAction::PendingCopy {
        "a wait for the copy"
    } else if race.follows_a_flag && race.earlier.action == MemoryAction::Write {
        "`__threadfence()`"
    } else if race.apart == Apart::Blocks {
        "an atomic, or a second launch"
    } else if is_one_line && (are_stores || race.is_update) {
        "an atomic, or a barrier"
    } else if race.apart == Apart::Warps {
        "`__syncthreads()`"
    } else {
        "`__syncwarp()`"
    }
}

fn remedy(race: &DataRace, later: &Stack) -> Text {
    let actions = [race.earlier.action, race.action];
    let (mut first, mut second) = (line_of(&race.earlier.stack), line_of(later));
    if race.is_overtaken {
        (first, second) = (second, first);
    }
    let is_one_line = race.earlier.stack.user_location() == later.user_location();
    let barrier = if race.apart == Apart::Warps {
        "`__syncthreads()`"
    } else {
        "`__syncwarp()`"
    };
    if race.earlier.action == MemoryAction::PendingCopy {
        text!(
            "wait for the group that holds this copy, and then call `__syncthreads()`, before {second}; the last groups need a wait with 0"
        )
    } else if actions.contains(&MemoryAction::BlockAtomic) && race.apart == Apart::Blocks {
        "an atomic whose name ends in `_block` is atomic only within one block; use the plain form"
            .into()
    } else if race.follows_a_flag && race.earlier.action == MemoryAction::Write {
        text!(
            "call `__threadfence()` after {first}, before the atomic operation that tells others of it"
        )
    } else if actions == [MemoryAction::Write; 2] && (is_one_line || race.apart == Apart::Blocks) {
        "let only one thread store there, or use an atomic operation such as `atomicAdd`".into()
    } else if race.is_update && is_one_line {
        let mut text = Text::from(
            "if several threads update one place at once, use an atomic such as `atomicAdd`",
        );
        if is_shared(race) {
            text +=
                text!("; if a loop hands it from one to the next, end each turn with {barrier}");
        }
        text
    } else if race.apart == Apart::Blocks {
        "write to another array than you read, or launch twice; if all add to one place, use `atomicAdd`".into()
    } else if is_one_line {
        text!(
            "if a loop repeats this line, end each turn with {barrier}, outside any test; if one turn reads what it overwrites, read into a variable, call {barrier}, and then write"
        )
    } else {
        text!(
            "put {barrier} after {first} and before {second} next runs, where all of the threads reach it"
        )
    }
}
