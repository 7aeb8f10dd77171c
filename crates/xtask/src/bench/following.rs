//! Whether following values keeps its budget. The figures include cuwhy's own start.

use anyhow::Result;

use super::measure::{AtMost, Bench, medians, peak_memory, row, wall_time};

const WORKLOADS: [&str; 5] = [
    "million-steps",
    "library-calls",
    "containers",
    "recursion",
    "threads",
];

pub(super) fn measure(bench: &Bench) -> Result<()> {
    let program = bench.tools.nvcc("bench/following.cu", "-g -lineinfo")?;
    for name in WORKLOADS {
        let [native, watched] = medians(bench.pair(&program, name), wall_time)?;
        let detail = format!("{native:.0} ms alone, {watched:.0} ms under cuwhy");
        let budget = (100.0 + 0.03 * native).round();
        row(
            name,
            watched - native,
            AtMost::Milliseconds(budget),
            &detail,
        );

        let [native, watched] = bench.pair(&program, name);
        let added = peak_memory(watched)? - peak_memory(native)?;
        row(
            &format!("{name}, memory"),
            added,
            AtMost::Mebibytes(200.0),
            "",
        );
    }
    Ok(())
}
