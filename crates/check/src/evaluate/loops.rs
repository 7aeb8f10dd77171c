//! A short loop is followed turn by turn. Any other is followed for one turn that stands for all.

use super::*;
use crate::ir::*;

/// A loop with more turns is a long one.
const TURN_LIMIT: i128 = 12;
/// Inside more loops than this, no turn is followed by itself.
const NESTING_LIMIT: usize = 3;
/// How often a turn is repeated for what is known at its start to settle.
const ROUND_LIMIT: usize = 6;

/// A variable that the condition compares with a bound.
#[derive(Clone)]
struct Counter {
    address: Value,
    of_type: Type,
    first: Number,
    /// The furthest value that passes the test.
    limit: Number,
    step: Number,
}

impl Counter {
    fn turns(&self) -> Option<i128> {
        let distance = (&self.limit - &self.first).constant()?;
        let steps = distance.checked_div(self.step.constant()?)?;
        Some(steps + 1)
    }

    /// Whether a later look at the loop finds the same bound. `symbol` stands for this counter.
    fn has_bound_of(&self, later: &Self, symbol: Symbol) -> bool {
        if later.limit == self.limit {
            return true;
        }
        // A bound that is not known is a new symbol each time that it is computed.
        let are_unknown = self.limit.constant().is_none() && later.limit.constant().is_none();
        are_unknown && !later.limit.depends_on(symbol)
    }

    fn meaning(&self) -> Meaning {
        let last = match (self.step.constant(), self.turns()) {
            (Some(1 | -1), _) => Some(self.limit.clone()),
            (_, turns) => turns.map(|turns| &self.first + &(&self.step * (turns - 1))),
        };
        let first = Some(self.first.clone());
        if self.step.is_never_negative() {
            Meaning::Counter {
                low: first,
                high: last,
            }
        } else {
            Meaning::Counter {
                low: last,
                high: first,
            }
        }
    }
}

#[derive(Clone, Copy)]
enum FollowedTurn {
    Nothing,
    /// Counted from 0.
    Turn(i128),
    /// With this symbol for the counter.
    All(usize),
}

#[derive(Clone)]
pub(crate) struct RunningLoop<'a> {
    pub syntax: &'a Loop,
    /// The symbols from this one on were made inside it.
    pub first_symbol: usize,
    /// As it was before the first turn.
    counter: Option<Counter>,
    followed: FollowedTurn,
}

pub(crate) fn unconverted(mut expression: &Expression) -> &Expression {
    while let Form::Convert(inner, _) = &*expression.form {
        expression = inner;
    }
    expression
}

impl<'a> Evaluator<'a> {
    pub(super) fn run_loop(&mut self, syntax: &'a Loop) {
        let guard = self.state.guard;
        let breaks = self.frame.breaks.len();
        let jumps = self.frame.jumps();
        let first_symbol = self.symbols.len();
        self.loops.push(RunningLoop {
            syntax,
            first_symbol,
            counter: None,
            followed: FollowedTurn::Nothing,
        });
        let mut goes_on = if syntax.tests_first {
            self.condition(syntax)
        } else {
            Some(true)
        };
        let counter = if goes_on == Some(false) {
            None
        } else {
            self.counter(syntax)
        };
        let turns = counter.as_ref().and_then(Counter::turns);
        let is_long = goes_on == Some(true) && turns.is_some_and(|turns| turns > TURN_LIMIT);
        if let Some(running) = self.loops.last_mut() {
            running.counter = counter;
        }
        for number in 0..self.turns_to_follow_singly(is_long) {
            if goes_on != Some(true) || self.state.is_unreachable {
                break;
            }
            self.now_following(FollowedTurn::Turn(number));
            self.turn(syntax);
            goes_on = self.condition(syntax);
        }
        if goes_on != Some(false) && !self.state.is_unreachable {
            self.summarise(syntax, goes_on.is_some());
        }
        self.loops.pop();
        let arriving = self.frame.breaks.split_off(breaks);
        self.join_all(arriving);
        self.end_guard(guard, jumps);
    }

    fn turns_to_follow_singly(&self, is_long: bool) -> i128 {
        if self.steps > PATIENCE || self.loops.len() > NESTING_LIMIT {
            0
        } else if !is_long {
            TURN_LIMIT
        } else if self.is_in_outermost_host_loop() {
            // The second turn shows what the first has released.
            2
        } else {
            0
        }
    }

    fn is_in_outermost_host_loop(&self) -> bool {
        self.loops.len() == 1 && self.thread.is_none()
    }

    /// `None` if it can't be decided.
    fn condition(&mut self, syntax: &'a Loop) -> Option<bool> {
        match &syntax.condition {
            Some(condition) => self.test(condition),
            None => Some(true),
        }
    }

    fn turn(&mut self, syntax: &'a Loop) {
        let guard = self.state.guard;
        let continues = self.frame.continues.len();
        let jumps = self.frame.jumps();
        self.run(&syntax.body);
        let arriving = self.frame.continues.split_off(continues);
        self.join_all(arriving);
        self.end_guard(guard, jumps);
        if let Some(step) = &syntax.step {
            self.effects(step);
        }
    }

    /// The step is a guess, which each round puts to the test.
    fn counter(&mut self, syntax: &'a Loop) -> Option<Counter> {
        let condition = unconverted(syntax.condition.as_ref()?);
        let Form::Binary(operator, variable, bound, _) = &*condition.form else {
            return None;
        };
        let Form::Load(address, of_type @ Type::Integer { bytes: 4.., .. }) =
            &*unconverted(variable).form
        else {
            return None;
        };
        // `slack` leads from the bound to the furthest value that passes the test.
        let (slack, direction) = match operator {
            Operator::Less => (-1, 1),
            Operator::AtMost => (0, 1),
            Operator::More => (1, -1),
            Operator::AtLeast => (0, -1),
            _ => return None,
        };
        if !matches!(*address.form, Form::Variable { .. }) {
            return None;
        }
        let address = self.value(address);
        let of_type = *of_type;
        let first = self.read(&address, of_type).number()?.clone();
        // The bound and the step are only tried out, and leave no trace.
        let before = self.state.clone();
        let earlier_findings = self.found.len();
        let bound = self.value(bound);
        let mut next = None;
        if let Some(step) = &syntax.step {
            self.effects(step);
            next = Some(self.read(&address, of_type));
        }
        self.state = before;
        self.discard_findings(earlier_findings);
        let step = match next {
            Some(next) => next.number()? - &first,
            None => Number::from(direction),
        };
        let moves_towards_bound = !step.is_zero() && (&step * direction).is_never_negative();
        if !moves_towards_bound {
            return None;
        }
        let limit = bound.number()? + slack;
        Some(Counter {
            address,
            of_type,
            first,
            limit,
            step,
        })
    }

    /// Whether the innermost loop's test is `<=`, and `<` would leave out just the turn that is
    /// being followed.
    pub(crate) fn is_at_a_turn_too_many(&self, offset: &Number) -> bool {
        let Some(RunningLoop {
            syntax,
            counter: Some(counter),
            followed,
            ..
        }) = self.loops.last()
        else {
            return false;
        };
        let is_inclusive = |test: &Expression| {
            matches!(*unconverted(test).form, Form::Binary(Operator::AtMost, ..))
        };
        let is_last = match (followed, counter.turns()) {
            (_, Some(..=1)) => false,
            (FollowedTurn::Turn(number), turns) => turns == Some(number + 1),
            (FollowedTurn::All(symbol), _) => offset.depends_on(*symbol),
            (FollowedTurn::Nothing, _) => false,
        };
        is_last && syntax.condition.as_ref().is_some_and(is_inclusive)
    }

    fn now_following(&mut self, followed: FollowedTurn) {
        if let Some(running) = self.loops.last_mut() {
            running.followed = followed;
        }
    }

    /// Whether the loop's length is the same in each turn of the outer loops, and in each thread.
    fn has_fixed_length(&self, counter: &Counter) -> bool {
        let of_loops = self.loops.first().map(|outermost| outermost.first_symbol);
        let of_thread = self.thread.as_ref().map(|thread| thread.first_symbol);
        let first_varying = [of_loops, of_thread]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(0);
        let distance = &counter.limit - &counter.first;
        distance.symbols().all(|symbol| symbol < first_varying)
    }

    /// Follows one turn that stands for all, again and again, until what is known at its start
    /// holds at its end too. `is_entered` says that the loop is sure to have such a turn.
    fn summarise(&mut self, syntax: &'a Loop, is_entered: bool) {
        let entry = self.state.clone();
        let jumps = self.frame.jump_counts();
        let earlier_findings = self.found.len();
        let mut counter = self.counter(syntax);
        let has_fixed_length = counter
            .as_ref()
            .is_some_and(|counter| self.has_fixed_length(counter));
        // Whether an inner loop runs at all may depend on the outer loop's turn, or on the thread.
        let is_guard = !is_entered && !self.is_in_outermost_host_loop() && !has_fixed_length;
        let mut rounds = 0;
        loop {
            self.frame.drop_jumps(jumps);
            self.discard_findings(earlier_findings);
            if let Some(counter) = &counter {
                self.write(&counter.address, &Value::Unknown, counter.of_type);
            }
            let head = self.state.clone();
            let is_steady = self.round(syntax, counter.as_ref(), is_guard);
            if !is_steady && !self.state.is_unreachable {
                // It was no counter after all, so start again without one.
                self.state = entry.clone();
                counter = None;
                continue;
            }
            let may_end = self.condition(syntax) != Some(true) || counter.is_some() || !is_entered;
            let mut after = std::mem::replace(&mut self.state, head.clone());
            after.guard = head.guard;
            self.widen(after);
            if self.steps > STEP_LIMIT {
                self.state.is_unreachable = true;
                break;
            }
            if self.state == head {
                self.state.is_unreachable |= !may_end;
                break;
            }
            rounds += 1;
            if rounds >= ROUND_LIMIT {
                self.escape_changed_since(&head);
            }
        }
        // A loop that can be left early may never reach its last turn.
        if self.frame.jump_counts() != jumps {
            for found in self.found.iter_mut().skip(earlier_findings) {
                found.is_retracted |= found.relies_on == Reliance::Numbers;
            }
        }
    }

    /// Gives up on the objects that keep changing, so that the rounds come to an end.
    fn escape_changed_since(&mut self, earlier: &State) {
        let mut changed = Vec::new();
        for (id, now) in &self.state.contents {
            if earlier.contents.get(id) != Some(now) {
                changed.push(*id);
            }
        }
        self.escape(changed);
    }

    /// Returns whether the counter moved by its step, towards a bound that stayed.
    fn round(&mut self, syntax: &'a Loop, counter: Option<&Counter>, is_guard: bool) -> bool {
        if is_guard {
            self.new_guard();
        }
        let Some(counter) = counter else {
            self.now_following(FollowedTurn::Nothing);
            self.turn(syntax);
            return true;
        };
        let symbol = self.symbols.len();
        let now = self.symbol(counter.meaning());
        self.now_following(FollowedTurn::All(symbol));
        let value = Value::Number(now.clone(), None);
        self.write(&counter.address, &value, counter.of_type);
        self.turn(syntax);
        self.symbols[symbol] = Meaning::Unknown;

        let Some(next) = self.counter(syntax) else {
            return false;
        };
        let has_stepped = next.first == &now + &counter.step;
        has_stepped && next.step == counter.step && counter.has_bound_of(&next, symbol)
    }
}
