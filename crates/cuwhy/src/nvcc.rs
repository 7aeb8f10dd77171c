//! Builds a `.cu` file with the flags that a good report needs.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cuwhy_capture::CaptureError;

/// Removed when it is dropped.
pub(crate) struct Built {
    pub program: OsString,
    _folder: tempfile::TempDir,
}

pub(crate) fn build(source: &Path, extra: &[String]) -> Result<Built> {
    ensure!(
        source.exists(),
        CaptureError::NotFound(format!("`{}`: no such file", source.display()))
    );
    let extra = extra
        .iter()
        .map(|words| shlex::split(words))
        .collect::<Option<Vec<_>>>()
        .context("--nvcc-args has an unclosed quote")?;
    // nvcc hands its inputs' paths to a shell, inside double quotes.
    let full_path = std::path::absolute(source)?;
    ensure!(
        !full_path
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .any(|byte| b"$`\"\\".contains(byte)),
        "nvcc can't safely build `{}`: its path has one of $ ` \" \\",
        full_path.display()
    );
    let nvcc = cuwhy_check::toolchain::nvcc()
        .context("nvcc was not found: put it on PATH, or name it in CUDACXX")?;
    let folder = tempfile::Builder::new()
        .prefix("cuwhy-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let program = folder.path().join(source.file_stem().unwrap_or_default());

    let mut command = Command::new(&nvcc);
    command
        .args(["-g", "-lineinfo"])
        .arg(Path::new(".").join(source))
        .args(extra.concat())
        .arg("-o")
        .arg(&program);
    // NVIDIA's Python packages keep the runtime in `lib`, where nvcc does not look.
    let libraries = nvcc
        .canonicalize()
        .ok()
        .and_then(|nvcc| Some(nvcc.parent()?.parent()?.join("lib")));
    if let Some(libraries) = libraries.filter(|folder| folder.join("libcudart_static.a").exists()) {
        command.arg("-L").arg(libraries);
    }
    // The program's stdin and stdout stay its own.
    let status = command
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status();
    let status = status.with_context(|| format!("cannot run `{}`", nvcc.display()))?;
    ensure!(
        status.success() && program.exists(),
        "nvcc could not build `{}`, so nothing was run",
        source.display()
    );
    Ok(Built {
        program: program.into(),
        _folder: folder,
    })
}
