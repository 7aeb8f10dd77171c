//! Measures cuwhy beside native runs of the same programs, taken in turns.

mod check;
mod emulator;
mod fixed_costs;
mod following;
mod gpu;
mod large;
mod measure;

use std::path::Path;

use anyhow::Result;

use crate::tools::Tools;
use measure::Bench;

type BenchGroup = fn(&Bench) -> Result<()>;

const GROUPS: [(&str, BenchGroup); 8] = [
    ("check", check::measure),
    ("emulator", emulator::measure),
    ("fixed-costs", fixed_costs::measure),
    ("following", following::measure),
    ("gpu-overhead", gpu::overhead),
    ("gpu-python", gpu::python),
    ("gpu-start", gpu::start),
    ("large-inputs", large::measure),
];

/// Runs the groups whose names hold `filter`.
pub(crate) fn run(tools: &Tools, cuwhy: &Path, filter: &str) -> Result<()> {
    for (name, group) in GROUPS {
        if name.contains(filter) {
            println!("{name}");
            group(&Bench { tools, cuwhy })?;
        }
    }
    Ok(())
}
