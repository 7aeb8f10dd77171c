//! Walks a stack with `.eh_frame`, recovering the registers that variables may live in.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection,
};
use object::{Object, ObjectSection};

use crate::address::{CodeAddress, FileAddress, ReturnAddress};
use crate::dwarf::DwarfReader;
use crate::expression::ExpressionEvaluator;
use crate::frame::MachineFrame;
use crate::module::ElfModule;
use crate::space::{Loaded, Space};
use crate::x86_64::registers::STACK_POINTER;

/// What `.eh_frame` says about one function.
struct UnwindEntry {
    section: EhFrame<DwarfReader>,
    bases: BaseAddresses,
    entry: FrameDescriptionEntry<DwarfReader>,
}

/// How to get from a frame at one instruction to its caller.
pub(crate) struct UnwindRules {
    section: EhFrame<DwarfReader>,
    pub base: CfaRule<usize>,
    registers: Vec<(gimli::Register, RegisterRule<usize>)>,
    is_signal_frame: bool,
}

impl UnwindEntry {
    fn find(module: &ElfModule, FileAddress(pc): FileAddress) -> Option<Self> {
        let cie = EhFrame::cie_from_offset;
        let Some(index_at) = module.eh_frame_hdr() else {
            // A static program has no index to search.
            let whole = module.file.section_by_name(".eh_frame")?;
            let bases = BaseAddresses::default().set_eh_frame(whole.address());
            let section = EhFrame::new(whole.data().ok()?, LittleEndian);
            let entry = section.fde_for_address(&bases, pc, cie).ok()?;
            return Some(Self {
                section,
                bases,
                entry,
            });
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at.0);
        let index = EhFrameHdr::new(module.bytes_at(index_at)?, LittleEndian);
        let index = index.parse(&bases, 8).ok()?;
        let section_at = index.eh_frame_ptr().direct().ok()?;
        let section = EhFrame::new(module.bytes_at(FileAddress(section_at))?, LittleEndian);
        let bases = bases.set_eh_frame(section_at);
        let table = index.table()?;
        let entry = table.fde_for_address(&section, &bases, pc, cie).ok()?;
        Some(Self {
            section,
            bases,
            entry,
        })
    }
}

impl Loaded {
    /// The function around an address, known even in a stripped file.
    pub fn function_range(&self, pc: CodeAddress) -> Option<Range<CodeAddress>> {
        let entry = UnwindEntry::find(&self.module, self.in_file(pc))?.entry;
        let in_process = |address| CodeAddress(self.address(FileAddress(address)));
        Some(in_process(entry.initial_address())..in_process(entry.end_address()))
    }

    pub(crate) fn rules(&self, pc: CodeAddress) -> Option<UnwindRules> {
        let in_file = self.in_file(pc);
        let UnwindEntry {
            section,
            bases,
            entry,
        } = UnwindEntry::find(&self.module, in_file)?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&section, &bases, &mut context, in_file.0);
        let row = row.ok()?;
        Some(UnwindRules {
            section,
            base: row.cfa().clone(),
            registers: row.registers().cloned().collect(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }
}

impl<'a> Space<'a> {
    /// The frames from `innermost` outwards. On a damaged stack they may be endless.
    pub fn unwind(self, innermost: MachineFrame) -> impl Iterator<Item = MachineFrame> + 'a {
        let mut known_rules = HashMap::new();
        let mut next = Some(innermost);
        std::iter::from_fn(move || {
            let mut frame = next.take()?;
            let pc = frame.code_address();
            let found = known_rules.entry(pc).or_insert_with(|| {
                let loaded = self.module_at(pc)?;
                Some((loaded, loaded.rules(pc)?))
            });
            next = match found {
                Some((loaded, rules)) => self.step(loaded, rules, &mut frame),
                None if !frame.is_in_call => self.step_from_entry(&mut frame),
                None => None,
            };
            Some(frame)
        })
    }

    /// Sets the frame's base, and returns its caller.
    fn step(
        &self,
        loaded: &Loaded,
        rules: &UnwindRules,
        frame: &mut MachineFrame,
    ) -> Option<MachineFrame> {
        let evaluate = |frame: &MachineFrame, expression: &UnwindExpression<usize>, pushed| {
            let evaluator = ExpressionEvaluator::new(self.memory, loaded, frame);
            evaluator.number(expression.get(&rules.section).ok()?, pushed)
        };
        let base = match &rules.base {
            CfaRule::RegisterAndOffset { register, offset } => {
                frame.register(register.0)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(frame, expression, None)?,
        };
        frame.base = Some(base);

        let mut caller = MachineFrame {
            is_in_call: !rules.is_signal_frame,
            ..MachineFrame::default()
        };
        caller.keep_saved_registers(frame);
        caller.set_register(STACK_POINTER, Some(base));
        for (gimli::Register(number), rule) in &rules.registers {
            let value = match rule {
                RegisterRule::SameValue => frame.register(*number),
                RegisterRule::Offset(offset) => self.memory.word(base.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(*offset)),
                RegisterRule::Register(gimli::Register(other)) => frame.register(*other),
                RegisterRule::Expression(place) => {
                    evaluate(frame, place, Some(base)).and_then(|at| self.memory.word(at))
                }
                RegisterRule::ValExpression(value) => evaluate(frame, value, Some(base)),
                _ => None,
            };
            caller.set_register(*number, value);
        }
        let moved_outwards = rules.is_signal_frame || base > frame.stack_pointer();
        (caller.pc() != 0 && moved_outwards).then_some(caller)
    }

    /// After a call through a bad pointer, the return address is still on top of the stack.
    fn step_from_entry(&self, frame: &mut MachineFrame) -> Option<MachineFrame> {
        let return_address = ReturnAddress(self.memory.word(frame.stack_pointer())?);
        // A word that is in no function is something else.
        let call = return_address.call_site();
        self.module_at(call)?.function_range(call)?;
        let mut caller = MachineFrame::returning_through(frame.stack_pointer(), return_address);
        caller.keep_saved_registers(frame);
        frame.base = Some(caller.stack_pointer());
        Some(caller)
    }
}

impl ElfModule {
    /// The code of each function that can be unwound, in order.
    pub(crate) fn function_ranges(&self) -> Vec<Range<FileAddress>> {
        let Some(whole) = self.file.section_by_name(".eh_frame") else {
            return Vec::new();
        };
        let bases = BaseAddresses::default().set_eh_frame(whole.address());
        let section = EhFrame::new(whole.data().unwrap_or_default(), LittleEndian);
        let mut entries = section.entries(&bases);
        let mut ranges = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let gimli::CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && entry.initial_address() < entry.end_address()
            {
                ranges.push(FileAddress(entry.initial_address())..FileAddress(entry.end_address()));
            }
        }
        ranges.sort_by_key(|range| range.start);
        ranges
    }
}
