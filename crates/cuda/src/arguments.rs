//! A call's arguments: their types, and where the calling convention puts each.

use core::fmt;
use core::marker::PhantomData;

use crate::handles::{
    Array, DeviceNumber, Event, Executable, Graph, HandleKind, KernelHandle, Node, OtherHandle,
    Pool, Stream,
};
use crate::memory::{CallingProgram, Direction, Plain, Unknown};
use crate::structs::{Extent, PitchedPointer};
use crate::units::{Address, Bytes};

/// x86-64 passes this many integers and pointers in registers.
pub const REGISTER_WORDS: usize = 6;
/// The registers, and then as much of the stack as the longest described signature uses.
pub const ARGUMENT_WORDS: usize = REGISTER_WORDS + 8;

/// The words with which a function was called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Arguments(pub [u64; ARGUMENT_WORDS]);

impl Arguments {
    #[inline(always)]
    pub fn get<T: ArgumentType>(&self, argument: Arg<T>) -> T {
        let first = usize::from(argument.word);
        T::from_words(|index| {
            let word = self.0.get(first + index).copied().unwrap_or(0);
            word.wrapping_add(argument.offset.into())
        })
    }

    /// The same arguments, but for one word.
    pub fn with<T>(mut self, argument: Arg<T>, word: u64) -> Self {
        if let Some(place) = self.0.get_mut(usize::from(argument.word)) {
            *place = word;
        }
        self
    }
}

/// What a parameter holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterType {
    /// The call's effect says what is done with it. If that does not name it, the call may do anything.
    Pointer,
    /// Points to this many bytes, which the call only reads.
    Input(usize),
    /// Points to this many bytes, in which the call puts its answer.
    Output(usize),
    Size,
    Int,
    Long,
    Device,
    Direction,
    Handle(HandleKind),
    /// Passed by value, with this size.
    Struct(usize),
}

impl ParameterType {
    /// In bytes. The rest of its last word is junk.
    pub const fn size(self) -> usize {
        match self {
            Self::Int | Self::Device | Self::Direction => 4,
            Self::Struct(size) => size,
            _ => 8,
        }
    }
}

pub trait ArgumentType: Copy {
    const TYPE: ParameterType;

    /// `word` gives each of the argument's own words.
    fn from_words(word: impl Fn(usize) -> u64) -> Self;
}

/// Names one of a function's arguments, whose value is a `T`.
pub struct Arg<T> {
    position: u8,
    word: u8,
    /// Is added to a pointer, to reach a struct inside the one that it points to.
    offset: u8,
    of_type: PhantomData<T>,
}

impl<T> Arg<T> {
    /// Its place in the call as the source has it, counting from 0.
    pub const fn position(self) -> usize {
        self.position as usize
    }

    /// The first of its words among the [`Arguments`].
    pub const fn word(self) -> usize {
        self.word as usize
    }

    /// The same argument, read as another type.
    pub(crate) const fn cast<U>(self) -> Arg<U> {
        Arg {
            position: self.position,
            word: self.word,
            offset: self.offset,
            of_type: PhantomData,
        }
    }

    /// For a pointer to a struct: a pointer to its member at this offset.
    pub(crate) const fn member<U>(mut self, offset: usize) -> Arg<In<U>> {
        self.offset += offset as u8;
        self.cast()
    }
}

/// Hands out the places of a signature's arguments, one after another, by the System V rules.
pub(crate) struct Placer {
    count: u8,
    registers: usize,
    stack_words: usize,
}

impl Placer {
    pub(crate) const fn new() -> Self {
        Self {
            count: 0,
            registers: 0,
            stack_words: 0,
        }
    }

    pub(crate) const fn next<T: ArgumentType>(&mut self) -> Arg<T> {
        self.next_of(T::TYPE).cast()
    }

    pub(crate) const fn next_of(&mut self, of_type: ParameterType) -> Arg<u64> {
        let words = of_type.size().div_ceil(8);
        let first_word;
        if words <= 2 && self.registers + words <= REGISTER_WORDS {
            first_word = self.registers;
            self.registers += words;
        } else {
            first_word = REGISTER_WORDS + self.stack_words;
            self.stack_words += words;
        }
        self.count += 1;
        Arg {
            position: self.count - 1,
            word: first_word as u8,
            offset: 0,
            of_type: PhantomData,
        }
    }

    pub(crate) const fn fits(&self) -> bool {
        REGISTER_WORDS + self.stack_words <= ARGUMENT_WORDS
    }
}

/// A pointer to a `T` that the call reads.
pub struct In<T> {
    pub address: Address,
    of_type: PhantomData<T>,
}

/// A pointer to a `T` that the call writes.
pub struct Out<T> {
    pub address: Address,
    of_type: PhantomData<T>,
}

impl<T: Plain> In<T> {
    pub fn read(self, program: &impl CallingProgram) -> Result<T, Unknown> {
        self.element(0, program)
    }

    /// Where it points to an array of them.
    pub fn element(self, index: u64, program: &impl CallingProgram) -> Result<T, Unknown> {
        read_at(
            self.address + Bytes(size_of::<T>() as u64).times(index),
            program,
        )
    }
}

impl<T: Plain> Out<T> {
    /// What the call has put there.
    pub fn read(self, program: &impl CallingProgram) -> Result<T, Unknown> {
        read_at(self.address, program)
    }
}

fn read_at<T: Plain>(address: Address, program: &impl CallingProgram) -> Result<T, Unknown> {
    if address.is_null() {
        return Err(Unknown::Unreadable(address));
    }
    program.read(address).ok_or(Unknown::Unreadable(address))
}

/// `derive` would ask the same of `T`, of which these hold none.
macro_rules! copy_and_debug {
    ($($name:ident shows $field:ident),*) => {$(
        impl<T> Copy for $name<T> {}

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.debug_tuple(stringify!($name)).field(&self.$field).finish()
            }
        }
    )*};
}

copy_and_debug!(Arg shows position, In shows address, Out shows address);

/// `dim3`
pub type Dim3 = [u32; 3];

/// `cudaIpcMemHandle_t` and `cudaIpcEventHandle_t`, whose contents are the driver's secret.
#[derive(Clone, Copy)]
pub(crate) struct SharedHandle;

macro_rules! argument_types {
    ($($name:ty $(where $generic:ident)?: $of_type:expr, |$word:pat_param| $value:expr;)*) => {$(
        impl$(<$generic>)? ArgumentType for $name {
            const TYPE: ParameterType = $of_type;

            #[inline(always)]
            fn from_words($word: impl Fn(usize) -> u64) -> Self {
                $value
            }
        }
    )*};
}

use ParameterType as Type;

argument_types! {
    Address: Type::Pointer, |word| Self(word(0));
    In<T> where T: Type::Input(size_of::<T>()), |word| Self { address: Address(word(0)), of_type: PhantomData };
    Out<T> where T: Type::Output(size_of::<T>()), |word| Self { address: Address(word(0)), of_type: PhantomData };
    Bytes: Type::Size, |word| Self(word(0));
    u32: Type::Int, |word| word(0) as Self;
    i32: Type::Int, |word| word(0) as Self;
    u64: Type::Long, |word| word(0);
    DeviceNumber: Type::Device, |word| Self(word(0) as i32);
    Direction: Type::Direction, |word| Self::from_number(word(0) as u32);
    Stream: Type::Handle(HandleKind::Stream), |word| Self(word(0));
    Event: Type::Handle(HandleKind::Event), |word| Self(word(0));
    Graph: Type::Handle(HandleKind::Graph), |word| Self(word(0));
    Executable: Type::Handle(HandleKind::Executable), |word| Self(word(0));
    Node: Type::Handle(HandleKind::Node), |word| Self(word(0));
    Array: Type::Handle(HandleKind::Array), |word| Self(word(0));
    Pool: Type::Handle(HandleKind::Pool), |word| Self(word(0));
    KernelHandle: Type::Handle(HandleKind::Kernel), |word| Self(word(0));
    OtherHandle: Type::Handle(HandleKind::Other), |word| Self(word(0));
    Dim3: Type::Struct(12), |word| [word(0) as u32, (word(0) >> 32) as u32, word(1) as u32];
    Extent: Type::Struct(24), |word| Self { width: word(0), height: word(1), depth: word(2) };
    PitchedPointer: Type::Struct(32), |word| {
        Self { address: Address(word(0)), pitch: Bytes(word(1)), width: word(2), height: word(3) }
    };
    SharedHandle: Type::Struct(64), |_| Self;
}
