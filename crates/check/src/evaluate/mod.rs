//! Follows a program from one function on, without running it.
//!
//! Values are exact where the program fixes them and symbols where it does not. Both arms of a test that can't be
//! decided are followed, and only what they agree on is kept. So what the lints are shown holds whenever that line runs.

mod arithmetic;
mod calls;
mod expressions;
mod join;
mod kernels;
mod library;
mod loops;
mod memory;
mod number;
pub(crate) mod state;
mod statements;

use std::collections::{HashMap, HashSet};

use cuwhy_rules::Draft;

pub(crate) use arithmetic::Meaning;
pub(crate) use calls::Given;
pub(crate) use kernels::{Pass, Thread};
pub(crate) use loops::unconverted;
pub(crate) use number::{Number, Symbol};
pub(crate) use state::{Cells, Contents, Globals, Holds, Id, Object, Pointer, State, Value};

use crate::ir::{At, Function, Name, Operator};
use crate::program::Program;

/// After this many steps, calls are no longer entered, and are followed by themselves later.
const PATIENCE: u64 = 400_000;
const STEP_LIMIT: u64 = 2 * PATIENCE;

pub(crate) struct Found {
    pub draft: Draft,
    /// It holds only if an index takes the values that it seems to.
    pub rests_on_numbers: bool,
    /// An upload of unset memory, which does no harm if the copy is overwritten.
    pub upload_into: Option<Id>,
    pub is_retracted: bool,
    /// What it is about has been mended, so it will not be found again.
    pub is_lasting: bool,
}

#[derive(Default)]
pub(crate) struct Frame<'a> {
    pub function: Option<&'a Function>,
    pub unit: usize,
    pub called_at: Option<At>,
    pub variables: HashMap<Name, Id>,
    /// Those in scope, with the parameters first.
    pub locals: Vec<Id>,
    ended: Vec<Id>,
    destroyed: Vec<Id>,
    breaks: Vec<State>,
    continues: Vec<State>,
    returns: Vec<State>,
    gotos: Vec<(Name, State)>,
}

impl Frame<'_> {
    /// Of the paths that have jumped and not yet arrived.
    fn jump_counts(&self) -> [usize; 3] {
        [self.breaks.len(), self.returns.len(), self.gotos.len()]
    }

    fn jumps(&self) -> usize {
        self.jump_counts().iter().sum::<usize>() + self.continues.len()
    }

    fn drop_jumps(&mut self, [breaks, returns, gotos]: [usize; 3]) {
        self.breaks.truncate(breaks);
        self.returns.truncate(returns);
        self.gotos.truncate(gotos);
    }
}

pub(crate) struct Evaluator<'a> {
    pub program: &'a Program,
    pub state: State,
    pub objects: Vec<Object>,
    pub symbols: Vec<Meaning>,
    pub frame: Frame<'a>,
    callers: Vec<Frame<'a>>,
    /// Each with the first symbol that was made inside it.
    pub loops: Vec<loops::RunningLoop<'a>>,
    /// Set inside a kernel.
    pub thread: Option<Thread<'a>>,
    pub found: Vec<Found>,
    /// Work has gone into a graph, and is done in another order than the program's.
    pub has_captured: bool,
    pub steps: u64,
    globals: HashMap<(Name, bool), Id>,
    operations: HashMap<(Operator, Number, Number), Number>,
    /// The symbols whose remainders the program looks at.
    aligned: HashSet<Symbol>,
    launches: HashMap<At, u32>,
    guards: u32,
    reached: HashSet<usize>,
}

pub(crate) struct Outcome {
    pub drafts: Vec<Draft>,
    /// By [`Function::identity`].
    pub reached: HashSet<usize>,
    pub was_cut_short: bool,
}

pub(crate) fn follow(
    program: &Program,
    unit: usize,
    function: &Function,
    is_called: bool,
) -> Outcome {
    let is_start = function.is_main() && !program.has_code_before_main;
    let mut evaluator = Evaluator {
        program,
        state: State {
            globals: if is_start {
                Globals::AsAtTheStart
            } else {
                Globals::Changed
            },
            ..State::default()
        },
        objects: Vec::new(),
        symbols: Vec::new(),
        frame: Frame {
            unit,
            ..Frame::default()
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
    let drafts = evaluator
        .found
        .into_iter()
        .filter(|it| !it.is_retracted)
        .map(|it| it.draft)
        .collect();
    Outcome {
        drafts,
        reached: evaluator.reached,
        was_cut_short: evaluator.steps > STEP_LIMIT,
    }
}

impl<'a> Evaluator<'a> {
    /// Innermost first.
    pub(crate) fn frames(&self) -> impl Iterator<Item = &Frame<'a>> {
        std::iter::once(&self.frame).chain(self.callers.iter().rev())
    }

    /// Forgets what was found on a trial, and is to be found again if it holds.
    fn discard_findings(&mut self, kept: usize) {
        let later = self.found.split_off(kept.min(self.found.len()));
        self.found
            .extend(later.into_iter().filter(|it| it.is_lasting));
    }

    /// Whether an index into this object takes the values that it seems to.
    pub(crate) fn is_sure(&self, id: Id) -> bool {
        [0, self.objects[id].guard].contains(&self.state.guard)
            && self.thread.as_ref().is_none_or(|it| it.pass != Pass::Any)
    }
}
