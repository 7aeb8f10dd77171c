//! The variables of a frame, and globals by address.

use gimli::AttributeValue;

use crate::expression::Evaluator;
use crate::lines::file_path;
use crate::types::{inherited, name_of};
use crate::{Entry, Frame, Line, Memory, Reader, Shape, Space, Type, Unit};

/// How many entries the search for a global may read.
const SEARCH_LIMIT: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Memory(u64),
    /// By DWARF number.
    Register(u16),
    Value(u64),
}

impl Home {
    /// What lies there. Only memory needs the size; a register is given whole.
    pub fn bits(self, frame: &Frame, memory: &dyn Memory, size: Option<u64>) -> Option<u64> {
        match self {
            Self::Memory(address) => memory.integer(address, size? as usize),
            Self::Register(register) => frame.register(register),
            Self::Value(value) => Some(value),
        }
    }
}

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub declared: Option<Line>,
    pub of_type: Type,
    pub home: Option<Home>,
    pub size: Option<u64>,
    pub is_in_scope: bool,
}

impl Variable {
    /// How far into the variable an address lies, if it does.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let Some(Home::Memory(start)) = self.home else {
            return None;
        };
        address
            .checked_sub(start)
            .filter(|offset| self.size.is_some_and(|size| *offset < size))
    }

    pub fn is_sized_at_run_time(&self) -> bool {
        matches!(self.of_type.shape(), Shape::Array(_)) && self.of_type.size().is_none()
    }
}

struct Scope<'a> {
    evaluator: Evaluator<'a>,
    unit: Unit,
    /// In the file's addresses.
    pc: u64,
}

impl Scope<'_> {
    fn expression(&self, value: AttributeValue<Reader>) -> Option<gimli::Expression<Reader>> {
        if let Some(expression) = value.exprloc_value() {
            return Some(expression);
        }
        let mut list = self.unit.attr_locations(value).ok()??;
        let here = |entry: &gimli::LocationListEntry<Reader>| {
            (entry.range.begin..entry.range.end).contains(&self.pc)
        };
        std::iter::from_fn(|| list.next().ok().flatten())
            .find(here)
            .map(|entry| entry.data)
    }

    fn home(&self, entry: &Entry) -> Option<Home> {
        self.evaluator.home(
            self.expression(entry.attr_value(gimli::DW_AT_location)?)?,
            None,
        )
    }

    /// An array bound is an expression, or a reference to a variable that the compiler made up.
    fn bound(&self, value: AttributeValue<Reader>) -> Option<u64> {
        let AttributeValue::UnitRef(offset) = value else {
            return self.evaluator.number(self.expression(value)?, None);
        };
        let entry = self.unit.entry(offset).ok()?;
        self.home(&entry)?.bits(
            self.evaluator.frame,
            self.evaluator.memory,
            Type::of(self.unit, &entry).and_then(Type::size),
        )
    }

    fn covers(&self, entry: &Entry) -> bool {
        let Ok(mut ranges) = self.unit.die_ranges(entry) else {
            return false;
        };
        let ranges: Vec<_> = std::iter::from_fn(|| ranges.next().ok().flatten()).collect();
        ranges.is_empty()
            || ranges
                .iter()
                .any(|range| (range.begin..range.end).contains(&self.pc))
    }

    fn variable(&self, entry: &Entry, is_in_scope: bool) -> Option<Variable> {
        let of_type = Type::of(self.unit, entry)?;
        let declared = || {
            let (AttributeValue::FileIndex(file) | AttributeValue::Udata(file)) =
                inherited(self.unit, entry, gimli::DW_AT_decl_file)?
            else {
                return None;
            };
            let number = inherited(self.unit, entry, gimli::DW_AT_decl_line)?
                .udata_value()?
                .try_into()
                .ok()?;
            Some(Line {
                path: file_path(self.unit, file)?,
                number,
            })
        };
        Some(Variable {
            // A name with a dot is one that the compiler made up.
            name: name_of(self.unit, entry)
                .filter(|name| !name.contains('.') && !name.starts_with("__vla_"))?,
            declared: declared(),
            of_type,
            home: self.home(entry),
            size: of_type.size_with(&|value| self.bound(value).filter(|_| is_in_scope)),
            is_in_scope,
        })
    }
}

impl Space<'_> {
    /// Every variable that takes room in a frame's function, inlined ones too, as it lies at `pc`.
    pub fn variables(&self, frame: &Frame, pc: u64) -> Vec<Variable> {
        self.find_variables(frame, pc).unwrap_or_default()
    }

    fn find_variables(&self, frame: &Frame, pc: u64) -> Option<Vec<Variable>> {
        let loaded = self.module_at(pc)?;
        let (unit, offset) = loaded.module.function_entry(loaded.in_file(pc))?;
        let evaluator = Evaluator {
            memory: self.memory,
            loaded,
            frame,
            frame_base: None,
            unit: Some(unit),
        };
        let mut scope = Scope {
            evaluator,
            unit,
            pc: loaded.in_file(pc),
        };
        let mut entries = unit.entries_at_offset(offset).ok()?;
        let function = entries.next_dfs().ok()??;
        let top = function.depth();
        let frame_base = function
            .attr_value(gimli::DW_AT_frame_base)
            .and_then(|value| scope.expression(value));
        scope.evaluator.frame_base =
            frame_base.and_then(|expression| evaluator.number(expression, None));

        let mut variables = Vec::new();
        // The depths at which the walk entered a scope that does not cover `pc`, and a nested function or type.
        let (mut outside, mut foreign) = (None, None);
        while let Some(entry) = entries.next_dfs().ok()?.filter(|entry| entry.depth() > top) {
            outside = outside.filter(|&depth| entry.depth() > depth);
            foreign = foreign.filter(|&depth| entry.depth() > depth);
            match entry.tag() {
                _ if foreign.is_some() => {}
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    variables.extend(
                        entry
                            .attr_value(gimli::DW_AT_location)
                            .and_then(|_| scope.variable(entry, outside.is_none())),
                    );
                }
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    outside = outside.or_else(|| (!scope.covers(entry)).then(|| entry.depth()));
                }
                _ => foreign = Some(entry.depth()),
            }
        }
        Some(variables)
    }

    /// The names and types of the parameters of the function at an address.
    pub fn parameters(&self, address: u64) -> Vec<(Option<String>, Type)> {
        let find = || {
            let loaded = self.module_at(address)?;
            let (unit, offset) = loaded.module.function_entry(loaded.in_file(address))?;
            let (mut entries, mut parameters) = (unit.entries_at_offset(offset).ok()?, Vec::new());
            let top = entries.next_dfs().ok()??.depth();
            while let Some(entry) = entries.next_dfs().ok()?.filter(|entry| entry.depth() > top) {
                if entry.depth() == top + 1 && entry.tag() == gimli::DW_TAG_formal_parameter {
                    parameters.push((name_of(unit, entry), Type::of(unit, entry)?));
                }
            }
            Some(parameters)
        };
        find().unwrap_or_default()
    }

    /// The global or static variable that holds this address. The search starts in the unit of the code at `user`.
    pub fn global(&self, address: u64, user: u64) -> Option<Variable> {
        let (loaded, symbol) = (
            self.module_at(address)?,
            self.symbol_at(address).filter(|it| !it.is_function)?,
        );
        let (home, frame, (_, dwarf)) = (
            Some(Home::Memory(symbol.address)),
            Frame::default(),
            loaded.module.dwarf().ok()?,
        );
        let read = std::cell::Cell::new(0);
        let search = |unit: Unit, takes_declarations: bool| {
            let evaluator = Evaluator {
                memory: self.memory,
                loaded,
                frame: &frame,
                frame_base: None,
                unit: Some(unit),
            };
            let (scope, mut entries) = (
                Scope {
                    evaluator,
                    unit,
                    pc: 0,
                },
                unit.entries(),
            );
            while let Some(entry) = entries.next_dfs().ok()? {
                read.set(read.get() + 1);
                let is_it = || match entry.attr_value(gimli::DW_AT_location) {
                    Some(location) => location
                        .exprloc_value()
                        .is_some_and(|it| evaluator.home(it, None) == home),
                    None => {
                        takes_declarations
                            && entry.depth() == 1
                            && name_of(unit, entry).is_some_and(|it| it.as_bytes() == symbol.name)
                    }
                };
                if entry.tag() == gimli::DW_TAG_variable && is_it() {
                    return Some(Variable {
                        home,
                        ..scope.variable(entry, true)?
                    });
                }
            }
            None
        };
        let own = loaded
            .module
            .function_entry(loaded.in_file(user))
            .map(|(unit, _)| unit);
        let mut headers = dwarf.units();
        let others = std::iter::from_fn(|| {
            dwarf
                .unit(headers.next().ok()?.filter(|_| read.get() < SEARCH_LIMIT)?)
                .ok()
        });
        // A type refers to its unit for the rest of the run.
        let mut others = others.map(|unit| gimli::UnitRef::new(dwarf, &*Box::leak(Box::new(unit))));
        own.and_then(|unit| search(unit, false))
            .or_else(|| others.find_map(|unit| search(unit, false)))
            .or_else(|| search(own?, true))
    }
}
