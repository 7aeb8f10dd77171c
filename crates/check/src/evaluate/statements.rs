//! Statements, other than loops.

use std::mem::replace;

use super::*;
use crate::ir::*;

impl<'a> Evaluator<'a> {
    pub(super) fn new_guard(&mut self) {
        self.guards += 1;
        self.state.guard = self.guards;
    }

    /// Ends this path, and gives its state.
    pub(super) fn leave(&mut self) -> State {
        replace(&mut self.state, State::unreachable())
    }

    /// Follows the arm that the test chooses, or else both.
    pub(super) fn branch(&mut self, truth: Option<bool>, mut arm: impl FnMut(&mut Self, bool)) {
        if let Some(truth) = truth {
            return arm(self, truth);
        }
        let before = self.state.clone();
        let jumps = self.frame.jumps();
        let guard = before.guard;
        self.new_guard();
        arm(self, true);
        let taken = replace(&mut self.state, before);
        self.new_guard();
        arm(self, false);
        self.join(taken);
        self.end_guard(guard, jumps);
    }

    /// A guard lasts for as long as a path that it sent elsewhere has not come back.
    pub(super) fn end_guard(&mut self, earlier: u32, jumps: usize) {
        if self.frame.jumps() == jumps {
            self.state.guard = earlier;
        } else {
            self.new_guard();
        }
    }

    pub(super) fn run(&mut self, statement: &'a Statement) {
        if self.steps > STEP_LIMIT {
            self.state.is_unreachable = true;
            return;
        }
        match statement {
            Statement::Label(label) => {
                let gotos = self
                    .frame
                    .gotos
                    .extract_if(.., |(target, _)| target == label);
                let arriving = gotos.map(|(_, state)| state).collect();
                self.join_all(arriving);
            }
            _ if self.state.is_unreachable => {}
            Statement::Expression(expression) => self.effects(expression),
            Statement::Declare(declaration) => self.declare(declaration),
            Statement::Block(statements) => self.run_all(statements),
            Statement::Scope(statements) => {
                let outer = self.frame.locals.len();
                self.run_all(statements);
                self.end_scope(outer);
            }
            Statement::If(test, yes, no) => {
                let truth = self.test(test);
                self.branch(truth, |evaluator, is_true| {
                    if is_true {
                        evaluator.run(yes);
                    } else if let Some(no) = no {
                        evaluator.run(no);
                    }
                });
            }
            Statement::Loop(syntax) => self.run_loop(syntax),
            Statement::Switch(value, statements) => self.switch(value, statements),
            Statement::Return(value) => self.run_return(value.as_ref()),
            Statement::Throw => self.end_program(),
            Statement::Goto(label) => {
                let state = self.leave();
                self.frame.gotos.push((label.clone(), state));
            }
            Statement::Break => {
                let state = self.leave();
                self.frame.breaks.push(state);
            }
            Statement::Continue => {
                let state = self.leave();
                self.frame.continues.push(state);
            }
            Statement::Case(_) => {}
        }
    }

    fn run_all(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            self.run(statement);
        }
    }

    fn run_return(&mut self, value: Option<&'a Expression>) {
        self.state.result = value.map_or(Value::Unknown, |value| self.value(value));
        for id in self.frame.locals.clone() {
            self.try_destructor(id);
        }
        let state = self.leave();
        // Giving up early says nothing about the indices that are used later.
        let ends_all = self.callers.len() <= 1 && self.loops.is_empty() && self.thread.is_none();
        if !ends_all {
            self.frame.returns.push(state);
        }
    }

    pub(crate) fn end_program(&mut self) {
        self.leave();
        // A kernel's `assert` is a bounds test like any other.
        if self.thread.is_some() {
            self.frame.returns.push(State::unreachable());
        }
    }

    pub(super) fn end_scope(&mut self, outer: usize) {
        for id in self.frame.locals.split_off(outer) {
            if self.objects[id].has_destructor {
                self.try_destructor(id);
                self.unknown_code(&[Value::start_of(id)]);
                self.frame.destroyed.push(id);
            }
            self.frame.ended.push(id);
            self.state.contents.remove(&id);
        }
    }

    fn switch(&mut self, value: &'a Expression, statements: &'a [Statement]) {
        const DEFAULT: Option<i128> = None;
        let chosen = self.used(value).constant();
        let earlier_breaks = self.frame.breaks.len();
        let jumps = self.frame.jumps();
        let entry = self.leave();
        let has_case = |wanted| {
            statements
                .iter()
                .any(|statement| matches!(statement, Statement::Case(case) if *case == wanted))
        };
        let has_own_case = chosen.is_some() && has_case(chosen);
        let target = if has_own_case { chosen } else { DEFAULT };

        for statement in statements {
            match statement {
                Statement::Case(_) if chosen.is_none() => {
                    self.join(entry.clone());
                    self.new_guard();
                }
                Statement::Case(case) if *case == target => self.join(entry.clone()),
                _ => self.run(statement),
            }
        }
        let guard = entry.guard;
        let breaks = self.frame.breaks.split_off(earlier_breaks);
        self.join_all(breaks);
        let may_match_no_case = !has_own_case && !has_case(DEFAULT);
        if may_match_no_case {
            self.join(entry);
        }
        self.end_guard(guard, jumps);
    }
}
