//! The emulator's speed, beside the same work in scalar C.

use std::cell::OnceCell;

use anyhow::Result;

use super::measure::{AtMost, Bench, medians, row, workload_time};

pub(super) fn measure(bench: &Bench) -> Result<()> {
    let program = bench.tools.nvcc(
        "bench/emulated.cu",
        // A short loop takes half as long again if it lies across two cache lines.
        "-O2 -lineinfo -Xcompiler -fno-tree-vectorize,-falign-loops=64",
    )?;
    // Processors 0 and 1 are often two halves of one core.
    let pair = if std::thread::available_parallelism()?.get() >= 8 {
        "0,2"
    } else {
        "0,1"
    };
    let targets = [
        ("triad", 4.0),
        ("stencil", 4.0),
        ("matmul", 1.0),
        ("nbody", 1.0),
        ("spmv", 6.0),
        ("histogram", 6.0),
    ];
    for (name, target) in targets {
        let on = |cores: &str, side: &str| {
            let mut command = bench.tools.command("taskset");
            command
                .args(["--cpu-list", cores])
                .arg(bench.cuwhy)
                .arg("--emulate")
                .arg(&program)
                .args([name, side]);
            command
        };
        let checksum = OnceCell::new();
        let [scalar, one, two] = medians(
            [on("0", "host"), on("0", "device"), on(pair, "device")],
            |command| workload_time(name, &checksum, command),
        )?;
        let detail = format!("{scalar:.1} ms in scalar C, {one:.1} ms emulated");
        row(name, one / scalar, AtMost::Times(target), &detail);
        let detail = format!("{two:.1} ms, {:.2}x faster than one", one / two);
        row(
            &format!("{name}, two cores"),
            two / one,
            AtMost::Times(0.588),
            &detail,
        );
    }
    let mut launches = bench.tools.command(bench.cuwhy);
    launches
        .arg("--emulate")
        .arg(&program)
        .args(["launches", "device"]);
    let checksum = OnceCell::new();
    let [time] = medians([launches], |command| {
        workload_time("launches", &checksum, command)
    })?;
    row(
        "a million launches",
        time,
        AtMost::Milliseconds(11_600.0),
        "",
    );
    Ok(())
}
