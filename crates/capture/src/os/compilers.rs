//! Calls NVRTC and nvJitLink, from the files that the program has used.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};

use super::driver::function;

type Handle = *mut c_void;
type Texts = *const *const c_char;
type GetSize = unsafe extern "C" fn(Handle, &mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(&mut Handle) -> c_int;

/// What NVRTC is given.
#[derive(Clone, Default)]
pub(crate) struct NvrtcInput {
    pub source: CString,
    pub name: CString,
    /// Each has a name and a text.
    pub headers: Vec<[CString; 2]>,
    pub name_expressions: Vec<CString>,
    pub options: Vec<CString>,
}

pub(crate) struct NvrtcOutput {
    pub cubin: Vec<u8>,
    pub ptx: Vec<u8>,
}

/// What nvJitLink is given.
#[derive(Clone, Default)]
pub(crate) struct LinkerInput {
    pub options: Vec<CString>,
    /// Each with its `nvJitLinkInputType`.
    pub parts: Vec<(u32, Vec<u8>)>,
}

pub(super) fn open(path: &Path) -> Option<NonNull<c_void>> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: it is one of NVIDIA's compilers, which the program or its driver loads too. It stays loaded.
    NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) })
}

pub(super) fn pointers<'a>(texts: impl IntoIterator<Item = &'a CString>) -> Vec<*const c_char> {
    texts.into_iter().map(|text| text.as_ptr()).collect()
}

pub(super) fn succeeded(status: c_int) -> Option<()> {
    (status == 0).then_some(())
}

/// # Safety
/// The library's functions of those names must be a [`GetSize`] and a [`GetBytes`] for the handle.
pub(super) unsafe fn output(
    library: NonNull<c_void>,
    handle: Handle,
    [size, bytes]: [&CStr; 2],
) -> Option<Vec<u8>> {
    let mut length = 0;
    // SAFETY: the caller's promise. The buffer has the size that was asked for.
    unsafe {
        succeeded(function::<GetSize>(library, size)?(handle, &mut length))?;
        let mut buffer = vec![0; length];
        succeeded(function::<GetBytes>(library, bytes)?(
            handle,
            buffer.as_mut_ptr(),
        ))?;
        Some(buffer)
    }
}

/// `builtins` is the library that NVRTC looks for by name.
pub(crate) fn compile(
    nvrtc: &Path,
    builtins: Option<&Path>,
    input: &NvrtcInput,
) -> Option<NvrtcOutput> {
    type Version = unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int;
    type Create = unsafe extern "C" fn(
        &mut Handle,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> c_int;
    type AddName = unsafe extern "C" fn(Handle, *const c_char) -> c_int;
    type Compile = unsafe extern "C" fn(Handle, c_int, Texts) -> c_int;
    builtins.and_then(open);
    let library = open(nvrtc)?;
    let names = pointers(input.headers.iter().map(|[name, _]| name));
    let texts = pointers(input.headers.iter().map(|[_, text]| text));
    let mut options = pointers(&input.options);
    let mut program = ptr::null_mut();
    // SAFETY: the types are those of `nvrtc.h`, and each array is given with its length.
    unsafe {
        let (mut major, mut minor) = (0, 0);
        function::<Version>(library, c"nvrtcVersion")?(&mut major, &mut minor);
        if (major, minor) >= (12, 9) {
            // For its cache it would start the driver, in cuwhy's own process.
            options.push(c"-no-cache".as_ptr());
        }
        let create = function::<Create>(library, c"nvrtcCreateProgram")?;
        let (source, name) = (input.source.as_ptr(), input.name.as_ptr());
        succeeded(create(
            &mut program,
            source,
            name,
            names.len() as c_int,
            texts.as_ptr(),
            names.as_ptr(),
        ))?;
        let work = || {
            for expression in &input.name_expressions {
                function::<AddName>(library, c"nvrtcAddNameExpression")?(
                    program,
                    expression.as_ptr(),
                );
            }
            let compile = function::<Compile>(library, c"nvrtcCompileProgram")?;
            succeeded(compile(program, options.len() as c_int, options.as_ptr()))?;
            Some(NvrtcOutput {
                cubin: output(library, program, [c"nvrtcGetCUBINSize", c"nvrtcGetCUBIN"])?,
                ptx: output(library, program, [c"nvrtcGetPTXSize", c"nvrtcGetPTX"])?,
            })
        };
        let compiled = work();
        function::<Destroy>(library, c"nvrtcDestroyProgram")?(&mut program);
        compiled
    }
}

/// The options must ask for PTX.
pub(crate) fn link_to_ptx(linker: &Path, input: &LinkerInput) -> Option<Vec<u8>> {
    type Create = unsafe extern "C" fn(&mut Handle, u32, Texts) -> c_int;
    type AddData = unsafe extern "C" fn(Handle, u32, *const u8, usize, *const c_char) -> c_int;
    type Complete = unsafe extern "C" fn(Handle) -> c_int;
    let library = open(linker)?;
    let options = pointers(&input.options);
    let mut handle = ptr::null_mut();
    // SAFETY: the types are those of `nvJitLink.h`, and each array is given with its length.
    unsafe {
        let create = function::<Create>(library, c"nvJitLinkCreate")?;
        succeeded(create(&mut handle, options.len() as u32, options.as_ptr()))?;
        let work = || {
            let add = function::<AddData>(library, c"nvJitLinkAddData")?;
            for (kind, bytes) in &input.parts {
                succeeded(add(
                    handle,
                    *kind,
                    bytes.as_ptr(),
                    bytes.len(),
                    c"part".as_ptr(),
                ))?;
            }
            succeeded(function::<Complete>(library, c"nvJitLinkComplete")?(handle))?;
            output(
                library,
                handle,
                [c"nvJitLinkGetLinkedPtxSize", c"nvJitLinkGetLinkedPtx"],
            )
        };
        let ptx = work();
        function::<Destroy>(library, c"nvJitLinkDestroy")?(&mut handle);
        ptx
    }
}
