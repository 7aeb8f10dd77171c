//! The variables of a frame, and globals by address.

use gimli::AttributeValue;

use crate::address::{CodeAddress, FileAddress};
use crate::dwarf::{DwarfEntry, DwarfExpression, DwarfUnit, DwarfValue, name_of};
use crate::expression::{ExpressionEvaluator, Home};
use crate::frame::MachineFrame;
use crate::lines::Line;
use crate::module::ElfSymbol;
use crate::space::Space;
use crate::types::{DebugType, TypeShape};

/// How many entries the search for a global may read.
const SEARCH_LIMIT: usize = 2_000_000;

#[derive(Clone)]
pub struct DebugVariable {
    pub name: String,
    pub declared: Option<Line>,
    pub of_type: DebugType,
    pub home: Option<Home>,
    pub size: Option<u64>,
    pub is_in_scope: bool,
}

impl DebugVariable {
    /// How far into the variable an address lies, if it does.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let Some(Home::Memory(start)) = self.home else {
            return None;
        };
        let offset = address.checked_sub(start)?;
        (offset < self.size?).then_some(offset)
    }

    pub fn is_sized_at_run_time(&self) -> bool {
        matches!(self.of_type.shape(), TypeShape::Array(_)) && self.of_type.size().is_none()
    }
}

/// Reads a unit's variables as they are at one instruction.
struct VariableScope<'a> {
    evaluator: ExpressionEvaluator<'a>,
    unit: DwarfUnit,
    pc: FileAddress,
}

impl<'a> VariableScope<'a> {
    fn new(mut evaluator: ExpressionEvaluator<'a>, unit: DwarfUnit, pc: FileAddress) -> Self {
        evaluator.unit = Some(unit);
        Self {
            evaluator,
            unit,
            pc,
        }
    }

    fn is_in(&self, range: gimli::Range) -> bool {
        (FileAddress(range.begin)..FileAddress(range.end)).contains(&self.pc)
    }

    /// The attribute's one expression, or the one in its list that holds here.
    fn expression(&self, value: DwarfValue) -> Option<DwarfExpression> {
        if let Some(expression) = value.exprloc_value() {
            return Some(expression);
        }
        let mut list = self.unit.attr_locations(value).ok()??;
        while let Ok(Some(entry)) = list.next() {
            if self.is_in(entry.range) {
                return Some(entry.data);
            }
        }
        None
    }

    fn number(&self, value: DwarfValue) -> Option<u64> {
        self.evaluator.number(self.expression(value)?, None)
    }

    fn home(&self, entry: &DwarfEntry) -> Option<Home> {
        let location = entry.attr_value(gimli::DW_AT_location)?;
        self.evaluator.home(self.expression(location)?, None)
    }

    /// An array bound is an expression, or a reference to a variable that the compiler made up.
    fn bound(&self, value: DwarfValue) -> Option<u64> {
        let AttributeValue::UnitRef(offset) = value else {
            return self.number(value);
        };
        let entry = self.unit.entry(offset).ok()?;
        let size = DebugType::of(self.unit, &entry).and_then(DebugType::size);
        let ExpressionEvaluator { frame, memory, .. } = self.evaluator;
        self.home(&entry)?.bits(frame, memory, size)
    }

    /// A block that has no addresses of its own is taken to cover all.
    fn is_covered_by(&self, block: &DwarfEntry) -> bool {
        let Ok(mut ranges) = self.unit.die_ranges(block) else {
            return false;
        };
        let mut has_ranges = false;
        while let Ok(Some(range)) = ranges.next() {
            if self.is_in(range) {
                return true;
            }
            has_ranges = true;
        }
        !has_ranges
    }

    fn variable(&self, entry: &DwarfEntry, is_in_scope: bool) -> Option<DebugVariable> {
        let of_type = DebugType::of(self.unit, entry)?;
        let name = name_of(self.unit, entry)?;
        let is_made_up = name.contains('.') || name.starts_with("__vla_");
        if is_made_up {
            return None;
        }
        // Outside its scope, the slot of an array's length holds something else.
        let size = if is_in_scope {
            of_type.size_with(&|value| self.bound(value))
        } else {
            of_type.size()
        };
        Some(DebugVariable {
            name,
            declared: Line::of_declaration(self.unit, entry),
            of_type,
            home: self.home(entry),
            size,
            is_in_scope,
        })
    }
}

/// Looks through units for the variable that a symbol stands for.
struct GlobalSearch<'a> {
    evaluator: ExpressionEvaluator<'a>,
    symbol: ElfSymbol<u64>,
    entries_read: usize,
}

impl GlobalSearch<'_> {
    fn in_unit(&mut self, unit: DwarfUnit, takes_declarations: bool) -> Option<DebugVariable> {
        let home = Some(Home::Memory(self.symbol.address));
        let scope = VariableScope::new(self.evaluator, unit, FileAddress::default());
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs().ok()? {
            self.entries_read += 1;
            if entry.tag() != gimli::DW_TAG_variable {
                continue;
            }
            let is_wanted = match entry.attr_value(gimli::DW_AT_location) {
                Some(location) => location
                    .exprloc_value()
                    .is_some_and(|place| scope.evaluator.home(place, None) == home),
                None if takes_declarations && entry.depth() == 1 => {
                    name_of(unit, entry).is_some_and(|name| name.as_bytes() == self.symbol.name)
                }
                None => false,
            };
            if is_wanted {
                let variable = scope.variable(entry, true)?;
                return Some(DebugVariable { home, ..variable });
            }
        }
        None
    }

    fn in_all_units(&mut self) -> Option<DebugVariable> {
        let sections = self.evaluator.loaded.module.dwarf().ok()?.sections;
        let mut headers = sections.units();
        while self.entries_read < SEARCH_LIMIT {
            let unit = sections.unit(headers.next().ok()??).ok()?;
            // A type refers to its unit for the rest of the run.
            let unit = gimli::UnitRef::new(sections, Box::leak(Box::new(unit)));
            if let Some(variable) = self.in_unit(unit, false) {
                return Some(variable);
            }
        }
        None
    }
}

impl Space<'_> {
    /// Every variable that takes room in a frame's function, inlined ones too, as it lies at `pc`.
    pub fn variables(&self, frame: &MachineFrame, pc: CodeAddress) -> Vec<DebugVariable> {
        self.find_variables(frame, pc, false).unwrap_or_default()
    }

    /// The same, and those of its OpenMP regions. GCC makes a function of each region, and yet keeps
    /// room for its variables in the outer frame as well. Their addresses are not this frame's.
    pub fn variables_with_regions(
        &self,
        frame: &MachineFrame,
        pc: CodeAddress,
    ) -> Vec<DebugVariable> {
        self.find_variables(frame, pc, true).unwrap_or_default()
    }

    fn find_variables(
        &self,
        frame: &MachineFrame,
        pc: CodeAddress,
        with_regions: bool,
    ) -> Option<Vec<DebugVariable>> {
        let loaded = self.module_at(pc)?;
        let (unit, offset) = loaded.module.function_entry(loaded.in_file(pc))?;
        let evaluator = ExpressionEvaluator::new(self.memory, loaded, frame);
        let mut scope = VariableScope::new(evaluator, unit, loaded.in_file(pc));
        let mut entries = unit.entries_at_offset(offset).ok()?;
        let function = entries.next_dfs().ok()??;
        let top = function.depth();
        if let Some(frame_base) = function.attr_value(gimli::DW_AT_frame_base) {
            scope.evaluator.frame_base = scope.number(frame_base);
        }

        let mut variables = Vec::new();
        // The depth of the block that the walk is in, if that does not cover `pc`.
        let mut other_block = None;
        // The same for a nested function or type, whose variables are not this frame's.
        let mut nested = None;
        while let Some(entry) = entries.next_dfs().ok()?
            && entry.depth() > top
        {
            other_block = other_block.filter(|&depth| entry.depth() > depth);
            nested = nested.filter(|&depth| entry.depth() > depth);
            if nested.is_some() {
                continue;
            }
            match entry.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    if entry.attr_value(gimli::DW_AT_location).is_some() {
                        variables.extend(scope.variable(entry, other_block.is_none()));
                    }
                }
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    if other_block.is_none() && !scope.is_covered_by(entry) {
                        other_block = Some(entry.depth());
                    }
                }
                gimli::DW_TAG_subprogram if with_regions => {
                    other_block = other_block.or(Some(entry.depth()))
                }
                _ => nested = Some(entry.depth()),
            }
        }
        Some(variables)
    }

    /// The names and types of the parameters of the function at an address.
    pub fn parameters(&self, function: CodeAddress) -> Vec<(Option<String>, DebugType)> {
        self.find_parameters(function).unwrap_or_default()
    }

    fn find_parameters(&self, function: CodeAddress) -> Option<Vec<(Option<String>, DebugType)>> {
        let loaded = self.module_at(function)?;
        let (unit, offset) = loaded.module.function_entry(loaded.in_file(function))?;
        let mut tree = unit.entries_tree(Some(offset)).ok()?;
        let mut children = tree.root().ok()?.children();
        let mut parameters = Vec::new();
        while let Some(child) = children.next().ok()? {
            let entry = child.entry();
            if entry.tag() == gimli::DW_TAG_formal_parameter {
                parameters.push((name_of(unit, entry), DebugType::of(unit, entry)?));
            }
        }
        Some(parameters)
    }

    /// The global or static variable that holds this address. The search starts in the unit of the
    /// code that uses it.
    pub fn global(&self, address: u64, user: Option<CodeAddress>) -> Option<DebugVariable> {
        let loaded = self.module_at(address)?;
        let no_frame = MachineFrame::default();
        let mut search = GlobalSearch {
            evaluator: ExpressionEvaluator::new(self.memory, loaded, &no_frame),
            symbol: self
                .symbol_at(address)
                .filter(|symbol| !symbol.is_function)?,
            entries_read: 0,
        };
        let Some((own, _)) = user.and_then(|pc| loaded.module.function_entry(loaded.in_file(pc)))
        else {
            return search.in_all_units();
        };
        search
            .in_unit(own, false)
            .or_else(|| search.in_all_units())
            .or_else(|| search.in_unit(own, true))
    }
}
