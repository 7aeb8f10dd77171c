//! CUDA's calls, errors and structs, described once for the agent, the emulator, `check` and the rules.
//!
//! `calls` has an entry for each function, with its typed parameters, its [`effect`] and its timing. The crate has no
//! `std`, since the agent is built from it too.
#![cfg_attr(not(test), no_std)]

mod arguments;
mod attribute;
pub mod calls;
pub mod effect;
mod error;
mod function;
mod handles;
mod invocation;
mod memory;
mod profile;
mod properties;
mod release;
pub mod structs;
mod units;

pub use arguments::{
    ARGUMENT_WORDS, Arg, ArgumentType, Arguments, Dim3, In, Out, ParameterType, REGISTER_WORDS,
};
pub use attribute::DeviceAttribute;
pub use calls::Callee;
pub use effect::{Effect, Timing};
pub use error::Error;
pub use function::{Api, CudaFunction, CudaParameter};
pub use handles::{
    Array, DefaultStream, DeviceNumber, Event, Executable, Graph, HandleKind, KernelHandle, Node,
    OtherHandle, Pool, Stream,
};
pub use invocation::Invocation;
pub use memory::{CallingProgram, Direction, Memory, Plain, Side, Unknown};
pub use profile::{DeviceProfile, H100};
pub use properties::{PropertiesHeader, Property, properties};
pub use release::{Release, Releases};
pub use units::{Address, Bytes, DeviceAddress, HostAddress};
