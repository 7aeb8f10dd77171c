//! Asks the NVIDIA driver about itself.

use std::ffi::{CStr, c_int};

const MAJOR: usize = 75;
const MINOR: usize = 76;

pub struct Gpu {
    pub name: String,
    /// 90 for compute capability 9.0.
    pub architecture: u32,
}

pub struct Installed {
    /// The newest CUDA that it supports, such as 13000.
    pub version: u32,
    /// Or CUDA's error.
    pub gpus: Result<Vec<Gpu>, u32>,
}

/// `None` if there is none. This starts the driver's threads in cuwhy.
pub fn installed_driver() -> Option<Installed> {
    // SAFETY: the name is a C string, and the library is what every CUDA program loads.
    let library = Some(unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) })
        .filter(|it| !it.is_null())?;
    // SAFETY: each function that is named below takes at most three integers or pointers and returns a status. Each
    // pointer is to a local of the size that the function writes.
    let call = |name: &CStr, [a, b, c]: [usize; 3]| unsafe {
        let function: Option<extern "C" fn(usize, usize, usize) -> u32> =
            std::mem::transmute(libc::dlsym(library, name.as_ptr()));
        Some(function.map_or(u32::MAX, |it| it(a, b, c)))
            .filter(|&status| status != 0)
            .map_or(Ok(()), Err)
    };
    let ask = |name, b, c| {
        let mut answer: c_int = 0;
        call(name, [(&raw mut answer) as usize, b, c]).map(|()| answer.max(0) as usize)
    };
    let gpu = |index| {
        let (device, mut name) = (ask(c"cuDeviceGet", index, 0)?, [0u8; 256]);
        call(
            c"cuDeviceGetName",
            [name.as_mut_ptr() as usize, name.len() - 1, device],
        )?;
        let architecture = 10 * ask(c"cuDeviceGetAttribute", MAJOR, device)?
            + ask(c"cuDeviceGetAttribute", MINOR, device)?;
        Ok(Gpu {
            name: CStr::from_bytes_until_nul(&name)
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            architecture: architecture as u32,
        })
    };
    let gpus = call(c"cuInit", [0; 3])
        .and_then(|()| (0..ask(c"cuDeviceGetCount", 0, 0)?).map(gpu).collect());
    Some(Installed {
        version: ask(c"cuDriverGetVersion", 0, 0).unwrap_or(0) as u32,
        gpus,
    })
}
