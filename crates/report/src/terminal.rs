//! The report as text. It always has colour codes, which the caller's stream removes where they are not wanted.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Patch, Renderer, Snippet};
use cuwhy_evidence::Frame;
use cuwhy_rules::{Finding, Grade, Label, Report, Severity, line, plural, usual_gap};

use crate::phrases::{closing_line, folded, frame_line, heading, headline};

const STACK_LINES: usize = 16;
const STDOUT_LINES: usize = 20;

/// The findings, then the closing line unless `quiet`.
pub fn render(report: &Report, quiet: bool) -> String {
    let mut text = String::new();
    for finding in &report.findings {
        text += &render_finding(finding);
        text += "\n\n";
    }
    text + &ending(report, quiet)
}

/// What follows the findings.
pub(crate) fn ending(report: &Report, quiet: bool) -> String {
    let mut text = String::new();
    if !quiet {
        for fact in &report.facts {
            text += &format!("note: {}\n", printable(fact));
        }
    }
    for gap in &report.not_checked {
        // A run with no findings has the usual ones in its closing line.
        if !report.findings.is_empty() || !quiet && usual_gap(gap).is_none() {
            text += &format!("not checked: {}\n", printable(gap));
        }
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
    let is_unsafe = |character: char| {
        let turns_the_text_round =
            matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        character.is_control() && character != '\t' || turns_the_text_round
    };
    text.replace(is_unsafe, "\u{fffd}")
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
        if !files.contains(&label.at.file.as_str()) {
            files.push(&label.at.file);
        }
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
                for label in labels {
                    notes.push(printable(&format!(
                        "{file}:{}: {}",
                        label.at.line, label.text
                    )));
                }
            }
        }
    }
    notes.extend(trail_note(finding));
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
    let mut text = String::new();
    let mut annotations = Vec::new();
    // A label of the line that was added last, and where that line starts in the text.
    let mut previous: Option<&Label> = None;
    let mut line_start = 0;
    for label in sorted {
        // Each line in between takes a byte of the text.
        if label.at.line - first >= LINE_LIMIT {
            return None;
        }
        let code = label.code.as_ref()?;
        if previous.is_none_or(|previous| previous.at.line != label.at.line) {
            if let Some(previous) = previous {
                match label.at.line - previous.at.line {
                    // A single line in between is shown rather than folded.
                    2 => {
                        text += &format!(
                            "\n{}\n",
                            printable(previous.next_code.as_deref().unwrap_or("..."))
                        )
                    }
                    distance => text += &"\n".repeat(distance as usize),
                }
            }
            previous = Some(label);
            line_start = text.len();
            text += &printable(code);
        }
        // A saved report may hold any span.
        let position = |index| {
            let position = line_start + printable(code.get(..index)?).len();
            text.is_char_boundary(position).then_some(position)
        };
        let span = position(label.span.start)?..position(label.span.end)?;
        if span.start > span.end {
            return None;
        }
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

/// A table, with a heading for each topic.
fn trail_note(finding: &Finding) -> Option<String> {
    const WIDEST_CODE: usize = 60;
    let mut rows = Vec::new();
    for step in &finding.trail {
        let mut code = printable(step.code.as_deref().unwrap_or_default()).replace('\t', " ");
        if code.chars().count() > WIDEST_CODE {
            code = code
                .chars()
                .take(WIDEST_CODE - 3)
                .chain("...".chars())
                .collect();
        }
        rows.push((step, printable(&line(&step.at)), code));
    }
    let place_width = rows
        .iter()
        .map(|(_, place, _)| place.chars().count())
        .max()?;
    let code_width = rows.iter().map(|(_, _, code)| code.chars().count()).max()?;
    let mut text = "the trail, from the fault back:".to_owned();
    let mut topic = None;
    for (step, place, code) in rows {
        if topic.replace(step.topic) != Some(step.topic) {
            text += &format!("\n{}", heading(step.topic));
        }
        let mark = if finding.cause.as_ref() == Some(&step.at) {
            '>'
        } else {
            ' '
        };
        let row = format!(
            "\n{mark} {place:place_width$}  {code:code_width$}  {}",
            printable(&step.text)
        );
        text += row.trim_end();
    }
    Some(text)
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
    let shown = finding.stack.up_to_users();
    let is_pythons = |frame: &Frame| frame.module == "Python";
    let Some(first_in_python) = shown.iter().position(is_pythons) else {
        return Some(format!(
            "the calls that led here, innermost first:\n{}",
            frame_lines(shown, has_users)
        ));
    };
    let (native, python) = shown.split_at(first_in_python);
    let mut text = format!(
        "Python's calls that led here, innermost first:\n{}",
        frame_lines(python, has_users)
    );
    if !native.is_empty() {
        text += &format!(
            "\nand inside the first of those:\n{}",
            frame_lines(native, has_users)
        );
    }
    Some(text)
}

/// Others' frames that follow each other are folded into one line.
fn frame_lines(frames: &[Frame], has_users: bool) -> String {
    let mut lines = Vec::new();
    for run in folded(frames, has_users) {
        let [inside @ .., outermost] = run else {
            continue;
        };
        let mut line = format!("  {}", frame_line(outermost));
        if !inside.is_empty() {
            line += &format!(" (and {} inside it)", plural(inside.len() as u64, "frame"));
        }
        lines.push(printable(&line));
    }
    if lines.len() > STACK_LINES {
        lines.truncate(STACK_LINES);
        lines.push("  ...".into());
    }
    lines.join("\n")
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
