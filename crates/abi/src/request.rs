//! Why the agent stops for the supervisor.

/// The second argument of the request is given for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Request {
    /// A copy is about to use host memory that no heap block covers: the number of the span, and as a third argument
    /// a [`SafeRange`](crate::ledger::Range) in which the supervisor may put what is safe to use without asking again.
    CheckCopy = 1,
    /// The thread's current call has failed.
    Failed = 2,
    /// `free` or `realloc` got this address, which CUDA allocated.
    ForeignFree = 3,
    /// The supervisor is to carry out the call in this [`Exchange`](crate::errand::Exchange).
    Emulate = 4,
    /// The errand in this [`Exchange`](crate::errand::Exchange) is done.
    Resume = 5,
    /// This module or library was loaded from the image that the third argument points to.
    Loaded = 6,
    /// The same, from the file of that name.
    LoadedFile = 7,
    /// This module belongs to the library in the third argument.
    Alias = 8,
    /// The supervisor is to fill in this [`crate::plan::Plan`].
    Plan = 9,
    /// The copy of this number has been compiled; the third argument points to the code's address and size.
    Compiled = 10,
    /// The copy of this number could not be loaded; the third argument points to the compiler's log.
    NotLoaded = 11,
    /// There is news in the mailbox, or a call has failed with this error because of a kernel.
    KernelFault = 12,
    /// This [`LaunchHeader`](crate::kernels::Launch) of an unchecked kernel is given the freed block in the third argument.
    StaleArgument = 13,
    /// The thread has used much stack. The supervisor may put the lowest address that it can use in this word.
    CheckStack = 14,
    /// A launch with the plan of this number ran unchecked, for the [`crate::kernels::Obstacle`] in the third argument.
    NotChecked = 15,
    /// The loader is about to change its list of libraries, or has done so.
    LoaderEvent = 16,
    /// The program is about to trace this thread itself; or, for 0, to have the calling thread traced.
    Trace = 17,
    /// While `watches_graphs` is set: the thread's current call has changed a graph, or is about to launch one.
    GraphCall = 18,
    /// The thread's current call has succeeded, and bears on the order of streams. For a launch of the user's
    /// kernel, this is a [`LaunchNotice`](crate::kernels::LaunchNotice), and otherwise 0.
    Ordered = 19,
    /// The supervisor makes this one itself, for a process that is about to end.
    Ending = 20,
    /// This [`LibraryCall`](crate::libraries::LibraryCall) has succeeded; the third argument points to its arguments.
    CompilerCall = 21,
    /// The driver is printing a failed assert. This points to that line, as far as its condition.
    DriversAssert = 22,
    /// The thread's current call uses the tensor with this [`PieceRecord`](crate::pieces::PieceRecord), which another
    /// stream may still be making.
    EarlyUse = 23,
    /// For the plan of this number, the supervisor is to fill in the [`crate::plan::CopyAnswer`] in the third argument.
    Copy = 24,
    /// The supervisor is to take the [`QueuedLaunch`](crate::kernels::QueuedLaunch)es now.
    TakeLaunches = 25,
}

impl Request {
    const ALL: [Self; 25] = [
        Self::CheckCopy,
        Self::Failed,
        Self::ForeignFree,
        Self::Emulate,
        Self::Resume,
        Self::Loaded,
        Self::LoadedFile,
        Self::Alias,
        Self::Plan,
        Self::Compiled,
        Self::NotLoaded,
        Self::KernelFault,
        Self::StaleArgument,
        Self::CheckStack,
        Self::NotChecked,
        Self::LoaderEvent,
        Self::Trace,
        Self::GraphCall,
        Self::Ordered,
        Self::Ending,
        Self::CompilerCall,
        Self::DriversAssert,
        Self::EarlyUse,
        Self::Copy,
        Self::TakeLaunches,
    ];

    pub fn from_word(word: u64) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|&request| request as u64 == word)
    }
}
