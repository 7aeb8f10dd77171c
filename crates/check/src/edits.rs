//! Applies edits to the bytes of a file, whatever its encoding and line ends.

use std::ops::Range;

use cuwhy_rules::Edit;

const MARK: &[u8] = "\u{feff}".as_bytes();

/// Without their ends.
pub(crate) fn lines(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut lines = Vec::new();
    let mut start = if bytes.starts_with(MARK) {
        MARK.len()
    } else {
        0
    };
    while start < bytes.len() {
        let length = bytes[start..]
            .iter()
            .take_while(|byte| !b"\r\n".contains(byte))
            .count();
        let end = start + length;
        lines.push(start..end);
        let ending_length = if bytes[end..].starts_with(b"\r\n") {
            2
        } else {
            1
        };
        start = end + ending_length;
    }
    lines
}

/// The bytes that change, and what takes their place.
fn change(
    bytes: &[u8],
    line: Range<usize>,
    edit: &Edit,
    line_end: &str,
) -> Option<(Range<usize>, String)> {
    let raw = &bytes[line.clone()];
    if String::from_utf8_lossy(raw) != edit.old {
        return None;
    }
    // What is not UTF-8 is one character in the edit.
    let mut widths = Vec::new();
    for chunk in raw.utf8_chunks() {
        widths.extend(chunk.valid().chars().map(char::len_utf8));
        if !chunk.invalid().is_empty() {
            widths.push(chunk.invalid().len());
        }
    }
    let (changed, text) = edit.change();
    // The bytes that such a character stood for are lost.
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return None;
    }
    let offset = |characters: usize| line.start + widths[..characters].iter().sum::<usize>();
    Some((
        offset(changed.start)..offset(changed.end),
        text.replace('\n', line_end),
    ))
}

/// `None` if an edit is not for this text, or two change the same bytes.
pub(crate) fn apply<'e>(bytes: &[u8], edits: impl Iterator<Item = &'e Edit>) -> Option<Vec<u8>> {
    let lines = lines(bytes);
    let end_of = |line: &Range<usize>| {
        ["\r\n", "\n", "\r"]
            .into_iter()
            .find(|it| bytes[line.end..].starts_with(it.as_bytes()))
    };
    let mut changes = Vec::new();
    for edit in edits {
        let line = lines.get((edit.at.line as usize).checked_sub(1)?)?;
        let change = change(
            bytes,
            line.clone(),
            edit,
            end_of(line).or(end_of(&lines[0])).unwrap_or("\n"),
        )?;
        if !changes.contains(&change) {
            changes.push(change);
        }
    }
    changes.sort_by_key(|(range, _): &(Range<usize>, _)| (range.start, range.end));
    let (mut result, mut copied) = (Vec::new(), 0);
    for (range, text) in changes {
        result.extend([bytes.get(copied..range.start)?, text.as_bytes()].concat());
        copied = range.end;
    }
    Some([&result, &bytes[copied..]].concat())
}

#[cfg(test)]
mod tests {
    use cuwhy_evidence::Location;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn edit(line: u32, old: &str, new: &str) -> Edit {
        Edit {
            at: Location {
                file: String::new(),
                line,
            },
            old: old.into(),
            new: new.into(),
        }
    }

    #[test]
    fn edits_of_one_line_are_joined_unless_they_clash() {
        let [first, second, clash] =
            ["g(a, b);", "f(a, c);", "h(a, b);"].map(|new| edit(1, "f(a, b);", new));
        assert_eq!(
            apply(b"f(a, b);", [&first, &second, &first].into_iter()).unwrap(),
            b"g(a, c);"
        );
        assert_eq!(apply(b"f(a, b);", [&first, &clash].into_iter()), None);
        assert_eq!(apply(b"other", [&first].into_iter()), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn all_other_bytes_stay(around in prop::collection::vec(14..=255u8, 0..12), end in "\n|\r|\r\n", mark in "\u{feff}?") {
            let file = |code: &str| [mark.as_bytes(), b"x", end.as_bytes(), &around, code.as_bytes(), &around, end.as_bytes()].concat();
            let shown = |code: &str| String::from_utf8_lossy(&[&around, code.as_bytes(), &around].concat()).into_owned();
            let change = edit(2, &shown(" free(p); "), &shown(" a;\ncudaFree(p); "));
            prop_assert_eq!(apply(&file(" free(p); "), [&change].into_iter()), Some(file(&format!(" a;{end}cudaFree(p); "))));
        }
    }
}
