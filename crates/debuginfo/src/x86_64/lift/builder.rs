//! Reads and writes one instruction's operands, as steps.

use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register};

use crate::lifted::{
    MachineAddress, MachineFlow, MachineInput, MachineSlot, MachineStep, MachineTest, Remembered,
};
use crate::operator::{Inequality, NumberKind, Operator};
use crate::x86_64::convention::{FIRST_TEMPORARY, THREAD_POINTER, UNKNOWN, VECTOR_SLOTS};
use crate::x86_64::instruction::{is_write, operand_size};
use crate::x86_64::registers::number_of;

pub(super) const ZERO: MachineInput = MachineInput::Literal(0);
/// An unknown instruction that writes more than this is left to the processor.
const WIDEST_ACCESS: usize = 64;

pub(super) struct StepBuilder<'a> {
    instruction: &'a Instruction,
    pub steps: Vec<MachineStep>,
    temporaries: u8,
    /// Of the memory operand, once it has been worked out.
    address: Option<MachineAddress>,
}

/// `None` also for `ah` and its like.
fn general_slot(register: Register) -> Option<MachineSlot> {
    if matches!(
        register,
        Register::AH | Register::BH | Register::CH | Register::DH
    ) {
        return None;
    }
    Some(MachineSlot(number_of(register)? as u8))
}

pub(super) fn vector_slots(register: Register) -> Option<[MachineSlot; 2]> {
    let low = VECTOR_SLOTS.start + 2 * register.number() as u8;
    let is_kept = register.is_vector_register() && VECTOR_SLOTS.contains(&low);
    is_kept.then_some([MachineSlot(low), MachineSlot(low + 1)])
}

impl<'a> StepBuilder<'a> {
    pub(super) fn new(instruction: &'a Instruction) -> Self {
        Self {
            instruction,
            steps: Vec::new(),
            temporaries: 0,
            address: None,
        }
    }

    pub(super) fn has_vector_operand(&self) -> bool {
        let mut operands = 0..self.instruction.op_count();
        operands.any(|operand| self.instruction.op_register(operand).is_vector_register())
    }

    pub(super) fn temporary(&mut self) -> MachineSlot {
        self.temporaries += 1;
        MachineSlot(FIRST_TEMPORARY + self.temporaries - 1)
    }

    pub(super) fn width(&self, operand: u32) -> u8 {
        operand_size(self.instruction, operand) as u8
    }

    pub(super) fn assign(&mut self, result: MachineSlot, from: MachineInput, width: u8) {
        self.steps.push(MachineStep::Move {
            result,
            from,
            width,
        });
    }

    pub(super) fn compute_from(
        &mut self,
        operator: Operator,
        width: u8,
        inputs: [MachineInput; 3],
    ) -> MachineInput {
        let result = self.temporary();
        self.steps.push(MachineStep::Compute {
            result,
            operator,
            width,
            inputs,
        });
        result.into()
    }

    pub(super) fn compute(
        &mut self,
        operator: Operator,
        width: u8,
        left: MachineInput,
        right: MachineInput,
    ) -> MachineInput {
        self.compute_from(operator, width, [left, right, ZERO])
    }

    pub(super) fn remember(&mut self, what: Remembered, width: u8, pair: [MachineInput; 2]) {
        self.steps.push(MachineStep::Remember { what, width, pair });
    }

    pub(super) fn load_at(&mut self, base: MachineInput, offset: i64, width: u8) -> MachineSlot {
        let result = self.temporary();
        let address = MachineAddress { base, offset };
        self.steps.push(MachineStep::Load {
            result,
            address,
            width,
        });
        result
    }

    pub(super) fn store_at(
        &mut self,
        base: MachineInput,
        offset: i64,
        from: MachineInput,
        width: u8,
    ) {
        let address = MachineAddress { base, offset };
        self.steps.push(MachineStep::Store {
            address,
            from,
            width,
        });
    }

    /// The memory operand's parts are added in this width.
    pub(super) fn address(&mut self, width: u8) -> Option<MachineAddress> {
        if self.address.is_some() {
            return self.address;
        }
        let instruction = self.instruction;
        let mut offset = instruction.memory_displacement64() as i64;
        let mut parts = Vec::new();
        match instruction.segment_prefix() {
            Register::FS => parts.push(THREAD_POINTER.into()),
            Register::GS => return None,
            _ => {}
        }
        match instruction.memory_base() {
            Register::None => {}
            // The decoder has added `rip` to the displacement.
            Register::RIP => parts.push(MachineInput::Address(std::mem::take(&mut offset) as u64)),
            base if base.is_gpr64() => parts.push(general_slot(base)?.into()),
            _ => return None,
        }
        let scale = u64::from(instruction.memory_index_scale());
        match instruction.memory_index() {
            Register::None => {}
            index if !index.is_gpr64() => return None,
            index if scale == 1 && index != instruction.memory_base() => {
                parts.push(general_slot(index)?.into())
            }
            index => {
                // A register plus four times itself is how a compiler multiplies by 5.
                let is_also_base = index == instruction.memory_base();
                if is_also_base {
                    parts.pop();
                }
                let factor = MachineInput::Literal(scale + u64::from(is_also_base));
                parts.push(self.compute(
                    Operator::Multiply,
                    width,
                    general_slot(index)?.into(),
                    factor,
                ));
            }
        }
        let sum = parts
            .into_iter()
            .reduce(|sum, part| self.compute(Operator::Add, width, sum, part));
        let base = sum.unwrap_or_else(|| MachineInput::Address(std::mem::take(&mut offset) as u64));
        self.address = Some(MachineAddress { base, offset });
        self.address
    }

    /// Some of the memory operand's bytes.
    pub(super) fn load(&mut self, skipped: i64, width: u8) -> Option<MachineInput> {
        let MachineAddress { base, offset } = self.address(8)?;
        Some(
            self.load_at(base, offset.wrapping_add(skipped), width)
                .into(),
        )
    }

    pub(super) fn store(&mut self, skipped: i64, from: MachineInput, width: u8) -> Option<()> {
        let MachineAddress { base, offset } = self.address(8)?;
        self.store_at(base, offset.wrapping_add(skipped), from, width);
        Some(())
    }

    /// Of a vector register, the low half.
    pub(super) fn read(&mut self, operand: u32) -> Option<MachineInput> {
        let register = self.instruction.op_register(operand);
        match self.instruction.op_kind(operand) {
            OpKind::Register if register.is_xmm() => Some(vector_slots(register)?[0].into()),
            OpKind::Register => Some(general_slot(register)?.into()),
            OpKind::Memory if matches!(self.width(operand), 1 | 2 | 4 | 8) => {
                self.load(0, self.width(operand))
            }
            _ => Some(MachineInput::Literal(
                self.instruction.try_immediate(operand).ok()?,
            )),
        }
    }

    /// To memory, or to a general register.
    pub(super) fn write(&mut self, operand: u32, from: MachineInput) -> Option<()> {
        let width = self.width(operand);
        if self.instruction.op_kind(operand) == OpKind::Memory {
            return self.store(0, from, width);
        }
        let result = general_slot(self.instruction.op_register(operand))?;
        if width < 4 {
            self.steps.push(MachineStep::Merge {
                result,
                from,
                width,
            });
        } else {
            self.assign(result, from, width);
        }
        Some(())
    }

    /// The instruction's own condition.
    pub(super) fn test(&mut self) -> Option<MachineSlot> {
        use Inequality::*;
        use MachineTest::{HasOverflowed, IsNegative, IsUnordered, Order};
        use NumberKind::{Signed, Unsigned};
        let test = match self.instruction.condition_code() {
            ConditionCode::None => return None,
            ConditionCode::e => Order(Equal, Signed),
            ConditionCode::ne => Order(NotEqual, Signed),
            ConditionCode::l => Order(Less, Signed),
            ConditionCode::le => Order(LessOrEqual, Signed),
            ConditionCode::g => Order(Greater, Signed),
            ConditionCode::ge => Order(GreaterOrEqual, Signed),
            ConditionCode::b => Order(Less, Unsigned),
            ConditionCode::be => Order(LessOrEqual, Unsigned),
            ConditionCode::a => Order(Greater, Unsigned),
            ConditionCode::ae => Order(GreaterOrEqual, Unsigned),
            ConditionCode::s => IsNegative(true),
            ConditionCode::ns => IsNegative(false),
            ConditionCode::p => IsUnordered(true),
            ConditionCode::np => IsUnordered(false),
            ConditionCode::o => HasOverflowed(true),
            ConditionCode::no => HasOverflowed(false),
        };
        let result = self.temporary();
        self.steps.push(MachineStep::Test { result, test });
        Some(result)
    }

    /// For an instruction that is not lifted. `None` if it writes memory that can't be listed.
    pub(super) fn forget_results(&mut self) -> Option<MachineFlow> {
        let instruction = self.instruction;
        if instruction.flow_control() != iced_x86::FlowControl::Next
            || instruction.is_string_instruction()
        {
            return None;
        }
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        for used in info.used_memory() {
            let size = used.memory_size().size();
            let has_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
            let can_be_listed = has_operand
                && !instruction.is_stack_instruction()
                && (1..=WIDEST_ACCESS).contains(&size);
            // What it reads is of no use, but where it reads is checked.
            if can_be_listed
                && used.access() == OpAccess::Read
                && let Some(MachineAddress { base, offset }) = self.address(8)
            {
                let result = self.temporary();
                for skipped in (0..size).step_by(8) {
                    let address = MachineAddress {
                        base,
                        offset: offset.wrapping_add(skipped as i64),
                    };
                    let width = (size - skipped).min(8) as u8;
                    self.steps.push(MachineStep::Load {
                        result,
                        address,
                        width,
                    });
                }
            }
            if !is_write(used.access()) {
                continue;
            }
            if !can_be_listed {
                return None;
            }
            for skipped in (0..size).step_by(8) {
                self.store(
                    skipped as i64,
                    UNKNOWN.into(),
                    (size - skipped).min(8) as u8,
                )?;
            }
        }
        for used in info.used_registers() {
            if is_write(used.access()) {
                let register = used.register().full_register();
                let slots = vector_slots(register)
                    .into_iter()
                    .flatten()
                    .chain(general_slot(register));
                self.steps.extend(slots.map(MachineStep::Forget));
            }
        }
        if instruction.rflags_modified() != 0 {
            self.steps.push(MachineStep::ForgetRemembered);
        }
        Some(MachineFlow::Next)
    }
}
