//! Calls the driver's PTX compiler, which needs no GPU, in a process of its own.
//!
//! So several run at once, a crash of one costs nothing, and none has to be waited for at the end.

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::ptr;

use super::compilers::{open, output, pointers, succeeded};
use super::driver::function;

/// The first argument of a cuwhy that is to do nothing else.
const ROLE: &str = "--be-an-assembler";
const LIBRARY: &str = "libnvidia-ptxjitcompiler.so.1";
/// The program's own work goes first.
const NICENESS: c_int = 10;

/// What the process wrote. `driver` is the driver's file, and `options` are ptxas's.
pub(crate) fn assemble_apart(driver: &Path, options: &[String], ptx: &str) -> Option<Vec<u8>> {
    let library = driver.with_file_name(LIBRARY);
    if !library.exists() {
        return None;
    }
    let mut command = Command::new("/proc/self/exe");
    command.arg(ROLE).arg(library).args(options);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    // The tracer waits for every child, and so for this one too.
    let mut child = command.spawn().ok()?;
    child.stdin.take()?.write_all(ptx.as_bytes()).ok()?;
    let mut code = Vec::new();
    child.stdout.take()?.read_to_end(&mut code).ok()?;
    Some(code)
}

/// `None` unless this process was started for that.
pub fn serve_as_assembler() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != ROLE {
        return None;
    }
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).ok();
    // SAFETY: it takes only a number.
    unsafe { libc::nice(NICENESS) };
    let library = arguments.next().unwrap_or_default();
    let serve = || {
        let ptx = std::io::read_to_string(std::io::stdin()).ok()?;
        let code = assemble(
            library.as_ref(),
            arguments.collect(),
            &CString::new(ptx).ok()?,
        )?;
        std::io::stdout().write_all(&code).ok()?;
        std::io::stdout().flush().ok()
    };
    Some(serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn assemble(library: &Path, options: Vec<OsString>, ptx: &CString) -> Option<Vec<u8>> {
    type Create = unsafe extern "C" fn(&mut *mut c_void, usize, *const c_char) -> c_int;
    type Compile = unsafe extern "C" fn(*mut c_void, c_int, *const *const c_char) -> c_int;
    let library = open(library)?;
    let mut texts = Vec::new();
    for option in options {
        texts.push(CString::new(option.as_bytes()).ok()?);
    }
    let options = pointers(&texts);
    let mut compiler = ptr::null_mut();
    // SAFETY: the types are those of `nvPTXCompiler.h`, and each array is given with its length.
    unsafe {
        let create = function::<Create>(library, c"nvPTXCompilerCreate")?;
        succeeded(create(&mut compiler, ptx.count_bytes(), ptx.as_ptr()))?;
        let compile = function::<Compile>(library, c"nvPTXCompilerCompile")?;
        succeeded(compile(compiler, options.len() as c_int, options.as_ptr()))?;
        let names = [
            c"nvPTXCompilerGetCompiledProgramSize",
            c"nvPTXCompilerGetCompiledProgram",
        ];
        output(library, compiler, names)
    }
}
