//! Pictures of threads: their launch, their order, their warp and their barrier.

use std::ops::Range;

use cuwhy_rules::{TimelineTrack, line, number, plural};
use maud::{Markup, html};

use super::super::prose;
use super::share;
use crate::captions::axes;
use crate::terminal::printable;

// How much of a grid or a block is drawn.
const WINDOW_COLUMNS: u32 = 16;
const WINDOW_ROWS: u32 = 8;
/// The threads of a block of one row are drawn in rows of a warp each.
const WARP: u32 = 32;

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

/// The part round the one that went wrong, in its own layer. Where `first_spare` is given, those
/// from that one on go wrong too and the rest do not. Otherwise nothing is known of the others.
pub(super) fn squares(
    noun: &str,
    sizes: [u32; 3],
    index: [u32; 3],
    first_spare: Option<u64>,
) -> Markup {
    let [width, height, _] = sizes;
    let [bad_x, bad_y, _] = index;
    let is_a_row_of_threads = height == 1 && noun == "Thread";
    let limit = if is_a_row_of_threads {
        WARP * WINDOW_ROWS
    } else {
        WINDOW_COLUMNS
    };
    let columns = window(bad_x, width, limit);
    let rows = window(bad_y, height, WINDOW_ROWS);
    let class = |x: u32, y: u32| match first_spare {
        _ if x == bad_x && y == bad_y => "bad",
        Some(first) if u64::from(x) >= first => "spare",
        Some(_) => "inside",
        None => "",
    };
    html! {
        div {
            p {
                b.alarm { (noun) " " (axes(index, sizes, ", ")) }
                " of " (axes(sizes, sizes, " x "))
            }
            div.squares style={ "--columns:" (columns.len().min(WARP as usize)) } {
                @for y in rows.clone() {
                    @for x in columns.clone() { i class=(class(x, y)) {} }
                }
            }
            small {
                "x " (from_to(&columns))
                @if height > 1 { ", y " (from_to(&rows)) }
            }
        }
    }
}

/// Time runs downwards, so that it fits a phone.
pub(super) fn timeline(earlier: &TimelineTrack, later: &TimelineTrack, missing: &str) -> Markup {
    let event = |track: &TimelineTrack, class: &str| {
        html! {
            div class={ "event " (class) } {
                (prose(&track.deed))
                @if let Some(at) = &track.at { small { (printable(&line(at))) } }
            }
        }
    };
    html! {
        div.timeline {
            b { (prose(&earlier.title)) }
            b { (prose(&later.title)) }
            (event(earlier, "part")) i {}
            div.missing { "missing: " (prose(missing)) }
            i {} (event(later, "bad"))
        }
        small { "↓ time, as it was probably meant" }
    }
}

pub(super) fn lanes(mask: u32, calling: u32, absent: u32) -> Markup {
    let class = |lane: u32| {
        let has = |bits: u32| bits >> lane & 1 == 1;
        if has(absent) || has(calling & !mask) {
            "bad"
        } else if has(calling) {
            "part"
        } else if has(mask) {
            "inside"
        } else {
            ""
        }
    };
    html! {
        p { "Each lane, with its bit of the mask" }
        div.lanes {
            @for lane in 0..WARP {
                div class=(class(lane)) { small { (lane) } (mask >> lane & 1) }
            }
        }
    }
}

pub(super) fn barrier(arrived: u32, threads: u64) -> Markup {
    let others = threads.saturating_sub(arrived.into());
    html! {
        p { "At the barrier: " (plural(arrived.into(), "thread")) }
        div.bar {
            div.room style={ "width:" (share(arrived.into(), threads as f64)) } {}
            div.bad style={ "width:" (share(others as f64, threads as f64)) } {}
        }
        p.right.alarm { "Not there: " (plural(others, "thread")) }
    }
}
