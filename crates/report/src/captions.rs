//! What each picture shows, in words.

use cuwhy_rules::{LifeStep, Picture, TimelineTrack, line, number, plural, size};

pub(crate) fn step(step: LifeStep) -> &'static str {
    match step {
        LifeStep::Allocated => "allocated",
        LifeStep::Released => "released",
        LifeStep::Used => "used",
        LifeStep::ReleasedAgain => "released again",
        LifeStep::ReleasedWrongly => "released wrongly",
    }
}

/// Without the axes whose size is 1.
pub(crate) fn axes(values: [u32; 3], sizes: [u32; 3], separator: &str) -> String {
    let used = match sizes {
        [_, 1, 1] => 1,
        [_, _, 1] => 2,
        _ => 3,
    };
    let numbers: Vec<_> = values[..used]
        .iter()
        .map(|&value| number(value).to_string())
        .collect();
    let text = numbers.join(separator);
    if used > 1 && separator == ", " {
        format!("({text})")
    } else {
        text
    }
}

/// The program stopped at the limit, so a need that reads the same is only what it had got to.
fn stack_need(limit: u64, needed: u64) -> String {
    if needed >= limit - limit / 32 && (needed <= limit || size(needed) == size(limit)) {
        "more is".into()
    } else {
        format!("{} are", size(needed))
    }
}

/// What a picture shows, in a sentence.
pub(crate) fn caption(picture: &Picture) -> String {
    match picture {
        Picture::Stack {
            limit,
            needed,
            parts,
        } => {
            let mut text = format!(
                "the stack has {}, and {} needed",
                size(*limit),
                stack_need(*limit, *needed)
            );
            for (name, bytes) in parts {
                text += &format!("; {} takes {}", named(name, "a function"), size(*bytes));
            }
            text
        }
        Picture::Buffer {
            name,
            size,
            start,
            length,
            element,
        } => {
            let name = named(name, "the buffer");
            if *element > 1 && length <= element {
                let count = plural(size / element, "element");
                let index = number(i128::from(*start).div_euclid(i128::from(*element)));
                format!("{name} has {count} of {element} bytes, and element {index} is used")
            } else {
                let size = plural(*size, "byte");
                let length = plural(*length, "byte");
                let start = number(*start);
                format!("{name} has {size}, and the access takes {length} from byte {start} on")
            }
        }
        Picture::Sides {
            name,
            points_to_gpu,
            size,
        } => {
            let name = named(name, "the pointer");
            if *points_to_gpu {
                let memory = amount_of("GPU memory", *size);
                format!("{name} points to {memory}, and the CPU uses it")
            } else {
                let memory = amount_of("host memory", *size);
                format!("{name} points to {memory}, and a kernel uses it")
            }
        }
        Picture::Life { name, size, steps } => {
            let mut events = Vec::new();
            for (what, at) in steps {
                match at {
                    Some(at) => events.push(format!("{} at {}", step(*what), line(at))),
                    None => events.push(step(*what).to_owned()),
                }
            }
            let name = named(name, "the block");
            let memory = amount_of("memory", *size);
            format!("{name} ({memory}) is {}", events.join(", then "))
        }
        &Picture::Grid {
            grid,
            block,
            block_index,
            thread_index,
            first_spare,
        } => format!(
            "it is thread {} of block {}, in a grid of {} with blocks of {}; {}",
            axes(thread_index, block, ", "),
            axes(block_index, grid, ", "),
            axes(grid, grid, " x "),
            axes(block, block, " x "),
            other_threads(u64::from(grid[0]) * u64::from(block[0]), first_spare)
        ),
        Picture::Timeline {
            earlier,
            later,
            missing,
        } => format!(
            "nothing orders these two, so either may come first: {}, and {}; what is missing is {missing}",
            track(earlier),
            track(later)
        ),
        &Picture::Lanes {
            mask,
            calling,
            absent,
        } => {
            let mut text = format!(
                "the mask, {mask:#010x}, names {} of the 32 lanes",
                mask.count_ones()
            );
            if calling & !mask != 0 {
                text += &format!(
                    "; lane {} makes the call, and is not among them",
                    (calling & !mask).trailing_zeros()
                );
            }
            if absent != 0 {
                text += &format!(
                    "; lane {} is asked for a value, and takes no part",
                    absent.trailing_zeros()
                );
            }
            text
        }
        &Picture::Barrier { arrived, threads } => format!(
            "the barrier is reached by {} of the block's {}",
            number(arrived),
            plural(threads, "thread")
        ),
        Picture::Unset {
            name,
            size,
            unset,
            read,
        } => {
            let mut text = format!(
                "{} has {}",
                named(name, "the buffer"),
                plural(*size, "byte")
            );
            text += &format!(
                "; nothing had set {} of them, from byte {} on",
                number(unset.end.saturating_sub(unset.start)),
                number(unset.start)
            );
            if let Some(read) = read {
                text += &format!("; byte {} is read", number(*read));
            }
            text
        }
    }
}

fn named(name: &str, otherwise: &str) -> String {
    if name.is_empty() {
        otherwise.into()
    } else {
        format!("`{name}`")
    }
}

fn amount_of(memory: &str, bytes: Option<u64>) -> String {
    match bytes {
        Some(bytes) => format!("{} of {memory}", plural(bytes, "byte")),
        None => memory.into(),
    }
}

fn track(track: &TimelineTrack) -> String {
    let at = track.at.as_ref().map(|at| format!(" at {}", line(at)));
    format!("{} ({}{})", track.title, track.deed, at.unwrap_or_default())
}

fn other_threads(in_a_row: u64, first_spare: Option<u64>) -> String {
    match first_spare.map(|first| in_a_row.saturating_sub(first)) {
        Some(1) => "it is the only one that has no element".into(),
        Some(spare) => format!("the last {} threads all have no element", number(spare)),
        None => "it is the first that was caught, and others may go wrong too".into(),
    }
}
