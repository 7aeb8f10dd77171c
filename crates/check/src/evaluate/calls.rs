//! Calls of the user's own functions.

use std::mem::{replace, take};

use cuwhy_evidence::mistakes::Mistake;

use super::*;
use crate::ir::*;

const DEPTH_LIMIT: usize = 24;

/// A call whose arguments have been computed.
pub(crate) struct Given<'a> {
    pub call: &'a SourceCall,
    pub at: &'a At,
    pub values: Vec<Value>,
}

impl Given<'_> {
    pub(crate) fn value(&self, index: usize) -> Value {
        self.values.get(index).cloned().unwrap_or_default()
    }

    pub(crate) fn name(&self, index: usize) -> String {
        self.call
            .arguments
            .get(index)
            .and_then(Expression::name)
            .unwrap_or_default()
    }

    /// Of all of its numbers.
    pub(crate) fn origins(&self) -> SizeOrigins {
        self.call
            .origins
            .iter()
            .flat_map(|origins| origins.iter().cloned())
            .collect()
    }

    pub(crate) fn pointee(&self, index: usize) -> Option<&Element> {
        self.call.pointees.get(index)?.as_ref()
    }
}

impl<'a> Evaluator<'a> {
    pub(super) fn call(&mut self, call: &'a SourceCall, at: &'a At, this: Option<Value>) -> Value {
        let mut values = Vec::from_iter(this);
        for argument in &call.arguments {
            values.push(self.value(argument));
        }
        let given = Given { call, at, values };
        let value = match self.callee(&call.key) {
            _ if self.state.is_unreachable => Value::Unknown,
            callee if call.launch.is_some() => {
                self.launch(&given, callee);
                Value::Unknown
            }
            Some((unit, function)) => self.enter(unit, function, &given.values, Some(&given)),
            None if call.is_from_library => self.library(&given),
            None => {
                self.unknown_code(&given.values);
                Value::Unknown
            }
        };
        if call.never_returns {
            self.end_program();
        }
        if value == Value::Unknown {
            self.unknown(call.result)
        } else {
            value
        }
    }

    /// It is not known which copies of an object the compiler leaves out, so what a destructor does
    /// is not kept. Only a release by the wrong function is wrong whenever it comes.
    pub(super) fn try_destructor(&mut self, id: Id) {
        if self.state.is_unreachable {
            return;
        }
        let destructor = self.objects[id].destructor.as_ref();
        let Some((unit, function)) = destructor.and_then(|key| self.callee(key)) else {
            return;
        };
        let before = self.state.clone();
        let earlier_findings = self.found.len();
        self.enter(unit, function, &[Value::start_of(id)], None);
        for found in self.found.iter_mut().skip(earlier_findings) {
            let is_mismatch = matches!(
                found.incident.mistake,
                Mistake::WrongRelease(_) | Mistake::NotABlock(_)
            );
            found.is_retracted |= !is_mismatch;
        }
        self.state = before;
    }

    /// With its unit. `None` unless it is the user's, and is to be entered.
    fn callee(&self, key: &Name) -> Option<(usize, &'a Function)> {
        let (unit, function) = self.program.function(self.frame.unit, key)?;
        let mut running = self.frames().filter_map(|frame| frame.function);
        if running.any(|running| std::ptr::eq(running, function)) {
            return None;
        }
        let runs_on_the_device = function.is_kernel || self.thread.is_some();
        if runs_on_the_device && function.differs_on_the_device {
            return None;
        }
        if self.callers.len() >= DEPTH_LIMIT || self.steps >= PATIENCE {
            return None;
        }
        Some((unit, function))
    }

    pub(crate) fn enter(
        &mut self,
        unit: usize,
        function: &'a Function,
        values: &[Value],
        given: Option<&Given<'a>>,
    ) -> Value {
        self.reached.insert(function.identity());
        let guard = self.state.guard;
        let frame = Activation {
            function: Some(function),
            unit,
            called_at: given.map(|given| given.at.clone()),
            ..Activation::default()
        };
        self.callers.push(replace(&mut self.frame, frame));
        for (index, parameter) in function.parameters.iter().enumerate() {
            let id = self.create(Self::object_of(parameter, None), Contents::unknown());
            let value = values.get(index).unwrap_or(&Value::Unknown);
            self.write(&Value::start_of(id), value, parameter.of_type);
            self.frame.variables.insert(parameter.key.clone(), id);
            self.frame.locals.push(id);
        }
        // The extra arguments of a variadic function are not followed.
        self.escape_all(values.get(function.parameters.len()..).unwrap_or_default());
        self.run(&function.body);
        let returns = take(&mut self.frame.returns);
        self.join_all(returns);
        // A path that returned early has not been through the ends of its scopes.
        for id in take(&mut self.frame.destroyed) {
            self.unknown_code(&[Value::start_of(id)]);
        }
        for id in take(&mut self.frame.ended) {
            self.state.contents.remove(&id);
        }
        let lost = self.lost_allocations(given);
        self.end_scope(0);
        self.frame = self.callers.pop().unwrap_or_default();
        self.state.guard = guard;
        for (address, value) in lost {
            let address = self.value(address);
            self.write(&address, &value, Type::Pointer);
        }
        take(&mut self.state.result)
    }
}
