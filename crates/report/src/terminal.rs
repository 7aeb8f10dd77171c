//! The report as text. It always has colour codes, which the caller's stream removes where they are not wanted.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Patch, Renderer, Snippet};
use cuwhy_rules::{Finding, Grade, Label, Report, Severity, plural};

use crate::phrases::{closing_line, frame_line, headline};

const STACK_LINES: usize = 16;
const STDOUT_LINES: usize = 20;

/// The findings, then the closing line unless `quiet`.
pub fn render(report: &Report, quiet: bool) -> String {
    let mut text: String = report
        .findings
        .iter()
        .map(|finding| render_finding(finding) + "\n\n")
        .collect();
    text.extend(
        report
            .facts
            .iter()
            .filter(|_| !quiet)
            .map(|fact| format!("note: {}\n", printable(fact))),
    );
    if !report.findings.is_empty() || report.checked_files.is_some() && !quiet {
        text.extend(
            report
                .not_checked
                .iter()
                .map(|gap| format!("not checked: {}\n", printable(gap))),
        );
    }
    if let Some(reason) = &report.abandoned {
        let advice = if reason.contains("; ") {
            ""
        } else {
            "; run it on a GPU, without `--emulate`"
        };
        text += &format!(
            "cuwhy: the run was stopped: {}{advice}\n",
            printable(reason)
        );
    } else if !quiet {
        text += &format!("cuwhy: {}\n", printable(&closing_line(report)));
    }
    text
}

/// The program's names, source and output must not steer the terminal.
pub fn printable(text: &str) -> String {
    let is_unsafe = |it: char| {
        it.is_control() && it != '\t'
            || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|character| {
            if is_unsafe(character) {
                '\u{fffd}'
            } else {
                character
            }
        })
        .collect()
}

fn render_finding(finding: &Finding) -> String {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Advice => Level::NOTE.with_name("advice"),
    };
    let mut main = Group::with_title(
        level
            .primary_title(printable(&headline(finding)))
            .id(printable(finding.kind.as_str())),
    );
    let mut files: Vec<&str> = Vec::new();
    for label in &finding.labels {
        files.extend(Some(label.at.file.as_str()).filter(|file| !files.contains(file)));
    }
    let mut notes = Vec::new();
    for file in files {
        let labels: Vec<_> = finding
            .labels
            .iter()
            .filter(|label| label.at.file == file)
            .collect();
        match snippet(&labels, finding.labels.first()) {
            Some(snippet) => main = main.element(snippet),
            None => {
                main = main.element(Origin::path(printable(file)).line(labels[0].at.line as usize));
                notes.extend(
                    labels
                        .iter()
                        .map(|it| printable(&format!("{file}:{}: {}", it.at.line, it.text))),
                );
            }
        }
    }
    notes.extend(finding.notes.iter().map(|note| printable(note)));
    notes.extend(stack_note(finding).into_iter().chain(stdout_note(finding)));
    let mut groups = vec![main.elements(notes.into_iter().map(|note| Level::NOTE.message(note)))];

    if let Some(help) = &finding.help {
        let patches = finding.edits.iter().map(|edit| {
            let old = printable(&edit.old);
            let patch = Patch::new(
                0..old.len(),
                edit.new
                    .split('\n')
                    .map(printable)
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
            Snippet::source(old)
                .line_start(edit.at.line as usize)
                .path(printable(&edit.at.file))
                .patch(patch)
        });
        let grade = if finding.fix == Some(Grade::NeedsReview) {
            " (this fix needs review)"
        } else {
            ""
        };
        groups.push(
            Group::with_title(Level::HELP.secondary_title(printable(help) + grade))
                .elements(patches),
        );
    }
    Renderer::styled().render(&groups)
}

/// The labelled lines of one file, if their text is known.
fn snippet<'a>(
    labels: &[&Label],
    primary: Option<&Label>,
) -> Option<Snippet<'a, annotate_snippets::Annotation<'a>>> {
    const LINE_LIMIT: u32 = 1 << 22;
    let mut sorted = labels.to_vec();
    sorted.sort_by_key(|label| label.at.line);
    let first = sorted.first()?.at.line;
    let (mut text, mut line, mut start, mut annotations) = (String::new(), None, 0, Vec::new());
    let mut between = None;
    for label in sorted {
        let code = label
            .code
            .as_ref()
            .filter(|_| label.at.line - first < LINE_LIMIT)?;
        if line != Some(label.at.line) {
            match label.at.line - line.unwrap_or(first) {
                2 => text += &format!("\n{}\n", printable(between.unwrap_or("..."))),
                distance => text += &"\n".repeat(distance as usize),
            }
            between = label.next_code.as_deref();
            (start, line) = (text.len(), Some(label.at.line));
            text += &printable(code);
        }
        let position = |index| {
            Some(start + printable(code.get(..index)?).len())
                .filter(|&it| text.is_char_boundary(it))
        };
        let span = Some(position(label.span.start)?..position(label.span.end)?)
            .filter(|span| span.start <= span.end)?;
        let kind = if primary == Some(label) {
            AnnotationKind::Primary
        } else {
            AnnotationKind::Context
        };
        annotations.push(kind.span(span).label(printable(&label.text)));
    }
    Some(
        Snippet::source(text)
            .line_start(first as usize)
            .path(printable(&labels.first()?.at.file))
            .annotations(annotations),
    )
}

/// Left out where the labels already show the only function of the user's on the stack.
fn stack_note(finding: &Finding) -> Option<String> {
    let frames = &finding.stack.0;
    let has_users = finding.stack.user_frame().is_some();
    let is_obvious = frames.iter().filter(|frame| frame.is_users).count()
        <= 1 + usize::from(finding.kernel.is_some())
        && finding.cause.is_some();
    if frames.is_empty() || is_obvious {
        return None;
    }
    let runs = finding.stack.up_to_users().chunk_by(|inner, outer| {
        (has_users || inner.module == outer.module && inner.function.is_some())
            && !inner.is_users
            && !outer.is_users
    });
    let lines: Vec<_> = runs
        .filter_map(|run| {
            let more = if run.len() > 1 {
                format!(" (and {} inside it)", plural(run.len() as u64 - 1, "frame"))
            } else {
                String::new()
            };
            Some(printable(&format!("  {}{more}", frame_line(run.last()?))))
        })
        .collect();
    let rest = if lines.len() > STACK_LINES {
        "\n  ..."
    } else {
        ""
    };
    Some(format!(
        "the calls that led here, innermost first:\n{}{rest}",
        lines[..lines.len().min(STACK_LINES)].join("\n")
    ))
}

fn stdout_note(finding: &Finding) -> Option<String> {
    let lines: Vec<_> = finding.buffered_stdout.as_ref()?.lines().collect();
    let skipped = lines.len().saturating_sub(STDOUT_LINES);
    let part = if skipped > 0 {
        format!("; the last {STDOUT_LINES} lines are")
    } else {
        String::new()
    };
    let text: String = lines[skipped..]
        .iter()
        .map(|line| format!("\n  {}", printable(line)))
        .collect();
    Some(format!(
        "this output was still in stdout's buffer, so it never appeared{part}:{text}"
    ))
}
