//! The rows about the machine: its settings, its tools, its driver and its GPUs.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use cuwhy_capture::Installed;
use cuwhy_check::{CheckError, toolchain};
use cuwhy_rules::{cuda_version, size};

use super::{Chart, capability, major_release};

const USUAL_STACK: u64 = 8 << 20;
const OLDEST_DRIVER_FOR_CHECKS: u32 = 12050;
const EMULATE: &str = "`cuwhy --emulate` needs no GPU";

// Errors with which the driver refuses to start.
const STUB_LIBRARY: u32 = 34;
const NO_DEVICE: u32 = 100;

/// Has cuwhy follow a run of itself.
pub(super) fn tracing(chart: &mut Chart) -> Result<()> {
    let own = std::env::current_exe()?;
    let trial = Command::new(&own)
        .current_dir("/")
        .args(["run", "--quiet", "--"])
        .arg(&own)
        .arg("--version")
        .stdin(Stdio::null())
        .output()?;
    if trial.status.success() {
        chart.ok("ptrace", "cuwhy can follow a program");
    } else {
        let complaint = String::from_utf8_lossy(&trial.stderr);
        let remedy = complaint.trim().trim_start_matches("cuwhy: ");
        chart.problem("ptrace", "cuwhy can't follow a program", remedy);
    }
    Ok(())
}

pub(super) fn stack(chart: &mut Chart) {
    match cuwhy_capture::stack_limit(0) {
        None => chart.limited(
            "stack",
            "unlimited, which hides overflows that others will have",
            "test with `ulimit -s 8192`",
        ),
        Some(limit) if limit < USUAL_STACK => {
            let state = format!("{}, less than usual", size(limit));
            chart.limited("stack", &state, "raise it with `ulimit -s 8192`");
        }
        Some(limit) => chart.ok("stack", &size(limit)),
    }
}

/// Gives its version.
pub(super) fn nvcc(chart: &mut Chart) -> Option<u32> {
    if let Some(path) = toolchain::nvcc()
        && let Some(version) = nvcc_version(&path)
    {
        let state = format!("CUDA {}, at {}", cuda_version(version), path.display());
        chart.ok("nvcc", &state);
        return Some(version);
    }
    chart.limited(
        "nvcc",
        "not found, so `cuwhy app.cu` can't build",
        "put it on PATH, or `pip install nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-cuda-cccl`",
    );
    None
}

/// Reads it from "release 12.1,".
fn nvcc_version(nvcc: &Path) -> Option<u32> {
    let output = Command::new(nvcc)
        .arg("--version")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let (_, rest) = text.split_once("release ")?;
    let (release, _) = rest.split_once(',')?;
    let (major, minor) = release.split_once('.')?;
    let major: u8 = major.parse().ok()?;
    let minor: u8 = minor.parse().ok()?;
    Some(1000 * u32::from(major) + 10 * u32::from(minor))
}

pub(super) fn runtime(chart: &mut Chart, toolkit: Option<u32>) {
    let Some(runtime) = runtime_version() else {
        let remedy = CheckError::NoHeaders.to_string();
        chart.limited("runtime", "`cuwhy check` can't read CUDA sources", &remedy);
        return;
    };
    let release = format!("CUDA {}", cuda_version(runtime));
    if toolkit.is_some_and(|toolkit| toolkit != runtime) {
        let state = format!("{release}, which is not nvcc's version");
        chart.limited("runtime", &state, "install both from one release");
    } else {
        chart.ok("runtime", &release);
    }
}

fn runtime_version() -> Option<u32> {
    let header = toolchain::cuda_headers()?.join("cuda_runtime_api.h");
    let text = std::fs::read_to_string(header).ok()?;
    let (_, rest) = text.split_once("#define CUDART_VERSION")?;
    rest.split_whitespace().next()?.parse().ok()
}

pub(super) fn libclang(chart: &mut Chart) {
    match toolchain::libclang() {
        Ok(version) => {
            let without_build = version.split(" (").next().unwrap_or_default();
            chart.ok("libclang", without_build);
        }
        Err(error) => chart.limited(
            "libclang",
            "not found, so `cuwhy check` takes only binaries",
            &error.to_string(),
        ),
    }
}

pub(super) fn driver(chart: &mut Chart, driver: Option<&Installed>, toolkit: Option<u32>) {
    let Some(driver) = driver else {
        let remedy = format!("install one, or start the container with `--gpus all`; {EMULATE}");
        chart.limited("driver", "no NVIDIA driver was found", &remedy);
        return;
    };
    let state = format!("supports CUDA up to {}", cuda_version(driver.version));
    let major = major_release(driver.version);
    match toolkit {
        Some(toolkit) if major_release(toolkit) > major => chart.problem(
            "driver",
            &format!("{state}, so nothing that this nvcc builds can use it"),
            &format!("update the driver, or build with CUDA {major}"),
        ),
        Some(toolkit) if toolkit > driver.version => chart.limited(
            "driver",
            &format!("{state}, so it can't compile this nvcc's PTX"),
            "build with `-arch=native`; update the driver to have kernels checked",
        ),
        _ if driver.version < OLDEST_DRIVER_FOR_CHECKS => chart.limited(
            "driver",
            &format!("{state}, and checking kernels needs 12.5"),
            "update it, or use `--emulate`",
        ),
        _ => chart.ok("driver", &state),
    }
    gpus(chart, driver);
}

fn gpus(chart: &mut Chart, driver: &Installed) {
    let are_chosen = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some();
    match &driver.gpus {
        Ok(gpus) if !gpus.is_empty() => {
            for gpu in gpus {
                let state = format!("{}, compute capability {}", gpu.name, capability(gpu));
                chart.ok("GPU", &state);
            }
        }
        Ok(_) | Err(NO_DEVICE) if are_chosen => chart.limited(
            "GPU",
            "none is visible, and CUDA_VISIBLE_DEVICES is set",
            "unset it, or name a GPU that exists",
        ),
        Ok(_) | Err(NO_DEVICE) => chart.limited(
            "GPU",
            "the driver sees none",
            &format!("see what `nvidia-smi` says, or ask the scheduler for one; {EMULATE}"),
        ),
        Err(STUB_LIBRARY) => chart.problem(
            "GPU",
            "this libcuda is the toolkit's stub",
            "take the `stubs` folder out of LD_LIBRARY_PATH",
        ),
        Err(error) => chart.problem(
            "GPU",
            &format!("the driver does not start: error {error}"),
            "see what `nvidia-smi` says; after a driver update, reboot",
        ),
    }
}
