//! Taking measurements, and printing each beside its target.

use std::cell::OnceCell;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::tools::Tools;

const ROUNDS: usize = 5;

pub(super) struct Bench<'a> {
    pub tools: &'a Tools,
    pub cuwhy: &'a Path,
}

impl Bench<'_> {
    /// The program alone, and under cuwhy.
    pub(super) fn pair(&self, program: &Path, argument: &str) -> [Command; 2] {
        let mut native = self.tools.command(program);
        native.arg(argument).stderr(Stdio::null());
        let mut watched = self.tools.command(self.cuwhy);
        watched.arg(program).arg(argument).stderr(Stdio::null());
        [native, watched]
    }
}

/// The most that a figure may be.
#[derive(Clone, Copy)]
pub(super) enum AtMost {
    Times(f64),
    Milliseconds(f64),
    Mebibytes(f64),
}

pub(super) fn row(name: &str, figure: f64, target: AtMost, detail: &str) {
    let (most, unit) = match target {
        AtMost::Times(most) => (most, "x"),
        AtMost::Milliseconds(most) => (most, " ms"),
        AtMost::Mebibytes(most) => (most, " MiB"),
    };
    let verdict = if figure <= most { "" } else { "  MISSED" };
    println!("  {name:28}{figure:8.2}{unit:5} (at most {most}{unit})  {detail}{verdict}");
}

/// The median of each command's measurements.
pub(super) fn medians<const N: usize>(
    mut commands: [Command; N],
    measure: impl Fn(&mut Command) -> Result<f64>,
) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (command, samples) in commands.iter_mut().zip(&mut samples) {
            samples.push(measure(command)?);
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[ROUNDS / 2]
    }))
}

pub(super) fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub(super) fn wall_time(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    ensure!(command.output()?.status.success(), "{command:?} failed");
    Ok(milliseconds(start.elapsed()))
}

/// A workload prints its name, its time and a checksum, which must be the same in every run.
pub(super) fn workload_time(
    name: &str,
    checksum: &OnceCell<String>,
    command: &mut Command,
) -> Result<f64> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let output = String::from_utf8(output.stdout)?;
    let (time, sum) = output
        .strip_prefix(name)
        .and_then(|rest| rest.trim().split_once(' '))
        .context("the workload failed")?;
    ensure!(
        checksum.get_or_init(|| sum.to_owned()) == sum,
        "{name} gave another result under cuwhy"
    );
    Ok(time.parse()?)
}

/// The number in a field of `/proc/PID/status`.
fn status_number(process: u32, field: &str) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    value.split_whitespace().next()?.parse().ok()
}

/// The most resident memory that a process has had, in MiB. 0 once it has ended.
pub(super) fn peak_mebibytes(process: u32) -> f64 {
    let kibibytes = status_number(process, "VmHWM:").or_else(|| status_number(process, "VmRSS:"));
    f64::from(kibibytes.unwrap_or(0)) / 1024.0
}

/// The sum of the peak resident memory of a process and its children, in MiB.
pub(super) fn peak_memory(mut command: Command) -> Result<f64> {
    let mut child = command.stdout(Stdio::null()).spawn()?;
    let mut peak = 0.0f64;
    while child.try_wait()?.is_none() {
        let mut sum = peak_mebibytes(child.id());
        for entry in fs::read_dir("/proc")?.flatten() {
            if let Ok(other) = entry.file_name().to_string_lossy().parse()
                && status_number(other, "PPid:") == Some(child.id())
            {
                sum += peak_mebibytes(other);
            }
        }
        peak = peak.max(sum);
        std::thread::sleep(Duration::from_millis(10));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(peak)
}
