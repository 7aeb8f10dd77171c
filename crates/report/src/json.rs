//! The saved report.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cuwhy_rules::{Report, SCHEMA};
use serde::Deserialize;
use serde::de::IgnoredAny;

const SIZE_LIMIT: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("cannot read `{0}`: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("`{0}` is not a cuwhy report: {1}")]
    NotAReport(PathBuf, String),
    #[error("`{0}` was saved by a newer cuwhy (schema {1}); upgrade to read it")]
    TooNew(PathBuf, u32),
}

/// What every version of the format has.
#[derive(Deserialize)]
struct Header {
    schema: u32,
    #[serde(rename = "findings")]
    _findings: Vec<IgnoredAny>,
}

fn read_text(path: &Path) -> Result<(String, Header), JsonError> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_string(&mut text));
    if read.map_err(|error| JsonError::Unreadable(path.into(), error))? as u64 > SIZE_LIMIT {
        return Err(JsonError::NotAReport(
            path.into(),
            "it is larger than 64 MiB".into(),
        ));
    }
    let text = text.trim_start_matches('\u{feff}').to_owned();
    let header = serde_json::from_str(&text)
        .map_err(|error| JsonError::NotAReport(path.into(), error.to_string()))?;
    Ok((text, header))
}

pub fn read(path: &Path) -> Result<Report, JsonError> {
    match read_text(path)? {
        (_, Header { schema, .. }) if schema > SCHEMA => {
            Err(JsonError::TooNew(path.into(), schema))
        }
        (_, Header { schema: 0, .. }) => Err(JsonError::NotAReport(
            path.into(),
            "there is no schema 0".into(),
        )),
        (text, _) => {
            let mut report: Report = serde_json::from_str(&text)
                .map_err(|error| JsonError::NotAReport(path.into(), error.to_string()))?;
            report.restore_marks();
            Ok(report)
        }
    }
}

pub(crate) fn is_report(path: &Path) -> bool {
    read_text(path).is_ok()
}

pub fn saved(report: &Report) -> String {
    let mut report = report.clone();
    report.store_marks();
    render(&report)
}

pub(crate) fn render(value: &impl serde::Serialize) -> String {
    // Only a map whose keys are not strings could fail.
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}

/// The JSON Schema of a saved report.
pub fn schema() -> String {
    render(&schemars::schema_for!(Report))
}
