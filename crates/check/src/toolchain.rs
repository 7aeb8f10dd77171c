//! Finds nvcc, CUDA's headers, the host compiler's headers and libclang.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{CheckError, clang};

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|it| !it.is_empty())
        .map(Into::into)
}

fn homes() -> impl Iterator<Item = PathBuf> {
    ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(variable)
        .chain(["/usr/local/cuda".into()])
}

pub fn nvcc() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut installed = env::split_paths(&path)
        .chain(homes().map(|it| it.join("bin")))
        .map(|it| it.join("nvcc"));
    variable("CUDACXX")
        .or_else(|| installed.find(|it| it.is_file()))
        .or_else(|| Some(from_pip("nvidia/cu13/bin")?.join("nvcc")).filter(|it| it.is_file()))
}

pub fn cuda_headers() -> Option<PathBuf> {
    let beside_nvcc =
        nvcc().and_then(|it| Some(it.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let roots = beside_nvcc
        .into_iter()
        .chain(homes())
        .chain(variable("CONDA_PREFIX"));
    roots
        .flat_map(|root| ["targets/x86_64-linux/include", "include"].map(|it| root.join(it)))
        .find(|it| it.join("crt/host_defines.h").is_file() && it.join("cuda_runtime.h").is_file())
}

/// Runs away from the user's folder, whose files Python would import.
fn from_pip(folder: &str) -> Option<PathBuf> {
    let listing = Command::new("python3")
        .current_dir("/")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    String::from_utf8_lossy(&listing.stdout)
        .lines()
        .map(|it| Path::new(it).join(folder))
        .find(|it| it.is_absolute() && it.is_dir())
}

/// Loads it, and gives its version. The process must still have one thread.
pub fn libclang() -> Result<String, CheckError> {
    let is_chosen = variable("LIBCLANG_PATH").is_some();
    let elsewhere = || {
        variable("CONDA_PREFIX").is_some_and(|it| clang::load(Some(&it.join("lib"))))
            || from_pip("clang/native").is_some_and(|it| clang::load(Some(&it)))
    };
    (clang::load(None) || !is_chosen && elsewhere())
        .then(clang::version)
        .ok_or(CheckError::NoLibclang)
}

/// The folders that g++ searches. nvcc uses them too, and some builds of libclang come with none.
pub(crate) fn system_headers() -> Result<Vec<String>, CheckError> {
    let ask = |compiler: PathBuf| {
        let output = Command::new(compiler)
            .args(["-E", "-v", "-x", "c++", "/dev/null"])
            .env("LC_ALL", "C")
            .output()
            .ok()?;
        let text = String::from_utf8_lossy(&output.stderr).into_owned();
        let list = text
            .split_once("#include <...> search starts here:\n")?
            .1
            .split_once("End of search list.")?
            .0;
        Some(list.lines().map(|it| it.trim().to_owned()).collect())
    };
    variable("NVCC_CCBIN")
        .into_iter()
        .chain(["g++".into()])
        .chain(variable("CXX"))
        .find_map(ask)
        .ok_or(CheckError::NoCompiler)
}
