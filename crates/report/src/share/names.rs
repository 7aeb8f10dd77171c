//! Stand-ins for the user's names.

use std::collections::HashMap;

use cuwhy_evidence::Location;

use super::public;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Noun {
    Variable,
    Function,
    Type,
    File,
    Module,
}

impl Noun {
    fn word(self) -> &'static str {
        match self {
            Self::Variable => "variable",
            Self::Function => "function",
            Self::Type => "type",
            Self::File => "file",
            Self::Module => "module",
        }
    }
}

/// The same name always gets the same stand-in.
#[derive(Default)]
pub(super) struct Names {
    /// Code does not always show what a name is of, so it keeps the noun that it first got.
    in_code: HashMap<String, String>,
    of_files: HashMap<String, String>,
    counts: HashMap<Noun, usize>,
}

impl Names {
    fn stand_in(&mut self, noun: Noun, name: &str) -> String {
        let table = match noun {
            Noun::File | Noun::Module => &mut self.of_files,
            _ => &mut self.in_code,
        };
        let stand_in = table.entry(name.into()).or_insert_with(|| {
            let count = self.counts.entry(noun).or_default();
            *count += 1;
            format!("{}_{count}", noun.word())
        });
        stand_in.clone()
    }

    /// For one word of code.
    pub(super) fn name(&mut self, noun: Noun, name: &str) -> String {
        if name.is_empty() || public::is_a_word(name) {
            return name.into();
        }
        self.stand_in(noun, name)
    }

    /// It goes by its last part, as it does where it is called.
    pub(super) fn function(&mut self, name: &str) -> String {
        let short = cuwhy_rules::short_name(name);
        let last_part = short.rsplit("::").next().unwrap_or_default();
        self.name(Noun::Function, last_part)
    }

    pub(super) fn file(&mut self, file: &str) -> String {
        self.stand_in(Noun::File, file) + public::extension_of(file)
    }

    pub(super) fn module(&mut self, module: &str) -> String {
        match public::library(module) {
            Some(library) => library.into(),
            None if module.is_empty() => String::new(),
            None => self.stand_in(Noun::Module, module),
        }
    }

    pub(super) fn location(&mut self, at: &Location) -> Location {
        Location {
            file: self.file(&at.file),
            line: at.line,
        }
    }
}
