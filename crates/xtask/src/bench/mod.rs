//! Measures cuwhy beside native runs of the same programs, taken in turns.

mod large;

use std::cell::OnceCell;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::tools::{Tools, succeed};

const ROUNDS: usize = 5;

struct Bench<'a> {
    tools: &'a Tools,
    cuwhy: &'a Path,
}

type Group = fn(&Bench) -> Result<()>;

pub(crate) fn run(tools: &Tools, cuwhy: &Path, filter: &str) -> Result<()> {
    let groups: [(&str, Group); 7] = [
        ("check", check),
        ("emulator", emulator),
        ("fixed-costs", fixed_costs),
        ("gpu-overhead", gpu_overhead),
        ("gpu-python", gpu_python),
        ("gpu-start", gpu_start),
        ("large-inputs", large::measure),
    ];
    for (name, group) in groups.into_iter().filter(|(name, _)| name.contains(filter)) {
        println!("{name}");
        group(&Bench { tools, cuwhy })?;
    }
    Ok(())
}

impl Bench<'_> {
    /// The program alone, and under cuwhy.
    fn pair(&self, program: &Path, argument: &str) -> [Command; 2] {
        let (mut native, mut watched) =
            (self.tools.command(program), self.tools.command(self.cuwhy));
        native.arg(argument).stderr(Stdio::null());
        watched.arg(program).arg(argument).stderr(Stdio::null());
        [native, watched]
    }
}

/// The median of each command's measurements.
fn medians<const N: usize>(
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

fn row(name: &str, detail: String, figure: f64, target: f64, unit: &str) {
    let verdict = if figure <= target { "" } else { "  MISSED" };
    println!("  {name:28}{figure:8.2}{unit:5} (at most {target}{unit})  {detail}{verdict}");
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

fn wall_time(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    ensure!(command.output()?.status.success(), "{command:?} failed");
    Ok(milliseconds(start.elapsed()))
}

fn check(bench: &Bench) -> Result<()> {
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
        row(
            file.rsplit('/').next().unwrap_or(file),
            format!("{compiled:.0} ms to compile, {checked:.0} ms to check"),
            checked / compiled,
            1.0,
            "x",
        );
        apart += checked;
    }
    let [together] = medians([check(&files)], time)?;
    row(
        "all four at once",
        format!("{apart:.0} ms one by one, {together:.0} ms together"),
        together / apart,
        1.0,
        "x",
    );
    Ok(())
}

fn fixed_costs(bench: &Bench) -> Result<()> {
    let probes = bench.tools.nvcc("bench/probes.cu", "-g -lineinfo")?;
    let [native, watched] = medians(bench.pair(&probes, "start"), wall_time)?;
    row(
        "start-up",
        format!("{native:.1} ms alone, {watched:.1} ms under cuwhy"),
        watched - native,
        50.0,
        " ms",
    );

    for crash in ["large-array", "flat-block", "recursion"] {
        let [native, watched] = medians(bench.pair(&probes, crash), |command| {
            let output = command.output()?;
            ensure!(!output.status.success(), "{crash} did not crash");
            let stamp =
                Duration::try_from_secs_f64(String::from_utf8(output.stdout)?.trim().parse()?)?;
            Ok(milliseconds(
                SystemTime::now().duration_since(SystemTime::UNIX_EPOCH + stamp)?,
            ))
        })?;
        row(
            &format!("{crash} to report"),
            format!("dying takes {native:.1} ms alone"),
            watched,
            200.0,
            " ms",
        );
    }

    let [native, watched] = bench.pair(&probes, "calls").map(peak_memory);
    let (native, watched) = (native?, watched?);
    row(
        "ten million calls",
        format!("{native:.1} MiB alone, {watched:.1} MiB with cuwhy"),
        watched - native,
        100.0,
        " MiB",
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
        std::fs::copy(&first, folder.join(format!("{number}.so")))?;
    }
    let added = |count: u32| {
        let mut commands = bench.pair(probes, "libraries");
        for command in &mut commands {
            command.current_dir(&folder).arg(count.to_string());
        }
        let [native, watched] = medians(commands, wall_time)?;
        anyhow::Ok(watched - native)
    };
    let (few, many) = (added(100)?, added(1000)?);
    row(
        "1,000 libraries over 100",
        format!("they add {many:.0} ms and {few:.0} ms"),
        many / few,
        10.0,
        "x",
    );
    Ok(())
}

/// The sum of the peak resident memory of a process and its children, in MiB.
fn peak_memory(mut command: Command) -> Result<f64> {
    let mut child = command.stdout(Stdio::null()).spawn()?;
    let (pid, mut peak) = (child.id().to_string(), 0.0f64);
    let of = |pid: &str| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
        };
        Some((
            field("PPid:")?.to_owned(),
            field("VmHWM:").or(field("VmRSS:"))?.parse::<f64>().ok()? / 1024.0,
        ))
    };
    while child.try_wait()?.is_none() {
        let all = std::fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let ours =
            all.filter_map(|other| of(&other).filter(|(parent, _)| other == pid || *parent == pid));
        peak = peak.max(ours.map(|(_, mebibytes)| mebibytes).sum());
        std::thread::sleep(Duration::from_millis(10));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(peak)
}

fn has_gpu(bench: &Bench, program: &Path, argument: &str) -> Result<bool> {
    let runs = bench
        .tools
        .command(program)
        .arg(argument)
        .output()?
        .status
        .success();
    if !runs {
        println!("  skipped: there is no usable GPU");
    }
    Ok(runs)
}

fn gpu_overhead(bench: &Bench) -> Result<()> {
    let workloads = bench
        .tools
        .nvcc("bench/workloads.cu", "-O2 -g -lineinfo -arch=sm_90")?;
    if !has_gpu(bench, &workloads, "launches")? {
        return Ok(());
    }
    let ratio = |name: &str, target| {
        let (checksum, [native, _], mut watched) = (
            OnceCell::new(),
            bench.pair(&workloads, name),
            bench.tools.command(bench.cuwhy),
        );
        watched.arg("--require-checked").arg(&workloads).arg(name);
        let [native, watched] =
            medians([native, watched], |it| workload_time(name, &checksum, it))?;
        row(
            name,
            format!("{native:.1} ms alone, {watched:.1} ms under cuwhy"),
            watched / native,
            target,
            "x",
        );
        anyhow::Ok(watched / native)
    };
    let kernels = [
        "triad",
        "stencil",
        "matmul",
        "spmv",
        "histogram",
        "nbody",
        "ragged",
    ];
    let product = kernels
        .iter()
        .map(|name| ratio(name, 2.0))
        .product::<Result<f64>>()?;
    row(
        "geometric mean",
        String::new(),
        product.powf(1.0 / kernels.len() as f64),
        1.25,
        "x",
    );
    [("launches", 1.25), ("churn", 1.25), ("host-heap", 1.5)]
        .into_iter()
        .try_for_each(|(name, target)| ratio(name, target).map(drop))
}

fn gpu_python(bench: &Bench) -> Result<()> {
    if !bench
        .tools
        .command("python3")
        .args(["-c", "import torch; torch.zeros(1).cuda()"])
        .output()?
        .status
        .success()
    {
        println!("  skipped: there is no PyTorch with a usable GPU");
        return Ok(());
    }
    let (checksum, mut totals) = (OnceCell::new(), [[0.0; 2]; 2]);
    for _ in 0..3 {
        for (mut command, [training, whole]) in bench
            .pair("python3".as_ref(), "bench/train.py")
            .into_iter()
            .zip(&mut totals)
        {
            let start = Instant::now();
            *training += workload_time("train", &checksum, &mut command)? / 3.0;
            *whole += milliseconds(start.elapsed()) / 3.0;
        }
    }
    for (index, name) in ["PyTorch, training loop", "PyTorch, whole script"]
        .into_iter()
        .enumerate()
    {
        let [native, watched] = totals.map(|times| times[index]);
        row(
            name,
            format!("{native:.0} ms alone, {watched:.0} ms under cuwhy"),
            watched / native,
            1.25,
            "x",
        );
    }
    Ok(())
}

/// The first run fills the cache.
fn gpu_start(bench: &Bench) -> Result<()> {
    let program = bench.tools.nvcc(
        "crates/cuwhy/tests/programs/libraries.cu",
        "-O2 -lineinfo -arch=sm_90",
    )?;
    if !has_gpu(bench, &program, "reduce_scan_and_sort")? {
        return Ok(());
    }
    let ([native, mut watched], cache) = (
        bench.pair(&program, "reduce_scan_and_sort"),
        bench.tools.scratch("cache")?,
    );
    std::fs::remove_dir_all(&cache)?;
    let first = wall_time(watched.env("XDG_CACHE_HOME", cache))?;
    let [native, watched] = medians([native, watched], wall_time)?;
    let detail =
        format!("{native:.0} ms alone, {watched:.0} ms under cuwhy, {first:.0} ms the first time");
    row(
        "Thrust program, again",
        detail,
        watched - native,
        100.0,
        " ms",
    );
    Ok(())
}

/// A workload prints its name, its time and a checksum, which must be the same in every run.
fn workload_time(name: &str, checksum: &OnceCell<String>, command: &mut Command) -> Result<f64> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let output = String::from_utf8(output.stdout)?;
    let (time, sum) = output
        .strip_prefix(name)
        .and_then(|it| it.trim().split_once(' '))
        .context("the workload failed")?;
    ensure!(
        checksum.get_or_init(|| sum.to_owned()) == sum,
        "{name} gave another result under cuwhy"
    );
    Ok(time.parse()?)
}

fn emulator(bench: &Bench) -> Result<()> {
    let program = bench.tools.nvcc(
        "bench/emulated.cu",
        "-O2 -lineinfo -Xcompiler -fno-tree-vectorize",
    )?;
    // Processors 0 and 1 are often two halves of one core.
    let pair = if std::thread::available_parallelism()?.get() >= 8 {
        "0,2"
    } else {
        "0,1"
    };
    for name in ["triad", "stencil", "matmul", "nbody"] {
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
            |it| workload_time(name, &checksum, it),
        )?;
        row(
            name,
            format!("{scalar:.1} ms in scalar C, {one:.1} ms emulated"),
            one / scalar,
            20.0,
            "x",
        );
        row(
            &format!("{name}, two cores"),
            format!("{two:.1} ms, {:.2}x faster than one", one / two),
            two / one,
            0.588,
            "x",
        );
    }
    Ok(())
}
