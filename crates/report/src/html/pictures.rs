//! Each picture is made of boxes, so that its words wrap and stay legible on any screen.

use std::ops::Range;

use cuwhy_evidence::Location;
use cuwhy_rules::{LifeStep, Picture, line, number, plural, size};
use maud::{Markup, html};

use super::prose;
use crate::phrases::{self, axes, caption};
use crate::terminal::printable;

// How much of a grid or a block is drawn.
const WINDOW_COLUMNS: u32 = 16;
const WINDOW_ROWS: u32 = 8;

fn share(part: f64, whole: f64) -> String {
    format!("{:.2}%", (100.0 * part / whole.max(1.0)).clamp(0.0, 100.0))
}

fn name_or(name: &str, otherwise: &str) -> String {
    if name.is_empty() {
        otherwise.into()
    } else {
        printable(name)
    }
}

fn stack(limit: u64, needed: u64, parts: &[(String, u64)]) -> Markup {
    let share_of = |bytes: u64| share(bytes as f64, needed.max(limit) as f64);
    let mut rest = needed;
    for (_, bytes) in parts {
        rest = rest.saturating_sub(*bytes);
    }
    html! {
        p { "The stack that there is: " (size(limit)) }
        div.bar { div.room style={ "width:" (share_of(limit)) } {} }
        p { "What the program needs: " (size(needed)) }
        div.bar {
            div.other style={ "width:" (share_of(rest)) } {}
            @for (name, bytes) in parts {
                div.part style={ "width:" (share_of(*bytes)) } {
                    (printable(name)) " " (size(*bytes))
                }
            }
            @if needed > limit {
                div.beyond style={ "left:" (share_of(limit)) } {}
            }
        }
        @if needed > limit {
            p.right.alarm { (size(needed - limit)) " past the limit" }
        }
    }
}

/// One element at a time, with the dull stretches left out.
fn elements(count: i128, used: i128) -> Markup {
    let is_inside = |index: &i128| (0..count).contains(index);
    let mut shown = vec![0, 1, count - 2, count - 1];
    shown.retain(is_inside);
    shown.push(used);
    shown.sort_unstable();
    shown.dedup();
    let distance = if used < 0 {
        format!("{} before the start", number(-used))
    } else {
        let excess = (used - count + 1).max(1);
        format!("{} past the last element", number(excess))
    };
    html! {
        div.cells {
            @for (position, &index) in shown.iter().enumerate() {
                @if let Some(&previous) = shown[..position].last() {
                    @if previous != index - 1 {
                        div.gap.inside[previous >= 0 && is_inside(&index)] { "…" }
                    }
                }
                div.bad[index == used].inside[index != used] { (number(index)) }
            }
        }
        p.alarm.right[used >= 0] { (distance) }
    }
}

fn buffer(name: &str, bytes: u64, start: i64, length: u64, element: u64) -> Markup {
    let name = name_or(name, "The buffer");
    let element = element.max(1);
    if length > element {
        return byte_ranges(&name, bytes, start, length);
    }
    let count = bytes / element;
    let used = i128::from(start).div_euclid(element.into());
    html! {
        p { (name) ": " (plural(count, "element")) }
        (elements(count.into(), used))
    }
}

/// A bar for the buffer above a bar for what is used, on one scale.
fn byte_ranges(name: &str, bytes: u64, start: i64, length: u64) -> Markup {
    let buffer_end = bytes as f64;
    let used_end = start as f64 + length as f64;
    let left_edge = start.min(0) as f64;
    let whole = used_end.max(buffer_end) - left_edge;
    let position = |offset: f64| share(offset - left_edge, whole);
    let placed = |offset: f64, length: u64| {
        let width = share(length as f64, whole);
        format!("margin-left:{};width:{width}", position(offset))
    };
    let distance = if start < 0 {
        format!("{} before the start", plural(start.unsigned_abs(), "byte"))
    } else {
        let excess = (used_end as u64).saturating_sub(bytes);
        format!("{} past the end", plural(excess, "byte"))
    };
    html! {
        p { (name) ": " (plural(bytes, "byte")) }
        div.bar { div.room style=(placed(0.0, bytes)) {} }
        p { "What is used: " (plural(length, "byte")) }
        div.bar {
            div.part style=(placed(start as f64, length)) {}
            @if used_end > buffer_end {
                div.beyond style={ "left:" (position(buffer_end.max(start as f64))) } {}
            }
        }
        p.alarm.right[start >= 0] { (distance) }
    }
}

fn sides(name: &str, points_to_gpu: bool, bytes: Option<u64>) -> Markup {
    let block = match bytes {
        Some(bytes) => plural(bytes, "byte"),
        None => "the data".into(),
    };
    let side = |title: &str, user: &str, has_block: bool| {
        html! {
            div.side {
                b { (title) }
                @if has_block {
                    div.room { (block) }
                } @else {
                    div.part { (user) " uses " code { (name_or(name, "the pointer")) } }
                }
            }
        }
    };
    let arrow = if points_to_gpu { "→" } else { "←" };
    html! {
        div.sides {
            (side("Host memory", "The CPU", !points_to_gpu))
            div.alarm { div.arrow { (arrow) } "can't reach" }
            (side("GPU memory", "A kernel", points_to_gpu))
        }
    }
}

fn life(steps: &[(LifeStep, Option<Location>)]) -> Markup {
    let class = |step: LifeStep| match step {
        LifeStep::Allocated => "alive",
        LifeStep::Released => "dead",
        _ => "wrong",
    };
    html! {
        ol.life {
            @for (step, at) in steps {
                li class=(class(*step)) {
                    b { (phrases::step(*step)) }
                    @if let Some(at) = at { (printable(&line(at))) }
                }
            }
        }
    }
}

/// The indices to draw along one axis, with `index` as near to their middle as it can be.
fn window(index: u32, size: u32, limit: u32) -> Range<u32> {
    let centred = index.saturating_sub(limit / 2);
    let start = centred.min(size.saturating_sub(limit));
    start..start + size.min(limit)
}

fn from_to(indices: &Range<u32>) -> String {
    let last = indices.end.saturating_sub(1);
    format!("from {} to {}", number(indices.start), number(last))
}

/// The part round the one that went wrong, in its own layer.
fn squares(noun: &str, sizes: [u32; 3], index: [u32; 3]) -> Markup {
    let [width, height, _] = sizes;
    let [bad_x, bad_y, _] = index;
    let columns = window(bad_x, width, WINDOW_COLUMNS);
    let rows = window(bad_y, height, WINDOW_ROWS);
    html! {
        div {
            p {
                b.alarm { (noun) " " (axes(index, sizes, ", ")) }
                " of " (axes(sizes, sizes, " x "))
            }
            div.squares style={ "--columns:" (columns.len()) } {
                @for y in rows.clone() {
                    @for x in columns.clone() {
                        i.bad[x == bad_x && y == bad_y] {}
                    }
                }
            }
            small {
                "x " (from_to(&columns))
                @if height > 1 { ", y " (from_to(&rows)) }
            }
        }
    }
}

pub(super) fn figure(picture: &Picture) -> Markup {
    let drawing = match *picture {
        Picture::Stack {
            limit,
            needed,
            ref parts,
        } => stack(limit, needed, parts),
        Picture::Buffer {
            ref name,
            size,
            start,
            length,
            element,
        } => buffer(name, size, start, length, element),
        Picture::Sides {
            ref name,
            points_to_gpu,
            size,
        } => sides(name, points_to_gpu, size),
        Picture::Life { ref steps, .. } => life(steps),
        Picture::Grid {
            grid,
            block,
            block_index,
            thread_index,
        } => {
            html! {
                div.launch {
                    (squares("Block", grid, block_index))
                    (squares("Thread", block, thread_index))
                }
            }
        }
    };
    html! {
        figure {
            div aria-hidden="true" { (drawing) }
            figcaption { (prose(&caption(picture))) }
        }
    }
}
