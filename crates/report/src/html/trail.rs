//! The trail. Each step opens to the source round it, and to the values that are known there.

use cuwhy_evidence::Local;
use cuwhy_rules::{Finding, TrailLine, line};
use maud::{Markup, html};

use super::{frames, prose, source};
use crate::phrases::heading;
use crate::terminal::printable;

/// Those that the line names, if the program is still on that line.
fn variables_on<'f>(finding: &'f Finding, step: &TrailLine) -> Vec<&'f Local> {
    let mut frames = finding.stack.0.iter();
    let Some(depth) = frames.position(|frame| frame.location.as_ref() == Some(&step.at)) else {
        return Vec::new();
    };
    let code = step.code.as_deref().unwrap_or_default();
    let words: Vec<_> = code
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .collect();
    let mut locals = frames::locals_of(finding, depth);
    locals.retain(|local| words.contains(&local.name.as_str()));
    locals
}

fn step(finding: &Finding, step: &TrailLine) -> Markup {
    let is_cause = finding.cause.as_ref() == Some(&step.at);
    html! {
        details.step.cause[is_cause] {
            summary {
                span.place { (printable(&line(&step.at))) }
                code { (printable(step.code.as_deref().unwrap_or_default())) }
                span { @if is_cause { b { "The cause. " } } (prose(&step.text)) }
            }
            div.opened {
                (source::around(finding, step))
                @for local in variables_on(finding, step) { (frames::variable(local)) }
            }
        }
    }
}

pub(super) fn section(finding: &Finding) -> Markup {
    let topics = finding
        .trail
        .chunk_by(|step, next| step.topic == next.topic);
    html! {
        section.trail {
            h3 { "The trail: how the values were worked out, from the fault back" }
            @for steps in topics {
                div.source {
                    p.file { (heading(steps[0].topic)) }
                    @for each in steps { (step(finding, each)) }
                }
            }
        }
    }
}
