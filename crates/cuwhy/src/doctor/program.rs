//! The rows about a program: whether it runs on this machine, and how much of it can be checked.

use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result};
use cuwhy_capture::Installed;
use cuwhy_check::GpuCode;
use cuwhy_debuginfo::{ElfModule, Loaded};
use cuwhy_rules::cuda_version;

use super::{Chart, capability, major_release};

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

pub(super) fn open(path: &Path) -> Result<Loaded> {
    path.metadata()
        .with_context(|| format!("cannot read `{}`", path.display()))?;
    let module = cuwhy_capture::open_module(path)
        .with_context(|| format!("`{}` is not a 64-bit Linux program", path.display()))?;
    Ok(Loaded {
        module: Rc::new(module),
        path: path.into(),
        bias: 0,
    })
}

pub(super) fn examine(chart: &mut Chart, loaded: &Loaded, driver: Option<&Installed>) {
    let module = &loaded.module;
    if !module.is_native() {
        chart.problem(
            "program",
            "it is not a linked x86-64 program",
            "build it for this machine",
        );
        return;
    }
    missing_libraries(chart, loaded);
    let Some(code) = GpuCode::of(module) else {
        chart.ok("program", "it has no GPU code of its own");
        host_code(chart, module);
        return;
    };

    let mut libraries = Vec::new();
    for name in module.needed_libraries() {
        libraries.push(String::from_utf8_lossy(name).into_owned());
    }
    let shared_runtime = libraries.iter().find_map(|name| runtime_release(name));
    let runtime = loaded.cuda_runtime_version().or(shared_runtime);
    fit_with_gpu(chart, &code, runtime, driver);
    host_code(chart, module);

    // A runtime that is linked in is found by its symbols.
    let is_stripped = shared_runtime.is_none() && !module.has_section(".symtab");
    if is_stripped {
        chart.limited(
            "calls",
            "it is stripped, so only calls that reach the driver are seen",
            "build without `-s` or `strip`",
        );
    }
    kernels(chart, &code);

    let remedy = "run it on a GPU, or try `cuwhy check` on its source";
    if let Some(library) = unemulated_library(&libraries) {
        let state = format!("not possible: it uses {library}");
        chart.limited("emulation", &state, remedy);
    } else if is_stripped || !code.kernels_without_ptx.is_empty() {
        chart.limited("emulation", "not possible: see above", remedy);
    } else {
        chart.ok(
            "emulation",
            "nothing that it is linked with stands in the way",
        );
    }
}

fn missing_libraries(chart: &mut Chart, loaded: &Loaded) {
    if loaded.module.interpreter().is_none() {
        return;
    }
    // The system's loader only looks for the libraries, and runs none of their code.
    let output = Command::new(LOADER)
        .arg(Path::new(".").join(&loaded.path))
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .output();
    let Ok(output) = output else { return };
    let listing = [output.stdout, output.stderr].concat();
    for line in String::from_utf8_lossy(&listing).lines() {
        if line.contains("not found") {
            let remedy = "install it, or add its folder to LD_LIBRARY_PATH";
            chart.problem("libraries", line.trim(), remedy);
        }
    }
}

/// 12000 for `libcudart.so.12`.
fn runtime_release(library: &str) -> Option<u32> {
    let numbers = library.strip_prefix("libcudart.so.")?;
    let major: u32 = numbers.split('.').next()?.parse().ok()?;
    Some(major.saturating_mul(1000))
}

fn fit_with_gpu(
    chart: &mut Chart,
    code: &GpuCode,
    runtime: Option<u32>,
    driver: Option<&Installed>,
) {
    let targets = cuwhy_rules::gpus(&code.targets);
    let first_gpu = driver.and_then(|driver| driver.gpus.as_deref().ok()?.first());
    let (Some(driver), Some(gpu)) = (driver, first_gpu) else {
        let state = format!("it needs one of the {targets}, and none can be used here");
        chart.problem("program", &state, "run it with `cuwhy --emulate`");
        return;
    };
    let can_compile_ptx = runtime.is_none_or(|runtime| runtime <= driver.version);
    if let Some(runtime) = runtime
        && major_release(runtime) > major_release(driver.version)
    {
        let release = cuda_version(runtime);
        let state = format!("it was built with CUDA {release}, which this driver is too old for");
        let remedy = "update the driver, or build with an older toolkit";
        chart.problem("program", &state, remedy);
    } else if !code.runs_on(gpu.architecture, can_compile_ptx) {
        let state = format!(
            "it has no code that this driver can run on compute capability {}",
            capability(gpu)
        );
        let remedy = format!("build with `-arch=sm_{}`", gpu.architecture);
        chart.problem("program", &state, &remedy);
    } else {
        chart.ok("program", &format!("it can run here, as on all {targets}"));
    }
}

fn host_code(chart: &mut Chart, module: &ElfModule) {
    if module.has_section(".debug_info") || module.has_section(".gnu_debuglink") {
        chart.ok("host code", "it has debug info, for lines and variables");
    } else {
        chart.limited(
            "host code",
            "no debug info, so findings have no lines",
            "build with `-g -lineinfo`",
        );
    }
}

fn kernels(chart: &mut Chart, code: &GpuCode) {
    let without_ptx = code.kernels_without_ptx.len();
    if without_ptx > 0 {
        let state = format!("{without_ptx} without PTX, which can't be checked");
        chart.limited("kernels", &state, "build with `-arch=native`");
    } else if code.has_lines {
        chart.ok("kernels", "they have PTX with lines, and can be checked");
    } else {
        let state = "they can be checked, but have no lines";
        chart.limited("kernels", state, "build with `-lineinfo`");
    }
}

fn unemulated_library(libraries: &[String]) -> Option<&str> {
    libraries
        .iter()
        .find_map(|name| cuwhy_capture::library_title(name))
}
