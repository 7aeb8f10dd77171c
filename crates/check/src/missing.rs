//! What depends on a header that was not found. clang goes on without it, but silently drops or
//! misreads whatever uses its names, so such code must not be judged.
#![allow(non_upper_case_globals)]

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use clang_sys::*;

use crate::clang::{AstCursor, ClangPosition, ClangUnit, Diagnostic};
use crate::lower::is_function;

/// How far from an error the ends of its statement are looked for.
const STATEMENT_LIMIT: usize = 4_000;

/// The header that an error says was not found.
pub(crate) fn header_of(error: &Diagnostic) -> Option<&str> {
    let (header, rest) = error.message.strip_prefix('\'')?.split_once('\'')?;
    rest.starts_with(" file not found").then_some(header)
}

/// One of the user's declarations outside a function, or a macro.
struct NamedPart<'a> {
    cursor: AstCursor<'a>,
    file: String,
    span: Range<usize>,
    /// The class that it is a member of.
    owner: Option<usize>,
    members: Vec<usize>,
    is_dependent: bool,
}

impl NamedPart<'_> {
    fn is_function(&self) -> bool {
        is_function(self.cursor) || self.cursor.kind() == CXCursor_FunctionTemplate
    }
}

pub(crate) struct Dependents<'a> {
    parts: Vec<NamedPart<'a>>,
    /// For each file, its parts in the order of their starts.
    by_file: HashMap<String, Vec<usize>>,
    texts: HashMap<String, Vec<u8>>,
    /// The names whose meaning is not known.
    names: HashSet<Vec<u8>>,
}

impl<'a> Dependents<'a> {
    pub(crate) fn find(
        unit: &'a ClangUnit,
        errors: &[Diagnostic],
        read: &dyn Fn(&str) -> Vec<u8>,
    ) -> Self {
        let mut dependents = Self {
            parts: named_parts(unit),
            by_file: HashMap::new(),
            texts: HashMap::new(),
            names: HashSet::new(),
        };
        for (index, part) in dependents.parts.iter().enumerate() {
            let in_file = dependents.by_file.entry(part.file.clone()).or_default();
            in_file.push(index);
        }
        for (file, indices) in &mut dependents.by_file {
            indices.sort_by_key(|&index| dependents.parts[index].span.start);
            dependents.texts.insert(file.clone(), read(file));
        }

        let mut spoilt = Vec::new();
        for (index, part) in dependents.parts.iter().enumerate() {
            if part.cursor.is_invalid() {
                spoilt.push(index);
            }
        }
        for error in errors {
            spoilt.extend(dependents.part_at(&error.at));
            dependents
                .texts
                .entry(error.at.file.clone())
                .or_insert_with(|| read(&error.at.file));
        }
        dependents.spread(spoilt);
        for index in 0..dependents.parts.len() {
            let part = &dependents.parts[index];
            if part.is_function() && dependents.handles_spoilt_class(part.cursor) {
                dependents.parts[index].is_dependent = true;
            }
        }
        dependents
    }

    /// Marks these parts, and then whatever mentions one of them.
    fn spread(&mut self, mut pending: Vec<usize>) {
        let mut users = HashMap::<&[u8], Vec<usize>>::new();
        for (index, part) in self.parts.iter().enumerate() {
            // A class is spoilt through its fields, and not by what a method's body mentions.
            let first_member = part
                .members
                .first()
                .map(|&first| self.parts[first].span.start);
            let own_text = part.span.start..first_member.unwrap_or(part.span.end);
            for word in words(self.texts[&part.file].get(own_text).unwrap_or_default()) {
                users.entry(word).or_default().push(index);
            }
        }
        while let Some(index) = pending.pop() {
            let part = &mut self.parts[index];
            if std::mem::replace(&mut part.is_dependent, true) {
                continue;
            }
            // A sound declaration can still be called, as code that is not followed.
            if part.is_function() && !part.cursor.is_invalid() {
                continue;
            }
            pending.extend(&part.members);
            if part.cursor.kind() == CXCursor_FieldDecl {
                // Its users all have an object of the class, whose name is marked in its place.
                pending.extend(part.owner);
                continue;
            }
            let name = part.cursor.name().into_bytes();
            pending.extend(users.remove(&name[..]).unwrap_or_default());
            self.names.insert(name);
        }
    }

    /// The innermost.
    fn part_at(&self, at: &ClangPosition) -> Option<usize> {
        let in_file = self.by_file.get(&at.file)?;
        let started = in_file.partition_point(|&index| self.parts[index].span.start <= at.offset);
        let mut candidate = in_file[..started].last().copied();
        while let Some(index) = candidate {
            if at.offset < self.parts[index].span.end {
                return Some(index);
            }
            candidate = self.parts[index].owner;
        }
        None
    }

    /// Whether a function can't be trusted. It may be an instance of a template.
    pub(crate) fn includes(&self, function: AstCursor) -> bool {
        let part = self.part_at(&function.position());
        part.is_none_or(|index| self.parts[index].is_dependent)
    }

    /// A call can give an object of a spoilt class without naming the class.
    fn handles_spoilt_class(&self, function: AstCursor) -> bool {
        for part in function.descendants() {
            if part.kind() != CXCursor_DeclRefExpr && part.kind() != CXCursor_CallExpr {
                continue;
            }
            let Some(callee) = part.referenced() else {
                continue;
            };
            let result = callee.result_type();
            for of_type in [result, result.pointee()] {
                if let Some(class) = of_type.declaration()
                    && let Some(index) = self.part_at(&class.position())
                    && self.parts[index].is_dependent
                {
                    return true;
                }
            }
        }
        false
    }

    /// The names of the functions that are defined and can't be trusted, in the order of their lines.
    pub(crate) fn functions(&self) -> Vec<String> {
        let mut functions = Vec::new();
        for part in &self.parts {
            let text = self.texts[&part.file].get(part.span.clone());
            let has_body =
                text.is_some_and(|text| text.contains(&b'{')) || part.cursor.is_definition();
            if part.is_dependent && part.is_function() && has_body {
                functions.push((&part.file, part.span.start, part.cursor.name()));
            }
        }
        functions.sort();
        functions.into_iter().map(|(_, _, name)| name).collect()
    }

    /// The errors of grammar that no missing name accounts for. After one that is accounted for,
    /// clang may have lost its place, so nothing later counts.
    pub(crate) fn own_errors(&self, errors: Vec<Diagnostic>) -> Vec<Diagnostic> {
        let mut about_names = HashMap::<String, Vec<usize>>::new();
        for error in errors.iter().filter(|error| !error.is_in_parsing) {
            let offsets = about_names.entry(error.at.file.clone()).or_default();
            offsets.push(error.at.offset);
        }
        let mut own = Vec::new();
        for error in errors.into_iter().filter(|error| error.is_in_parsing) {
            let text = &self.texts[&error.at.file];
            let statement = statement_around(text, error.at.offset);
            let offsets = about_names.get(&error.at.file);
            let has_unknown_name = offsets
                .is_some_and(|offsets| offsets.iter().any(|offset| statement.contains(offset)));
            let mut mentioned = words(&text[statement]);
            if has_unknown_name || mentioned.any(|word| self.names.contains(word)) {
                break;
            }
            own.push(error);
        }
        own
    }
}

fn named_parts(unit: &ClangUnit) -> Vec<NamedPart<'_>> {
    let mut parts: Vec<NamedPart> = Vec::new();
    let mut scopes = vec![(unit.root(), None::<usize>)];
    while let Some((scope, owner)) = scopes.pop() {
        for cursor in scope.children() {
            let is_named = cursor.is_declaration() || cursor.kind() == CXCursor_MacroDefinition;
            if !is_named || cursor.is_in_system_header() {
                continue;
            }
            let index = parts.len();
            match cursor.kind() {
                CXCursor_Namespace | CXCursor_LinkageSpec | CXCursor_UnexposedDecl => {
                    scopes.push((cursor, owner));
                    continue;
                }
                CXCursor_StructDecl
                | CXCursor_ClassDecl
                | CXCursor_UnionDecl
                | CXCursor_EnumDecl
                | CXCursor_ClassTemplate
                | CXCursor_ClassTemplatePartialSpecialization => scopes.push((cursor, Some(index))),
                CXCursor_TemplateTypeParameter | CXCursor_NonTypeTemplateParameter => continue,
                _ => {}
            }
            if let Some(owner) = owner {
                parts[owner].members.push(index);
            }
            parts.push(NamedPart {
                cursor,
                file: cursor.start().file,
                span: cursor.span(),
                owner,
                members: Vec::new(),
                is_dependent: false,
            });
        }
    }
    parts
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let pieces = text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
    pieces.filter(|piece| !piece.is_empty())
}

/// From the `;` or brace before the offset to the one after it.
fn statement_around(text: &[u8], offset: usize) -> Range<usize> {
    let is_end = |byte: &u8| b";{}".contains(byte);
    let offset = offset.min(text.len());
    let earliest = offset.saturating_sub(STATEMENT_LIMIT);
    let latest = text.len().min(offset + STATEMENT_LIMIT);
    let before = text[earliest..offset].iter().rposition(is_end);
    let after = text[offset..latest].iter().position(is_end);
    earliest + before.unwrap_or(0)..after.map_or(latest, |after| offset + after + 1)
}
