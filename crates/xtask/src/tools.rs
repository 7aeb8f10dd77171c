//! Finds the compilers, and fetches into `target/` what the machine lacks.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::releases::{COMPILER_VARIABLE, OLDER_RUNTIMES, RUNTIMES_VARIABLE};

const CUDA_PACKAGES: [&str; 5] = [
    "nvidia-cuda-nvcc==13.0.*",
    "nvidia-cuda-runtime==13.0.*",
    "nvidia-cuda-cccl==13.0.*",
    "nvidia-cuda-crt==13.0.*",
    "nvidia-nvvm==13.0.*",
];

/// Only conda-forge has an older nvcc.
const OLDER_COMPILER: [&str; 5] = [
    "cuda-version=12.1",
    "cuda-nvcc-impl",
    "cuda-cudart-dev",
    "cuda-cudart-static",
    "cuda-cccl",
];

pub(crate) struct Tools {
    pub root: PathBuf,
    target: PathBuf,
    environment: Vec<(&'static str, OsString)>,
}

pub(crate) fn succeed(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(
        status.success(),
        "{} failed",
        command.get_program().display()
    );
    Ok(())
}

impl Tools {
    pub(crate) fn find() -> Result<Self> {
        let here = env::current_dir()?;
        let root = here
            .ancestors()
            .find(|folder| folder.join("crates/xtask").is_dir())
            .context("run this inside the repository")?;
        let target = root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()));
        let mut tools = Self {
            root: root.into(),
            target,
            environment: Vec::new(),
        };

        let is_cuda_13 = |output: std::process::Output| {
            String::from_utf8_lossy(&output.stdout).contains("release 13.")
        };
        if !Command::new("nvcc")
            .arg("--version")
            .output()
            .is_ok_and(is_cuda_13)
        {
            let cuda = tools
                .python_packages("cuda-13.0", &CUDA_PACKAGES)?
                .join("nvidia/cu13");
            for (variable, folder) in [
                ("PATH", "bin"),
                ("LIBRARY_PATH", "lib"),
                ("LD_LIBRARY_PATH", "lib"),
            ] {
                let rest = env::var_os(variable).filter(|rest| !rest.is_empty());
                let folders = std::iter::once(cuda.join(folder))
                    .chain(rest.iter().flat_map(env::split_paths));
                tools
                    .environment
                    .push((variable, env::join_paths(folders)?));
            }
        }
        Ok(tools)
    }

    /// Fetches libclang, unless the machine has one that is new enough.
    pub(crate) fn with_libclang(mut self) -> Result<Self> {
        let is_installed = (17..40).any(|version| {
            Path::new(&format!(
                "/usr/lib/llvm-{version}/lib/libclang-{version}.so.1"
            ))
            .exists()
        });
        if is_installed || env::var_os("LIBCLANG_PATH").is_some() {
            return Ok(self);
        }
        let library = match self.conda_packages("libclang", &["libclang13>=19"])? {
            Some(folder) => folder.join("lib"),
            None => {
                let wheel = self.python_packages("libclang-wheel", &["libclang>=18"])?;
                wheel.join("clang/native")
            }
        };
        self.environment.push(("LIBCLANG_PATH", library.into()));
        Ok(self)
    }

    /// Fetches older runtimes with their headers, and an older nvcc, and tells the tests where they are.
    pub(crate) fn with_older_toolkits(mut self) -> Result<Self> {
        if env::var_os(RUNTIMES_VARIABLE).is_some() {
            return Ok(self);
        }
        let mut runtimes = Vec::new();
        for older in &OLDER_RUNTIMES {
            let (version, suffix) = (older.version, older.wheel_suffix);
            let runtime = format!("nvidia-cuda-runtime-{suffix}=={version}.*");
            // This wheel has no compiler, but it has some of the runtime's headers.
            let headers = format!("nvidia-cuda-nvcc-{suffix}=={version}.*");
            runtimes.push(self.python_packages(&older.folder_name(), &[&runtime, &headers])?);
        }
        let runtimes = env::join_paths(runtimes)?;
        self.environment.push((RUNTIMES_VARIABLE, runtimes));
        if let Some(folder) = self.conda_packages("cuda-12.1", &OLDER_COMPILER)? {
            let nvcc = folder.join("bin/nvcc");
            self.environment.push((COMPILER_VARIABLE, nvcc.into()));
        }
        Ok(self)
    }

    /// Fetches NVRTC, and tells the tests where it is.
    pub(crate) fn with_nvrtc(mut self) -> Result<Self> {
        const VARIABLE: &str = "CUWHY_TEST_NVRTC";
        if env::var_os(VARIABLE).is_none() {
            let folder = self.python_packages("nvrtc-13.0", &["nvidia-cuda-nvrtc==13.0.*"])?;
            self.environment.push((
                VARIABLE,
                folder.join("nvidia/cu13/lib/libnvrtc.so.13").into(),
            ));
        }
        Ok(self)
    }

    /// As a command gets it.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let own = self.environment.iter().find(|(known, _)| *known == name);
        own.map(|(_, value)| value.clone())
            .or_else(|| env::var_os(name))
    }

    /// `None` on a machine without micromamba.
    fn conda_packages(&self, name: &str, packages: &[&str]) -> Result<Option<PathBuf>> {
        let folder = self.target.join(name);
        // An environment can't be moved into place, so a file shows that it is whole.
        let marker = folder.join("is-complete");
        if marker.exists() {
            return Ok(Some(folder));
        }
        if Command::new("micromamba")
            .arg("--version")
            .output()
            .is_err()
        {
            return Ok(None);
        }
        eprintln!("fetching {name} into {}", folder.display());
        let mut create = Command::new("micromamba");
        create.args(["create", "-q", "-y", "-c", "conda-forge", "-p"]);
        succeed(create.arg(&folder).args(packages))?;
        fs::write(marker, "")?;
        Ok(Some(folder))
    }

    /// Runs in the repository's root, with nvcc on `PATH`.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .envs(self.environment.iter().cloned())
            .env_remove("CUDACXX");
        command
    }

    pub(crate) fn python_packages(&self, name: &str, packages: &[&str]) -> Result<PathBuf> {
        let (folder, draft) = (
            self.target.join(name),
            self.target.join(format!("{name}.partial")),
        );
        if !folder.exists() {
            eprintln!("fetching {name} into {}", folder.display());
            let install = [
                "-m",
                "pip",
                "install",
                "--quiet",
                "--disable-pip-version-check",
                "--upgrade",
                "--target",
            ];
            succeed(
                Command::new("python3")
                    .args(install)
                    .arg(&draft)
                    .args(packages),
            )?;
            fs::rename(draft, &folder)?;
        }
        Ok(folder)
    }

    /// Gives the folder of their programs.
    pub(crate) fn node_packages(&self, packages: &[&str]) -> Result<PathBuf> {
        let folder = self.scratch("node")?;
        succeed(
            Command::new("npm")
                .args(["install", "--silent", "--no-save", "--prefix"])
                .arg(&folder)
                .args(packages),
        )?;
        Ok(folder.join("node_modules/.bin"))
    }

    pub(crate) fn scratch(&self, name: &str) -> Result<PathBuf> {
        let folder = self.target.join("xtask").join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub(crate) fn cuwhy(&self, given: Option<PathBuf>, profile: &str) -> Result<PathBuf> {
        if let Some(path) = given {
            return Ok(path.canonicalize()?);
        }
        succeed(self.command("cargo").args([
            "build",
            "--locked",
            "--package",
            "cuwhy",
            "--profile",
            profile,
        ]))?;
        Ok(self
            .target
            .join(if profile == "dev" { "debug" } else { profile })
            .join("cuwhy"))
    }

    /// `source` is relative to the root.
    pub(crate) fn nvcc(&self, source: &str, flags: &str) -> Result<PathBuf> {
        let program = self
            .scratch("programs")?
            .join(Path::new(source).file_stem().context("no file name")?);
        succeed(
            self.command("nvcc")
                .args(["-w", source, "-o"])
                .arg(&program)
                .args(flags.split_whitespace()),
        )?;
        Ok(program)
    }
}
