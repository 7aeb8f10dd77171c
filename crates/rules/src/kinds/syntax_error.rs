use cuwhy_evidence::mistakes::{ParseObstacle, Unparsed};

use crate::source::Sources;
use crate::words::{data, number};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
A file could not be understood, so it was not checked.

The message is clang's. If nvcc builds the file, give cuwhy the same -I and -D options, or -p with the build's
compile_commands.json.

Forums often eat underscores: `global` should be `__global__`.";

pub(super) fn word(sources: &Sources, facts: &Unparsed) -> Finding {
    let reason = match &facts.obstacle {
        ParseObstacle::Error(message) => data(message),
        ParseObstacle::ClangGaveUp => "clang gave up on it".into(),
        ParseObstacle::MoreOperatorsThan(limit) => {
            text!("it has an expression of over {} operators", number(*limit))
        }
    };
    let message = text!("this file could not be checked: {reason}");
    let mut finding = Finding::unplaced(Kind::SyntaxError, message);
    // clang puts what it objects to in quotes.
    let culprit = reason.split('\'').nth(1).unwrap_or_default();
    finding.blame(sources.label(Some(&facts.line), &[culprit], ""));

    if let Some(keyword) = keyword_without_underscores(&reason) {
        finding.advise(text!("write `{keyword}`; forums often eat the underscores"));
    } else if facts.has_zero_bytes {
        finding.advise("save it as UTF-8");
    }
    finding
}

fn keyword_without_underscores(reason: &str) -> Option<&'static str> {
    const KEYWORDS: [&str; 6] = [
        "__global__",
        "__device__",
        "__shared__",
        "__host__",
        "__constant__",
        "__syncthreads",
    ];
    KEYWORDS.into_iter().find(|keyword| {
        let bare = keyword.trim_matches('_');
        let spellings = [
            format!("'{bare}'"),
            format!("'_{bare}_'"),
            format!("'_{bare}'"),
        ];
        spellings.iter().any(|spelling| reason.contains(spelling))
    })
}
