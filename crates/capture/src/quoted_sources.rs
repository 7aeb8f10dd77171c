//! Finds a line of a kernel's source in the file that has that source in a string.

/// A line by itself must be so long to be told from a chance match.
const TELLING_LENGTH: usize = 16;

/// `line` and the answer count from 1. `None` unless one place fits best.
pub(crate) fn line_in_host(source: &str, line: u32, host: &str) -> Option<u32> {
    let source: Vec<_> = source.lines().map(str::trim).collect();
    let host: Vec<_> = host.lines().map(str::trim).collect();
    let index = (line as usize).checked_sub(1)?;
    let wanted = *source.get(index).filter(|text| !text.is_empty())?;
    let is_equal = |(own, theirs): &(&&str, &&str)| own == theirs;

    let mut scores = Vec::new();
    // The string's first and last lines share theirs with its quotes.
    for place in (0..host.len()).filter(|&place| host[place].contains(wanted)) {
        let before = source[..index].iter().rev().zip(host[..place].iter().rev());
        let after = source[index + 1..].iter().zip(&host[place + 1..]);
        let neighbours = before
            .take_while(is_equal)
            .chain(after.take_while(is_equal));
        let length: usize = neighbours.map(|(text, _)| text.len()).sum();
        scores.push((wanted.len() + length, place));
    }
    scores.sort_unstable();
    let (best, place) = scores.pop()?;
    let is_alone = scores.last().is_none_or(|&(next, _)| next < best);
    (is_alone && best >= TELLING_LENGTH).then_some(place as u32 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "import cupy\nfirst = '''\nvoid first(int *x) {\n  x[i] = 1;\n}'''\nsecond = '''\n  void second(int *x) {\n    x[i] = 1;\n  }'''\n";

    #[test]
    fn a_line_is_told_from_its_twin_by_its_neighbours() {
        assert_eq!(
            line_in_host("#include <a>\nvoid second(int *x) {\nx[i] = 1;\n}", 3, HOST),
            Some(8)
        );
        assert_eq!(
            line_in_host("\nvoid first(int *x) {\n  x[i] = 1;\n}", 3, HOST),
            Some(4)
        );
    }

    #[test]
    fn a_line_of_another_source_is_not_placed() {
        assert_eq!(
            line_in_host("void third(int *x) {\nx[i] = 1;\n}", 2, HOST),
            None
        );
        assert_eq!(line_in_host("void first(int *x) {", 7, HOST), None);
    }
}
