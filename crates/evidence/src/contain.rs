//! Keeps a bug in one of cuwhy's own analyses from costing the whole report.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::path::Path;
use std::sync::Once;

use serde::{Deserialize, Serialize};

use crate::Gap;

/// A piece of work that a report can do without.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Work {
    /// Reading a source file or a binary.
    File(String),
    /// Following a function of the user's.
    Function(String),
    /// Working out the edits for a file's findings.
    Fixes(String),
    /// Finding something out. The words follow "not checked:", as "where the pointer came from" does.
    Analysis(String),
}

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC_AT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `action`. If it panics, nothing is printed, and the gap says which work was lost.
///
/// Whatever `action` was changing may be left half done, so it should return its result rather than
/// store it. Only this thread is covered: work that is spread over threads calls this in each.
pub fn contain<T>(work: Work, action: impl FnOnce() -> T) -> Result<T, Gap> {
    static HOOK: Once = Once::new();
    HOOK.call_once(silence_contained_panics);

    let was_contained = IS_CONTAINED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(action));
    IS_CONTAINED.set(was_contained);
    result.map_err(|_| Gap::OwnFailure {
        work,
        failed_at: LAST_PANIC_AT.take(),
    })
}

fn silence_contained_panics() {
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if IS_CONTAINED.get() {
            LAST_PANIC_AT.set(file_and_line(panic));
        } else {
            usual_hook(panic);
        }
    }));
}

/// The panic's message is left out, since it may quote the user's program.
fn file_and_line(panic: &PanicHookInfo) -> String {
    let Some(location) = panic.location() else {
        return String::new();
    };
    let file = Path::new(location.file()).file_name().unwrap_or_default();
    format!("{}:{}", file.display(), location.line())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_panic_becomes_a_gap_and_costs_only_the_innermost_work() {
        let inner = Work::Function("inner".into());
        let outer = contain(Work::File("a.cu".into()), || {
            contain(inner.clone(), || panic!("spilled text"))
        });
        let Ok(Err(Gap::OwnFailure { work, failed_at })) = outer else {
            panic!("{outer:?}");
        };
        assert_eq!(work, inner);
        assert!(failed_at.starts_with("contain.rs:"), "{failed_at}");
    }

    #[test]
    fn a_contained_panic_prints_nothing() {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--nocapture", "a_panic_becomes_a_gap"])
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }
}
