//! The registers, by the numbers that DWARF gives them.

use iced_x86::Register;

pub(crate) const REGISTERS: usize = 17;
pub(crate) const FRAME_POINTER: u16 = 6;
pub(crate) const STACK_POINTER: u16 = 7;
pub const PC: u16 = 16;
pub(crate) const CALLEE_SAVED: [u16; 6] = [3, FRAME_POINTER, 12, 13, 14, 15];

#[rustfmt::skip]
pub(super) const BY_NUMBER: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
pub(super) const ARGUMENTS: [Register; 6] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
];

pub(super) fn number_of(register: Register) -> Option<u16> {
    let whole = register.full_register();
    let number = BY_NUMBER.iter().position(|&known| known == whole)?;
    Some(number as u16)
}

pub(super) fn survives_calls(register: Register) -> bool {
    number_of(register)
        .is_some_and(|number| number == STACK_POINTER || CALLEE_SAVED.contains(&number))
}
