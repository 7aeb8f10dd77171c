//! Who used which pointer: the facts from a run's evidence, and their words and labels.

use cuwhy_evidence::mistakes::{
    Actor, Buffer, CallSite, Handover, PastRelease, PointerName, Usage,
};
use cuwhy_evidence::{Access, Call, Crash, Operand, StrayAccess, Trigger};

use crate::functions::plain_function;
use crate::source::{Sources, root_of};
use crate::words::{self, ORDINALS};
use crate::{Label, Text, functions};

/// Linux never maps this much at the bottom of the address space, so an address in it comes from NULL.
pub(crate) const FIRST_PAGE: u64 = 4096;

pub(crate) fn of_crash(crash: &Crash) -> Usage {
    let access = match crash.trigger {
        Trigger::Memory { access, .. } => access,
        _ => Access::Unknown,
    };
    Usage {
        actor: Actor::Cpu,
        access,
        pointer: PointerName::of(pointer_name(crash)),
        line: crash.stack.user_location().cloned(),
        handover: None,
    }
}

pub(crate) fn pointer_name(crash: &Crash) -> Option<&str> {
    crash.pointer.as_ref()?.name.as_deref()
}

pub(crate) fn of_operand(call: &Call, operand: &Operand) -> Usage {
    Usage {
        actor: Actor::Function(call.function.clone()),
        access: if operand.written {
            Access::Write
        } else {
            Access::Read
        },
        pointer: PointerName::of(operand.name.as_deref()),
        line: call.stack.user_location().cloned(),
        handover: None,
    }
}

pub(crate) fn of_stray(stray: &StrayAccess) -> Usage {
    Usage {
        actor: function_called_for(stray).map_or(Actor::Cpu, |name| Actor::Function(name.into())),
        access: stray.access,
        pointer: PointerName::of(stray.pointer.as_deref()),
        line: stray.stack.user_location().cloned(),
        handover: None,
    }
}

/// `None` also where the C++ library calls it, in a template that the user has called.
pub(crate) fn function_called_for(stray: &StrayAccess) -> Option<&str> {
    let is_called_by_user = stray.stack.0.first().is_some_and(|frame| frame.is_users);
    stray
        .function
        .as_deref()
        .filter(|name| is_called_by_user || functions::is_cudas(name))
}

pub(crate) fn actor(usage: &Usage) -> Text {
    match &usage.actor {
        Actor::Cpu => "the CPU".into(),
        Actor::Function(name) => text!("`{}`", words::function(name)),
        Actor::Kernel(name) => text!("kernel `{}`", words::function(name)),
    }
}

pub(crate) fn verb(usage: &Usage) -> &'static str {
    match usage.access {
        Access::Read => "reads",
        Access::Write => "writes",
        Access::Execute => "calls",
        Access::Unknown => "goes",
    }
}

/// "the CPU reads through", "`memset` is given"
pub(crate) fn action(usage: &Usage) -> Text {
    match (&usage.actor, usage.access) {
        (Actor::Function(_), _) | (Actor::Kernel(_), Access::Unknown) => {
            text!("{} is given", actor(usage))
        }
        _ => text!("{} {} through", actor(usage), verb(usage)),
    }
}

/// The pointer's name, or where it came from.
pub(crate) fn pointer(usage: &Usage) -> Text {
    match usage.pointer {
        PointerName::Written(ref name) => text!("`{name}`"),
        PointerName::Argument(index) if index < ORDINALS.len() => {
            text!("its {} argument", words::ordinal(index))
        }
        PointerName::ReadFromMemory => "a pointer that it read from memory".into(),
        _ => "a pointer".into(),
    }
}

/// "kernel `scale` writes through `x`"
pub(crate) fn deed(usage: &Usage) -> Text {
    text!("{} {}", action(usage), pointer(usage))
}

impl Sources<'_> {
    /// Points at the pointer where it is used.
    pub(crate) fn usage_label(&self, usage: &Usage, text: impl Into<Text>) -> Option<Label> {
        let pointer = root_of(usage.pointer.written().unwrap_or_default());
        let function = match &usage.actor {
            Actor::Function(name) => name,
            _ => "",
        };
        self.label(usage.line.as_ref(), &[pointer, function], text)
    }

    pub(crate) fn used_here(&self, usage: &Usage) -> Option<Label> {
        match usage.actor {
            Actor::Cpu => self.usage_label(usage, text!("{} it here", action(usage))),
            _ => self.usage_label(usage, "used here"),
        }
    }

    /// Points at the line that gave a kernel its pointer, which is `what`.
    pub(crate) fn handover_label(&self, usage: &Usage, what: impl Into<Text>) -> Option<Label> {
        let what = what.into();
        let Actor::Kernel(kernel) = &usage.actor else {
            return None;
        };
        match usage.handover.as_ref()? {
            Handover::Launch { line, argument } => {
                let words = [
                    argument.as_deref().unwrap_or_default(),
                    plain_function(kernel),
                ];
                let text = text!("{} is given {what} here", pointer(usage));
                self.label(line.as_ref(), &words, text)
            }
            Handover::Copy(copy) => self.call_label(copy, text!("what this copies holds {what}")),
        }
    }

    pub(crate) fn call_label(&self, call: &CallSite, text: impl Into<Text>) -> Option<Label> {
        self.label(call.line.as_ref(), &[&call.function], text)
    }

    /// Points at the allocation or the declaration.
    pub(crate) fn buffer_label(&self, buffer: &Buffer, text: impl Into<Text>) -> Option<Label> {
        let allocator = buffer.allocator().unwrap_or_default();
        let name = buffer.name.as_deref().unwrap_or_default();
        self.label(buffer.made.line.as_ref(), &[allocator, name], text)
    }

    /// The user may have written another name than the function's that was seen, such as `delete` for `free`.
    pub(crate) fn release_label(
        &self,
        release: &PastRelease,
        text: impl Into<Text>,
    ) -> Option<Label> {
        let line = release.spot.line.as_ref()?;
        let mut names = crate::source::names_in(self.code(line).unwrap_or_default());
        let written =
            names.find(|name| functions::only_tidies(name) || ["delete", "realloc"].contains(name));
        let words = [release.function.as_deref(), written].map(Option::unwrap_or_default);
        self.label(Some(line), &words, text)
    }

    pub(crate) fn made_here(&self, buffer: &Buffer) -> Option<Label> {
        self.buffer_label(buffer, words::made_here(buffer))
    }
}
