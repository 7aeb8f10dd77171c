//! Walks a stack with `.eh_frame`, recovering the registers that variables may live in.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection,
};
use object::{Object, ObjectSection};

use crate::expression::Evaluator;
use crate::x86_64::{CALLEE_SAVED, PC, REGISTERS, STACK_POINTER};
use crate::{Loaded, Reader, Space};

#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// By DWARF number.
    pub registers: [Option<u64>; REGISTERS],
    /// The caller's stack pointer before the call.
    pub base: Option<u64>,
    /// The program counter is a return address, so the instruction of interest lies before it.
    pub is_in_call: bool,
}

impl Frame {
    pub fn register(&self, number: u16) -> Option<u64> {
        *self.registers.get(usize::from(number))?
    }

    pub fn pc(&self) -> u64 {
        self.register(PC).unwrap_or(0)
    }

    pub fn stack_pointer(&self) -> u64 {
        self.register(STACK_POINTER).unwrap_or(0)
    }

    /// An address inside the instruction that the frame is executing.
    pub fn code_address(&self) -> u64 {
        self.pc().wrapping_sub(self.is_in_call.into())
    }

    /// The frame that made the call whose return address lies here.
    pub fn returning_through(slot: u64, return_address: u64) -> Self {
        let mut frame = Self {
            is_in_call: true,
            ..Self::default()
        };
        frame.registers[usize::from(PC)] = Some(return_address);
        frame.registers[usize::from(STACK_POINTER)] = Some(slot.wrapping_add(8));
        frame
    }
}

pub(crate) struct Rules {
    section: EhFrame<Reader>,
    pub base: CfaRule<usize>,
    registers: Vec<(gimli::Register, RegisterRule<usize>)>,
    is_signal_frame: bool,
}

impl Loaded {
    fn description(
        &self,
        pc: u64,
    ) -> Option<(
        EhFrame<Reader>,
        BaseAddresses,
        gimli::FrameDescriptionEntry<Reader>,
    )> {
        let Some(at) = self.module.eh_frame_hdr() else {
            // A static program has no index to search.
            let section = self.module.file.section_by_name(".eh_frame")?;
            let bases = BaseAddresses::default().set_eh_frame(section.address());
            let section = EhFrame::new(section.data().ok()?, LittleEndian);
            let entry = section
                .fde_for_address(&bases, self.in_file(pc), EhFrame::cie_from_offset)
                .ok()?;
            return Some((section, bases, entry));
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(at);
        let header = EhFrameHdr::new(self.module.bytes_at(at)?, LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        let at = header.eh_frame_ptr().direct().ok()?;
        let (section, bases) = (
            EhFrame::new(self.module.bytes_at(at)?, LittleEndian),
            bases.set_eh_frame(at),
        );
        let entry = header
            .table()?
            .fde_for_address(&section, &bases, self.in_file(pc), EhFrame::cie_from_offset)
            .ok()?;
        Some((section, bases, entry))
    }

    /// The function around an address, known even in a stripped file.
    pub fn function_range(&self, pc: u64) -> Option<Range<u64>> {
        let (_, _, entry) = self.description(pc)?;
        Some(self.address(entry.initial_address())..self.address(entry.end_address()))
    }

    pub(crate) fn rules(&self, pc: u64) -> Option<Rules> {
        let (section, bases, entry) = self.description(pc)?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&section, &bases, &mut context, self.in_file(pc))
            .ok()?;
        let registers = row.registers().cloned().collect();
        Some(Rules {
            section,
            base: row.cfa().clone(),
            registers,
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }
}

impl<'a> Space<'a> {
    /// The frames from `innermost` outwards. A damaged stack may make this endless, so take only so many.
    pub fn unwind(self, innermost: Frame) -> impl Iterator<Item = Frame> + 'a {
        let mut known = HashMap::new();
        let mut next = Some(innermost);
        std::iter::from_fn(move || {
            let mut frame = next.take()?;
            let pc = frame.code_address();
            let found = known
                .entry(pc)
                .or_insert_with(|| self.module_at(pc).and_then(|it| Some((it, it.rules(pc)?))));
            next = match found {
                Some((loaded, rules)) => self.step(loaded, rules, &mut frame),
                None if !frame.is_in_call => self.step_from_entry(&mut frame),
                None => None,
            };
            Some(frame)
        })
    }

    fn step(&self, loaded: &Loaded, rules: &Rules, frame: &mut Frame) -> Option<Frame> {
        let evaluate = |frame: &Frame, expression: &gimli::UnwindExpression<usize>, pushed| {
            let evaluator = Evaluator {
                memory: self.memory,
                loaded,
                frame,
                frame_base: None,
                unit: None,
            };
            evaluator.number(expression.get(&rules.section).ok()?, pushed)
        };
        let base = match &rules.base {
            CfaRule::RegisterAndOffset { register, offset } => {
                frame.register(register.0)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(frame, expression, None)?,
        };
        frame.base = Some(base);
        let mut caller = Frame {
            is_in_call: !rules.is_signal_frame,
            ..Frame::default()
        };
        for number in CALLEE_SAVED {
            caller.registers[usize::from(number)] = frame.register(number);
        }
        caller.registers[usize::from(STACK_POINTER)] = Some(base);
        for (register, rule) in &rules.registers {
            let Some(slot) = caller.registers.get_mut(usize::from(register.0)) else {
                continue;
            };
            *slot = match rule {
                RegisterRule::SameValue => frame.register(register.0),
                RegisterRule::Offset(offset) => self.memory.word(base.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => frame.register(other.0),
                RegisterRule::Expression(it) => {
                    evaluate(frame, it, Some(base)).and_then(|at| self.memory.word(at))
                }
                RegisterRule::ValExpression(it) => evaluate(frame, it, Some(base)),
                _ => None,
            };
        }
        let moved_outwards = rules.is_signal_frame || base > frame.stack_pointer();
        (caller.pc() != 0 && moved_outwards).then_some(caller)
    }

    /// After a call through a bad pointer, the return address is still on top of the stack.
    fn step_from_entry(&self, frame: &mut Frame) -> Option<Frame> {
        let return_address = self.memory.word(frame.stack_pointer())?;
        self.module_at(return_address)?
            .function_range(return_address.wrapping_sub(1))?;
        let mut caller = Frame::returning_through(frame.stack_pointer(), return_address);
        for number in CALLEE_SAVED {
            caller.registers[usize::from(number)] = frame.register(number);
        }
        frame.base = Some(caller.stack_pointer());
        Some(caller)
    }
}
