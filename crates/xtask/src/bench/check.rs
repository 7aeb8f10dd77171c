//! What `cuwhy check` costs, beside compiling.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::measure::{AtMost, Bench, medians, milliseconds, row};

pub(super) fn measure(bench: &Bench) -> Result<()> {
    let files = [
        "examples/large_array.cu",
        "bench/workloads.cu",
        "crates/cuwhy/tests/programs/libraries.cu",
        "crates/cuwhy/tests/programs/automaton.cu",
    ];
    let check = |files: &[&str]| {
        let mut command = bench.tools.command(bench.cuwhy);
        command.arg("check").args(files);
        command
    };
    let time = |command: &mut Command| {
        let start = Instant::now();
        ensure!(
            matches!(command.output()?.status.code(), Some(0 | 1)),
            "{command:?} failed"
        );
        Ok(milliseconds(start.elapsed()))
    };
    let mut apart = 0.0;
    for file in files {
        let mut nvcc = bench.tools.command("nvcc");
        nvcc.args(["-c", file, "-o"])
            .arg(bench.tools.scratch("programs")?.join("unit.o"));
        let [compiled, checked] = medians([nvcc, check(&[file])], time)?;
        let detail = format!("{compiled:.0} ms to compile, {checked:.0} ms to check");
        row(
            file.rsplit('/').next().unwrap_or(file),
            checked / compiled,
            AtMost::Times(1.0),
            &detail,
        );
        apart += checked;
    }
    let [together] = medians([check(&files)], time)?;
    let detail = format!("{apart:.0} ms one by one, {together:.0} ms together");
    row(
        "all four at once",
        together / apart,
        AtMost::Times(1.0),
        &detail,
    );
    Ok(())
}
