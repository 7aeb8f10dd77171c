//! The judgements. Each is made as the evaluator reaches a line, and goes on as if the line had been mended, so that one
//! pass shows all of a file's mistakes and none of their consequences.
//!
//! A lint reports only facts. The rules have the words for them.

mod access;
mod allocation;
mod bounds;
mod copies;
mod facts;
mod launches;
mod release;
mod stack;
mod transfers;
mod unset;

use cuwhy_evidence::mistakes::{CallSite, Mistake};
use cuwhy_evidence::{Approach, Incident};

pub(crate) use access::SourceAccess;
pub(crate) use stack::STACK_SLACK;

use crate::evaluate::{Evaluator, Found, Reliance};
use crate::ir::At;

impl Evaluator<'_> {
    /// `site` is where the mistake takes effect.
    fn report(&mut self, mistake: impl Into<Mistake>, site: &At) {
        self.report_relying(mistake, site, Reliance::Nothing);
    }

    fn report_relying(&mut self, mistake: impl Into<Mistake>, site: &At, relies_on: Reliance) {
        if self.state.is_unreachable {
            return;
        }
        let incident = Incident {
            mistake: mistake.into(),
            site: facts::line(site),
            function: self
                .frame
                .function
                .map(|function| function.name.to_string()),
            reached_by: self.approach(),
        };
        let is_known = |found: &Found| {
            !found.is_retracted
                && found.relies_on != Reliance::Numbers
                && found.incident == incident
        };
        if self.found.iter().any(is_known) {
            return;
        }
        // The search above is work too.
        self.steps += self.found.len() as u64 / 8;
        self.found.push(Found {
            incident,
            relies_on,
            is_retracted: false,
            is_lasting: false,
        });
    }

    /// The launch, or the call that led from another function.
    fn approach(&self) -> Option<Approach> {
        if let Some(thread) = &self.thread
            && let Some(launch) = thread.launched_at
        {
            let function = thread.kernel.name.to_string();
            return Some(Approach::Launch(CallSite {
                function,
                line: facts::line(launch),
            }));
        }
        Some(Approach::Call(CallSite {
            function: self.frame.function?.name.to_string(),
            line: facts::line(self.frame.called_at.as_ref()?),
        }))
    }
}
