//! The numbers by which a program names CUDA's objects.

use crate::units::number_type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    Stream,
    Event,
    Graph,
    /// A graph that is ready to be launched.
    Executable,
    Node,
    Array,
    Pool,
    Kernel,
    /// A module, a context, a texture, or anything else that cuwhy need not tell apart.
    Other,
}

number_type!(Stream(u64));
number_type!(Event(u64));
number_type!(Graph(u64));
number_type!(Executable(u64));
number_type!(Node(u64));
number_type!(Array(u64));
number_type!(Pool(u64));
number_type! {
    /// To the runtime, the address of the host function that stands in for a kernel. To the driver, a `CUfunction`
    /// or a `CUkernel`.
    KernelHandle(u64)
}
number_type!(OtherHandle(u64));
number_type!(DeviceNumber(i32));

/// Which stream a call means by 0. Each has its own form of the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultStream {
    Legacy,
    /// As with nvcc's `--default-stream per-thread`.
    PerThread,
}

impl Stream {
    pub const DEFAULT: Self = Self(0);
    /// It waits for every blocking stream, and they wait for it.
    pub const LEGACY: Self = Self(1);
    /// A different stream in each thread.
    pub const PER_THREAD: Self = Self(2);

    /// Never [`Self::DEFAULT`].
    pub fn resolved(self, default: DefaultStream) -> Self {
        match (self, default) {
            (Self::DEFAULT, DefaultStream::Legacy) => Self::LEGACY,
            (Self::DEFAULT, DefaultStream::PerThread) => Self::PER_THREAD,
            _ => self,
        }
    }
}
