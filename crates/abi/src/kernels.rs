//! What the agent, the supervisor and a checked kernel agree on.

use cuwhy_cuda::Address;

use crate::word::Word;

pub const PARAMETERS: usize = 128;
/// Pointer parameters beyond this many are looked up in the table instead.
pub const ROOTS: usize = 32;
pub const KEPT_PARAMETER_WORDS: usize = 32;
pub const LAUNCHES: usize = 2048;
pub const REPORTS: usize = 32;
pub const QUEUED_LAUNCHES: usize = 64;
/// Small launches of a kernel with a shape that it has had before are run on the mirror so often. A loop may be timed,
/// and shows little that is new.
pub const MIRRORED_REPEATS: u64 = 6;

/// The `.const` array through which a checked kernel finds the table, the mailbox, its own number, and then
/// the program's own variables.
pub const LINKS: &core::ffi::CStr = c"cuwhy_links";
pub const FIXED_LINKS: usize = 3;

/// The parameter that is added to a kernel that is launched directly. Only the bounds that it needs are passed.
#[repr(C)]
pub struct Extra {
    pub launch: u64,
    /// A bit for each pointer that is not the start of a block, and so may be meant for another one.
    pub doubts: u64,
    pub bounds: [[u64; 2]; ROOTS],
}

/// Why a launch ran the original, although the kernel has a checked copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Loading the copy, or making room for its stack, would have waited for other work.
    BusyDevice,
    /// Fewer of the copy's blocks fit on the GPU at once, and they may wait for each other.
    Residency,
    /// The driver would not give the copy the original's attributes.
    Attributes,
    /// The driver refused the copy's launch, and took the original's.
    Resources,
}

impl Obstacle {
    pub fn from_word(word: u64) -> Option<Self> {
        let all = [
            Self::BusyDevice,
            Self::Residency,
            Self::Attributes,
            Self::Resources,
        ];
        all.into_iter().find(|&obstacle| obstacle as u64 == word)
    }
}

#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct LaunchHeader {
    /// Counts from 1.
    pub number: Word,
    pub sequence: Word,
    pub stack: Word,
    /// 0 for a graph; or, with `is_checked`, for work that is no kernel.
    pub plan: Word,
    pub is_checked: Word,
    /// The driver did not take it.
    pub has_failed: Word,
    /// Grid, block, and dynamic shared memory.
    pub shape: [Word; 7],
    pub parameters: [Word; KEPT_PARAMETER_WORDS],
    /// Python's frames, up to the first with no code.
    pub python: [[Word; 2]; crate::python::DEPTH],
}

impl LaunchHeader {
    pub fn words(&self) -> impl Iterator<Item = &Word> {
        let Self {
            number,
            sequence,
            stack,
            plan,
            is_checked,
            has_failed,
            shape,
            parameters,
            python,
        } = self;
        let single = [number, sequence, stack, plan, is_checked, has_failed];
        let arrays = [shape.as_slice(), parameters, python.as_flattened()];
        single.into_iter().chain(arrays.into_iter().flatten())
    }
}

/// A launch that the driver has taken.
#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct LaunchNotice {
    /// Of its [`LaunchHeader`].
    pub record: Address,
    /// An array with the address of each one's value.
    pub parameters: Address,
}

/// A launch that the supervisor learns of later, since nothing waits for its preview.
#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct QueuedLaunch {
    /// Its place in the queue, counted from 1. Written last.
    pub position: Word,
    /// An earlier launch was neither told nor queued.
    pub follows_a_gap: Word,
    pub record: LaunchHeader,
    /// Each at its offset.
    pub parameters: [Word; 64],
}

/// What a kernel says about an access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It is in no memory that is known. The GPU will fault if it is in none at all.
    Suspect = 1,
    Bad = 2,
    /// An assert or a trap is about to stop the kernel.
    Stopping = 3,
}

#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct CheckReport {
    /// The number of the checked copy.
    pub copy: Word,
    pub site: Word,
    pub address: Word,
    pub pointer: Word,
    pub launch: Word,
    /// x, then y and z in 16 bits each.
    pub thread: Word,
    pub block: Word,
    /// Written last.
    pub verdict: Word,
}

impl CheckReport {
    /// `None` while it is being written.
    pub fn verdict(&self) -> Option<Verdict> {
        let all = [Verdict::Suspect, Verdict::Bad, Verdict::Stopping];
        all.into_iter()
            .find(|&verdict| verdict as u64 == self.verdict.get())
    }
}

/// Host memory that kernels write to, which outlives their context.
#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C, align(4096))]
pub struct Mailbox {
    /// Set for any report but a suspect.
    pub has_news: Word,
    pub count: Word,
    /// Set while the GPU's copy of the table of bounds is behind, so that a failed check proves nothing.
    pub is_table_stale: Word,
    padding: [Word; 5],
    pub reports: [CheckReport; REPORTS],
}
