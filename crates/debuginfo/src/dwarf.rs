//! A module's DWARF, and reading the attributes of its entries.

use addr2line::Context;
use gimli::{AttributeValue, DwAt};

pub(crate) type DwarfReader = gimli::EndianSlice<'static, gimli::LittleEndian>;
pub(crate) type DwarfUnit = gimli::UnitRef<'static, DwarfReader>;
pub(crate) type DwarfEntry = gimli::DebuggingInformationEntry<DwarfReader>;
pub(crate) type DwarfValue = AttributeValue<DwarfReader>;
pub(crate) type DwarfExpression = gimli::Expression<DwarfReader>;

/// Bounds every walk along references, which a damaged file can make circular.
pub(crate) const DEPTH_LIMIT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebugInfo {
    Present,
    Absent,
    Damaged,
}

#[derive(Clone, Copy)]
pub(crate) struct ParsedDwarf {
    pub sections: &'static gimli::Dwarf<DwarfReader>,
    /// Finds functions and lines by address.
    pub index: &'static Context<DwarfReader>,
}

/// An attribute of an entry, or of the declaration or abstract instance that it completes.
pub(crate) fn inherited(unit: DwarfUnit, entry: &DwarfEntry, name: DwAt) -> Option<DwarfValue> {
    if let Some(own) = entry.attr_value(name) {
        return Some(own);
    }
    std::iter::successors(origin(unit, entry), |entry| origin(unit, entry))
        .take(DEPTH_LIMIT)
        .find_map(|ancestor| ancestor.attr_value(name))
}

fn origin(unit: DwarfUnit, entry: &DwarfEntry) -> Option<DwarfEntry> {
    let abstract_origin = entry.attr_value(gimli::DW_AT_abstract_origin);
    match abstract_origin.or(entry.attr_value(gimli::DW_AT_specification))? {
        AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
        _ => None,
    }
}

pub(crate) fn text_of(unit: DwarfUnit, value: DwarfValue) -> Option<String> {
    let text = unit.attr_string(value).ok()?;
    Some(text.to_string_lossy().into_owned())
}

pub(crate) fn name_of(unit: DwarfUnit, entry: &DwarfEntry) -> Option<String> {
    text_of(unit, inherited(unit, entry, gimli::DW_AT_name)?)
}
