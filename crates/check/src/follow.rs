//! Chooses the functions to start from, and gathers what following each of them finds.

use std::collections::HashSet;

use cuwhy_debuginfo::{KnownCode, is_users};
use cuwhy_evidence::{Gap, Incident, Work, contain};

use crate::CheckError;
use crate::evaluate::Followed;
use crate::ir::{At, Function};
use crate::parallel::in_parallel;
use crate::program::SourceProgram;

/// A function that can be followed from its start.
#[derive(Clone, Copy)]
pub(crate) struct Root<'a> {
    pub unit: usize,
    pub function: &'a Function,
    /// Something in the program calls it.
    pub is_called: bool,
}

#[derive(Default)]
pub(crate) struct Gathered {
    pub incidents: Vec<Incident>,
    pub gaps: Vec<Gap>,
}

/// From each `main` first, where most is known; then from what nothing calls; then whatever is still left.
///
/// `given` are the files that the user has named, which are checked wherever they lie.
pub(crate) fn follow_all(
    program: &SourceProgram,
    given: &HashSet<String>,
    follow: impl Fn(Root) -> Followed + Sync,
) -> Result<Gathered, CheckError> {
    let is_wanted = |at: &At| given.contains(&at.file) || is_users(KnownCode::in_source(&at.file));
    let mut roots = roots(program);
    roots.retain(|root| is_wanted(&root.function.at));

    let stages: [fn(&Root) -> bool; 3] = [
        |root| root.function.is_main(),
        |root| !root.is_called,
        |_| true,
    ];
    let mut gathered = Gathered::default();
    let mut reached = HashSet::new();
    for is_due in stages {
        let mut due = Vec::new();
        for root in &roots {
            if is_due(root) && reached.insert(root.function.identity()) {
                due.push(*root);
            }
        }
        let results = in_parallel(&due, |root| {
            contain(Work::Function(root.function.name.to_string()), || {
                follow(*root)
            })
        })?;
        for (root, result) in due.iter().zip(results) {
            match result {
                Ok(followed) => {
                    reached.extend(followed.reached);
                    gathered.incidents.extend(followed.incidents);
                    if followed.was_cut_short {
                        gathered
                            .gaps
                            .push(Gap::TooLongToFollow(root.function.name.to_string()));
                    }
                }
                // What it calls is not marked as reached, and so is followed by itself later.
                Err(gap) => gathered.gaps.push(gap),
            }
        }
    }
    for (at, name) in program.units.iter().flat_map(|unit| &unit.passed_over) {
        if is_wanted(at) {
            gathered.gaps.push(Gap::BackwardGoto(name.to_string()));
        }
    }
    Ok(gathered)
}

/// In the order of their lines.
fn roots(program: &SourceProgram) -> Vec<Root<'_>> {
    let called: HashSet<_> = program.units.iter().flat_map(|unit| &unit.called).collect();
    let mut roots = Vec::new();
    for (unit, lowered) in program.units.iter().enumerate() {
        for (key, function) in &lowered.functions {
            roots.push(Root {
                unit,
                function,
                is_called: called.contains(key),
            });
        }
    }
    roots.sort_by_key(|root| &root.function.at);
    roots
}

#[cfg(test)]
mod tests {
    use cuwhy_evidence::Location;

    use super::*;
    use crate::evaluate;
    use crate::ir::{Expression, Form, LoweredUnit, Statement, Type};

    /// Its body is `*(char **)0;`, as a test.
    fn reads_through_null(name: &str, line: u32) -> Function {
        let at = At::new(Location {
            file: "a.cu".into(),
            line,
        });
        let node = |form| Expression {
            at: at.clone(),
            form: Box::new(form),
        };
        let load = node(Form::Load(node(Form::Integer(0)), Type::Pointer));
        Function {
            name: name.into(),
            at: at.clone(),
            is_kernel: false,
            is_on_device: false,
            differs_on_the_device: false,
            parameters: Vec::new(),
            body: Statement::If(load, Box::new(Statement::Block(Vec::new())), None),
        }
    }

    #[test]
    fn a_panic_in_one_function_costs_only_that_function() {
        let mut unit = LoweredUnit::default();
        for (name, line) in [("first", 1), ("second", 2), ("third", 3)] {
            unit.functions
                .insert(name.into(), reads_through_null(name, line));
        }
        let program = SourceProgram::new(vec![unit.into()], &[]);
        let gathered = follow_all(&program, &HashSet::new(), |root| {
            assert_ne!(&*root.function.name, "second");
            evaluate::follow(&program, root.unit, root.function, root.is_called)
        })
        .unwrap();

        let functions: Vec<_> = gathered
            .incidents
            .iter()
            .map(|incident| incident.function.as_deref())
            .collect();
        assert_eq!(functions, [Some("first"), Some("third")]);
        let [Gap::OwnFailure { work, .. }] = &gathered.gaps[..] else {
            panic!("{:?}", gathered.gaps);
        };
        assert_eq!(*work, Work::Function("second".into()));
    }
}
