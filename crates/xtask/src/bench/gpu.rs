//! What cuwhy costs a program on a GPU.

use std::cell::OnceCell;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use super::measure::{AtMost, Bench, medians, milliseconds, row, wall_time, workload_time};

const KERNELS: [&str; 7] = [
    "triad",
    "stencil",
    "matmul",
    "spmv",
    "histogram",
    "nbody",
    "ragged",
];

fn has_gpu(bench: &Bench, program: &Path, argument: &str) -> Result<bool> {
    let output = bench.tools.command(program).arg(argument).output()?;
    if !output.status.success() {
        println!("  skipped: there is no usable GPU");
    }
    Ok(output.status.success())
}

/// Prints and returns how many times as long the work takes under cuwhy.
fn compare(name: &str, native: f64, watched: f64, most: f64) -> f64 {
    let detail = format!("{native:.1} ms alone, {watched:.1} ms under cuwhy");
    row(name, watched / native, AtMost::Times(most), &detail);
    watched / native
}

pub(super) fn overhead(bench: &Bench) -> Result<()> {
    let workloads = bench
        .tools
        .nvcc("bench/workloads.cu", "-O2 -g -lineinfo -arch=sm_90")?;
    if !has_gpu(bench, &workloads, "launches")? {
        return Ok(());
    }
    let ratio = |name: &str, most| {
        let [native, _] = bench.pair(&workloads, name);
        let mut watched = bench.tools.command(bench.cuwhy);
        watched.arg("--require-checked").arg(&workloads).arg(name);
        let checksum = OnceCell::new();
        let [native, watched] = medians([native, watched], |command| {
            workload_time(name, &checksum, command)
        })?;
        anyhow::Ok(compare(name, native, watched, most))
    };
    let mut product = 1.0;
    for name in KERNELS {
        product *= ratio(name, if name == "ragged" { 1.6 } else { 2.0 })?;
    }
    let mean = f64::powf(product, 1.0 / KERNELS.len() as f64);
    row("geometric mean", mean, AtMost::Times(1.12), "");
    for (name, most) in [("launches", 1.1), ("churn", 1.25), ("host-heap", 1.5)] {
        ratio(name, most)?;
    }
    Ok(())
}

/// Means, in ms.
#[derive(Clone, Copy, Default)]
struct ScriptTimes {
    training: f64,
    whole: f64,
}

pub(super) fn python(bench: &Bench) -> Result<()> {
    const RUNS: u32 = 3;
    let mut probe = bench.tools.command("python3");
    probe.args(["-c", "import torch; torch.zeros(1).cuda()"]);
    if !probe.output()?.status.success() {
        println!("  skipped: there is no PyTorch with a usable GPU");
        return Ok(());
    }
    let checksum = OnceCell::new();
    let mut means = [ScriptTimes::default(); 2];
    for _ in 0..RUNS {
        let commands = bench.pair("python3".as_ref(), "bench/train.py");
        for (mut command, mean) in commands.into_iter().zip(&mut means) {
            let start = Instant::now();
            mean.training += workload_time("train", &checksum, &mut command)? / f64::from(RUNS);
            mean.whole += milliseconds(start.elapsed()) / f64::from(RUNS);
        }
    }
    let [native, watched] = means;
    compare(
        "PyTorch, training loop",
        native.training,
        watched.training,
        1.25,
    );
    compare("PyTorch, whole script", native.whole, watched.whole, 1.25);

    for mode in ["eager", "compiled"] {
        let checksum = OnceCell::new();
        let mut means = [0.0; 2];
        for _ in 0..RUNS {
            let commands = bench.pair("python3".as_ref(), "bench/transformer.py");
            for (mut command, mean) in commands.into_iter().zip(&mut means) {
                *mean +=
                    workload_time("transformer", &checksum, command.arg(mode))? / f64::from(RUNS);
            }
        }
        compare(
            &format!("A transformer's loop, {mode}"),
            means[0],
            means[1],
            1.15,
        );
    }
    Ok(())
}

/// The first run fills the cache.
pub(super) fn start(bench: &Bench) -> Result<()> {
    let program = bench.tools.nvcc(
        "crates/cuwhy/tests/programs/libraries.cu",
        "-O2 -lineinfo -arch=sm_90",
    )?;
    if !has_gpu(bench, &program, "reduce_scan_and_sort")? {
        return Ok(());
    }
    let [native, mut watched] = bench.pair(&program, "reduce_scan_and_sort");
    let cache = bench.tools.scratch("cache")?;
    std::fs::remove_dir_all(&cache)?;
    let first = wall_time(watched.env("XDG_CACHE_HOME", cache))?;
    let [native, watched] = medians([native, watched], wall_time)?;
    let detail =
        format!("{native:.0} ms alone, {watched:.0} ms under cuwhy, {first:.0} ms the first time");
    row(
        "Thrust program, again",
        watched - native,
        AtMost::Milliseconds(100.0),
        &detail,
    );
    Ok(())
}
