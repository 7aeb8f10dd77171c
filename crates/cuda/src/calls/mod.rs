//! Every function of the runtime and the driver that has an effect, with the driver's beside the runtime's.
//!
//! To add one, write its entry in the file for its subject. A function with no effect on memory or order that is not
//! worth recording goes in `inert.txt` instead.

mod allocation;
mod code;
mod copies;
mod devices;
mod graphs;
mod launches;
mod served;
mod shorthand;
mod streams;

use core::ops::Range;

use crate::effect::{Effect, Timing};
use crate::function::{Api, CudaFunction};
use crate::handles::DefaultStream;
use crate::memory::Memory;
use crate::release::Release;

static SUBJECTS: [&[CudaFunction]; 11] = [
    allocation::C_LIBRARY,
    allocation::FUNCTIONS,
    copies::FUNCTIONS,
    launches::FUNCTIONS,
    streams::FUNCTIONS,
    graphs::FUNCTIONS,
    devices::FUNCTIONS,
    code::FUNCTIONS,
    served::CUDA,
    served::BLAS,
    served::RANDOM,
];
/// The subjects after so many are the emulator's alone.
const DESCRIBED: usize = 8;

pub fn all() -> impl Iterator<Item = &'static CudaFunction> {
    SUBJECTS.into_iter().take(DESCRIBED).flatten()
}

/// Those that only the emulator takes over.
pub fn served() -> impl Iterator<Item = &'static CudaFunction> {
    SUBJECTS.into_iter().skip(DESCRIBED).flatten()
}

/// The descriptions of a name from a program's source, where the release is not known. The name may have its symbol's
/// suffixes. There are several only for a function whose signature has changed, so the number of arguments tells.
pub fn named(name: &str) -> impl Iterator<Item = &'static CudaFunction> {
    let (stem, _) = split_form(name.as_bytes());
    all().filter(move |function| {
        function.name.as_bytes() == stem || function.public_name().as_bytes() == stem
    })
}

/// The function with which such memory is ordinarily released.
pub fn releaser(memory: Memory, api: Api) -> Option<&'static CudaFunction> {
    let (memory, api) = match memory {
        Memory::Heap => (memory, Api::CLibrary),
        Memory::Managed => (Memory::Device, api),
        Memory::Device | Memory::Pinned => (memory, api),
    };
    all().find(|function| {
        let releases_it = matches!(function.effect, Effect::Free(free) if free.memory == memory);
        let is_immediate = matches!(function.timing, Timing::AtOnce | Timing::AfterDevice);
        function.api == api && releases_it && is_immediate
    })
}

/// Whether a symbol is listed as having no effect on memory or order.
pub fn is_inert(symbol: &[u8]) -> bool {
    let (stem, _) = split_form(symbol);
    inert().any(|name| name.as_bytes() == stem)
}

pub fn inert() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("inert.txt").lines();
    lines
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_ascii_whitespace)
}

/// The per-thread forms take the same arguments as the plain ones.
pub fn split_form(symbol: &[u8]) -> (&[u8], DefaultStream) {
    for suffix in [b"_ptds", b"_ptsz"] {
        if let Some(stem) = symbol.strip_suffix(suffix) {
            return (stem, DefaultStream::PerThread);
        }
    }
    (symbol, DefaultStream::Legacy)
}

/// A symbol that a program can call: a described function, in one release and one form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callee {
    subject: u8,
    index: u8,
    pub release: Release,
    pub default_stream: DefaultStream,
}

impl Callee {
    pub const MALLOC: Self = Self::in_c_library(0);
    pub const CALLOC: Self = Self::in_c_library(1);
    pub const REALLOC: Self = Self::in_c_library(2);
    pub const ALIGNED_ALLOC: Self = Self::in_c_library(3);
    pub const FREE: Self = Self::in_c_library(4);
    pub const EXIT: Self = Self::in_c_library(5);

    /// All that [`Self::to_word`] gives are below this.
    pub const WORD_LIMIT: u64 = 1 << 25;

    const fn in_c_library(index: u8) -> Self {
        Self {
            subject: 0,
            index,
            release: Release::LATEST,
            default_stream: DefaultStream::Legacy,
        }
    }

    /// `None` unless it is one of CUDA's described functions.
    pub fn find(symbol: &[u8], release: Release) -> Option<Self> {
        if Api::of(symbol) == Api::CLibrary {
            return None;
        }
        Self::find_among(0..DESCRIBED, symbol, release)
    }

    /// `None` unless it is one of the [`served`] functions.
    pub fn find_served(symbol: &[u8]) -> Option<Self> {
        Self::find_among(DESCRIBED..SUBJECTS.len(), symbol, Release::LATEST)
    }

    fn find_among(subjects: Range<usize>, symbol: &[u8], release: Release) -> Option<Self> {
        let (stem, default_stream) = split_form(symbol);
        for (subject, functions) in (0..).zip(SUBJECTS).take(subjects.end).skip(subjects.start) {
            for (index, function) in (0..=u8::MAX).zip(functions) {
                if function.name.as_bytes() == stem && function.releases.contains(release) {
                    return Some(Self {
                        subject,
                        index,
                        release,
                        default_stream,
                    });
                }
            }
        }
        None
    }

    #[inline(always)]
    pub fn function(self) -> &'static CudaFunction {
        &SUBJECTS[usize::from(self.subject)][usize::from(self.index)]
    }

    /// As the ledger keeps it.
    #[inline(always)]
    pub const fn to_word(self) -> u64 {
        let bytes = [
            self.index,
            self.subject,
            self.release as u8,
            self.default_stream as u8,
        ];
        u32::from_le_bytes(bytes) as u64
    }

    /// The program can overwrite the ledger, so the word may be any number.
    #[inline(always)]
    pub fn from_word(word: u64) -> Option<Self> {
        let [index, subject, release, default_stream] = u32::try_from(word).ok()?.to_le_bytes();
        SUBJECTS
            .get(usize::from(subject))?
            .get(usize::from(index))?;
        let streams = [DefaultStream::Legacy, DefaultStream::PerThread];
        Some(Self {
            subject,
            index,
            release: *Release::ALL.get(usize::from(release))?,
            default_stream: *streams.get(usize::from(default_stream))?,
        })
    }
}
