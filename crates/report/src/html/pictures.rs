//! Each picture is made of boxes, so that its words wrap and stay legible on any screen.

use cuwhy_evidence::Location;
use cuwhy_rules::{LifeStep, Picture, line, number, plural, size};
use maud::{Markup, html};

use super::prose;
use crate::phrases::{self, axes, caption};
use crate::terminal::printable;

/// Of a grid or a block, along x and along y.
const WINDOW: [u32; 2] = [16, 8];

fn share(part: f64, whole: f64) -> String {
    format!("{:.2}%", (100.0 * part / whole.max(1.0)).clamp(0.0, 100.0))
}

fn stack(limit: u64, needed: u64, parts: &[(String, u64)]) -> Markup {
    let whole = needed.max(limit) as f64;
    let rest = parts
        .iter()
        .fold(needed, |rest, it| rest.saturating_sub(it.1));
    html! {
        p { "The stack that there is: " (size(limit)) }
        div.bar { div.room style={ "width:" (share(limit as f64, whole)) } {} }
        p { "What the program needs: " (size(needed)) }
        div.bar {
            div.other style={ "width:" (share(rest as f64, whole)) } {}
            @for (name, bytes) in parts { div.part style={ "width:" (share(*bytes as f64, whole)) } { (printable(name)) " " (size(*bytes)) } }
            @if needed > limit { div.beyond style={ "left:" (share(limit as f64, whole)) } {} }
        }
        @if needed > limit { p.right.alarm { (size(needed - limit)) " past the limit" } }
    }
}

/// One element at a time, with the dull stretches left out.
fn elements(count: i128, index: i128) -> Markup {
    let mut shown: Vec<_> = [0, 1, count - 2, count - 1]
        .into_iter()
        .filter(|it| (0..count).contains(it))
        .chain([index])
        .collect();
    shown.sort_unstable();
    shown.dedup();
    html! {
        div.cells { @for (position, &it) in shown.iter().enumerate() {
            @if position > 0 && shown[position - 1] != it - 1 { div.gap.inside[(0..count).contains(&it) && shown[position - 1] >= 0] { "…" } }
            div.bad[it == index].inside[it != index] { (number(it)) }
        } }
        p.alarm.right[index >= 0] { @if index < 0 { (number(-index)) " before the start" } @else { (number((index - count + 1).max(1))) " past the last element" } }
    }
}

fn buffer(name: &str, bytes: u64, start: i64, length: u64, element: u64) -> Markup {
    let (unit, name) = (
        i128::from(element.max(1)),
        if name.is_empty() {
            "The buffer".into()
        } else {
            printable(name)
        },
    );
    if i128::from(length) <= unit {
        return html! { p { (name) ": " (plural(bytes / element.max(1), "element")) } (elements(i128::from(bytes) / unit, i128::from(start).div_euclid(unit))) };
    }
    let (from, end) = (start.min(0) as f64, start as f64 + length as f64);
    let whole = end.max(bytes as f64) - from;
    let placed = |start: f64, length: u64| {
        format!(
            "margin-left:{};width:{}",
            share(start - from, whole),
            share(length as f64, whole)
        )
    };
    html! {
        p { (name) ": " (plural(bytes, "byte")) }
        div.bar { div.room style=(placed(0.0, bytes)) {} }
        p { "What is used: " (plural(length, "byte")) }
        div.bar {
            div.part style=(placed(start as f64, length)) {}
            @if end > bytes as f64 { div.beyond style={ "left:" (share((bytes as f64).max(start as f64) - from, whole)) } {} }
        }
        p.alarm.right[start >= 0] { @if start < 0 { (plural(start.unsigned_abs(), "byte")) " before the start" } @else { (plural((end as u64).saturating_sub(bytes), "byte")) " past the end" } }
    }
}

fn sides(name: &str, points_to_gpu: bool, bytes: Option<u64>) -> Markup {
    let side = |title: &str, user: &str, has_block: bool| {
        html! { div.side {
            b { (title) }
            @if has_block { div.room { (bytes.map_or("the data".into(), |it| plural(it, "byte"))) } }
            @else { div.part { (user) " uses " code { (if name.is_empty() { "the pointer".into() } else { printable(name) }) } } }
        } }
    };
    html! { div.sides {
        (side("Host memory", "The CPU", !points_to_gpu))
        div.alarm { div.arrow { @if points_to_gpu { "→" } @else { "←" } } "can't reach" }
        (side("GPU memory", "A kernel", points_to_gpu))
    } }
}

fn life(steps: &[(LifeStep, Option<Location>)]) -> Markup {
    html! { ol.life { @for (step, at) in steps {
        li class=(match step { LifeStep::Allocated => "alive", LifeStep::Released => "dead", _ => "wrong" }) {
            b { (phrases::step(*step)) }
            (at.as_ref().map(|it| printable(&line(it))).unwrap_or_default())
        }
    } } }
}

/// The part round the one that went wrong, in its own layer.
fn squares(noun: &str, sizes: [u32; 3], index: [u32; 3]) -> Markup {
    let [columns, rows] = [0, 1].map(|axis| {
        let start = index[axis]
            .saturating_sub(WINDOW[axis] / 2)
            .min(sizes[axis].saturating_sub(WINDOW[axis]));
        start..start + sizes[axis].min(WINDOW[axis])
    });
    html! { div {
        p { b.alarm { (noun) " " (axes(index, sizes, ", ")) } " of " (axes(sizes, sizes, " x ")) }
        div.squares style={ "--columns:" (columns.len()) } { @for y in rows.clone() { @for x in columns.clone() { i.bad[[x, y] == index[..2]] {} } } }
        small { "x from " (number(columns.start)) " to " (number(columns.end.saturating_sub(1))) @if sizes[1] > 1 { ", y from " (number(rows.start)) " to " (number(rows.end - 1)) } }
    } }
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
            html! { div.launch { (squares("Block", grid, block_index)) (squares("Thread", block, thread_index)) } }
        }
    };
    html! { figure { div aria-hidden="true" { (drawing) } figcaption { (prose(&caption(picture))) } } }
}
