//! The text of a recording: JSON with one fact a line, and nothing that says nothing.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use cuwhy_evidence::Evidence;
use serde::Deserialize;
use serde_json::{Value, json};

/// Leaves out the sources, which are kept once beside the recordings.
pub(super) fn write(evidence: &Evidence) -> Result<String> {
    let mut recording = serde_json::to_value(evidence)?;
    recording["sources"] = json!({});
    shorten_paths(&mut recording);
    let mut text = String::new();
    print(&without_defaults(recording), 0, &mut text);
    Ok(text + "\n")
}

/// Fails for a field that [`Evidence`] no longer reads, since a test would lose that fact unseen.
pub(super) fn read(text: &str) -> Result<Evidence> {
    let recording: Value = serde_json::from_str(text)?;
    let evidence = Evidence::deserialize(&recording)?;
    ensure_kept(&recording, &serde_json::to_value(&evidence)?, "")?;
    Ok(evidence)
}

fn ensure_kept(recorded: &Value, loaded: &Value, path: &str) -> Result<()> {
    match recorded {
        Value::Object(fields) => {
            for (name, field) in fields {
                let Some(kept) = loaded.get(name) else {
                    bail!("`{path}/{name}` is no longer read");
                };
                ensure_kept(field, kept, &format!("{path}/{name}"))?;
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                ensure_kept(item, &loaded[index], &format!("{path}/{index}"))?;
            }
        }
        _ if recorded != loaded => bail!("`{path}` is {recorded}, and is read as {loaded}"),
        _ => {}
    }
    Ok(())
}

/// Drops the recording machine's folders, and the process number in nvcc's temporary files.
fn shorten_paths(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with('/') || text.starts_with("tmpxft_") => {
            let name = text.rsplit('/').next().unwrap_or_default();
            *text = match name.split_once('-') {
                Some((start, rest)) if start.starts_with("tmpxft_") => format!("tmpxft_{rest}"),
                _ => name.to_owned(),
            };
        }
        Value::Array(items) => items.iter_mut().for_each(shorten_paths),
        Value::Object(fields) => fields.values_mut().for_each(shorten_paths),
        _ => {}
    }
}

/// Leaves out the empty fields that load as the same when they are missing.
fn without_defaults(whole: Value) -> Value {
    let mut names = BTreeSet::new();
    collect_empty_fields(&whole, &mut names);
    let mut shortest = whole.clone();
    for name in names {
        let mut shorter = shortest.clone();
        remove_where_empty(&mut shorter, name);
        if let Ok(loaded) = Evidence::deserialize(&shorter)
            && serde_json::to_value(loaded).is_ok_and(|loaded| loaded == whole)
        {
            shortest = shorter;
        }
    }
    shortest
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty)
}

/// The values directly inside an array or an object.
fn children(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    }
}

fn collect_empty_fields<'v>(value: &'v Value, names: &mut BTreeSet<&'v str>) {
    if let Value::Object(fields) = value {
        for (name, field) in fields {
            if is_empty(field) {
                names.insert(name);
            }
        }
    }
    for child in children(value) {
        collect_empty_fields(child, names);
    }
}

fn remove_where_empty(value: &mut Value, name: &str) {
    match value {
        Value::Array(items) => {
            for item in items {
                remove_where_empty(item, name);
            }
        }
        Value::Object(fields) => {
            if fields.get(name).is_some_and(is_empty) {
                fields.remove(name);
            }
            for field in fields.values_mut() {
                remove_where_empty(field, name);
            }
        }
        _ => {}
    }
}

/// A plain value, a few that belong together (a grid, an argument), or one frame of a stack.
fn is_one_fact(value: &Value) -> bool {
    let is_frame = value.get("is_users").is_some();
    let parts = children(value);
    let is_flat = parts.iter().all(|part| children(part).is_empty());
    is_frame || (is_flat && parts.len() <= 4)
}

fn print(value: &Value, depth: usize, text: &mut String) {
    if is_one_fact(value) {
        *text += &value.to_string();
        return;
    }
    let (open, close, labels) = match value {
        Value::Object(fields) => {
            let labels = fields.keys().map(|name| format!("{}: ", json!(name)));
            ('{', '}', labels.collect())
        }
        _ => ('[', ']', vec![String::new(); children(value).len()]),
    };
    let indent = "  ".repeat(depth);
    text.push(open);
    for (index, (label, child)) in labels.iter().zip(children(value)).enumerate() {
        let comma = if index == 0 { "" } else { "," };
        *text += &format!("{comma}\n{indent}  {label}");
        print(child, depth + 1, text);
    }
    *text += &format!("\n{indent}{close}");
}

#[cfg(test)]
mod tests {
    use cuwhy_evidence::Process;

    use super::*;

    fn recording() -> Result<String> {
        let process = Process {
            name: "/home/ada/app".into(),
            rank: Some(0),
            ..Process::default()
        };
        write(&Evidence {
            processes: vec![process],
            ..Evidence::default()
        })
    }

    #[test]
    fn a_recording_keeps_its_facts_and_leaves_out_folders_and_defaults() -> Result<()> {
        let text = recording()?;
        assert!(!text.contains("null") && !text.contains("ada"), "{text}");
        let process = &read(&text)?.processes[0];
        assert_eq!((process.name.as_str(), process.rank), ("app", Some(0)));
        Ok(())
    }

    #[test]
    fn a_field_that_is_no_longer_read_is_refused() -> Result<()> {
        let renamed = recording()?.replace("\"rank\"", "\"grade\"");
        let error = read(&renamed).err().map(|error| error.to_string());
        assert_eq!(
            error.as_deref(),
            Some("`/processes/0/grade` is no longer read")
        );
        Ok(())
    }
}
