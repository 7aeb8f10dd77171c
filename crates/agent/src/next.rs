//! The definitions that the agent's own functions hide.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cuwhy_abi::Word;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> u64;
}

pub(crate) static MALLOC: Next = Next::new(c"malloc");
pub(crate) static FREE: Next = Next::new(c"free");
pub(crate) static CALLOC: Next = Next::new(c"calloc");
pub(crate) static REALLOC: Next = Next::new(c"realloc");
pub(crate) static PTRACE: Next = Next::new(c"ptrace");
pub(crate) static ALIGNED_ALLOC: Next = Next::new(c"aligned_alloc");
pub(crate) static MEMALIGN: Next = Next::new(c"memalign");
pub(crate) static POSIX_MEMALIGN: Next = Next::new(c"posix_memalign");
pub(crate) static USABLE_SIZE: Next = Next::new(c"malloc_usable_size");

static ALL: [&Next; 9] = [
    &MALLOC,
    &FREE,
    &CALLOC,
    &REALLOC,
    &PTRACE,
    &ALIGNED_ALLOC,
    &MEMALIGN,
    &POSIX_MEMALIGN,
    &USABLE_SIZE,
];

pub(crate) struct Next {
    name: &'static CStr,
    address: Word,
}

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            address: Word::zero(),
        }
    }

    /// Passes on the program's own arguments. Each of these functions takes at most three words, and ignores the
    /// registers of the rest.
    #[inline(always)]
    pub(crate) fn call(&self, first: u64, second: u64, third: u64) -> u64 {
        let address = self.address.get();
        if address == 0 {
            return self.look_up_and_call(first, second, third);
        }
        // SAFETY: `dlsym` found the function there.
        let function = unsafe { transmute::<u64, extern "C" fn(u64, u64, u64) -> u64>(address) };
        function(first, second, third)
    }

    #[cold]
    fn look_up_and_call(&self, first: u64, second: u64, third: u64) -> u64 {
        if self.address() == 0 {
            return 0;
        }
        self.call(first, second, third)
    }

    /// 0 during the lookup. Before glibc 2.34 `dlsym` calls `calloc`, and makes do with a static buffer when that fails.
    pub(crate) fn address(&self) -> u64 {
        const RTLD_NEXT: isize = -1;
        static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
        // The first call comes before there is a second thread, and looks all of them up.
        if !HAS_BEGUN.swap(true, Relaxed) {
            for next in ALL {
                // SAFETY: the name is a C string.
                let address = unsafe { dlsym(RTLD_NEXT, next.name.as_ptr()) };
                next.address.set(address);
            }
        }
        self.address.get()
    }
}
