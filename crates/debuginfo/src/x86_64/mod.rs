//! Everything about reading code that is particular to the processor.

mod fault;
mod function;
mod naming;
mod outline;
mod result_use;
mod trace;

pub use fault::{Access, Fault};
pub use naming::Named;
pub use outline::Outline;
pub use result_use::ResultUse;
pub use trace::{Source, Tracer, Trail};

use iced_x86::Register;

// DWARF's register numbers.
pub const REGISTERS: usize = 17;
pub const FRAME_POINTER: u16 = 6;
pub const STACK_POINTER: u16 = 7;
pub const PC: u16 = 16;
pub const CALLEE_SAVED: [u16; 6] = [3, FRAME_POINTER, 12, 13, 14, 15];

#[rustfmt::skip]
const BY_NUMBER: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
const ARGUMENTS: [Register; 6] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
];

fn number_of(register: Register) -> Option<u16> {
    BY_NUMBER
        .iter()
        .position(|&it| it == register.full_register())
        .map(|number| number as u16)
}

fn survives_calls(register: Register) -> bool {
    number_of(register)
        .is_some_and(|number| number == STACK_POINTER || CALLEE_SAVED.contains(&number))
}
