//! A short loop is followed turn by turn. Any other is followed for one turn that stands for all.

use super::*;
use crate::ir::*;

const TURN_LIMIT: i128 = 12;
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
        Some(
            (&self.limit - &self.first)
                .constant()?
                .checked_div(self.step.constant()?)?
                + 1,
        )
    }

    fn meaning(&self) -> Meaning {
        let last = match (self.step.constant(), self.turns()) {
            (Some(1 | -1), _) => Some(self.limit.clone()),
            (_, turns) => turns.map(|turns| &self.first + &(&self.step * (turns - 1))),
        };
        match self.step.is_never_negative() {
            true => Meaning::Counter {
                low: Some(self.first.clone()),
                high: last,
            },
            false => Meaning::Counter {
                low: last,
                high: Some(self.first.clone()),
            },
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
    pub(super) fn run_loop(&mut self, turns: &'a Loop) {
        let (guard, breaks, jumps) = (
            self.state.guard,
            self.frame.breaks.len(),
            self.frame.jumps(),
        );
        let first_symbol = self.symbols.len();
        self.loops.push(RunningLoop {
            syntax: turns,
            first_symbol,
            counter: None,
            followed: FollowedTurn::Nothing,
        });
        let mut goes_on = if turns.tests_first {
            self.condition(turns)
        } else {
            Some(true)
        };
        let counter = if goes_on == Some(false) {
            None
        } else {
            self.counter(turns)
        };
        let is_long = goes_on == Some(true)
            && counter
                .as_ref()
                .and_then(Counter::turns)
                .is_some_and(|it| it > TURN_LIMIT);
        if let Some(running) = self.loops.last_mut() {
            running.counter = counter;
        }
        let singly = match is_long {
            _ if self.steps > PATIENCE || self.loops.len() > 3 => 0,
            // The second turn shows what the first has released.
            true => 2 * i128::from(self.loops.len() == 1 && self.thread.is_none()),
            false => TURN_LIMIT,
        };
        for number in 0..singly {
            if goes_on == Some(true) && !self.state.is_unreachable {
                self.now_following(FollowedTurn::Turn(number));
                self.turn(turns);
                goes_on = self.condition(turns);
            }
        }
        if goes_on != Some(false) && !self.state.is_unreachable {
            self.summarise(turns, goes_on.is_some());
        }
        self.loops.pop();
        let arriving = self.frame.breaks.split_off(breaks);
        self.join_all(arriving);
        self.end_guard(guard, jumps);
    }

    fn condition(&mut self, turns: &'a Loop) -> Option<bool> {
        turns
            .condition
            .as_ref()
            .map_or(Some(true), |it| self.test(it))
    }

    fn turn(&mut self, turns: &'a Loop) {
        let (guard, continues, jumps) = (
            self.state.guard,
            self.frame.continues.len(),
            self.frame.jumps(),
        );
        self.run(&turns.body);
        let arriving = self.frame.continues.split_off(continues);
        self.join_all(arriving);
        self.end_guard(guard, jumps);
        if let Some(step) = &turns.step {
            self.effects(step);
        }
    }

    /// The step is a guess, which each round puts to the test.
    fn counter(&mut self, turns: &'a Loop) -> Option<Counter> {
        let Form::Binary(operator, variable, bound, _) =
            &*unconverted(turns.condition.as_ref()?).form
        else {
            return None;
        };
        let Form::Load(address, of_type @ Type::Integer { bytes: 4.., .. }) =
            &*unconverted(variable).form
        else {
            return None;
        };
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
        let (address, of_type) = (self.value(address), *of_type);
        let first = self.read(&address, of_type).number()?.clone();
        let (before, found) = (self.state.clone(), self.found.len());
        let bound = self.value(bound);
        let mut next = None;
        if let Some(step) = &turns.step {
            self.effects(step);
            next = Some(self.read(&address, of_type));
        }
        self.state = before;
        self.discard_findings(found);
        let step = match next {
            Some(next) => next.number()? - &first,
            None => Number::from(direction),
        };
        let counter = Counter {
            limit: bound.number()? + slack,
            address,
            of_type,
            first,
            step,
        };
        (!counter.step.is_zero() && (&counter.step * direction).is_never_negative())
            .then_some(counter)
    }

    /// Whether the innermost loop's test is `<=`, and `<` would leave out just the turn that is being followed.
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
            (FollowedTurn::All(symbol), _) => offset.symbols().any(|it| it == *symbol),
            (FollowedTurn::Nothing, _) => false,
        };
        is_last && syntax.condition.as_ref().is_some_and(is_inclusive)
    }

    fn now_following(&mut self, followed: FollowedTurn) {
        if let Some(running) = self.loops.last_mut() {
            running.followed = followed;
        }
    }

    fn summarise(&mut self, turns: &'a Loop, is_entered: bool) {
        let (entry, jumps, found) = (
            self.state.clone(),
            self.frame.jump_counts(),
            self.found.len(),
        );
        let mut counter = self.counter(turns);
        let first_varying = self
            .loops
            .first()
            .map(|it| it.first_symbol)
            .into_iter()
            .chain(self.thread.as_ref().map(|it| it.first_symbol))
            .min();
        let is_invariant = |it: &Counter| {
            (&it.limit - &it.first)
                .symbols()
                .all(|symbol| Some(symbol) < first_varying)
        };
        let is_outermost = self.loops.len() == 1 && self.thread.is_none();
        // Whether an inner loop runs at all may depend on the outer loop's turn, or on the thread.
        let is_guard = !is_entered && !is_outermost && !counter.as_ref().is_some_and(is_invariant);
        let mut rounds = 0;
        loop {
            self.frame.drop_jumps(jumps);
            self.discard_findings(found);
            if let Some(counter) = &counter {
                self.write(&counter.address, &Value::Unknown, counter.of_type);
            }
            let head = self.state.clone();
            let is_steady = self.round(turns, counter.as_ref(), is_guard);
            if !is_steady && !self.state.is_unreachable {
                (self.state, counter) = (entry.clone(), None);
                continue;
            }
            let may_end = self.condition(turns) != Some(true) || counter.is_some() || !is_entered;
            let after = std::mem::replace(&mut self.state, head.clone());
            self.widen(State {
                guard: head.guard,
                ..after
            });
            rounds += 1;
            if self.state == head || self.steps > STEP_LIMIT {
                self.state.is_unreachable |= !may_end || self.steps > STEP_LIMIT;
                break;
            }
            if rounds >= ROUND_LIMIT {
                let changed = self
                    .state
                    .contents
                    .iter()
                    .filter(|(id, now)| head.contents.get(id) != Some(now));
                self.escape(changed.map(|(&id, _)| id).collect());
            }
        }
        // A loop that can be left early may never reach its last turn.
        if self.frame.jump_counts() != jumps {
            for found in self.found.iter_mut().skip(found) {
                found.is_retracted |= found.relies_on == Reliance::Numbers;
            }
        }
    }

    /// Returns whether the counter moved by its step, towards a bound that stayed.
    fn round(&mut self, turns: &'a Loop, counter: Option<&Counter>, is_guard: bool) -> bool {
        if is_guard {
            self.new_guard();
        }
        let Some(counter) = counter else {
            self.now_following(FollowedTurn::Nothing);
            self.turn(turns);
            return true;
        };
        let (symbol, now) = (self.symbols.len(), self.symbol(counter.meaning()));
        self.now_following(FollowedTurn::All(symbol));
        self.write(
            &counter.address,
            &Value::Number(now.clone(), None),
            counter.of_type,
        );
        self.turn(turns);
        self.symbols[symbol] = Meaning::Unknown;
        // A bound that is not known is a new symbol each time that it is computed.
        let is_same_bound = |next: &Counter| {
            next.limit == counter.limit
                || next.limit.constant().or(counter.limit.constant()).is_none()
                    && !next.limit.symbols().any(|it| it == symbol)
        };
        self.counter(turns).is_some_and(|next| {
            next.first == &now + &counter.step && next.step == counter.step && is_same_bound(&next)
        })
    }
}
