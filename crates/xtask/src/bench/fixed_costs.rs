//! What cuwhy costs any program: to start, to report a crash, and in memory.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use super::measure::{AtMost, Bench, medians, milliseconds, peak_memory, row, wall_time};
use crate::tools::succeed;

pub(super) fn measure(bench: &Bench) -> Result<()> {
    let probes = bench.tools.nvcc("bench/probes.cu", "-g -lineinfo")?;
    let [native, watched] = medians(bench.pair(&probes, "start"), wall_time)?;
    let detail = format!("{native:.1} ms alone, {watched:.1} ms under cuwhy");
    row(
        "start-up",
        watched - native,
        AtMost::Milliseconds(50.0),
        &detail,
    );

    for crash in ["large-array", "flat-block", "recursion"] {
        let [native, watched] = medians(bench.pair(&probes, crash), time_since_crash)?;
        let detail = format!("dying takes {native:.1} ms alone");
        row(
            &format!("{crash} to report"),
            watched,
            AtMost::Milliseconds(200.0),
            &detail,
        );
    }

    let [native, watched] = bench.pair(&probes, "calls");
    let native = peak_memory(native)?;
    let watched = peak_memory(watched)?;
    let detail = format!("{native:.1} MiB alone, {watched:.1} MiB with cuwhy");
    row(
        "ten million calls",
        watched - native,
        AtMost::Mebibytes(100.0),
        &detail,
    );
    many_libraries(bench, &probes)
}

/// What each library adds must not grow with their number.
fn many_libraries(bench: &Bench, probes: &Path) -> Result<()> {
    let folder = bench.tools.scratch("libraries")?;
    let first = folder.join("0.so");
    succeed(
        bench
            .tools
            .command("gcc")
            .args(["-shared", "-x", "c", "/dev/null", "-o"])
            .arg(&first),
    )?;
    for number in 1..1000 {
        fs::copy(&first, folder.join(format!("{number}.so")))?;
    }
    let added = |count: u32| {
        let mut commands = bench.pair(probes, "libraries");
        for command in &mut commands {
            command.current_dir(&folder).arg(count.to_string());
        }
        let [native, watched] = medians(commands, wall_time)?;
        anyhow::Ok(watched - native)
    };
    let few = added(100)?;
    let many = added(1000)?;
    let detail = format!("they add {many:.0} ms and {few:.0} ms");
    row(
        "1,000 libraries over 100",
        many / few,
        AtMost::Times(10.0),
        &detail,
    );
    Ok(())
}

/// For a program that prints the time of day just before it crashes.
fn time_since_crash(command: &mut Command) -> Result<f64> {
    let output = command.output()?;
    ensure!(!output.status.success(), "{command:?} did not crash");
    let seconds = String::from_utf8(output.stdout)?.trim().parse()?;
    let crashed_at = SystemTime::UNIX_EPOCH + Duration::try_from_secs_f64(seconds)?;
    Ok(milliseconds(crashed_at.elapsed()?))
}
