//! Reads the variables of a Python function that a thread is in.

use cuwhy_abi::python::{Layout, REFERENCE_FLAGS};
use cuwhy_debuginfo::ReadMemory;
use cuwhy_evidence::Frame;

use super::observer::Observer;
use super::python::{LENGTH_FIELD, interpreter};

const ITEM_LIMIT: u64 = 4096;

pub(crate) struct PythonCall<'o, 'a> {
    observer: &'o Observer<'a>,
    layout: &'static Layout,
    frame: u64,
    /// The first of its callers that is in another file.
    outside_caller: Option<Frame>,
}

impl<'a> Observer<'a> {
    /// `None` unless the thread's innermost Python function has that name.
    pub(crate) fn python_call(&self, function: &str) -> Option<PythonCall<'_, 'a>> {
        let (_, layout) = interpreter(self.space.modules)?;
        let frames = self.python_frames();
        let describe = |&frame: &u64| {
            self.python_frame(layout, layout.place(frame, |at| self.word_or_zero(at)))
        };
        let innermost = describe(frames.first()?)?;
        if innermost.function.as_deref() != Some(function) {
            return None;
        }
        let file_of = |frame: &Frame| frame.location.as_ref().map(|at| at.file.clone());
        let mut callers = frames.iter().filter_map(describe);
        Some(PythonCall {
            observer: self,
            layout,
            frame: frames[0],
            outside_caller: callers.find(|caller| file_of(caller) != file_of(&innermost)),
        })
    }
}

impl PythonCall<'_, '_> {
    pub(crate) fn is_on_behalf_of_the_user(&self) -> bool {
        self.outside_caller
            .as_ref()
            .is_some_and(|caller| caller.is_users)
    }

    pub(crate) fn text(&self, variable: &str) -> Option<String> {
        self.as_text(self.variable(variable)?)
    }

    /// Of a tuple or a list.
    pub(crate) fn texts(&self, variable: &str) -> Option<Vec<String>> {
        let items = self.items(self.variable(variable)?)?;
        items.into_iter().map(|item| self.as_text(item)).collect()
    }

    fn variable(&self, name: &str) -> Option<u64> {
        const IN_CELL: u64 = 16;
        let (observer, layout) = (self.observer, self.layout);
        let [code, _] = layout.place(self.frame, |at| observer.word_or_zero(at));
        let names = self.items(observer.field(code, layout.local_names)?)?;
        let index = names
            .iter()
            .position(|&own| self.as_text(own).as_deref() == Some(name))?;
        let value =
            observer.field(self.frame, layout.locals + 8 * index as u64)? & !REFERENCE_FLAGS;
        match &self.type_of(value)?[..] {
            b"cell" => observer.field(value, IN_CELL),
            _ => Some(value),
        }
    }

    fn type_of(&self, object: u64) -> Option<Vec<u8>> {
        const TYPE_FIELD: u64 = 8;
        const NAME_IN_TYPE: u64 = 24;
        let observer = self.observer;
        let name = observer.field(observer.field(object, TYPE_FIELD)?, NAME_IN_TYPE)?;
        Some(observer.memory.c_string(name, 16))
    }

    fn as_text(&self, object: u64) -> Option<String> {
        const SOURCE_LIMIT: u64 = 16 << 20;
        if self.type_of(object)? != b"str" {
            return None;
        }
        self.observer.python_text(self.layout, object, SOURCE_LIMIT)
    }

    fn items(&self, object: u64) -> Option<Vec<u64>> {
        let observer = self.observer;
        let first = match &self.type_of(object)?[..] {
            // From 3.14 on, a tuple keeps its hash before its items.
            b"tuple" if self.layout.minor >= 14 => object.wrapping_add(32),
            b"tuple" => object.wrapping_add(24),
            b"list" => observer.field(object, 24)?,
            _ => return None,
        };
        let length = observer
            .field(object, LENGTH_FIELD)
            .filter(|&length| length <= ITEM_LIMIT)?;
        (0..length)
            .map(|index| observer.memory.word(first.wrapping_add(8 * index)))
            .collect()
    }
}
