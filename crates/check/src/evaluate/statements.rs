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

    pub(super) fn branch(&mut self, truth: Option<bool>, mut arm: impl FnMut(&mut Self, bool)) {
        if let Some(truth) = truth {
            return arm(self, truth);
        }
        let (before, jumps) = (self.state.clone(), self.frame.jumps());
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
        }
        match statement {
            Statement::Label(label) if self.steps <= STEP_LIMIT => {
                let arriving: Vec<_> = self
                    .frame
                    .gotos
                    .extract_if(.., |(name, _)| name == label)
                    .collect();
                arriving.into_iter().for_each(|(_, state)| self.join(state));
            }
            _ if self.state.is_unreachable => {}
            Statement::Expression(expression) => self.effects(expression),
            Statement::Declare(declaration) => self.declare(declaration),
            Statement::Block(statements) => statements.iter().for_each(|it| self.run(it)),
            Statement::Scope(statements) => {
                let outer = self.frame.locals.len();
                statements.iter().for_each(|it| self.run(it));
                self.end_scope(outer);
            }
            Statement::If(test, yes, no) => {
                let truth = self.test(test);
                self.branch(truth, |it, is_true| {
                    if is_true { Some(yes) } else { no.as_ref() }
                        .into_iter()
                        .for_each(|arm| it.run(arm))
                });
            }
            Statement::Loop(turns) => self.run_loop(turns),
            Statement::Switch(value, statements) => self.switch(value, statements),
            Statement::Return(value) => {
                self.state.result = value.as_ref().map_or(Value::Unknown, |it| self.value(it));
                self.frame
                    .locals
                    .clone()
                    .into_iter()
                    .for_each(|id| self.try_destructor(id));
                let state = self.leave();
                // Giving up early says nothing about the indices that are used later.
                let ends_all =
                    self.callers.len() <= 1 && self.loops.is_empty() && self.thread.is_none();
                self.frame.returns.extend((!ends_all).then_some(state));
            }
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
            Statement::Label(_) | Statement::Case(_) => {}
        }
    }

    pub(crate) fn end_program(&mut self) {
        self.leave();
        // A kernel's `assert` is a bounds test like any other.
        self.frame
            .returns
            .extend(self.thread.as_ref().map(|_| State::unreachable()));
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
        let chosen = self.used(value).constant();
        let (breaks, jumps, entry) = (self.frame.breaks.len(), self.frame.jumps(), self.leave());
        let has = |wanted| {
            statements
                .iter()
                .any(|it| matches!(it, Statement::Case(case) if *case == wanted))
        };
        let target = chosen.map(|it| Some(it).filter(|_| has(chosen)));
        for statement in statements {
            match statement {
                Statement::Case(case) if target.is_none_or(|it| it == *case) => {
                    self.join(entry.clone());
                    if target.is_none() {
                        self.new_guard();
                    }
                }
                _ => self.run(statement),
            }
        }
        let guard = entry.guard;
        let passing = (target.flatten().is_none() && !has(None)).then_some(entry);
        self.frame
            .breaks
            .split_off(breaks)
            .into_iter()
            .chain(passing)
            .for_each(|state| self.join(state));
        self.end_guard(guard, jumps);
    }
}
