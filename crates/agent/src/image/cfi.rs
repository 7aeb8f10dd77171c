//! Reads from `.eh_frame` just enough to find a caller: the frame's base, and where the frame pointer was saved.
//! Anything unusual ends the stack there. The supervisor has the full unwinder.

use super::x86_64::{DWARF_FRAME_POINTER, DWARF_STACK_POINTER};

#[derive(Clone, Copy, Default)]
pub(super) struct Rule {
    /// The frame's base is this register plus `base_offset`.
    pub base_register: u64,
    pub base_offset: i64,
    /// From the base to the saved frame pointer, or 0 if the register is unchanged.
    pub frame_pointer_offset: i64,
    /// The function has realigned its stack: the base is read from that address, and the frame pointer points at its
    /// saved value.
    pub is_realigned: bool,
    outermost: bool,
}

/// The only table encoding that linkers write: signed 32-bit offsets from the header.
const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const PC_RELATIVE_32: u8 = 0x1b;
const RETURN_ADDRESS: u64 = 16;

/// A position in a loaded module's unwinding tables, which the C++ runtime trusts in the same way.
#[derive(Clone, Copy)]
struct Cursor(u64);

impl Cursor {
    fn read<T: Copy>(&mut self) -> T {
        // SAFETY: a cursor starts at a mapped `.eh_frame_hdr`, and follows only the offsets and lengths in it.
        let value = unsafe { (self.0 as *const T).read_unaligned() };
        self.0 += size_of::<T>() as u64;
        value
    }

    fn leb(&mut self, signed: bool) -> i64 {
        let (mut value, mut shift) = (0i64, 0);
        loop {
            let byte = self.read::<u8>();
            value |= i64::from(byte & 0x7f) << shift;
            shift += 7;
            if byte & 0x80 == 0 || shift > 56 {
                return if signed && byte & 0x40 != 0 {
                    value | -1 << shift
                } else {
                    value
                };
            }
        }
    }

    fn skip_block(&mut self) {
        let length = self.leb(false);
        self.0 = self.0.wrapping_add_signed(length);
    }

    /// Reads an entry's length, and returns where it ends.
    fn entry_end(&mut self) -> Option<u64> {
        let length = self.read::<u32>();
        (length != 0 && length != u32::MAX).then_some(self.0 + u64::from(length))
    }
}

fn description_for(header: u64, pc: u64) -> Option<Cursor> {
    let mut cursor = Cursor(header);
    if cursor.read::<[u8; 4]>() != HEADER {
        return None;
    }
    let [_, count] = cursor.read::<[u32; 2]>();
    let row = |index: u64| {
        Cursor(cursor.0 + 8 * index)
            .read::<[i32; 2]>()
            .map(|it| header.wrapping_add_signed(it.into()))
    };
    let (mut low, mut high) = (0, u64::from(count));
    while low < high {
        let middle = (low + high) / 2;
        if row(middle)[0] <= pc {
            low = middle + 1
        } else {
            high = middle
        }
    }
    Some(Cursor(row(low.checked_sub(1)?)[1]))
}

pub(super) fn rule_for(header: u64, pc: u64) -> Option<Rule> {
    let mut description = description_for(header, pc)?;
    let description_end = description.entry_end()?;
    let mut common = Cursor(description.0.wrapping_sub(description.read::<u32>().into()));
    let start = description
        .0
        .wrapping_add_signed(description.read::<i32>().into());
    if pc.wrapping_sub(start) >= description.read::<u32>().into() {
        return None;
    }
    description.skip_block();

    let common_end = common.entry_end()?;
    let (_id, _version) = (common.read::<u32>(), common.read::<u8>());
    // "zR" or "zPLR": `R`, the address encoding, is last. Signal frames end in `S`.
    let mut last_letter = 0;
    while let letter @ 1.. = common.read::<u8>() {
        last_letter = letter;
    }
    let (code_unit, data_unit, _return_register) =
        (common.leb(false), common.leb(true), common.leb(false));
    common.skip_block();
    if last_letter != b'R' || Cursor(common.0 - 1).read::<u8>() != PC_RELATIVE_32 || code_unit != 1
    {
        return None;
    }

    let initial = run(common, common_end, u64::MAX, data_unit, Rule::default())?;
    let rule = run(description, description_end, pc - start, data_unit, initial)?;
    (!rule.outermost
        && matches!(
            rule.base_register,
            DWARF_FRAME_POINTER | DWARF_STACK_POINTER
        ))
    .then_some(rule)
}

/// Runs call frame instructions (DWARF 5, section 6.4.2) up to the code offset `target`.
fn run(mut program: Cursor, end: u64, target: u64, data_unit: i64, mut rule: Rule) -> Option<Rule> {
    let (mut remembered, mut depth, mut offset) = ([rule; 4], 0usize, 0u64);
    while program.0 < end && offset <= target {
        let opcode = program.read::<u8>();
        let mut saved = |register: i64, factored: i64| {
            if register as u64 == DWARF_FRAME_POINTER {
                rule.frame_pointer_offset = factored.wrapping_mul(data_unit);
            }
        };
        match opcode {
            0x00 => {}
            0x40..=0x7f => offset += u64::from(opcode & 0x3f),
            0x02 => offset += u64::from(program.read::<u8>()),
            0x03 => offset += u64::from(program.read::<u16>()),
            0x04 => offset += u64::from(program.read::<u32>()),
            0x80..=0xbf => saved(i64::from(opcode & 0x3f), program.leb(false)),
            0x05 | 0x11 => saved(program.leb(false), program.leb(opcode == 0x11)),
            0xc0..=0xff => saved(i64::from(opcode & 0x3f), 0),
            0x06 | 0x08 => saved(program.leb(false), 0),
            0x07 => rule.outermost |= program.leb(false) as u64 == RETURN_ADDRESS,
            0x0a => {
                *remembered.get_mut(depth)? = rule;
                depth += 1;
            }
            0x0b => {
                depth = depth.checked_sub(1)?;
                rule = *remembered.get(depth)?;
            }
            0x0c => {
                (rule.base_register, rule.base_offset, rule.is_realigned) =
                    (program.leb(false) as u64, program.leb(false), false)
            }
            0x0f => {
                const FRAME_POINTER_PLUS: u8 = 0x76;
                const LOAD: u8 = 0x06;
                let mut expression = program;
                program.skip_block();
                let (_length, first, offset) = (
                    expression.leb(false),
                    expression.read::<u8>(),
                    expression.leb(true),
                );
                (first == FRAME_POINTER_PLUS && expression.read::<u8>() == LOAD).then_some(())?;
                (rule.base_register, rule.base_offset, rule.is_realigned) =
                    (DWARF_FRAME_POINTER, offset, true);
            }
            0x10 => _ = (program.leb(false), program.skip_block()),
            0x0d => rule.base_register = program.leb(false) as u64,
            0x0e => rule.base_offset = program.leb(false),
            0x2e => _ = program.leb(false),
            _ => return None,
        }
    }
    Some(rule)
}
