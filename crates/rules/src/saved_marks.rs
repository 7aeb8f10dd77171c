//! Saves what the parts of a report's sentences are, so that a saved report can be shared too.
//!
//! The sentences stay plain strings. A table beside them gives each one's marks by its hash, so a
//! sentence that was edited, or that an earlier cuwhy saved, has none and counts as data.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::text::{Mark, Sort};
use crate::{Report, Text};

const NAMES: [(Sort, &str); 8] = [
    (Sort::Code, "code"),
    (Sort::Function, "function"),
    (Sort::Type, "type"),
    (Sort::File, "file"),
    (Sort::Module, "module"),
    (Sort::Number, "number"),
    (Sort::Index, "index"),
    (Sort::Data, "data"),
];

fn key(text: &Text) -> String {
    const DIGITS: usize = 16;
    let mut hash = format!("{:x}", Sha256::digest(text.as_str()));
    hash.truncate(DIGITS);
    hash
}

/// How often each sentence has come so far.
#[derive(Default)]
struct Turns(BTreeMap<String, u32>);

impl Turns {
    /// For this one, and none of the others that read the same.
    fn key_of(&mut self, text: &Text) -> String {
        let count = self.0.entry(key(text)).or_default();
        *count += 1;
        format!("{}-{count}", key(text))
    }
}

/// "8-12:function 29-34:number"
fn write(marks: &[Mark]) -> String {
    let mut written = Vec::new();
    for Mark { span, sort } in marks {
        let named = NAMES.iter().find(|(known, _)| known == sort);
        let name = named.map_or("data", |(_, name)| name);
        written.push(format!("{}-{}:{name}", span.start, span.end));
    }
    written.join(" ")
}

fn read(written: &str) -> Option<Vec<Mark>> {
    let mut marks = Vec::new();
    for mark in written.split_whitespace() {
        let (span, name) = mark.split_once(':')?;
        let (start, end) = span.split_once('-')?;
        let (sort, _) = NAMES.into_iter().find(|(_, known)| *known == name)?;
        let span = start.parse().ok()?..end.parse().ok()?;
        marks.push(Mark { span, sort });
    }
    Some(marks)
}

impl Report {
    fn texts_mut(&mut self) -> Vec<&mut Text> {
        let mut texts: Vec<_> = self.not_checked.iter_mut().collect();
        for finding in &mut self.findings {
            texts.extend(finding.texts_mut());
        }
        texts
    }

    /// Call it before the report is saved.
    pub fn store_marks(&mut self) {
        let mut table = BTreeMap::new();
        let mut turns = Turns::default();
        let texts = self.texts_mut();
        // Of those that read the same, one that has data in it stands for all, unless they have marks of their own.
        for text in &texts {
            let marks = write(text.marks());
            if text.has(Sort::Data) {
                table.insert(key(text), marks);
            } else {
                table.entry(key(text)).or_insert(marks);
            }
        }
        for text in texts {
            let (own_key, marks) = (turns.key_of(text), write(text.marks()));
            if table.get(&key(text)) != Some(&marks) {
                table.insert(own_key, marks);
            }
        }
        self.marks = table;
    }

    /// Call it after the report was read.
    pub fn restore_marks(&mut self) {
        let table = std::mem::take(&mut self.marks);
        let mut turns = Turns::default();
        for text in self.texts_mut() {
            let written = table.get(&turns.key_of(text)).or(table.get(&key(text)));
            if let Some(marks) = written.and_then(|marks| read(marks)) {
                text.set_marks(marks);
            }
        }
    }
}
