//! The report as a forum post.

use cuwhy_rules::{Finding, Grade, Report, line, number};

use crate::phrases::{
    SHARED_NOTICE, call_name, call_result, folded, frame_line, heading, headline, severity,
    verdict, versions,
};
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
fn block(title: &str, lines: Vec<String>) -> String {
    let indented = lines
        .iter()
        .map(|line| format!("    {}\n", printable(line)));
    let lines: String = indented.collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n{title}:\n\n{lines}")
    }
}

/// The marked lines. A shared report has no excerpts, and only the shapes of those lines.
fn source_lines(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    for label in &finding.labels {
        let code = label.code.as_deref().unwrap_or_default().trim();
        lines.push(format!("{}  {code}", line(&label.at)).trim_end().to_owned());
        if !label.text.is_empty() {
            lines.push(format!("    {}", label.text));
        }
    }
    lines
}

fn trail_lines(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    for steps in finding
        .trail
        .chunk_by(|step, next| step.topic == next.topic)
    {
        lines.push(heading(steps[0].topic).to_owned());
        for step in steps {
            let mark = if finding.cause.as_ref() == Some(&step.at) {
                '>'
            } else {
                ' '
            };
            let code = step.code.as_deref().unwrap_or_default();
            let row = format!("{mark} {}  {code}    {}", line(&step.at), step.text);
            lines.push(row.trim_end().to_owned());
        }
    }
    lines
}

fn excerpt_lines(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    for excerpt in &finding.excerpts {
        lines.push(excerpt.at.file.clone());
        for (number, code) in (u64::from(excerpt.at.line)..).zip(&excerpt.lines) {
            lines.push(format!("{number:5} | {code}"));
        }
    }
    lines
}

fn edit_lines(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    for edit in &finding.edits {
        lines.push(format!("- {}", edit.old));
        lines.extend(edit.new.split('\n').map(|new| format!("+ {new}")));
    }
    lines
}

fn call_lines(finding: &Finding) -> Vec<String> {
    let skipped = finding.recent_calls.len().saturating_sub(LISTED);
    let mut lines = Vec::new();
    for call in &finding.recent_calls[skipped..] {
        let mut text = call_name(call);
        if let Some(bytes) = call.bytes {
            text += &format!(" of {} bytes", number(bytes));
        }
        if let Some(site) = &call.site {
            text += &format!(" at {}", line(site));
        }
        lines.push(format!("{text}: {}", call_result(call)));
    }
    lines
}

fn stack_lines(finding: &Finding) -> Vec<String> {
    let runs = folded(
        finding.stack.up_to_users(),
        finding.stack.user_frame().is_some(),
    );
    runs.filter_map(<[_]>::last)
        .take(LISTED)
        .map(frame_line)
        .collect()
}

fn bullet(sentence: &str) -> String {
    format!("- {}\n", prose(sentence))
}

fn finding(finding: &Finding) -> String {
    let kind = prose(finding.kind.as_str());
    let mut text = format!(
        "\n**{}: {kind}**\n\n{}\n\n",
        severity(finding),
        prose(&headline(finding))
    );
    if let Some(cause) = &finding.cause {
        text += &bullet(&format!("the line to change is {}", line(cause)));
    }
    for sentence in finding.notes.iter().chain(&finding.help) {
        text += &bullet(sentence);
    }
    let fix = if finding.fix == Some(Grade::Safe) {
        "Fix"
    } else {
        "Fix, which needs review"
    };
    text += &block("Marked lines", source_lines(finding));
    text += &block("The trail, from the fault back", trail_lines(finding));
    text += &block("Source", excerpt_lines(finding));
    text += &block(fix, edit_lines(finding));
    text += &block("Stack, innermost first", stack_lines(finding));
    text + &block("Last CUDA calls", call_lines(finding))
}

pub fn render(report: &Report) -> String {
    let mut text = START.to_owned();
    text.extend(report.findings.iter().map(finding));
    text += "\n---\n\n";
    text += &bullet(&verdict(report));
    if !report.findings.is_empty() {
        for gap in &report.not_checked {
            text += &bullet(&format!("not checked: {gap}"));
        }
    }
    for fact in &report.facts {
        text += &bullet(fact);
    }
    text += &bullet(&versions(report));
    if report.is_shared {
        text += &bullet(SHARED_NOTICE);
    }
    text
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
