//! The table of CUDA calls.

use cuwhy_cuda::Error;
use cuwhy_rules::{PastCall, line, number};
use maud::{Markup, html};

use crate::phrases::{call_name, call_result};
use crate::terminal::printable;

pub(super) fn table(calls: &[PastCall]) -> Markup {
    html! {
        div.scroll tabindex="0" role="group" aria-label="CUDA calls" {
            table {
                thead { tr { th { "Call" } th { "Bytes" } th { "Result" } th { "Line" } } }
                tbody {
                    @for call in calls {
                        tr.failed[call.went_wrong || call.result != Error::SUCCESS_NAME] {
                            td { code { (printable(&call_name(call))) } }
                            td { @if let Some(bytes) = call.bytes { (number(bytes)) } }
                            td { (printable(call_result(call))) }
                            td { @if let Some(site) = &call.site { (printable(&line(site))) } }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn section(calls: &[PastCall]) -> Markup {
    html! {
        section.calls {
            h3 { "The last CUDA calls, oldest first" }
            p.filter hidden {
                label { "Filter " input type="search"; }
                label { input type="checkbox"; " Failed only" }
                output {}
            }
            (table(calls))
        }
    }
}
