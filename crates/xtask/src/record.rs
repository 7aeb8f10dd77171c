//! Records, on a GPU, what the tests replay where there is none.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::tools::Tools;

const TESTS: &str = "crates/cuwhy/tests";

pub(crate) fn run(tools: &Tools, cuwhy: &Path) -> Result<()> {
    let (programs, recorded) = (tools.root.join(TESTS).join("programs"), tools.root.join(TESTS).join("recorded"));
    fs::create_dir_all(&recorded)?;
    let program = tools.nvcc(&format!("{TESTS}/programs/gpu.cu"), "-g -lineinfo")?;
    let source = fs::read_to_string(programs.join("gpu.cu"))?;
    for (scenario, _) in source.lines().filter_map(|line| line.strip_prefix("SCENARIO(")?.split_once(')')) {
        let path = recorded.join(format!("gpu.{scenario}.json"));
        _ = fs::remove_file(&path);
        tools
            .command(cuwhy)
            .current_dir(&programs)
            .arg("--save-evidence")
            .arg(&path)
            .arg(&program)
            .arg(scenario)
            .status()?;
        let mut evidence =
            serde_json::from_slice(&fs::read(&path).with_context(|| format!("{scenario} gave no evidence"))?)?;
        make_portable(&mut evidence);
        fs::write(path, evidence.to_string() + "\n")?;
    }
    Ok(())
}

/// Drops the recording machine's folders, and the source text that the tests have anyway.
fn make_portable(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::String(text) if text.starts_with('/') => {
            *text = text.rsplit('/').next().unwrap_or_default().into()
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(make_portable),
        serde_json::Value::Object(fields) => {
            fields.entry("sources").and_modify(|sources| *sources = serde_json::json!({}));
            fields.values_mut().for_each(make_portable);
        }
        _ => {}
    }
}
