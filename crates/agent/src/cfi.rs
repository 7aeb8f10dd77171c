//! Reads from `.eh_frame` just enough to find a caller: the frame's base, and where the frame pointer was saved.
//! Anything unusual ends the stack there. The supervisor has the full unwinder.

use crate::x86_64::{DWARF_FRAME_POINTER, DWARF_STACK_POINTER};

#[derive(Clone, Copy, Default)]
pub(crate) struct Rule {
    /// The frame's base is this register plus `base_offset`.
    pub base_register: u64,
    pub base_offset: i64,
    /// From the base to the saved frame pointer, or 0 if the register is unchanged.
    pub frame_pointer_offset: i64,
    /// The function has realigned its stack: the base is read from that address, and the frame pointer points at its
    /// saved value.
    pub is_realigned: bool,
    is_outermost: bool,
}

/// The only table encoding that linkers write: signed 32-bit offsets from the header.
const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const PC_RELATIVE_32: u8 = 0x1b;
const RETURN_ADDRESS: u64 = 16;

/// Call frame instructions: DWARF 5, section 7.24. The first three have an operand in their low six bits.
mod opcode {
    pub(super) const ADVANCE_LOC: u8 = 0x40;
    pub(super) const OFFSET: u8 = 0x80;
    pub(super) const RESTORE: u8 = 0xc0;
    pub(super) const NOP: u8 = 0x00;
    pub(super) const ADVANCE_LOC1: u8 = 0x02;
    pub(super) const ADVANCE_LOC2: u8 = 0x03;
    pub(super) const ADVANCE_LOC4: u8 = 0x04;
    pub(super) const OFFSET_EXTENDED: u8 = 0x05;
    pub(super) const RESTORE_EXTENDED: u8 = 0x06;
    pub(super) const UNDEFINED: u8 = 0x07;
    pub(super) const SAME_VALUE: u8 = 0x08;
    pub(super) const REMEMBER_STATE: u8 = 0x0a;
    pub(super) const RESTORE_STATE: u8 = 0x0b;
    pub(super) const DEF_CFA: u8 = 0x0c;
    pub(super) const DEF_CFA_REGISTER: u8 = 0x0d;
    pub(super) const DEF_CFA_OFFSET: u8 = 0x0e;
    pub(super) const DEF_CFA_EXPRESSION: u8 = 0x0f;
    pub(super) const EXPRESSION: u8 = 0x10;
    pub(super) const OFFSET_EXTENDED_SF: u8 = 0x11;
    pub(super) const GNU_ARGS_SIZE: u8 = 0x2e;
}

/// A position in a loaded module's unwinding tables, which the C++ runtime trusts in the same way. One is made only
/// in [`rule_for`], or from another by an offset that the tables give.
#[derive(Clone, Copy)]
struct Cursor(u64);

impl Cursor {
    fn read<T: Copy>(&mut self) -> T {
        // SAFETY: see the type; only integers are read.
        let value = unsafe { (self.0 as *const T).read_unaligned() };
        self.0 += size_of::<T>() as u64;
        value
    }

    fn moved(self, distance: i64) -> Self {
        Self(self.0.wrapping_add_signed(distance))
    }

    fn unsigned(&mut self) -> u64 {
        self.leb128(false) as u64
    }

    fn signed(&mut self) -> i64 {
        self.leb128(true)
    }

    fn leb128(&mut self, is_signed: bool) -> i64 {
        let mut value = 0i64;
        let mut shift = 0;
        loop {
            let byte = self.read::<u8>();
            value |= i64::from(byte & 0x7f) << shift;
            shift += 7;
            if byte & 0x80 == 0 || shift > 56 {
                if is_signed && byte & 0x40 != 0 {
                    value |= -1 << shift;
                }
                return value;
            }
        }
    }

    fn skip_block(&mut self) {
        let length = self.unsigned();
        *self = self.moved(length as i64);
    }

    /// Reads an entry's length, and returns where it ends.
    fn entry_end(&mut self) -> Option<u64> {
        let length = self.read::<u32>();
        (length != 0 && length != u32::MAX).then_some(self.0 + u64::from(length))
    }
}

/// # Safety
/// `header` must be the address of a mapped `.eh_frame_hdr`.
pub(crate) unsafe fn rule_for(header: u64, pc: u64) -> Option<Rule> {
    let mut description = description_for(Cursor(header), pc)?;
    let description_end = description.entry_end()?;
    let at_distance = description;
    let common = at_distance.moved(-i64::from(description.read::<u32>()));
    let at_start = description;
    let start = at_start.moved(description.read::<i32>().into()).0;
    let length = description.read::<u32>();
    if pc.wrapping_sub(start) >= length.into() {
        return None;
    }
    description.skip_block();

    let (initial, data_unit) = read_common_entry(common)?;
    let rule = run(description, description_end, pc - start, data_unit, initial)?;
    let has_usual_base = [DWARF_FRAME_POINTER, DWARF_STACK_POINTER].contains(&rule.base_register);
    (has_usual_base && !rule.is_outermost).then_some(rule)
}

/// Searches the header's sorted table for the last function that starts at or before `pc`.
fn description_for(header: Cursor, pc: u64) -> Option<Cursor> {
    let mut table = header;
    if table.read::<[u8; 4]>() != HEADER {
        return None;
    }
    let [_frames, count] = table.read::<[u32; 2]>();
    let row = |index: u32| table.moved(8 * i64::from(index)).read::<[i32; 2]>();
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        let [start, _] = row(middle);
        if header.moved(start.into()).0 <= pc {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    let [_, description] = row(low.checked_sub(1)?);
    Some(header.moved(description.into()))
}

/// Returns the rule at a function's start, and the unit of its offsets.
fn read_common_entry(mut entry: Cursor) -> Option<(Rule, i64)> {
    let end = entry.entry_end()?;
    let _id = entry.read::<u32>();
    let _version = entry.read::<u8>();
    // "zR" or "zPLR": `R`, the address encoding, is last. Signal frames end in `S`.
    let mut last_letter = 0;
    while let letter @ 1.. = entry.read::<u8>() {
        last_letter = letter;
    }
    let code_unit = entry.unsigned();
    let data_unit = entry.signed();
    let _return_register = entry.unsigned();
    entry.skip_block();
    let encoding = entry.moved(-1).read::<u8>();
    if last_letter != b'R' || encoding != PC_RELATIVE_32 || code_unit != 1 {
        return None;
    }
    let rule = run(entry, end, u64::MAX, data_unit, Rule::default())?;
    Some((rule, data_unit))
}

/// Runs call frame instructions (DWARF 5, section 6.4.2) up to the code offset `target`.
fn run(mut program: Cursor, end: u64, target: u64, data_unit: i64, mut rule: Rule) -> Option<Rule> {
    use opcode::*;
    let mut remembered = [rule; 4];
    let mut depth = 0usize;
    let mut offset = 0u64;
    while program.0 < end && offset <= target {
        let byte = program.read::<u8>();
        let operand = u64::from(byte & 0x3f);
        let opcode = if byte >= ADVANCE_LOC {
            byte & 0xc0
        } else {
            byte
        };
        let mut saved = |register: u64, units: i64| {
            if register == DWARF_FRAME_POINTER {
                rule.frame_pointer_offset = units.wrapping_mul(data_unit);
            }
        };
        match opcode {
            NOP => {}
            ADVANCE_LOC => offset += operand,
            ADVANCE_LOC1 => offset += u64::from(program.read::<u8>()),
            ADVANCE_LOC2 => offset += u64::from(program.read::<u16>()),
            ADVANCE_LOC4 => offset += u64::from(program.read::<u32>()),
            OFFSET => saved(operand, program.unsigned() as i64),
            OFFSET_EXTENDED => saved(program.unsigned(), program.unsigned() as i64),
            OFFSET_EXTENDED_SF => saved(program.unsigned(), program.signed()),
            RESTORE => saved(operand, 0),
            RESTORE_EXTENDED | SAME_VALUE => saved(program.unsigned(), 0),
            UNDEFINED => rule.is_outermost |= program.unsigned() == RETURN_ADDRESS,
            REMEMBER_STATE => {
                *remembered.get_mut(depth)? = rule;
                depth += 1;
            }
            RESTORE_STATE => {
                depth = depth.checked_sub(1)?;
                rule = *remembered.get(depth)?;
            }
            DEF_CFA => {
                rule.base_register = program.unsigned();
                rule.base_offset = program.unsigned() as i64;
                rule.is_realigned = false;
            }
            DEF_CFA_REGISTER => rule.base_register = program.unsigned(),
            DEF_CFA_OFFSET => rule.base_offset = program.unsigned() as i64,
            DEF_CFA_EXPRESSION => {
                rule.base_register = DWARF_FRAME_POINTER;
                rule.base_offset = realigned_base(program)?;
                rule.is_realigned = true;
                program.skip_block();
            }
            EXPRESSION => {
                let _register = program.unsigned();
                program.skip_block();
            }
            GNU_ARGS_SIZE => {
                let _size = program.unsigned();
            }
            _ => return None,
        }
    }
    Some(rule)
}

/// The offset, if the expression is "load from the frame pointer plus an offset".
fn realigned_base(mut expression: Cursor) -> Option<i64> {
    const FRAME_POINTER_PLUS: u8 = 0x76;
    const LOAD: u8 = 0x06;
    let _length = expression.unsigned();
    if expression.read::<u8>() != FRAME_POINTER_PLUS {
        return None;
    }
    let offset = expression.signed();
    (expression.read::<u8>() == LOAD).then_some(offset)
}
