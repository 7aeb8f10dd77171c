//! `cuwhy doctor`: what this machine can run and check, and what to do about the rest.

use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;

use anyhow::{Context, Result};
use cuwhy_capture::{Gpu, Installed};
use cuwhy_check::{GpuCode, toolchain};
use cuwhy_debuginfo::Loaded;
use cuwhy_report::terminal::printable;
use cuwhy_rules::{cuda_version, size};

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

#[derive(Default)]
struct Chart {
    text: String,
    has_problem: bool,
}

impl Chart {
    fn row(&mut self, grade: &str, topic: &str, state: &str, remedy: &str) {
        self.text += &format!("{grade:8} {topic:10} {}\n", printable(state));
        self.text
            .extend((!remedy.is_empty()).then(|| format!("{:20}{}\n", "", printable(remedy))));
    }

    fn ok(&mut self, topic: &str, state: &str) {
        self.row("ok", topic, state, "");
    }

    /// Something is lost, but programs can be run under cuwhy.
    fn limited(&mut self, topic: &str, state: &str, remedy: &str) {
        self.row("limited", topic, state, remedy);
    }

    fn problem(&mut self, topic: &str, state: &str, remedy: &str) {
        self.has_problem = true;
        self.row("problem", topic, state, remedy);
    }

    fn tracing(&mut self) -> Result<()> {
        let own = std::env::current_exe()?;
        let trial = Command::new(&own)
            .current_dir("/")
            .args(["run", "--quiet", "--"])
            .arg(&own)
            .arg("--version")
            .stdin(Stdio::null())
            .output()?;
        match trial.status.success() {
            true => self.ok("ptrace", "cuwhy can follow a program"),
            false => self.problem(
                "ptrace",
                "cuwhy can't follow a program",
                String::from_utf8_lossy(&trial.stderr)
                    .trim()
                    .trim_start_matches("cuwhy: "),
            ),
        }
        match cuwhy_capture::stack_limit(0) {
            None => self.limited(
                "stack",
                "unlimited, which hides overflows that others will have",
                "test with `ulimit -s 8192`",
            ),
            Some(limit @ ..0x80_0000) => self.limited(
                "stack",
                &format!("{}, less than usual", size(limit)),
                "raise it with `ulimit -s 8192`",
            ),
            Some(limit) => self.ok("stack", &size(limit)),
        }
        Ok(())
    }

    /// Gives nvcc's version.
    fn tools(&mut self) -> Option<u32> {
        let nvcc = toolchain::nvcc().and_then(|path| Some((nvcc_version(&path)?, path)));
        match &nvcc {
            Some((version, path)) => {
                self.ok("nvcc", &format!("CUDA {}, at {}", cuda_version(*version), path.display()))
            }
            None => self.limited(
                "nvcc",
                "not found, so `cuwhy app.cu` can't build",
                "put it on PATH, or `pip install nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-cuda-cccl`",
            ),
        }
        let headers = toolchain::cuda_headers();
        match headers.as_deref().and_then(runtime_version) {
            Some(runtime) if nvcc.as_ref().is_some_and(|it| it.0 != runtime) => {
                self.limited(
                    "runtime",
                    &format!(
                        "CUDA {}, which is not nvcc's version",
                        cuda_version(runtime)
                    ),
                    "install both from one release",
                );
            }
            Some(runtime) => self.ok("runtime", &format!("CUDA {}", cuda_version(runtime))),
            None => self.limited(
                "runtime",
                "`cuwhy check` can't read CUDA sources",
                &cuwhy_check::CheckError::NoHeaders.to_string(),
            ),
        }
        match toolchain::libclang() {
            Ok(version) => self.ok("libclang", version.split(" (").next().unwrap_or_default()),
            Err(error) => self.limited(
                "libclang",
                "not found, so `cuwhy check` takes only binaries",
                &error.to_string(),
            ),
        }
        nvcc.map(|it| it.0)
    }

    fn driver(&mut self, driver: Option<&Installed>, toolkit: Option<u32>) {
        const EMULATE: &str = "`cuwhy --emulate` needs no GPU";
        let Some(Installed { version, gpus }) = driver else {
            return self.limited(
                "driver",
                "no NVIDIA driver was found",
                &format!("install one, or start the container with `--gpus all`; {EMULATE}"),
            );
        };
        let state = format!("supports CUDA up to {}", cuda_version(*version));
        match toolkit {
            Some(toolkit) if toolkit / 1000 > version / 1000 => {
                self.problem(
                    "driver",
                    &format!("{state}, so nothing that this nvcc builds can use it"),
                    &format!("update the driver, or build with CUDA {}", version / 1000),
                );
            }
            Some(toolkit) if toolkit > *version => self.limited(
                "driver",
                &format!("{state}, so it can't compile this nvcc's PTX"),
                "build with `-arch=native`; update the driver to have kernels checked",
            ),
            _ if *version < 12050 => self.limited(
                "driver",
                &format!("{state}, and checking kernels needs 12.5"),
                "update it, or use `--emulate`",
            ),
            _ => self.ok("driver", &state),
        }
        match gpus {
            Ok(gpus) if !gpus.is_empty() => gpus.iter().for_each(|it| {
                self.ok(
                    "GPU",
                    &format!("{}, compute capability {}", it.name, capability(it)),
                )
            }),
            Ok(_) | Err(100) if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() => self.limited(
                "GPU",
                "none is visible, and CUDA_VISIBLE_DEVICES is set",
                "unset it, or name a GPU that exists",
            ),
            Ok(_) | Err(100) => self.limited(
                "GPU",
                "the driver sees none",
                &format!("see what `nvidia-smi` says, or ask the scheduler for one; {EMULATE}"),
            ),
            Err(34) => self.problem(
                "GPU",
                "this libcuda is the toolkit's stub",
                "take the `stubs` folder out of LD_LIBRARY_PATH",
            ),
            Err(error) => self.problem(
                "GPU",
                &format!("the driver does not start: error {error}"),
                "see what `nvidia-smi` says; after a driver update, reboot",
            ),
        }
    }

    fn program(&mut self, loaded: &Loaded, driver: Option<&Installed>) {
        let (module, runtime) = (&loaded.module, loaded.cuda_runtime_version());
        let needed: Vec<_> = module
            .needed_libraries()
            .into_iter()
            .map(String::from_utf8_lossy)
            .collect();
        if !module.is_native() {
            return self.problem(
                "program",
                "it is not a linked x86-64 program",
                "build it for this machine",
            );
        }
        // The system's loader only looks for the libraries, and runs none of their code.
        let listing = module.interpreter().and_then(|_| {
            Command::new(LOADER)
                .arg(Path::new(".").join(&loaded.path))
                .env("LD_TRACE_LOADED_OBJECTS", "1")
                .output()
                .ok()
        });
        let listing = listing
            .map(|it| String::from_utf8_lossy(&[it.stdout, it.stderr].concat()).into_owned())
            .unwrap_or_default();
        for missing in listing.lines().filter(|it| it.contains("not found")) {
            self.problem(
                "libraries",
                missing.trim(),
                "install it, or add its folder to LD_LIBRARY_PATH",
            );
        }
        let shared_runtime = needed.iter().find_map(|it| {
            it.strip_prefix("libcudart.so.")?
                .split('.')
                .next()?
                .parse::<u32>()
                .ok()
        });
        let (runtime, code) = (
            runtime.or(shared_runtime.map(|major| major.saturating_mul(1000))),
            GpuCode::of(module),
        );
        match (
            &code,
            driver.and_then(|it| Some((it.version, it.gpus.as_ref().ok()?.first()?))),
        ) {
            (None, _) => self.ok("program", "it has no GPU code of its own"),
            (Some(code), None) => self.problem(
                "program",
                &format!(
                    "it needs one of the {}, and none can be used here",
                    cuwhy_rules::gpus(&code.targets)
                ),
                "run it with `cuwhy --emulate`",
            ),
            (_, Some((version, _)))
                if let Some(runtime) = runtime.filter(|it| it / 1000 > version / 1000) =>
            {
                self.problem(
                    "program",
                    &format!(
                        "it was built with CUDA {}, which this driver is too old for",
                        cuda_version(runtime)
                    ),
                    "update the driver, or build with an older toolkit",
                );
            }
            (Some(code), Some((version, gpu)))
                if !code.runs_on(gpu.architecture, runtime.is_none_or(|it| it <= version)) =>
            {
                let state = format!(
                    "it has no code that this driver can run on compute capability {}",
                    capability(gpu)
                );
                self.problem(
                    "program",
                    &state,
                    &format!("build with `-arch=sm_{}`", gpu.architecture),
                );
            }
            (Some(code), _) => self.ok(
                "program",
                &format!(
                    "it can run here, as on all {}",
                    cuwhy_rules::gpus(&code.targets)
                ),
            ),
        }
        match module.has_section(".debug_info") || module.has_section(".gnu_debuglink") {
            true => self.ok("host code", "it has debug info, for lines and variables"),
            false => self.limited(
                "host code",
                "no debug info, so findings have no lines",
                "build with `-g -lineinfo`",
            ),
        }
        let Some(code) = code else { return };
        let is_stripped = !module.has_section(".symtab") && shared_runtime.is_none();
        if is_stripped {
            self.limited(
                "calls",
                "it is stripped, so only calls that reach the driver are seen",
                "build without `-s` or `strip`",
            );
        }
        match code.kernels_without_ptx.len() {
            0 if code.has_lines => {
                self.ok("kernels", "they have PTX with lines, and can be checked")
            }
            0 => self.limited(
                "kernels",
                "they can be checked, but have no lines",
                "build with `-lineinfo`",
            ),
            count => self.limited(
                "kernels",
                &format!("{count} without PTX, which can't be checked"),
                "build with `-arch=native`",
            ),
        }
        let library = needed.iter().find_map(|it| {
            cuwhy_capture::library_title(it)
                .or(it.starts_with("libcuda.so").then_some("the driver API"))
        });
        match library
            .map(|it| format!("it uses {it}"))
            .or((is_stripped || !code.kernels_without_ptx.is_empty()).then(|| "see above".into()))
        {
            Some(obstacle) => self.limited(
                "emulation",
                &format!("not possible: {obstacle}"),
                "run it on a GPU, or try `cuwhy check` on its source",
            ),
            None => self.ok(
                "emulation",
                "nothing that it is linked with stands in the way",
            ),
        }
    }
}

fn capability(gpu: &Gpu) -> String {
    format!("{}.{}", gpu.architecture / 10, gpu.architecture % 10)
}

fn nvcc_version(nvcc: &Path) -> Option<u32> {
    let output = Command::new(nvcc)
        .arg("--version")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let (major, minor) = text
        .split_once("release ")?
        .1
        .split_once(',')?
        .0
        .split_once('.')?;
    Some(1000 * u32::from(major.parse::<u8>().ok()?) + 10 * u32::from(minor.parse::<u8>().ok()?))
}

fn runtime_version(headers: &Path) -> Option<u32> {
    let text = std::fs::read_to_string(headers.join("cuda_runtime_api.h")).ok()?;
    text.split_once("#define CUDART_VERSION")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// Gives the text, and the exit status.
pub(crate) fn examine(program: Option<&Path>) -> Result<(String, u8)> {
    let open = |path: &Path| {
        path.metadata()
            .with_context(|| format!("cannot read `{}`", path.display()))?;
        let module = cuwhy_capture::open_module(path)
            .with_context(|| format!("`{}` is not a 64-bit Linux program", path.display()))?;
        anyhow::Ok(Loaded {
            module: Rc::new(module),
            path: path.into(),
            bias: 0,
        })
    };
    let (program, mut chart) = (program.map(open).transpose()?, Chart::default());
    chart.tracing()?;
    // libclang is looked for while there is one thread, which the driver's start ends.
    let toolkit = chart.tools();
    let driver = cuwhy_capture::installed_driver();
    chart.driver(driver.as_ref(), toolkit);
    program.inspect(|it| chart.program(it, driver.as_ref()));
    Ok((chart.text, chart.has_problem.into()))
}
