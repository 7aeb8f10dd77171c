//! Pictures of memory: the stack, a buffer, the two sides, and a block's life.

use std::ops::Range;

use cuwhy_evidence::Location;
use cuwhy_rules::{LifeStep, line, number, plural, size};
use maud::{Markup, html};

use super::share;
use crate::captions;
use crate::terminal::printable;

fn name_or(name: &str, otherwise: &str) -> String {
    if name.is_empty() {
        otherwise.into()
    } else {
        printable(name)
    }
}

pub(super) fn stack(limit: u64, needed: u64, parts: &[(String, u64)]) -> Markup {
    // The program stopped at the limit, so how much more it would have taken may not be known.
    let is_measured = needed > limit && size(needed) != size(limit);
    let fits = needed < limit - limit / 32;
    let whole = if is_measured {
        needed as f64
    } else {
        limit as f64 * 1.15
    };
    let share_of = |bytes: u64| share(bytes as f64, whole);
    let mut rest = needed;
    for (_, bytes) in parts {
        rest = rest.saturating_sub(*bytes);
    }
    html! {
        p { "The stack that there is: " (size(limit)) }
        div.bar { div.room style={ "width:" (share_of(limit)) } {} }
        p { "What the program needs: " @if is_measured || fits { (size(needed)) } @else { "more" } }
        div.bar {
            div.other style={ "width:" (share_of(rest)) } {}
            @for (index, (_, bytes)) in parts.iter().enumerate() {
                div class={ "part tone" (index % 3) } style={ "width:" (share_of(*bytes)) } {}
            }
            @if !fits { div.beyond style={ "left:" (share_of(limit)) } {} }
        }
        @if is_measured {
            p.right.alarm { (size(needed - limit)) " past the limit" }
        } @else if !fits {
            p.right.alarm { "it ran into the limit here" }
        }
        ul.legend {
            @for (index, (name, bytes)) in parts.iter().enumerate() {
                li {
                    i class={ "part tone" (index % 3) } {}
                    (name_or(name, "a function")) ": " (size(*bytes))
                }
            }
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

pub(super) fn buffer(name: &str, bytes: u64, start: i64, length: u64, element: u64) -> Markup {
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

pub(super) fn sides(name: &str, points_to_gpu: bool, bytes: Option<u64>) -> Markup {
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

pub(super) fn life(steps: &[(LifeStep, Option<Location>)]) -> Markup {
    let class = |step: LifeStep| match step {
        LifeStep::Allocated => "alive",
        LifeStep::Released => "dead",
        _ => "wrong",
    };
    html! {
        ol.life {
            @for (step, at) in steps {
                li class=(class(*step)) {
                    b { (captions::step(*step)) }
                    @if let Some(at) = at { (printable(&line(at))) }
                }
            }
        }
    }
}

pub(super) fn unset(name: &str, bytes: u64, unset: &Range<u64>, read: Option<u64>) -> Markup {
    let share_of = |part: u64| share(part as f64, bytes as f64);
    let length = unset.end.saturating_sub(unset.start);
    html! {
        p { (name_or(name, "The buffer")) ": " (plural(bytes, "byte")) }
        div.bar.unset {
            div.hatched style={ "margin-left:" (share_of(unset.start)) ";width:" (share_of(length)) } {}
            @if let Some(read) = read {
                div.pin style={ "left:min(" (share_of(read)) ", 100% - 4px)" } {}
            }
        }
        ul.legend {
            li { i.hatched {} "never set: " (plural(length, "byte")) }
            @if let Some(read) = read { li { i.pin {} "read: byte " (number(read)) } }
        }
    }
}
