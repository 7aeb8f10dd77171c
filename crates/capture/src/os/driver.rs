//! Asks the NVIDIA driver about itself.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::NonNull;

// The attributes that make up a compute capability.
const MAJOR: c_int = 75;
const MINOR: c_int = 76;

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

/// The driver's functions, as `cuda.h` declares them. Each returns a status.
struct DriverFunctions {
    init: extern "C" fn(c_uint) -> u32,
    version: extern "C" fn(&mut c_int) -> u32,
    device_count: extern "C" fn(&mut c_int) -> u32,
    device: extern "C" fn(&mut c_int, c_int) -> u32,
    attribute: extern "C" fn(&mut c_int, c_int, c_int) -> u32,
    name: unsafe extern "C" fn(*mut u8, c_int, c_int) -> u32,
}

/// # Safety
/// `library` must be from `dlopen`, and `F` the type of a pointer to its function of that name.
pub(super) unsafe fn function<F>(library: NonNull<c_void>, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = NonNull::new(libc::dlsym(library.as_ptr(), name.as_ptr()))?;
        Some(std::mem::transmute_copy(&address))
    }
}

fn succeeded(status: u32) -> Result<(), u32> {
    if status == 0 { Ok(()) } else { Err(status) }
}

/// The number that a call gives through its first argument.
fn ask(call: impl FnOnce(&mut c_int) -> u32) -> Result<c_int, u32> {
    let mut answer = 0;
    succeeded(call(&mut answer))?;
    Ok(answer.max(0))
}

impl DriverFunctions {
    fn load() -> Option<Self> {
        // SAFETY: the library is what every CUDA program loads, and stays loaded. Each field has
        // the type of the function that it is given.
        unsafe {
            let library = NonNull::new(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW))?;
            Some(Self {
                init: function(library, c"cuInit")?,
                version: function(library, c"cuDriverGetVersion")?,
                device_count: function(library, c"cuDeviceGetCount")?,
                device: function(library, c"cuDeviceGet")?,
                attribute: function(library, c"cuDeviceGetAttribute")?,
                name: function(library, c"cuDeviceGetName")?,
            })
        }
    }

    fn gpus(&self) -> Result<Vec<Gpu>, u32> {
        succeeded((self.init)(0))?;
        let count = ask(|count| (self.device_count)(count))?;
        (0..count).map(|index| self.gpu(index)).collect()
    }

    fn gpu(&self, index: c_int) -> Result<Gpu, u32> {
        let device = ask(|device| (self.device)(device, index))?;
        let major = ask(|value| (self.attribute)(value, MAJOR, device))?;
        let minor = ask(|value| (self.attribute)(value, MINOR, device))?;
        let mut name = [0; 256];
        // SAFETY: it writes no more bytes than it is told, which leaves a zero at the end.
        succeeded(unsafe { (self.name)(name.as_mut_ptr(), name.len() as c_int - 1, device) })?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Gpu {
            name: name.to_string_lossy().into(),
            architecture: (10 * major + minor) as u32,
        })
    }
}

/// `None` if there is none. This starts the driver's threads in cuwhy.
pub fn installed_driver() -> Option<Installed> {
    let driver = DriverFunctions::load()?;
    Some(Installed {
        gpus: driver.gpus(),
        version: ask(|version| (driver.version)(version)).unwrap_or(0) as u32,
    })
}
