//! Picks the launch in which an assert has failed, by what the driver printed of it.

use cuwhy_evidence::{Launch, Location, PrintedAssert};

/// Reads "FILE:LINE: FUNCTION: block: [X,Y,Z], thread: [X,Y,Z] Assertion `CONDITION".
pub(super) fn parse(text: &str) -> Option<PrintedAssert> {
    let (before, rest) = text.split_once(": block: [")?;
    let (block, rest) = rest.split_once("], thread: [")?;
    let (thread, condition) = rest.split_once("] Assertion `")?;
    let (place, function) = before.lines().last()?.split_once(": ")?;
    let (file, line) = place.rsplit_once(':')?;
    let index = |text: &str| {
        let numbers: Option<Vec<u32>> = text.split(',').map(|number| number.parse().ok()).collect();
        numbers?.try_into().ok()
    };
    Some(PrintedAssert {
        condition: condition.trim_end().trim_end_matches("` failed.").into(),
        at: Location {
            file: file.into(),
            line: line.parse().ok()?,
        },
        function: function.into(),
        block: index(block)?,
        thread: index(thread)?,
    })
}

/// "scale" for `void ops::scale<T>(T *) [with T = float]`. `None` for a lambda's `operator()`.
fn plain_name(function: &str) -> Option<&str> {
    let before_parameters = function.split(['(', '<']).next()?;
    let name = before_parameters.rsplit([' ', ':', '*', '&']).next()?;
    (!name.is_empty() && name != "operator").then_some(name)
}

fn has_the_thread(launch: &Launch, assert: &PrintedAssert) -> bool {
    (0..3).all(|axis| {
        assert.block[axis] < launch.grid[axis] && assert.thread[axis] < launch.block[axis]
    })
}

/// Keeps those that it can have been. `holds_its_text` says whether a launch's code has the assert's condition.
pub(super) fn narrow(
    launches: &mut Vec<Launch>,
    assert: &PrintedAssert,
    holds_its_text: impl Fn(&Launch) -> Option<bool>,
) {
    let mut keep_if_any = |is_kept: &dyn Fn(&Launch) -> bool| {
        if launches.iter().any(is_kept) {
            launches.retain(is_kept);
        }
    };
    keep_if_any(&|launch| has_the_thread(launch, assert));
    keep_if_any(&|launch| holds_its_text(launch) != Some(false));
    // It may also be in a function that the kernel calls, and then no name matches.
    if let Some(name) = plain_name(&assert.function) {
        let mangled = format!("{}{name}", name.len());
        keep_if_any(&|launch| launch.symbol == name || launch.symbol.contains(&mangled));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrowed(function: &str, launches: &[(&str, u32)]) -> Vec<String> {
        let assert = PrintedAssert {
            function: function.into(),
            thread: [40, 0, 0],
            ..PrintedAssert::default()
        };
        let launch = |&(symbol, threads): &(&str, u32)| Launch {
            symbol: symbol.into(),
            grid: [1; 3],
            block: [threads, 1, 1],
            ..Launch::default()
        };
        let mut launches = launches.iter().map(launch).collect();
        narrow(&mut launches, &assert, |launch| {
            Some(launch.symbol != "fill")
        });
        launches.into_iter().map(|launch| launch.symbol).collect()
    }

    #[test]
    fn the_drivers_line_is_read_with_or_without_its_end() {
        let line = "/src/a.cu:111: void ops::pick(): block: [2,0,0], thread: [50,1,0] Assertion `i < n && \"a: b\"";
        for text in [line.to_owned(), format!("{line}` failed.\n")] {
            let assert = parse(&text).unwrap();
            assert_eq!(
                (assert.at.file.as_str(), assert.at.line),
                ("/src/a.cu", 111)
            );
            assert_eq!(
                [assert.function, assert.condition],
                ["void ops::pick()", "i < n && \"a: b\""]
            );
            assert_eq!([assert.block, assert.thread], [[2, 0, 0], [50, 1, 0]]);
        }
        assert!(parse("] Assertion `i < n").is_none());
    }

    #[test]
    fn only_launches_that_cannot_have_been_it_are_dropped() {
        let losses = [("_Z9loss_backPf", 64), ("_Z4lossPf", 64), ("fill", 64)];
        assert_eq!(narrowed("loss", &losses), ["_Z4lossPf"]);
        assert_eq!(narrowed("void ops::loss(float *)", &losses), ["_Z4lossPf"]);
        assert_eq!(
            narrowed("operator()", &losses),
            ["_Z9loss_backPf", "_Z4lossPf"]
        );
        assert_eq!(
            narrowed("helper", &[("small", 32), ("large", 64)]),
            ["large"]
        );
    }
}
