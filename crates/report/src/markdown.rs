//! The report as a forum post.

use cuwhy_rules::{Finding, Grade, Report, line, number};

use crate::phrases::{closing_line, frame_line, headline, severity, versions};
use crate::terminal::printable;

pub(crate) const START: &str = "<!-- cuwhy report -->\n";
const LISTED: usize = 16;

/// What is in backticks stays code, and nothing else becomes markup.
pub fn prose(text: &str) -> String {
    let text = printable(text);
    let is_balanced = text.matches('`').count().is_multiple_of(2) && !text.contains("``");
    let parts: Vec<_> = if is_balanced {
        text.split('`').collect()
    } else {
        vec![&text]
    };
    let escaped = |part: &str| {
        let characters: Vec<_> = part.chars().collect();
        let is_inside_a_word = |at: usize| {
            [at.wrapping_sub(1), at + 1]
                .iter()
                .all(|&it| characters.get(it).is_some_and(|it| it.is_alphanumeric()))
        };
        let escape = |(at, &character): (usize, &char)| match character {
            '_' if is_inside_a_word(at) => "_".into(),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '|' | '~' | '#' | '$' | '@' => {
                format!("\\{character}")
            }
            _ => character.to_string(),
        };
        characters
            .iter()
            .enumerate()
            .map(escape)
            .collect::<String>()
    };
    parts
        .iter()
        .enumerate()
        .map(|(index, part)| {
            if index % 2 == 1 {
                format!("`{part}`")
            } else {
                escaped(part)
            }
        })
        .collect()
}

/// Indented, since a fence could be closed from inside.
fn block(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines
        .map(|it| format!("    {}\n", printable(&it)))
        .collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n{title}:\n\n{lines}")
    }
}

fn finding(finding: &Finding) -> String {
    let mut text = format!(
        "\n**{}: {}**\n\n{}\n\n",
        severity(finding),
        prose(finding.kind.as_str()),
        prose(&headline(finding))
    );
    let labels = finding
        .labels
        .iter()
        .map(|it| format!("{}: {}", line(&it.at), it.text));
    text.extend(
        finding
            .notes
            .iter()
            .cloned()
            .chain(labels)
            .chain(finding.help.clone())
            .map(|it| format!("- {}\n", prose(&it))),
    );
    let code = finding
        .excerpts
        .iter()
        .flat_map(|it| (u64::from(it.at.line)..).zip(&it.lines))
        .map(|(number, code)| format!("{number:5} | {code}"));
    let edits = finding.edits.iter().flat_map(|it| {
        std::iter::once(format!("- {}", it.old))
            .chain(it.new.split('\n').map(|it| format!("+ {it}")))
    });
    let calls = finding
        .recent_calls
        .iter()
        .skip(finding.recent_calls.len().saturating_sub(LISTED))
        .map(|call| {
            let (size, site) = (
                call.bytes.map(|it| format!(" of {} bytes", number(it))),
                call.site.as_ref().map(|it| format!(" at {}", line(it))),
            );
            format!(
                "{}{}{}: {}",
                call.function,
                size.unwrap_or_default(),
                site.unwrap_or_default(),
                call.result
            )
        });
    let frames = finding.stack.up_to_users();
    text + &block("Source", code)
        + &block(
            if finding.fix == Some(Grade::Safe) {
                "Fix"
            } else {
                "Fix, which needs review"
            },
            edits,
        )
        + &block(
            "Stack, innermost first",
            frames.iter().take(LISTED).map(frame_line),
        )
        + &block("Last CUDA calls", calls)
}

pub fn render(report: &Report) -> String {
    let abandoned = report
        .abandoned
        .iter()
        .map(|it| format!("the run was stopped: {it}"));
    let gaps = report
        .not_checked
        .iter()
        .filter(|_| !report.findings.is_empty())
        .map(|it| format!("not checked: {it}"));
    let shared = report
        .is_shared
        .then(|| "source, names, paths and output are left out".into());
    let closing = report.abandoned.is_none().then(|| closing_line(report));
    let ending = abandoned
        .chain(closing)
        .chain(gaps)
        .chain(report.facts.iter().cloned())
        .chain([versions(report)])
        .chain(shared);
    let findings: String = report.findings.iter().map(finding).collect();
    format!(
        "{START}{findings}\n---\n\n{}",
        ending
            .map(|it| format!("- {}\n", prose(&it)))
            .collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_code_is_markup() {
        assert_eq!(
            super::prose("`a<b>` has <b>__x__ file_1 [c](d)"),
            r"`a<b>` has \<b\>\_\_x\_\_ file_1 \[c\](d)"
        );
        assert_eq!(super::prose("a `<b>\n# c"), "a \\`\\<b\\>\u{fffd}\\# c");
    }
}
