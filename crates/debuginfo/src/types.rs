//! DWARF types, read one level at a time.

use gimli::{AttributeValue, DwAt, UnitOffset};

use crate::{Entry, Unit};

/// Bounds every walk along references, which a damaged file can make circular.
const DEPTH: usize = 16;

#[derive(Clone, Copy)]
pub struct Type {
    unit: Unit,
    offset: UnitOffset,
}

#[derive(Clone, Copy)]
pub enum Shape {
    /// Or a reference. `None` is `void *`.
    Pointer(Option<Type>),
    Array(Type),
    Record,
    Number,
    Other,
}

/// An attribute of an entry, or of the declaration or abstract instance that it completes.
pub(crate) fn inherited(
    unit: Unit,
    entry: &Entry,
    name: DwAt,
) -> Option<AttributeValue<crate::Reader>> {
    let parent = |entry: &Entry| match entry
        .attr_value(gimli::DW_AT_abstract_origin)
        .or(entry.attr_value(gimli::DW_AT_specification))?
    {
        AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
        _ => None,
    };
    entry.attr_value(name).or_else(|| {
        std::iter::successors(parent(entry), parent)
            .take(DEPTH)
            .find_map(|it| it.attr_value(name))
    })
}

pub(crate) fn name_of(unit: Unit, entry: &Entry) -> Option<String> {
    Some(
        unit.attr_string(inherited(unit, entry, gimli::DW_AT_name)?)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

impl Type {
    pub(crate) fn of(unit: Unit, entry: &Entry) -> Option<Self> {
        match inherited(unit, entry, gimli::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => Some(Self { unit, offset }),
            _ => None,
        }
    }

    /// The entry behind any typedefs and qualifiers.
    fn bare(self) -> Option<Entry> {
        let mut entry = self.unit.entry(self.offset).ok()?;
        for _ in 0..DEPTH {
            if !is_qualifier(&entry) && entry.tag() != gimli::DW_TAG_typedef {
                return Some(entry);
            }
            entry = self.unit.entry(Self::of(self.unit, &entry)?.offset).ok()?;
        }
        None
    }

    fn children(self, tags: &[gimli::DwTag]) -> Vec<Entry> {
        let mut found = Vec::new();
        let Some(mut tree) = self
            .bare()
            .and_then(|it| self.unit.entries_tree(Some(it.offset())).ok())
        else {
            return found;
        };
        let Ok(mut children) = tree.root().map(|root| root.children()) else {
            return found;
        };
        while let Ok(Some(child)) = children.next() {
            found.extend(
                Some(child.entry())
                    .filter(|it| tags.contains(&it.tag()))
                    .cloned(),
            );
        }
        found
    }

    pub fn shape(self) -> Shape {
        let Some(entry) = self.bare() else {
            return Shape::Other;
        };
        let inner = Self::of(self.unit, &entry);
        match entry.tag() {
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => Shape::Pointer(inner),
            gimli::DW_TAG_array_type => inner.map_or(Shape::Other, Shape::Array),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                Shape::Record
            }
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => Shape::Number,
            _ => Shape::Other,
        }
    }

    pub fn is_pointer(self) -> bool {
        matches!(self.shape(), Shape::Pointer(_))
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

    pub fn is_reference(self) -> bool {
        self.is_pointer()
            && self
                .bare()
                .is_some_and(|entry| entry.tag() != gimli::DW_TAG_pointer_type)
    }

    pub fn pointee(self) -> Option<Self> {
        if let Shape::Pointer(pointee) = self.shape() {
            pointee
        } else {
            None
        }
    }

    /// An array's innermost element.
    pub fn element(self) -> Option<Self> {
        let inner = |of: &Self| {
            if let Shape::Array(element) = of.shape() {
                Some(element)
            } else {
                None
            }
        };
        std::iter::successors(inner(&self), inner)
            .take(DEPTH)
            .last()
    }

    /// `None` for an array whose length is known only at run time.
    pub fn size(self) -> Option<u64> {
        self.size_with(&|_| None)
    }

    /// `bound` evaluates an array bound that is not a constant.
    pub(crate) fn size_with(
        self,
        bound: &dyn Fn(AttributeValue<crate::Reader>) -> Option<u64>,
    ) -> Option<u64> {
        let (mut inner, mut count) = (self, 1u64);
        for _ in 0..DEPTH {
            match inner.shape() {
                Shape::Array(element) => {
                    count = inner
                        .lengths(bound)?
                        .into_iter()
                        .try_fold(count, u64::checked_mul)?;
                    inner = element;
                }
                Shape::Pointer(_) => return count.checked_mul(8),
                _ => {
                    return count.checked_mul(
                        inner
                            .bare()?
                            .attr_value(gimli::DW_AT_byte_size)?
                            .udata_value()?,
                    );
                }
            }
        }
        None
    }

    fn is_fortran(self) -> bool {
        use gimli::{
            DW_LANG_Fortran03, DW_LANG_Fortran08, DW_LANG_Fortran77, DW_LANG_Fortran90,
            DW_LANG_Fortran95,
        };
        let language = self
            .unit
            .entries()
            .next_dfs()
            .ok()
            .flatten()
            .and_then(|root| root.attr_value(gimli::DW_AT_language));
        let fortrans = [
            DW_LANG_Fortran77,
            DW_LANG_Fortran90,
            DW_LANG_Fortran95,
            DW_LANG_Fortran03,
            DW_LANG_Fortran08,
        ];
        matches!(language, Some(AttributeValue::Language(it)) if fortrans.contains(&it))
    }

    fn lengths(
        self,
        bound: &dyn Fn(AttributeValue<crate::Reader>) -> Option<u64>,
    ) -> Option<Vec<u64>> {
        let length = |range: Entry| {
            let number = |name| {
                range
                    .attr_value(name)
                    .map(|it| it.udata_value().or_else(|| bound(it)))
            };
            if let Some(count) = number(gimli::DW_AT_count) {
                return count;
            }
            let lower =
                number(gimli::DW_AT_lower_bound).unwrap_or(Some(self.is_fortran().into()))?;
            Some(
                number(gimli::DW_AT_upper_bound)??
                    .wrapping_sub(lower)
                    .wrapping_add(1),
            )
        };
        self.children(&[gimli::DW_TAG_subrange_type])
            .into_iter()
            .map(length)
            .collect()
    }

    pub fn name(self) -> String {
        let (mut inner, mut suffix) = (Some(self), String::new());
        for _ in 0..DEPTH {
            let Some(entry) = inner.and_then(|it| it.unit.entry(it.offset).ok()) else {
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
        let (mut inner, mut path) = (self, String::new());
        for _ in 0..DEPTH {
            match inner.shape() {
                Shape::Array(element) => {
                    let lengths = inner.lengths(&|_| None).unwrap_or_else(|| vec![0]);
                    for dimension in 1..=lengths.len() {
                        let stride = lengths[dimension..]
                            .iter()
                            .copied()
                            .try_fold(element.size()?, u64::checked_mul)?;
                        path += &format!("[{}]", offset.checked_div(stride)?);
                        offset %= stride;
                    }
                    inner = element;
                }
                Shape::Record => {
                    let (name, start, member) = inner.member_at(offset)?;
                    path.extend(name.map(|name| format!(".{name}")));
                    (inner, offset) = (member, offset - start);
                }
                _ => return (offset == 0).then_some((path, inner)),
            }
        }
        None
    }

    fn member_at(self, offset: u64) -> Option<(Option<String>, u64, Self)> {
        self.children(&[gimli::DW_TAG_member, gimli::DW_TAG_inheritance])
            .iter()
            .rev()
            .find_map(|entry| {
                let start = entry
                    .attr_value(gimli::DW_AT_data_member_location)?
                    .udata_value()?;
                let member = Self::of(self.unit, entry)?;
                (offset.checked_sub(start)? < member.size()?)
                    .then(|| (name_of(self.unit, entry), start, member))
            })
    }
}

fn is_qualifier(entry: &Entry) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
    )
}
