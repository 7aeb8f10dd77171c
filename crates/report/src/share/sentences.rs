//! Says a sentence again with stand-ins, and without the program's data.

use cuwhy_rules::{Sort, Text};

use super::code::CodeContext;
use super::names::{Names, Noun};
use super::numbers::is_plain;
use super::{LEFT_OUT, public};

/// The size or the index that this part of a sentence is, if it can be posted.
fn measure(sort: Option<Sort>, part: &str) -> Option<i64> {
    if !matches!(sort, Some(Sort::Number | Sort::Index)) {
        return None;
    }
    let value: i128 = part.replace(',', "").parse().ok()?;
    // A negative size may have been read as unsigned.
    let bits = u64::try_from(value)
        .or(i64::try_from(value).map(|signed| signed as u64))
        .ok()?;
    is_plain(bits).then_some(bits as i64)
}

/// Those of its sizes and indices that can be posted, without their signs.
pub(super) fn measures_in(text: &Text) -> Vec<u64> {
    let parts = text.parts().into_iter();
    let measures = parts.filter_map(|(sort, part)| measure(sort, part));
    measures.map(i64::unsigned_abs).collect()
}

impl Names {
    pub(super) fn sentence(&mut self, text: &Text) -> Text {
        let mut shared = Text::default();
        for (sort, part) in text.parts() {
            let context = CodeContext::default();
            let stand_in = match sort {
                None => part.into(),
                Some(Sort::Code) => self.code(part, Noun::Variable, &context),
                Some(Sort::Type) if public::is_an_element_type(part) => part.into(),
                Some(Sort::Type) => self.code(part, Noun::Type, &context),
                Some(Sort::Function) => self.function(part),
                Some(Sort::File) => self.file(part),
                Some(Sort::Module) => self.module(part),
                Some(Sort::Number | Sort::Index) if measure(sort, part).is_some() => part.into(),
                Some(Sort::Number | Sort::Index | Sort::Data) => {
                    shared.push(Some(Sort::Data), LEFT_OUT);
                    continue;
                }
            };
            shared.push(sort, &stand_in);
        }
        shared
    }
}
