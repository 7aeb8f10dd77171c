//! Follows a program from one function on, without running it.
//!
//! Values are exact where the program fixes them and symbols where it does not. Both arms of a test
//! that can't be decided are followed, and only what they agree on is kept. So what the lints are
//! shown holds whenever that line runs.

mod arithmetic;
mod calls;
mod cuda;
mod expressions;
mod join;
mod kernels;
mod library;
mod loops;
mod memory;
mod number;
mod ranges;
mod samples;
pub(crate) mod state;
mod statements;
mod variables;

use std::collections::{HashMap, HashSet};

use cuwhy_evidence::Incident;

pub(crate) use calls::Given;
pub(crate) use kernels::{FollowedThread, Pass};
pub(crate) use loops::unconverted;
pub(crate) use number::{Number, Symbol};
pub(crate) use ranges::Meaning;
pub(crate) use state::{
    Cells, Contents, Freed, Globals, Holds, Id, State, TrackedObject, TrackedPointer, Value,
};

use crate::ir::{At, Function, Name, Operator};
use crate::program::SourceProgram;

/// After this many steps, calls are no longer entered, and are followed by themselves later.
const PATIENCE: u64 = 400_000;
const STEP_LIMIT: u64 = 2 * PATIENCE;

pub(crate) struct Found {
    pub incident: Incident,
    pub relies_on: Reliance,
    pub is_retracted: bool,
    /// The evaluator has gone on as if the mistake were mended, so a second pass would not find it
    /// again.
    pub is_lasting: bool,
}

/// What may yet turn out false, and take an incident back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reliance {
    Nothing,
    /// That an index takes the values that it seems to.
    Numbers,
    /// That this object is read before it is overwritten. Until then an upload of unset memory does
    /// no harm.
    UploadBeingRead(Id),
}

/// One call of a function that is being followed.
#[derive(Default)]
pub(crate) struct Activation<'a> {
    pub function: Option<&'a Function>,
    pub unit: usize,
    pub called_at: Option<At>,
    pub variables: HashMap<Name, Id>,
    /// Those in scope, with the parameters first.
    pub locals: Vec<Id>,
    /// The locals whose scopes have ended.
    ended: Vec<Id>,
    /// Those of them that have destructors.
    destroyed: Vec<Id>,
    // The paths that have jumped and not yet arrived.
    breaks: Vec<State>,
    continues: Vec<State>,
    returns: Vec<State>,
    gotos: Vec<(Name, State)>,
}

/// How many paths have left a loop's body for somewhere other than its next turn.
#[derive(Clone, Copy, PartialEq)]
struct JumpCounts {
    breaks: usize,
    returns: usize,
    gotos: usize,
}

impl Activation<'_> {
    fn jump_counts(&self) -> JumpCounts {
        JumpCounts {
            breaks: self.breaks.len(),
            returns: self.returns.len(),
            gotos: self.gotos.len(),
        }
    }

    /// How many paths have jumped and not yet arrived.
    fn jumps(&self) -> usize {
        self.breaks.len() + self.continues.len() + self.returns.len() + self.gotos.len()
    }

    fn drop_jumps(&mut self, kept: JumpCounts) {
        self.breaks.truncate(kept.breaks);
        self.returns.truncate(kept.returns);
        self.gotos.truncate(kept.gotos);
    }
}

pub(crate) struct Evaluator<'a> {
    pub program: &'a SourceProgram,
    pub state: State,
    pub objects: Vec<TrackedObject>,
    pub symbols: Vec<Meaning>,
    pub frame: Activation<'a>,
    callers: Vec<Activation<'a>>,
    /// Outermost first.
    pub loops: Vec<loops::RunningLoop<'a>>,
    /// Set inside a kernel.
    pub thread: Option<FollowedThread<'a>>,
    pub found: Vec<Found>,
    /// Work has gone into a graph, and is done in another order than the program's.
    pub has_captured: bool,
    pub steps: u64,
    /// By key, and by whether it is the kernels' copy of a `__device__` variable.
    globals: HashMap<(Name, bool), Id>,
    /// The symbol for each result that is no polynomial.
    operations: HashMap<(Operator, Number, Number), Number>,
    /// The symbols whose remainders the program looks at.
    aligned: HashSet<Symbol>,
    /// How often each launch has been followed.
    launches: HashMap<At, u32>,
    /// How many have been made.
    guards: u32,
    reached: HashSet<usize>,
}

pub(crate) struct Followed {
    pub incidents: Vec<Incident>,
    /// By [`Function::identity`].
    pub reached: HashSet<usize>,
    pub was_cut_short: bool,
}

pub(crate) fn follow(
    program: &SourceProgram,
    unit: usize,
    function: &Function,
    is_called: bool,
) -> Followed {
    let is_start = function.is_main() && !program.has_code_before_main;
    let globals = if is_start {
        Globals::AsAtTheStart
    } else {
        Globals::Changed
    };
    let mut evaluator = Evaluator {
        program,
        state: State {
            globals,
            ..State::default()
        },
        objects: Vec::new(),
        symbols: Vec::new(),
        frame: Activation {
            unit,
            ..Activation::default()
        },
        callers: Vec::new(),
        loops: Vec::new(),
        thread: None,
        found: Vec::new(),
        has_captured: false,
        steps: 0,
        globals: HashMap::new(),
        operations: HashMap::new(),
        aligned: HashSet::new(),
        launches: HashMap::new(),
        guards: 0,
        reached: HashSet::new(),
    };
    if function.is_kernel || function.is_on_device {
        evaluator.follow_unlaunched(unit, function, is_called);
    } else {
        evaluator.enter(unit, function, &[], None);
    }
    let mut incidents = Vec::new();
    for found in evaluator.found {
        if !found.is_retracted {
            incidents.push(found.incident);
        }
    }
    Followed {
        incidents,
        reached: evaluator.reached,
        was_cut_short: evaluator.steps > STEP_LIMIT,
    }
}

impl<'a> Evaluator<'a> {
    /// Innermost first.
    pub(crate) fn frames(&self) -> impl Iterator<Item = &Activation<'a>> {
        std::iter::once(&self.frame).chain(self.callers.iter().rev())
    }

    /// Forgets what was found on a trial, and is to be found again if it holds.
    fn discard_findings(&mut self, kept: usize) {
        let later = self.found.split_off(kept.min(self.found.len()));
        for found in later {
            if found.is_lasting {
                self.found.push(found);
            }
        }
    }

    /// Whether an index into this object takes the values that it seems to.
    pub(crate) fn is_sure(&self, id: Id) -> bool {
        // A test that came before the object was made can't be guarding an index into it.
        let is_unguarded = self.state.guard == 0 || self.state.guard == self.objects[id].guard;
        let is_any_thread = self
            .thread
            .as_ref()
            .is_some_and(|thread| thread.pass == Pass::Any);
        is_unguarded && !is_any_thread
    }
}
