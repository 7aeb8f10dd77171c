//! The top of a page with no finding. That is good news only if the program really ran.

use cuwhy_evidence::Ending;
use cuwhy_rules::{Report, plural};
use maud::{Markup, html};

use super::{calls, prose};
use crate::phrases::{verdict, work_done};

/// The headline, and what to do about it, if all is not well.
fn reservation(report: &Report) -> Option<(String, &'static str)> {
    let failed_calls = report.totals.failed_calls;
    if report.abandoned.is_some() {
        let advice = "see below for what stopped it; on a GPU, run it without `--emulate`";
        Some(("The run was stopped before its end".into(), advice))
    } else if report.lacked_a_gpu {
        let advice =
            "run it with `cuwhy --emulate`, which needs no GPU; `cuwhy doctor` checks the machine";
        Some((
            "No kernel was checked, since CUDA found no GPU to use".into(),
            advice,
        ))
    } else if failed_calls > 0 {
        let headline = format!(
            "{} failed, and the program went on",
            plural(failed_calls, "CUDA call")
        );
        Some((
            headline,
            "if that was not meant, look at what the program does after a failure",
        ))
    } else if report.ending != Ending::Exited(0) {
        let advice = "read the program's own output";
        Some((
            "The program failed, and cuwhy saw no reason for that".into(),
            advice,
        ))
    } else if report.lacked_lines {
        let advice = "build it with `-g -lineinfo`, and run it again";
        Some((
            "No problem was seen, but without debug info less is checked".into(),
            advice,
        ))
    } else {
        None
    }
}

pub(super) fn article(report: &Report) -> Markup {
    let Some((headline, advice)) = reservation(report) else {
        return html! {
            article.clean {
                h2 { "No problem found" }
                p { (prose(&verdict(report))) }
            }
        };
    };
    html! {
        article {
            h2 { (headline) }
            section.help { p { b { "What to do: " } (prose(advice)) } }
            @if report.abandoned.is_some() {
                p { (prose(&verdict(report))) }
            } @else {
                p { "cuwhy " (prose(&work_done(report))) "." }
            }
            @if !report.survived_failures.is_empty() { (calls::table(&report.survived_failures)) }
        }
    }
}
