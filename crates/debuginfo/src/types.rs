//! DWARF types, read one level at a time.

use gimli::{AttributeValue, UnitOffset};

use crate::dwarf::{DEPTH_LIMIT, DwarfEntry, DwarfUnit, DwarfValue, inherited, name_of};

/// Works out an array bound that is not a constant.
type BoundReader<'a> = &'a dyn Fn(DwarfValue) -> Option<u64>;

#[derive(Clone, Copy)]
pub struct DebugType {
    unit: DwarfUnit,
    offset: UnitOffset,
}

#[derive(Clone, Copy)]
pub enum TypeShape {
    /// Or a reference. `None` is `void *`.
    Pointer(Option<DebugType>),
    Array(DebugType),
    Record,
    Number,
    Other,
}

pub struct RecordMember {
    /// `None` for a base class.
    pub name: Option<String>,
    pub offset: u64,
    pub of_type: DebugType,
}

impl DebugType {
    pub(crate) fn of(unit: DwarfUnit, entry: &DwarfEntry) -> Option<Self> {
        match inherited(unit, entry, gimli::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => Some(Self { unit, offset }),
            _ => None,
        }
    }

    /// The entry behind any typedefs and qualifiers.
    fn bare(self) -> Option<DwarfEntry> {
        let mut entry = self.unit.entry(self.offset).ok()?;
        for _ in 0..DEPTH_LIMIT {
            if !is_qualifier(&entry) && entry.tag() != gimli::DW_TAG_typedef {
                return Some(entry);
            }
            entry = self.unit.entry(Self::of(self.unit, &entry)?.offset).ok()?;
        }
        None
    }

    fn children(self, tags: &[gimli::DwTag]) -> Vec<DwarfEntry> {
        let mut found = Vec::new();
        if let Some(entry) = self.bare()
            && let Ok(mut tree) = self.unit.entries_tree(Some(entry.offset()))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                if tags.contains(&child.entry().tag()) {
                    found.push(child.entry().clone());
                }
            }
        }
        found
    }

    pub fn shape(self) -> TypeShape {
        let Some(entry) = self.bare() else {
            return TypeShape::Other;
        };
        let inner = Self::of(self.unit, &entry);
        match entry.tag() {
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => TypeShape::Pointer(inner),
            gimli::DW_TAG_array_type => inner.map_or(TypeShape::Other, TypeShape::Array),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                TypeShape::Record
            }
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => TypeShape::Number,
            _ => TypeShape::Other,
        }
    }

    pub fn is_pointer(self) -> bool {
        matches!(self.shape(), TypeShape::Pointer(_))
    }

    fn is_encoded(self, ways: &[gimli::DwAte]) -> bool {
        let encoding = self
            .bare()
            .and_then(|entry| entry.attr_value(gimli::DW_AT_encoding));
        matches!(encoding, Some(AttributeValue::Encoding(way)) if ways.contains(&way))
    }

    pub fn is_integer(self) -> bool {
        self.is_encoded(&[gimli::DW_ATE_signed, gimli::DW_ATE_unsigned])
    }

    pub fn is_signed(self) -> bool {
        self.is_encoded(&[gimli::DW_ATE_signed, gimli::DW_ATE_signed_char])
    }

    pub fn is_float(self) -> bool {
        self.is_encoded(&[gimli::DW_ATE_float])
    }

    /// Such as the struct in which it keeps a lambda's captures, whose members have no user's names.
    pub fn is_made_by_nvcc(self) -> bool {
        self.bare_name()
            .is_some_and(|name| name.starts_with("__nv_"))
    }

    pub fn is_reference(self) -> bool {
        self.is_pointer()
            && self
                .bare()
                .is_some_and(|entry| entry.tag() != gimli::DW_TAG_pointer_type)
    }

    pub fn pointee(self) -> Option<Self> {
        match self.shape() {
            TypeShape::Pointer(pointee) => pointee,
            _ => None,
        }
    }

    /// An array's innermost element.
    pub fn element(self) -> Option<Self> {
        let mut element = None;
        for _ in 0..DEPTH_LIMIT {
            match element.unwrap_or(self).shape() {
                TypeShape::Array(inner) => element = Some(inner),
                _ => break,
            }
        }
        element
    }

    /// `None` for an array whose length is known only at run time.
    pub fn size(self) -> Option<u64> {
        self.size_with(&|_| None)
    }

    pub(crate) fn size_with(self, bound: BoundReader) -> Option<u64> {
        let mut inner = self;
        let mut count = 1u64;
        for _ in 0..DEPTH_LIMIT {
            match inner.shape() {
                TypeShape::Array(element) => {
                    count = times_all(count, &inner.lengths(bound)?)?;
                    inner = element;
                }
                TypeShape::Pointer(_) => return count.checked_mul(8),
                _ => {
                    let size = inner.bare()?.attr_value(gimli::DW_AT_byte_size)?;
                    return count.checked_mul(size.udata_value()?);
                }
            }
        }
        None
    }

    fn is_fortran(self) -> bool {
        const FORTRANS: [gimli::DwLang; 5] = [
            gimli::DW_LANG_Fortran77,
            gimli::DW_LANG_Fortran90,
            gimli::DW_LANG_Fortran95,
            gimli::DW_LANG_Fortran03,
            gimli::DW_LANG_Fortran08,
        ];
        let mut entries = self.unit.entries();
        let Ok(Some(root)) = entries.next_dfs() else {
            return false;
        };
        match root.attr_value(gimli::DW_AT_language) {
            Some(AttributeValue::Language(language)) => FORTRANS.contains(&language),
            _ => false,
        }
    }

    /// Of each of an array's dimensions.
    fn lengths(self, bound: BoundReader) -> Option<Vec<u64>> {
        let ranges = self.children(&[gimli::DW_TAG_subrange_type]);
        let lengths = ranges.iter().map(|range| self.length(range, bound));
        lengths.collect()
    }

    fn length(self, range: &DwarfEntry, bound: BoundReader) -> Option<u64> {
        let number = |value: DwarfValue| value.udata_value().or_else(|| bound(value));
        if let Some(count) = range.attr_value(gimli::DW_AT_count) {
            return number(count);
        }
        let first = match range.attr_value(gimli::DW_AT_lower_bound) {
            Some(lower) => number(lower)?,
            None if self.is_fortran() => 1,
            None => 0,
        };
        let last = number(range.attr_value(gimli::DW_AT_upper_bound)?)?;
        Some(last.wrapping_sub(first).wrapping_add(1))
    }

    pub fn name(self) -> String {
        let mut inner = Some(self);
        let mut suffix = String::new();
        for _ in 0..DEPTH_LIMIT {
            let Some(entry) = inner.and_then(|inner| inner.unit.entry(inner.offset).ok()) else {
                break;
            };
            match (name_of(self.unit, &entry), entry.tag()) {
                (Some(name), _) => return format!("{name} {suffix}").trim_end().into(),
                (None, gimli::DW_TAG_pointer_type) => suffix.insert(0, '*'),
                (None, gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type) => {
                    suffix.insert(0, '&')
                }
                (None, gimli::DW_TAG_array_type) => suffix.push_str("[]"),
                _ if is_qualifier(&entry) => {}
                _ => return format!("(unnamed) {suffix}").trim_end().into(),
            }
            inner = Self::of(self.unit, &entry);
        }
        format!("void {suffix}").trim_end().into()
    }

    /// The scalar at an offset in an object of this type, such as `.rows[2]`, and its type.
    pub fn path_to(self, mut offset: u64) -> Option<(String, Self)> {
        let mut inner = self;
        let mut path = String::new();
        for _ in 0..DEPTH_LIMIT {
            match inner.shape() {
                TypeShape::Array(element) => {
                    let lengths = inner.lengths(&|_| None).unwrap_or_else(|| vec![0]);
                    for dimension in 1..=lengths.len() {
                        let stride = times_all(element.size()?, &lengths[dimension..])?;
                        path += &format!("[{}]", offset.checked_div(stride)?);
                        offset %= stride;
                    }
                    inner = element;
                }
                TypeShape::Record => {
                    let member = inner.member_at(offset)?;
                    if let Some(name) = member.name {
                        path += &format!(".{name}");
                    }
                    inner = member.of_type;
                    offset -= member.offset;
                }
                _ => return (offset == 0).then_some((path, inner)),
            }
        }
        None
    }

    /// Without those that are static, or bit fields.
    pub fn members(self) -> Vec<RecordMember> {
        let entries = self.children(&[gimli::DW_TAG_member, gimli::DW_TAG_inheritance]);
        let members = entries.iter().filter_map(|entry| {
            let location = entry.attr_value(gimli::DW_AT_data_member_location)?;
            Some(RecordMember {
                name: name_of(self.unit, entry),
                offset: location.udata_value()?,
                of_type: Self::of(self.unit, entry)?,
            })
        });
        members.collect()
    }

    fn member_at(self, wanted: u64) -> Option<RecordMember> {
        self.members().into_iter().rev().find(|member| {
            let size = member.of_type.size().unwrap_or(0);
            wanted
                .checked_sub(member.offset)
                .is_some_and(|inside| inside < size)
        })
    }

    /// It may, if it is a struct that holds others.
    pub fn holds_an_array(self) -> bool {
        let is_scalar =
            |of_type: Self| matches!(of_type.shape(), TypeShape::Pointer(_) | TypeShape::Number);
        match self.shape() {
            TypeShape::Record => !self
                .members()
                .iter()
                .all(|member| is_scalar(member.of_type)),
            _ => !is_scalar(self),
        }
    }

    /// The name behind any typedefs.
    pub fn bare_name(self) -> Option<String> {
        name_of(self.unit, &self.bare()?)
    }
}

/// `None` if the product overflows.
fn times_all(first: u64, factors: &[u64]) -> Option<u64> {
    factors.iter().copied().try_fold(first, u64::checked_mul)
}

fn is_qualifier(entry: &DwarfEntry) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
    )
}
