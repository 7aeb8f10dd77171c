//! Finds nvcc, CUDA's headers, the host compiler's headers and libclang.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{CheckError, clang};

/// The path in an environment variable. An empty one counts as unset.
fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name)?;
    if value.is_empty() {
        return None;
    }
    Some(value.into())
}

/// The folders in which a toolkit may be installed.
fn homes() -> Vec<PathBuf> {
    let mut homes = Vec::new();
    homes.extend(variable("CUDA_HOME"));
    homes.extend(variable("CUDA_PATH"));
    homes.push("/usr/local/cuda".into());
    homes
}

pub fn nvcc() -> Option<PathBuf> {
    if let Some(chosen) = variable("CUDACXX") {
        return Some(chosen);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<_> = env::split_paths(&path).collect();
    for home in homes() {
        folders.push(home.join("bin"));
    }
    for folder in folders {
        let nvcc = folder.join("nvcc");
        if nvcc.is_file() {
            return Some(nvcc);
        }
    }
    let nvcc = from_pip("nvidia/cu13/bin")?.join("nvcc");
    nvcc.is_file().then_some(nvcc)
}

/// The folder that holds nvcc's `bin`.
fn home_of_nvcc() -> Option<PathBuf> {
    let nvcc = nvcc()?.canonicalize().ok()?;
    let bin = nvcc.parent()?;
    Some(bin.parent()?.to_owned())
}

pub fn cuda_headers() -> Option<PathBuf> {
    let mut roots = Vec::new();
    roots.extend(home_of_nvcc());
    roots.extend(homes());
    roots.extend(variable("CONDA_PREFIX"));
    for root in roots {
        for folder in ["targets/x86_64-linux/include", "include"] {
            let headers = root.join(folder);
            let has = |name| headers.join(name).is_file();
            if has("crt/host_defines.h") && has("cuda_runtime.h") {
                return Some(headers);
            }
        }
    }
    None
}

/// Finds a folder among Python's packages.
fn from_pip(folder: &str) -> Option<PathBuf> {
    // Python runs away from the user's folder, whose files it would import.
    let listing = Command::new("python3")
        .current_dir("/")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    for packages in String::from_utf8_lossy(&listing.stdout).lines() {
        let path = Path::new(packages).join(folder);
        if path.is_absolute() && path.is_dir() {
            return Some(path);
        }
    }
    None
}

/// Loads it, and gives its version. The process must still have one thread.
pub fn libclang() -> Result<String, CheckError> {
    if !load_libclang() {
        return Err(CheckError::NoLibclang);
    }
    Ok(clang::version())
}

fn load_libclang() -> bool {
    let is_chosen = variable("LIBCLANG_PATH").is_some();
    if clang::load(None) {
        return true;
    }
    // No other is taken in place of the one that the user has named.
    if is_chosen {
        return false;
    }
    if let Some(conda) = variable("CONDA_PREFIX")
        && clang::load(Some(&conda.join("lib")))
    {
        return true;
    }
    from_pip("clang/native").is_some_and(|folder| clang::load(Some(&folder)))
}

/// The folders that g++ searches. nvcc uses them too, and some builds of libclang come with none.
pub(crate) fn system_headers() -> Result<Vec<String>, CheckError> {
    let mut compilers = Vec::new();
    compilers.extend(variable("NVCC_CCBIN"));
    compilers.push("g++".into());
    compilers.extend(variable("CXX"));
    for compiler in compilers {
        if let Some(folders) = searched_by(&compiler) {
            return Ok(folders);
        }
    }
    Err(CheckError::NoCompiler)
}

fn searched_by(compiler: &Path) -> Option<Vec<String>> {
    let output = Command::new(compiler)
        .args(["-E", "-v", "-x", "c++", "/dev/null"])
        .env("LC_ALL", "C")
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&output.stderr);
    let (_, rest) = text.split_once("#include <...> search starts here:\n")?;
    let (list, _) = rest.split_once("End of search list.")?;
    Some(list.lines().map(|line| line.trim().to_owned()).collect())
}
