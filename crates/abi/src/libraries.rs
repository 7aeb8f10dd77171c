//! The functions of other libraries than CUDA that the agent stands around.

/// What such a function does. The supervisor knows their symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryCall {
    /// `(allocator, &start, device, size, stream)`
    TorchAllocate,
    /// `(allocator, start)`
    TorchRelease,
    /// `(start)`
    TorchDelete,
    /// It hands out pieces and takes them back, in a way that is not seen.
    TorchRestore,
    /// `(result, sizes, their count, allocator, keys, type)`. It allocates inside.
    TorchTensor,
    /// The same, with the strides and their count after those of the sizes.
    TorchStridedTensor,
    /// It returns the address of a tensor's data, for a launch that follows.
    TorchData,
    /// `(pool, size)`. It returns a `MemoryPointer`.
    CupyAllocate,
    /// `(PooledMemory)`
    CupyRelease,
    /// It returns a new array, which has yet to get its shape and its memory.
    CupyArray,
    /// These are NVRTC's and nvJitLink's, of which the supervisor is told.
    CreateProgram,
    AddName,
    CompileProgram,
    GetProgramsCode,
    CreateLinker,
    AddData,
    AddFile,
    GetLinkedCode,
}

impl LibraryCall {
    /// No [`Callee`](cuwhy_cuda::Callee) has this second byte.
    const FIRST_WORD: u64 = 0xff00;

    const ALL: [Self; 18] = [
        Self::TorchAllocate,
        Self::TorchRelease,
        Self::TorchDelete,
        Self::TorchRestore,
        Self::TorchTensor,
        Self::TorchStridedTensor,
        Self::TorchData,
        Self::CupyAllocate,
        Self::CupyRelease,
        Self::CupyArray,
        Self::CreateProgram,
        Self::AddName,
        Self::CompileProgram,
        Self::GetProgramsCode,
        Self::CreateLinker,
        Self::AddData,
        Self::AddFile,
        Self::GetLinkedCode,
    ];

    /// As a [`Hook`](crate::ledger::Hook) has it.
    pub fn to_word(self) -> u64 {
        Self::FIRST_WORD + self as u64
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Option<Self> {
        let index = word.wrapping_sub(Self::FIRST_WORD);
        Self::ALL.get(index as usize).copied()
    }
}
