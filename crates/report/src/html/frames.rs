//! The stack, with each frame's variables.

use cuwhy_evidence::{Frame, Local};
use cuwhy_rules::{Finding, plural, size};
use maud::{Markup, html};

use crate::phrases::{folded, frame_line};
use crate::terminal::printable;

/// "3 elements: 1, 2, 3", for what is not opened.
fn summary(local: &Local) -> String {
    let parts = local.parts.iter().map_while(|part| {
        let value = part
            .value
            .as_ref()
            .filter(|value| value.len() <= 12 && part.parts.is_empty())?;
        let is_an_element = part.name.starts_with('[');
        Some(if is_an_element {
            value.clone()
        } else {
            format!("{} = {value}", part.name)
        })
    });
    let mut parts: Vec<_> = parts.take(4).collect();
    if !parts.is_empty() && parts.len() < local.parts.len() {
        parts.push("…".into());
    }
    match (&local.value, parts.is_empty()) {
        (Some(value), true) => value.clone(),
        (Some(value), false) => format!("{value}: {}", parts.join(", ")),
        (None, false) => parts.join(", "),
        (None, true) if !local.parts.is_empty() => {
            plural(local.parts.len() as u64, "member").into()
        }
        (None, true) => local.size.map(size).unwrap_or_default().into(),
    }
}

pub(super) fn variable(local: &Local) -> Markup {
    let type_name = printable(&local.type_name);
    let row = html! {
        code { (printable(&local.name)) }
        span.value { (printable(&summary(local))) }
        small title=(type_name) { (type_name) }
    };
    html! {
        @if local.parts.is_empty() {
            div.variable { (row) }
        } @else {
            details.parts {
                summary.variable { (row) }
                div { @for part in &local.parts { (variable(part)) } }
            }
        }
    }
}

pub(super) fn locals_of(finding: &Finding, depth: usize) -> Vec<&Local> {
    let own = finding
        .variables
        .iter()
        .filter(|variable| variable.frame == depth);
    own.map(|variable| &variable.local).collect()
}

fn title(frame: &Frame) -> Markup {
    html! { code { (printable(&frame_line(frame))) } }
}

fn frame(finding: &Finding, frame: &Frame, depth: usize) -> Markup {
    let locals = locals_of(finding, depth);
    let is_innermost = finding
        .variables
        .iter()
        .all(|variable| variable.frame >= depth);
    html! {
        @if locals.is_empty() {
            div.leaf { (title(frame)) }
        } @else {
            details open[is_innermost] {
                summary { (title(frame)) " " small { (plural(locals.len() as u64, "variable")) } }
                @for local in locals { (variable(local)) }
            }
        }
    }
}

/// Frames that are not the user's. Only the outermost is of their choosing.
fn fold(finding: &Finding, run: &[Frame], first_depth: usize) -> Markup {
    html! {
        details.fold {
            summary { (plural(run.len() as u64, "frame")) " in libraries, or made by the compiler" }
            @for (depth, inner) in (first_depth..).zip(run) { (frame(finding, inner, depth)) }
        }
    }
}

pub(super) fn section(finding: &Finding) -> Markup {
    let has_users = finding.stack.user_frame().is_some();
    let mut items = Vec::new();
    let mut depth = 0;
    for run in folded(finding.stack.up_to_users(), has_users) {
        let item = match run {
            [only] => frame(finding, only, depth),
            _ => fold(finding, run, depth),
        };
        items.push(html! { li.library[!run[0].is_users] { (item) } });
        depth += run.len();
    }
    html! {
        h3 { "The calls that led here, innermost first" }
        ol.frames { @for item in items { (item) } }
    }
}
