//! What a call does, in terms of its arguments.
//!
//! An effect names arguments by [`Arg`]. A run looks their values up in the call's [`Arguments`](crate::Arguments);
//! `check` takes the expression at each one's position.

mod allocation;
mod launch;
mod objects;
mod order;
mod piece;
mod questions;
mod service;
mod transfer;

pub use allocation::{Allocation, AllocationForm, Deallocation, MemoryMapping, NewBlock};
pub use launch::{
    KernelArguments, KernelLaunch, LaunchForm, LaunchShape, NodeArgument, ShapeArguments,
};
pub use objects::{
    ArraySize, CodeChange, ContextChange, Creation, GraphChange, HandleArgument, Registered,
    Registration,
};
pub use order::{Awaited, Callback, Ordering, StreamCapture, Timing};
pub use piece::{ArrayCorner, Content, GivenAs, Piece, Region, Rows, Span, Volume};
pub use questions::{
    DeviceQuestion, KernelQuestion, MemoryQuestion, PointerAnswers, PointerQuestion, Question,
    Setting, StreamQuestion,
};
pub use service::{
    ArrayService, Batching, BlasHandleCall, BlasRoutine, Distribution, DriverService, ElementType,
    LinkerCall, RandomCall, Service,
};
pub use transfer::{PlainTransfer, Transfer, TransferEnd, TransferSource};

use crate::arguments::{Arg, In};
use crate::structs::TaggedNode;

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Allocate(Allocation),
    Free(Deallocation),
    Map(MemoryMapping),
    Transfer(Transfer),
    Launch(LaunchForm),
    Callback(Callback),
    Order(Ordering),
    /// The CPU waits until this work is done.
    Wait(Awaited),
    /// Succeeds only if this work is done.
    Poll(Awaited),
    Capture(StreamCapture),
    Create(Creation),
    Destroy(HandleArgument<u64>),
    Graph(GraphChange),
    /// The struct's type says which of the others it is: see [`Invocation::new`](crate::Invocation::new).
    AnyNode(Arg<In<TaggedNode>>),
    Context(ContextChange),
    Code(CodeChange),
    Register(Registration),
    Ask(Question),
    Set(Setting),
    Serve(Service),
    /// The program's exit handlers have got to where the runtime shuts down.
    Exit,
    /// It reads or writes memory in a way that cuwhy does not follow. A report says so.
    Unfollowed,
}
